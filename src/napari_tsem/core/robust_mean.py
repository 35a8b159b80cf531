"""The mean of a tissue that lies mostly in thin sheets, estimated from its interior voxels.

In sheets, partial volume biases its mean toward its neighbour's. Interiors are few, so one cyst or
clip could outweigh them all. Hence a median, in which each cell has about equal weight.
"""

import numpy as np

from .bias import CELLS_PER_AXIS, Homogeneity, get_cells
from .mixture import Mixture
from .sweep import INFINITE_COST

INTERIOR_EXPONENT = 24  # A voxel is interior by this power of its neighbours' agreement.
CELL_WEIGHT_SATURATION = 0.04  # A cell's weight saturates at this fraction of interior voxels.
MIN_POSTERIOR = 0.01


def estimate_robust_mean(
    homogeneity: Homogeneity, mixture: Mixture, gaussian: int, broad: int
) -> np.ndarray:
    """(C,). Excludes the voxels where the prior allows the `broad` Gaussian."""
    voxels, pure = homogeneity.voxels, homogeneity.pure[gaussian]
    assert voxels.costs is not None
    is_eligible = (voxels.costs[broad] == INFINITE_COST) & voxels.complete
    indices = np.flatnonzero((pure > MIN_POSTERIOR) & is_eligible)
    agreement = homogeneity.context[mixture.layout.class_indices[gaussian], indices].astype(float)
    weights = pure[indices] * agreement**INTERIOR_EXPONENT
    if not weights.any():
        return mixture.means[gaussian]
    cells, lattice = get_cells(voxels.lattice).indices[indices], voxels.lattice
    saturation = CELL_WEIGHT_SATURATION * lattice.density * (lattice.mask.size / CELLS_PER_AXIS**3)
    weights /= np.bincount(cells, weights)[cells] + saturation
    values = homogeneity.values[:, indices]
    return np.quantile(values, 0.5, axis=1, weights=weights, method="inverted_cdf")
