"""A FLAIR's brightness on a common scale: z-scores against its own cortex."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from ..core.lattice import Lattice
from ..image.morphology import resize_volume
from ..image.packed import unpack_voxels
from .flair_registration import CSF_QUANTILE, SAMPLE_STRIDE

PURE_WM_PROBABILITY = 0.95
MIN_TISSUE_RATIO = 0.75  # From CSF to WM. A darker voxel holds CSF.
MIN_SLICE_SAMPLES = 5  # A slice with fewer keeps a gain of 1.
SMOOTHING_MM = 0.7
MIN_CORTEX_STD = 0.05  # Of the contrast from CSF to WM. Real scans have 0.07 to 0.14.
MAX_HEALTHY_Z = 2  # Brighter WM is left out of WM's level, but for its darkest quarter.
CELL_MM, LOCAL_SIGMA_MM = 4, 8  # Of the grid and the window for the cortex's local level.
MAX_CORTEX_Z, MIN_CORTEX_FRACTION = 3, 0.01  # They bound the effect of a few voxels on that level.


@dataclass(frozen=True, eq=False)
class FlairContrast:
    """Arrays are (voxels,) z-scores. A missing voxel has the level of CSF."""

    smoothed: np.ndarray
    sharp: np.ndarray  # For outlines: smoothed less, and not darkened by adjacent CSF.
    cortex_level: np.ndarray  # Of the cortex nearby. The insula's is high, as an artefact's is.
    csf_level: float
    wm_level: float

    @classmethod
    def from_flair(
        cls, lattice: Lattice, flair: np.ndarray, wm_probability: np.ndarray, is_cortex: np.ndarray
    ) -> "FlairContrast | None":
        """`flair` is NaN where missing. Returns None if it shows no WM or no cortex."""
        is_wm = (wm_probability > PURE_WM_PROBABILITY) & np.isfinite(flair)
        if not is_wm.any():
            return None
        flair = np.nan_to_num(flair - np.nanquantile(flair[::SAMPLE_STRIDE], CSF_QUANTILE))
        flair, wm = flair.astype(np.float32), float(np.median(flair[is_wm]))
        is_tissue = flair > MIN_TISSUE_RATIO * wm
        if wm <= 0 or not (is_cortex & is_tissue).any():
            return None
        cortex = float(np.median(flair[is_cortex & is_tissue]))
        expected = cortex + (wm - cortex) * wm_probability
        is_expected = is_tissue & (is_cortex | (wm_probability > 0.5))
        flair = flair / estimate_slice_gains(lattice, flair / expected, is_expected)

        smoothed = _smooth_voxels(lattice, flair)
        sharp = (flair + _smooth_voxels(lattice, np.maximum(flair, wm), fill_value=wm)) / 2
        # Partial volume with CSF widens the lower half of the cortex's distribution.
        sample = smoothed[is_cortex & is_tissue][::SAMPLE_STRIDE]
        cortex, upper = np.quantile(sample, [0.5, special.ndtr(1)]).tolist()
        std = max(upper - cortex, MIN_CORTEX_STD * wm)
        smoothed, sharp = (smoothed - cortex) / std, (sharp - cortex) / std
        wm_z = smoothed[is_wm & is_tissue]
        wm_level = np.median(wm_z[wm_z <= max(MAX_HEALTHY_Z, np.quantile(wm_z, 0.25))])
        cortex_level = _estimate_local_level(lattice, smoothed, is_cortex)
        return cls(smoothed, sharp, cortex_level, -cortex / std, float(wm_level))


def estimate_slice_gains(lattice: Lattice, ratios: np.ndarray, is_tissue: np.ndarray) -> np.ndarray:
    """(voxels,): a median polish of `ratios` over the slices of each axis.

    A 2D scan's end slices can be far brighter than the next, which no smooth bias field follows.
    """
    sample = np.flatnonzero(is_tissue)[::SAMPLE_STRIDE]
    ratios, gains = ratios[sample] / np.median(ratios[sample]), np.ones(lattice.size, np.float32)
    for indices, side in zip(lattice.get_coordinates(), lattice.mask.shape, strict=True):
        slices = indices[sample]
        medians = np.array(ndimage.median(ratios, slices + 1, np.arange(1, side + 1)), np.float32)
        medians[np.bincount(slices, minlength=side) < MIN_SLICE_SAMPLES] = 1
        medians = medians.clip(1)  # Amplifying a dark slice would amplify its errors.
        ratios = ratios / medians[slices]
        gains *= medians[indices]
    return gains


def _smooth_voxels(lattice: Lattice, values: np.ndarray, fill_value: float = 0) -> np.ndarray:
    volume, sigma = unpack_voxels(lattice, values - fill_value), SMOOTHING_MM / lattice.spacing
    smoothed = ndimage.gaussian_filter(volume, sigma, truncate=2.5)
    return np.asarray(smoothed[lattice.mask] + fill_value)


def _estimate_local_level(lattice: Lattice, z: np.ndarray, is_cortex: np.ndarray) -> np.ndarray:
    """From the local mean of the cortex's positive z-scores, which no CSF lowers."""
    shape = np.rint(lattice.spacing * lattice.mask.shape / CELL_MM).astype(int).clip(1)

    def average_locally(values: np.ndarray) -> np.ndarray:
        cells = resize_volume(unpack_voxels(lattice, values), shape)
        return np.asarray(ndimage.gaussian_filter(cells, LOCAL_SIGMA_MM / CELL_MM))

    # A half-normal's mean, and its derivative by the normal's mean.
    mean, slope = (2 / np.pi) ** 0.5, 1 - 2 / np.pi
    weights = (is_cortex & (z > 0)).astype(np.float32)
    excess = average_locally(weights * (z.clip(0, MAX_CORTEX_Z) - mean))
    level = excess / (average_locally(weights) + MIN_CORTEX_FRACTION) / slope
    return np.asarray(resize_volume(level, lattice.mask.shape)[lattice.mask])
