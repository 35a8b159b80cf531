"""The voxels that a report may show: enough to see brain that a mask missed, but no face.

Two safeguards overlap. The head mask is smoothed and eroded, which removes the skin, nose and ears
in any orientation. And where the header gives the orientation, an oblique plane removes the face.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ..core.packing import Box, find_bounding_box
from ..masking.kind import MaskKind
from ..result.privacy import FACE_REMOVED, deface_result
from ..result.segmentation import Segmentation
from .slices import Slicer

COARSE_SPACING_MM = 4.0  # Of the grid on which the mask is computed. A face needs no finer one.
AIR_THRESHOLD = 0.2  # A fraction of the brain's median intensity.
SIGMA_MM, HEAD_THRESHOLD = 12.0, 0.65  # Together these remove about 6 mm, and all protrusions.
UNORIENTED_MARGIN_MM = 25.0  # Visible beyond the brain mask, where the face may lie on any side.
SCALP_MM = 15.0  # The maximum distance from the front of the brain to the forehead's skin.
BROW_MM, BRAIN_DEPTH_MM, NECK_MM = 70.0, 150.0, 180.0  # Below the top of the head.
# Two points on the oblique plane, as (behind the forehead, below the top of the head). It enters
# above the eyebrows, and passes just in front of the temporal poles.
PLANE_POINTS_MM = np.array([[12.0, 82.0], [72.0, 152.0]])


@dataclass(frozen=True, eq=False)
class DefacingMask:
    depth: np.ndarray  # Signed distance on the coarse grid: positive where the head is visible.
    strides: np.ndarray  # The scan's voxels per coarse voxel.
    shape: tuple[int, ...]  # The scan's.

    @classmethod
    def from_result(cls, result: Segmentation, scan: np.ndarray) -> Self:
        grid = result.grid
        strides = np.maximum(np.rint(COARSE_SPACING_MM / grid.spacing), 1).astype(int)
        coarse, spacing = tuple(slice(None, None, n) for n in strides), strides * grid.spacing
        values, brain = np.nan_to_num(scan[coarse]), result.brain.reshape(grid.shape)[coarse]
        if not brain.any():
            return cls(np.zeros(brain.shape), strides, grid.shape)
        distance = ndimage.distance_transform_edt(~brain, spacing)
        head = brain | (values > AIR_THRESHOLD * np.median(values[brain]))
        head = ndimage.binary_fill_holes(head | ndimage.binary_closing(head, iterations=2))
        if head[np.ix_(*[[0, -1]] * 3)].mean() >= 0.5:  # Noisy air: the threshold finds no skin.
            head = distance <= SCALP_MM
        smoothed = ndimage.gaussian_filter(head, SIGMA_MM / spacing, output="f4", mode="nearest")
        depth = (smoothed - HEAD_THRESHOLD) * 2 * SIGMA_MM  # Approximately mm, near the surface.
        limit = UNORIENTED_MARGIN_MM - distance
        # With wrong axes, the plane would miss the face.
        if grid.is_oriented and all(notice.code != "wrong-axes" for notice in result.notices):
            points = apply_affine(grid.affine, np.moveaxis(np.indices(head.shape), 0, -1) * strides)
            limit = _compute_face_distance(points, brain | (smoothed > 0.5), brain)
        return cls(np.minimum(depth, limit), strides, grid.shape)

    def sample_slice(self, slicer: Slicer) -> np.ndarray:
        """Whether each voxel of `scan[slicer]` is visible."""
        axes = [np.atleast_1d(np.arange(n)[s]) for s, n in zip(slicer, self.shape, strict=True)]
        coordinates = np.meshgrid(*map(np.divide, axes, self.strides), indexing="ij")
        depth = ndimage.map_coordinates(self.depth, coordinates, order=1, mode="nearest")
        return depth.squeeze(next(a for a, s in enumerate(slicer) if isinstance(s, int))) > 0

    def expand_box(self, box: Box) -> Box:
        """The union of `box` and the bounding box of the visible voxels."""
        if not (self.depth > 0).any():
            return box
        axes = zip(box, find_bounding_box(self.depth > 0, 1), self.strides, self.shape, strict=True)
        return tuple(
            slice(min(fine.start, coarse.start * n), min(max(fine.stop, coarse.stop * n), size))
            for fine, coarse, n, size in axes
        )


def can_show_head(result: Segmentation) -> bool:
    """Whether the mask is a brain, from which the rest of the head and its face can be located."""
    is_defaced = any(notice.code == FACE_REMOVED.code for notice in result.notices)
    return result.mask_kind.is_brain and not is_defaced


def find_visible_voxels(result: Segmentation) -> np.ndarray:
    """(x, y, z), bool: the voxels that an image of any slice may show."""
    result, shape = deface_result(result), result.grid.shape
    brain = result.brain.reshape(shape)
    if result.mask_kind is MaskKind.NONE:
        return np.ones(shape, bool)
    if result.inputs is None or not can_show_head(result):
        return brain
    defacing = DefacingMask.from_result(result, result.inputs.reference_image)
    return brain | np.array([defacing.sample_slice(np.s_[n, :, :]) for n in range(shape[0])])


def _compute_face_distance(points: np.ndarray, head: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """In mm behind the oblique plane and above the neck. Landmarks err towards removing more."""
    y, z = points[..., 1], points[..., 2]  # Anterior and superior.
    top = max(z[head].max(), z[brain].min() + BRAIN_DEPTH_MM)
    brow = y[head & (z > top - BROW_MM)]
    front = min(brow.max(initial=y[brain].max()), y[brain].max() + SCALP_MM)
    (y0, z0), (y1, z1) = PLANE_POINTS_MM
    slope = (y1 - y0) / (z1 - z0)
    return np.minimum(front - y0 - slope * (top - z0 - z) - y, z - (top - NECK_MM))
