"""A saved result's record, `*_dseg.json`: finding it, and reading it as the current format."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..notices import Notice
from ..tissues import TISSUES
from .layout import RECORD, REGIONS_SIDECAR

FORMAT_VERSION = 3
Record = dict[str, Any]

# Format 1 stored a notice's text without its code.
_CODE_BY_PHRASE = {
    "and was aligned.": "aligned",
    "no value": "missing-values",
    "No head or brain was found": "no-brain",
    "not named as tissues": "unnamed",
    "does not have that contrast": "wrong-contrast",
    "had not settled": "unsettled",
    "ended with no voxels": "empty-class",
    "matched equally": "tied-scans",
    "has no voxel size": "no-voxel-size",
    "Voxels are assumed": "assumed-size",
}


def list_records(directory: Path) -> list[Path]:
    """Skips the `._` AppleDouble files that macOS writes on other file systems."""
    paths = (path for path in directory.glob("*" + RECORD) if not path.name.startswith("._"))
    return sorted(path for path in paths if not path.name.endswith(REGIONS_SIDECAR))


def get_prefix(record_path: Path) -> str:
    return record_path.name.removesuffix(RECORD)


def find_record(path: str | os.PathLike[str]) -> Path:
    """The record of the one result in a directory, or of the result that a file belongs to."""
    path = Path(path).expanduser()
    if path.is_dir():
        records = list_records(path)
    elif path.name.endswith(REGIONS_SIDECAR):
        records = [path.with_name(path.name.removesuffix(REGIONS_SIDECAR) + RECORD)]
    elif path.suffix.lower() == ".json":
        records = [path]
    else:
        candidates = (r for r in list_records(path.parent) if path.name.startswith(get_prefix(r)))
        records = [record for record in candidates if path.name in list_saved_files(record)]
    if len(records) != 1:
        names = ", ".join(record.name for record in records) or "none"
        message = f"{path}: one saved result is needed (found: {names}). Give its {RECORD}."
        raise InputError(message, "missing")
    return records[0]


def list_saved_files(record_path: Path) -> list[str]:
    """The names of the files that a record lists beside it. Empty if it cannot be read."""
    try:
        names = [get_prefix(record_path) + s for s in read_record(record_path)["outputs"]]
    except (InputError, KeyError, TypeError):
        return []
    return [name for name in names if Path(name).name == name]  # Callers may delete them.


def read_record(path: Path) -> Record:
    """Migrates any earlier format. `format_version` keeps the file's value."""
    try:
        record: Record = json.loads(path.read_bytes())
        if record["format_version"] == 1:
            record = _migrate_format_1(record)
        if record["format_version"] <= 2:
            record = _migrate_format_2(record)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: not the record of a napari-tsem result ({error}). Give a saved *{RECORD}.",
            "damaged",
        ) from error
    if is_newer:
        raise InputError(f"{path}: saved by a newer napari-tsem. Upgrade to open it.", "newer")
    return record


def parse_notices(record: Record) -> tuple[Notice, ...]:
    return tuple(map(Notice, record["notice_codes"], record["notices"]))


def compute_digest(path: Path) -> str:
    """The SHA-256 digest by which edits of a saved file are detected."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _migrate_format_2(record: Record) -> Record:
    has_lesions = record["anatomy"] and record["measures"]["lesion_ml"] is not None
    lesions = {"sensitivity": record["anatomy"]["sensitivity"]} if has_lesions else None
    return record | {"lesions": lesions, "volumes": {}}


def _migrate_format_1(record: Record) -> Record:
    codes = [
        next((code for phrase, code in _CODE_BY_PHRASE.items() if phrase in text), "other")
        for text in record["notices"]
    ]
    return record | {
        "settings": record["settings"] | {"anatomy": False},
        "tissues": [name if name in TISSUES else None for name in record["names"]],
        "notice_codes": codes,
        "fingerprints": {},
        "digests": {},
        "measures": None,
        "anatomy": None,
    }
