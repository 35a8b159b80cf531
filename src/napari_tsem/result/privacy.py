"""Keeps faces out of saved images and pictures when a result's mask is not a brain.

Labels and masks show a face as well as a scan does, so the whole result is cut back.
"""

from dataclasses import replace

import numpy as np

from ..masking.face import can_include_face, find_interior
from ..masking.kind import MaskKind
from ..notices import Notice
from ..tissues import TISSUES
from .base import BaseResult, ResultT
from .measures import AbnormalTissue
from .painting import painted

FACE_SAVED = Notice(
    "face",
    "With no mask, saved images and pictures keep any face that the scan shows. "
    "Do not share them unless the scan is defaced.",
)
FACE_REMOVED = Notice(
    "defaced",
    "The mask may include the face, so saved images, tables and pictures cover only the innermost "
    'part of it. Give a brain mask, or mask="none" to save every voxel.',
)


def list_face_notices(result: BaseResult) -> list[Notice]:
    if result.mask_kind is MaskKind.NONE:
        return [FACE_SAVED]
    return [FACE_REMOVED] if needs_defacing(result) else []


def needs_defacing(result: BaseResult) -> bool:
    if result.mask_kind is MaskKind.NONE or _is_verified_brain(result):
        return False
    mask = result.brain.reshape(result.grid.shape)
    return can_include_face(_get_reference(result), mask, result.grid)


def deface_result(result: ResultT) -> ResultT:
    """The part of `result` that may be saved or drawn. For a brain, that is `result` itself."""
    if not needs_defacing(result):
        return result
    grid = result.grid
    labels = result.labels.reshape(grid.shape)
    interior = find_interior(_get_reference(result), labels > 0, grid)
    correction = result.correction

    def correct_interior(channel: str, is_scan: bool) -> np.ndarray:
        assert correction is not None
        return np.where(interior, correction(channel, is_scan), np.float32(not is_scan))

    cropped = painted(result, labels * interior)
    return replace(
        cropped,
        measures=tuple(each for each in cropped.measures if not isinstance(each, AbnormalTissue)),
        edits=result.edits,
        notices=tuple(dict.fromkeys([*result.notices, FACE_REMOVED])),
        correction=correction and correct_interior,
        excluded=None,
        strokes=None if result.strokes is None else result.strokes * interior,
    )


def _is_verified_brain(result: BaseResult) -> bool:
    """Only the fit's own tissue names count, and only where it could check the mask's volume."""
    sought_tissues = result.settings.classes == len(TISSUES) and result.mask_kind.is_brain
    is_unnamed = any(notice.code == "unnamed" for notice in result.notices)
    is_named = sought_tissues and not is_unnamed and result.grid.has_spacing
    return is_named or result.tissue_maps is not None or result.mask_kind.is_extracted


def _get_reference(result: BaseResult) -> np.ndarray:
    """The reference scan or, for a result without it, its mask."""
    if result.inputs is None:
        return result.brain.reshape(result.grid.shape).astype(np.float32)
    return result.inputs.reference_image
