"""Cropped slices of a head in radiological orientation: the patient's left is on the right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import nibabel as nib
import numpy as np
from scipy import ndimage

from ..core.packing import Box, find_bounding_box
from ..io.grid import Grid

SAGITTAL, CORONAL, AXIAL = range(3)
MARGIN_MM = 5.0  # Visible beyond a brain mask, which is too little to reach the skin.
DEFAULT_QUANTILE = 0.58  # Of the brain's volume. The midline slice holds hardly any brain.
WINDOW_QUANTILES = 0.005, 0.995  # Outliers must not set the intensity window.
WINDOW_HEADROOM = 0.1  # Above the brightest tissue, which would otherwise saturate.
Slicer = tuple[slice | int, ...]
Selector = Callable[[int], int]  # From an array axis to the index of a slice on it.
Window = tuple[float, float]  # The intensities that are black and white.


@dataclass(frozen=True, eq=False)
class Plane:
    """One slice of a grid. It shows only voxels near the brain, or known not to be face."""

    grid: Grid
    slicer: Slicer
    orientation: np.ndarray  # A nibabel orientation for the slice's two axes.
    spacing: np.ndarray  # Horizontal and vertical.
    sides: str  # The orientation letters of the left and right edges.
    visible: np.ndarray

    @classmethod
    def from_direction(
        cls, grid: Grid, brain: np.ndarray, direction: int, select: Selector | None = None
    ) -> Self:
        """Without `select`, the slice is near the brain's centre."""
        brain, axis = brain.reshape(grid.shape), find_axis(grid, direction)
        index = select(axis) if select else find_quantile_slices(brain, axis, [DEFAULT_QUANTILE])[0]
        return cls.from_index(grid, brain, find_crop_box(grid, brain), axis, index)

    @classmethod
    def from_index(
        cls,
        grid: Grid,
        brain: np.ndarray,
        box: Box,
        axis: int,
        index: int,
        get_visible: Callable[[Slicer], np.ndarray] | None = None,
    ) -> Self:
        """`get_visible` gives the slice's visible voxels beyond `MARGIN_MM` from `brain`."""
        slicer: Slicer = (*box[:axis], index, *box[axis + 1 :])
        orientation = np.delete(nib.io_orientation(grid.affine), axis, 0)
        spacing = np.delete(grid.spacing, axis)
        sides = ("RL", "AP")[int(orientation[:, 0].min())] if grid.is_oriented else "  "
        orientation[:, 0] = order = np.argsort(orientation[:, 0])  # The first RAS axis is x.
        if grid.has_affine:  # The patient's right, or front, goes on the left.
            orientation[order == 0, 1] *= -1
        visible = brain[slicer]
        if visible.any():
            visible = ndimage.distance_transform_edt(~visible, spacing) <= MARGIN_MM
        visible = visible | get_visible(slicer) if get_visible else visible
        return cls(grid, slicer, orientation, spacing[order], sides, visible)

    def take(self, volume: np.ndarray) -> np.ndarray:
        """The slice of `volume`, with rows from bottom to top and 0 outside `visible`."""
        image = np.nan_to_num(volume.reshape(self.grid.shape)[self.slicer], posinf=0, neginf=0)
        return np.asarray(nib.apply_orientation(image * self.visible, self.orientation)).T

    @property
    def size_mm(self) -> np.ndarray:
        return np.array(self.visible.shape)[self.orientation[:, 0].astype(int)] * self.spacing

    def render_scan(self, scan: np.ndarray, window: Window | None = None) -> np.ndarray:
        """A scan's slice as grey levels, from 0 to 1."""
        image = self.take(scan).astype(np.float32)
        low, high = window or compute_window(image)
        return (image != 0) * ((image - low) / (high - low)).clip(0, 1)

    def render_labels(self, labels: np.ndarray, colors: Mapping[int, str]) -> np.ndarray:
        """A label image's slice as RGB, from 0 to 1."""
        table = np.array([parse_color(colors.get(k, "#000000")) for k in range(max(colors) + 1)])
        return table[self.take(labels).astype(int)] / 255


def find_axis(grid: Grid, direction: int) -> int:
    """The array axis along which slices in `direction` are stacked."""
    if 1 in grid.shape:
        return grid.shape.index(1)
    return list(nib.io_orientation(grid.affine)[:, 0]).index(direction)


def find_crop_box(grid: Grid, brain: np.ndarray) -> Box:
    margins = np.ceil(MARGIN_MM / grid.spacing).astype(int).tolist()
    axes = zip(find_bounding_box(brain), margins, grid.shape, strict=True)
    return tuple(slice(max(s.start - m, 0), min(s.stop + m, size)) for s, m, size in axes)


def find_quantile_slices(mask: np.ndarray, axis: int, quantiles: Sequence[float]) -> list[int]:
    """The indices on `axis` that have these fractions of `mask` before them."""
    cumulative = np.count_nonzero(mask, axis=tuple({0, 1, 2} - {axis})).cumsum()
    return np.searchsorted(cumulative, np.multiply(quantiles, cumulative[-1])).tolist()


def compute_window(values: np.ndarray) -> Window:
    """It spans the finite, nonzero `values`, apart from outliers."""
    values = values[np.isfinite(values) & (values != 0)]
    low, high = np.quantile(values, WINDOW_QUANTILES).tolist() if values.size else (0, 1)
    low, high = min(low, 0), high + WINDOW_HEADROOM * abs(high)
    return low, high if high > low else low + 1


def parse_color(color: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(color[1:]))
