"""Symmetric-forces demons, in a few kernels. SimpleITK's take as long as a whole fit does."""

from functools import partial

import numpy as np
from numba import float32, uint64

from ..core.threads import compile_kernel, map_parallel

SLAB_VOXELS = 60_000  # A smaller slab is not worth a thread.
MAX_STEP = 1.0  # In voxels.
GRADIENT_EPSILON = (
    5e-3  # A squared gradient far below this moves nothing, as its direction is noise.
)
MOMENTUM = 0.5  # The fraction of its last step that the displacement repeats.
FIELD_SIGMA = 0.9  # In voxels. The displacement is smoothed by it after each iteration.
_TAPS = np.exp(-0.5 * (np.arange(3) / FIELD_SIGMA) ** 2)
CENTRE_TAP, NEAR_TAP, FAR_TAP = (_TAPS / (2 * _TAPS.sum() - _TAPS[0])).astype(np.float32)


def run_demons(
    fixed: np.ndarray,
    weights: np.ndarray,
    moving: np.ndarray,
    affine: np.ndarray,
    displacement: np.ndarray,
    iteration_count: int,
    stiffness: np.ndarray | None = None,
) -> np.ndarray:
    """The displacement (3, ...), in voxels of `fixed`, after `iteration_count` iterations.

    `moving` at `affine @ (voxel + displacement)` should match `fixed`, where `weights` is 1.
    `stiffness`, on the grid of `fixed`, is each voxel's resistance to a change in its volume.
    With it, the iterations also have momentum.
    """
    displacement, updated = displacement.copy(), np.empty_like(displacement)
    warped, matrix = warp_image(moving, affine, displacement), affine[:3].astype(np.float32)
    slabs = _split_slabs(fixed)
    previous, pressure = displacement.copy(), np.zeros(fixed.shape, np.float32)
    for _ in range(iteration_count):
        if stiffness is not None:
            map_parallel(partial(_compute_pressure, displacement, stiffness, pressure), slabs)
            map_parallel(partial(_extrapolate_field, displacement, pressure, previous), slabs)
            displacement, previous = previous, displacement
        map_parallel(partial(_apply_forces, fixed, weights, warped, displacement, updated), slabs)
        map_parallel(
            partial(_smooth_and_warp, updated, moving, matrix, displacement, warped), slabs
        )
    return displacement


