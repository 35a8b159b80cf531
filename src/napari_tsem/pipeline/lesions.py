"""The stage that detects white-matter lesions: bright on FLAIR, where the atlas expects WM."""

import numpy as np

from ..atlas.sampling import sample_atlas
from ..core.bias import correct_bias
from ..core.fit import PROGRESS_LABELING
from ..core.progress import Job, Progress
from ..core.sweep import COST_UNIT, INFINITE_COST
from ..result.measures.lesions import DEFAULT_SENSITIVITY, NO_LESION, LesionMap
from ..tissues import GM, WM
from .atlas_fit import fit_other_channels
from .atlas_registration import MIN_CORRELATION, has_t1_contrast
from .flair_contrast import FlairContrast
from .flair_registration import (
    build_flair_registrar,
    estimate_tissue_fraction,
    get_flair,
    is_registered_by_flair,
)
from .lesion_model import LesionPrior, compute_thresholds
from .state import FitState

MAX_CORTEX_COST = 0.5 / COST_UNIT  # Below it, the atlas has cortex more often than not.
MAX_HEALTHY_Z = 4  # Where `Atlas.hyperintensity_probability` is 1.
MAX_T1_DARKNESS = 1.5


def detect_lesions(state: FitState) -> Job[None]:
    yield Progress("Finding lesions", PROGRESS_LABELING)
    atlas, voxels, fields = state.atlas, state.problem.voxels, state.estimate.parameters.field
    flair = get_flair(state, fields)
    indices = _compute_flair_indices(state, flair)
    wm, hyperintensity = (
        sample_atlas(table, indices)[0] / np.float32(255)
        for table in (atlas.wm_probability, atlas.hyperintensity_probability)
    )
    is_cortex = sample_atlas(atlas.frequency_costs, indices)[GM] < MAX_CORTEX_COST
    thresholds = np.full(voxels.lattice.size, NO_LESION, np.uint8)
    if contrast := FlairContrast.from_flair(voxels.lattice, flair, wm, is_cortex):
        prior = LesionPrior(wm, MAX_HEALTHY_Z * hyperintensity, _compute_t1_darkness(state))
        thresholds = compute_thresholds(voxels.lattice, contrast, prior)
    state.measures.append(LesionMap(thresholds))

    costs, lesions = voxels.costs, np.flatnonzero(thresholds <= DEFAULT_SENSITIVITY)
    assert costs is not None
    costs[:, lesions], costs[atlas.components.index("lesion"), lesions] = INFINITE_COST, 0
    state.problem = state.problem.with_costs(costs)
    fit_other_channels(state, fields)  # The lesions now stay out of the tissues' means.


def _compute_flair_indices(state: FitState, flair: np.ndarray) -> np.ndarray:
    """The atlas indices under the FLAIR's own warp.

    A T1's warp pulls the cortex onto dark lesions, and has any misalignment between the two scans.
    """
    if not is_registered_by_flair(state):
        registrar, tissue = build_flair_registrar(state), estimate_tissue_fraction(flair)
        registration = registrar.register_fine(tissue, state.registration)
        if registration.correlation >= MIN_CORRELATION:
            return registration.sampler.compute_indices(registrar.lattice)
    return state.atlas_indices


def _compute_t1_darkness(state: FitState) -> np.ndarray:
    voxels, parameters = state.primary_problem.voxels, state.primary_iteration.parameters
    if state.inputs.reference != "t1" or not has_t1_contrast(parameters):
        return np.zeros(voxels.lattice.size, np.float32)
    gm, wm = parameters.mixture.means[[GM, WM], 0].astype(np.float32)
    darkness = (wm - correct_bias(voxels, parameters.field)[0]) / (wm - gm)
    return np.asarray(darkness.clip(0, MAX_T1_DARKNESS) * voxels.observed[0])
