"""The stage that detects a contrast agent on a T1, and fits the scan again without its signal.

Enhanced vessels, dura and plexus fill the CSF with WM's intensity. They would count as WM, and they
draw the warp outward, which enlarges every structure that borders a cistern.
"""

from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine

from ..atlas.sampling import sample_atlas
from ..core.bias import correct_bias
from ..core.fit import PROGRESS_LABELING
from ..core.lattice import Lattice
from ..core.progress import Job, Progress
from ..core.sweep import COST_UNIT
from ..notices import Notice
from ..tissues import CSF, GM, WM
from .atlas_fit import fit_primary_channels
from .atlas_registration import has_t1_contrast, register_fine
from .state import FitState

# Intensities are relative to WM's. A voxel is bright if it exceeds WM by both of these.
MIN_EXCESS, MIN_EXCESS_STDS = 0.15, 3
MAX_CSF_COST = -np.log(0.3) / COST_UNIT  # The atlas has CSF there in 30% of heads.
DEEP_VEINS_MM = (0, -65, 0), (8, -20, 20)  # The corners of their box in the atlas, on one side.
MIN_ENHANCED_ML = 0.1  # Unenhanced scans have up to 0.03, and enhanced ones 0.3 or more.

VESSEL_DENSITY, MIN_DENSITY = 0.1, 1e-6  # Of an intensity, relative to a tissue's peak.
MAX_WM_FREQUENCY = 0.9  # Deeper in the WM, a bright voxel is an enhancing lesion.
MRF_STRENGTH, MRF_ITERATIONS = 6, 3
SHELL_MM, MAX_DEPTH_MM, MIN_SHELL_FRACTION = 2, 36, 0.01  # For the profile of WM's intensity.
CEREBELLUM = "cerebellar_cortex", "cerebellar_wm"  # The cerebrum's profile does not apply to it.
MAX_WM_STDS, AGREEMENT_EXPONENT = 4, 4  # They keep vessels and partial volume out of the gain.

CONTRAST_AGENT = Notice(
    "contrast-agent",
    "The T1 seems to have been made with a contrast agent. Enhanced vessels, dura and plexus are "
    "counted as CSF. Tissue volumes can still differ from an unenhanced scan's by a few percent, "
    "and small regions such as the hippocampus by over a tenth.",
)


def remove_enhancement(state: FitState) -> Job[None]:
    """An unenhanced scan's state is left unchanged."""
    voxels, parameters = state.problem.voxels, state.estimate.parameters
    if not has_t1_contrast(parameters):
        return
    mixture, zero = parameters.mixture, np.float32(voxels.scale.zero[0])
    signal = np.float32(mixture.means[WM, 0] - zero)
    intensities = (correct_bias(voxels.take_channels(1), parameters.field)[0] - zero) / signal
    means = ((mixture.means[:, 0] - zero) / signal).tolist()
    std = float(np.sqrt(mixture.covariances[WM, 0, 0]) / signal)
    is_bright = intensities > 1 + max(MIN_EXCESS, MIN_EXCESS_STDS * std)
    if _measure_enhanced_ml(state, is_bright & voxels.observed[0]) < MIN_ENHANCED_ML:
        return
    if all(notice.code != CONTRAST_AGENT.code for notice in state.inputs.notices):
        state.notices.append(CONTRAST_AGENT)

    # A better warp finds more of the vessels, and the scan without them gives a better warp.
    atlas, lattice = state.atlas, voxels.lattice
    tissue_means = {g: m for g, m in enumerate(means) if g not in (CSF, *mixture.layout.broad)}
    for stage in (register_fine, register_fine, fit_primary_channels):
        indices = state.registration.sampler.compute_indices(lattice)
        frequencies = np.exp(np.float32(-COST_UNIT) * sample_atlas(atlas.frequency_costs, indices))
        depths = -sample_atlas(atlas.outline_distances, indices)[0]
        gains = _estimate_rim_gains(lattice, intensities, frequencies[WM], depths, means[GM], std)
        cerebellar = frequencies[[*map(atlas.components.index, CEREBELLUM)]].sum(axis=0)
        gains += cerebellar.clip(0, 1) * (1 - gains)
        is_vessel = _find_vessels(lattice, intensities / gains, frequencies, tissue_means, std)
        factors = np.divide(means[CSF], intensities, out=1 / gains, where=is_vessel)
        values = np.vstack([zero + (voxels.values[0] - zero) * factors, voxels.values[1:]])
        state.problem = replace(state.problem, voxels=replace(voxels, values=values, costs=None))
        state.primary_problem = state.problem.take_channels(1)
        for _ in stage(state):
            yield Progress("Removing the contrast agent", PROGRESS_LABELING)
        if not state.uses_atlas:
            return