def warp_image(moving: np.ndarray, affine: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """`moving` at `affine @ (voxel + displacement)`, interpolated linearly; 0 outside."""
    warped, matrix = np.empty(displacement.shape[1:], np.float32), affine[:3].astype(np.float32)
    map_parallel(partial(_warp_slab, moving, matrix, displacement, warped), _split_slabs(warped))
    return warped


def _split_slabs(volume: np.ndarray) -> list[np.ndarray]:
    return np.array_split(np.arange(len(volume)), 1 + volume.size // SLAB_VOXELS)


@compile_kernel
def _warp_slab(
    moving: np.ndarray,
    matrix: np.ndarray,
    displacement: np.ndarray,
    out: np.ndarray,
    slab: np.ndarray,
) -> None:
    (depth, height, width), flat = moving.shape, moving.ravel()
    row, plane = uint64(width), uint64(width * height)
    size = out.shape[2]
    points, starts = np.empty((3, size), np.float32), np.empty(size, np.int32)
    for i in slab:
        for j in range(out.shape[1]):
            for axis in range(3):
                a, b, c, d = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3]
                for k in range(size):
                    u, v = (
                        float32(i) + displacement[0, i, j, k],
                        float32(j) + displacement[1, i, j, k],
                    )
                    w = float32(np.int32(k)) + displacement[2, i, j, k]
                    points[axis, k] = a * u + b * v + c * w + d
            for k in range(size):
                u, v, w = points[0, k], points[1, k], points[2, k]
                # `and` would branch, and so keep the loop from vectorising.
                within = (u >= 0) & (v >= 0) & (w >= 0)
                within &= (u < depth - 1) & (v < height - 1) & (w < width - 1)
                p, q, s = np.int32(u), np.int32(v), np.int32(w)
                starts[k] = np.int32((p * height + q) * width + s) if within else np.int32(-1)
                points[0, k] = u - float32(p)
                points[1, k] = v - float32(q)
                points[2, k] = w - float32(s)
            for k in range(size):
                if starts[k] < 0:
                    out[i, j, k] = 0
                    continue
                offset, u, v, w = uint64(starts[k]), points[0, k], points[1, k], points[2, k]
                near = interpolate_linear(
                    _interpolate_row(flat, offset, w), _interpolate_row(flat, offset + row, w), v
                )
                far = interpolate_linear(
                    _interpolate_row(flat, offset + plane, w),
                    _interpolate_row(flat, offset + plane + row, w),
                    v,
                )
                out[i, j, k] = interpolate_linear(near, far, u)


@compile_kernel
def interpolate_linear(first: float, second: float, weight: float) -> float:
    return first + weight * (second - first)


@compile_kernel
def _interpolate_row(flat: np.ndarray, offset: int, weight: float) -> float:
    return interpolate_linear(flat[offset], flat[offset + uint64(1)], weight)


@compile_kernel
def _compute_pressure(
    displacement: np.ndarray, stiffness: np.ndarray, out: np.ndarray, slab: np.ndarray
) -> None:
    """`stiffness` times the Jacobian determinant's excess over 1. The grid's faces are skipped."""
    depth, height, width = out.shape
    one, half = float32(1), float32(0.5)
    rows = np.empty((3, 3, width - 2), np.float32)
    for i in slab[(slab > 0) & (slab < depth - 1)]:
        for j in range(1, height - 1):
            for axis in range(3):
                field = displacement[axis]
                for n in range(uint64(width - 2)):
                    k = n + uint64(1)
                    rows[axis, 0, n] = half * (field[i + 1, j, k] - field[i - 1, j, k])
                    rows[axis, 1, n] = half * (field[i, j + 1, k] - field[i, j - 1, k])
                    rows[axis, 2, n] = half * (field[i, j, n + uint64(2)] - field[i, j, n])
            for n in range(uint64(width - 2)):
                a, b, c = rows[0, 0, n] + one, rows[0, 1, n], rows[0, 2, n]
                d, e, f = rows[1, 0, n], rows[1, 1, n] + one, rows[1, 2, n]
                g, h, m = rows[2, 0, n], rows[2, 1, n], rows[2, 2, n] + one
                excess = a * (e * m - f * h) - b * (d * m - f * g) + c * (d * h - e * g) - one
                k = n + uint64(1)
                out[i, j, k] = stiffness[i, j, k] * min(max(excess, -one), one)


@compile_kernel
def _extrapolate_field(
    displacement: np.ndarray, pressure: np.ndarray, previous: np.ndarray, slab: np.ndarray
) -> None:
    """Overwrites `previous` with `displacement`, plus momentum and the pressure's gradient."""
    depth, height, width = pressure.shape
    half = float32(0.5)
    for i in slab:
        for axis in range(3):
            new, old = displacement[axis, i].reshape(-1), previous[axis, i].reshape(-1)
            for n in range(len(old)):
                old[n] = new[n] + float32(MOMENTUM) * (new[n] - old[n])
        before, after = max(i - 1, 0), min(i + 1, depth - 1)
        for j in range(1, height - 1):
            for n in range(uint64(width - 2)):
                k = n + uint64(1)
                previous[0, i, j, k] += half * (pressure[after, j, k] - pressure[before, j, k])
                previous[1, i, j, k] += half * (pressure[i, j + 1, k] - pressure[i, j - 1, k])
                previous[2, i, j, k] += half * (pressure[i, j, n + uint64(2)] - pressure[i, j, n])


@compile_kernel
def _apply_forces(
    fixed: np.ndarray,
    weights: np.ndarray,
    warped: np.ndarray,
    displacement: np.ndarray,
    out: np.ndarray,
    slab: np.ndarray,
) -> None:
    """Adds the demons' force to the displacement, and smooths it within each slice."""
    depth, height, width = fixed.shape
    size = height * width
    field, half = np.empty((3, height, width), np.float32), np.empty((height, width), np.float32)
    for i in slab:
        before, after = max(i - 1, 0), min(i + 1, depth - 1)
        for axis in range(3):
            _copy_row(displacement[axis, i].reshape(size), field[axis].reshape(size))
        for j in range(1, height - 1):
            for n in range(uint64(width - 2)):
                back, k, ahead = n, n + uint64(1), n + uint64(2)
                u = _compute_gradient(fixed, warped, (before, j, k), (after, j, k))
                v = _compute_gradient(fixed, warped, (i, j - 1, k), (i, j + 1, k))
                w = _compute_gradient(fixed, warped, (i, j, back), (i, j, ahead))
                residual = fixed[i, j, k] - warped[i, j, k]
                norm = u * u + v * v + w * w + residual * residual + float32(GRADIENT_EPSILON)
                force = float32(2 * MAX_STEP) * weights[i, j, k] * residual / norm
                field[0, j, k] += force * u
                field[1, j, k] += force * v
                field[2, j, k] += force * w
        for axis in range(3):
            for j in range(height):
                _smooth_across_rows(field[axis], j, half[j])
                _smooth_row(half[j], out[axis, i, j])


@compile_kernel
def _compute_gradient(fixed: np.ndarray, warped: np.ndarray, back: tuple, ahead: tuple) -> float:
    """The mean of the two images' central differences."""
    return float32(0.25) * (fixed[ahead] - fixed[back] + warped[ahead] - warped[back])


@compile_kernel
def _smooth_and_warp(
    updated: np.ndarray,
    moving: np.ndarray,
    matrix: np.ndarray,
    displacement: np.ndarray,
    warped: np.ndarray,
    slab: np.ndarray,
) -> None:
    """Smooths the displacement across slices, and warps by it."""
    depth, height, width = warped.shape
    for axis in range(3):
        for i in slab:
            slices = updated[axis].reshape(depth, height * width)
            _smooth_across_rows(slices, i, displacement[axis, i].reshape(height * width))
    _warp_slab(moving, matrix, displacement, warped, slab)


@compile_kernel
def _copy_row(source: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        out[n] = source[n]


@compile_kernel
def _smooth_across_rows(rows: np.ndarray, i: int, out: np.ndarray) -> None:
    """Row i, smoothed with the two on each side."""
    a, b, d, e = _get_neighbour_indices(i, len(rows) - 1)
    for n in range(len(out)):
        out[n] = _apply_taps(rows[a, n], rows[b, n], rows[i, n], rows[d, n], rows[e, n])


@compile_kernel
def _smooth_row(row: np.ndarray, out: np.ndarray) -> None:
    last = len(row) - 1
    for n in range(last - 3):
        out[n + 2] = _apply_taps(row[n], row[n + 1], row[n + 2], row[n + 3], row[n + 4])
    for n in (0, 1, last - 1, last):
        a, b, d, e = _get_neighbour_indices(n, last)
        out[n] = _apply_taps(row[a], row[b], row[n], row[d], row[e])


@compile_kernel
def _get_neighbour_indices(i: int, last: int) -> tuple[int, int, int, int]:
    """The two indices on each side. The first and last repeat beyond the ends."""
    return max(i - 2, 0), max(i - 1, 0), min(i + 1, last), min(i + 2, last)


@compile_kernel
def _apply_taps(a: float, b: float, centre: float, d: float, e: float) -> float:
    return CENTRE_TAP * centre + NEAR_TAP * (b + d) + FAR_TAP * (a + e)
