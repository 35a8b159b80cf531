"""Manual edits of labels and lesions, which need no new fit."""

from dataclasses import replace

import numpy as np

from ..core.packing import Packing
from ..errors import InputError
from ..image.morphology import erode_mask
from ..tissues import TISSUES, WM
from .base import BaseResult, Maps, ResultT, TissueMaps
from .measures.abnormal import update_abnormal_notice
from .measures.lesions import NO_LESION, LesionMap


def painted(result: ResultT, labels: np.ndarray) -> ResultT:
    """Follow hand edits of the labels.

    A voxel whose label was changed is wholly its new class. The means stay as they were fitted.

    Parameters
    ----------
    result : Segmentation
    labels : ndarray of int, shaped like `result.labels`
        0 takes a voxel out of the mask, and a label outside the mask adds one to it.
        Abnormal tissue that is given a label is no longer abnormal.
    """
    labels = validate_labels(result, labels, len(result.names))
    if np.array_equal(labels, result.labels.reshape(labels.shape)):
        return result
    old, packing = result.maps, Packing.from_mask(labels > 0, labels)
    packed = packing.pack(labels)
    indices = packing.pack(_build_index_image(old.packing)) - 1  # Into the old maps; -1 if new.
    changed = np.flatnonzero((indices < 0) | (old.labels[indices] != packed))
    probabilities, fractions = old.probabilities.take(indices, 1), old.fractions.take(indices, 1)
    one_hot = np.eye(len(fractions))[:, packed[changed] - 1]
    probabilities[:, changed] = fractions[:, changed] = one_hot
    indices, tissues = _fill_from_nearest(packing, indices, old.packing), result.tissue_maps
    if tissues is not None:
        tissues = TissueMaps(tissues.labels[indices], tissues.fractions.take(indices, axis=1))
        for label, each in enumerate(result.classes, 1):
            if each.tissue:
                _set_tissue(tissues, changed[packed[changed] == label], TISSUES.index(each.tissue))
    result = replace(
        result,
        maps=Maps(packing, packed, probabilities, fractions),
        tissue_maps=tissues,
        measures=tuple(measure.take(indices) for measure in result.measures),
        edits=_append_edit(result.edits, "painted"),
    )
    return update_abnormal_notice(result)


def with_sensitivity(result: ResultT, sensitivity: int) -> ResultT:
    """Find fewer or more lesions, with no new fit. The tissues do not change.

    Parameters
    ----------
    result : Segmentation
        One with lesions, which need a FLAIR.
    sensitivity : int
        From 0 for the fewest lesions to 100 for the most.
    """
    lesions = _require_lesions(result)
    if sensitivity not in range(101):
        raise InputError(f"sensitivity must be a whole number from 0 to 100, not {sensitivity}.")
    return _replace_lesions(result, replace(lesions, sensitivity=int(sensitivity)))


def painted_lesions(result: ResultT, lesions: np.ndarray) -> ResultT:
    """Follow hand edits of the lesion mask. They hold at any sensitivity, and lesions are WM.

    Parameters
    ----------
    result : Segmentation
        One with lesions, which need a FLAIR.
    lesions : ndarray, shaped like `result.lesions`
        Above 0 in the lesions.
    """
    current = result.unpack(_require_lesions(result).find_voxels(result))
    if lesions.shape != current.shape:
        raise InputError(f"lesions must have shape {current.shape}, not {lesions.shape}.")
    added, erased = (lesions > 0) & ~current, current & ~(lesions > 0)
    if not (added.any() or erased.any()):
        return result
    wm_labels = [k for k, each in enumerate(result.classes, 1) if each.tissue == TISSUES[WM]]
    relabelled = added & ~np.isin(result.labels, wm_labels) & bool(wm_labels)
    edits = _append_edit(result.edits, "painted lesions")
    result = painted(
        result, np.where(relabelled, np.uint8(min(wm_labels, default=0)), result.labels)
    )
    lesion_map, packing = _require_lesions(result), result.maps.packing
    assert result.tissue_maps is not None
    added, thresholds = packing.pack(added), lesion_map.thresholds.copy()
    thresholds[added], thresholds[packing.pack(erased)] = 0, NO_LESION
    tissues = TissueMaps(result.tissue_maps.labels.copy(), result.tissue_maps.fractions.copy())
    _set_tissue(tissues, np.flatnonzero(added), WM)
    result = replace(result, tissue_maps=tissues, edits=edits)
    return _replace_lesions(result, replace(lesion_map, thresholds=thresholds))


def validate_labels(result: BaseResult, labels: np.ndarray, max_label: int) -> np.ndarray:
    if labels.shape not in (result.grid.shape, result.labels.shape):
        raise InputError(f"labels must have shape {result.labels.shape}, not {labels.shape}.")
    if not is_label_image(labels, max_label):
        raise InputError(
            f"The labels run from {labels.min()} to {labels.max()}. "
            f"Paint with 1 to {max_label}, in whole numbers."
        )
    return labels.reshape(result.grid.shape).astype(np.uint8, copy=False)


def is_label_image(image: np.ndarray, max_label: int) -> bool:
    """Whether it holds only whole numbers from 0 to `max_label`, and not only 0."""
    is_integral = image.dtype.kind != "f" or np.array_equal(image, np.rint(image))
    return bool(is_integral and image.min() >= 0 and 0 < image.max() <= max_label)


def _set_tissue(maps: TissueMaps, indices: np.ndarray, tissue: int) -> None:
    maps.labels[indices], maps.fractions[:, indices] = tissue + 1, np.eye(len(TISSUES))[:, [tissue]]


def _append_edit(edits: tuple[str, ...], edit: str) -> tuple[str, ...]:
    """Consecutive strokes are one edit."""
    return edits if edits[-1:] == (edit,) else (*edits, edit)


def _build_index_image(packing: Packing) -> np.ndarray:
    """On the grid: each voxel's index among the packed ones, from 1."""
    return packing.unpack(np.arange(1, np.count_nonzero(packing.mask) + 1, dtype=np.int32))


def _fill_from_nearest(packing: Packing, indices: np.ndarray, old: Packing) -> np.ndarray:
    """Voxels beyond the old mask, whose index is -1, take that of its nearest voxel."""
    if (indices >= 0).all():
        return indices
    from scipy.spatial import KDTree  # It is slow to import, and seldom needed.

    image = _build_index_image(old)
    boundary = np.argwhere((image > 0) & ~erode_mask(image > 0, 1))
    added = np.argwhere(packing.unpack(indices < 0))
    image[tuple(added.T)] = image[tuple(boundary[KDTree(boundary).query(added)[1]].T)]
    return packing.pack(image) - 1


def _require_lesions(result: BaseResult) -> LesionMap:
    if (lesions := result.get_measure(LesionMap)) is None:
        raise InputError("This result has no lesions. They need a FLAIR, and anatomy=True.")
    return lesions


def _replace_lesions(result: ResultT, lesions: LesionMap) -> ResultT:
    measures = (lesions if isinstance(each, LesionMap) else each for each in result.measures)
    return replace(result, measures=tuple(measures))
