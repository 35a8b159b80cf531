"""Comparison of voxel grids, and resampling between them."""

import itertools

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

AFFINE_ATOL_MM, CORNER_ATOL_VOXELS = 2e-3, 0.1  # They cover the rounding in a header.


def is_same_grid(
    shape_a: tuple[int, ...], affine_a: np.ndarray, shape_b: tuple[int, ...], affine_b: np.ndarray
) -> bool:
    """Whether the grids differ by no more than the rounding in a header."""
    return tuple(shape_a) == tuple(shape_b) and _is_same_affine(affine_a, affine_b, shape_a)


def resample_to_grid(
    image: np.ndarray,
    affine: np.ndarray,
    shape: tuple[int, ...],
    target_affine: np.ndarray,
    *,
    nearest: bool = False,
) -> np.ndarray:
    """Resample `image` to the target grid, with NaN outside its field of view."""
    to_source = np.linalg.solve(affine, target_affine)
    rounded = np.rint(to_source)
    is_permutation = np.array_equal(abs(rounded[:3, :3]) @ abs(rounded[:3, :3]).T, np.eye(3))
    if is_permutation and _is_same_affine(affine @ rounded, target_affine, shape):
        return _reindex_image(image, rounded.astype(int), shape)

    import SimpleITK as sitk

    # Both images keep ITK's unit geometry, so the transform maps index to index, shear included.
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize([int(size) for size in shape])
    resampler.SetTransform(sitk.AffineTransform(to_source[:3, :3].ravel(), to_source[:3, 3]))
    resampler.SetInterpolator(sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear)
    resampler.SetDefaultPixelValue(np.nan)
    source = sitk.GetImageFromArray(np.asarray(image, np.float32).T)
    return sitk.GetArrayFromImage(resampler.Execute(source)).T


def _is_same_affine(first: np.ndarray, second: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Compare elementwise and at the grid's corners, where a difference in scale accumulates."""
    corners = np.array(list(itertools.product(*((0, size) for size in shape))))
    corner_error = np.abs(apply_affine(first - second, corners)).max()
    corner_atol = CORNER_ATOL_VOXELS * voxel_sizes(first).min()
    return bool(np.abs(first - second).max() <= AFFINE_ATOL_MM and corner_error <= corner_atol)


def _reindex_image(image: np.ndarray, to_source: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Apply flips, axis permutations and integer shifts, which need no interpolation."""
    axes = np.abs(to_source[:3, :3]).argmax(axis=0)
    view, target_box = image.transpose(axes), []
    for axis, source_axis in enumerate(axes):
        start, size = to_source[source_axis, 3], view.shape[axis]
        if to_source[source_axis, axis] < 0:
            view, start = np.flip(view, axis), size - 1 - start
        first, stop = np.clip([-start, size - start], 0, shape[axis])
        view = view[(slice(None),) * axis + (slice(first + start, stop + start),)]
        target_box.append(slice(first, stop))
    result = np.full(shape, np.nan, np.float32)
    result[tuple(target_box)] = view
    return result
