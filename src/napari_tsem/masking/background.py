"""The background of a head or brain image: a constant, an interpolation halo, or noise."""

import numpy as np
from scipy import ndimage

from ..core.packing import Box, find_bounding_box
from ..image.morphology import STRIDE_2, close_mask, dilate_mask, erode_mask, keep_largest_component

SAMPLES_PER_AXIS = 48  # Sufficient for a quantile.
LOW_QUANTILE, HIGH_QUANTILE = 0.002, 0.99  # The robust intensity range, which ignores outliers.
OUTLIER_FACTOR = 3  # Intensities are clipped at this multiple of that range.
MIN_CONSTANT_FRACTION = 0.7  # Of the array's edges, which even a tightly cropped brain misses.
MARGIN_VOXELS = 4
TRUNCATED_FRACTION = 0.2  # Of a face of the bounding box. A rounded object fills less.
RIPPLE_RTOL = 1e-3  # Of the range: the amplitude of B-spline ringing five voxels from an edge.

# After interpolation, a fifth or more of the boundary voxels are below HALO_RATIO of the local
# maximum. After multiplication by a mask there are fewer, even where CSF is black.
HALO_RATIO, MIN_HALO_FRACTION = 0.02, 0.15
RINGING_RATIO, RINGING_VOXELS = 0.15, 2  # The amplitude and extent of an edge's side lobes.
CSF_QUANTILE, DARK_CSF_RATIO = 0.05, 0.55  # CSF is dark if quantile / median is below the ratio.
FOREGROUND_RATIO = 0.03  # Of the brain's typical intensity.
FACE_NEIGHBOURS = ndimage.generate_binary_structure(3, 1)


