"""One scan's task: deciding whether it must be segmented, and segmenting it."""

import gc
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.progress import finish
from ..core.threads import map_parallel
from ..errors import InputError
from ..inputs import compute_fingerprint, read_channels
from ..io.nifti import load_image
from ..io.read import Scan, read_scan
from ..pipeline import fit_inputs, prepare_inputs
from ..result.layout import EDITED_MASK, RECORD
from ..result.record import compute_digest, read_record
from ..settings import CONTRASTS, Settings
from .archive import BACKUP_SUFFIX, find_archive, get_backup_path, restore_archived_result
from .case import MASK_ROLES, Case
from .dataset import list_staging_directories
from .edits import has_new_edits, import_edits
from .failures import ScanFileError
from .format1 import migrate_job_state
from .scan_files import USER_MASK, Inspection, ScanFiles

# A worker's peak memory: its libraries, per voxel of the reference, and per voxel of each channel.
PROCESS_BYTES, VOXEL_BYTES, CHANNEL_VOXEL_BYTES = 500e6, 22, 12
DEFAULT_VOXEL_COUNT = 256**3  # For a scan whose shape cannot be read quickly.
_ADVICE = "Nothing was replaced. To discard its edits and segment it again, delete its _dseg.json."


@dataclass(frozen=True)
class Task:
    case: Case
    files: ScanFiles
    settings: Settings
    mask: str
    fingerprint: str

    @cached_property
    def memory_bytes(self) -> float:
        """An estimate of the peak."""
        sizes = [_count_voxels(path) for path in self.case.channels.values()] or [0]
        channel_bytes = CHANNEL_VOXEL_BYTES * len(sizes) * max(sizes)
        return PROCESS_BYTES + VOXEL_BYTES * sizes[0] + channel_bytes


def plan_task(
    case: Case, files: ScanFiles, root: Path, settings: Settings, mask: str
) -> Task | None:
    """Imports external edits, and stores the expected fingerprint. None if the result is valid."""
    inspection, user_mask = _sync_job_state(case, files, root), files.get_path(USER_MASK)
    parameters = settings.to_record(), compute_digest(user_mask) if user_mask.exists() else mask
    fingerprint = case.compute_fingerprint(root, parameters)
    is_incomplete = inspection.record is None or inspection.missing
    if inspection.state.result_fingerprint == fingerprint and is_incomplete:
        with files.lock():  # After a transient failure, an archived result is valid again.
            restore_archived_result(files)
        inspection = _sync_job_state(case, files, root)
    state, cache = inspection.state, inspection.stat_cache
    is_stored = state.expected_fingerprint == fingerprint and state.stat_cache == cache
    if not is_stored or state.failure or list_staging_directories(files.directory):
        with files.lock():  # It also removes staging directories.
            files.update_state(expected_fingerprint=fingerprint, failure="", stat_cache=cache)
    has_extras = all(files.get_path(suffix).exists() for suffix in state.extras)
    is_complete = inspection.is_tracked and not inspection.missing and has_extras
    if inspection.is_corrected or (is_complete and state.result_fingerprint == fingerprint):
        return None
    return Task(case, files, settings, mask, fingerprint)


def _sync_job_state(case: Case, files: ScanFiles, root: Path) -> Inspection:
    inspection = files.inspect()
    if inspection.state.format_version > 1 and not has_new_edits(inspection):
        return inspection
    with files.lock():  # Another process may have done this meanwhile, so check again.
        if files.read_state().format_version == 1:
            migrate_job_state(files, case, root)
        try:
            if has_new_edits(inspection := files.inspect()):
                import_edits(files, inspection, next(iter(case.channels.values()), None))
        except InputError as error:
            raise ScanFileError.from_error(error, "Its saved result", _ADVICE) from None
    return files.inspect()


def run_task(task: Task) -> None:
    """Runs in a worker. It depends only on files, so it may be repeated or run on any machine."""
    gc.collect(1)  # Workers seldom collect, and the last scan's cycles may hold its images.
    case, files, settings = task.case, task.files, task.settings
    if case.error:
        raise InputError(case.error)
    scans = _read_scans(case, files.get_path(USER_MASK))
    if files.get_path(USER_MASK).exists():
        _check_reference_unchanged(files, scans)
    mask, exclude = scans.pop("mask", task.mask), scans.pop("exclude", None)
    abnormal = scans.pop("abnormal", "auto")
    inputs = finish(prepare_inputs(scans, mask, exclude, align=settings.align, abnormal=abnormal))
    result = finish(fit_inputs(replace(inputs, notices=(*case.notices, *inputs.notices)), settings))
    with files.lock():
        if not files.inspect().is_corrected:  # A reviewer may be working while the batch runs.
            files.save(result, task.fingerprint)


def _read_scans(case: Case, user_mask: Path) -> dict[str, Scan]:
    """Gives them their public names, so that no later message or record can hold a private one."""
    paths, names = dict(case.files), case.public_names
    if user_mask.exists():
        paths["mask"], names["mask"] = user_mask, EDITED_MASK

    def read_role(role: str) -> dict[str, Scan]:
        try:
            path = paths[role]
            scans = {role: read_scan(path)} if role in MASK_ROLES else read_channels({role: path})
        except InputError as error:
            raise ScanFileError.from_error(error, names[role]) from None
        channels = (c for c in scans if c == role or c not in (*paths, *case.excluded_contrasts))
        return {channel: replace(scans[channel], name=names[role]) for channel in channels}

    scans = {role: scan for group in map_parallel(read_role, paths) for role, scan in group.items()}
    return {role: scans[role] for role in (*CONTRASTS, *scans) if role in scans}


def _check_reference_unchanged(files: ScanFiles, scans: dict[str, Scan]) -> None:
    """An edited mask is valid only for the scan that it was drawn on."""
    record = files.inspect().record
    if record is None and (archive_directory := find_archive(files)):
        with suppress(InputError):  # Deleting the record disables this check.
            record = read_record(get_backup_path(archive_directory, files.get_path(RECORD)))
    fingerprints = record.get("fingerprints", {}) if record else {}
    role, scan = next(iter(scans.items()))
    if role in fingerprints and fingerprints[role] != compute_fingerprint(scan):
        raise InputError(
            f"Its scan was replaced after its mask was edited. Delete {files.name}{USER_MASK} to "
            f"extract the brain again, or {files.name}{RECORD}{BACKUP_SUFFIX} in the latest "
            f"{files.name}_stale-*{BACKUP_SUFFIX} directory to use that mask regardless."
        )


def _count_voxels(path: Path) -> int:
    with suppress(Exception):  # The worker reports any error in the file.
        image: Any = load_image(path)
        return math.prod(int(size) for size in image.shape[:3])
    return DEFAULT_VOXEL_COUNT
