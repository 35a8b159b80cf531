"""Fast approximate fits that help to choose settings."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.em import run_em
from ..core.fit import SEARCH_VOXELS
from ..core.initialization.adaptive_tree import (
    MIN_SPATIAL_STRUCTURE,
    AdaptiveTree,
    measure_spatial_structure,
)
from ..core.initialization.tree import TOLERANCE
from ..core.partial_volume import add_partial_volume
from ..core.progress import Job, Progress, finish
from ..inputs import Inputs
from ..pipeline.presets import build_initializer, build_problem
from ..settings import MIN_CLASSES, Settings

MAX_ITERATIONS = 15
MAX_SUGGESTED_CLASSES = 8
MIN_RELATIVE_GAIN = 0.5  # Of a significant split, as a fraction of the best split's gain.


def preview_slice(inputs: Inputs, settings: Settings, axis: int, index: int) -> np.ndarray:
    """Labels from a fit of that slice alone, which approximates the fit of the volume."""
    slicer = (*[slice(None)] * axis, slice(index, index + 1))
    channels = {name: data[slicer] for name, data in inputs.channels.items()}
    finite = {name: data for name, data in channels.items() if np.isfinite(data).any()}
    mask = inputs.mask[slicer]
    inputs = replace(inputs, channels=finite or channels, brain=mask, mask=mask)
    problem, init = build_problem(inputs, settings), build_initializer(settings, inputs.reference)
    estimates = finish(problem.initialize(init, settings.classes))
    parameters = finish(problem.fit(estimates, MAX_ITERATIONS)).parameters
    sweeps = problem.model.spatial.count_sweeps(problem.voxels.lattice, parameters.mixture)
    return problem.predict_labels(parameters, sweeps).squeeze(axis)


@dataclass(frozen=True)
class Suggestion:
    scores: dict[int, float]  # By class count: the gain in log pseudolikelihood per voxel.
    best: int


def suggest_classes(inputs: Inputs, settings: Settings) -> Job[Suggestion]:
    """The lowest count whose residuals are noise or, in real tissue, the last significant split."""
    settings = replace(settings, method="ts-em", init=None, as_published=False, smoothing="auto")
    problem, tree = build_problem(inputs, settings), build_initializer(settings, inputs.reference)
    assert isinstance(tree, AdaptiveTree)
    sample, model = problem.voxels.sample(2 * SEARCH_VOXELS), problem.model
    criteria, sufficient = [], []
    for branch in tree.iter_branches(sample, model, MAX_SUGGESTED_CLASSES):
        if branch is not None:
            # With partial volume modelled, a boundary gains little from a separate class.
            parameters = add_partial_volume(sample, model, branch.iteration.parameters)
            step = run_em(sample, model, parameters, TOLERANCE, MAX_ITERATIONS)
            criteria.append(step.expectation.marginal_criterion)
            structure = max(
                measure_spatial_structure(branch.iteration, k) for k in range(len(criteria))
            )
            sufficient += [len(criteria)] * (structure < MIN_SPATIAL_STRUCTURE)
        yield Progress("Trying class counts", len(criteria) / MAX_SUGGESTED_CLASSES)
    scores = {m: criteria[0] - criterion for m, criterion in enumerate(criteria, 1)}
    min_gain = MIN_RELATIVE_GAIN * max(-np.diff(criteria))
    significant = [m for m in list(scores)[1:] if scores[m] - scores[m - 1] >= min_gain]
    best = min(sufficient, default=max(significant, default=0))
    return Suggestion(scores, max(best, MIN_CLASSES))
