"""Methods to split one class of a fit. Each gives labels from 0, with the new class last."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..bias import reset_suppressed_fields
from ..em import Iteration
from ..intensity import estimate_from_labels
from ..parameters import Parameters
from ..voxels import Voxels
from .base import InitialEstimate, create_parameters
from .kmeans import run_kmeans
from .tree import perturb_means

CENTRE_WEIGHT = 0.2  # Of a voxel in its local mean. Its neighbours have the rest.
TAIL_FRACTION = 0.2  # Of a class, furthest from its median, that is searched for a small class.


def _split_globally(iteration: Iteration, parent: int) -> np.ndarray:
    """The paper's steps 1 to 3, which also move the other classes."""
    mixture = iteration.parameters.mixture
    centres = perturb_means(mixture.means, mixture.empirical_covariances[parent], parent)
    return run_kmeans(iteration.expectation.values, centres)


def _split_locally(select: Callable, iteration: Iteration, parent: int) -> np.ndarray:
    """Local means reveal classes that noise hides. Fixing the other classes protects small ones."""
    expectation, voxels = iteration.expectation, iteration.expectation.voxels
    labels = expectation.labels.copy()
    members = np.flatnonzero((labels == parent) & voxels.complete)
    if len(members) > 1:
        neighbour_means = voxels.lattice.average_neighbours(expectation.values)
        local_means = CENTRE_WEIGHT * expectation.values + (1 - CENTRE_WEIGHT) * neighbour_means
        labels[members[select(local_means[:, members])]] = len(expectation.posterior)
    return labels


def _select_smaller_cluster(values: np.ndarray) -> np.ndarray:
    # np.cov would start BLAS threads, which then spin and compete with the thread pool's.
    cluster = estimate_from_labels(values, np.zeros(values.shape[1], int), 1)
    labels = run_kmeans(values, perturb_means(cluster.means, cluster.covariances[0], 0))
    return np.asarray(labels == (labels.mean() < 0.5))


def _select_tail(values: np.ndarray) -> np.ndarray:
    """The heavier tail: a small class inside a large one, which bisection misses."""
    distances = ((values - np.median(values, axis=1, keepdims=True)) ** 2).sum(axis=0)
    tail = np.asarray(distances >= np.quantile(distances, 1 - TAIL_FRACTION))
    side = _select_smaller_cluster(values[:, tail])
    tail[tail] = side if distances[tail][side].sum() > distances[tail][~side].sum() else ~side
    return tail


Split = Callable[[Iteration, int], np.ndarray]
bisect_class: Split = partial(_split_locally, _select_smaller_cluster)
ALL_SPLITS: list[Split] = [bisect_class, partial(_split_locally, _select_tail), _split_globally]


def apply_split(iteration: Iteration, parent: int, split: Split) -> InitialEstimate:
    expectation, mask = iteration.expectation, iteration.expectation.voxels.complete
    labels, parents = split(iteration, parent), (*range(len(expectation.posterior)), parent)
    mixture = estimate_from_labels(expectation.values[:, mask], labels[mask], len(parents))
    field = reset_suppressed_fields(iteration.parameters.field)
    return InitialEstimate(Parameters(mixture, field), parents)


def restart_partition(
    voxels: Voxels, centres: np.ndarray, parents: tuple[int, ...]
) -> InitialEstimate:
    """The paper's steps 2 and 3 from `centres`, on the uncorrected values and with no field."""
    values = voxels.values[:, voxels.complete]
    mixture = estimate_from_labels(values, run_kmeans(values, centres), len(centres))
    return InitialEstimate(create_parameters(mixture), parents)
