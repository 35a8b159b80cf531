"""Signs that a scan or its mask cannot give tissue volumes."""

from typing import NamedTuple

import numpy as np

from ..core.packing import find_bounding_box
from ..image.morphology import STRIDE_3, close_mask
from ..inputs import Inputs

SAMPLE_SIDE = 32  # Voxels across the subsampled mask.
CLOSING_RADIUS = 2  # In those voxels, about 10 mm for a brain.
MIN_SOLIDITY = 0.8  # A brain fills nearly all of its closing, and white matter about 0.6.
HALF_RANGE = 2**14  # Of a signed 16-bit integer's positive values.
MIN_OVERFLOW_FRACTION = 0.001  # Of the mask. Fewer such voxels take no class.


class Defect(NamedTuple):
    reason: str
    advice: str


OVERFLOW = Defect(
    "the brightest values seem to have wrapped round the 16-bit limit",
    "Convert the scan again, as unsigned or floating-point values.",
)
SKULL_IN_MASK = Defect(
    "the mask seems to take in the skull and scalp",
    "Give a tighter mask, or leave it out to have the brain found.",
)
GAPS_IN_MASK = Defect(
    "the mask is full of gaps, as one of a single tissue is", "Mask the whole brain."
)


def find_input_defect(inputs: Inputs) -> Defect | None:
    if _has_overflow(inputs.reference_image, inputs.mask):
        return OVERFLOW
    if not _is_solid(inputs.brain, inputs.grid.spacing):
        return GAPS_IN_MASK
    return SKULL_IN_MASK if inputs.has_skull else None


def _is_solid(mask: np.ndarray, spacing: np.ndarray) -> bool:
    box = mask[find_bounding_box(mask)]
    x, y, z = np.rint((spacing * box.shape).max() / SAMPLE_SIDE / spacing).astype(int).clip(1)
    sample = box[::x, ::y, ::z]
    if min(sample.shape) == 1 or not sample.any():
        return True
    return bool(sample.sum() >= MIN_SOLIDITY * close_mask(sample, CLOSING_RADIUS).sum())


def _has_overflow(image: np.ndarray, mask: np.ndarray) -> bool:
    """Whether bright voxels overflowed 16 bits, and became the darkest."""
    values = image[STRIDE_3][mask[STRIDE_3]]
    low, high = np.count_nonzero(values < -HALF_RANGE), np.count_nonzero(values > HALF_RANGE)
    is_int16 = values.size > 0 and np.nanmax(np.abs(values), initial=0) <= 2 * HALF_RANGE
    between = np.count_nonzero((values < 0) & (values > -HALF_RANGE))
    return bool(is_int16 and min(low, high) > MIN_OVERFLOW_FRACTION * values.size and between < low)
