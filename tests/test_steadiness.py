"""A change that keeps the anatomy must keep the volumes."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from spheres import to_nifti

from napari_tsem import samples, segment
from napari_tsem.registration.affine import PyramidLevel
from napari_tsem.registration.deformable import estimate_displacement

VOXEL_MM = 2.5
NUCLEI = (10, 49), (11, 50), (12, 51), (13, 52), (17, 53)


def measure_volumes(image, mask, affine):
    """GM, WM, then both sides of each of `NUCLEI`, in mL."""
    result = segment(to_nifti(image, affine), mask=mask)
    volumes = {row["index"]: row["volume_ml"] for row in result.region_table()}
    return np.array([*result.volumes_ml[1:], *(volumes[a] + volumes[b] for a, b in NUCLEI)])


@pytest.fixture(scope="module")
def scan():
    head = samples.head(VOXEL_MM)
    return head.scans["t1"].data, head.truth.data > 0, head.truth.grid.affine


@pytest.fixture(scope="module")
def expected(scan):
    return measure_volumes(*scan)


@pytest.mark.parametrize("seed", range(2))
def test_padding_mirroring_tilt_and_mask_noise_keep_every_volume(scan, expected, seed):
    rng, (image, mask, affine) = np.random.default_rng(seed), scan
    mask = mask | (ndimage.binary_dilation(mask) & (rng.random(mask.shape) < 0.02))
    widths = rng.integers(0, 9, (3, 2))
    image, mask = (np.pad(volume, widths)[::-1] for volume in (image, mask))
    tilt = from_matvec(Rotation.from_rotvec(rng.uniform(-10, 10, 3), degrees=True).as_matrix())
    np.testing.assert_allclose(measure_volumes(image, mask, tilt @ affine), expected, rtol=0.02)


def test_added_constant_keeps_tissue_volumes(scan):
    image, mask, affine = scan
    image = image * np.linspace(0.5, 1.5, image.shape[1], dtype=np.float32)[:, None]
    actual = measure_volumes(image + 5 * np.median(image[mask]), mask, affine)
    np.testing.assert_allclose(actual[:2], measure_volumes(image, mask, affine)[:2], rtol=0.02)


def test_half_voxel_shift_keeps_tissue_volumes(data):
    directory = data / "real/heads/IXI538"
    t1, labels = (nib.squeeze_image(nib.load(directory / f"{n}.nii.gz")) for n in ("t1", "labels"))
    image, mask = t1.get_fdata(), labels.get_fdata() > 0
    shifted = ndimage.shift(image, 0.5), ndimage.shift(mask.astype(float), 0.5) > 0.5
    actual = measure_volumes(*shifted, t1.affine)
    np.testing.assert_allclose(actual[:2], measure_volumes(image, mask, t1.affine)[:2], rtol=0.02)


def test_warp_keeps_the_volume_of_tissue_round_an_enlarged_cavity():
    def create_shell(inner_mm, voxel_mm, offset):
        points = voxel_mm * (np.indices((int(128 / voxel_mm),) * 3) + offset) - 64
        radii = np.linalg.norm(points, axis=0)
        shell = (radii > inner_mm) & (radii**3 < inner_mm**3 + 45**3)
        return ndimage.gaussian_filter(shell.astype(np.float32), 0.6), radii

    levels = []
    for voxel_mm in (8, 4, 2):
        fixed, radii = create_shell(24, voxel_mm, 0.5)
        moving = create_shell(12, voxel_mm / 2, 0)[0]
        levels.append(PyramidLevel(fixed, np.ones_like(fixed), moving, voxel_mm))
    gradients = np.array([np.gradient(axis) for axis in estimate_displacement(levels, np.eye(4))])
    determinants = np.linalg.det(np.moveaxis(gradients, (0, 1), (-2, -1)) + np.eye(3))
    assert determinants[(radii > 26) & (radii < 32)].mean() > 0.9


def test_added_noise_keeps_tissue_volumes(data):
    directory = data / "real/ageing/IXI056"
    t1, labels = (nib.squeeze_image(nib.load(directory / f"{n}.nii.gz")) for n in ("t1", "labels"))
    image, labels = t1.get_fdata(), labels.get_fdata()
    noise = np.random.default_rng(0).normal(0, 0.08 * np.median(image[labels == 3]), image.shape)
    actual, expected = (measure_volumes(v, labels > 0, t1.affine) for v in (image + noise, image))
    np.testing.assert_allclose(actual[:2], expected[:2], rtol=0.025)
