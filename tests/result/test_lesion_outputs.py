"""The table of lesions and the lesion-filled T1."""

import re
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine
from outputs import read_rows, read_voxels
from scipy import ndimage
from spheres import to_nifti

from napari_tsem import load, samples, segment, steering
from napari_tsem.atlas import aseg
from napari_tsem.report.pages import render_scan_page
from napari_tsem.result.base import TissueMaps
from napari_tsem.result.measures import LesionMap, Parcellation
from napari_tsem.result.measures.lesions import NO_LESION

# In 1 mm slabs: the ventricle is at x < 10, the cortex at x >= 40, and the brain stem at z < 8.
LESIONS = {
    "periventricular": np.s_[11:40, 4:6, 20:22],  # It touches the cortex too.
    "infratentorial": np.s_[10:14, 12:16, 2:6],  # It touches the ventricle too.
    "juxtacortical": np.s_[36:39, 12:15, 20:23],
    "deep": np.s_[12:38, 24:25, 20:21],
}
SPECK = np.s_[20, 25, 20]  # Of GM, beside the deep lesion.
AFFINE = np.array([[0, -1, 0, 7], [1, 0, 0, -20], [0, 0, 1, 3], [0, 0, 0, 1.0]])
OFFSET = 150  # Added to the T1, so that its bias field does not scale it from 0.


@pytest.fixture(scope="module")
def slabs():
    labels = np.full((50, 32, 30), 3, np.uint8)
    labels[:10], labels[40:], labels[SPECK] = 1, 2, 2
    noise = np.random.default_rng(0).normal(size=labels.shape)
    plain = segment(to_nifti(40 * labels + noise, AFFINE), mask="none", bias=False, smoothing=0)
    np.testing.assert_array_equal(plain.labels, labels)
    thresholds, maps = np.full(labels.shape, NO_LESION, np.uint8), plain.maps
    for threshold, box in enumerate(LESIONS.values(), 1):
        thresholds[box] = 10 * threshold
    codes = np.repeat([[aseg.LATERAL_VENTRICLE], [101], [121]], len(maps.labels), axis=1)
    codes[2, maps.packing.pack(np.indices(labels.shape)[2] < 8)] = aseg.BRAIN_STEM
    measures = (
        Parcellation(aseg.LABELS, codes, True, False),
        LesionMap(maps.packing.pack(thresholds)),
    )
    return replace(plain, tissue_maps=TissueMaps(maps.labels, maps.fractions), measures=measures)


@pytest.fixture(scope="module")
def head():
    return samples.head(2.5)


@pytest.fixture(scope="module")
def result(head):
    t1 = replace(head.scans["t1"], data=head.scans["t1"].data + OFFSET)
    return segment(t1, flair=head.scans["flair"], mask=head.truth)


def test_lesions_are_located_by_what_they_touch(slabs):
    rows = slabs.lesion_table()
    assert [row["location"] for row in rows] == list(LESIONS)
    assert [row["volume_ml"] for row in rows] == pytest.approx([0.116, 0.064, 0.027, 0.026])
    assert [rows[2][axis] for axis in ("x_mm", "y_mm", "z_mm")] == [-6, 17, 24]
    assert len(steering.with_sensitivity(slabs, 25).lesion_table()) == 2
    assert steering.with_sensitivity(slabs, 0).lesion_table() == []


def test_position_of_a_painted_ring_lies_in_it(slabs):
    ring = np.zeros_like(slabs.lesions)
    ring[20:29, 10:19, 15], ring[21:28, 11:18, 15] = True, False
    (row,) = steering.painted_lesions(slabs, ring).lesion_table()
    index = apply_affine(np.linalg.inv(AFFINE), [row["x_mm"], row["y_mm"], row["z_mm"]])
    assert ring[tuple(np.rint(index).astype(int))] and row["location"] == "deep"


def test_filling_leaves_csf_and_cortex_but_not_the_rim(slabs):
    filled, scan = slabs.filled_t1(), slabs.scan()
    np.testing.assert_array_equal(filled[np.r_[:10, 40:50]], scan[np.r_[:10, 40:50]])
    assert filled[SPECK] == pytest.approx(120, abs=4)


def test_filled_lesions_match_the_white_matter_nearby(result, head):
    filled, scan = result.filled_t1(), result.scan()
    distances = ndimage.distance_transform_edt(~result.lesions, result.grid.spacing)
    np.testing.assert_array_equal(filled[distances > 3], scan[distances > 3])
    np.testing.assert_array_equal(filled, result.filled_t1())
    # A strong bias field, which the filling must follow.
    gains = np.linspace(0.7, 1.3, len(scan), dtype=np.float32)[:, None, None]
    inputs = replace(result.inputs, channels={"t1": gains * scan})
    filled = replace(result, inputs=inputs).filled_t1() / gains
    nearby = scan[(distances > 4) & (distances < 10) & (result.fraction(2) > 0.95)]
    assert scan[result.lesions].mean() < nearby.mean() - 20
    assert filled[result.lesions].mean() == pytest.approx(nearby.mean(), abs=3)
    assert filled[result.lesions].std() == pytest.approx(nearby.std(), rel=0.4)


def test_outputs_are_saved_without_the_face_and_reopen(result, tmp_path):
    result.save(tmp_path, prefix="a")
    saved, reopened = read_voxels(tmp_path / "a_desc-lesionfilled_T1w.nii.gz"), load(tmp_path)
    np.testing.assert_array_equal(saved, result.filled_t1() * result.brain)
    assert result.filled_t1()[~result.brain].any() and result.bias_offsets["t1"] > 50
    np.testing.assert_allclose(reopened.filled_t1(), saved, atol=0.01)
    rows = reopened.lesion_table()
    assert rows == result.lesion_table() and len(rows) == result.lesion_count
    assert sum(row["volume_ml"] for row in rows) == pytest.approx(result.lesion_ml)
    locations = [row["location"] for row in rows]
    assert [
        r["location"] for r in read_rows(tmp_path / "a_lesions.tsv", "index").values()
    ] == locations
    assert re.findall(r"<td>\d+</td><td>(\w+)", render_scan_page(reopened, "a")) == locations


def test_there_is_no_filled_t1_without_a_t1_or_lesions(result, slabs):
    assert replace(result, measures=()).filled_t1() is None
    assert replace(result, channels=("t2", "flair")).filled_t1() is None
    assert replace(slabs, inputs=None).filled_t1() is None


def test_filled_real_lesions_are_segmented_as_white_matter(data):
    directory = data / "real/lesions/patient19"
    result = segment(directory / "t1.nii.gz", flair=directory / "flair.nii.gz")
    refit = segment(to_nifti(result.filled_t1(), result.grid.affine), anatomy=False)
    assert np.mean(refit.labels[result.lesions] == 3) > 0.9
