"""Where a scan has data, and the planes at which its field of view cuts the brain."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial import ConvexHull

from ..core.lattice import LOW_DISCREPANCY_STEPS
from ..core.packing import Packing, find_bounding_box
from ..image.morphology import STRIDE_3
from ..registration.affine import transform_image

MIN_MISSING_FRACTION = 0.005  # Less of the brain is within the error of the registration.
MIN_CUT_MM2 = 1000  # A whole brain's last slice is smaller than this, for each mm of its thickness.
# At an angle to the grid, a face is measured over this depth, so a round one seems larger.
DEPTH_MM, MIN_OBLIQUE_CUT_MM2 = 2.0, 2400
SEVERE_CUT_MM2 = 6000  # A cut of this area removes much of a brain, wherever it lies.
SAMPLE_MM, FACET_COUNT = 3.0, 20  # Of the convex hull: the spacing of its points, and facets tried.
PARALLEL_COSINE = np.cos(np.radians(10))
DEPTH_TOLERANCE = 0.01  # Of a depth. It excludes a slice at exactly that depth.


@dataclass(frozen=True, eq=False)
class Coverage:
    """Where a scan has data."""

    # (planes, 4): times a lattice's (i, j, k, 1), each gives the distance beyond it in mm.
    planes: np.ndarray
    # float32: 1 where the brain's mask has data. With None, only `planes` truncate the brain.
    observed: np.ndarray | None = None
    to_observed: np.ndarray = field(default_factory=lambda: np.eye(4))  # From a lattice's indices.

    @classmethod
    def from_scan(
        cls,
        image: np.ndarray,
        brain: np.ndarray,
        mask: np.ndarray,
        packing: Packing,
        spacing: np.ndarray,
    ) -> "Coverage":
        """`packing` and its `spacing` are those of `mask`. The rest of `brain` is excluded."""
        outer = replace(packing, box=find_bounding_box(brain))  # An exclusion is no cut.
        to_outer = np.linalg.solve(outer.get_affine(), packing.get_affine())
        image, brain, mask = map(outer.crop_and_reorient, (image, brain, mask))
        planes = find_cutting_planes(brain, image, spacing) @ to_outer
        # Few masks hold enough zeros to matter, and a sample tells that sooner than the image.
        if np.mean(image[STRIDE_3][brain[STRIDE_3]] == 0) > MIN_MISSING_FRACTION:
            brain = brain & ~(mask & (image == 0))
        observed = np.pad(np.ascontiguousarray(brain), 1).astype(np.float32)
        return cls(planes, observed, from_matvec(np.eye(3), np.ones(3)) @ to_outer)

    @property
    def is_truncated(self) -> bool:
        return len(self.planes) > 0

    def compute_mask(self, shape: tuple[int, ...], to_lattice: np.ndarray) -> np.ndarray:
        """The voxels of a grid that lie within all `planes`."""
        inside, (i, j, k) = np.ones(shape, bool), np.indices(shape, np.float32, sparse=True)
        for a, b, c, d in (self.planes @ to_lattice).astype(np.float32):
            inside &= a * i + b * j < -(c * k + d)
        return inside

    def measure_heights(self, indices: np.ndarray) -> np.ndarray:
        """(points,): how many mm each of a lattice's `indices` (points, 3) lies beyond `planes`."""
        return np.asarray(
            (indices @ self.planes[:, :3].T + self.planes[:, 3]).max(axis=1, initial=-np.inf)
        )

    def is_observed(self, indices: np.ndarray) -> np.ndarray:
        """Whether there are data at a lattice's `indices` (..., 3)."""
        coordinates = np.moveaxis(apply_affine(self.to_observed, indices), -1, 0)
        return np.asarray(ndimage.map_coordinates(self.observed, coordinates, order=0) > 0)

    def sample_observed(self, shape: tuple[int, ...], to_lattice: np.ndarray) -> np.ndarray:
        """`observed` on a grid, from 0 to 1."""
        assert self.observed is not None
        return transform_image(self.observed, self.to_observed @ to_lattice, shape)


