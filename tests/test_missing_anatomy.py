"""Scans that lack part of the brain."""

import json

import nibabel as nib
import numpy as np
import pytest
from batches import in_process_without_pictures, in_process_workers  # noqa: F401
from outputs import read_rows
from scipy import ndimage
from spheres import to_nifti

from napari_tsem import Settings, load, samples, segment, steering
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.core.progress import finish
from napari_tsem.report.pages import render_scan_page

VOXEL_MM = 2.5
HINDBRAIN = 7, 8, 15, 16, 46, 47


def get_codes(result):
    return {notice.code for notice in result.notices}


def get_notice(result, code):
    return next(notice for notice in result.notices if notice.code == code)


def get_volumes(result):
    return {row["name"]: row["volume_ml"] for row in result.region_table()}


def assert_same_volumes(result, whole, names, rtol):
    actual, expected = ([get_volumes(each)[name] for name in names] for each in (result, whole))
    assert actual == pytest.approx(expected, rel=rtol)


@pytest.fixture(scope="module")
def head():
    return samples.head(VOXEL_MM)


@pytest.fixture(scope="module")
def strip(head):
    return head.scans["t1"].data * (head.truth.data > 0)


@pytest.fixture(scope="module")
def coordinates(head):
    """(3, x, y, z), in the template's millimetres."""
    indices = np.moveaxis(np.indices(head.truth.data.shape), 0, -1)
    return np.moveaxis(nib.affines.apply_affine(head.truth.grid.affine, indices), -1, 0)


@pytest.fixture(scope="module")
def segment_image(head):
    return lambda image, **options: segment(to_nifti(image, head.truth.grid.affine), **options)


@pytest.fixture(scope="module")
def whole(segment_image, strip):
    return segment_image(strip)


@pytest.fixture(scope="module")
def without_hindbrain(segment_image, strip, whole):
    """The CSF round the cerebellum and the stem remains."""
    return segment_image(strip * ~np.isin(whole.regions, HINDBRAIN))


def test_whole_brain_has_all_volumes(whole):
    assert not whole.lacks_anatomy and np.isfinite(whole.volumes_ml).all()
    assert None not in get_volumes(whole).values()


def test_template_is_not_compressed_into_the_cerebrum(without_hindbrain, whole):
    result = without_hindbrain
    assert get_codes(result) == {"missing-anatomy"}
    assert "left and right cerebellar cortex" in get_notice(result, "missing-anatomy")
    assert (
        get_volumes(result)["Left cerebellar cortex"] is get_volumes(result)["Brain stem"] is None
    )
    assert np.isin(result.regions[np.isin(whole.regions, (3, 42))], HINDBRAIN).mean() < 0.005
    names = "Left cerebral cortex, occipital", "Right cerebral cortex", "Left thalamus"
    assert_same_volumes(result, whole, names, rtol=0.04)


@pytest.mark.parametrize(("side", "other_side"), [("Left", "Right"), ("Right", "Left")])
def test_missing_temporal_lobe_is_named_with_its_side(
    segment_image, strip, coordinates, whole, side, other_side
):
    x, y, z = coordinates
    lobe = ((x if side == "Right" else -x) > 20) & (y > -40) & (y < 25) & (z < -8)
    result = segment_image(strip * ~lobe)
    assert f"{side.lower()} temporal lobe" in get_notice(result, "missing-anatomy")
    assert get_volumes(result)[f"{side} hippocampus"] is None
    names = f"{other_side} hippocampus", f"{other_side} cerebral cortex"
    assert_same_volumes(result, whole, names, rtol=0.06)


def test_zeros_inside_a_given_mask_are_missing(segment_image, strip, whole):
    result = segment_image(strip * ~np.isin(whole.regions, (46, 47)), mask=whole.mask)
    assert get_volumes(result)["Right cerebellar cortex"] is None


def test_defaced_head_has_no_totals(segment_image, head, coordinates):
    _, y, z = coordinates
    heights = 0.9 * y - 0.42 * z
    kept = heights < heights[head.truth.data > 1].max() - 15
    result = segment_image(head.scans["t1"].data * kept)
    assert "left and right frontal lobe" in get_notice(result, "missing-anatomy")
    assert result.intracranial_ml is get_volumes(result)["Left cerebral cortex"] is None
    assert get_volumes(result)["Left cerebral cortex, parietal"] > 0


