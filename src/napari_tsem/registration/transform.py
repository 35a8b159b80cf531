"""A mapping between two named spaces."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ..errors import InputError

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # ITK's axes. It is its own inverse.
INVERSION_ITERATIONS, INVERSION_TOLERANCE = 50, 1e-3  # The tolerance is in voxels.


@dataclass(frozen=True, eq=False)
class Transform:
    """Maps RAS millimetres in the space `source` to RAS millimetres in the space `target`.

    The point at voxel i of a grid in the source maps to `grid_to_target @ (i + displacement[i])`.
    The displacement is interpolated linearly, and is constant beyond the grid.

    Attributes
    ----------
    source, target : str
        The names of the spaces, as in BIDS.
    grid_to_source, grid_to_target : ndarray, shape (4, 4)
    displacement : ndarray of float32, shape (3, i, j, k)
        In voxels of the grid.
    """

    source: str
    target: str
    grid_to_source: np.ndarray
    grid_to_target: np.ndarray
    displacement: np.ndarray

    @property
    def affine(self) -> np.ndarray:
        """(4, 4): the mapping without its displacement."""
        return self.grid_to_target @ np.linalg.inv(self.grid_to_source)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Maps points of shape (..., 3) from the source to the target."""
        indices = apply_affine(np.linalg.inv(self.grid_to_source), points)
        offsets = np.stack([_interpolate_at(axis, indices) for axis in self.displacement], axis=-1)
        return apply_affine(self.grid_to_target, indices + offsets)

    def compute_jacobian(self, points: np.ndarray) -> np.ndarray:
        """The Jacobian determinant at source points (..., 3): target volume per source volume."""
        gradients = np.array([np.gradient(axis) for axis in self.displacement])
        local = np.linalg.det(np.moveaxis(gradients, (0, 1), (-2, -1)) + np.eye(3))
        indices = apply_affine(np.linalg.inv(self.grid_to_source), points)
        return np.linalg.det(self.affine) * _interpolate_at(local, indices)

    def invert(self) -> "Transform":
        """The mapping from the target to the source."""
        import SimpleITK as sitk  # It is slow to import.

        # The inverse is needed as far beyond the grid as points are displaced.
        margin = int(np.ceil(np.abs(self.displacement).max())) + 1
        padded = np.pad(self.displacement, [(0, 0), *[(margin, margin)] * 3], mode="edge")
        field = sitk.GetImageFromArray(padded.T, isVector=True)
        tolerance = INVERSION_TOLERANCE
        inverse = sitk.InvertDisplacementField(field, INVERSION_ITERATIONS, tolerance, tolerance)
        shift = np.eye(4)
        shift[:3, 3] = -margin
        grids = self.grid_to_target @ shift, self.grid_to_source @ shift
        return Transform(self.target, self.source, *grids, sitk.GetArrayFromImage(inverse).T)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new ITK `.h5` file that maps points as `apply` does, in LPS millimetres."""
        import SimpleITK as sitk

        from ..image.itk import to_itk_image

        if (path := Path(path)).exists() or path.suffix != ".h5":
            raise InputError(f"path must be a new file that ends in .h5, not {path}.")
        grid, affine = RAS_TO_LPS @ self.grid_to_source, RAS_TO_LPS @ self.affine @ RAS_TO_LPS
        field = to_itk_image(np.tensordot(grid[:3, :3], self.displacement, 1), grid)
        parts: list[Any] = [sitk.AffineTransform(affine[:3, :3].ravel(), affine[:3, 3])]
        parts.append(sitk.DisplacementFieldTransform(field))  # ITK applies the last one first.
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            sitk.WriteTransform(sitk.CompositeTransform(parts), str(Path(staging, path.name)))
            Path(staging, path.name).replace(path)


def _interpolate_at(volume: np.ndarray, indices: np.ndarray) -> np.ndarray:
    values = ndimage.map_coordinates(volume, indices.reshape(-1, 3).T, order=1, mode="nearest")
    return values.reshape(indices.shape[:-1])
