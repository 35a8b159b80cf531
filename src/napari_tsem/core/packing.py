"""Converts between volumes on the input's grid and the packed voxels of a mask."""

from dataclasses import dataclass, replace

import numpy as np

from .threads import map_parallel

Box = tuple[slice, ...]


def find_bounding_box(mask: np.ndarray, margin: int = 0) -> Box:
    """The bounding box of a non-empty `mask`, padded by `margin` voxels within the array."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        other_axes = tuple(a for a in range(mask.ndim) if a != axis)
        occupied = np.flatnonzero(mask[tuple(box)].any(axis=other_axes))
        start, stop = int(occupied[0]) - margin, int(occupied[-1]) + 1 + margin
        box.append(slice(max(start, 0), min(stop, mask.shape[axis])))
    return tuple(box)


@dataclass(frozen=True, eq=False)
class Packing:
    """Crops to the mask's bounding box, in a canonical orientation that depends only on the data.

    The fit uses only that orientation, so axis order, flips and padding cannot change a result.
    """

    shape: tuple[int, ...]
    box: Box
    axes: tuple[int, ...]
    flips: tuple[int, ...]
    mask: np.ndarray  # Cropped and reoriented.

    @classmethod
    def from_mask(cls, mask: np.ndarray, image: np.ndarray) -> "Packing":
        """`image` orients a symmetric mask."""
        box = find_bounding_box(mask)
        cropped = mask[box]
        profiles = _compute_profiles(cropped)
        variants = [p[::step] for p in profiles if len(p) > 1 for step in (1, -1)]
        if len(set(variants)) < len(variants):
            values = image[box]
            median = np.nanmedian(values[cropped]) if np.isfinite(values[cropped]).any() else 0
            profiles = _compute_profiles(cropped & (values > median))
        flips = tuple(axis for axis, p in enumerate(profiles) if p > p[::-1])
        # The longest axis goes last, where the kernels' loops run.
        keys = [(len(p), min(p, p[::-1])) for p in profiles]
        axes = tuple(sorted(range(mask.ndim), key=keys.__getitem__))
        reoriented = np.ascontiguousarray(np.flip(mask[box], flips).transpose(axes))
        return cls(mask.shape, box, axes, flips, reoriented)

    def with_mask(self, mask: np.ndarray) -> "Packing":
        """Packs another mask, which lies in this box, in this orientation."""
        return replace(self, mask=np.ascontiguousarray(self.crop_and_reorient(mask)))

    def crop_and_reorient(self, volume: np.ndarray) -> np.ndarray:
        return np.flip(volume[self.box], self.flips).transpose(self.axes)

    def get_affine(self) -> np.ndarray:
        """From indices in the reoriented box to indices on the grid."""
        affine = np.eye(4)[:, [*self.axes, 3]]
        for axis, side in enumerate(self.box):
            is_flipped = axis in self.flips
            affine[axis, :3] *= -1 if is_flipped else 1
            affine[axis, 3] = side.stop - 1 if is_flipped else side.start
        return affine

    def get_margins(self, max_margin: int) -> np.ndarray:
        """(3, 2): the voxels from each face of the reoriented box to the image's, clipped."""
        gaps = [(side.start, n - side.stop) for side, n in zip(self.box, self.shape, strict=True)]
        return np.minimum([gaps[a][:: -1 if a in self.flips else 1] for a in self.axes], max_margin)

    def pack(self, volume: np.ndarray) -> np.ndarray:
        return self.crop_and_reorient(volume)[self.mask]

    def unpack(self, values: np.ndarray, outside: float = 0) -> np.ndarray:
        """(voxels,) to the grid, or (n, voxels) to the grid with n last."""
        rows = np.atleast_2d(values)
        # Fortran order, as in a file: only the box is transposed, and not the grid on saving.
        volumes = np.zeros((*self.shape, len(rows)), values.dtype, order="F")
        if outside:
            volumes[...] = outside

        def fill_volume(n: int) -> None:
            box = np.full(self.mask.shape, outside, values.dtype)
            box[self.mask] = rows[n]
            self.crop_and_reorient(volumes[..., n])[...] = box

        map_parallel(fill_volume, range(len(rows)))
        return volumes if values.ndim == 2 else volumes[..., 0]


def _compute_profiles(mask: np.ndarray) -> list[tuple[int, ...]]:
    """The voxel count of each slice, along each of the three axes."""
    counts = mask.view(np.uint8)
    plane = counts.sum(axis=0, dtype=np.uint32)
    sums = counts.sum(axis=(1, 2), dtype=np.uint32), plane.sum(axis=1), plane.sum(axis=0)
    return [tuple(profile.tolist()) for profile in sums]
