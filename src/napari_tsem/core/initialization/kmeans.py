"""K-means, for the K-means initializer and for the tree's splits."""

import numpy as np

from ..threads import compile_kernel

MAX_ITERATIONS, VOXELS_PER_CHANGE = 100, 1000  # Converged at one changed label in this many.


def initialize_centres(values: np.ndarray, classes: int, seed: int, plus_plus: bool) -> np.ndarray:
    """(classes, C) from `values` (C, voxels), by k-means++ or by uniform sampling."""
    rng = np.random.default_rng(seed)

    def compute_squared_distances(index: int) -> np.ndarray:
        return ((values - values[:, [index]]) ** 2).sum(axis=0, dtype=float)

    indices = [int(rng.integers(values.shape[1]))]
    distances = compute_squared_distances(indices[0])
    n_local_trials = 2 + int(np.log(classes)) if plus_plus else 1  # As in scikit-learn.
    for _ in range(classes - 1):
        weights = (distances if plus_plus else distances > 0) + 1e-30
        candidates = rng.choice(len(weights), n_local_trials, p=weights / weights.sum())
        trials = [np.minimum(distances, compute_squared_distances(index)) for index in candidates]
        best = np.argmin(np.sum(trials, axis=1))
        indices, distances = [*indices, candidates[best]], trials[best]
    return values[:, indices].T.copy()


def compute_principal_axis(covariance: np.ndarray) -> np.ndarray:
    """The direction of maximum variance, one standard deviation long."""
    variances, axes = np.linalg.eigh(covariance)
    axis = axes[:, -1] * np.sqrt(max(variances[-1], 0))
    return axis if axis[0] >= 0 else -axis


def run_kmeans(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Lloyd's algorithm. Labels count from 0."""
    values, centres = np.ascontiguousarray(values), centres.astype(np.float32)
    labels = np.full(values.shape[1], -1, np.int32)
    for _ in range(MAX_ITERATIONS):
        previous, labels = labels, assign_nearest(values, centres)
        if np.count_nonzero(labels != previous) <= len(labels) // VOXELS_PER_CHANGE:
            break
        _update_centres(values, labels, centres)
    return labels


@compile_kernel
def _update_centres(values: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> None:
    for k in range(len(centres)):
        for c in range(len(values)):
            size, total = 0, 0.0
            for i in range(len(labels)):
                size += labels[i] == k
                total += values[c, i] * (labels[i] == k)
            centres[k, c] = total / size if size else centres[k, c]


@compile_kernel
def assign_nearest(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    size = values.shape[1]
    labels, min_distances = np.zeros(size, np.int32), np.full(size, np.inf, np.float32)
    distances = np.empty(size, np.float32)
    for k in range(len(centres)):
        for i in range(size):
            distances[i] = 0
        for c in range(len(values)):
            centre = centres[k, c]
            for i in range(size):
                distances[i] += (values[c, i] - centre) * (values[c, i] - centre)
        for i in range(size):
            labels[i] = k if distances[i] < min_distances[i] else labels[i]
            min_distances[i] = min(min_distances[i], distances[i])
    return labels
