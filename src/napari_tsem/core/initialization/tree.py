"""The TS-EM paper's initialization: grow from one class to many, one split at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..em import run_em
from ..intensity import estimate_from_labels
from ..model import Model
from ..parameters import Parameters
from ..threads import map_parallel
from ..voxels import Voxels
from .base import Estimates, InitialEstimate, create_parameters
from .kmeans import compute_principal_axis, run_kmeans

PERTURBATION = 0.1  # The length of the paper's ε, in standard deviations.
TOLERANCE = 2e-3  # A stage need only be accurate enough to select the next split.
MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Tree:
    def iter_estimates(self, voxels: Voxels, model: Model, classes: int) -> Estimates:
        def fit_stage(start: Parameters, parents: tuple[int, ...]) -> InitialEstimate:
            last = run_em(voxels, model, start, TOLERANCE, MAX_ITERATIONS)  # Step 4.
            return InitialEstimate(last.parameters, parents, last.expectation.map_criterion)

        def split_class(parameters: Parameters, parent: int) -> InitialEstimate:
            mixture, values = parameters.mixture, voxels.values[:, voxels.complete]
            centres = perturb_means(mixture.means, mixture.covariances[parent], parent)
            labels = run_kmeans(values, centres)  # Steps 2 and 3, with equation 14.
            start = Parameters(estimate_from_labels(values, labels, len(centres)), parameters.field)
            return fit_stage(start, (*range(mixture.classes), parent))

        best = fit_stage(estimate_single_class(voxels), (0,))
        yield best
        for count in range(1, classes):
            # Step 5: split each class in turn, and select by equation 11.
            candidates = map_parallel(partial(split_class, best.parameters), range(count))
            best = min(candidates, key=lambda candidate: candidate.criterion)
            yield best


def estimate_single_class(voxels: Voxels) -> Parameters:
    values = voxels.values[:, voxels.complete]
    return create_parameters(estimate_from_labels(values, np.zeros(values.shape[1], int), 1))


def perturb_means(means: np.ndarray, covariance: np.ndarray, parent: int) -> np.ndarray:
    """Step 1: one mean moves both ways along its principal axis. The new class comes last."""
    epsilon = PERTURBATION * compute_principal_axis(covariance)
    centres = np.vstack([means, means[parent] + epsilon])
    centres[parent] -= epsilon
    return centres
