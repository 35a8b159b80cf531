"""Measures are saved, reported and reopened whole."""

import re
from dataclasses import dataclass, fields, replace
from typing import ClassVar

import nibabel as nib
import numpy as np
import pytest
import slicerio
from batches import in_process_without_pictures, in_process_workers  # noqa: F401
from outputs import read_rows, read_voxels
from spheres import simulate_scan, to_nifti

from napari_tsem import load, segment, steering
from napari_tsem.atlas.aseg import LABELS
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.core.progress import finish
from napari_tsem.report.pages import render_scan_page
from napari_tsem.result.base import Measure, TissueMaps
from napari_tsem.result.measures import MEASURES, LesionMap, Parcellation, Volumes, parcellation
from napari_tsem.result.measures.lesions import NO_LESION

LESION = np.s_[20:23, 20:23, 20:23]


@pytest.fixture(scope="module")
def result():
    """Spheres of outer CSF, frontal cortex and parietal WM, in two halves and with one lesion."""
    plain = segment(
        to_nifti(simulate_scan()), flair=to_nifti(simulate_scan("flair")), anatomy=False
    )
    maps, thresholds = plain.maps, np.full(plain.labels.shape, NO_LESION, np.uint8)
    thresholds[LESION] = 40
    left = np.array([[24], [101], [122]], np.uint8)
    is_right = maps.packing.pack(np.indices(thresholds.shape)[0] >= 24)
    codes = np.where(is_right, LABELS.right_codes[left], left)
    regions = Parcellation(LABELS, codes, has_sides=True, reaches_skull=True, truncated_codes=(16,))
    measures = regions, LesionMap(maps.packing.pack(thresholds)), Volumes()
    return replace(plain, tissue_maps=TissueMaps(maps.labels, maps.fractions), measures=measures)


@dataclass(frozen=True, eq=False)
class Parity(Measure):
    """A measure that no other module knows of."""

    KEY = "parity"
    COLUMNS: ClassVar = {"odd_count": "Voxels with an odd label."}
    is_odd: np.ndarray

    @classmethod
    def from_result(cls, result):
        return cls(result.maps.labels % 2 == 1)

    @classmethod
    def load(cls, fields, arrays):
        return cls(arrays["parity"])

    def serialize(self):
        return {}, {"parity": self.is_odd}

    def take(self, indices):
        return Parity(self.is_odd[indices])

    def summarize(self, result):
        return {"odd_count": int(self.is_odd.sum())}

    def tabulate(self, result):
        return {"_parity.tsv": [self.summarize(result)]}


@pytest.mark.usefixtures("in_process_without_pictures")
def test_new_measure_needs_only_its_class_and_an_entry_in_the_list(tmp_path, request):
    MEASURES.append(Parity)
    request.addfinalizer(MEASURES.pop)
    nib.save(to_nifti(simulate_scan()), tmp_path / "a.nii")
    (tmp_path / "list.csv").write_text("id,t1\n1,a.nii\n")
    finish(run_batch(list_study(tmp_path / "list.csv"), tmp_path / "out"))
    reopened = load(tmp_path / "out/sub-1/anat")
    expected = np.count_nonzero(reopened.labels % 2)
    assert reopened.get_measure(Parity).is_odd.sum() == expected
    for name in ("volumes.tsv", "sub-1/anat/sub-1_parity.tsv"):
        assert list(read_rows(tmp_path / "out" / name, "odd_count")) == [str(expected)]
    assert "an odd label" in (tmp_path / "out/volumes.json").read_text()
    erased = steering.painted(reopened, reopened.labels * (reopened.labels != 1))
    assert erased.get_measure(Parity).is_odd.sum() == reopened.voxel_counts[2]


def test_parcel_sums_match_bincount():
    rng = np.random.default_rng(0)
    codes, fractions = rng.integers(2036, size=5000, dtype=np.uint16), rng.random(5000, np.float32)
    expected = np.bincount(codes, fractions, 2036)
    np.testing.assert_allclose(
        parcellation._sum_by_code(codes, fractions, 2036), expected, atol=1e-4
    )