def _measure_enhanced_ml(state: FitState, is_bright: np.ndarray) -> float:
    """In the plexus, which is bright on a spin echo, and the deep veins, on a gradient echo.

    Neither lies near fat, marrow, or the large arteries that inflow brightens.
    """
    atlas, indices = state.atlas, state.atlas_indices[is_bright]
    indices = indices[sample_atlas(atlas.frequency_costs, indices)[CSF] < MAX_CSF_COST]
    ventricles = atlas.labels.find_codes(["lateral ventricle"])
    is_plexus = np.isin(sample_atlas(atlas.parcels, indices)[CSF], ventricles)
    points = np.transpose(np.unravel_index(indices >> 1, atlas.parcels.shape[:3]))
    points[:, 0] += atlas.parcels.shape[0] - 1  # Lookup tables begin at the midline.
    points = apply_affine(atlas.affine, points)
    is_vein = ((points >= DEEP_VEINS_MM[0]) & (points < DEEP_VEINS_MM[1])).all(axis=1)
    return np.count_nonzero(is_plexus | is_vein) * (state.inputs.grid.voxel_ml or 0)


def _estimate_rim_gains(
    lattice: Lattice,
    intensities: np.ndarray,
    wm_frequencies: np.ndarray,
    depths: np.ndarray,
    gm: float,
    std: float,
) -> np.ndarray:
    """(voxels,): how much brighter WM is at each depth than at the centre, and at least 1.

    The rim of an enhanced scan can be brighter over too short a distance for the bias field.
    """
    is_wm = (intensities > (gm + 1) / 2) & (intensities < 1 + MAX_WM_STDS * std)
    weights = is_wm * wm_frequencies * _compute_agreement(lattice, is_wm) ** AGREEMENT_EXPONENT
    shells = np.rint(depths.clip(0, MAX_DEPTH_MM) / SHELL_MM).astype(np.uint8)
    sums, totals = (np.bincount(shells, weights * each) for each in (intensities, 1))
    known = np.flatnonzero(totals > MIN_SHELL_FRACTION * totals.sum())
    if len(known) == 0:
        return np.ones_like(intensities)
    # Partial volume darkens the outermost WM, so the gain may not fall toward the outline.
    levels = np.maximum.accumulate((sums[known] / totals[known])[::-1])[::-1]
    return np.interp(depths, SHELL_MM * known, levels / levels[-1]).astype(np.float32)


def _find_vessels(
    lattice: Lattice,
    intensities: np.ndarray,
    frequencies: np.ndarray,
    means: dict[int, float],
    std: float,
) -> np.ndarray:
    """(voxels,), bool: too bright for the Gaussians in `means` that the atlas has there."""
    densities = sum(
        frequencies[g] * np.exp(-(((intensities - mean).clip(0) / std) ** 2) / 2)
        for g, mean in means.items()
    )
    log_odds = np.log(VESSEL_DENSITY * frequencies[CSF] / (densities + MIN_DENSITY))
    is_eligible = (intensities > means[GM]) & (frequencies[WM] < MAX_WM_FREQUENCY)
    is_vessel = np.zeros_like(is_eligible)
    for _ in range(MRF_ITERATIONS):
        agreement = _compute_agreement(lattice, is_vessel)
        is_vessel = is_eligible & (log_odds + MRF_STRENGTH * agreement > 0)
    return is_vessel


def _compute_agreement(lattice: Lattice, is_member: np.ndarray) -> np.ndarray:
    """(voxels,): the fraction of each voxel's neighbours that are members."""
    return np.asarray(lattice.average_neighbours(is_member[None].astype(np.float32))[0])
