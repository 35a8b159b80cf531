"""Stages that fit the tissues with the registered atlas as their prior."""

from dataclasses import replace

import numpy as np

from ..atlas.interior import estimate_interior_means
from ..atlas.sampling import sample_atlas
from ..core.channels import extend_channels
from ..core.em import Iteration, run_em
from ..core.fit import PROGRESS_REFINING, Problem
from ..core.model import Model
from ..core.progress import Job, Progress
from ..core.spatial import shrink_log_weights
from ..core.sweep import COST_UNIT
from ..core.voxels import Voxels
from ..notices import Notice
from ..tissues import CSF, GM, WM
from .atlas_registration import TOLERANCE, add_frequency_prior, has_t1_contrast
from .flair_registration import is_registered_by_flair
from .state import AtlasFailure, FitState
from .tissue_layout import MIN_SEPARATION

CONTEXT_ITERATIONS = 2  # From known parameters to posteriors with the spatial term.
MAX_CONFIDENT_COST = 0.3 / COST_UNIT  # Below this, the atlas nearly always has that tissue.
MIN_AGREEMENT = 0.6  # Of those voxels, for the cortex and for WM.


def fit_primary_channels(state: FitState) -> Job[None]:
    """The bias field is fitted under the frequency prior, then frozen: it would absorb lobes."""
    yield Progress("Fitting the bias field", PROGRESS_REFINING)
    sampler = state.registration.sampler
    state.atlas_indices = sampler.compute_indices(state.problem.voxels.lattice)
    state.problem = state.problem.with_costs(
        sample_atlas(state.atlas.prior_costs, state.atlas_indices)
    )
    problem = state.problem.take_channels(len(state.primary_problem.voxels.values))
    sample = add_frequency_prior(problem.large_sample, sampler)
    frozen = yield from _fit_mixture(state, problem, sample)
    _fit_context(state, problem, frozen)
    assert sample.costs is not None
    failure = _check_tissues(state.primary_iteration, sample.costs)
    if failure and is_registered_by_flair(state):
        _apply_frequency_prior(state, frozen, failure.reason)
    else:
        state.atlas_failure = failure


def fit_other_channels(state: FitState, bias_fields: np.ndarray | None = None) -> None:
    """Given `bias_fields`, only the means and covariances are estimated."""
    problem, iteration = state.problem, state.primary_iteration
    if len(iteration.expectation.values) < len(problem.voxels.values):
        parameters = extend_channels(iteration, problem.large_sample, problem.model, bias_fields)
        state.estimate = problem.update_estimate(parameters, state.estimate)


def _fit_mixture(state: FitState, problem: Problem, sample: Voxels) -> Job[Model]:
    """Returns the model with the field and the means frozen. `sample` has the frequency prior.

    Under the flat prior, GM's mean would drift toward CSF's on a T2, and WM would take its place.
    """
    estimate = yield from problem.refine(state.estimate, sample=sample)
    parameters = estimate.parameters
    if has_t1_contrast(state.estimate.parameters):
        parameters = estimate_interior_means(problem.voxels, state.registration.sampler, parameters)
    else:
        parameters = problem.estimate_thin_means(parameters)
    state.estimate = problem.update_estimate(shrink_log_weights(parameters), estimate)
    gaussians = tuple(range(len(parameters.mixture.means)))
    return replace(problem.model, bias=None, frozen_means=gaussians)


def _fit_context(state: FitState, problem: Problem, frozen: Model) -> None:
    state.primary_iteration = run_em(
        problem.large_sample, frozen, state.estimate.parameters, TOLERANCE, CONTEXT_ITERATIONS
    )
    state.estimate = problem.update_estimate(state.primary_iteration.parameters, state.estimate)


def _apply_frequency_prior(state: FitState, frozen: Model, reason: str) -> None:
    """The FLAIR has shown this to be a brain, so the frequency prior divides GM from WM."""
    costs = sample_atlas(state.atlas.frequency_costs, state.atlas_indices)
    state.problem = state.problem.with_costs(costs)
    problem = state.problem.take_channels(len(state.primary_problem.voxels.values))
    _fit_context(state, problem, frozen)
    text = (
        f"On the {state.inputs.reference.upper()}, {reason}, so their volumes follow the template. "
        "Give a good T1 to measure them. Lesions and CSF are measured from the scan."
    )
    state.notices.append(Notice("poor-fit", text))


def _check_tissues(iteration: Iteration, costs: np.ndarray) -> AtlasFailure | None:
    """The prior names the classes, so the image must be seen to agree with it."""
    if iteration.parameters.mixture.separations[GM, WM] < MIN_SEPARATION:
        return AtlasFailure("grey and white matter cannot be told apart", rules_out_tissues=True)
    labels, is_confident = iteration.expectation.labels, costs < MAX_CONFIDENT_COST
    for tissue, voxels in ((GM, is_confident[GM] & (labels != CSF)), (WM, is_confident[WM])):
        if np.count_nonzero(labels[voxels] == tissue) < MIN_AGREEMENT * np.count_nonzero(voxels):
            return AtlasFailure("grey and white matter do not lie as in a human brain")
    return None
