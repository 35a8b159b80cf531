"""Rigid registration with SimpleITK. This module is slow to import, so it is imported lazily."""

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage

from ..image import morphology
from ..image.itk import to_itk_image
from .mutual_information import ImagePair

SAMPLE_COUNTS = {4: 3000, 2: 8000, 1: 40_000}  # By shrink factor.
FOREGROUND_THRESHOLD = 0.15  # Of a downsampled image's range. Higher intensities are not air.
BIN_COUNT, MAX_ITERATIONS = 32, 60
INITIAL_STEP, MIN_STEP, RELAXATION = 1 / 3, 1 / 150, 0.6  # The steps are in voxels.


def register_rigid(pair: ImagePair, high_pass: ImagePair) -> np.ndarray | None:
    """Return the best fixed-to-moving transform, or None if the scans never overlap."""
    translations = [from_matvec(np.eye(3), centre - pair.centre) for centre in _find_centres(pair)]
    coarse = [_optimize_transform(pair, start, (4, 2)) for start in (np.eye(4), *translations)]
    # A partial scan's outline can mislead the coarse level, so the identity is also refined.
    refined = [_optimize_transform(high_pass, start, (2,)) for start in (*coarse, np.eye(4))]
    candidates = [transform for transform in refined if transform is not None]
    best = max(candidates, key=high_pass.compute_metric, default=None)
    return _optimize_transform(high_pass, best, (1,))


def _find_centres(pair: ImagePair) -> list[np.ndarray]:
    """Return estimates of the moving image's point for `pair.centre`, whatever the headers say.

    The centroid suits a stripped scan. The deepest point is not displaced by a neck.
    """
    mask = np.nan_to_num(pair.moving.values[morphology.STRIDE_2]) > FOREGROUND_THRESHOLD
    if not mask.any():
        return []
    mask = morphology.close_mask(morphology.keep_largest_component(mask), 3)
    affine = pair.moving.affine @ np.diag([2, 2, 2, 1])
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), voxel_sizes(affine))[1:-1, 1:-1, 1:-1]
    regions = mask, depth >= morphology.RIDGE_FRACTION * depth.max()
    return [apply_affine(affine, np.argwhere(region).mean(axis=0)) for region in regions]


def _optimize_transform(
    pair: ImagePair, start: np.ndarray | None, shrink_factors: tuple[int, ...]
) -> np.ndarray | None:
    if start is None:
        return None
    transform = sitk.Euler3DTransform()
    transform.SetCenter(pair.centre)
    transform.SetMatrix(start[:3, :3].ravel(), 1e-6)
    transform.SetTranslation(apply_affine(start, pair.centre) - pair.centre)
    volumes = pair.fixed, pair.moving
    for shrink_factor in shrink_factors:
        method = _create_method(pair, shrink_factor)
        method.SetInitialTransform(transform, inPlace=True)
        try:
            method.Execute(*(to_itk_image(np.nan_to_num(v.values), v.affine) for v in volumes))
        except RuntimeError:  # The scans no longer overlap, or one of them is constant.
            return None
    rotation = np.reshape(transform.GetMatrix(), (3, 3))
    return from_matvec(rotation, transform.TransformPoint((0.0, 0.0, 0.0)))


def _create_method(pair: ImagePair, shrink_factor: int) -> sitk.ImageRegistrationMethod:
    method = sitk.ImageRegistrationMethod()
    # Several threads would sum the metric in a nondeterministic order.
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(BIN_COUNT)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)

    # The coarse levels use the brain's outline. Only the brain is rigid enough for the finest.
    mask = morphology.dilate_mask(pair.mask, shrink_factor - 1) & np.isfinite(pair.fixed.values)
    method.SetMetricFixedMask(to_itk_image(mask.astype(np.uint8), pair.fixed.affine))
    if not (finite := np.isfinite(pair.moving.values)).all():
        method.SetMetricMovingMask(to_itk_image(finite.astype(np.uint8), pair.moving.affine))
    method.SetMetricSamplingStrategy(method.RANDOM)
    fraction = SAMPLE_COUNTS[shrink_factor] * shrink_factor**3 / max(mask.sum(), 1)
    method.SetMetricSamplingPercentage(min(float(fraction), 1.0), seed=1)
    method.SetShrinkFactorsPerLevel([shrink_factor])
    method.SetSmoothingSigmasPerLevel([pair.voxel_mm * (shrink_factor - 1) / 2])

    steps = (pair.voxel_mm * shrink_factor * step for step in (INITIAL_STEP, MIN_STEP))
    method.SetOptimizerAsRegularStepGradientDescent(
        *steps, MAX_ITERATIONS, RELAXATION, gradientMagnitudeTolerance=1e-8
    )
    # A rotation of one radian moves the points by about their distance from the centre.
    radius_squared = 2 * np.mean((pair.points - pair.centre) ** 2)
    method.SetOptimizerScales([radius_squared] * 3 + [1.0] * 3)
    return method