def find_cutting_planes(
    mask: np.ndarray, image: np.ndarray, spacing: np.ndarray, min_area_mm2: float = MIN_CUT_MM2
) -> np.ndarray:
    """(planes, 4). A mask that ends in a wide, flat face was cut, by the image's edge or zeros."""
    planes: list[np.ndarray] = []
    for faces, min_area in (
        (_iter_box_faces(mask, spacing), min_area_mm2),
        (_iter_hull_facets(mask, image, spacing), max(min_area_mm2, MIN_OBLIQUE_CUT_MM2)),
    ):
        for plane, area in sorted(faces, key=lambda face: -face[1]):
            is_duplicate = any(
                (plane[:3] / spacing) @ (p[:3] / spacing) > PARALLEL_COSINE for p in planes
            )
            if area > max(min_area, MIN_CUT_MM2 * _measure_thickness(plane)) and not is_duplicate:
                planes.append(plane)
    return np.reshape(planes, (-1, 4))


def is_severely_truncated(mask: np.ndarray, image: np.ndarray, spacing: np.ndarray) -> bool:
    """For a volume that the template does not fit, so that its loss cannot be measured."""
    return (
        min(mask.shape) > 1 and len(find_cutting_planes(mask, image, spacing, SEVERE_CUT_MM2)) > 0
    )


def _iter_box_faces(mask: np.ndarray, spacing: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The six faces of the mask's box, each with the area in which the mask touches it."""
    for axis, side in enumerate(find_bounding_box(mask)):
        for index, outward in ((side.start, -1), (side.stop - 1, 1)):
            plane = np.append(outward * np.eye(3)[axis], -outward * index - 0.5) * spacing[axis]
            touching = np.count_nonzero(np.moveaxis(mask, axis, 0)[index])
            yield plane, touching * spacing.prod() / spacing[axis]


def _iter_hull_facets(
    mask: np.ndarray, image: np.ndarray, spacing: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """The same for the largest facets of its hull, where resampling has rotated a cut."""
    strides = np.rint(SAMPLE_MM / spacing).clip(1).astype(int)
    rows = np.s_[:: strides[0], :: strides[1]]
    # An extracted mask rounds off the cut, and runs a little way into the zeros.
    nonzero = mask[rows] & (np.nan_to_num(image[rows]) != 0)
    i, j = np.nonzero(nonzero.any(axis=2))
    if len(i) * spacing[:2].prod() * strides[:2].prod() < MIN_CUT_MM2 or len(i) < FACET_COUNT:
        return
    ends = nonzero[i, j].argmax(axis=1), nonzero.shape[2] - 1 - nonzero[i, j, ::-1].argmax(axis=1)
    outline = np.vstack([np.column_stack([i * strides[0], j * strides[1], k]) for k in ends])
    hull = ConvexHull(outline * spacing, qhull_options="QJ")
    a, b, c = hull.points[hull.simplices.T]
    largest = np.argsort(-np.linalg.norm(np.cross(b - a, c - a), axis=1))[:FACET_COUNT]
    inside = _sample_voxels(mask, image, spacing).astype(float)
    for normal in hull.equations[largest, :3] * spacing:
        heights, thickness = np.einsum("a,an->n", normal, inside), _measure_thickness(normal)
        top, depth = heights.max(initial=-np.inf), max(DEPTH_MM, thickness)
        count = np.count_nonzero(heights > top - depth * (1 - DEPTH_TOLERANCE))
        # Interpolation has darkened the outermost voxels, so they count as beyond it.
        yield np.append(normal, thickness - top), count * SAMPLE_MM**3 / depth


def _sample_voxels(mask: np.ndarray, image: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """(3, n): a voxel for each cube of `SAMPLE_MM`. A regular grid would skip whole slices."""
    sequence = np.outer(
        LOW_DISCREPANCY_STEPS, np.arange(mask.size * spacing.prod() // SAMPLE_MM**3)
    )
    indices = ((sequence - np.floor(sequence)) * np.reshape(mask.shape, (3, 1))).astype(int)
    indices = indices[:, mask[tuple(indices)]]
    return indices[:, np.nan_to_num(image[tuple(indices)]) != 0]


def _measure_thickness(plane: np.ndarray) -> float:
    """Of a voxel, along the plane's normal."""
    return float(np.abs(plane[:3]).sum())
