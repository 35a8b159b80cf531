"""Loading a saved result, and applying the edits that other programs have made to it."""

import os
import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from zipfile import BadZipFile

import numpy as np

from ..core.packing import Packing
from ..core.threads import map_parallel
from ..errors import InputError
from ..io.grid import Grid
from ..io.read import Scan, read_saved_image
from ..masking.kind import MaskKind
from ..notices import Notice
from ..settings import Settings
from ..tissues import Class
from .base import Maps
from .layout import (
    ABNORMAL,
    LABELS,
    LESIONS,
    MASK,
    REGIONS,
    STATE,
    get_scan_suffix,
    list_fraction_suffixes,
)
from .measures import AbnormalTissue, Volumes
from .painting import is_label_image, painted, painted_lesions
from .record import find_record, get_prefix, parse_notices, read_record
from .saved_result import SavedResult
from .segmentation import Segmentation
from .state import hash_fractions, read_state, restore_packing, restore_state

RARE_LABEL_FRACTION = 0.3  # A fit rarely labels a voxel as a class with a smaller fraction of it.
MIN_LABEL_FRACTION = 0.01  # It never does below this fraction.
EXTERNAL_EDIT = "painted in another program"
MASK_EDITED = Notice(
    "edited-elsewhere",
    "The saved mask was edited after this fit. To use it, segment again with it as the mask.",
)
REGIONS_EDITED = Notice(
    "edited-elsewhere",
    "The saved image of regions was edited. These are the regions as they were fitted.",
)
ABNORMAL_EDITED = Notice(
    "edited-elsewhere",
    "The saved mask of abnormal tissue was edited after this fit. To use it, segment again with "
    "it as `abnormal` (--abnormal).",
)
NO_STATE = Notice(
    "no-state", f"The regions cannot be opened, because the result's *{STATE} is missing."
)


def load(path: str | os.PathLike[str]) -> Segmentation:
    """Open a saved result, of this release or any earlier one.

    Labels or lesions that were painted in another program since are applied, as painting in the
    viewer is.

    Parameters
    ----------
    path : str or path-like
        The result's directory, or any of its files.

    Returns
    -------
    Segmentation
        Without its scans.

    Raises
    ------
    InputError
        If `path` does not identify exactly one result, or its files are missing or damaged.
    """
    record_path = find_record(path)
    saved = SavedResult(record_path, read_record(record_path))
    try:
        suffixes = list_fraction_suffixes(saved.record["names"])
        fraction_scans = map_parallel(read_saved_image, map(saved.get_path, suffixes))
        grid = fraction_scans[0].grid.with_record(saved.record["geometry"])
        if saved.has_file(STATE):
            return _apply_external_edits(saved, _load_from_state(saved, fraction_scans, grid))
        return _load_from_images(saved, fraction_scans, grid)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OSError, EOFError, BadZipFile, zlib.error) as error:
        message = f"{record_path}: the result is damaged ({error}). Segment the scan again."
        raise InputError(message, "damaged") from error


def _load_from_state(saved: SavedResult, fraction_scans: list[Scan], grid: Grid) -> Segmentation:
    """The result exactly as it was saved."""
    state = read_state(saved.get_path(STATE))
    packing = restore_packing(state, grid.shape)
    fractions = np.array(map_parallel(lambda scan: packing.pack(scan.data), fraction_scans))
    if hash_fractions(fractions) != state["fractions_digest"]:
        raise InputError(
            f"{get_prefix(saved.record_path)}: a *_probseg.nii.gz was changed by another program, "
            "so it contradicts the labels. Restore it, or segment again. To edit a result, paint "
            f"its *{LABELS}.",
            "changed",
        )
    maps = Maps(packing, state["labels"], fractions, fractions)
    return restore_state(_build_result(saved, maps, grid), state, saved.record)


def _apply_external_edits(saved: SavedResult, result: Segmentation) -> Segmentation:
    def read_image(suffix: str) -> np.ndarray:
        return result.grid.to_input_shape(saved.read_labels(suffix, result.grid))

    editable = set(filter(saved.has_file, (LABELS, LESIONS, MASK, REGIONS, ABNORMAL)))
    if unhashed := editable - saved.record["digests"].keys():
        raise KeyError(min(unhashed))
    modified, edited = set(filter(saved.is_modified, editable)), result
    if LABELS in modified:
        edited = painted(result, _read_class_labels(saved, result.grid))
    if LESIONS in modified:
        lesions = read_image(LESIONS) > 0
        # Only its differences apply, since the labels may have been painted as well.
        lesions = np.where(lesions != result.lesions, lesions, np.asarray(edited.lesions))
        edited = painted_lesions(edited, lesions)
    edits = result.edits if edited is result else (*result.edits, EXTERNAL_EDIT)
    notices = list(edited.notices)
    if MASK in modified and saved.has_other_mask(result):
        notices.append(MASK_EDITED)
    if REGIONS in modified and np.any(read_image(REGIONS) != result.regions):
        notices.append(REGIONS_EDITED)
    if ABNORMAL in modified and np.any((read_image(ABNORMAL) > 0) != result.abnormal):
        notices.append(ABNORMAL_EDITED)
    return replace(edited, edits=edits, notices=tuple(notices))


