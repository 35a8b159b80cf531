"""Resizing, and binary morphology with a ball, fast enough for repeated use on a whole head."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, sparse

STRIDE_2 = np.s_[::2, ::2, ::2]  # Every second voxel along each axis.
STRIDE_3 = np.s_[::3, ::3, ::3]  # Every third, which suffices for a fraction or a quantile.
# Of the maximum of a distance transform. The argmax alone is unstable along a ridge.
RIDGE_FRACTION = 0.9


def resize_volume(volume: np.ndarray, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    """Resample the same field of view to `shape`, by averaging or by linear interpolation."""
    # The first axis needs no transposed copy, so it is resized while the volume is largest.
    is_upsampling = np.prod(shape) > volume.size
    for axis in range(volume.ndim)[:: -1 if is_upsampling else 1]:
        old_size, new_size = volume.shape[axis], shape[axis]
        if old_size == new_size:
            continue
        centres = np.clip((np.arange(new_size) + 0.5) * old_size / new_size - 0.5, 0, old_size - 1)
        support = max(old_size / new_size, 1) / 2 + 0.5
        weights = np.clip(support - np.abs(centres[:, None] - np.arange(old_size)), 0, 1)
        matrix = sparse.csr_array(weights / weights.sum(1, keepdims=True), dtype=np.float32)
        rows = np.moveaxis(volume, axis, 0)
        resized = (matrix @ rows.reshape(old_size, -1)).reshape(new_size, *rows.shape[1:])
        volume = np.moveaxis(resized, 0, axis)
    return np.ascontiguousarray(volume, dtype=np.float32)


def dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Dilate by a ball of `radius` voxels."""
    # Squared distance is separable: many times faster than a ball or a full distance transform.
    limit = math.floor(radius**2)
    squared = (~mask).astype(np.min_scalar_type(2 * limit + 1)) * (limit + 1)
    for axis in range(mask.ndim):
        source = np.moveaxis(squared, axis, 0).copy()
        nearest = source.copy()
        for shift in range(1, int(radius) + 1):
            candidate = source + shift**2
            np.minimum(nearest[shift:], candidate[:-shift], out=nearest[shift:])
            np.minimum(nearest[:-shift], candidate[shift:], out=nearest[:-shift])
        squared = np.moveaxis(nearest, 0, axis)
    return np.ascontiguousarray(squared <= limit)


def erode_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Erode by a ball of `radius` voxels. The array's border does not erode the mask."""
    return ~dilate_mask(~mask, radius)


def close_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Close by a ball and fill holes. Padding keeps the mask from joining the array's border."""
    pad = math.ceil(radius) + 1
    dilated = dilate_mask(np.pad(mask, pad), radius)
    return erode_mask(~keep_largest_component(~dilated), radius)[pad:-pad, pad:-pad, pad:-pad]


def keep_largest_component(mask: np.ndarray) -> np.ndarray:
    components, count = ndimage.label(mask)
    return mask if count < 2 else components == np.bincount(components[mask]).argmax()
