"""Stages that fit without a prior, and name three classes as tissues where that is safe."""

from collections.abc import Callable
from functools import partial
from operator import call

import numpy as np

from ..atlas.coverage import is_severely_truncated
from ..core.fit import Estimate, Problem
from ..core.parameters import Parameters
from ..core.progress import Job, finish
from ..core.sweep import compute_map_labels
from ..core.threads import map_parallel
from ..inputs import Inputs
from ..notices import Notice
from ..result.base import Maps
from ..tissues import CSF, GM, TISSUES
from .checks import find_input_defect
from .missing_anatomy import NO_TOTALS
from .presets import build_initializer, build_problem, is_tissue_fit
from .state import FitState
from .tissue_layout import Naming, identify_tissues, reject_naming

PADDING_VOXELS = 4  # Round the mask's box, so that even a subsampled copy has an outside.
TRUNCATED = Notice("cut-off", "Much of the brain lies outside the scan.")


def fit_without_prior(state: FitState) -> Job[None]:
    inputs, settings = state.inputs, state.settings
    if state.initialization:
        problem, estimates = state.initialization
    else:
        # The naming of tissues needs `has_skull`, which is cached, so another thread computes it.
        tasks: list[Callable] = [partial(build_problem, inputs, settings)]
        tasks += [lambda: inputs.has_skull] * is_tissue_fit(inputs, settings)
        problem = map_parallel(call, tasks)[0]
        initializer = build_initializer(settings, inputs.reference)
        estimates = yield from problem.initialize(initializer, settings.classes)
    state.problem = problem
    state.estimate = yield from problem.fit(estimates)
    *earlier, last = estimates
    is_eligible = is_tissue_fit(inputs, settings) and last.alternatives
    if is_eligible and not _has_tissues(state, state.estimate):
        # Lesions can outscore a tissue, as on FLAIR. The reference's own classes resist that.
        estimate = yield from problem.fit([*earlier, last._replace(alternatives=())])
        if _has_tissues(state, estimate):
            state.estimate = estimate


def name_tissues(state: FitState) -> None:
    if not is_tissue_fit(state.inputs, state.settings):
        return
    problem, maps = state.problem, state.maps
    naming = _identify(state.inputs, problem, state.estimate.parameters, maps.labels)
    if naming.order is not None:
        if naming.order != tuple(range(len(TISSUES))):
            order = np.array(naming.order)
            posteriors, fractions = maps.probabilities[order], maps.fractions[order]
            state.maps = maps = Maps(
                maps.packing, compute_map_labels(posteriors), posteriors, fractions
            )
            state.estimate = state.estimate.reorder(order)
        means = state.estimate.means
        if problem.model.intensity.partial_volume and means[CSF, 0] > means[GM, 0]:
            # Bright CSF at the mask's boundary is dimmed by bone, and would be taken for partly GM.
            maps.make_pure(problem.voxels.lattice.find_boundary() & (maps.labels == CSF + 1), CSF)
        if state.atlas_failure and state.atlas_failure.rules_out_tissues:
            naming = reject_naming(state.atlas_failure.reason)
    state.has_tissues = naming.order is not None
    state.notices += naming.notices


def report_atlas_failure(state: FitState) -> None:
    assert state.atlas_failure is not None
    inputs, grid = state.inputs, state.inputs.grid
    if grid.has_spacing and is_severely_truncated(
        inputs.brain, inputs.reference_image, grid.spacing
    ):
        state.notices += [NO_TOTALS, TRUNCATED] if state.has_tissues else [TRUNCATED]
    text = f"The template was not used, so there are no regions: {state.atlas_failure.reason}."
    state.notices.append(Notice("no-template", text))


def _has_tissues(state: FitState, estimate: Estimate) -> bool:
    problem, parameters = state.problem, estimate.parameters
    posteriors = finish(problem.compute_maps(parameters, sweeps=1))[: len(TISSUES)]
    naming = _identify(state.inputs, problem, parameters, compute_map_labels(posteriors))
    return naming.order is not None


def _identify(
    inputs: Inputs, problem: Problem, parameters: Parameters, labels: np.ndarray
) -> Naming:
    if defect := find_input_defect(inputs):
        return reject_naming(*defect)
    packing = problem.packing
    volume = np.zeros(packing.mask.shape, np.uint8)
    volume[packing.mask] = labels
    if inputs.has_exclusions:  # An excluded lesion is no boundary of the brain.
        volume[packing.crop_and_reorient(inputs.brain) & ~packing.mask] = np.bincount(
            labels
        ).argmax()
    # Nor is the edge of the image, which may cut through it.
    volume = np.pad(volume, packing.get_margins(PADDING_VOXELS))
    signals = problem.compute_means(parameters) - problem.voxels.scale.zeros
    spacing, separations = problem.voxels.lattice.spacing, parameters.mixture.separations
    volume_ml = len(labels) * (inputs.grid.voxel_ml or 0)
    return identify_tissues(volume, spacing, signals, separations, list(inputs.channels), volume_ml)
