"""The geodesic distance transform."""

import itertools

import numpy as np
from numba import uint64

from ..core.lattice import Lattice
from ..core.threads import compile_kernel

SCAN_COUNT = 2  # Of the forward and the backward scan. A path can reverse once for each.


def compute_geodesic_distance(
    lattice: Lattice, initial: np.ndarray, cost: np.ndarray
) -> np.ndarray:
    """The least sum of `initial` at a path's start and the integral of `cost` per mm along it.

    Each array is (voxels,). Paths join all 26 neighbours, and stay on the lattice.
    """
    mask = np.pad(lattice.mask, 1)
    indices = np.flatnonzero(mask)
    distances, costs = np.full(mask.size, np.inf, np.float32), np.zeros(mask.size, np.float32)
    distances[indices], costs[indices] = initial, cost
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3)))[:13]
    offsets, forward = steps @ mask.strides, indices[initial > 0]
    half_lengths = np.linalg.norm(steps * lattice.spacing, axis=1).astype(np.float32) / 2
    for scan, sign in ((forward, 1), (forward[::-1].copy(), -1)) * SCAN_COUNT:
        _relax_distances(distances, costs, scan, sign * offsets, half_lengths)
    return distances[indices]


@compile_kernel
def _relax_distances(
    distance: np.ndarray,
    cost: np.ndarray,
    indices: np.ndarray,
    offsets: np.ndarray,
    half_lengths: np.ndarray,
) -> None:
    for n in range(len(indices)):
        index = uint64(indices[n])
        best = distance[index]
        for o in range(len(offsets)):
            other = uint64(indices[n] + offsets[o])
            best = min(best, distance[other] + half_lengths[o] * (cost[index] + cost[other]))
        distance[index] = best
