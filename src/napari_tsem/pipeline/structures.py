"""Corrects the warped atlas's parcels by the scan's own tissue maps.

The warp is accurate to a millimetre or two, which is the thickness of the sheet of WM or CSF
between a structure and its neighbour. The parcels alone would therefore cross such a sheet.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..core.lattice import Lattice
from ..core.packing import find_bounding_box
from ..image.morphology import STRIDE_3, dilate_mask
from ..image.packed import unpack_voxels

DIFFUSION_MM = 2.0  # The standard deviation of the diffusion: about the registration's error.
DOMAIN_MM = 3.0  # How far round the structures it runs.
MIN_FRACTION = 0.05  # A voxel with less of the tissue is outside the diffusion's domain.
# Relative to a structure's largest component. A larger one was split off by a lesion, an exclusion
# mask or thick slices, and is no error of the registration.
MAX_ISLAND_RATIO = 0.25


def diffuse_codes(
    lattice: Lattice,
    codes: np.ndarray,
    fractions: np.ndarray,
    structures: Sequence[int],
    numbers: np.ndarray,
) -> None:
    """Round `structures`, give each voxel the commonest code nearby, measured within the tissue.

    A border inside solid tissue stays in place. One that cuts a corner off a neighbour moves to
    the gap between them. `codes` and `fractions` are one tissue's (voxels,); `codes` is modified.
    `numbers` gives each code's region.
    """
    domain = unpack_voxels(lattice, _select_codes(codes, structures))
    if not domain.any():
        return
    radius = DOMAIN_MM / lattice.spacing.min()
    box = find_bounding_box(domain, int(radius))
    domain[box] = dilate_mask(domain[box], radius)
    domain &= unpack_voxels(lattice, fractions > MIN_FRACTION)
    if not domain.any():
        return
    subset, indices = lattice.select(domain)
    initial, conductance = codes[indices], fractions[indices]
    regions = numbers[initial]  # The lobes of one region vote together.
    candidates = np.unique(regions)
    votes = (regions == candidates[:, None]).astype(np.float32)
    for _ in range(round(2 * DIFFUSION_MM**2 * np.sum(lattice.spacing**-2.0))):
        votes *= conductance
        votes += subset.average_neighbours(votes)
        votes /= votes.sum(axis=0)
    winners = votes.argmax(axis=0)
    commonest = np.array([np.bincount(initial[regions == r]).argmax() for r in candidates])
    codes[indices] = np.where(candidates[winners] == regions, initial, commonest[winners])


def remove_islands(
    lattice: Lattice, codes: np.ndarray, labels: np.ndarray, structures: Sequence[int]
) -> None:
    """Leave each of `structures` one connected component, without changing any voxel's tissue.

    An island joins a parcel of its tissue that it touches, or else the nearest parcel that is not
    in `structures`. `codes` (tissues, voxels) is modified; `labels` (voxels,) counts from 1.
    """
    tissues = unpack_voxels(lattice, labels)
    masked = [row * (labels == k) for k, row in enumerate(codes, 1)]
    parcels = unpack_voxels(lattice, np.max(masked, axis=0))
    is_island = _find_islands(parcels, structures)
    points = np.transpose(np.unravel_index(np.flatnonzero(is_island), is_island.shape))
    parcels[is_island] = 0
    _grow_parcels(parcels, tissues, points)
    for k, row in enumerate(codes, 1):
        own = points[tissues[tuple(points.T)] == k]
        isolated = own[parcels[tuple(own.T)] == 0]
        if len(isolated):
            others = unpack_voxels(lattice, row)[STRIDE_3]
            is_other = (others > 0) & ~_select_codes(others, structures)
            tree = KDTree(3 * np.argwhere(is_other) * lattice.spacing, balanced_tree=False)
            parcels[tuple(isolated.T)] = others[is_other][tree.query(isolated * lattice.spacing)[1]]
    indices = np.flatnonzero(is_island[lattice.mask])
    codes[labels[indices] - 1, indices] = parcels[is_island]


def _find_islands(parcels: np.ndarray, structures: Sequence[int]) -> np.ndarray:
    is_island = np.zeros(parcels.shape, bool)
    boxes = ndimage.find_objects(parcels, max(structures, default=0))
    for code in structures:
        if box := boxes[code - 1]:
            is_member = parcels[box] == code
            components, _ = ndimage.label(is_member)
            sizes = np.bincount(components[is_member])
            is_island[box] |= is_member & (sizes < MAX_ISLAND_RATIO * sizes.max())[components]
    return is_island


def _grow_parcels(parcels: np.ndarray, tissues: np.ndarray, points: np.ndarray) -> None:
    """Fill `points` (n, 3), which are 0 in `parcels`, from face neighbours of the same tissue."""
    offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    while len(points):
        neighbours = tuple((points[:, None] + offsets).clip(0, np.array(parcels.shape) - 1).T)
        is_same = tissues[neighbours] == tissues[tuple(points.T)]
        parcels[tuple(points.T)] = grown = (parcels[neighbours] * is_same).max(axis=0)
        if not grown.any():
            break
        points = points[grown == 0]


def _select_codes(codes: np.ndarray, selected: Sequence[int]) -> np.ndarray:
    """`np.isin`, without its copies in wider types."""
    is_selected = np.zeros(codes.shape, bool)
    for code in selected:
        is_selected |= codes == code
    return is_selected
