import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from phantom import create_head
from scipy.spatial.transform import Rotation

from napari_tsem.errors import InputError
from napari_tsem.image.resampling import is_same_grid, resample_to_grid
from napari_tsem.masking.detection import find_mask
from napari_tsem.registration.motion import estimate_motion


@pytest.fixture(scope="module")
def phantom():
    return create_head(voxel_mm=3, bias=40)


def create_rigid(translation_mm, degrees):
    rotation = Rotation.from_rotvec(np.array([2, -1, 2]) / 3 * degrees, degrees=True)
    return from_matvec(rotation.as_matrix(), np.array([1, 2, -2]) / 3 * translation_mm)


def estimate_phantom_motion(image, affine, phantom):
    return estimate_motion(image, affine, phantom.images["t1"], phantom.affine, phantom.mask)


def compute_max_error(residual, phantom):
    points = apply_affine(phantom.affine, np.argwhere(phantom.mask))
    return np.linalg.norm(apply_affine(residual, points) - points, axis=1).max()


def test_same_grid_tolerates_only_rounding():
    shape, affine = (200, 200, 100), create_rigid(20, 10)
    rounded = affine + np.vstack([np.full((3, 4), 1e-4), np.zeros(4)])
    assert is_same_grid(shape, affine, shape, rounded)
    assert not is_same_grid(shape, affine, (200, 200, 101), affine)
    assert not is_same_grid(shape, affine, shape, create_rigid(0.05, 0) @ affine)
    assert not is_same_grid(shape, affine, shape, create_rigid(0, 0.1) @ affine)


def test_flips_permutations_and_integer_shifts_are_exact():
    image, affine = np.random.default_rng(0).random((5, 6, 7), np.float32), create_rigid(5, 20)
    stored = nib.Nifti1Image(image, affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    target = affine @ from_matvec(np.eye(3), [2, -1, 0])
    expected = np.full_like(image, np.nan)
    expected[:3, 1:] = image[2:, :-1]
    result = resample_to_grid(np.asarray(stored.dataobj), stored.affine, image.shape, target)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("shift", [-50, -6, 6, 50, 50.5])
def test_disjoint_grid_resamples_to_nan(shift):
    target = from_matvec(np.eye(3), [shift, 0, 0])
    assert np.isnan(resample_to_grid(np.ones((5, 5, 5)), np.eye(4), (5, 5, 5), target)).all()


@pytest.mark.parametrize("layout", ["C", "F"])
def test_linear_ramp_is_preserved_on_oblique_sheared_grid(layout):
    def create_ramp(shape, affine):
        return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [1, 2, 3]

    source = from_matvec(np.array([[2, 0.3, 0], [0, 2, 0], [0, 0, 3]]), [-25, -20, -20])
    image = np.asarray(create_ramp((24, 22, 16), source), np.float32, order=layout)
    result = resample_to_grid(image, source, (6, 7, 8), create_rigid(2, 15))
    np.testing.assert_allclose(result, create_ramp((6, 7, 8), create_rigid(2, 15)), atol=1e-3)


def test_nan_stays_local_and_nearest_preserves_labels():
    image = np.random.default_rng(0).integers(0, 2, (12, 12, 1)).astype(np.float32)
    target = from_matvec(np.eye(3), [0.3, 0.3, 0])
    np.testing.assert_array_equal(
        resample_to_grid(image, np.eye(4), image.shape, target, nearest=True), image
    )
    image[5, 5] = np.nan
    assert np.isnan(resample_to_grid(image, np.eye(4), image.shape, target)).sum() == 4


@pytest.mark.parametrize("contrast", ["t2", "pd", "flair"])
def test_aligned_scans_give_identity(phantom, contrast):
    motion = estimate_phantom_motion(phantom.images[contrast], phantom.affine, phantom)
    assert not motion.has_moved
    np.testing.assert_array_equal(motion.matrix, np.eye(4))


@pytest.mark.parametrize("noise", [0, 5, 40])
def test_nested_spheres_give_no_rotation(noise):
    labels = np.digitize(np.linalg.norm(np.indices((48,) * 3) - 23.5, axis=0), [22, 18, 12])
    means = np.array([[0, 30, 80, 120], [0, 200, 100, 70]])[:, labels]
    t1, t2 = (np.random.default_rng(0).normal(means, noise) * (labels > 0)).astype(np.float32)
    assert not estimate_motion(t2, np.eye(4), t1, np.eye(4), labels > 0).has_moved


@pytest.mark.parametrize(("translation_mm", "degrees"), [(1, 0), (0, 1), (8, 8), (250, 15)])
def test_header_offset_is_corrected(phantom, translation_mm, degrees):
    motion = estimate_phantom_motion(
        phantom.images["t2"], create_rigid(translation_mm, degrees) @ phantom.affine, phantom
    )
    assert motion.has_moved
    assert motion.rotation_degrees == pytest.approx(degrees, abs=0.3)
    assert compute_max_error(motion.matrix @ create_rigid(translation_mm, degrees), phantom) < 0.5


def test_motion_is_estimated_from_partial_stripped_scan(phantom):
    stripped = phantom.images["t2"] * phantom.mask
    image = resample_to_grid(
        stripped, create_rigid(5, 5) @ phantom.affine, stripped.shape, phantom.affine
    )
    image[:, :, :26] = np.nan
    motion = estimate_phantom_motion(image, phantom.affine, phantom)
    assert motion.translation_mm == pytest.approx(5, abs=1)
    assert compute_max_error(motion.matrix @ create_rigid(5, 5), phantom) < 0.5


def test_motion_is_bit_identical_across_thread_counts(phantom):
    default_thread_count, motions = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads(), []
    try:
        for thread_count in (1, 8):
            sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count)
            motions.append(
                estimate_phantom_motion(
                    phantom.images["pd"], create_rigid(8, 8) @ phantom.affine, phantom
                )
            )
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(default_thread_count)
    np.testing.assert_array_equal(motions[0].matrix, motions[1].matrix)


