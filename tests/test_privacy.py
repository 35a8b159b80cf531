"""No saved image or picture holds a face, and no saved text holds a private file name."""

import json

import nibabel as nib
import numpy as np
import phantom
import pytest
from batches import in_process_workers  # noqa: F401
from scipy import ndimage

from napari_tsem import Settings, compare, load, segment, steering
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.cohort.review import Review
from napari_tsem.core.progress import finish
from napari_tsem.report.pages import render_scan_page
from napari_tsem.report.slices import Plane

VOXEL_MM = 4
HEAD = phantom.create_head(voxel_mm=VOXEL_MM)
T1 = np.pad(HEAD.images["t1"], [(4, 4), (4, 4), (0, 4)])
BRAIN = np.pad(HEAD.labels > 0, [(4, 4), (4, 4), (0, 4)])
SILHOUETTE = ndimage.binary_fill_holes(ndimage.binary_closing(T1 > 30, iterations=3)) | BRAIN
SKIN = ndimage.binary_dilation(SILHOUETTE) & ~ndimage.binary_erosion(SILHOUETTE, border_value=1)
_, _Y, _Z = np.indices(T1.shape)
FACE = SKIN & (ndimage.center_of_mass(BRAIN)[1] + 10 < _Y) & (ndimage.center_of_mass(BRAIN)[2] > _Z)


def to_nifti(array):
    return nib.Nifti1Image(array.astype(np.float32), HEAD.affine)


def add_noise(image, sigma):
    return np.abs(image + np.random.default_rng(0).normal(0, sigma, image.shape))


SMOOTHED = ndimage.gaussian_filter(T1, 24 / VOXEL_MM) * SILHOUETTE  # No brain is discernible.
CASES = {
    "smoothed with zeroed air": {"t1": to_nifti(SMOOTHED)},
    "smoothed array": {"t1": SMOOTHED},
    "heavy noise": {"t1": to_nifti(add_noise(T1, 120))},
    "mask of the head": {"t1": to_nifti(T1), "mask": SILHOUETTE, "classes": 4},
    "misplaced mask": {"t1": to_nifti(T1), "mask": np.roll(BRAIN, (7, -9), (1, 2)), "classes": 4},
}


def get_codes(result):
    return [notice.code for notice in result.notices]


def assert_no_face_in_images(directory):
    paths = list(directory.rglob("*.nii.gz"))
    assert len(paths) >= 5
    for path in paths:
        assert np.ptp(nib.load(path).get_fdata()[FACE]) == 0, path.name


@pytest.mark.parametrize("case", CASES)
def test_mask_that_includes_the_face_is_saved_without_it(case, tmp_path):
    result = segment(**CASES[case])
    assert result.mask[FACE].sum() > 100 and "defaced" in get_codes(result)
    result.save(tmp_path / "first", fast_names=len(result.names) != 3)
    assert_no_face_in_images(tmp_path)
    reopened = load(tmp_path / "first")
    assert not reopened.brain[FACE].any() and not reopened.edits
    assert np.array_equal(reopened.labels[reopened.mask], result.labels[reopened.mask])
    reopened.save(tmp_path / "second")
    assert np.array_equal(load(tmp_path / "second").labels, reopened.labels)


def test_brain_is_extracted_from_a_smoothed_head():
    image = to_nifti(ndimage.gaussian_filter(T1, 8 / VOXEL_MM) * SILHOUETTE)
    result = segment(image, anatomy=False)
    assert result.mask_kind == "head" and not result.mask[FACE].any()


@pytest.fixture
def drawn_voxels(monkeypatch):
    """A mask that accumulates every voxel that a report draws."""
    mask, take = np.zeros_like(FACE), Plane.take

    def record_voxels(plane, volume):
        mask[plane.slicer] |= plane.visible
        return take(plane, volume)

    monkeypatch.setattr(Plane, "take", record_voxels)
    return mask


@pytest.mark.parametrize("case", CASES)
def test_report_draws_no_face(case, drawn_voxels):
    page = render_scan_page(segment(**CASES[case]), "a")
    assert drawn_voxels.any() and not drawn_voxels[FACE].any()
    assert "The face and skin are hidden" not in page


