"""`*_batch.json`: the state of one scan's job, which persists between runs."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..errors import InputError
from ..result.layout import LABELS, LESIONS, RECORD
from ..result.record import FORMAT_VERSION, Record, read_record
from ..result.saved_result import StatCache

JOB_STATE = "_batch.json"
# The keys are the stored format. They stay when fields are renamed.
_FIELD_BY_KEY = {
    "format_version": "format_version",
    "wanted": "expected_fingerprint",
    "made": "result_fingerprint",
    "failure": "failure",
    "review": "review",
    "reviewed": "accepted_digest",
    "record": "record_digest",
    "by_hand": "is_manual",
    "writing": "is_writing",
    "extras": "extras",
    "digests": "digests",
    "sizes": "sizes",
    "seen": "stat_cache",
}


@dataclass(frozen=True)
class JobState:
    format_version: int = FORMAT_VERSION
    expected_fingerprint: str = ""  # Of the last run's inputs and settings.
    result_fingerprint: str = ""  # Of those that produced the saved result.
    failure: str = ""
    review: str = ""
    accepted_digest: str = ""  # `get_labels_digest` at the time of acceptance.
    record_digest: str = ""  # `hash_record` of the result that the fields below describe.
    is_manual: bool = False  # A person produced that result.
    is_writing: bool = False  # The batch is saving a result that it fitted, or crashed doing so.
    extras: list[str] = field(default_factory=list)  # Suffixes of outputs that the record omits.
    digests: dict[str, str] = field(default_factory=dict)  # These three are `SavedResult`'s.
    sizes: dict[str, int] = field(default_factory=dict)
    stat_cache: StatCache = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.review not in ("", "accepted", "rejected"):
            raise ValueError(f'review must be "accepted" or "rejected", not {self.review!r}')

    def serialize(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _FIELD_BY_KEY.items()}

    @classmethod
    def deserialize(cls, stored: dict[str, Any]) -> Self:
        return cls(**{_FIELD_BY_KEY[key]: value for key, value in stored.items()})


def read_job_state(path: Path) -> JobState:
    """The default if there is no file. An unreadable file may hold a review, so it is an error."""
    record_path = path.with_name(path.name.removesuffix(JOB_STATE) + RECORD)
    try:
        stored = json.loads(path.read_bytes())
        if "format_version" not in stored:
            return _migrate_format_1(stored, record_path)
        if stored["format_version"] <= FORMAT_VERSION:
            return JobState.deserialize(stored)
    except (FileNotFoundError, NotADirectoryError):
        return JobState()
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read ({error}), and it holds that scan's review. Restore it, or "
            f"delete it and {record_path.name} to segment the scan again.",
            "damaged",
        ) from error
    raise InputError(f"{path}: saved by a newer napari-tsem. Upgrade to open it.", "newer")


def hash_record(record: Record) -> str:
    """Independent of the JSON's formatting. Job states store it, so its input must not change."""
    values = [record.get(key) for key in ("digests", "settings", "voxels", "edits", "seconds")]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def get_labels_digest(record: Record) -> str:
    """Covers the images that a reviewer checks. An acceptance is valid while it is unchanged."""
    return "".join(record["digests"].get(suffix, "") for suffix in (LABELS, LESIONS))


def _migrate_format_1(stored: dict[str, Any], record_path: Path) -> JobState:
    state = JobState.deserialize(stored | {"format_version": 1})
    with suppress(OSError, InputError):
        if record_path.stat().st_size == state.sizes.get(RECORD):
            record = read_record(record_path)
            extras = sorted(state.sizes.keys() - {RECORD, *record["outputs"]})
            return replace(state, record_digest=hash_record(record), extras=extras)
    return replace(state, is_writing=not state.sizes)
