"""The mutual information of two scans inside the brain, as a function of a rigid transform.

A transform is a 4 x 4 matrix from the fixed image's world coordinates to the moving image's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..core.packing import Box, find_bounding_box
from ..image.morphology import erode_mask, resize_volume

MASK_VOXEL_COUNT = 200_000  # After downsampling, which gives 2 mm voxels for an adult.
SAMPLE_COUNT, MIN_SAMPLE_COUNT = 30_000, 1500  # With fewer, most histogram bins are empty.
BIN_COUNT = 24  # Along each axis of the joint histogram.
SMOOTHING_SIGMA, HIGH_PASS_SIGMA, BOUNDARY_WIDTH = 0.6, 1.5, 2  # In voxels.
MIN_PEAK_CURVATURE = 0.05  # Relative to the mutual information. With less, there is no peak.
MIN_CURVATURE_RATIO = 0.3  # Of the curvature in the sharpest direction.
RANGE_QUANTILES = (0.002, 0.998)  # Mapped to 0 and 1, so that outliers do not set the range.
CHANCE_MI = 0.03  # In nats.
# After high-pass filtering, two subjects share up to 0.1 nats, of which 45 to 65% remains after a
# shift of two voxels. Two scans of one subject share 0.17 or more, and at most 36% remains.
MATCH_MI, MAX_SHIFTED_MI_RATIO = 0.2, 0.4


@dataclass(frozen=True)
class Volume:
    values: np.ndarray  # NaN where missing.
    affine: np.ndarray

    def downsample(self, box: Box, voxel_mm: float) -> "Volume":
        """Return a smoothed copy of `box` with values from 0 to 1, at `voxel_mm` or coarser."""
        cropped = self.values[box]
        shape = np.rint(cropped.shape * np.minimum(voxel_sizes(self.affine) / voxel_mm, 1)).clip(1)
        scale = cropped.shape / shape
        origin = np.array([side.start for side in box]) + (scale - 1) / 2
        values = _rescale_intensity(resize_volume(cropped, shape.astype(int)))
        # Without smoothing, interpolation would average out noise and so favour off-grid positions.
        smoothed = ndimage.gaussian_filter(values, SMOOTHING_SIGMA, radius=1)
        return Volume(smoothed, self.affine @ from_matvec(np.diag(scale), origin))

    def apply_high_pass(self, sigma_mm: float) -> "Volume":
        """Subtract the Gaussian-weighted local mean."""
        sigma, finite = sigma_mm / voxel_sizes(self.affine), np.isfinite(self.values)
        mean = ndimage.gaussian_filter(np.nan_to_num(self.values), sigma, truncate=3)
        if not finite.all():
            mean /= ndimage.gaussian_filter(finite, sigma, output=np.float32, truncate=3).clip(1e-3)
        return Volume(_rescale_intensity(self.values - mean), self.affine)

    def interpolate(self, points: np.ndarray) -> np.ndarray:
        indices = apply_affine(np.linalg.inv(self.affine), points)
        return ndimage.map_coordinates(self.values, indices.T, order=1, cval=np.nan)


@dataclass(frozen=True)
class ImagePair:
    """Two downsampled scans, and the metric between them."""

    moving: Volume
    fixed: Volume
    mask: np.ndarray  # On the grid of `fixed`.
    voxel_mm: float

    @classmethod
    def from_volumes(cls, moving: Volume, fixed: Volume, mask: np.ndarray) -> "ImagePair":
        box, spacing = find_bounding_box(mask, margin=4), voxel_sizes(fixed.affine)
        volume_mm3 = np.count_nonzero(mask[box]) * spacing.prod()
        voxel_mm = float(max(np.cbrt(volume_mm3 / MASK_VOXEL_COUNT), spacing.min()))
        fixed = fixed.downsample(box, voxel_mm)
        coverage = resize_volume(mask[box], fixed.values.shape)
        mask = coverage > (0.5 if coverage.max() > 0.5 else 0)  # 0 for a mask of isolated voxels.

        content = moving.values != moving.values[0, 0, 0]
        content[0, 0, 0] = not content.any()
        moving = moving.downsample(find_bounding_box(content, margin=8), voxel_mm)
        return cls(moving, fixed, mask, voxel_mm)

    def apply_high_pass(self) -> "ImagePair":
        """Keep only the cortical folding pattern, away from the brain's boundary.

        The bias field and that boundary, which varies with contrast, move the peak by up to 1 mm.
        """
        interior, sigma_mm = erode_mask(self.mask, BOUNDARY_WIDTH), HIGH_PASS_SIGMA * self.voxel_mm
        mask = interior if interior.sum() > self.mask.sum() / 4 else self.mask
        moving, fixed = self.moving.apply_high_pass(sigma_mm), self.fixed.apply_high_pass(sigma_mm)
        return ImagePair(moving, fixed, mask, self.voxel_mm)

    @cached_property
    def points(self) -> np.ndarray:
        """Jittered sample points in the mask, in the fixed image's world coordinates."""
        indices = np.argwhere(self.mask)
        indices = indices[np.linspace(0, len(indices) - 1, SAMPLE_COUNT).astype(int)]
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, indices.shape)
        return apply_affine(self.fixed.affine, indices + jitter)

    @cached_property
    def fixed_values(self) -> np.ndarray:
        return self.fixed.interpolate(self.points)

    @property
    def centre(self) -> np.ndarray:
        return self.points.mean(axis=0)

    def compute_metric(self, transform: np.ndarray) -> float:
        """Return mutual information weighted by overlap, since a small one can match by chance."""
        values = self.moving.interpolate(apply_affine(transform, self.points))
        return _compute_mi(self.fixed_values, values) * np.isfinite(values).mean() ** 0.5

    def estimate_misalignment(self) -> float:
        """Return the mm from the identity to the metric's peak, or inf if no peak is near."""
        mi, forward, backward = self._sample_neighbourhood(np.eye(4), self.voxel_mm)
        curvature = 2 * mi - forward - backward
        if mi < CHANCE_MI or curvature[:3].max() < MIN_PEAK_CURVATURE * mi:
            return np.inf
        # A sphere is invariant to rotation, and noise along a flat direction is not motion.
        curvature = np.maximum(curvature, MIN_CURVATURE_RATIO * curvature[:3].max())
        return float(np.linalg.norm((forward - backward) / (2 * curvature)) * self.voxel_mm)

    def is_match(self, transform: np.ndarray) -> bool:
        """Whether the peak is high or sharp. Two different heads give a low, broad peak."""
        mi, forward, backward = self._sample_neighbourhood(transform, 2 * self.voxel_mm)
        is_sharp = np.mean([forward[:3], backward[:3]]) < MAX_SHIFTED_MI_RATIO * mi
        return bool(mi > MATCH_MI or (mi > 2 * CHANCE_MI and is_sharp))

    def _sample_neighbourhood(self, transform: np.ndarray, step_mm: float) -> list[np.ndarray]:
        """Return the MI at `transform`, and at ±`step_mm` in 3 translations and 3 rotations."""
        offsets = self.points - self.centre
        radius = np.sqrt(2 * np.mean(offsets**2))
        perturbed = [self.points]
        for step in (step_mm, -step_mm):
            perturbed += [self.points + step * axis for axis in np.eye(3)]
            rotations = Rotation.from_rotvec(np.eye(3) * step / radius).as_matrix()
            perturbed += [self.centre + offsets @ rotation.T for rotation in rotations]
        samples = [self.moving.interpolate(apply_affine(transform, each)) for each in perturbed]
        overlap = np.isfinite(samples).all(axis=0)
        mi = np.array([_compute_mi(self.fixed_values[overlap], row[overlap]) for row in samples])
        return [mi[0], mi[1:7], mi[7:]]


