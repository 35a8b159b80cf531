"""A smooth multiplicative bias field per channel, fitted where a class is homogeneous.

The field's logarithm is a polynomial. Residuals are averaged in coarse cells, class by class, and
a class with more anatomical variance (deep grey against cortex) gets less weight. That, and a
prior against high degrees, keep anatomy out of the field.
"""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
from numba import float32, uint64
from numpy.polynomial.legendre import legvander

from .gaussians import EPSILON
from .lattice import Lattice
from .mixture import Mixture
from .parameters import Parameters
from .sweep import Arrays, fast_exp
from .threads import compile_kernel
from .voxels import Voxels

DEGREE = 4  # With a higher degree the field absorbs anatomy,
MAX_DEGREE = 6  # unless a spatial prior explains the anatomy.
CELLS_PER_AXIS = 10
FULL_EXTENT = 0.7  # Of the longest axis. A shorter axis is a slab's, and gets less curvature.
LINEAR_PRIOR_STD = 0.1  # The prior's standard deviation for a linear term's coefficient,
PRIOR_DECAY = 3.0  # and its divisor for each further degree.
# The minimum relative anatomical variation of any Gaussian, and of one in `Layout.uneven`.
MIN_ANATOMICAL_STD, MIN_UNEVEN_STD = 0.01, 0.04  # The second is the cortex's in a bias-free T1.
NOISE_FLOOR_RATIO = 4  # Cells with up to this multiple of the minimum noise weigh about equally.
MIN_SIGNAL = 1e-3  # Of a Gaussian, in standard deviations of the image. It is a divisor.
_POWERS = sorted(itertools.product(range(MAX_DEGREE + 1), repeat=3), key=sum)
TERMS = np.array([t for t in _POWERS if sum(t) <= MAX_DEGREE])  # Lower degrees come first.
PRECISIONS = (PRIOR_DECAY ** (TERMS.sum(axis=1) - 1.0) / LINEAR_PRIOR_STD) ** 2
PRIOR_VARIANCE_RATIO = 2.0  # The prior's variance over the fitted field's,
PRIOR_SCALE_BOUNDS = 1e-3, 8.0  # and its bounds, relative to the initial prior's.


def create_zero_coefficients(channel_count: int, degree: int = DEGREE) -> np.ndarray:
    """(channels, terms): the coefficients of no bias."""
    return np.zeros((channel_count, math.comb(degree + 3, 3)))


def correct_bias(voxels: Voxels, coefficients: np.ndarray) -> np.ndarray:
    if not coefficients.any():
        return voxels.values
    return BiasField(coefficients, voxels.lattice).divide(voxels.values, voxels.scale.zero)


@dataclass(frozen=True, eq=False)
class BiasField:
    """A fitted field, stored as coefficients and evaluated on demand."""

    coefficients: np.ndarray
    lattice: Lattice

    def evaluate(self, channel: int) -> np.ndarray:
        inverse = BiasField(-self.coefficients[[channel]], self.lattice)
        return inverse.divide(np.ones((1, self.lattice.size), np.float32), np.zeros(1))[0]

    def divide(self, values: np.ndarray, zero: np.ndarray) -> np.ndarray:
        """Divide `values` (C, voxels), measured from `zero` (C,), by the field."""
        out, zero = np.empty_like(values), np.ascontiguousarray(zero)
        bases = _compute_bases(self.lattice.mask.shape, tuple(self.lattice.spacing))
        polynomial = self.coefficients, TERMS, *bases
        self.lattice.map_runs(lambda runs: _divide_runs(values, zero, polynomial, runs, out))
        return out


@lru_cache(maxsize=8)
def _compute_bases(shape: tuple[int, ...], spacing: tuple[float, ...]) -> list[np.ndarray]:
    """Per axis, (degree, position). A thin slab spans only part of the polynomials' domain."""
    extents = (np.array(shape) - 1) * spacing
    half_widths = np.minimum(1, extents / (FULL_EXTENT * extents.max()))
    positions = [np.linspace(-w, w, n) for w, n in zip(half_widths, shape, strict=True)]
    return [np.ascontiguousarray(legvander(p, MAX_DEGREE).T, np.float32) for p in positions]


