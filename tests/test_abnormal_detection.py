"""Tissue that neither the atlas nor the other hemisphere explains, and normal variation."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage
from spheres import to_nifti

from napari_tsem import samples, segment

VOXEL_MM = 2.5


def compute_dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def load_array(path):
    return np.asarray(nib.load(path).dataobj).squeeze()


def get_volumes(result, numbers):
    volumes = {row["index"]: row["volume_ml"] for row in result.region_table()}
    return [volumes[number] for number in numbers]


def select_ball(affine, shape, centre_mm, radius_mm):
    points = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return np.linalg.norm(points - centre_mm, axis=-1) < radius_mm


def fill_voxels(image, labels, mask, level):
    """`level` is 1 for CSF's intensity, 2 for GM's and 3 for WM's."""
    medians = [np.median(image[labels == label]) for label in (1, 2, 3)]
    noise = np.random.default_rng(0).normal(0, 0.03 * max(medians), image.shape)
    value = np.interp(level, (1, 2, 3, 4), (*medians, 1.5 * medians[-1]))
    return np.where(mask, value + noise, image).astype(np.float32)


@pytest.fixture(scope="module")
def head():
    return samples.head(VOXEL_MM)


@pytest.mark.parametrize(
    ("channel", "centre_mm", "level"),
    [
        ("t1", (-32, 5, 38), 2),
        ("t1", (35, -45, 35), 4),
        ("t1", (0, 30, 30), 1.6),  # On the midline, it is its own mirror image.
        ("t2", (32, 5, 38), 1.4),
    ],
)
def test_mass_is_detected(head, channel, centre_mm, level):
    labels, affine = head.truth.data, head.truth.grid.affine
    mass = select_ball(affine, labels.shape, centre_mm, 22) & (labels > 0)
    image = fill_voxels(head.scans[channel].data, labels, mass, level)
    result = segment(**{channel: to_nifti(image, affine)}, mask=labels > 0)
    assert compute_dice(result.abnormal, mass) > 0.7
    assert not result.labels[result.abnormal].any()
    assert "abnormal-tissue" in [notice.code for notice in result.notices]


def test_white_matter_lesions_are_not_abnormal(head):
    labels, affine = head.truth.data, head.truth.grid.affine
    lesion = select_ball(affine, labels.shape, (26, -10, 32), 10) & (labels == 3)
    image = fill_voxels(head.scans["t1"].data, labels, lesion, 2)
    assert segment(to_nifti(image, affine), mask=labels > 0).abnormal_ml == 0


def test_large_plaque_on_flair_is_not_abnormal(data):
    assert segment(flair=data / "real/flair/P1/flair.nii.gz").abnormal_ml == 0


def test_one_wide_ventricle_is_not_abnormal(data):
    directory = data / "real/heads/IXI039"
    t1, labels = nib.load(directory / "t1.nii.gz"), load_array(directory / "labels.nii.gz")
    image, ventricle = t1.get_fdata().squeeze(), load_array(directory / "regions.nii.gz") == 4
    csf = np.quantile(image[ventricle], 0.3)
    image = np.where(ndimage.binary_dilation(ventricle, iterations=3), csf, image)
    assert segment(to_nifti(image, t1.affine), mask=labels > 0).abnormal_ml == 0


def test_dominant_sinus_is_not_abnormal(data):
    directory = data / "real/lesions/patient07"
    assert segment(directory / "t1.nii.gz", flair=directory / "flair.nii.gz").abnormal_ml == 0


@pytest.mark.parametrize(("name", "radius_mm", "level"), [("IXI012", 55, 1.1), ("IXI485", 72, 1.4)])
def test_infarct_leaves_other_volumes_unchanged(data, name, radius_mm, level):
    """The larger one makes the first registration fail."""
    directory = data / "real/heads" / name
    t1, labels = nib.load(directory / "t1.nii.gz"), load_array(directory / "labels.nii.gz")
    centre_mm = apply_affine(t1.affine, ndimage.center_of_mass(labels > 0)) + np.array([70, 0, 25])
    infarct = select_ball(t1.affine, labels.shape, centre_mm, radius_mm) & (labels > 1)
    image = fill_voxels(t1.get_fdata().squeeze(), labels, infarct, level)
    expected, result = segment(t1), segment(to_nifti(image, t1.affine))
    assert expected.abnormal_ml == 0
    assert compute_dice(result.abnormal, infarct) > 0.8
    untouched = (10, 17, 12) if radius_mm > 60 else (10, 17, 12, 49, 53)
    volumes = get_volumes(result, untouched), get_volumes(expected, untouched)
    np.testing.assert_allclose(*volumes, rtol=0.08)
    assert result.intracranial_ml == pytest.approx(expected.intracranial_ml, rel=0.03)


def test_infarct_does_not_reverse_the_contrast_or_the_pose(data):
    directory = data / "real/heads/IXI161"
    t1, labels = nib.load(directory / "t1.nii.gz"), load_array(directory / "labels.nii.gz")
    centre_mm = apply_affine(t1.affine, ndimage.center_of_mass(labels > 0)) + np.array([-70, 0, 22])
    infarct = select_ball(t1.affine, labels.shape, centre_mm, 66) & (labels > 1)
    image = fill_voxels(t1.get_fdata().squeeze(), labels, infarct, 1.1)
    result = segment(to_nifti(image, t1.affine), mask=labels > 0)
    assert result.regions is not None
    assert compute_dice(result.abnormal, infarct) > 0.8


def test_real_stroke_is_detected(data):
    directory = data / "real/strokes/M2246"
    result, stroke = segment(directory / "t1.nii.gz"), load_array(directory / "lesion.nii.gz") > 0
    assert compute_dice(result.abnormal, stroke) > 0.6
    assert np.mean(result.labels[stroke] > 1) < 0.25


def test_glioma_is_no_white_matter_lesion(data):
    directory = data / "real/unusual/glioma"
    result = segment(directory / "t1.nii.gz", flair=directory / "flair.nii.gz")
    tumour = load_array(directory / "tumour.nii.gz") > 0
    assert compute_dice(result.abnormal, tumour) > 0.75
    assert result.lesions[tumour].mean() < 0.05