def test_wrapped_head_names_the_occipital_lobes(segment_image, head):
    shift = np.flatnonzero((head.truth.data > 1).any(axis=(0, 2)))[0] + round(12 / VOXEL_MM)
    result = segment_image(np.roll(head.scans["t1"].data, -shift, axis=1))
    assert "left and right occipital lobe" in get_notice(result, "clipped")
    assert result.lacks_anatomy and result.intracranial_ml is None


def test_slab_too_thin_for_the_template_has_no_totals(segment_image, strip, coordinates):
    result = segment_image(strip[..., np.abs(coordinates[2, 0, 0] - 20) < 25])
    assert result.has_tissues and {"missing-anatomy", "cut-off"} <= get_codes(result)
    assert np.isnan(result.volumes_ml).all()


def test_stripped_cavity_is_not_missing_anatomy(segment_image, strip, coordinates, whole):
    x, y, z = coordinates
    cavity = (x + 50) ** 2 + (y + 10) ** 2 + (z - 30) ** 2 < 25**2
    wall = ndimage.binary_dilation(cavity, iterations=2) & whole.mask
    result = segment_image(np.where(wall, whole.means[0, 0], strip) * ~cavity)
    assert not result.lacks_anatomy


def test_exclusion_at_the_outline_is_no_cut(segment_image, strip, coordinates):
    result = segment_image(strip, exclude=coordinates[1] > 45)
    assert get_codes(result) == set()


@pytest.mark.usefixtures("in_process_without_pictures")
def test_totals_have_no_value_in_any_output(without_hindbrain, tmp_path):
    result = without_hindbrain
    result.save(tmp_path)
    for each in (result, load(tmp_path), steering.painted(result, result.labels.clip(0, 2))):
        assert np.isnan([each.volumes_ml, each.voxel_volumes_ml]).all()
        assert {row[k] for row in each.table() for k in ("volume_ml", "voxel_volume_ml")} == {None}
    record = json.loads(next(tmp_path.glob("*[!g]_dseg.json")).read_text(encoding="utf-8"))
    assert record["measures"]["volumes_ml"] is None
    assert "mL" not in repr(result)
    class_table = render_scan_page(result, "scan").split('id="classes"')[1].split("</table>")[0]
    assert class_table.count("not measured") == 3


@pytest.mark.usefixtures("in_process_without_pictures")
def test_study_keeps_only_the_whole_regions(head, without_hindbrain, tmp_path):
    image = to_nifti(without_hindbrain.inputs.reference_image, head.truth.grid.affine)
    nib.save(image, tmp_path / "t1.nii")
    (tmp_path / "list.csv").write_text("id,t1\n1,t1.nii", encoding="utf-8")
    finish(run_batch(list_study(tmp_path / "list.csv", ()), tmp_path / "output", Settings()))
    (volumes,), (regions,) = (
        read_rows(tmp_path / "output" / name, "scan").values()
        for name in ("volumes.tsv", "regions.tsv")
    )
    assert {volumes[f"{name}_ml"] for name in ("csf", "gm", "wm", "total")} == {"n/a"}
    assert "cerebellar cortex" in volumes["doubts"]
    assert regions["brain_stem_ml"] == "n/a" and float(regions["left_thalamus_ml"]) > 0


def test_real_hindbrain_is_missing_behind_wide_csf(data):
    scan, regions = (
        nib.load(data / f"real/ageing/IXI610/{name}.nii.gz") for name in ("t1", "regions")
    )
    kept = (regions.get_fdata() > 0) & ~np.isin(regions.get_fdata(), HINDBRAIN)
    result = segment(to_nifti(scan.get_fdata() * kept, scan.affine))
    assert result.lacks_anatomy and get_volumes(result)["Left cerebellar cortex"] is None


def test_real_slab_is_registered_upright(data):
    scan = nib.as_closest_canonical(nib.load(data / "real/heads/IXI012/t1.nii.gz"))
    labels = nib.as_closest_canonical(nib.load(data / "real/heads/IXI012/labels.nii.gz"))
    centre = round(np.nonzero(labels.get_fdata() > 1)[2].mean())
    result = segment(scan.slicer[..., centre - 20 : centre + 20])
    assert get_codes(result) == {"missing-anatomy", "cut-off"}
    assert get_volumes(result)["Left thalamus"] > 0
