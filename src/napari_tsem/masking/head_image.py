"""A head on the grid where it is fitted: coarse, isotropic, and cropped round its brain."""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from ..atlas.base import Atlas
from ..atlas.sampling import AtlasSampler, sample_atlas
from ..core.lattice import Lattice
from ..core.packing import Box
from ..core.threads import map_parallel
from ..core.voxels import Voxels
from ..image.morphology import close_mask, resize_volume
from ..registration.transform import Transform
from .background import clip_outliers
from .localization import locate_brain

VOXEL_MM = 2.0
SPACING = np.full(3, VOXEL_MM)
MARGIN_MM = 14  # Round the atlas's brain. It exceeds the error of `locate_brain`.


@dataclass(frozen=True, eq=False)
class HeadImage:
    shape: tuple[int, ...]  # Of the whole field of view.
    box: Box
    voxels: Voxels  # Those with no signal are held out.
    spread: np.ndarray  # (voxels,): the standard deviation within each, in the units of `voxels`.
    sampler: AtlasSampler  # By the initial affine. The scan's space is the box's indices.

    @classmethod
    def from_image(
        cls, image: np.ndarray, signal: np.ndarray, spacing: np.ndarray, atlas: Atlas
    ) -> "HeadImage | None":
        """None if `image` does not resemble a head. `signal` excludes a constant background."""
        shape = np.rint(spacing * image.shape / VOXEL_MM).astype(int)
        image = clip_outliers(image, signal)
        image -= image.min()
        image /= image.max() or 1
        volumes = image, np.square(image), signal
        means, squares, coverage = map_parallel(lambda v: resize_volume(v, shape), volumes)
        if (to_voxels := locate_brain(means, VOXEL_MM, atlas.head_points)) is None:
            return None

        points = apply_affine(to_voxels @ atlas.affine, atlas.brain_points[:, :3])
        starts = np.rint(points.min(axis=0) - MARGIN_MM / VOXEL_MM).clip(0).astype(int)
        stops = np.rint(points.max(axis=0) + MARGIN_MM / VOXEL_MM).astype(int) + 1
        box = tuple(map(slice, starts, stops))
        means, squares, has_signal = means[box], squares[box], close_mask(coverage[box] > 0.5, 2)
        to_atlas = np.linalg.solve(to_voxels, from_matvec(np.eye(3), starts))
        grid, zeros = np.diag([*means.shape, 1.0]), np.zeros((3, 2, 2, 2), np.float32)
        transform = Transform("head", atlas.space, grid, to_atlas @ grid, zeros)
        sampler = AtlasSampler(atlas, transform, np.eye(4))

        indices = sampler.compute_indices(Lattice(np.ones(means.shape, bool), SPACING))
        mask = sample_atlas(atlas.outline_distances, indices).reshape(means.shape) < MARGIN_MM
        voxels = Voxels.from_channels(Lattice(mask, SPACING), [means[mask]])
        spread = np.sqrt((squares - means**2)[mask].clip(0)) / float(voxels.scale.std[0])
        return cls(tuple(shape), box, replace(voxels, held_out=~has_signal[mask]), spread, sampler)

    def uncrop(self, volume: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """`volume` on a grid of `shape` over the whole field of view, and 0 outside the box."""
        whole = np.zeros(self.shape, np.float32)
        whole[self.box] = volume
        return resize_volume(whole, shape)