@pytest.mark.parametrize("content", ["noise", "blank", "missing", "ball"])
def test_non_head_image_is_rejected(phantom, content):
    shape = phantom.mask.shape
    noise = np.random.default_rng(0).random(shape)
    ball = noise + 10 * (np.linalg.norm(np.indices(shape) - 30, axis=0) < 24)
    image = {"noise": noise, "blank": 0 * noise, "missing": np.nan * noise, "ball": ball}[content]
    with pytest.raises(InputError, match="do not match"):
        estimate_phantom_motion(image.astype(np.float32), phantom.affine, phantom)


def test_different_subjects_are_rejected(data):
    first, second = (
        nib.load(data / f"real/heads/{name}/t1.nii.gz") for name in ("IXI012", "IXI013")
    )
    fixed, moving = first.get_fdata(dtype=np.float32), second.get_fdata(dtype=np.float32)
    with pytest.raises(InputError, match="two people"):
        estimate_motion(
            moving, second.affine, fixed, first.affine, find_mask(fixed, first.affine)[0]
        )


def test_different_subjects_in_standard_space_are_rejected(data):
    first = nib.load(data / "anatomies" / "subject04.nii.gz").slicer[::2, ::2, ::2]
    labels = np.asarray(first.dataobj)
    fixed = np.float32([0, 41, 97, 135, 0])[labels.clip(0, 4)]
    second = nib.load(data / "brainweb-1mm" / "t1.nii.gz")
    with pytest.raises(InputError, match="two people"):
        estimate_motion(second.get_fdata(), second.affine, fixed, first.affine, fixed > 0)


def test_single_slices_use_header_alignment(phantom):
    t1, t2, mask = (
        a[:, :, 30:31] for a in (phantom.images["t1"], phantom.images["t2"], phantom.mask)
    )
    assert not estimate_motion(t2, phantom.affine, t1, phantom.affine, mask).has_moved
    with pytest.raises(InputError, match="do not overlap"):
        estimate_motion(t2, create_rigid(500, 0) @ phantom.affine, t1, phantom.affine, mask)


def test_real_scan_is_realigned(data):
    t1, t2 = (nib.load(data / "clinical-coregistered" / f"{name}.nii.gz") for name in ("t1", "t2"))
    fixed, moving = t1.get_fdata(dtype=np.float32), t2.get_fdata(dtype=np.float32)
    assert not estimate_motion(moving, t2.affine, fixed, t1.affine, fixed != 0).has_moved
    motion = estimate_motion(moving, create_rigid(8, 8) @ t2.affine, fixed, t1.affine, fixed != 0)
    assert motion.rotation_degrees == pytest.approx(8, abs=0.5)
