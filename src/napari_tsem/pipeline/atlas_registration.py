"""Stages that register the atlas: an initial fit, a coarse warp, a fit under it, a fine warp.

A T1 drives all of them alone, so that adding other scans moves neither the warp nor the mask. Only
if the template matches it poorly does a FLAIR drive the warps instead.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ..atlas.components import reduce_to_tissues
from ..atlas.coverage import Coverage
from ..atlas.registrar import AtlasRegistrar
from ..atlas.sampling import AtlasSampler, sample_atlas
from ..core import bias
from ..core.em import compute_posteriors, run_em
from ..core.fit import PROGRESS_FITTING, PROGRESS_REFINING, Problem
from ..core.parameters import Parameters
from ..core.progress import Job, Progress
from ..core.voxels import Voxels
from ..image.morphology import erode_mask
from ..inputs import Inputs
from ..registration.deformable import CORTEX_INTENSITY
from ..tissues import CSF, GM, MAX_BRAIN_ML, MIN_BRAIN_ML, WM
from .checks import find_input_defect
from .flair_registration import (
    build_flair_registrar,
    estimate_tissue_fraction,
    get_flair,
    is_registered_by_flair,
)
from .presets import build_initializer, build_problem
from .state import AtlasFailure, FitState

MIN_EXTENT_MM = 60  # A thinner slab matches the template at too many positions.
MIN_CORRELATION = 0.57  # Real brains reach 0.65 to 0.95, and smooth noise in their shape 0.55.
POOR_CORRELATION = 0.72  # Of the coarse warp. Contrast agent, or neck in the mask, gives less.
MIN_FLAIR_CORRELATION = 0.68  # Of the coarse warp: brains reach 0.77 to 0.9, and noise 0.63.
# These fits only make an image to register, so they may stop early.
INITIAL_ITERATIONS, COARSE_ITERATIONS, TOLERANCE = 6, 20, 2e-3
FIELD_ITERATIONS = 4  # On the large sample. The small one's error in the field would bend the warp.
LARGE_SAMPLE_VOXELS = 160_000  # A head in 2 mm voxels is then fitted whole.
MAX_CSF_RATIO = 0.4  # Of CSF's signal to WM's on a T1. More is taken for an added constant.
BOUNDARY_MM = 3  # Even a good mask includes some bone, to this depth.
REGISTERING = "Warping the template"


def check_brain_mask(state: FitState) -> None:
    if reason := _find_mask_defect(state.inputs):
        state.atlas_failure = AtlasFailure(reason)


def initialize_tissues(state: FitState) -> Job[None]:
    inputs, settings = state.inputs, state.settings
    state.problem = state.primary_problem = build_problem(inputs, settings)
    if inputs.reference == "t1":
        problem = state.primary_problem = state.problem.take_channels(1)
    else:
        problem = _exclude_boundary(state.problem)
    initializer = build_initializer(settings, inputs.reference)
    estimates = yield from problem.initialize(initializer, settings.classes)
    if problem is state.problem:
        state.initialization = problem, estimates
    state.estimate = yield from problem.fit_sample(estimates, INITIAL_ITERATIONS)


def register_coarse(state: FitState) -> Job[None]:
    problem, inputs, estimate = state.primary_problem, state.inputs, state.estimate
    yield Progress(
        REGISTERING, PROGRESS_FITTING, partial(problem.predict_labels, estimate.parameters)
    )
    lattice, packing = problem.voxels.lattice, problem.packing
    scan = inputs.reference_image, inputs.brain, inputs.mask
    coverage = Coverage.from_scan(*scan, packing, lattice.spacing)
    brain = packing.crop_and_reorient(inputs.brain)
    excluded = brain & ~lattice.mask if inputs.has_exclusions else None
    to_world = inputs.grid.affine @ packing.get_affine()
    state.registrar = registrar = AtlasRegistrar(state.atlas, lattice, to_world, coverage, excluded)
    if inputs.reference == "flair" and _register_by_flair(state):
        return
    image = _synthesize_t1(problem, estimate.parameters)
    registration = registrar.register_coarse(image)
    if registration.correlation < POOR_CORRELATION and (
        robust := registrar.exclude_cavities(image)
    ):
        other = robust.register_coarse(image)
        if other.correlation > max(registration.correlation, MIN_CORRELATION):
            state.registrar, registration = robust, other
    if registration.correlation < MIN_CORRELATION:  # Its contrast may be the reverse of its name's.
        reordered = estimate.reorder(np.array([WM, GM, CSF]))
        other = registrar.register_coarse(_synthesize_t1(problem, reordered.parameters))
        if other.correlation > registration.correlation:
            state.estimate, registration = reordered, other
    state.registration = registration
    if "flair" in list(inputs.channels)[1:] and registration.correlation < POOR_CORRELATION:
        _register_by_flair(state)


def fit_with_coarse_prior(state: FitState) -> Job[None]:
    """Initializes again from the prior. Only the noise of the atlas-free fit is kept."""
    yield Progress("Fitting under the template", (PROGRESS_FITTING + PROGRESS_REFINING) / 2)
    _prepare_problems(state)
    problem, sampler = state.primary_problem, state.registration.sampler
    sample = add_frequency_prior(problem.small_sample, sampler)
    noise = state.estimate.parameters.mixture.covariances[GM:].mean(axis=0)
    mixture = state.atlas.components.initialize_mixture(sample, noise)
    field = bias.create_zero_coefficients(len(sample.values), bias.MAX_DEGREE)
    initial = Parameters(mixture, field, is_separated=True)
    iteration = run_em(sample, problem.model, initial, TOLERANCE, COARSE_ITERATIONS)
    sample = add_frequency_prior(problem.large_sample, sampler)
    parameters = run_em(sample, problem.model, iteration.parameters, 0, FIELD_ITERATIONS).parameters
    state.estimate = replace(state.estimate, parameters=parameters)


def register_fine(state: FitState) -> Job[None]:
    yield Progress(REGISTERING, PROGRESS_REFINING)
    parameters, is_extracted = state.estimate.parameters, state.inputs.mask_kind.is_extracted
    if is_registered_by_flair(state):
        fields = None if state.inputs.reference == "t1" else parameters.field
        image = estimate_tissue_fraction(get_flair(state, fields))
        state.registration = state.registrar.register_fine(image, state.registration)
        return  # The coarse warp's correlation separates it from noise better than this one's.
    parameters = Parameters(reduce_to_tissues(parameters.mixture), parameters.field)
    image = _synthesize_t1(state.primary_problem, parameters)
    state.registration = state.registrar.register_fine(image, state.registration)
    if state.registration.correlation < MIN_CORRELATION:
        # An extracted mask may have leaked.
        reason = "the scan does not look like a human brain. If it is one, check its mask"
        state.atlas_failure = AtlasFailure(reason, rules_out_tissues=is_extracted)


def add_frequency_prior(voxels: Voxels, sampler: AtlasSampler) -> Voxels:
    """The prior under which the bias field is fitted."""
    indices = sampler.compute_indices(voxels.lattice)
    return replace(voxels, costs=sample_atlas(sampler.atlas.frequency_costs, indices))


def has_t1_contrast(parameters: Parameters) -> bool:
    """One channel, on which GM lies between CSF and WM, and CSF is the darkest."""
    means = parameters.mixture.means
    return means.shape[1] == 1 and bool(means[CSF, 0] < means[GM, 0] < means[WM, 0])


def _register_by_flair(state: FitState) -> bool:
    """Replaces the registrar and the coarse warp, if the template matches the FLAIR well."""
    registrar = build_flair_registrar(state)
    registration = registrar.register_coarse(estimate_tissue_fraction(get_flair(state)))
    if is_match := registration.correlation >= MIN_FLAIR_CORRELATION:
        state.registrar, state.registration = registrar, registration
    return is_match


def _prepare_problems(state: FitState) -> None:
    """Enlarges the large sample, and removes any constant, which the bias field does not scale."""
    problem = replace(state.problem, large_sample_size=LARGE_SAMPLE_VOXELS)
    if state.inputs.reference == "t1" and has_t1_contrast(state.estimate.parameters):
        csf, _, wm = state.estimate.parameters.mixture.means[:, 0]
        min_zero = (csf - MAX_CSF_RATIO * wm) / (1 - MAX_CSF_RATIO)
        problem = problem.with_zero(0, max(problem.voxels.scale.zero[0], min_zero))
    channel_count = len(state.primary_problem.voxels.values)
    state.problem, state.primary_problem = problem, problem.take_channels(channel_count)


def _find_mask_defect(inputs: Inputs) -> str | None:
    grid, extent_mm = inputs.grid, (inputs.grid.spacing * inputs.grid.shape).min()
    if grid.voxel_ml is None:
        return "the voxel size is unknown. Give `spacing`"
    if min(grid.shape) == 1 or extent_mm < MIN_EXTENT_MM:
        return f"the scan is a slice or a slab of {extent_mm:.0f} mm, under {MIN_EXTENT_MM} mm"
    volume_ml = np.count_nonzero(inputs.brain) * grid.voxel_ml
    if not MIN_BRAIN_ML < volume_ml < MAX_BRAIN_ML:
        return f"the mask holds {volume_ml:,.0f} mL, unlike a whole human brain"
    defect = find_input_defect(inputs)
    return defect.reason if defect else None


def _exclude_boundary(problem: Problem) -> Problem:
    """Bone is as dark as CSF on a T1. On other contrasts it could take a class of its own."""
    lattice = problem.voxels.lattice
    boundary = ~erode_mask(lattice.mask, BOUNDARY_MM / lattice.spacing.min())[lattice.mask]
    return replace(problem, voxels=replace(problem.voxels, held_out=boundary))


def _synthesize_t1(problem: Problem, parameters: Parameters) -> np.ndarray:
    """(voxels,): the scan with the template's contrast."""
    voxels, values = problem.voxels, bias.correct_bias(problem.voxels, parameters.field)
    readout = (parameters.mixture.layout.fractions @ [0, CORTEX_INTENSITY, 1])[None]
    return compute_posteriors(voxels, values, values[:0], problem.model, parameters, readout).maps[
        0
    ]
