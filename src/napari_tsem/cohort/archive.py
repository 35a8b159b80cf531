"""Moving a failed scan's stale result to a numbered backup directory, and restoring it.

Files are renamed, never copied, so archiving needs almost no disk space. Callers hold the scan's
lock. The record moves last in both directions, so that an interrupted move can be repeated.
"""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

from ..errors import InputError
from ..io.write import save_text
from ..result.layout import LABELS, RECORD, REGIONS, REPORT, STATE, VOLUMES
from .failures import EditConflictError
from .job_state import JOB_STATE, read_job_state
from .scan_files import Inspection, ScanFiles

# On every file too, so that recursive globs miss them. .bidsignore lists it.
BACKUP_SUFFIX = ".bak"
_VOLUME_TABLES = (VOLUMES, "_regions.tsv")


def archive_stale_result(files: ScanFiles, error: BaseException) -> Path | None:
    """Returns the archive directory, or None if no file was moved."""
    suffixes = _select_stale_suffixes(files.inspect(), error)
    paths = [path for path in map(files.get_path, suffixes) if path.exists()]
    if not paths:
        return None
    directory = find_archive(files)
    if directory is None or any(get_backup_path(directory, path).exists() for path in paths):
        candidates = (files.get_path(f"_stale-{index}{BACKUP_SUFFIX}") for index in count(1))
        directory = next(path for path in candidates if not path.exists())
    state_path = files.get_path(JOB_STATE)  # Its copy identifies the result, and keeps its review.
    save_text(get_backup_path(directory, state_path), state_path.read_text("utf-8"))
    _move_files((path, get_backup_path(directory, path)) for path in paths)
    return directory


def restore_archived_result(files: ScanFiles) -> None:
    """Reverses `archive_stale_result`, unless that would replace a file."""
    if (directory := find_archive(files)) is None:
        return
    state_backup = get_backup_path(directory, files.get_path(JOB_STATE))
    backups = set(directory.glob(f"{files.name}_*{BACKUP_SUFFIX}")) - {state_backup}
    targets = {backup: files.directory / backup.stem for backup in backups}
    if any(target.exists() for target in targets.values()):
        return
    _move_files(sorted(targets.items(), key=lambda move: move[1] == files.get_path(RECORD)))
    state_backup.unlink()
    if not any(directory.iterdir()):
        directory.rmdir()


def find_archive(files: ScanFiles) -> Path | None:
    """The archive of the scan's most recently saved result, if there is one."""
    record_digest = files.read_state().record_digest
    for directory in sorted(files.directory.glob(f"{files.name}_stale-*{BACKUP_SUFFIX}")):
        state_backup = get_backup_path(directory, files.get_path(JOB_STATE))
        if record_digest and read_job_state(state_backup).record_digest == record_digest:
            return directory
    return None


def get_backup_path(directory: Path, path: Path) -> Path:
    return directory / (path.name + BACKUP_SUFFIX)


def _select_stale_suffixes(inspection: Inspection, error: BaseException) -> list[str]:
    """Never selects by prefix, which would match other scans' files and the user's."""
    if inspection.is_corrected and not inspection.edited:
        return []
    if inspection.edited or isinstance(error, EditConflictError):
        # The error asks the user to resolve an edit in place. With the images archived, the next
        # run would segment again and silently drop the edit from the study's tables.
        return list(_VOLUME_TABLES)
    # The job state and the fixed suffixes cover a result whose record is deleted or damaged.
    suffixes = {LABELS, REGIONS, STATE, REPORT, *_VOLUME_TABLES, *inspection.state.extras}
    suffixes.update(inspection.record["outputs"] if inspection.record else ())
    # An image, its sidecar and its lookup table share a stem.
    stems = {suffix.partition(".")[0] for suffix in suffixes}
    suffixes |= {stem + extension for stem in stems for extension in (".nii.gz", ".json", ".tsv")}
    return [*sorted(suffixes - {RECORD}), RECORD]


def _move_files(moves: Iterable[tuple[Path, Path]]) -> None:
    for source, target in moves:
        try:
            source.rename(target)
        except OSError as error:
            raise InputError(
                f"Cannot move {source} to {target}: {error.strerror}. Close any program that has "
                "it open, check the permissions, and run again.",
                "cannot-write",
            ) from error
