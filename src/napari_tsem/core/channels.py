"""Extends a fit of the primary channels to the remaining channels."""

from dataclasses import replace

import numpy as np

from .bias import correct_bias
from .em import Expectation, Iteration, e_step, m_step
from .mixture import Mixture
from .model import Model
from .parameters import Parameters
from .voxels import Voxels

UNINFORMATIVE_VARIANCE = 1e6  # A channel with this variance does not affect the posteriors.
FIELD_ITERATIONS = 6  # The posteriors are known, so few are needed.


def extend_channels(
    iteration: Iteration, voxels: Voxels, model: Model, fields: np.ndarray | None = None
) -> Parameters:
    """The other channels' means, covariances and bias fields, under the posteriors of `iteration`.

    `voxels` are those of `iteration`, with more channels. Given `fields`, they are not refitted.
    """
    primary, posterior = iteration.parameters.mixture, iteration.expectation.posterior
    count, total_count = primary.means.shape[1], len(voxels.values)
    covariances = np.tile(UNINFORMATIVE_VARIANCE * np.eye(total_count), (len(primary.means), 1, 1))
    covariances[:, :count, :count] = primary.covariances
    padding = 0, total_count - count
    means = np.pad(primary.means, [(0, 0), padding])
    uninformative = replace(primary, means=means, covariances=covariances)
    field = np.pad(iteration.parameters.field, [padding, (0, 0)]) if fields is None else fields

    def update_mixture(mixture: Mixture) -> tuple[Expectation, Parameters]:
        parameters = replace(iteration.parameters, mixture=mixture, field=field)
        expectation = e_step(voxels, correct_bias(voxels, field), model, parameters, posterior)
        mixture = m_step(expectation).mixture
        means = np.hstack([primary.means, mixture.means[:, count:]])
        mixture = replace(mixture, means=means, proportions=primary.proportions)
        return expectation, replace(parameters, mixture=mixture)

    parameters = update_mixture(uninformative)[1]
    if not model.bias or fields is not None:
        return parameters
    # While its field is fitted a channel enters the E-step, so that its lesions count as outliers.
    for _ in range(FIELD_ITERATIONS):
        expectation, parameters = update_mixture(parameters.mixture)
        field[count:] = model.bias.update_coefficients(parameters, expectation.homogeneity)[count:]
    return update_mixture(uninformative)[1]
