"""Estimation of rigid head motion between two scans."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from ..errors import InputError
from ..image.resampling import resample_to_grid
from .mutual_information import CHANCE_MI, ImagePair, Volume

MIN_MOTION_MM = 0.5  # For less motion, the blur of resampling outweighs the correction.
SCREENING_MM = 0.35  # `estimate_misalignment` underestimates by about a third.
MIN_METRIC_GAIN = 1.03  # Relative to the metric at the identity.
MIN_SLICES, MIN_MASK_VOXELS = 8, 4000  # Fewer do not determine a transform, so headers are used.


@dataclass(frozen=True)
class Motion:
    """A rigid transform. `matrix @ moving_affine` is the corrected affine."""

    matrix: np.ndarray
    translation_mm: float  # Of the brain's centroid.
    rotation_degrees: float
    has_moved: bool

    @classmethod
    def create_identity(cls) -> "Motion":
        return cls(np.eye(4), 0.0, 0.0, has_moved=False)


def estimate_motion(
    moving: np.ndarray,
    moving_affine: np.ndarray,
    fixed: np.ndarray,
    fixed_affine: np.ndarray,
    mask: np.ndarray,
) -> Motion:
    """Estimate the motion of the brain in `mask`, on the fixed grid, relative to the headers.

    Raises `InputError` if the scans do not match under any rigid transform.
    """
    if min(*moving.shape, *fixed.shape) < MIN_SLICES or np.count_nonzero(mask) < MIN_MASK_VOXELS:
        resampled = resample_to_grid(moving, moving_affine, fixed.shape, fixed_affine, nearest=True)
        if mask.any() and np.isnan(resampled[mask]).all():
            raise InputError(
                f"The scans do not overlap in space, and registration needs {MIN_SLICES} slices "
                f"and {MIN_MASK_VOXELS} mask voxels, but the shapes are {moving.shape} and "
                f"{fixed.shape} and the mask has {np.count_nonzero(mask)}. Check that they belong "
                "together and that their headers are correct."
            )
        return Motion.create_identity()

    pair = ImagePair.from_volumes(Volume(moving, moving_affine), Volume(fixed, fixed_affine), mask)
    high_pass = pair.apply_high_pass()
    if high_pass.estimate_misalignment() < SCREENING_MM:
        return Motion.create_identity()

    from .rigid import register_rigid

    to_moving = register_rigid(pair, high_pass)
    metric = 0.0 if to_moving is None else high_pass.compute_metric(to_moving)
    if to_moving is None or not high_pass.is_match(to_moving):
        # If the high-pass images are only noise, the unfiltered ones can confirm the headers.
        if metric < CHANCE_MI and pair.estimate_misalignment() < MIN_MOTION_MM:
            return Motion.create_identity()
        raise InputError(
            "The scans do not overlap or do not match, even after registration (mutual information "
            f"{metric:.2f} nats). They may be of two people. Check that they show the same head "
            "and that their headers are correct. To use the headers unchanged, turn alignment off."
        )
    distances = np.linalg.norm(apply_affine(to_moving, pair.points) - pair.points, axis=1)
    is_negligible = np.sqrt(np.mean(distances**2)) < MIN_MOTION_MM
    if is_negligible or metric < MIN_METRIC_GAIN * high_pass.compute_metric(np.eye(4)):
        return Motion.create_identity()
    translation_mm = np.linalg.norm(apply_affine(to_moving, pair.centre) - pair.centre)
    degrees = np.degrees(np.arccos(np.clip((np.trace(to_moving[:3, :3]) - 1) / 2, -1, 1)))
    return Motion(np.linalg.inv(to_moving), float(translation_mm), float(degrees), has_moved=True)
