"""Registration of an atlas to the packed voxels of a brain."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from ..core.lattice import Lattice
from ..image.morphology import dilate_mask, erode_mask, resize_volume
from ..image.packed import unpack_voxels
from ..registration.affine import AffineOptimizer, PyramidLevel, estimate_initial_affine
from ..registration.deformable import compute_correlation, estimate_displacement
from ..registration.transform import Transform
from .base import Atlas
from .coverage import Coverage
from .missing import MissingBrainSearch
from .sampling import MIRROR, AtlasSampler

SCAN_SPACE = "orig"  # BIDS's name for a scan's own space.
VOXEL_MM = 2.0  # Of the finest level. Each coarser one doubles it.
PADDING = 4  # Voxels round the lattice's box, so that both sides of the brain's outline are seen.
CAVITY_RADIUS_MM, CAVITY_INTENSITY, FILL_INTENSITY = 10, 0.45, 0.7  # WM has an intensity of 1.


@dataclass(frozen=True, eq=False)
class Registration:
    sampler: AtlasSampler
    correlation: float  # Of the scan and the warped template.
    affine: np.ndarray  # As a `PyramidLevel` takes it.
    missing: np.ndarray | None  # On the grid of `Atlas.t1_coarse`: brain that the scan lacks.


@dataclass(frozen=True, eq=False)
class AtlasRegistrar:
    """It works on a grid of its own: the lattice's padded box, in nearly cubic voxels."""

    atlas: Atlas
    lattice: Lattice
    lattice_to_world: np.ndarray
    coverage: Coverage
    excluded: np.ndarray | None  # In the lattice's box: brain that has no usable values.

    def register_coarse(
        self, synthetic_t1: np.ndarray, to_atlas: np.ndarray | None = None
    ) -> Registration:
        """synthetic_t1 (voxels,): the scan with the template's contrast.

        `to_atlas` is an initial affine from the world, which must be right-handed on the lattice.
        Without it, all orientations are searched.
        """
        levels = self._build_pyramid(synthetic_t1)
        if to_atlas is None:
            affine = estimate_initial_affine(*self._fill_excluded(levels)[:2])
        else:
            to_world = self.lattice_to_world @ np.linalg.inv(self._lattice_to_mm)
            affine = np.linalg.solve(self.atlas.affine, to_atlas @ to_world)
        return self._register(levels, affine, level_count=2)

    def register_fine(self, synthetic_t1: np.ndarray, initial: Registration) -> Registration:
        return self._register(self._build_pyramid(synthetic_t1), initial.affine, level_count=3)

    def exclude_cavities(self, synthetic_t1: np.ndarray) -> "AtlasRegistrar | None":
        """Without the wide, dark parts at the brain's outline, which would rotate the template."""
        inside, radius = self._resample(self.lattice.mask) > 0.5, CAVITY_RADIUS_MM / VOXEL_MM
        is_dark = self._resample(unpack_voxels(self.lattice, synthetic_t1 < CAVITY_INTENSITY)) > 0.5
        wide = dilate_mask(erode_mask(is_dark, radius), radius)
        cavities = ndimage.binary_propagation(wide & dilate_mask(~inside, 2), mask=wide)
        if not cavities.any():
            return None
        box = tuple(slice(PADDING, PADDING + side) for side in self._unpadded_shape)
        excluded = resize_volume(cavities[box], self.lattice.mask.shape) > 0.5
        return replace(
            self, excluded=excluded if self.excluded is None else excluded | self.excluded
        )

    def _fill_excluded(self, levels: list[PyramidLevel]) -> list[PyramidLevel]:
        """The search starts from the brain's principal axes, which a large hole would turn."""
        if self.excluded is None:
            return levels
        fixed = np.maximum(levels[-1].fixed, FILL_INTENSITY * self._resample(self.excluded))
        return self._add_coarser_levels(replace(levels[-1], fixed=fixed))

    def _register(
        self, levels: list[PyramidLevel], affine: np.ndarray, level_count: int
    ) -> Registration:
        search = MissingBrainSearch(self.atlas, self.coverage, self._lattice_to_mm, levels)
        if fit := search.run(affine):
            affine, missing, weights = fit
            levels = self._add_coarser_levels(replace(levels[-1], weights=weights))
        else:
            affine, missing = AffineOptimizer(levels[0]).optimize(affine), None
        levels = levels[:level_count]
        displacement, to_mm = estimate_displacement(levels, affine), levels[-1].index_to_mm
        to_scan = self.lattice_to_world @ np.linalg.solve(self._lattice_to_mm, to_mm)
        to_atlas = self.atlas.affine @ affine @ to_mm
        if np.linalg.det(to_scan) < 0:  # The lattice is a mirror image. The template is symmetric.
            to_atlas = MIRROR @ to_atlas
        transform = Transform(SCAN_SPACE, self.atlas.space, to_scan, to_atlas, displacement)
        sampler = AtlasSampler(self.atlas, transform, self.lattice_to_world)
        correlation = compute_correlation(levels[-1], affine, displacement)
        return Registration(sampler, correlation, affine, missing)

    def _build_pyramid(self, synthetic_t1: np.ndarray) -> list[PyramidLevel]:
        """From coarse to fine."""
        fixed = self._resample(unpack_voxels(self.lattice, synthetic_t1))
        to_mm = from_matvec(VOXEL_MM * np.eye(3), np.full(3, VOXEL_MM / 2))
        to_lattice = np.linalg.solve(self._lattice_to_mm, to_mm)
        weights = self.coverage.compute_mask(fixed.shape, to_lattice).astype(np.float32)
        if self.excluded is not None:
            weights *= 1 - self._resample(self.excluded)
        fine = PyramidLevel(
            fixed, weights, self.atlas.t1_fine, VOXEL_MM, self.coverage.is_truncated
        )
        return self._add_coarser_levels(fine)

    def _add_coarser_levels(self, fine: PyramidLevel) -> list[PyramidLevel]:
        medium = fine.downsample(self.atlas.t1_medium)
        return [medium.downsample(self.atlas.t1_coarse), medium, fine]

    @cached_property
    def _unpadded_shape(self) -> np.ndarray:
        extent = self.lattice.spacing * self.lattice.mask.shape
        return np.rint(extent / VOXEL_MM).astype(int).clip(1)

    @cached_property
    def _lattice_to_mm(self) -> np.ndarray:
        size = VOXEL_MM * np.divide(self._unpadded_shape, self.lattice.mask.shape)
        return from_matvec(np.diag(size), size / 2 + VOXEL_MM * PADDING)

    def _resample(self, volume: np.ndarray) -> np.ndarray:
        # Sides that are multiples of 4 can be halved twice.
        padding = [(PADDING, PADDING + -side % 4) for side in self._unpadded_shape]
        resized = resize_volume(volume.astype(np.float32, copy=False), self._unpadded_shape)
        return np.pad(resized, padding)
