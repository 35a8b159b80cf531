"""Binarization of mask images."""

import numpy as np

MAX_OVERSHOOT = 1.6  # Lanczos and B-spline resampling overshoot a 0/1 mask by up to a half.
FULL_SCALE_VALUES = (100, 255)  # A probability of 1 in integer-valued probability maps.
PLATEAU_RTOL = 0.01  # Values within this tolerance of a mask's plateau belong to it.
MAX_LABEL_COUNT = 16  # More distinct values off the plateau are an interpolated edge, not labels.


def binarize_mask(image: np.ndarray) -> np.ndarray:
    """Threshold a probability map or a resampled mask at half height, and a label image at 0."""
    positive = image > 0
    values = image.ravel("K")[positive.ravel("K")]
    if not len(values) or values.max() <= MAX_OVERSHOOT:
        return image > 0.5
    plateau = np.median(values[values >= values.max() / 2])
    on_plateau = np.abs(values - plateau) <= PLATEAU_RTOL * plateau
    is_integral = (values == np.rint(values)).all()
    is_flat = values[on_plateau].sum(dtype=float) > values.sum(dtype=float) / 2
    can_be_labels = is_integral and not np.isclose(plateau, FULL_SCALE_VALUES, PLATEAU_RTOL).any()
    if is_flat and not can_be_labels and len(np.unique(values[~on_plateau])) > MAX_LABEL_COUNT:
        return image > plateau / 2
    return positive
