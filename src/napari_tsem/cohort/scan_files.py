"""One scan's files in a batch's output directory. Files are identified by suffix."""

import shutil
from collections.abc import Collection, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.write import format_json, save_text
from ..report.pages import save_report
from ..result.layout import LABELS, LESIONS, MASK, RECORD, REPORT, get_result_path, get_scan_suffix
from ..result.privacy import deface_result
from ..result.record import FORMAT_VERSION, Record, read_record
from ..result.saved_result import SavedResult, StatCache
from ..result.segmentation import Segmentation
from .case import list_parent_names
from .dataset import lock_directory
from .extras import save_extras
from .failures import EditConflictError
from .job_state import JOB_STATE, JobState, hash_record, read_job_state

USER_MASK = "_desc-edited_mask.nii.gz"  # A manually edited mask, which is an input of later runs.
_REQUIRED_RECORD_KEYS = {  # The keys that a batch reads. A record that lacks any is damaged.
    *("generated_by", "inputs", "outputs", "digests", "settings", "mask", "geometry", "channels"),
    *("names", "tissues", "measures", "converged", "quality", "notices", "notice_codes", "edits"),
}


@dataclass(frozen=True)
class Inspection:
    """A scan's files, compared with its job state and its record."""

    state: JobState
    record: Record | None = None
    is_tracked: bool = False  # `state` describes this record, and not one that it replaced.
    is_corrected: bool = False  # A person produced this result, so no run may replace it.
    missing: Set[str] = frozenset()  # Absent or corrupt.
    modified: Set[str] = frozenset()  # Readable, but not as they were saved.
    stat_cache: StatCache = field(default_factory=dict)

    @property
    def edited(self) -> set[str]:
        """The modified files that affect the volumes."""
        return {s for s in self.modified if s in (LABELS, LESIONS, MASK) or "_probseg" in s}


@dataclass(frozen=True)
class ScanFiles:
    output_directory: Path
    name: str

    @cached_property
    def directory(self) -> Path:
        return self.output_directory.joinpath(*list_parent_names(self.name), "anat")

    def get_path(self, suffix: str) -> Path:
        return get_result_path(self.directory, self.name, suffix)

    def find_brain_images(self, channels: Collection[str]) -> dict[str, Path]:
        """Each channel's brain, on the result's grid: bias corrected if a field was fitted."""
        pairs = product(channels, ("masked", "biascorrected"))
        paths = ((c, self.get_path(get_scan_suffix(c, kind))) for c, kind in pairs)
        return {channel: path for channel, path in paths if path.exists()}

    def lock(self) -> AbstractContextManager[None]:
        """Must be held during every call that writes."""
        return lock_directory(self.output_directory, self.directory)

    def read_state(self) -> JobState:
        return read_job_state(self.get_path(JOB_STATE))

    def update_state(self, **changes: Any) -> None:
        state = replace(self.read_state(), **changes)
        save_text(self.get_path(JOB_STATE), format_json(state.serialize()))

    def inspect(self) -> Inspection:
        state, record_path = self.read_state(), self.get_path(RECORD)
        try:
            record = read_record(record_path)
        except InputError as error:
            # Deleting the record discards a correction, but damaging it must not.
            is_protected = error.code == "newer" or (state.is_manual and record_path.exists())
            return Inspection(state, is_corrected=is_protected)
        if not record.keys() >= _REQUIRED_RECORD_KEYS:
            return Inspection(state, is_corrected=state.is_manual)

        is_tracked = state.record_digest == hash_record(record)
        baseline = state if is_tracked else JobState()
        cache = {s: entry for s, entry in state.stat_cache.items() if s in record["outputs"]}
        saved = SavedResult(record_path, record, baseline.digests, baseline.sizes, cache)
        # An untracked result is a person's, unless the batch was interrupted while writing it.
        is_manual = state.is_manual if is_tracked else not state.is_writing
        is_corrected = is_manual or bool(record["edits"])
        return Inspection(state, record, is_tracked, is_corrected, *saved.find_changes(), cache)

    def save(
        self, result: Segmentation, fingerprint: str = "", applied: Collection[str] = ()
    ) -> None:
        """`applied` lists the edited files whose edits are in `result`. No other edit is lost."""
        previous, result = self.inspect(), deface_result(result)
        state = previous.state  # A correction has no fingerprint, and inherits one.
        fingerprint = fingerprint or state.result_fingerprint or state.expected_fingerprint
        for suffix in sorted(set(previous.modified).difference(applied)):
            if not suffix.endswith(".tsv"):
                raise EditConflictError(
                    f"{self.name}{suffix} was changed by another program, and would be replaced. "
                    "Move it to another directory, and try again."
                )
            shutil.copyfile(self.get_path(suffix), self.get_path(suffix + ".bak"))

        # After a crash from here on, the next run repeats a fit but keeps a correction.
        is_fit = not previous.is_corrected
        self.update_state(result_fingerprint="" if is_fit else fingerprint, is_writing=is_fit)
        result.save(self.directory, overwrite=True, prefix=self.name)
        paths = save_extras(result, self.directory, self.name)
        paths.append(save_report(result, self.get_path(REPORT), overwrite=True))
        extras = [path.name.removeprefix(self.name) for path in paths]
        for suffix in set(state.extras).difference(extras):
            self.get_path(suffix).unlink(missing_ok=True)
        self.update_state(
            format_version=FORMAT_VERSION,
            result_fingerprint=fingerprint,
            failure="",
            record_digest=hash_record(read_record(self.get_path(RECORD))),
            is_manual=bool(result.edits),
            is_writing=False,
            extras=extras,
            digests={},
            sizes={},
            stat_cache=self.inspect().stat_cache,
        )


def list_scan_files(root: Path) -> list[ScanFiles]:
    paths = [*root.glob(f"sub-*/anat/*{JOB_STATE}"), *root.glob(f"sub-*/ses-*/anat/*{JOB_STATE}")]
    names = {path.name.removesuffix(JOB_STATE) for path in paths}
    return [ScanFiles(root, name) for name in sorted(names) if name.startswith("sub-")]
