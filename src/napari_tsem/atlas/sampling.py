"""Sampling an atlas's lookup tables at the packed voxels of a mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import float32, uint64

from ..core.lattice import CHUNK_VOXELS, Lattice
from ..core.threads import compile_kernel, map_parallel
from ..registration.demons import interpolate_linear
from ..registration.transform import Transform
from .base import Atlas

MIRROR = np.diag([-1.0, 1, 1, 1])  # About the atlas's midline.


@dataclass(frozen=True, eq=False)
class AtlasSampler:
    """The grid of `transform` must be parallel to the lattices that are sampled."""

    atlas: Atlas
    transform: Transform
    lattice_to_world: np.ndarray

    def compute_indices(self, lattice: Lattice) -> np.ndarray:
        """(voxels,): twice each voxel's row in the lookup tables, plus 1 on the right side."""
        transform = self.transform
        to_grid = np.linalg.solve(transform.grid_to_source, self.lattice_to_world)
        scaling = np.array([np.diagonal(to_grid)[:3], to_grid[:3, 3]], np.float32)
        # Without the reflection, rounding is the same however the scan is stored.
        is_mirrored = bool(np.linalg.det(transform.grid_to_target) < 0)
        to_world = MIRROR @ transform.grid_to_target if is_mirrored else transform.grid_to_target
        matrix = np.linalg.solve(self.atlas.affine, to_world)[:3].astype(np.float32)
        indices, shape = np.empty(lattice.size, np.int32), np.array(self.atlas.parcels.shape[:3])
        field = transform.displacement
        lattice.map_runs(lambda runs: _fill_indices(runs, scaling, field, matrix, shape, indices))
        return np.bitwise_xor(indices, is_mirrored, out=indices)


def sample_parcels(atlas: Atlas, atlas_indices: np.ndarray) -> np.ndarray:
    """(3, voxels): each voxel's code as CSF, as GM and as WM, on its side of the atlas."""
    codes = sample_atlas(atlas.parcels, atlas_indices)
    _mirror_codes(codes, atlas_indices, atlas.labels.right_codes)
    return codes


def sample_atlas(table: np.ndarray, atlas_indices: np.ndarray) -> np.ndarray:
    """(columns, voxels)"""
    rows = table.reshape(-1, table.shape[-1])
    out = np.empty((rows.shape[1], len(atlas_indices)), table.dtype)
    starts = range(0, len(atlas_indices), CHUNK_VOXELS)
    map_parallel(lambda start: _gather_rows(rows, atlas_indices, start, out), starts)
    return out


@compile_kernel
def _gather_rows(rows: np.ndarray, indices: np.ndarray, start: int, out: np.ndarray) -> None:
    for i in range(uint64(start), uint64(min(start + CHUNK_VOXELS, len(indices)))):
        row = uint64(indices[i] >> 1)
        for column in range(len(out)):
            out[column, i] = rows[row, column]


@compile_kernel
def _mirror_codes(codes: np.ndarray, indices: np.ndarray, right_codes: np.ndarray) -> None:
    for row in codes:
        for i in range(len(row)):
            row[i] = right_codes[row[i]] if indices[i] & 1 else row[i]


@compile_kernel
def _split_coordinate(position: Any, size: int) -> tuple[Any, Any]:
    """The integer and fractional parts of a coordinate, clamped to the grid."""
    position = min(max(position, float32(0)), float32(size - 1.001))
    return uint64(np.int32(position)), position - float32(np.int32(position))


@compile_kernel
def _fill_indices(
    runs: np.ndarray,
    scaling: np.ndarray,
    displacement: np.ndarray,
    matrix: np.ndarray,
    shape: np.ndarray,
    indices: np.ndarray,
) -> None:
    depth, height, width = displacement.shape[1:]
    offsets, line = np.empty((3, width), np.float32), np.empty((3, width), np.float32)
    one, last = uint64(1), (shape - 1).astype(np.float32)
    for r in range(len(runs)):
        z = scaling[0, 0] * float32(runs[r, 0]) + scaling[1, 0]
        y = scaling[0, 1] * float32(runs[r, 1]) + scaling[1, 1]
        (i, u), (j, v) = _split_coordinate(z, depth), _split_coordinate(y, height)
        # The template's positions along the whole row, at the displacement's voxels.
        for axis in range(3):
            for k in range(width):
                near = interpolate_linear(
                    displacement[axis, i, j, k], displacement[axis, i, j + one, k], v
                )
                far = interpolate_linear(
                    displacement[axis, i + one, j, k], displacement[axis, i + one, j + one, k], v
                )
                offsets[axis, k] = interpolate_linear(near, far, u)
        for axis in range(3):
            a, b, c, d = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3]
            for k in range(width):
                across = a * (z + offsets[0, k]) + b * (y + offsets[1, k])
                line[axis, k] = across + c * (float32(np.int32(k)) + offsets[2, k]) + d
        start = uint64(runs[r, 3])
        for n in range(runs[r, 4] - runs[r, 3]):
            k, w = _split_coordinate(scaling[0, 2] * float32(runs[r, 2] + n) + scaling[1, 2], width)
            side = interpolate_linear(line[0, k], line[0, k + one], w) - last[0]
            front = interpolate_linear(line[1, k], line[1, k + one], w)
            up = interpolate_linear(line[2, k], line[2, k + one], w)
            p = np.int32(min(abs(side), last[0]) + float32(0.5))
            q = np.int32(min(max(front, float32(0)), last[1]) + float32(0.5))
            s = np.int32(min(max(up, float32(0)), last[2]) + float32(0.5))
            indices[start + uint64(n)] = 2 * ((p * shape[1] + q) * shape[2] + s) + (side > 0)
