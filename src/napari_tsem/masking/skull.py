"""Detection of a skull, of residual bone after skull stripping, and of a CT."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy import ndimage

from ..errors import InputError
from .background import compute_strides, estimate_range, subsample_volume

RAY_COUNT, SAMPLES_PER_RAY = 400, 300
FOREGROUND_THRESHOLD = 0.2  # Of the intensity range. Higher intensities are not air.
SKIN_THRESHOLDS = (0.4, 0.15)  # Of the foreground's median. Fat suppression darkens the scalp.
SKULL_SEARCH_RADII = np.linspace(0.6, 1, 40)  # Relative to the skin's radius on each ray.
AIR_RADIUS = 1.03  # Likewise.
MIN_IN_AIR_FRACTION = 0.25  # Of the rays: those that exit the head before they exit the image.
# Of the rays. A skull encloses a slice, but in 3D some rays exit through the neck.
MIN_SHELL_FRACTION_3D, MIN_SHELL_FRACTION_2D = 0.5, 0.8
MAX_VALLEY_RATIO, MAX_POOLED_VALLEY_RATIO = 0.6, 0.83  # On one ray, and on the pooled profile.
POOLING_QUANTILE = 0.3  # Over the rays. The skull's depth differs slightly between them.
VALLEY_OFFSET = 0.05  # Added to both terms of the ratio, so that noise in the air has no valley.

RIM_MM, INTERIOR_MM = 8, 15  # Depths below a stripped brain's boundary.
MINIMUM_QUANTILE = 0.005  # A robust minimum, since single voxels are noisy.
BONE_TO_MINIMUM_RATIO = 0.6  # The interior's minimum is CSF on T1 and WM on T2.
BONE_TO_MEDIAN_RATIO = 0.25  # An upper limit, relative to the interior's median.
MIN_BONE_RAY_FRACTION = 0.3

AIR_HU, BRAIN_HU, BONE_HU = (-1100, -900), (0, 80), (300, np.inf)
HU_OFFSETS = (0, 1024)  # A CT is stored with the second, and not every converter subtracts it.
MIN_CT_FRACTIONS = 0.05, 0.03, 0.01  # Of the image: air, brain and bone.
MIN_BRAIN_TO_SOFT_TISSUE_RATIO = 0.5


@cache
def generate_directions(count: int) -> np.ndarray:
    """Return unit vectors distributed evenly over the sphere, on a Fibonacci spiral."""
    index = np.arange(count) + 0.5
    z, azimuth = 1 - 2 * index / count, index * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - z**2)
    return np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), z])


def reject_ct(image: np.ndarray) -> None:
    """Raise `InputError` if the values are the Hounsfield units of air, soft tissue and bone."""
    sample = subsample_volume(image)
    for offset in HU_OFFSETS:
        air, brain, bone, soft_tissue = (
            np.mean((sample >= low + offset) & (sample <= high + offset))
            for low, high in (AIR_HU, BRAIN_HU, BONE_HU, (AIR_HU[1], BONE_HU[0]))
        )
        has_ct_modes = np.greater((air, brain, bone), MIN_CT_FRACTIONS).all()
        if has_ct_modes and brain > MIN_BRAIN_TO_SOFT_TISSUE_RATIO * soft_tissue:
            raise InputError(
                "This is a CT: its values are the Hounsfield units of air, soft tissue and bone. "
                "Grey and white matter can be measured only on an MRI."
            )


@dataclass(frozen=True)
class RayCaster:
    """Intensity profiles along rays from the centroid of an image's foreground."""

    image: np.ndarray
    signal: np.ndarray  # The voxels that are finite and differ from a constant background.
    spacing: np.ndarray
    centre: np.ndarray  # In voxels.
    air: float
    scale: float  # The foreground's median, less `air`.
    active_axes: np.ndarray  # Boolean. In a slice or a thin slab, the rays stay in its plane.
    distances: np.ndarray  # Of the samples along each ray, in mm.

    @classmethod
    def from_image(cls, image: np.ndarray, signal: np.ndarray, spacing: np.ndarray) -> Self | None:
        (air, high), sample = estimate_range(image, signal), subsample_volume(image)
        foreground = subsample_volume(signal) & (sample > air + FOREGROUND_THRESHOLD * (high - air))
        if not foreground.any():
            return None
        centre = np.argwhere(foreground).mean(axis=0) * compute_strides(image)
        scale, extent = float(np.median(sample[foreground]) - air), spacing * image.shape
        active_axes = (extent > extent.max() / 4) & (np.array(image.shape) > 1)
        distances = np.linspace(0, np.linalg.norm(extent) / 2, SAMPLES_PER_RAY)
        return cls(image, signal, spacing, centre, air, scale, active_axes, distances)

    def estimate_skull_radius(self) -> float | None:
        """Return the radius in mm of a dark shell under brighter skin, or None if there is none."""
        min_fraction = MIN_SHELL_FRACTION_3D if self.active_axes.all() else MIN_SHELL_FRACTION_2D
        values = self._sample_profiles(self.distances)
        smoothed = ndimage.uniform_filter1d(np.nan_to_num(values), 5)
        for threshold in SKIN_THRESHOLDS:
            radii = (self.distances * ((smoothed > threshold) & np.isfinite(values))).max(axis=1)
            outside = self._sample_profiles(AIR_RADIUS * radii[:, None] + self.spacing.min())
            in_air = np.isfinite(outside[:, 0])
            profiles = np.nan_to_num(self._sample_profiles(radii[:, None] * SKULL_SEARCH_RADII))
            if in_air.mean() > MIN_IN_AIR_FRACTION and _has_shell(profiles[in_air], min_fraction):
                return float(np.median(radii[in_air]))
        return None

    def has_bone_rim(self, background: float) -> bool:
        """Whether the rim of a stripped image is, on many rays, darker than all of the brain."""
        values = self._sample_profiles(self.distances, np.nan) * self.scale + self.air - background
        finite = np.isfinite(values)
        depth = (self.distances * finite).max(axis=1, keepdims=True) - self.distances
        interior = values[finite & (depth > INTERIOR_MM)]
        if not (self.active_axes.all() and interior.size):
            return False
        minimum, median = np.quantile(interior, [MINIMUM_QUANTILE, 0.5])
        rim = finite & (depth < RIM_MM)
        csf = min(minimum, np.median(values[rim]))  # There may be little CSF except in the rim.
        bone = rim & (values < min(BONE_TO_MINIMUM_RATIO * csf, BONE_TO_MEDIAN_RATIO * median))
        return bool(csf > 0 and bone.any(axis=1).mean() > MIN_BONE_RAY_FRACTION)

    def _sample_profiles(self, distances: np.ndarray, fill: float = 0) -> np.ndarray:
        """(ray, distance): air is 0, the median 1, no signal `fill`, and outside the image NaN."""
        directions = generate_directions(RAY_COUNT) * self.active_axes
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        steps = np.ascontiguousarray((directions / self.spacing).T)[..., None]
        indices = np.rint(self.centre[:, None, None] + steps * distances).astype(int)
        valid = ((indices >= 0) & (indices < np.reshape(self.image.shape, (3, 1, 1)))).all(axis=0)
        index, values = tuple(axis[valid] for axis in indices), np.full(valid.shape, np.nan)
        normalized = (self.image[index] - self.air) / self.scale
        values[valid] = np.where(self.signal[index], normalized, fill)
        return values


def _has_shell(profiles: np.ndarray, min_fraction: float) -> bool:
    """Whether over `min_fraction` of the rays have a valley at a similar depth, unlike sulci."""
    profiles = ndimage.uniform_filter1d(profiles, 2)
    fraction = np.mean(_compute_valley_ratio(profiles) < MAX_VALLEY_RATIO)
    pooled_ratio = _compute_valley_ratio(np.quantile(profiles, POOLING_QUANTILE, axis=0))
    return bool(fraction > min_fraction and pooled_ratio < MAX_POOLED_VALLEY_RATIO)


def _compute_valley_ratio(profiles: np.ndarray) -> np.ndarray:
    """Return the minimum ratio of a value to the lower of the maxima on its two sides."""
    inner = np.maximum.accumulate(profiles, axis=-1)
    outer = np.maximum.accumulate(profiles[..., ::-1], axis=-1)[..., ::-1]
    peaks = np.minimum(inner, outer).clip(0, 1)
    return ((profiles + VALLEY_OFFSET) / (peaks + VALLEY_OFFSET)).min(axis=-1)