class Cells:
    """A lattice's non-empty cells. `indices` (voxels,) gives each voxel's cell."""

    def __init__(self, lattice: Lattice) -> None:
        shape, points = lattice.mask.shape, lattice.get_coordinates()
        coarse_points = points * CELLS_PER_AXIS // np.reshape(shape, (3, 1))
        flat_indices = np.ravel_multi_index(coarse_points, (CELLS_PER_AXIS,) * 3)
        sizes = np.bincount(flat_indices)
        self.indices, self.sizes = (np.cumsum(sizes > 0) - 1)[flat_indices], sizes[sizes > 0]
        centres = [np.rint(np.bincount(self.indices, p) / self.sizes).astype(int) for p in points]
        bases = _compute_bases(shape, tuple(lattice.spacing))
        factors = [b[t][:, c] for b, t, c in zip(bases, TERMS.T, centres, strict=True)]
        self.basis = np.ascontiguousarray(np.prod(factors, axis=0), float)  # (terms, cell centres)
        # The bounds of the segments of consecutive voxels that lie in one cell.
        self.bounds = np.flatnonzero(np.diff(self.indices, prepend=-1, append=-1))


_CELL_CACHE: WeakKeyDictionary[Lattice, Cells] = WeakKeyDictionary()


def get_cells(lattice: Lattice) -> Cells:
    return _CELL_CACHE.get(lattice) or _CELL_CACHE.setdefault(lattice, Cells(lattice))


@dataclass(frozen=True, eq=False)
class Homogeneity:
    """Weights for the voxels that hold one Gaussian only, among neighbours of its class."""

    voxels: Voxels
    values: np.ndarray  # (C, voxels), corrected by the current field
    pure: np.ndarray  # (G, voxels): the probability that a voxel holds only that Gaussian
    context: np.ndarray  # (K, voxels): the probability that its neighbours are of that class
    inlier: np.ndarray  # (voxels,): the probability that it is no outlier


@dataclass(frozen=True)
class PolynomialField:
    def update_coefficients(self, parameters: Parameters, homogeneity: Homogeneity) -> np.ndarray:
        """The field's coefficients after one Gauss-Newton step."""
        coefficients, mixture = parameters.field, parameters.mixture
        cells = get_cells(homogeneity.voxels.lattice)
        basis = cells.basis[: coefficients.shape[1]]
        residuals, weights = _compute_residuals(mixture, homogeneity, cells)
        # Each class has its own mean, so only differences within a class count.
        totals = weights.sum(axis=2, keepdims=True)
        residuals -= (weights * residuals).sum(axis=2, keepdims=True) / totals
        precisions = PRECISIONS[: len(basis)] / _estimate_prior_scales(coefficients)
        centres = np.einsum("ckn,tn->ckt", weights, basis)
        hessians = _compute_gram_matrices(basis, weights.sum(axis=1))
        hessians += precisions[:, None] * np.eye(len(basis))
        hessians -= np.einsum("cks,ckt->cst", centres, centres / totals)
        gradients = np.einsum("cn,tn->ct", (weights * residuals).sum(axis=1), basis)
        gradients -= precisions * coefficients
        updated = coefficients + np.linalg.solve(hessians, gradients[..., None])[..., 0]
        # A geometric mean of 1 keeps class means in the input's units.
        updated[:, 0] -= updated @ (basis * cells.sizes).sum(axis=1) / cells.sizes.sum()
        return updated


def reset_suppressed_fields(coefficients: np.ndarray) -> np.ndarray:
    """Zero for each channel whose prior has tightened, which restores the initial prior.

    A tight prior keeps the field small and so stays tight, whatever a better mixture would show.
    """
    return coefficients * (_estimate_prior_scales(coefficients) >= 1)


def _estimate_prior_scales(coefficients: np.ndarray) -> np.ndarray:
    """(channels, 1). The prior follows the field: it tightens without bias, and loosens with it."""
    energies = PRECISIONS[: coefficients.shape[1]] * coefficients**2
    magnitudes = energies[:, 1:].mean(axis=1, keepdims=True)
    scales = np.clip(PRIOR_VARIANCE_RATIO * magnitudes, *PRIOR_SCALE_BOUNDS)
    return np.where(magnitudes > 0, scales, 1)


