"""The stage that detects abnormal tissue: what neither the atlas nor the other hemisphere explains.

A cluster of unexplained voxels starts a component of its own. EM then alternates between that
component's histogram and its extent, under a spatially smoothed likelihood ratio.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..core.fit import PROGRESS_LABELING
from ..core.lattice import Lattice
from ..core.progress import Job, Progress
from ..core.voxels import Voxels
from ..image.morphology import resize_volume
from ..image.packed import unpack_voxels
from .appearance import BIN_WEIGHTS, EPSILON, VOXEL_MM, Appearance
from .state import AtlasFailure, FitState

# Healthy heads seldom have more than this fraction unexplained. A seed exceeds it by this volume.
SEED_FRACTION, MIN_SEED_ML = 0.25, 0.15
ITERATIONS, SIGMA_MM = 6, 4
# The prior's log odds are linear in the unexplained fraction: 0 at the first, and at most the last.
NEUTRAL_FRACTION, PRIOR_SLOPE, MAX_PRIOR_LOG_ODDS = 0.15, 2.5, 0.3
VENTRICLE_LOG_RATIO = -0.6
DENSITY_FLOOR = 0.01  # It bounds one voxel's evidence.
ROUNDS, TOLERANCE = 2, 0.1  # Of detection and refitting, and of the mask's relative change.
MAX_ABNORMAL_FRACTION = 0.4  # Of the mask. With more, no normal hemisphere is left to compare with.
REFITTING = "Fitting without abnormal tissue"
UNEXPLAINED = AtlasFailure("too much of it is unlike a human brain", rules_out_tissues=True)


def exclude_abnormal_tissue(state: FitState, refit: Callable[[FitState], Job]) -> Job[None]:
    """Sets `inputs.abnormal`, removes it from the mask, and calls `refit` if it is not empty.

    The tissue has bent the warp and the bias field toward itself, so it is outlined again under
    the new ones. It may even have made the atlas fail.
    """
    original, failure, lattice = state.inputs, state.atlas_failure, state.problem.voxels.lattice
    abnormal = np.zeros(original.mask.shape, bool)
    for _ in range(ROUNDS):
        detected = _detect_abnormal_tissue(state, lattice)
        if not detected.any() or np.sum(detected != abnormal) <= TOLERANCE * abnormal.sum():
            break
        abnormal = detected
        state.inputs, state.notices = original.with_abnormal(abnormal), []
        state.atlas_failure = state.initialization = None
        if np.count_nonzero(abnormal) < MAX_ABNORMAL_FRACTION * lattice.size:
            for progress in refit(state):
                yield Progress(REFITTING, PROGRESS_LABELING, progress.preview)
        else:
            state.atlas_failure = failure or UNEXPLAINED
        if state.atlas_failure:
            state.inputs, state.initialization = original, None
            return
    if not state.atlas_failure:
        state.inputs = original.with_abnormal(abnormal)


def _detect_abnormal_tissue(state: FitState, lattice: Lattice) -> np.ndarray:
    """A mask on the input's grid. `lattice` includes any abnormal tissue that was excluded."""
    parameters, voxels = state.estimate.parameters, state.problem.voxels
    packing = replace(state.problem.packing, mask=lattice.mask)
    if voxels.lattice is not lattice:
        fitted, channels = voxels, [packing.pack(image) for image in state.inputs.channels.values()]
        voxels = Voxels.from_channels(lattice, channels, fitted.scale)
        is_fitted = fitted.lattice.mask[lattice.mask]  # These may have lost a contrast agent.
        voxels.values[:, is_fitted], voxels.observed[:, is_fitted] = fitted.values, fitted.observed
    voxels = voxels.take_channels(len(parameters.field))
    if state.registration.missing is not None:  # Zeros inside the mask are then no tissue at all.
        has_signal = packing.pack(state.inputs.reference_image) != 0
        voxels = replace(voxels, observed=voxels.observed & has_signal)
    sampler, has_flair = state.registration.sampler, "flair" in state.inputs.channels
    log_odds = compute_log_odds(Appearance.from_fit(voxels, parameters, sampler, has_flair))
    if log_odds is None:
        return np.zeros(packing.shape, bool)
    return packing.unpack(resize_volume(log_odds, lattice.mask.shape)[lattice.mask] > 0)


def compute_log_odds(appearance: Appearance) -> np.ndarray | None:
    """A volume on the lattice of `appearance`, positive in abnormal tissue. None if it has none."""
    lattice, unexplained = appearance.lattice, appearance.measure_unexplained()
    seeds = unpack_voxels(lattice, _find_seeds(appearance, unexplained))
    prior = PRIOR_SLOPE * (unexplained[appearance.cells.indices] - NEUTRAL_FRACTION)
    prior = prior.clip(max=MAX_PRIOR_LOG_ODDS)
    abnormal = seeds
    for _ in range(ITERATIONS):
        if not (abnormal := abnormal & lattice.mask).any():
            return None
        evidence = _compute_log_ratio(appearance, abnormal[lattice.mask]) + prior
        log_odds = _smooth_volume(unpack_voxels(lattice, evidence.astype(np.float32)))
        abnormal = ndimage.binary_propagation(seeds & (log_odds > 0), mask=log_odds > 0)
    abnormal = ndimage.binary_fill_holes(abnormal)
    return np.where(abnormal, 1, -1) * np.abs(log_odds) if abnormal.any() else None


def _find_seeds(appearance: Appearance, unexplained: np.ndarray) -> np.ndarray:
    cells, excess = appearance.cells, (unexplained - SEED_FRACTION).clip(0)
    clusters = ndimage.label(excess.reshape(cells.shape))[0].ravel()[cells.indices]
    masses_ml = np.bincount(clusters, excess[cells.indices]) * VOXEL_MM**3 / 1000
    return np.asarray((masses_ml > MIN_SEED_ML)[clusters] & (appearance.weights[0] > 0))


def _compute_log_ratio(appearance: Appearance, is_abnormal: np.ndarray) -> np.ndarray:
    """(voxels,): of the abnormal histogram to the mean of the atlas's and the mirror image's."""
    cells, total = appearance.cells, np.zeros(len(is_abnormal))
    frequencies = cells.sum_locally(appearance.frequencies)
    for c, (codes, weights) in enumerate(zip(appearance.codes, appearance.weights, strict=True)):
        local = appearance.compute_histograms(c, weights * ~is_abnormal)
        normal = cells.mirror(local.counts) + np.einsum(
            "cg,gb->cb", frequencies, local.tissues
        ).clip(0)
        abnormal = np.bincount(codes, weights * is_abnormal, len(BIN_WEIGHTS)) @ BIN_WEIGHTS
        first = (BIN_WEIGHTS @ _normalize_histograms(abnormal))[codes]
        second = np.einsum(
            "nb,nb->n", _normalize_histograms(normal)[cells.indices], BIN_WEIGHTS[codes]
        )
        total += weights * np.log((first + DENSITY_FLOOR) / (second + DENSITY_FLOOR))
    return np.where(appearance.weights[0] > 0, total, VENTRICLE_LOG_RATIO)


def _normalize_histograms(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True).clip(EPSILON))


def _smooth_volume(volume: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(volume, SIGMA_MM / VOXEL_MM, mode="constant", truncate=2.5)
