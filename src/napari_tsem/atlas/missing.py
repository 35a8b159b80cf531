"""Robust affine registration, in which template brain that falls on no data exerts no force."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..image.morphology import STRIDE_2, dilate_mask, erode_mask
from ..registration.affine import NEIGHBOUR_RADIUS, AffineOptimizer, PyramidLevel, transform_image
from ..registration.deformable import compute_correlation
from ..tissues import GM
from .base import Atlas
from .coverage import MIN_MISSING_FRACTION, Coverage

STRIDE = 4  # Of the search's grid, which is that of `Atlas.t1_coarse`, in voxels of `t1_fine`.
TO_TEMPLATE_MM = np.diag([STRIDE, STRIDE, STRIDE, 1.0])
MIN_CORE_VOXELS = 16  # 1 mL. A whole brain leaves less than this uncovered, in one piece.
SURFACE_MM = 6  # Below the template's outline.
MAX_ITERATIONS = 5, 3  # By level, from the coarsest.
TISSUE_INTENSITY, WM_INTENSITY = 0.4, 0.75  # The template is brighter than these there.
MIN_CORRELATION = 0.1  # By the affine alone, hydrocephalus reaches 0.2, and a wrong contrast 0.
HINDBRAIN, MIN_HINDBRAIN_FRACTION = ("cerebellar cortex", "brain stem"), 1 / 3
MIN_CUT_CONTRAST = 0.7  # Of the scan's WM along a cut, relative to its WM elsewhere.


class RobustFit(NamedTuple):
    affine: np.ndarray
    missing: np.ndarray  # On the search's grid.
    weights: np.ndarray  # For the finest level: 0 where the missing brain would lie.


@dataclass(frozen=True, eq=False)
class MissingBrainSearch:
    """Alternates between finding the uncovered template, and fitting the affine without it."""

    atlas: Atlas
    coverage: Coverage
    lattice_to_mm: np.ndarray
    levels: Sequence[PyramidLevel]  # From coarse to fine.

    def run(self, initial: np.ndarray) -> RobustFit | None:
        """None if the scan lacks nothing. The affine `initial` may have compressed the template."""
        if self.coverage.observed is None:
            return None
        affine, uncovered = initial, self._find_uncovered(initial)
        if not (uncovered.any() or self.coverage.is_truncated):
            return None
        for level, max_iterations in zip(self.levels, MAX_ITERATIONS, strict=False):
            for _ in range(max_iterations):
                weights = level.weights * ~self._project_margin(uncovered, level, affine)
                masked = replace(level, weights=weights, is_truncated=False)
                affine = AffineOptimizer(masked).optimize(affine)
                previous, uncovered = uncovered, self._find_uncovered(affine)
                if np.array_equal(previous, uncovered):
                    break
        parts = [
            part
            for part in self._iter_large_parts(uncovered)
            if self._is_hindbrain(part) or self._is_cut(part, affine)
        ]
        displacement = np.zeros((3, *masked.fixed.shape), np.float32)
        if not parts or compute_correlation(masked, affine, displacement) < MIN_CORRELATION:
            return None
        missing = np.any(parts, axis=0)
        void = dilate_mask(self._find_void(missing, affine), 1)
        return RobustFit(affine, missing, self.levels[-1].weights * ~void)

    def _find_uncovered(self, affine: np.ndarray) -> np.ndarray:
        """The template's tissue that lies well away from any data, with its neighbours."""
        to_lattice = np.linalg.solve(affine @ self.lattice_to_mm, TO_TEMPLATE_MM)
        is_void = self.coverage.sample_observed(self._is_tissue.shape, to_lattice) < 0.5
        core = erode_mask(is_void, 1) & self._is_tissue
        labels = ndimage.label(dilate_mask(core, 1))[0]
        # A ventricle that a strip has zeroed does not reach the surface.
        distances = sample_both_sides(self.atlas.outline_distances, STRIDE)[..., 0]
        is_large = np.bincount(labels[core], minlength=labels.max() + 1) >= MIN_CORE_VOXELS
        return is_large[labels] & np.isin(labels, labels[core & (distances > -SURFACE_MM)])

    def _iter_large_parts(self, uncovered: np.ndarray) -> Iterator[np.ndarray]:
        labels, count = ndimage.label(uncovered)
        sizes = np.bincount(labels[self._is_tissue], minlength=count + 1)
        for label in np.flatnonzero(sizes[1:] > MIN_MISSING_FRACTION * sizes.sum()) + 1:
            yield labels == label

    def _is_hindbrain(self, part: np.ndarray) -> bool:
        """These structures lie in CSF, so their loss leaves a wall as dark as a cavity's."""
        codes = sample_both_sides(self.atlas.parcels, STRIDE)[..., GM] * self._is_tissue
        masks = (np.isin(codes, self.atlas.labels.find_codes([name])) for name in HINDBRAIN)
        return any(part[mask].sum() > MIN_HINDBRAIN_FRACTION * mask.sum() for mask in masks)

    def _is_cut(self, part: np.ndarray, affine: np.ndarray) -> bool:
        """A cut exposes the template's WM as WM. A stripped cyst or cavity has a dark wall."""
        fine, observed = self.levels[-1], self._observed
        is_wm = (fine.warp_moving(affine) > WM_INTENSITY) & (observed >= 0.5)
        wall = dilate_mask(self._find_void(part, affine), 1) & is_wm
        expected = fine.fixed[is_wm].sum() / max(observed[is_wm].sum(), 1) * observed[wall].sum()
        return bool(fine.fixed[wall].sum() >= MIN_CUT_CONTRAST * expected)

    def _find_void(self, part: np.ndarray, affine: np.ndarray) -> np.ndarray:
        """The voxels of the finest level, in and round `part`, that have no data."""
        return self._project_margin(part, self.levels[-1], affine) & (self._observed < 0.5)

    @staticmethod
    def _project_margin(part: np.ndarray, level: PyramidLevel, affine: np.ndarray) -> np.ndarray:
        """`part` and its neighbours, on the grid of `level`."""
        dilated = dilate_mask(part, NEIGHBOUR_RADIUS).astype(np.float32)
        to_search = np.linalg.solve(TO_TEMPLATE_MM, affine @ level.index_to_mm)
        return transform_image(dilated, to_search, level.fixed.shape) > 0.3

    @cached_property
    def _observed(self) -> np.ndarray:
        """On the grid of the finest level."""
        to_lattice = np.linalg.solve(self.lattice_to_mm, self.levels[-1].index_to_mm)
        return self.coverage.sample_observed(self.levels[-1].fixed.shape, to_lattice)

    @cached_property
    def _is_tissue(self) -> np.ndarray:
        return self.atlas.t1_medium[STRIDE_2] > TISSUE_INTENSITY


def sample_both_sides(table: np.ndarray, stride: int) -> np.ndarray:
    """A lookup table of an atlas, at every `stride`-th voxel of `t1_fine`."""
    return table[:, ::stride, ::stride][np.abs(np.arange(1 - len(table), len(table), stride))]