def _compute_residuals(mixture: Mixture, homogeneity: Homogeneity, cells: Cells) -> Arrays:
    """(C, G, cells) twice: each Gaussian's relative residual per cell, and its inverse variance."""
    voxels, layout = homogeneity.voxels, mixture.layout
    sums = np.zeros((len(homogeneity.values), len(mixture.means), 2, len(cells.sizes)))
    factors = homogeneity.pure, np.array(layout.class_indices), homogeneity.context
    masks = homogeneity.inlier, voxels.observed
    _sum_cells(homogeneity.values, factors + masks, cells.indices, cells.bounds, sums)
    sums[:, layout.broad] = 0
    counts, totals = sums[:, :, 0] + EPSILON, sums[:, :, 1]
    signals = np.maximum(mixture.means - voxels.scale.zero, MIN_SIGNAL).T
    residuals = (totals / counts - mixture.means.T[..., None]) / signals[..., None]
    noise = (np.einsum("gaa->ag", mixture.covariances) / signals**2)[..., None] / counts
    # The anatomical variance is the variance between cells that noise does not explain. At low
    # contrast it is underestimated, because only voxels near a Gaussian's mean count as pure.
    weights = 1 / (noise + NOISE_FLOOR_RATIO * noise.min(axis=2, keepdims=True))
    excess = (weights * (residuals**2 - noise)).sum(axis=2) / weights.sum(axis=2)
    is_uneven = np.isin(np.arange(excess.shape[1]), layout.uneven)
    min_std = np.where(is_uneven, MIN_UNEVEN_STD, MIN_ANATOMICAL_STD)
    return residuals, 1 / (noise + np.maximum(excess, min_std**2)[..., None])


@compile_kernel
def _sum_cells(
    values: np.ndarray, factors: Arrays, cells: np.ndarray, bounds: np.ndarray, sums: np.ndarray
) -> None:
    """Accumulate the weights and the weighted values in `sums` (C, G, 2, cells)."""
    pure, class_indices, context, inlier, known = factors
    weights = np.empty(len(cells), np.float32)
    for g in range(len(pure)):
        agreement = context[class_indices[g]]
        for i in range(len(cells)):
            square = agreement[i] * agreement[i]
            weights[i] = inlier[i] * pure[g, i] * square * square
        for c in range(len(values)):
            for segment in range(len(bounds) - 1):
                start, count, total = uint64(bounds[segment]), float32(0), float32(0)
                for i in range(start, uint64(bounds[segment + 1])):
                    weight = weights[i] * known[c, i]
                    count += weight
                    total += weight * values[c, i]
                sums[c, g, 0, cells[start]] += count
                sums[c, g, 1, cells[start]] += total


@compile_kernel
def _compute_gram_matrices(basis: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Avoids BLAS, whose threads would compete with the thread pool's."""
    grams = np.empty((len(weights), len(basis), len(basis)))
    for c in range(len(weights)):
        for s in range(len(basis)):
            for t in range(s + 1):
                total = 0.0
                for n in range(basis.shape[1]):
                    total += weights[c, n] * basis[s, n] * basis[t, n]
                grams[c, s, t] = grams[c, t, s] = total
    return grams


@compile_kernel
def _divide_runs(
    values: np.ndarray, zeros: np.ndarray, polynomial: Arrays, runs: np.ndarray, out: np.ndarray
) -> None:
    coefficients, terms, basis_z, basis_y, basis_x = polynomial
    row = np.empty(MAX_DEGREE + 1, np.float32)
    for c in range(len(values)):
        zero = float32(zeros[c])
        for r in range(len(runs)):
            z, y, x, start = runs[r, 0], runs[r, 1], uint64(runs[r, 2]), uint64(runs[r, 3])
            for d in range(MAX_DEGREE + 1):
                row[d] = 0
            for t in range(coefficients.shape[1]):
                factor = basis_z[terms[t, 0], z] * basis_y[terms[t, 1], y]
                row[terms[t, 2]] -= coefficients[c, t] * factor
            for i in range(uint64(runs[r, 4] - runs[r, 3])):
                log_gain = float32(0)
                for d in range(MAX_DEGREE + 1):
                    log_gain += row[d] * basis_x[d, x + i]
                out[c, start + i] = zero + (values[c, start + i] - zero) * fast_exp(log_gain)