@pytest.mark.parametrize("is_merged", [False, True])
def test_measures_reopen_whole(result, tmp_path, is_merged):
    result = steering.with_sensitivity(steering.merge(result, 1, 2) if is_merged else result, 60)
    result.save(tmp_path)
    reopened = load(tmp_path)
    parts = ([each.tissue_maps, *each.measures] for each in (reopened, result))
    for actual, expected in zip(*parts, strict=True):
        for field in fields(expected):
            np.testing.assert_equal(getattr(actual, field.name), getattr(expected, field.name))
    np.testing.assert_array_equal(reopened.regions, result.regions)
    assert reopened.region_table() == result.region_table()
    assert (reopened.intracranial_ml, reopened.lesion_ml) == (result.intracranial_ml, 0.027)


def test_regions_and_lesions_are_readable_by_other_programs(result, tmp_path):
    result.save(tmp_path, prefix="a", slicer=True)
    aseg = read_voxels(tmp_path / "a_desc-aseg_dseg.nii.gz")
    assert set(np.unique(aseg)) == {0, 2, 3, 24, 41, 42, 77} and (aseg[LESION] == 77).all()
    np.testing.assert_array_equal(read_voxels(tmp_path / "a_label-lesion_mask.nii.gz"), aseg == 77)
    names = {
        int(row["index"]): row["name"]
        for row in read_rows(tmp_path / "a_desc-aseg_dseg.tsv", "name").values()
    }
    assert names[42] == "Right cerebral cortex"
    volumes = {
        row["name"]: row["volume_ml"]
        for row in read_rows(tmp_path / "a_regions.tsv", "name").values()
    }
    assert float(volumes[names[42]]) == pytest.approx((aseg == 42).sum() / 1000, rel=0.02)
    assert volumes["Brain stem"] == "n/a"
    segmentation = slicerio.read_segmentation(str(tmp_path / "a_desc-aseg.seg.nrrd"))
    assert {s["labelValue"]: s["name"] for s in segmentation["segments"]} == names
    np.testing.assert_array_equal(segmentation["voxels"], aseg)


def test_without_sides_there_is_no_aseg_file(result, tmp_path):
    unsided = replace(result, measures=(replace(result.parcellation, has_sides=False), Volumes()))
    result.save(tmp_path, slicer=True)
    unsided.save(tmp_path, slicer=True, overwrite=True)
    assert not list(tmp_path.glob("*aseg*")) and (tmp_path / "image_regions.tsv").exists()
    assert load(tmp_path).region_table() == unsided.region_table()


def test_lesions_and_labels_painted_elsewhere_are_both_followed(result, tmp_path):
    result.save(tmp_path)
    lesions, labels = result.lesions.astype(np.uint8), result.labels.copy()
    lesions[8, 24, 24], labels[26, 26, 26] = 1, 2  # In the cortex, and in the WM.
    nib.save(to_nifti(lesions), tmp_path / "image_label-lesion_mask.nii.gz")
    nib.save(to_nifti(labels), tmp_path / "image_dseg.nii.gz")
    reopened = load(tmp_path)
    assert (reopened.lesion_count, reopened.labels[8, 24, 24], reopened.regions[26, 26, 26]) == (
        2,
        3,
        42,
    )


def test_result_without_state_file_opens_with_a_notice(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "image_state.npz").unlink()
    reopened = load(tmp_path)
    np.testing.assert_array_equal(reopened.labels, result.labels)
    assert (
        reopened.regions is None and reopened.notices[-1].code == "no-state" and not reopened.edits
    )


def test_report_shows_and_credits_the_regions(result):
    page = render_scan_page(result, "a")
    cortex = re.search(r"(?s)<td>Cerebral cortex</td>(.*?)</tr>", page)[1]
    left, right = (row["volume_ml"] for row in result.region_table() if row["index"] in (3, 42))
    percent = 100 * (left + right) / result.intracranial_ml
    assert re.findall(r">([\d.]+)<", cortex) == [
        f"{v:.2f}" for v in (left, right, left + right, percent)
    ]
    assert re.search(r"(?s)<td>Brain stem</td>[^\d]*cut off", page)
    assert 'alt="Lesions"' in page and 'alt="Regions"' in page and "ICBM152" in page
