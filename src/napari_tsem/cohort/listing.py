"""Listing a study's cases, without reading any voxels."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..provenance import parse_entities
from ..settings import CONTRASTS
from .bids import LABEL_PATTERN, list_subject_cases
from .case import ECHO_CHANNELS, MASK_ROLES, Case
from .scan_list import read_case_list


@dataclass(frozen=True)
class Study:
    root: Path  # The BIDS directory, or the directory that holds the list.
    cases: list[Case]  # Sorted by name.
    notes: list[str]  # For the terminal. They may hold paths.
    has_all_participants: bool


def list_study(
    source: str | os.PathLike[str],
    participants: Collection[str] = (),
    contrasts: Collection[str] = (),
) -> Study:
    """The scans of a BIDS dataset or a list. Empty `participants` or `contrasts` selects all."""
    source = Path(source).expanduser().absolute()
    labels = {label.removeprefix("sub-") for label in participants}
    if unknown := set(contrasts) - {*CONTRASTS, "other"}:
        raise InputError(f"Unknown contrast {min(unknown)!r}. Use {', '.join(CONTRASTS)} or other.")
    if source.is_dir():
        cases, notes = [], []
        for subject in source.glob("sub-*/"):
            if not re.fullmatch(f"sub-{LABEL_PATTERN}", subject.name):
                notes.append(f"{subject} is skipped: a BIDS label holds only letters and digits.")
            elif not labels or subject.name.removeprefix("sub-") in labels:
                cases += list_subject_cases(subject, contrasts or CONTRASTS)
    else:
        cases, notes = read_case_list(source)
        cases = [c for c in cases if not labels or parse_entities(c.name)["sub"] in labels]
        cases = [_select_contrasts(case, contrasts) for case in cases]
    excluded = tuple(echo for echo in ECHO_CHANNELS if contrasts and echo not in contrasts)
    cases = [replace(case, excluded_contrasts=excluded) for case in cases]
    if missing := labels - {parse_entities(case.name)["sub"] for case in cases}:
        raise InputError(f"{source} has no sub-{min(missing)}. Check --participant-label.")
    # In a job array, a BIDS subject with no scan must still get its failed row.
    if not any(case.files for case in cases) and not (source.is_dir() and labels):
        raise InputError(
            f"{source}: no scans were found. Give a BIDS directory, which holds files such as "
            "sub-01/anat/sub-01_T1w.nii.gz, or a list with a subject and its files on each row."
        )
    root = source if source.is_dir() else source.parent
    return Study(root, sorted(cases, key=lambda case: case.name), notes, not labels)


def _select_contrasts(case: Case, contrasts: Collection[str]) -> Case:
    roles = [r for r in case.files if re.sub(r"(?<=other)\d+", "", r) in (*contrasts, *MASK_ROLES)]
    case = replace(case, files={role: case.files[role] for role in roles}) if contrasts else case
    return case if case.channels else replace(case, error="Its row lists no scan to use.")
