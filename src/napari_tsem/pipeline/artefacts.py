"""Measures noise and ringing in a T1's deep WM, which should be uniform.

Both are relative to the contrast of GM and WM, since that decides how far they move the border.
Noise differs between nearby lines of voxels, whereas they share the ringing that motion causes.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ..atlas.sampling import sample_atlas
from ..core.bias import correct_bias
from ..core.sweep import COST_UNIT
from ..notices import Notice
from ..tissues import GM, WM
from .enhancement import CONTRAST_AGENT
from .state import FitState

# Above these, GM or WM typically moves by 2 to 9%, and some lobe's cortex by over 5%.
MAX_NOISE_PERCENT, MAX_RINGING_PERCENT = 30, 9
MAX_WM_COST = 0.2 / COST_UNIT  # The atlas has WM there in over 80% of heads.
SAMPLE_VOXELS, MIN_SAMPLE_VOXELS = 20_000, 500
HALF_PERIODS_MM, LINE_DISTANCE_MM = (2, 4), 2
MAX_ANISOTROPY = 2  # Thicker slices are acquired apart, so they differ even without motion.
# Lesions add texture too, but only darken. Each unit of skew above healthy WM's explains this much.
HEALTHY_SKEW, LESION_TEXTURE_RATIO = 0.1, 2
SKEW_QUANTILES, MAD_TO_SIGMA = (0.05, 0.5, 0.95), 1.4826

NOISE = Notice(
    "noise",
    "The T1 is noisy enough to move volumes by several percent. "
    "Compare them only with others from equally noisy scans.",
)
MOTION = Notice(
    "motion",
    "The T1 has ringing, as when the head moves, which can move volumes by several percent. "
    "Look at the scan, and repeat it if you can.",
)


def check_artefacts(state: FitState) -> None:
    voxels, parameters = state.problem.voxels.take_channels(1), state.estimate.parameters
    gm, wm = parameters.mixture.means[[GM, WM], 0]
    if wm <= gm:  # The scan is not a T1, whatever its name.
        return
    is_deep = (state.maps.labels == WM + 1) & voxels.observed[0]
    costs = sample_atlas(state.atlas.frequency_costs[..., WM, None], state.atlas_indices[is_deep])
    is_deep[is_deep.copy()] = costs[0] < MAX_WM_COST
    values = correct_bias(voxels, parameters.field[:1])[0] / np.float32(wm - gm)
    volume = np.full(voxels.lattice.mask.shape, np.nan, np.float32)
    volume[voxels.lattice.mask] = np.where(is_deep, values, np.float32(np.nan))
    if (deviations := measure_artefacts(volume, voxels.lattice.spacing)) is None:
        return
    noise, ringing = (100 * each for each in deviations)
    state.quality |= {"wm_noise_percent": noise, "ringing_percent": ringing}
    # Enhanced veins and their pulsation add texture, and have a notice of their own.
    is_enhanced = CONTRAST_AGENT.code in (n.code for n in (*state.inputs.notices, *state.notices))
    if noise > MAX_NOISE_PERCENT:  # The ringing's sampling error is then as large as its limit.
        state.notices.append(NOISE)
    elif ringing > MAX_RINGING_PERCENT and not is_enhanced:
        state.notices.append(MOTION)


def measure_artefacts(volume: np.ndarray, spacing: np.ndarray) -> tuple[float, float] | None:
    """The standard deviations of the noise, and of the strongest ringing along any axis.

    `volume` is NaN outside uniform tissue. The result is None if there is too little of that.
    """
    indices = np.flatnonzero(~np.isnan(volume))
    indices = indices[:: 1 + len(indices) // SAMPLE_VOXELS]
    axes = np.flatnonzero(spacing < MAX_ANISOTROPY * spacing.min()).tolist()
    comparisons = (
        list(_compare_lines(volume, spacing, indices, axis, half_period_mm))
        for axis, half_period_mm in product(axes, HALF_PERIODS_MM)
    )
    if not (rows := [np.mean(each, axis=0) for each in comparisons if each]):
        return None
    variances, covariances, skews = np.transpose(rows)
    lesion_texture = LESION_TEXTURE_RATIO * max(skews.mean() - HEALTHY_SKEW, 0)
    ringing = np.sqrt(max(covariances.max(), 0)) - lesion_texture
    return float(np.sqrt(np.median(variances))), float(max(ringing, 0))


def _compare_lines(
    volume: np.ndarray, spacing: np.ndarray, indices: np.ndarray, axis: int, half_period_mm: float
) -> Iterator[tuple[float, float, float]]:
    """For each lateral axis: the noise's variance, the ringing's, and the skew toward dark.

    The first two come from second differences along `axis`, on pairs of parallel lines.
    """
    strides = np.cumprod([1, *volume.shape[:0:-1]])[::-1]
    step = strides[axis] * max(round(half_period_mm / spacing[axis]), 1)
    offsets = strides * np.rint(LINE_DISTANCE_MM / spacing).astype(int).clip(1)
    stencils = indices + step * np.arange(-1, 2)[:, None]
    # An index that leaves its row lands at the edge of the box, where there is no deep WM.
    first_line = volume.take(stencils, mode="clip")
    for offset in np.delete(offsets, axis):
        lines = np.stack([first_line, volume.take(stencils + offset, mode="clip")])
        levels = lines.mean(axis=(0, 1))
        if len(known := levels[~np.isnan(levels)]) < MIN_SAMPLE_VOXELS:
            continue
        low, median, high = np.quantile(known, SKEW_QUANTILES)
        # The darker half holds the lesions and the partial volume.
        first, second = np.einsum("k,lkn->ln", [-0.5, 1, -0.5], lines[..., levels >= median])
        total, difference = (
            MAD_TO_SIGMA * np.median(np.abs([first + second, first - second]), 1)
        ) ** 2
        yield difference / 3, (total - difference) / 4, 2 * median - low - high
