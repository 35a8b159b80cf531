"""Face detection in a mask that is not known to be a brain, and the mask's face-free interior.

Neither needs an extracted brain, or the header's anterior-posterior direction.
"""

import numpy as np
from nibabel import io_orientation
from scipy import ndimage

from ..core.packing import find_bounding_box
from ..image.morphology import close_mask, resize_volume
from ..io.grid import Grid
from ..tissues import MAX_BRAIN_ML
from .detection import estimate_spacing
from .skull import generate_directions

VOXEL_MM = 5.0
MIN_VOXELS = 32  # Along the second longest side. Fewer cannot resolve a face.
MIN_THICKNESS_MM = 30  # A thinner stack shows a face only in profile.
MAX_BRAIN_LENGTH_MM = 215
MAX_BORDER_FRACTION = 0.25  # Of a side of the bounding box. A neck ends flat, and a brain does not.
MAX_AIR_FRACTION = 0.01  # Of a mask that lies inside a head.
AIR_FRACTION = 0.2  # Of the range from the air's intensity to the mask's upper quartile.
CLOSING_MM = 12
INTERIOR_SIGMA_MM = 45  # So wide that the interior is rounded even if it is that of a box.
INTERIOR_ML, INTERIOR_FRACTION = 700, 0.2  # A ball of that volume has a radius of 55 mm.


def can_include_face(image: np.ndarray, mask: np.ndarray, grid: Grid) -> bool:
    """True if `mask` is larger than a brain, or reaches the surface of something that is."""
    box_shape, spacing = mask[find_bounding_box(mask)].shape, _get_spacing(mask, grid)
    extent = spacing * box_shape
    is_sagittal = grid.is_oriented and io_orientation(grid.affine)[extent.argmin(), 0] == 0
    if np.median(box_shape) < MIN_VOXELS or (extent.min() < MIN_THICKNESS_MM and not is_sagittal):
        return False
    coarse_mask = _downsample_volume(mask, spacing) > 0.5
    if _is_larger_than_brain(coarse_mask, grid.has_spacing):
        return True
    head = _find_foreground(image, coarse_mask, spacing)
    is_outside = np.count_nonzero(coarse_mask & ~head) > MAX_AIR_FRACTION * coarse_mask.sum()
    return bool(is_outside and _is_larger_than_brain(head, grid.has_spacing))


def find_interior(image: np.ndarray, mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the voxels of `mask` deepest in the head, or in the image if no air is found."""
    spacing = _get_spacing(mask, grid)
    head = _find_foreground(image, _downsample_volume(mask, spacing) > 0.5, spacing)
    sigma = INTERIOR_SIGMA_MM / VOXEL_MM
    depth = ndimage.gaussian_filter(head.astype(float), sigma, mode="constant")
    voxel_count = min(INTERIOR_ML * 1000 / VOXEL_MM**3, INTERIOR_FRACTION * head.sum())
    threshold = np.quantile(depth, 1 - voxel_count / depth.size)
    depth = resize_volume(depth.astype(np.float32), mask.shape)
    return mask & (depth >= min(threshold, depth[mask].max()))


def _get_spacing(mask: np.ndarray, grid: Grid) -> np.ndarray:
    return grid.spacing if grid.has_spacing else estimate_spacing(mask.shape)


def _downsample_volume(volume: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    shape = np.rint(spacing * volume.shape / VOXEL_MM).astype(int).clip(1)
    return resize_volume(volume.astype(np.float32, copy=False), shape)


def _find_foreground(image: np.ndarray, coarse_mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    values = _downsample_volume(np.nan_to_num(image, posinf=0, neginf=0), spacing)
    air = np.median(values[np.ix_(*[[0, -1]] * 3)])
    contrast = np.abs(values - air)
    level = np.quantile(contrast[coarse_mask], 0.75) if coarse_mask.any() else 0
    return close_mask(contrast >= AIR_FRACTION * level, CLOSING_MM / VOXEL_MM)


def _is_larger_than_brain(mask: np.ndarray, has_spacing: bool) -> bool:
    if not mask.any():
        return False
    if not has_spacing:
        box = mask[find_bounding_box(mask)]
        faces = (np.moveaxis(box, axis, 0)[end] for axis in range(3) for end in (0, -1))
        return max(face.mean() for face in faces) > MAX_BORDER_FRACTION
    length_mm = VOXEL_MM * np.ptp(np.argwhere(mask) @ generate_directions(100).T, axis=0).max()
    return bool(mask.sum() * VOXEL_MM**3 / 1000 > MAX_BRAIN_ML or length_mm > MAX_BRAIN_LENGTH_MM)
