"""The means of a T1's Gaussians, from where the atlas puts their interiors in a smoothed scan.

EM finds a thin tissue's mean at a peak of the histogram. Any interpolation flattens that peak, and
the mean then slides. Smoothing leaves only the low frequencies, which interpolation preserves.
On a T1 the cortex's two neighbours bias it in opposite directions. On a T2, CSF would dominate.
"""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from ..core.bias import correct_bias
from ..core.gaussians import MIN_VARIANCE
from ..core.lattice import Lattice
from ..core.parameters import Parameters
from ..core.sweep import COST_UNIT, INFINITE_COST
from ..core.voxels import Voxels
from ..image.morphology import resize_volume
from ..tissues import WM
from .sampling import AtlasSampler, sample_atlas

VOXEL_MM, SIGMA = 2.0, 0.7  # The second is in those voxels.
MIN_COVERAGE = 0.98  # Of the smoothing kernel, by voxels that have a value.
MIN_FREQUENCY, FREQUENCY_EXPONENT = 0.5, 4  # A voxel's weight is its frequency to this power.
ROUGHNESS_QUANTILE = 0.3  # The weight falls by a factor of e at this quantile of the roughness.
WINDOW_WIDTH = 0.3  # Of a Gaussian window round EM's mean, relative to the contrast of GM and WM.
THIN_WINDOW_WIDTH = 0.04  # Of a one-sided window for CSF, relative to the contrast of CSF and GM.
SHARPENING = 0.5  # Of an unsharp mask, which restores the level of a narrow ventricle.


@dataclass(frozen=True, eq=False)
class SmoothedScan:
    """On a lattice of its own, which spans the same box as the scan's."""

    smoothed: Voxels
    sharpened: Voxels  # Smoothed, then partly restored.
    roughness: np.ndarray  # (voxels,): the local variance of `smoothed`.
    to_scan: np.ndarray  # (4, 4): from indices here to indices in the scan's lattice.

    @classmethod
    def from_voxels(cls, voxels: Voxels) -> "SmoothedScan":
        mask, spacing = voxels.lattice.mask, voxels.lattice.spacing
        shape = np.rint(spacing * mask.shape / VOXEL_MM).astype(int).clip(1)
        volume, ratios = np.zeros(mask.shape, np.float32), mask.shape / shape

        def resample_values(values: np.ndarray) -> np.ndarray:
            volume[mask] = values
            return _smooth_volume(resize_volume(volume, shape))

        is_inside = resample_values(voxels.observed[0]) > MIN_COVERAGE
        is_inside.flat[0] |= not is_inside.any()  # A lattice cannot be empty.
        once = resample_values(voxels.values[0])
        twice = _smooth_volume(once)
        roughness = (_smooth_volume(once**2) - twice**2)[is_inside]
        lattice = Lattice(is_inside, spacing * ratios)
        observed = np.ones((1, lattice.size), bool)
        first, second = (
            Voxels(lattice, image[is_inside][None], observed, voxels.scale)
            for image in (once, once + SHARPENING * (once - twice))
        )
        return cls(first, second, roughness, from_matvec(np.diag(ratios), (ratios - 1) / 2))


def estimate_interior_means(
    voxels: Voxels, sampler: AtlasSampler, parameters: Parameters
) -> Parameters:
    """`parameters`, with a weighted median as the mean of each Gaussian but the broad ones."""
    scan = SmoothedScan.from_voxels(voxels)
    sampler = replace(sampler, lattice_to_world=sampler.lattice_to_world @ scan.to_scan)
    atlas_indices = sampler.compute_indices(scan.smoothed.lattice)
    costs = sample_atlas(sampler.atlas.frequency_costs, atlas_indices)
    smoothed, sharpened = (
        correct_bias(image, parameters.field)[0] for image in (scan.smoothed, scan.sharpened)
    )
    layout, means = parameters.mixture.layout, parameters.mixture.means.copy()
    csf, gm, wm = parameters.mixture.means[: layout.classes, 0]
    thin = dict(layout.thin)
    for g in sorted(set(range(len(means))) - set(layout.broad)):
        is_eligible = costs[g] < -np.log(MIN_FREQUENCY) / COST_UNIT
        if g in thin:
            is_eligible &= costs[thin[g]] == INFINITE_COST
        if len(indices := np.flatnonzero(is_eligible)) == 0:
            continue
        penalties, values = FREQUENCY_EXPONENT * COST_UNIT * costs[g, indices], smoothed[indices]
        if g in thin:  # Only its darkest voxels are unmixed.
            penalties = (values - means[g]).clip(0) / (THIN_WINDOW_WIDTH * (gm - csf))
            values = sharpened[indices]
        elif g not in layout.uneven:  # The flattest parts of the cortex are not typical of it.
            roughness = scan.roughness[indices]
            penalties += roughness / max(np.quantile(roughness, ROUGHNESS_QUANTILE), MIN_VARIANCE)
            # The window excludes another tissue, where the atlas is misplaced.
            penalties += ((values - means[g]) / (WINDOW_WIDTH * (wm - gm))) ** 2 / 2
        weights = np.exp(penalties.min() - penalties)
        means[g] = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    # WM's interior is central, so it follows deep lesions and residual bias. EM's mean does not.
    means[WM] = (means[WM] + wm) / 2
    return replace(parameters, mixture=replace(parameters.mixture, means=means))


def _smooth_volume(volume: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(volume, SIGMA, radius=2, mode="constant")
