"""Conversion between a file's voxel order and a layer's.

napari cannot slice or paint an oblique layer correctly. So a scan is reoriented to IPL (inferior,
posterior, left), which draws it upright, and is positioned by scale and translation alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.utils.transforms import Affine
from nibabel import affines, orientations

from ...io.grid import Grid

AXIS_CODES = ("SI", "AP", "RL")  # The start and end of each axis of an upright layer.
IDENTITY_ORIENTATION = orientations.axcodes2ornt("RAS")
TRANSFORM_KEYS = ("scale", "translate", "rotate", "shear")
_IPL = orientations.axcodes2ornt("IPL")
_RAS_TO_WORLD = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1.0]])


@dataclass(frozen=True, eq=False)
class Frame:
    """The orientation and position of the layers that display images on one grid."""

    grid: Grid
    orientation: np.ndarray  # nibabel's, from the file's axes to the layer's.
    shape: tuple[int, ...]  # The layer's.
    transform: Mapping[str, Any]  # Keyword arguments for a layer.
    is_upright: bool = False

    @classmethod
    def from_grid(cls, grid: Grid) -> "Frame":
        if not grid.has_affine:
            transform: Any = {"scale": grid.spacing[: grid.ndim], "units": ("mm",) * grid.ndim}
            transform = transform if grid.has_spacing else {}
            return cls(grid, IDENTITY_ORIENTATION, grid.shape[: grid.ndim], transform)
        orientation = orientations.ornt_transform(orientations.io_orientation(grid.affine), _IPL)
        shape = _permute_shape(grid.shape, orientation)
        affine = _RAS_TO_WORLD @ grid.affine @ orientations.inv_ornt_aff(orientation, grid.shape)
        scale, center = affines.voxel_sizes(affine), (np.array(shape) - 1) / 2
        translate = affines.apply_affine(affine, center) - scale * center
        transform = {"scale": scale, "translate": translate, "units": ("mm",) * 3}
        if grid.is_oriented:
            transform["axis_labels"] = tuple("→".join(codes) for codes in AXIS_CODES)
        return cls(grid, orientation, shape, transform, grid.is_oriented)

    @property
    def affine(self) -> np.ndarray:
        """From a layer's voxels to napari's world."""
        ndim = len(self.shape)
        values = {"scale": np.ones(ndim), "translate": np.zeros(ndim), **self.transform}
        transform = Affine(**{key: values[key] for key in TRANSFORM_KEYS if key in values})
        return np.asarray(values.get("affine", np.eye(ndim + 1)) @ transform.affine_matrix)

    def to_layer(self, volume: np.ndarray) -> np.ndarray:
        volume = volume.reshape(self.grid.shape)
        return orientations.apply_orientation(volume, self.orientation).reshape(self.shape)

    def to_file(self, data: np.ndarray) -> np.ndarray:
        """Always 3D."""
        data = np.asarray(data).reshape(_permute_shape(self.grid.shape, self.orientation))
        inverse = orientations.ornt_transform(IDENTITY_ORIENTATION, self.orientation)
        return orientations.apply_orientation(data, inverse)

    def to_file_axis(self, layer_axis: int) -> int:
        return int(np.argsort(self.orientation[:, 0])[layer_axis])

    def to_file_index(self, layer_index: Any) -> np.ndarray:
        flat_index = np.ravel_multi_index(tuple(layer_index), self.shape)
        index = np.unravel_index(flat_index, _permute_shape(self.grid.shape, self.orientation))
        inverse = orientations.inv_ornt_aff(self.orientation, self.grid.shape)
        return np.rint(affines.apply_affine(inverse, index)).astype(int)

    def to_layer_index(self, file_index: Any) -> np.ndarray:
        """For a 3D layer."""
        inverse = orientations.inv_ornt_aff(self.orientation, self.grid.shape)
        return np.rint(affines.apply_affine(np.linalg.inv(inverse), file_index)).astype(int)

    def convert_slice_index(self, file_axis: int, index: int) -> int:
        """From the file to the layer, or the reverse."""
        is_flipped = self.orientation[file_axis, 1] < 0
        return self.grid.shape[file_axis] - 1 - index if is_flipped else index

    def find_voxel(self, position: Any) -> tuple[int, ...] | None:
        """The layer's index at a world position. None outside the layer."""
        if len(position) < len(self.shape):
            return None
        point = np.array(position[-len(self.shape) :])
        index = np.rint(affines.apply_affine(np.linalg.inv(self.affine), point)).astype(int)
        return tuple(index) if ((index >= 0) & (index < self.shape)).all() else None


def get_transform(layer: Any) -> dict[str, Any]:
    transform = {key: getattr(layer, key) for key in (*TRANSFORM_KEYS, "units", "axis_labels")}
    return transform | {"affine": layer.affine.affine_matrix}


def _permute_shape(shape: tuple[int, ...], orientation: np.ndarray) -> tuple[int, ...]:
    return tuple(shape[axis] for axis in np.argsort(orientation[:, 0]))