def _load_from_images(saved: SavedResult, fraction_scans: list[Scan], grid: Grid) -> Segmentation:
    """With no state file, as in format 1, edits show only where labels contradict fractions."""
    image = _read_class_labels(saved, grid)
    packing = Packing.from_mask(image > 0, image)
    labels = packing.pack(image)
    fractions = np.array([packing.pack(scan.data) for scan in fraction_scans])
    label_fractions = fractions[labels - 1, np.arange(len(labels))]
    is_edited = label_fractions.min() < MIN_LABEL_FRACTION or saved.has_other_counts(labels)
    if is_edited:
        changed = label_fractions < RARE_LABEL_FRACTION
        fractions[:, changed] = np.eye(len(fractions))[:, labels[changed] - 1]
    result = _build_result(saved, Maps(packing, labels, fractions, fractions), grid)
    if is_edited:
        result = replace(result, edits=(*result.edits, EXTERNAL_EDIT))
    if saved.has_file(ABNORMAL):
        abnormal = AbnormalTissue.from_mask(saved.read_labels(ABNORMAL, grid) > 0)
        result = replace(result, measures=(abnormal, *result.measures))
    has_exclusions = "exclude" in saved.record["inputs"] or np.any(result.abnormal)
    if has_exclusions and saved.get_path(MASK).exists():
        fitted = np.logical_or.reduce([scan.data > 0 for scan in fraction_scans])
        result = replace(result, excluded=(saved.read_labels(MASK, grid) > 0) & ~fitted)
    if saved.record["anatomy"]:
        result = replace(result, notices=(*result.notices, NO_STATE))
    return result


def _read_class_labels(saved: SavedResult, grid: Grid) -> np.ndarray:
    labels, max_label = saved.read_labels(LABELS, grid), len(saved.record["names"])
    if not is_label_image(labels, max_label):
        raise InputError(
            f"{saved.get_path(LABELS).name}: its labels ({labels.min():g} to {labels.max():g}) are "
            f"not those of its record. Paint only with 0 to {max_label}, or segment again.",
            "other-labels",
        )
    return labels.astype(np.uint8)


def _create_correction_reader(saved: SavedResult) -> Callable[[str, bool], np.ndarray] | None:
    """None if the bias files were not saved, or were deleted to save space."""

    def read_correction(channel: str, is_scan: bool) -> np.ndarray:
        if read_record(saved.record_path)["fingerprints"] != saved.record["fingerprints"]:
            message = "another scan's result has replaced the one that was loaded. Open it again."
            raise InputError(f"{saved.record_path}: {message}", "changed")
        suffix = get_scan_suffix(channel, "biascorrected" if is_scan else "biasfield")
        return read_saved_image(saved.get_path(suffix)).data

    pairs = product(saved.record["channels"], ("biasfield", "biascorrected"))
    return read_correction if all(saved.has_file(get_scan_suffix(*p)) for p in pairs) else None


def _build_result(saved: SavedResult, maps: Maps, grid: Grid) -> Segmentation:
    record = saved.record
    return Segmentation(
        maps=maps,
        grid=grid,
        classes=tuple(map(Class, record["names"], record["colors"], record["tissues"])),
        channels=tuple(record["channels"]),
        means=np.array(record["means"]),
        covariances=np.array(record["covariances"]),
        converged=record["converged"],
        settings=Settings.from_record(record["settings"]),
        files=record["inputs"],
        fingerprints=record["fingerprints"],
        file_sizes=record.get("input_bytes", {}),
        has_posteriors=False,
        measures=(Volumes(),),
        saved_as=get_prefix(saved.record_path),
        mask_kind=MaskKind(record["mask"]),
        notices=parse_notices(record),
        edits=tuple(record["edits"]),
        quality=record["quality"],
        history=tuple(record["history"]),
        seconds=record["seconds"],
        correction=_create_correction_reader(saved),
        bias_offsets=record.get("bias_offsets", {}),
        made_by=record["generated_by"],
    )
