"""The lesion component of a FLAIR, fitted by EM over the basins of its local maxima.

A basin's log odds of holding a lesion add its brightness, its shape, the atlas's prior and a Markov
term from adjacent basins. The lesions' mean intensity is estimated under those posteriors, and a
voxel of a lesion's basin belongs to it if it is nearer that mean than WM's.

Log odds are in units of the cortex's standard deviation, as the z-scores are.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from ..core.lattice import Lattice
from ..image.packed import unpack_voxels
from ..image.watershed import STEPS, Watershed
from ..result.measures.lesions import DEFAULT_SENSITIVITY, NO_LESION
from .flair_contrast import FlairContrast

MIN_Z, MIN_WM_PROBABILITY = 0.5, 0.02  # Other voxels are lesions at no sensitivity.
SHELL_MM = 3  # A maximum is compared with its surroundings at this radius.
# The terms of the log odds. The z-scores saturate, as fat and vessels are brighter than any lesion.
PRIOR_LOG_ODDS, WM_WEIGHT, MARKOV_WEIGHT = -6.2, 2.7, 2.0
MIN_SHELL_WM = 0.4  # With less WM round a maximum, its prior falls in proportion to the cube.
MAX_Z, MAX_PROMINENCE = 6, 3
NATS_PER_Z = 2.2
MIN_SADDLE_Z, PRIOR_CONTACT_MM2 = 1.5, 10  # Of the contact between two basins.
EM_ITERATIONS = 3
PRIOR_MEAN_Z, PRIOR_VOLUME_MM3 = 4, 300  # The conjugate prior of the lesions' mean.
PEAK_WEIGHT = 0.25  # In a lesion's intensity. The rest is the mean of all lesions.
# A lesion's outline lies at this fraction of its contrast with WM, but above most of the cortex.
OUTLINE_FRACTION, MIN_OUTLINE_Z = 0.55, 1.6
NON_WM_PENALTY, T1_WEIGHT = 1.5, 0.8  # They move the outline's z-score.
# The changes in the log odds and in the outline's z-score at the highest sensitivity.
LOG_ODDS_RANGE, OUTLINE_RANGE = 2.0, 1.0


@dataclass(frozen=True, eq=False)
class LesionPrior:
    """What is known of each voxel without the FLAIR. Arrays are (voxels,)."""

    wm_probability: np.ndarray
    healthy_z: np.ndarray  # How much brighter than elsewhere a healthy voxel may be.
    t1_darkness: np.ndarray  # 0 at WM's intensity or without a T1, and 1 at the cortex's.


def compute_thresholds(lattice: Lattice, contrast: FlairContrast, prior: LesionPrior) -> np.ndarray:
    """(voxels,), uint8: the lowest sensitivity at which each voxel is a lesion."""
    is_candidate = (contrast.sharp > MIN_Z) & (prior.wm_probability > MIN_WM_PROBABILITY)
    z = contrast.smoothed[is_candidate]
    watershed = Watershed.from_values(lattice, is_candidate, z)
    basins, peak_z = watershed.basins, z[watershed.peaks]
    peaks = np.flatnonzero(is_candidate)[watershed.peaks]
    unary = _compute_unary_log_odds(lattice, contrast, prior, peaks)
    adjacency = _build_adjacency(lattice, watershed, z, contrast.wm_level)

    log_odds = unary
    for _ in range(EM_ITERATIONS):
        log_odds = unary + MARKOV_WEIGHT * (adjacency @ special.expit(NATS_PER_Z * log_odds))
    volumes = special.expit(NATS_PER_Z * log_odds) * np.bincount(basins) * lattice.spacing.prod()
    mean_z = np.average([*peak_z, PRIOR_MEAN_Z], weights=[*volumes, PRIOR_VOLUME_MM3])

    lesion_z = mean_z + PEAK_WEIGHT * (peak_z - mean_z)
    outline_z = contrast.wm_level + OUTLINE_FRACTION * (lesion_z - contrast.wm_level)
    wm, darkness = prior.wm_probability[is_candidate], prior.t1_darkness[is_candidate]
    excess = contrast.sharp[is_candidate] - outline_z.clip(MIN_OUTLINE_Z)[basins]
    excess += T1_WEIGHT * wm * darkness - NON_WM_PENALTY * (1 - wm)

    margins = np.minimum(log_odds[basins] / LOG_ODDS_RANGE, excess / OUTLINE_RANGE)
    sensitivities = np.ceil(DEFAULT_SENSITIVITY * (1 - margins)).clip(0)
    thresholds = np.full(lattice.size, NO_LESION, np.uint8)
    thresholds[is_candidate] = np.where(margins >= -1, sensitivities, NO_LESION)
    return thresholds


def _compute_unary_log_odds(
    lattice: Lattice, contrast: FlairContrast, prior: LesionPrior, peaks: np.ndarray
) -> np.ndarray:
    """(peaks,). `peaks` are indices of voxels."""
    offsets = SHELL_MM * STEPS / np.linalg.norm(STEPS, axis=1, keepdims=True) / lattice.spacing
    offsets = STEPS * np.rint(np.abs(offsets)).clip(1).astype(int)
    points = lattice.get_coordinates()[:, peaks, None] + offsets.T[:, None]
    shell = np.ravel_multi_index(tuple(points), lattice.mask.shape, mode="clip")

    signal = contrast.smoothed - np.float32(contrast.csf_level)
    shell_signal = unpack_voxels(lattice, signal).take(shell)
    # The cortex and the ventricles' lining are sheets, so they stay bright along some diameter.
    prominence = signal[peaks] - (shell_signal + shell_signal[:, ::-1]).max(axis=1) / 2
    z = contrast.smoothed[peaks].clip(None, MAX_Z) - contrast.cortex_level[peaks]
    wm = unpack_voxels(lattice, prior.wm_probability).take(shell).mean(axis=1)
    log_prior = PRIOR_LOG_ODDS + WM_WEIGHT * wm - prior.healthy_z[peaks]
    log_prior += 3 * np.log((wm / MIN_SHELL_WM).clip(MIN_WM_PROBABILITY, 1)) / NATS_PER_Z
    return np.asarray(z + prominence.clip(None, MAX_PROMINENCE) + log_prior)


def _build_adjacency(
    lattice: Lattice, watershed: Watershed, z: np.ndarray, wm_level: float
) -> sparse.csr_array:
    """(basins, basins): each neighbour's fraction of a basin's contacts above its half maximum."""
    saddles, pairs = z[watershed.faces].min(axis=0), watershed.basins[watershed.faces]
    half_maxima = (z[watershed.peaks] + wm_level) / 2
    rows, columns = pairs[:, saddles > half_maxima.clip(MIN_SADDLE_Z)[pairs[0]]]
    count, prior_count = len(half_maxima), PRIOR_CONTACT_MM2 / lattice.spacing.prod() ** (2 / 3)
    weights = 1 / (np.bincount(rows)[rows] + prior_count)
    return sparse.csr_array((weights, (rows, columns)), shape=(count, count))
