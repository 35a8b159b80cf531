"""The E-step, fused with the sufficient statistics of the M-step.

A component's log posterior is linear in a voxel's moments and in its context (the spatial term's
summary of its neighbours). So a sweep is a small matrix product, a softmax, and another product,
on blocks that stay in the L1 cache.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import float32, uint64

from .lattice import CHUNK_VOXELS
from .threads import compile_kernel, map_parallel

Arrays = tuple[np.ndarray, ...]

BLOCK_VOXELS = 256
MAX_LOGIT, SUM_EXP, NEAREST, INLIER = range(4)  # The rows of `Sweep.statistics`.
SCALE = 4  # A further row in a block's statistics: the factor from its posteriors to weights.

# A spatial prior is stored as a cost in uint8: its negative logarithm, in this unit.
COST_UNIT, INFINITE_COST = 1 / 24, 255
LOG_ZERO = -1e4  # Minus infinity would give NaN where no component is possible.
NO_SPATIAL_PRIOR = np.empty((0, 0), np.uint8), np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class Sweep:
    maps: np.ndarray  # (n, voxels): the readout of the posterior
    sums: np.ndarray  # (J, F): moments, weighted by the posterior and the inlier probability
    # (4, voxels): the largest unnormalized log posterior; the sum of all posteriors over the
    # largest; -½ Mahalanobis² to the nearest component; the voxel's weight in the sums.
    statistics: np.ndarray


def run_sweep(
    values: np.ndarray,
    context: np.ndarray,
    weights: Arrays,
    spatial_prior: Arrays = NO_SPATIAL_PRIOR,
    sum_mask: np.ndarray | None = None,
    outlier_density: float = 0.0,
    out: np.ndarray | None = None,
) -> Sweep:
    """
    values (C, voxels), context (K, voxels): float32
    weights: on the moments (J, F); on 1 and the context (J, 1 + K); the readout (n, J), which
        gives the combinations of posteriors to return
    spatial_prior: costs (rows, voxels), and each component's rows (J, 2). Equal rows count once.
    sum_mask (voxels,): the voxels that enter the sums. Without it, sums and statistics are skipped.
    """
    size, weights = values.shape[1], tuple(np.ascontiguousarray(w, np.float32) for w in weights)
    maps = np.empty((len(weights[2]), size), np.float32) if out is None else out
    sum_mask = np.empty(0, bool) if sum_mask is None else sum_mask
    statistics = np.empty((4, len(sum_mask)), np.float32)
    inputs = values, context, weights, spatial_prior, sum_mask, np.float32(outlier_density)

    def sweep_chunk(start: int) -> np.ndarray:
        sums = np.zeros(weights[0].shape)
        _sweep_range(inputs, start, min(start + CHUNK_VOXELS, size), (maps, sums, statistics))
        return sums

    sums = np.sum(map_parallel(sweep_chunk, range(0, size, CHUNK_VOXELS)), axis=0)
    return Sweep(maps, sums, statistics)


@compile_kernel
def fast_exp(x: Any) -> Any:
    """To five digits, and floored at e^-30. Unlike libm's, it vectorizes."""
    # In fixed point, x / ln 2 has the layout of a float: an exponent, then 23 bits of fraction.
    fixed = np.int32(max(x, float32(-30)) * float32(2**23 / np.log(2)))
    fraction_bits = np.int32(fixed & (2**23 - 1))
    f = float32(fraction_bits) * float32(2.0**-23)
    power = float32(0.24144275) + f * (float32(0.052011464) + f * float32(0.013534167))
    power = float32(1.0000026) + f * (float32(0.69300383) + f * power)  # A minimax fit of 2^f.
    return np.int32(np.float32(power).view(np.int32) + fixed - fraction_bits).view(np.float32)


