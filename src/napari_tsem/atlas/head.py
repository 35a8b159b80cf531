"""The atlas's model of the head. No template of one is at hand, so it is shells round the brain."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ..core.lattice import LOW_DISCREPANCY_STEPS
from ..image.morphology import STRIDE_2
from .base import BRAIN_LABEL_COUNT
from .priors import Hemisphere
from .template import read_template

POINT_COUNT = 12_000
TISSUE_BLUR_MM = 1.5
MARGIN_MM = 40  # Beyond the template's grid.
INTENSITY_EDGES = 0.45, 0.6, 0.7, 0.8  # Of the template's T1, from CSF to WM.
SHELL_EDGES_MM = 0, 3, 7, 11, 16, 22, 30  # CSF, bone, the scalp and air lie in these.
BASE_SLOPE = -0.3  # Where the outline's normal points further down, the shells hold face and neck.


def build_head_arrays(half: Hemisphere) -> dict[str, np.ndarray]:
    """The arrays of an `Atlas` that describe the head."""
    csf = np.where(half.t1 > 0, 1 - half.gm - half.wm, 1).clip(0)
    fractions = np.stack([csf, half.gm, half.wm], axis=-1)
    fractions = ndimage.gaussian_filter(fractions, TISSUE_BLUR_MM, mode="mirror", axes=(0, 1, 2))
    distance = ndimage.gaussian_filter(half.signed_distance, 1.5, mode="mirror")
    return {
        "head_points": _sample_head_points(),
        "tissue_frequencies": np.rint(255 * fractions).astype(np.uint8),
        "outline_distances": distance[..., None],
    }


def _sample_head_points() -> np.ndarray:
    """(points, 4): MNI millimetres and a label. Any leading rows cover the head evenly."""
    t1, _, _, affine = read_template()
    t1 = np.pad(t1, MARGIN_MM)
    is_brain, smoothed = t1[STRIDE_2] > 0, ndimage.gaussian_filter(t1[STRIDE_2], 0.5)
    distance = ndimage.distance_transform_edt(~is_brain, 2) - 1
    is_base = np.gradient(ndimage.gaussian_filter(distance, 3), 2, axis=2) < BASE_SLOPE
    shell_count = len(SHELL_EDGES_MM)
    labels = np.digitize(distance, SHELL_EDGES_MM) + shell_count * is_base + BRAIN_LABEL_COUNT - 1
    labels[is_brain] = np.digitize(smoothed[is_brain], INTENSITY_EDGES)

    sequence = np.outer(np.arange(10 * POINT_COUNT), LOW_DISCREPANCY_STEPS) % 1
    indices = (sequence * labels.shape).astype(int)
    indices = indices[distance[tuple(indices.T)] < SHELL_EDGES_MM[-1]][:POINT_COUNT]
    points = apply_affine(affine, 2 * indices - MARGIN_MM)
    return np.column_stack([points, labels[tuple(indices.T)]]).astype(np.float32)