def compute_strides(volume: np.ndarray) -> np.ndarray:
    return -(-np.array(volume.shape) // SAMPLES_PER_AXIS)


def subsample_volume(volume: np.ndarray, strides: np.ndarray | None = None) -> np.ndarray:
    x, y, z = compute_strides(volume) if strides is None else strides
    return volume[::x, ::y, ::z]


def estimate_range(image: np.ndarray, signal: np.ndarray) -> tuple[float, float]:
    """Return the intensities of air and of the brightest tissue."""
    sample = subsample_volume(image)
    values = sample[subsample_volume(signal)]
    if values.size == 0:
        return 0.0, 0.0
    low, high = np.quantile(values, [LOW_QUANTILE, HIGH_QUANTILE])
    return float(min(low, np.quantile(sample[np.isfinite(sample)], LOW_QUANTILE))), float(high)


def clip_outliers(image: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Return a clipped copy of `image`, with the intensity of air outside `signal`."""
    air, high = estimate_range(image, signal)
    clipped = np.clip(image, air, air + OUTLIER_FACTOR * (high - air), dtype=np.float32)
    np.copyto(clipped, air, where=~signal)
    return clipped


def find_constant_background(image: np.ndarray) -> float | None:
    """Return the value along the array's edges if it is constant. Non-finite values count as 0."""
    edges = [np.moveaxis(image, axis, 0)[:, [0, 0, -1, -1], [0, -1, 0, -1]] for axis in range(3)]
    border = np.nan_to_num(np.concatenate(edges), posinf=0, neginf=0)
    sample = np.nan_to_num(subsample_volume(image), posinf=0, neginf=0)
    value = float(np.quantile(border, 0.5, method="lower"))
    tolerance = RIPPLE_RTOL * np.quantile(np.abs(sample - value), HIGH_QUANTILE)
    return value if np.mean(np.abs(border - value) <= tolerance) >= MIN_CONSTANT_FRACTION else None


def find_content_box(content: np.ndarray) -> Box:
    """Return the bounding box, with a margin except on sides where `content` is truncated."""
    tight_box, box = find_bounding_box(content), []
    for axis, side in enumerate(tight_box):
        fractions = (np.moveaxis(content[tight_box], axis, 0)[end].mean() for end in (0, -1))
        before, after = (MARGIN_VOXELS * int(each < TRUNCATED_FRACTION) for each in fractions)
        box.append(slice(max(side.start - before, 0), side.stop + after))
    return tuple(box)


def find_stripped_mask(image: np.ndarray, signal: np.ndarray, background: float) -> np.ndarray:
    """Return the brain of a skull-stripped image. `signal` is where it is not `background`."""
    if _has_halo(image, signal, background):
        return _remove_halo(np.where(signal, np.abs(image - background), 0))
    return signal | _find_pinholes(signal)


def _has_halo(image: np.ndarray, signal: np.ndarray, background: float) -> bool:
    sample = np.abs(subsample_volume(image)[subsample_volume(signal)] - background)
    if sample.size:  # B-spline ringing extends to the edges of the array.
        is_ripple = sample < RIPPLE_RTOL * np.quantile(sample, HIGH_QUANTILE)
        if is_ripple.mean() > MIN_HALO_FRACTION:
            return True
    # Sample the boundary voxels along a lattice of lines parallel to each axis.
    endpoints, stride = [], int(compute_strides(image).max())
    for axis in range(3):
        strides = np.where(np.arange(3) == axis, 1, stride)
        lines = subsample_volume(signal, strides)
        endpoints.append(np.argwhere(lines & ~ndimage.minimum_filter1d(lines, 3, axis)) * strides)
    boundary = np.concatenate(endpoints)[::stride]
    offsets = np.indices((2 * RINGING_VOXELS + 1,) * 3).reshape(3, -1).T - RINGING_VOXELS
    neighbours = np.clip(boundary[:, None] + offsets, 0, np.array(image.shape) - 1)
    local_max = np.fmax.reduce(np.abs(image[tuple(neighbours.T)] - background), axis=0)
    is_halo = np.abs(image[tuple(boundary.T)] - background) < HALO_RATIO * local_max
    return bool(is_halo.sum() > MIN_HALO_FRACTION * len(boundary))


def _remove_halo(magnitude: np.ndarray) -> np.ndarray:
    """Return the voxels of which the brain, before resampling, fills at least half."""
    foreground = magnitude > FOREGROUND_RATIO * np.quantile(magnitude[STRIDE_2], HIGH_QUANTILE)
    box, mask = find_bounding_box(foreground, margin=1), np.zeros(magnitude.shape, bool)
    magnitude = magnitude[box]
    local_max = ndimage.maximum_filter(magnitude, 2 * RINGING_VOXELS + 1)
    brain = keep_largest_component(foreground[box] & (magnitude > RINGING_RATIO * local_max))
    brain = close_mask(brain, RINGING_VOXELS)  # Dark CSF is below the threshold too, but enclosed.
    is_half_full = magnitude >= ndimage.grey_dilation(magnitude, footprint=FACE_NEIGHBOURS) / 2
    brain = erode_mask(brain, 1) | (brain & is_half_full)
    if not brain.any():
        return mask
    csf, median = np.quantile(magnitude[brain], [CSF_QUANTILE, 0.5])
    if csf < DARK_CSF_RATIO * median:  # Outer CSF was thresholded against the adjacent cortex.
        brain |= dilate_mask(brain, 1) & (magnitude > csf / 2)
    mask[box] = brain
    return mask


def _find_pinholes(mask: np.ndarray) -> np.ndarray:
    """Return the voxels enclosed along every axis, which equal the background only by chance."""
    enclosed = np.ones_like(mask)
    for axis in np.flatnonzero(np.array(mask.shape) > 4):
        rows = np.moveaxis(mask, axis, 0)
        pairs = rows[:-1] | rows[1:]
        between = np.zeros_like(rows)
        between[1:-1] = rows[:-2] & rows[2:]
        between[2:-2] = pairs[:-3] & pairs[3:]
        enclosed &= np.moveaxis(between, 0, axis)
    return enclosed
