"""Classification of a scan as skull-stripped, a whole head or neither, and its mask."""

import numpy as np
from nibabel import orientations
from nibabel.affines import voxel_sizes

from ..core.packing import find_bounding_box
from ..errors import InputError
from ..image.morphology import close_mask, dilate_mask
from ..tissues import TYPICAL_BRAIN_ML
from . import background
from .extraction import ExtractionFailure, extract_brain
from .kind import MaskKind
from .skull import RayCaster, reject_ct

MIN_AXIS_VOXELS = 8  # Fewer do not resolve a shape.
MIN_HEAD_RADIUS_MM = 35.0
MIN_LOOSE_ML = 700  # A smaller mask may be part of a brain, or an animal's.
TIGHT_FRACTION = 0.96  # A stripped mask is kept if the brain extracted from it fills this much.
MIN_BRAIN_FRACTION = 0.88  # Of a given mask: over 0.9 if accurate, under 0.88 if 4 mm too wide.
# A whole head has more than this fraction of the brain's volume beyond this distance from it.
EXTRACRANIAL_MM, MIN_EXTRACRANIAL_FRACTION = 12, 0.08
FIELD_OF_VIEW_MM, THICK_STACK_MM, MIN_STACK_MM = 230, 150, 110  # Assumed if spacing is unknown.


def find_mask(image: np.ndarray, affine: np.ndarray | None) -> tuple[np.ndarray, MaskKind]:
    """Return the boolean mask of the voxels to segment in a 3D `image` of any contrast.

    `affine` is None if the voxel size is unknown. Raises `InputError` for a CT, and for a head in
    which no plausible brain is found.
    """
    shape = image.shape
    if sorted(shape)[1] < MIN_AXIS_VOXELS:
        return np.ones(shape, bool), MaskKind.WHOLE
    reject_ct(image)
    has_spacing = affine is not None
    if affine is None:
        affine = np.diag([*estimate_spacing(shape), 1])
    to_ras, spacing = _get_canonical_axes(affine)
    image = orientations.apply_orientation(image, to_ras)

    fill_value, finite = background.find_constant_background(image), np.isfinite(image)
    content = finite & (image != (fill_value or 0))
    if not content.any():
        return np.ones(shape, bool), MaskKind.WHOLE
    box = background.find_content_box(content)
    signal = finite[box] if fill_value is None else content[box]
    brain, kind = _find_cropped_mask(image[box], signal, fill_value, spacing, has_spacing)
    if isinstance(brain, ExtractionFailure):
        raise InputError(
            f"This scan seems to show a skull, but the brain could not be found: {brain.reason}. "
            "Give a brain mask, or a skull-stripped scan."
        )
    if not kind.is_brain:
        return np.ones(shape, bool), MaskKind.WHOLE
    mask = np.zeros_like(content)
    mask[box] = brain
    from_ras = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), to_ras)
    return orientations.apply_orientation(mask, from_ras), kind


def contains_skull(image: np.ndarray, mask: np.ndarray, affine: np.ndarray) -> bool:
    """Whether a given `mask` extends well into bone, which would be classified as CSF or GM."""
    to_ras, spacing = _get_canonical_axes(affine)
    box = find_bounding_box(mask, background.MARGIN_VOXELS)
    image, mask = (orientations.apply_orientation(each[box], to_ras) for each in (image, mask))
    voxel_count = np.count_nonzero(mask)
    if voxel_count * spacing.prod() / 1000 < MIN_LOOSE_ML or min(image.shape) < MIN_AXIS_VOXELS:
        return False
    rays = RayCaster.from_image(image, mask, spacing)
    if rays is None or not (rays.has_bone_rim(rays.air) or rays.estimate_skull_radius()):
        return False
    brain = extract_brain(
        np.where(mask, image, np.float32(rays.air)), mask & np.isfinite(image), spacing
    )
    if isinstance(brain, ExtractionFailure):  # It may not be a brain, which the fit detects.
        return False
    return bool(np.count_nonzero(brain) < MIN_BRAIN_FRACTION * voxel_count)


def _get_canonical_axes(affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the orientation to RAS and the spacing in RAS, so storage order cannot matter."""
    to_ras = orientations.io_orientation(affine)
    return to_ras, voxel_sizes(affine)[np.argsort(to_ras[:, 0])]


def _find_cropped_mask(
    image: np.ndarray,
    signal: np.ndarray,
    fill_value: float | None,
    spacing: np.ndarray,
    has_spacing: bool,
) -> tuple[np.ndarray | ExtractionFailure, MaskKind]:
    """`fill_value` is the constant background, or None if the background varies."""
    rays = RayCaster.from_image(image, signal, spacing)
    radius = rays.estimate_skull_radius() if rays else None
    has_skull = radius is not None and radius >= MIN_HEAD_RADIUS_MM and min(image.shape) > 1
    if radius is not None or fill_value is None:
        brain = extract_brain(image, signal, spacing)
        if not isinstance(brain, ExtractionFailure):
            return _classify_extraction(brain, signal, spacing)
        if fill_value is None or has_spacing or not has_skull:
            return (brain, MaskKind.HEAD) if has_skull else (signal, MaskKind.WHOLE)

    stripped = background.find_stripped_mask(image, signal, fill_value)
    if not has_spacing:  # Its volume is unknown, and so is the depth of its rim.
        return stripped, MaskKind.STRIPPED
    count = np.count_nonzero(stripped)
    volume_ml = count * spacing.prod() / 1000
    rays = RayCaster.from_image(image, stripped & signal, spacing)
    has_bone_rim = volume_ml > MIN_LOOSE_ML and rays and rays.has_bone_rim(fill_value)
    if has_bone_rim or volume_ml > TYPICAL_BRAIN_ML[1]:
        brain = extract_brain(image, stripped, spacing)
        if isinstance(brain, ExtractionFailure):
            return (brain, MaskKind.LOOSE) if has_bone_rim else (stripped, MaskKind.STRIPPED)
        if np.count_nonzero(brain & stripped) < TIGHT_FRACTION * count:
            return _classify_extraction(brain, stripped, spacing)
    return stripped, MaskKind.STRIPPED


def _classify_extraction(
    brain: np.ndarray, signal: np.ndarray, spacing: np.ndarray
) -> tuple[np.ndarray, MaskKind]:
    """Only a whole head has a scalp, and `signal` far outside the brain."""
    strides = np.rint(EXTRACRANIAL_MM / 3 / spacing).clip(1).astype(int)
    inside, content = (background.subsample_volume(mask, strides) for mask in (brain, signal))
    extracranial = content & ~dilate_mask(inside, EXTRACRANIAL_MM / (strides * spacing).min())
    if extracranial.sum() > MIN_EXTRACRANIAL_FRACTION * inside.sum():
        return brain, MaskKind.HEAD
    return brain & close_mask(signal, 2), MaskKind.LOOSE


def estimate_spacing(shape: tuple[int, ...]) -> np.ndarray:
    """Assume isotropic voxels in a head's field of view, or thick slices if there are few."""
    size, counts = FIELD_OF_VIEW_MM / max(shape), np.array(shape)
    return np.where((counts > 1) & (counts < MIN_STACK_MM / size), THICK_STACK_MM / counts, size)
