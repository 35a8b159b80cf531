"""One scan of a study, as its input lists it."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..io.read import DUAL_ECHO_SUFFIX, is_dicom_source, list_source_files, strip_suffix
from ..notices import Notice
from ..provenance import parse_entities
from ..result.layout import anonymize_names

MASK_ROLES = ("mask", "exclude", "abnormal")
ECHO_CHANNELS = ("t2", "pd")  # The channels of one dual-echo series.
FileLister = Callable[[Path], list[Path]]


@dataclass(frozen=True)
class Case:
    name: str  # BIDS entities, as in sub-007_ses-1_run-2.
    files: dict[str, Path]  # Absolute. By channel, the reference first; then `MASK_ROLES`.
    error: str = ""  # Why it cannot be segmented. The fingerprint includes this text.
    notices: tuple[Notice, ...] = ()
    excluded_contrasts: tuple[
        str, ...
    ] = ()  # Contrasts to drop if a dual-echo series contains them.

    @property
    def channels(self) -> dict[str, Path]:
        return {role: path for role, path in self.files.items() if role not in MASK_ROLES}

    @property
    def public_names(self) -> dict[str, str]:
        """By role: the file names that the output may record."""
        return anonymize_names({role: path.name for role, path in self.files.items()}, self.name)

    def compute_fingerprint(
        self, root: Path, parameters: object, list_files: FileLister = list_source_files
    ) -> str:
        """Changes with the files or `parameters`, but not when the whole study is moved.

        Job states store it, so any change to the hashed bytes invalidates every saved study.
        """
        values: list[object] = [parameters, self.error]
        for role, path in self.files.items():
            location = os.path.relpath(path, root) if path.is_relative_to(root) else str(path)
            values += [role, location]
            with suppress(OSError, ValueError):  # Reading the file reports the error.
                stats = [file.stat() for file in sorted(list_files(path)) if file.is_file()]
                values += [(stat.st_size, stat.st_mtime_ns) for stat in stats]
            if role in ECHO_CHANNELS and self.excluded_contrasts and _can_be_dual_echo(path):
                values.append(self.excluded_contrasts)
        return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


def _can_be_dual_echo(path: Path) -> bool:
    return is_dicom_source(path) or strip_suffix(path.name).endswith(DUAL_ECHO_SUFFIX)


def list_parent_names(name: str) -> list[str]:
    """The subject and session directories of a BIDS name, as in ["sub-007", "ses-1"]."""
    pairs = parse_entities(name).items()
    return [f"{key}-{label}" for key, label in pairs if key in ("sub", "ses")]
