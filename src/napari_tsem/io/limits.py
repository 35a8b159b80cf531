"""Limits on an image's shape and physical size."""

import math

import numpy as np

from ..errors import InputError
from .grid import Grid, format_sizes

MAX_VOXELS = 1024**3  # A whole head at 0.3 mm has about 0.6 of this.
MIN_EXTENT_MM = 5.0  # Half of a mouse's brain.
MAX_SPACING_MM = 8.0  # On the finest axis. Such a voxel would span three layers of cortex.


def check_shape(shape: tuple[int, ...]) -> None:
    size = " × ".join(map(str, shape))
    if len(shape) < 2 or min(shape) < 1:
        raise InputError(f"a 2D or 3D image is needed, but the shape is ({size}).", "not-a-scan")
    if math.prod(map(int, shape[:3])) > MAX_VOXELS:
        message = f"{size} voxels is beyond the limit of {MAX_VOXELS:,}. Crop or downsample it."
        raise InputError(message, "too-large")
    if math.prod(map(int, shape[3:])) > 1:
        raise InputError(
            f"the image has several volumes ({size}), as a time series does. Save one volume, "
            "as with nibabel.load(path).slicer[..., 0] or `fslroi in out 0 1`.",
            "several-volumes",
        )


def check_head_size(grid: Grid, name: str) -> None:
    """Detect a wrong length unit in the header, which scales a head by a factor of 1000."""
    sizes, extent = grid.spacing[: grid.ndim], np.max(grid.spacing * grid.shape)
    if grid.has_spacing and (sizes.min() > MAX_SPACING_MM or extent < MIN_EXTENT_MM):
        raise InputError(
            f"{name}: a voxel size of {format_sizes(sizes)} mm gives an extent of {extent:.4g} mm, "
            "which is implausible for a head. Correct the voxel size, or its unit in the header."
        )
