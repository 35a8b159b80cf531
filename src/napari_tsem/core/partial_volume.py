"""Selects the pairs of classes that have partial volume."""

import itertools
from dataclasses import replace

import numpy as np

from .bias import correct_bias
from .em import Iteration, compute_posteriors, run_em
from .model import Model
from .parameters import Parameters
from .voxels import Voxels

MAX_PRUNABLE_PROPORTION = 0.1  # With more mixed voxels, partial volume is kept without a test.


def add_partial_volume(voxels: Voxels, model: Model, parameters: Parameters) -> Parameters:
    """Partial volume for the pairs of classes with the longest borders, one for each split."""
    mixture, values = parameters.mixture, correct_bias(voxels, parameters.field)
    majority = mixture.layout.majority.T
    posterior = compute_posteriors(voxels, values, values[:0], model, parameters, majority).maps
    contact = np.einsum("an,bn->ab", posterior, voxels.lattice.average_neighbours(posterior))
    pairs = sorted(itertools.combinations(range(mixture.classes), 2), key=lambda p: -contact[p])
    mixture = mixture.with_pairs(tuple(sorted(pairs[: mixture.classes - 1])))
    return Parameters(mixture, parameters.field, newest_class=parameters.newest_class)


def prune_partial_volume(iteration: Iteration, tol: float, max_iter: int) -> Parameters:
    """Remove partial volume from a sharp image, by the Bayesian information criterion."""
    parameters, expectation = iteration.parameters, iteration.expectation
    mixture, size = parameters.mixture, expectation.voxels.lattice.size
    if not 0 < mixture.proportions[len(mixture.means) :].sum() < MAX_PRUNABLE_PROPORTION:
        return parameters
    start = replace(parameters, mixture=mixture.with_pairs(()), log_weights=None)
    pruned = run_em(expectation.voxels, expectation.model, start, tol, max_iter)
    penalty = len(mixture.layout.pairs) * np.log(size) / (2 * size)
    gain = pruned.expectation.marginal_criterion - expectation.marginal_criterion
    return parameters if gain > penalty else pruned.parameters
