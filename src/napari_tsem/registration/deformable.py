"""Coarse-to-fine demons registration of two synthetic T1s."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..image.morphology import erode_mask, resize_volume
from .affine import BACKGROUND_THRESHOLD, NEIGHBOUR_RADIUS, PyramidLevel
from .demons import run_demons

ITERATIONS = 20, 20, 12  # By level, from the coarsest.
# Tissue resists a change in volume and CSF does not, so a ventricle expands without its wall.
TISSUE_STIFFNESS = 1.0
CORTEX_INTENSITY = 0.64  # The template's.
TISSUE_THRESHOLD = 0.55  # A brighter voxel holds no CSF.
MATCHING_SIGMA = 1.0  # In voxels of the downsampled image.
MIN_VOXELS = 100  # For a correlation.


def estimate_displacement(levels: Sequence[PyramidLevel], affine: np.ndarray) -> np.ndarray:
    """(3, ...), in voxels of the last level. `levels` run from coarse to fine."""
    displacement = np.zeros((3, *levels[0].fixed.shape), np.float32)
    for index, level in enumerate(levels):
        fixed = level.fixed
        if index:
            displacement = np.array([2 * resize_volume(axis, fixed.shape) for axis in displacement])
        if index == len(ITERATIONS) - 1:
            fixed = _match_intensity(fixed, level.warp_moving(affine, displacement))
        images = fixed, level.weights, level.moving
        stiffness = TISSUE_STIFFNESS * (fixed / CORTEX_INTENSITY).clip(0, 1)
        matrix = level.to_index_affine(affine)
        displacement = run_demons(*images, matrix, displacement, ITERATIONS[index], stiffness)
    return displacement


def compute_correlation(level: PyramidLevel, affine: np.ndarray, displacement: np.ndarray) -> float:
    """Of the scan and the warped template, inside the brain."""
    warped = level.warp_moving(affine, displacement)
    foreground = level.fixed + warped > BACKGROUND_THRESHOLD
    inside = erode_mask(foreground, NEIGHBOUR_RADIUS) & (level.weights > 0.5)
    if inside.sum() < MIN_VOXELS:
        return 0.0
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(level.fixed[inside], warped[inside])[0, 1]))


def _match_intensity(fixed: np.ndarray, warped: np.ndarray) -> np.ndarray:
    """`fixed`, with the local mean of its tissue set to the template's.

    Nuclei differ in intensity between scans, and demons would shrink a bright one to match.
    """
    overlap, half_shape = np.minimum(fixed, warped) > TISSUE_THRESHOLD, np.array(fixed.shape) // 2
    difference, weight = (
        ndimage.gaussian_filter(resize_volume(volume, half_shape), MATCHING_SIGMA, truncate=2.5)
        for volume in (overlap * (fixed - warped), overlap.astype(np.float32))
    )
    offset = resize_volume(difference / (weight + BACKGROUND_THRESHOLD), fixed.shape)
    return fixed - offset * (fixed / CORTEX_INTENSITY).clip(0, 1)
