"""Affine registration of a template to a scan, in any orientation.

Both are synthetic T1s: 0 for CSF and outside the brain, 1 for WM, and GM in between.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..image.morphology import STRIDE_2, erode_mask, resize_volume
from .demons import warp_image

BACKGROUND_THRESHOLD = 0.05
NEIGHBOUR_RADIUS = 1.8  # In voxels. It covers all 26 neighbours.
ANTIALIAS_SIGMA = 0.5  # In voxels of the downsampled image.
CANDIDATE_COUNT, TRUNCATED_CANDIDATE_COUNT, AFFINE_ITERATIONS = 5, 16, 8
# Bases for small changes of an affine's top rows (3, 4).
SIMILARITY_BASIS = np.array(
    [np.outer(axis, np.eye(4)[3]) for axis in np.eye(3)]
    + [np.cross(axis, np.eye(4, 3)).T for axis in np.eye(3)]
    + [np.eye(3, 4)]
)
AFFINE_BASIS = np.eye(12).reshape(12, 3, 4)


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """An affine here maps mm from the fixed grid's corner to mm from the template's first voxel."""

    fixed: np.ndarray
    weights: np.ndarray  # 0 where the scan has no data.
    moving: np.ndarray  # The template, with voxels half as wide as this level's.
    voxel_mm: float
    is_truncated: bool = False  # The scan lacks part of the brain.

    @property
    def index_to_mm(self) -> np.ndarray:
        return from_matvec(self.voxel_mm * np.eye(3), np.full(3, self.voxel_mm / 2))

    def to_index_affine(self, affine: np.ndarray) -> np.ndarray:
        """From indices in `fixed` to indices in `moving`."""
        return from_matvec(np.eye(3) * 2 / self.voxel_mm) @ affine @ self.index_to_mm

    def warp_moving(self, affine: np.ndarray, displacement: np.ndarray | None = None) -> np.ndarray:
        if displacement is None:
            displacement = np.zeros((3, *self.fixed.shape), np.float32)
        return warp_image(self.moving, self.to_index_affine(affine), displacement)

    def compute_cost(self, affine: np.ndarray) -> float:
        return float(np.sum(self.weights * (self.warp_moving(affine) - self.fixed) ** 2))

    def downsample(self, moving: np.ndarray) -> "PyramidLevel":
        shape = np.array(self.fixed.shape) // 2
        fixed = ndimage.gaussian_filter(resize_volume(self.fixed, shape), ANTIALIAS_SIGMA)
        weights = erode_mask(resize_volume(self.weights, shape) > 0.5, NEIGHBOUR_RADIUS)
        return PyramidLevel(
            fixed, weights.astype(np.float32), moving, 2 * self.voxel_mm, self.is_truncated
        )


class AffineOptimizer:
    """Inverse-compositional Gauss-Newton on the sum of squared differences.

    A truncated brain would be compressed to fit what is left, so it only gets a similarity.
    """

    def __init__(self, level: PyramidLevel) -> None:
        centre = np.divide(level.fixed.shape, 2)
        gradients = np.reshape(np.gradient(level.fixed), (3, -1))
        self.level, self.to_mm = level, level.index_to_mm @ from_matvec(np.eye(3), centre)
        self.indices = np.flatnonzero(gradients.any(axis=0) & (level.weights.ravel() > 0.5))
        points = np.unravel_index(self.indices, level.fixed.shape) - centre[:, None]
        points = np.vstack([points, np.ones(len(self.indices))])
        self.basis = SIMILARITY_BASIS if level.is_truncated else AFFINE_BASIS
        products = gradients[:, None, self.indices] * points
        self.jacobian = np.einsum("mab,abn->mn", self.basis, products)
        self.inverse_hessian = np.linalg.pinv(np.einsum("an,bn->ab", self.jacobian, self.jacobian))

    def optimize(self, affine: np.ndarray) -> np.ndarray:
        for _ in range(AFFINE_ITERATIONS):
            residuals = (self.level.warp_moving(affine) - self.level.fixed).ravel()[self.indices]
            step = self.inverse_hessian @ np.einsum("an,n->a", self.jacobian, residuals)
            update = np.eye(4)
            update[:3] += np.tensordot(step, self.basis, 1)
            affine = affine @ self.to_mm @ np.linalg.pinv(self.to_mm @ update)
        return affine


def transform_image(image: np.ndarray, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`image` (float32) at `affine @ voxel` for each voxel of `shape`, and 0 outside it."""
    return warp_image(image, affine, np.zeros((3, *shape), np.float32))


def estimate_initial_affine(level: PyramidLevel, finer: PyramidLevel) -> np.ndarray:
    """Searches all orientations, whatever the header says. The result has no reflection.

    A slab also matches `level` when it is upside down, so `finer` decides for a truncated brain.
    """
    centre, axes, mass = _compute_moments(level.fixed, level.index_to_mm)
    moving_to_mm = from_matvec(level.voxel_mm * np.eye(3))
    moving_centre, moving_axes, moving_mass = _compute_moments(level.moving[STRIDE_2], moving_to_mm)
    # The octahedral group matches principal axes in every way. The icosahedral one fills the gaps.
    rotations = np.vstack([Rotation.create_group(group).as_matrix() for group in "OI"])
    matrices = np.cbrt(moving_mass / mass) * moving_axes @ rotations @ axes.T
    candidates = [from_matvec(matrix, moving_centre - matrix @ centre) for matrix in matrices]
    count = TRUNCATED_CANDIDATE_COUNT if level.is_truncated else CANDIDATE_COUNT
    best = map(AffineOptimizer(level).optimize, sorted(candidates, key=level.compute_cost)[:count])
    if level.is_truncated:
        return min(map(AffineOptimizer(finer).optimize, best), key=finer.compute_cost)
    return min(best, key=level.compute_cost)


def _compute_moments(image: np.ndarray, to_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The centre of mass, right-handed principal axes, and the mass."""
    indices = np.argwhere(image > BACKGROUND_THRESHOLD * image.max())
    masses, points = image[tuple(indices.T)], apply_affine(to_mm, indices)
    axes = np.linalg.eigh(np.cov(points.T, aweights=masses))[1]
    mass = float(masses.sum() * np.linalg.det(to_mm))
    return np.average(points, axis=0, weights=masses), axes * np.linalg.det(axes), mass
