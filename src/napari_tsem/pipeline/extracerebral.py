"""The stage that tells the brain from the dura, vessels and marrow inside its mask, by anatomy.

The cortex is a sheet a few millimetres thick on one connected white matter. So a path from the
interior to a cortical voxel crosses little GM, and no CSF.
"""

import numpy as np

from ..atlas.sampling import sample_atlas
from ..core.bias import correct_bias
from ..core.em import compute_posteriors
from ..core.lattice import Lattice
from ..core.sweep import COST_UNIT, INFINITE_COST
from ..image.geodesic import compute_geodesic_distance
from ..tissues import CSF, GM, WM
from .state import FitState

SEED_DEPTH_MM = 7  # Paths begin this deep in the atlas's brain,
SEED_WEIGHT = 2  # or nearer its outline at this weight per mm.
# A millimetre's weight in a path, relative to one of cortex. Folia lie far from any visible WM.
WM_WEIGHT, CEREBELLAR_WEIGHT, CSF_WEIGHT = 0.05, 0.4, 7
MAX_GM_LENGTH_MM, MAX_WM_LENGTH_MM = 6, 4.5
MAX_OUTLINE_DISTANCE_MM = 3.5
SCALE_MM = 0.5  # Of the logistic functions that turn those limits into a prior.
MIN_CSF_FRACTION = 0.2  # Noise gives less.
MAX_CEREBELLAR_COST = 5 / COST_UNIT


def exclude_extracerebral(state: FitState) -> None:
    """Moves the prior from GM and WM to the meninges, wherever the path is too long."""
    problem, parameters = state.problem, state.estimate.parameters
    components = state.atlas.components
    distances = sample_atlas(state.atlas.outline_distances, state.atlas_indices)[0]
    is_outer = distances > -SEED_DEPTH_MM - problem.voxels.lattice.spacing.max()
    outer, distances = problem.voxels.select(is_outer), distances[is_outer]
    assert outer.costs is not None and problem.voxels.costs is not None
    values, readout = correct_bias(outer, parameters.field), parameters.mixture.layout.fractions.T
    sweep = compute_posteriors(outer, values, values[:0], problem.model, parameters, readout)
    is_cerebellar = outer.costs[components.index("cerebellar_cortex")] < MAX_CEREBELLAR_COST
    lengths = measure_path_lengths(outer.lattice, sweep.maps, distances, is_cerebellar)

    excess = np.maximum(lengths - MAX_GM_LENGTH_MM, distances - MAX_OUTLINE_DISTANCE_MM)
    wm_excess = np.maximum(lengths - MAX_WM_LENGTH_MM, excess)
    is_doubtful = wm_excess > -4 * SCALE_MM
    indices, costs = np.flatnonzero(is_outer)[is_doubtful], problem.voxels.costs
    excess, wm_excess = excess[is_doubtful], wm_excess[is_doubtful]
    added, wm_added = _to_cost(excess), _to_cost(wm_excess)
    for g, component in enumerate(components.rows):
        if component.tissue in (GM, WM):
            row = costs[g]
            row[indices] = np.minimum(
                row[indices] + (wm_added if g == WM else added), INFINITE_COST
            )
    g = components.index("meninges")
    costs[g, indices] = np.minimum(costs[g, indices], _to_cost(-wm_excess))
    state.problem = problem.with_costs(costs)


def measure_path_lengths(
    lattice: Lattice,
    fractions: np.ndarray,
    outline_distances: np.ndarray,
    is_cerebellar: np.ndarray,
) -> np.ndarray:
    """(voxels,): the weighted millimetres from the brain's interior. fractions: (3, voxels)."""
    barrier = CSF_WEIGHT * (2 * (fractions[CSF] - MIN_CSF_FRACTION)).clip(0, 1)
    weights = (1 - 2 * fractions[WM]).clip(WM_WEIGHT)
    weights[is_cerebellar] *= CEREBELLAR_WEIGHT
    initial = SEED_WEIGHT * (outline_distances + SEED_DEPTH_MM).clip(0)
    lengths = compute_geodesic_distance(lattice, initial, weights + barrier)
    # A voxel on the pial surface has not crossed the CSF that it holds.
    return np.asarray(lengths - barrier * max(lattice.edge_lengths) / 2)


def _to_cost(excess_mm: np.ndarray) -> np.ndarray:
    costs = np.rint(np.logaddexp(0, excess_mm / SCALE_MM) / COST_UNIT)
    return costs.clip(0, INFINITE_COST).astype(np.uint16)