def _rescale_intensity(values: np.ndarray) -> np.ndarray:
    finite = np.isfinite(values)
    sample = values[finite][::5]
    low, high = np.quantile(sample, RANGE_QUANTILES) if sample.size else (0, 0)
    scaled = np.clip((values - low) / ((high - low) or 1), 0, 1, dtype=np.float32)
    return np.where(finite, scaled, np.nan)


def _compute_mi(first: np.ndarray, second: np.ndarray) -> float:
    """The values are from 0 to 1. Linear binning makes the mutual information smooth."""
    finite = np.isfinite(first + second)
    if finite.sum() < MIN_SAMPLE_COUNT:
        return 0.0
    (u, row), (v, column) = (np.modf(x[finite] * (BIN_COUNT - 1.001)) for x in (first, second))
    bins = (row * BIN_COUNT + column).astype(np.intp)
    histogram = np.zeros(BIN_COUNT**2)
    for offset, weight in ((0, 1 - u), (BIN_COUNT, u)):
        histogram += np.bincount(bins + offset, weight * (1 - v), BIN_COUNT**2)
        histogram += np.bincount(bins + offset + 1, weight * v, BIN_COUNT**2)
    joint = histogram.reshape(BIN_COUNT, BIN_COUNT) / histogram.sum()
    independent, nonzero = np.outer(joint.sum(axis=1), joint.sum(axis=0)), joint > 0
    return float(np.sum(joint[nonzero] * np.log(joint[nonzero] / independent[nonzero])))
