"""The watershed of a few voxels of a volume, by steepest ascent."""

import itertools
from dataclasses import dataclass

import numpy as np

from ..core.lattice import Lattice

STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])


@dataclass(frozen=True, eq=False)
class Watershed:
    """Each selected voxel belongs to the basin of the local maximum that it ascends to."""

    basins: np.ndarray  # (selected,): each voxel's basin.
    peaks: np.ndarray  # (basins,): the maximum's index among the selected voxels.
    faces: np.ndarray  # (2, faces): indices of adjacent voxels in different basins, both ways.

    @classmethod
    def from_values(
        cls, lattice: Lattice, is_selected: np.ndarray, values: np.ndarray
    ) -> "Watershed":
        """is_selected: (voxels,), bool. values: (selected,)."""
        mask, indices = np.pad(lattice.mask, 1), np.arange(len(values), dtype=np.int32)
        flat_indices, lookup = np.flatnonzero(mask)[is_selected], np.full(mask.size, -1, np.int32)
        lookup[flat_indices] = indices
        padded_values, parents, highest = np.append(values, -np.inf), indices.copy(), values.copy()
        for offset in STEPS @ mask.strides:
            neighbours = lookup[flat_indices + offset]
            is_higher = np.flatnonzero(padded_values[neighbours] > highest)
            parents[is_higher] = neighbours[is_higher]
            highest[is_higher] = values[parents[is_higher]]
        while not np.array_equal(ancestors := parents[parents], parents):
            parents = ancestors
        peaks, basins = np.unique(parents, return_inverse=True)

        faces = np.hstack([[indices, lookup[flat_indices + stride]] for stride in mask.strides])
        faces = faces[:, (faces[1] >= 0) & (basins[faces[0]] != basins[faces[1]])]
        return cls(basins, peaks, np.hstack([faces, faces[::-1]]))