def test_report_draws_no_skin_with_noisy_air_and_no_orientation(drawn_voxels):
    """No threshold separates this head from the air, and no plane can remove its face."""
    scan = np.where(SILHOUETTE, T1, add_noise(T1, 120))
    result = segment(scan, mask=BRAIN, spacing=VOXEL_MM, anatomy=False)
    assert "The face and skin are hidden" in render_scan_page(result, "a")
    skin = SKIN & (_Z > 3)  # Below that, SILHOUETTE's boundary is a cross-section of the neck.
    assert drawn_voxels[~BRAIN].any() and not drawn_voxels[skin].any()


def test_renaming_classes_to_tissues_does_not_reveal_the_face(tmp_path):
    result = segment(to_nifti(SMOOTHED))
    for k, name in enumerate(("CSF", "GM", "WM")):
        result = steering.rename(result, k, name)
    result.save(tmp_path)
    assert_no_face_in_images(tmp_path)


def test_sagittal_slice_is_saved_without_its_profile(tmp_path):
    midline = np.s_[len(T1) // 2 : len(T1) // 2 + 1]
    result = segment(to_nifti(add_noise(T1, 3)[midline]), classes=4)
    result.save(tmp_path)
    assert result.mask[FACE[midline]].all() and not load(tmp_path).mask[FACE[midline]].any()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.usefixtures("in_process_workers")
def test_failed_batch_row_holds_no_face(tmp_path, bias):
    nib.save(to_nifti(SMOOTHED), tmp_path / "a.nii")
    (tmp_path / "list.csv").write_text("id,t1\n1,a.nii\n")
    study = list_study(tmp_path / "list.csv")
    outcome = finish(run_batch(study, tmp_path / "out", Settings(bias=bias)))
    assert outcome.entries[0].status == "failed"
    assert_no_face_in_images(tmp_path / "out")


def test_mask_none_saves_the_face_with_a_notice(tmp_path):
    result = segment(to_nifti(T1), mask="none")
    result.save(tmp_path)
    assert "face" in get_codes(result) and load(tmp_path).corrected()[FACE].any()


@pytest.mark.parametrize(
    "arguments",
    [
        {"t1": to_nifti(T1 * BRAIN)},
        {"t1": T1 * BRAIN},
        {"t1": to_nifti(T1), "mask": BRAIN},
        {"t1": to_nifti(T1 * BRAIN), "mask": ndimage.binary_dilation(BRAIN)},
    ],
)
def test_brain_with_unnamed_classes_is_saved_whole(arguments, tmp_path):
    result = segment(**arguments, classes=4)
    result.save(tmp_path)
    assert "defaced" not in get_codes(result)
    assert np.array_equal(load(tmp_path).labels, result.labels)


@pytest.mark.parametrize("prefix", [None, "sub-01"])
def test_private_file_names_are_not_saved(tmp_path, prefix):
    images = {"sub-01_T1w": T1, "SURNAME_t2": T1, "SURNAME_tumour": BRAIN & (_Z == 30)}
    images |= {"sub-02_mask": BRAIN}
    paths = [tmp_path / f"{name}.nii.gz" for name in images]
    for path, image in zip(paths, images.values(), strict=True):
        nib.save(to_nifti(image), path)
    t1, t2, exclude, mask = paths
    result = segment(t1, t2, exclude=exclude, mask=mask, anatomy=False, align=False)
    result.save(tmp_path / "out", prefix=prefix)
    compare(result, segment(t1, mask=mask, anatomy=False)).save(tmp_path / "out/scans")
    compare(segment(t1, mask=mask, anatomy=False), exclude).save(tmp_path / "out/labels")
    record = json.loads((tmp_path / "out/sub-01_dseg.json").read_text())
    assert record["inputs"] == {"t1": t1.name, "t2": "T2", "mask": "MASK", "exclude": "EXCLUDE"}
    assert not any(b"SURNAME" in path.read_bytes() for path in tmp_path.glob("out/**/*.*"))


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.usefixtures("in_process_workers")
def test_mask_caption_says_when_missed_brain_cannot_be_seen(tmp_path, has_source):
    nib.save(to_nifti(T1), tmp_path / "a.nii")
    (tmp_path / "list.csv").write_text("id,t1\n1,a.nii\n")
    finish(run_batch(list_study(tmp_path / "list.csv"), tmp_path / "out", Settings(anatomy=False)))
    review = Review.open(tmp_path / "out", tmp_path / "list.csv" if has_source else None)
    report = review.correct("sub-1", review.load("sub-1").labels * (_Z < 35)).report
    assert ("missed cannot be seen" in report.read_text("utf-8")) != has_source
