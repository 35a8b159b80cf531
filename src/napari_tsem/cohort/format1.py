"""Migrating a study that release 0.1.0 created, so that its results and reviews stay valid."""

from itertools import product
from pathlib import Path

from ..io.read import SUFFIXES, list_source_files
from ..result.layout import RECORD
from ..result.record import FORMAT_VERSION, Record, compute_digest
from ..result.saved_result import SavedResult
from ..settings import Settings
from .case import Case
from .dataset import read_release
from .scan_files import ScanFiles, list_scan_files

RELEASE = "0.1.0"


def is_legacy_without_anatomy(output_directory: Path) -> bool:
    """That release implied `anatomy=False`. True unless a later run has enabled it."""
    if read_release(output_directory) != RELEASE:
        return False
    records = (files.inspect().record for files in list_scan_files(output_directory))
    return not any(record and record["settings"]["anatomy"] for record in records)


def migrate_job_state(files: ScanFiles, case: Case, root: Path) -> None:
    """Stores the current format's fingerprint and file digests. The caller holds the lock."""
    inspection = files.inspect()
    migrated, record, digests = inspection.state.result_fingerprint, inspection.record, {}
    if record is not None and record["format_version"] == 1:
        migrated = _migrate_fingerprint(migrated, case, root, record)
        edited = SavedResult(files.get_path(RECORD), record).find_format_1_edits()
        for suffix in set(record["outputs"]) - inspection.missing - inspection.modified:
            # No file has the digest "edited", so the next inspection reports it as modified.
            path = files.get_path(suffix)
            digests[suffix] = "edited" if suffix in edited else compute_digest(path)
    files.update_state(format_version=FORMAT_VERSION, result_fingerprint=migrated, digests=digests)


def _migrate_fingerprint(fingerprint: str, case: Case, root: Path, record: Record) -> str:
    """The current fingerprint, if `fingerprint` is format 1's for the unchanged inputs."""
    settings = Settings.from_record(record["settings"]).to_record()
    old_settings = {key: value for key, value in record["settings"].items() if key != "anatomy"}
    for mask, list_files in product(("auto", "none"), (list_source_files, _list_legacy_files)):
        if case.compute_fingerprint(root, (old_settings, mask, RELEASE), list_files) == fingerprint:
            return case.compute_fingerprint(root, (settings, mask))
    return fingerprint


def _list_legacy_files(path: Path) -> list[Path]:
    """Format 1 identified a DICOM series by every file in its directory."""
    if path.is_file() and path.name.lower().endswith(SUFFIXES):
        return list_source_files(path)
    return list((path if path.is_dir() else path.parent).iterdir())
