"""Lesions from a FLAIR of any contrast, beside a poor T1, and among bright artefacts."""

import numpy as np
import phantom
import pytest
from scipy import ndimage
from spheres import compute_dice

from napari_tsem import segment
from napari_tsem.core.lattice import Lattice
from napari_tsem.image.watershed import Watershed
from napari_tsem.pipeline.flair_contrast import FlairContrast, estimate_slice_gains
from napari_tsem.pipeline.lesion_model import LesionPrior, compute_thresholds
from napari_tsem.result.measures.lesions import DEFAULT_SENSITIVITY

VOXEL_MM = 2.5
SHAPE = (32, 32, 32)
X, Y, Z = np.indices(SHAPE) - 16
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)


@pytest.fixture(scope="module")
def head():
    return phantom.create_head(voxel_mm=VOXEL_MM, lesions=True)


def segment_scans(head, **scans):
    return segment(**scans, mask=head.mask, spacing=VOXEL_MM, align=False)


def test_flair_without_tissue_contrast_gives_lesions_and_a_notice(head):
    noise = np.random.default_rng(0).normal(0, 4, head.mask.shape)
    flair = head.fractions @ [20, 100, 100] + 60 * head.lesions + noise
    result = segment_scans(head, flair=flair)
    assert compute_dice(result.lesions, head.lesions > 0.5) > 0.75
    assert "poor-fit" in [notice.code for notice in result.notices]


def test_smooth_noise_as_flair_gets_no_regions(head):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=head.mask.shape), 3)
    result = segment_scans(head, flair=100 + 20 * noise / noise.std())
    assert result.regions is None and result.lesions is None


def test_t1_with_bright_neck_keeps_the_lesions_of_a_stripped_flair(head):
    x, y, z = np.indices(head.mask.shape)
    neck = (abs(x - 36) < 22) & (abs(y - 52) < 22) & (z < 24) & ~head.mask
    t1, flair = np.where(neck, 260, head.images["t1"]), head.images["flair"] * head.mask
    result = segment(t1, flair=flair, mask=head.mask | neck, spacing=VOXEL_MM, align=False)
    assert compute_dice(result.lesions, head.lesions > 0.5) > 0.75


def test_slice_gains_follow_bright_slices_but_not_a_lesion():
    lattice, gains = Lattice(np.ones(SHAPE, bool), np.ones(3)), np.where(Z < -12, 1.6, 1)
    ratios = (gains * np.where(RADIUS < 6, 1.5, 1)).ravel()
    estimated = estimate_slice_gains(lattice, ratios, np.ones(lattice.size, bool))
    np.testing.assert_allclose(estimated, gains.ravel(), rtol=1e-5)


def detect_voxels(z, healthy_z=0.0):
    """The lesions of z-scores in pure WM, whose level is 0."""
    lattice, z = Lattice(np.ones(SHAPE, bool), np.ones(3)), z.ravel().astype(np.float32)
    zeros = np.zeros_like(z)
    contrast = FlairContrast(z, z, zeros, csf_level=-10, wm_level=0)
    thresholds = compute_thresholds(
        lattice, contrast, LesionPrior(zeros + 1, zeros + healthy_z, zeros)
    )
    return thresholds.reshape(SHAPE) <= DEFAULT_SENSITIVITY


@pytest.mark.parametrize("peak_z", [4, 12])
def test_outline_is_at_half_maximum_for_any_lesion_contrast(peak_z):
    lesions = detect_voxels(peak_z / (1 + (RADIUS / 8) ** 8))
    assert lesions.sum() == pytest.approx((RADIUS < 8).sum(), rel=0.15)


def test_faint_maximum_is_a_lesion_unless_it_is_a_sheet_or_expected():
    blob, sheet = (2.6 * np.exp(-squared / 8) for squared in (RADIUS**2, X**2 + RADIUS**2 / 50))
    assert detect_voxels(blob).any()
    assert not detect_voxels(sheet).any()
    assert not detect_voxels(blob, healthy_z=2.5).any()


def test_watershed_matches_voxelwise_ascent():
    rng, shape = np.random.default_rng(0), (6, 7, 8)
    values, is_selected = rng.random(shape), rng.random(shape) < 0.7
    lattice, points = Lattice(np.ones(shape, bool), np.ones(3)), np.argwhere(is_selected)
    values = values[is_selected]
    watershed = Watershed.from_values(lattice, is_selected.ravel(), values)
    offsets = abs(points[:, None] - points)
    parents = np.where(offsets.max(axis=2) <= 1, values, -1).argmax(axis=1)
    for start in range(len(points)):
        index = start
        while parents[index] != index:
            index = parents[index]
        assert watershed.peaks[watershed.basins[start]] == index
    is_face = (offsets.sum(axis=2) == 1) & (watershed.basins[:, None] != watershed.basins)
    assert sorted(watershed.faces.T.tolist()) == np.argwhere(is_face).tolist()


def test_real_flair_with_hydrocephalus(data):
    directory = data / "real/flair/P12"
    assert segment(flair=directory / "flair.nii.gz").lesion_ml == pytest.approx(29.5, abs=5)
