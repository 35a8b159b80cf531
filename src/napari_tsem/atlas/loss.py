"""How much of the brain, and of each parcel, a scan lacks."""

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

from ..image.morphology import dilate_mask
from ..registration.affine import NEIGHBOUR_RADIUS
from ..tissues import CSF
from .base import Atlas
from .coverage import Coverage
from .missing import STRIDE, sample_both_sides
from .registrar import Registration
from .sampling import MIRROR, AtlasSampler

MAX_MISSING_FRACTION = 0.03  # With more of it missing, a parcel is not measured.
OUTLINE_ERROR_MM = 2.0
POINT_STRIDE = 2  # In voxels of `Atlas.t1_fine`.
BRAIN_RADIUS_MM = 65  # Of the sphere that stands for the brain in a cap's volume.


class BrainLoss(NamedTuple):
    fraction: float  # Of the brain's tissue.
    cut_fraction: float  # The part of `fraction` that lies beyond the coverage's planes.
    truncated_codes: np.ndarray


def measure_brain_loss(
    registration: Registration, coverage: Coverage, tissue_codes: np.ndarray
) -> BrainLoss:
    """`tissue_codes`, in the lattice's box: the parcel of each voxel of GM or WM, and else 0."""
    sampler, code_count = registration.sampler, len(registration.sampler.atlas.labels.numbers)
    points, codes, is_tissue = _list_atlas_points(sampler.atlas)
    indices, spacing = _map_to_lattice(sampler, points), voxel_sizes(sampler.lattice_to_world)
    is_cut = coverage.measure_heights(indices) > OUTLINE_ERROR_MM
    is_lost, is_surely_lost = is_cut.copy(), is_cut.copy()
    if registration.missing is not None:
        is_near = _find_near_points(sampler, registration.missing, points)
        offsets = OUTLINE_ERROR_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]) / spacing
        is_void = ~coverage.is_observed(indices[is_near] + offsets[:, None])
        is_lost[is_near] |= is_void[0]
        is_surely_lost[is_near] |= is_void.all(axis=0)
    lost, totals = (np.bincount(codes, weights, code_count) for weights in (is_surely_lost, None))

    # The template's outline can err by as much as a shallow cut removes.
    caps = _estimate_cap_volumes(coverage, tissue_codes, spacing, code_count)
    caps *= np.abs(np.linalg.det(sampler.transform.affine)) / POINT_STRIDE**3
    fraction, cut_fraction = (
        float(max(mask[is_tissue].sum(), caps.sum()) / is_tissue.sum())
        for mask in (is_lost, is_cut)
    )
    is_truncated = np.maximum(lost, caps) > MAX_MISSING_FRACTION * totals
    return BrainLoss(fraction, cut_fraction, np.flatnonzero(is_truncated))


def _list_atlas_points(atlas: Atlas) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid of points in the brain: their millimetres, their codes, and which are not CSF."""
    distances, frequencies, parcels = (
        sample_both_sides(table, POINT_STRIDE)
        for table in (atlas.outline_distances, atlas.tissue_frequencies, atlas.parcels)
    )
    inside = distances[..., 0] < 0
    points = apply_affine(atlas.affine, POINT_STRIDE * np.argwhere(inside))
    tissues = frequencies[inside].argmax(axis=1)
    codes = np.choose(tissues, parcels[inside].T)
    return (
        points,
        np.where(points[:, 0] > 0, atlas.labels.right_codes[codes], codes),
        tissues != CSF,
    )


def _map_to_lattice(sampler: AtlasSampler, points: np.ndarray) -> np.ndarray:
    """From the atlas's millimetres to indices, inverting the displacement to first order."""
    transform, from_atlas = sampler.transform, np.linalg.inv(sampler.transform.affine)
    errors = transform.apply(apply_affine(from_atlas, points)) - points
    return apply_affine(np.linalg.solve(sampler.lattice_to_world, from_atlas), points - errors)


def _find_near_points(sampler: AtlasSampler, missing: np.ndarray, points: np.ndarray) -> np.ndarray:
    if np.linalg.det(sampler.transform.grid_to_target) < 0:  # The search saw a mirror image.
        points = apply_affine(MIRROR, points)
    indices = apply_affine(np.linalg.inv(sampler.atlas.affine), points) / STRIDE
    near = dilate_mask(missing, NEIGHBOUR_RADIUS)
    return np.asarray(ndimage.map_coordinates(near, indices.T, order=0, mode="nearest"))


def _estimate_cap_volumes(
    coverage: Coverage, tissue_codes: np.ndarray, spacing: np.ndarray, code_count: int
) -> np.ndarray:
    """(codes,), in mm³: each plane removes a spherical cap, whose base is the tissue it cuts."""
    indices, volumes = np.argwhere(tissue_codes), np.zeros(code_count)
    for plane in coverage.planes:
        heights, depth_mm = indices @ plane[:3] + plane[3], np.abs(plane[:3]).sum()
        face = indices[(heights <= 0) & (heights > -depth_mm)]
        areas = (
            np.bincount(tissue_codes[tuple(face.T)], minlength=code_count)
            * spacing.prod()
            / depth_mm
        )
        volumes += areas * areas.sum() / (4 * np.pi * BRAIN_RADIUS_MM)
    return volumes
