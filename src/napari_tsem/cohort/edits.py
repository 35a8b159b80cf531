"""Importing the edits that other programs made to a scan's files."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..inputs import Inputs, compute_fingerprint
from ..io.read import read_saved_image, read_scan
from ..io.write import write_files
from ..report.pages import save_report
from ..result.layout import MASK, RECORD, REPORT, STATE
from ..result.loading import NO_STATE, load
from ..result.record import compute_digest
from ..result.saved_result import SavedResult
from ..result.segmentation import Segmentation
from .job_state import hash_record
from .scan_files import USER_MASK, Inspection, ScanFiles


def has_new_edits(inspection: Inspection) -> bool:
    """Also true of a correction that lacks files, or that is untracked."""
    is_intact = inspection.is_tracked and not inspection.missing
    return bool(inspection.edited) or (inspection.is_corrected and not is_intact)


def import_edits(files: ScanFiles, inspection: Inspection, reference: Path | None) -> None:
    """Edited labels become the scan's correction, and an edited mask its `USER_MASK`.

    The caller holds the lock. Edits that cannot be imported raise `InputError`, and change no file.
    """
    record_path, record, state = files.get_path(RECORD), inspection.record, inspection.state
    result = load(record_path)
    if record is None:
        raise InputError(f"{record_path} lacks required keys.", "damaged")
    # Format 1 has no digests, by which `load` would have detected this.
    if not record["digests"] and any("_probseg" in suffix for suffix in inspection.modified):
        raise InputError(f"{files.get_path('_*_probseg.nii.gz')} was modified.", "changed")
    if NO_STATE in result.notices:
        raise InputError(f"State file not found: {files.get_path(STATE)}.", "missing")

    has_edited_labels = list(result.edits) != record["edits"]
    if MASK in inspection.modified and SavedResult(record_path, record).has_other_mask(result):
        if has_edited_labels or inspection.is_corrected:
            raise InputError(
                f"Both its labels and {files.name}{MASK} were edited, and they disagree. Move the "
                f"mask away to keep the labels, or rename it to {files.name}{USER_MASK} and delete "
                f"{files.name}{RECORD} to segment again with it."
            )
        copy_mask = partial(shutil.copyfile, files.get_path(MASK))
        write_files(files.directory, {files.name + USER_MASK: copy_mask}, overwrite=True)
        files.update_state(result_fingerprint="")
    elif has_edited_labels or (inspection.is_corrected and inspection.missing):
        files.save(as_correction(result, files, reference), applied=inspection.edited)
        return
    elif inspection.is_corrected and not inspection.is_tracked:
        save_report(_with_scans(result, files, reference), files.get_path(REPORT), overwrite=True)
    # The remaining files were rewritten with the same voxels, or were copied to `USER_MASK`.
    digests = {suffix: compute_digest(files.get_path(suffix)) for suffix in inspection.edited}
    files.update_state(
        record_digest=hash_record(record),
        is_manual=inspection.is_corrected,
        digests=(state.digests if inspection.is_tracked else {}) | digests,
        sizes=state.sizes if inspection.is_tracked else {},
    )


def as_correction(result: Segmentation, files: ScanFiles, reference: Path | None) -> Segmentation:
    """`result` marked as edited, and with scans for its report."""
    return replace(_with_scans(result, files, reference), edits=result.edits or ("replaced",))


def _with_scans(result: Segmentation, files: ScanFiles, reference: Path | None) -> Segmentation:
    """Uses the saved brain images, but prefers the unmasked reference, which shows missed brain."""
    if result.inputs is not None and not result.inputs.is_masked:
        return result
    images = {
        c: read_saved_image(p).data for c, p in files.find_brain_images(result.channels).items()
    }
    role, is_masked = result.channels[0], True
    if reference is not None:
        with suppress(InputError):  # It may have been moved since.
            scan = read_scan(reference, role=role)
            is_same_scan = compute_fingerprint(scan) == result.fingerprints.get(role)
            if is_same_scan and np.allclose(scan.grid.affine, result.grid.affine):
                images[role], is_masked = scan.data, False
    if images.keys() != set(result.channels):
        return result
    images = {channel: images[channel] for channel in result.channels}
    brain, mask = (image.reshape(result.grid.shape) for image in (result.brain, result.mask))
    inputs = Inputs(images, result.grid, brain, mask, result.mask_kind, is_masked=is_masked)
    return replace(result, inputs=inputs)