@compile_kernel
def _sweep_range(inputs: tuple, start: int, stop: int, outputs: Arrays) -> None:
    values, context, (quadratic, linear, readout), (costs, rows), sum_mask, outlier_density = inputs
    maps, sums, statistics = outputs
    moments = np.empty((quadratic.shape[1], BLOCK_VOXELS), np.float32)
    posterior = np.empty((len(quadratic), BLOCK_VOXELS), np.float32)
    stats = np.empty((SCALE + 1, BLOCK_VOXELS), np.float32)
    log_prior = np.empty((len(costs), BLOCK_VOXELS), np.float32)
    is_active = np.ones(len(quadratic), np.bool_)
    prior, terms = (log_prior, rows, is_active), (quadratic, moments, linear, context)
    for block_start in range(start, stop, BLOCK_VOXELS):
        offset, n = uint64(block_start), uint64(min(BLOCK_VOXELS, stop - block_start))
        _fill_moments(values, offset, n, moments)
        _fill_log_prior(costs, offset, n, prior)
        _fill_posterior(terms, prior, offset, n, posterior, stats)
        for i in range(n):
            stats[SCALE, i] = float32(1) / stats[SUM_EXP, i]
        for row in range(len(readout)):
            for i in range(n):
                maps[row, offset + i] = 0
            for j in range(len(posterior)):
                weight = readout[row, j]
                if weight != 0 and is_active[j]:
                    for i in range(n):
                        maps[row, offset + i] += weight * posterior[j, i] * stats[SCALE, i]
        if len(sum_mask) == 0:
            continue
        for i in range(n):
            density = fast_exp(stats[NEAREST, i])
            stats[INLIER, i] = float32(sum_mask[offset + i]) * density / (density + outlier_density)
            stats[SCALE, i] *= stats[INLIER, i]
        for row in range(len(statistics)):
            for i in range(n):
                statistics[row, offset + i] = stats[row, i]
        for f in range(len(moments)):
            for i in range(n):
                moments[f, i] *= stats[SCALE, i]
            for j in range(len(posterior)):
                if is_active[j]:
                    total = float32(0)
                    for i in range(n):
                        total += posterior[j, i] * moments[f, i]
                    sums[j, f] += total


@compile_kernel
def _fill_log_prior(costs: np.ndarray, offset: int, n: int, prior: Arrays) -> None:
    """Most Gaussians have a small support, so a block skips those that it cannot hold."""
    log_prior, rows, is_active = prior
    is_possible = np.empty(len(costs), np.bool_)
    for g in range(len(costs)):
        min_cost = np.uint8(INFINITE_COST)
        for i in range(n):
            min_cost = min(min_cost, costs[g, offset + i])
        is_possible[g] = min_cost < INFINITE_COST
        if is_possible[g]:
            for i in range(n):
                cost = float32(costs[g, offset + i])
                value = float32(-COST_UNIT) * cost
                log_prior[g, i] = value if cost < INFINITE_COST else float32(LOG_ZERO)
    for j in range(len(rows)):
        is_active[j] = is_possible[rows[j, 0]] and is_possible[rows[j, 1]]


@compile_kernel
def _fill_moments(values: np.ndarray, offset: int, n: int, moments: np.ndarray) -> None:
    for i in range(n):
        moments[0, i] = 1
    f = 1 + len(values)
    for a in range(len(values)):
        for i in range(n):
            moments[1 + a, i] = values[a, offset + i]
        for b in range(a + 1):
            for i in range(n):
                moments[f, i] = values[a, offset + i] * values[b, offset + i]
            f += 1


@compile_kernel
def _fill_posterior(
    terms: Arrays, prior: Arrays, offset: int, n: int, posterior: np.ndarray, stats: np.ndarray
) -> None:
    """The unnormalized posterior of one block."""
    (quadratic, moments, linear, context), (log_prior, rows, is_active) = terms, prior
    for i in range(n):
        stats[MAX_LOGIT, i], stats[SUM_EXP, i], stats[NEAREST, i] = -1e30, 0, -1e30
    for j in range(len(posterior)):
        if not is_active[j]:
            continue
        weight = quadratic[j, 0]
        for i in range(n):
            posterior[j, i] = weight
        for f in range(1, len(moments)):
            weight = quadratic[j, f]
            for i in range(n):
                posterior[j, i] += weight * moments[f, i]
        for m in range(0 if len(rows) == 0 else 1 if rows[j, 0] == rows[j, 1] else 2):
            g = rows[j, m]
            for i in range(n):
                posterior[j, i] += log_prior[g, i]
        weight = linear[j, 0]
        for i in range(n):
            stats[NEAREST, i] = max(stats[NEAREST, i], posterior[j, i])
            posterior[j, i] += weight
        for k in range(len(context)):
            weight = linear[j, 1 + k]
            if weight != 0:
                for i in range(n):
                    posterior[j, i] += weight * context[k, offset + i]
        for i in range(n):
            stats[MAX_LOGIT, i] = max(stats[MAX_LOGIT, i], posterior[j, i])
    for j in range(len(posterior)):
        if is_active[j]:
            for i in range(n):
                posterior[j, i] = fast_exp(posterior[j, i] - stats[MAX_LOGIT, i])
                stats[SUM_EXP, i] += posterior[j, i]


@compile_kernel
def compute_map_labels(probabilities: np.ndarray) -> np.ndarray:
    """(K, voxels) to labels from 1."""
    labels, maxima = np.ones(probabilities.shape[1], np.uint8), probabilities[0].copy()
    for k in range(1, len(probabilities)):
        for i in range(len(labels)):
            labels[i] = np.uint8(k + 1) if probabilities[k, i] > maxima[i] else labels[i]
            maxima[i] = max(maxima[i], probabilities[k, i])
    return labels
