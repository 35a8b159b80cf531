"""The scans of a CSV or TSV list, which has a subject and its files on each row."""

import csv
import io
import os
import re
from collections import Counter
from pathlib import Path

from ..errors import InputError
from ..io.read import SUFFIXES
from ..settings import CONTRASTS
from .case import MASK_ROLES, Case

MAX_EXAMPLES = 3  # In a note.
_ENTITIES = ("sub", "ses", "run")
_HEADING_PATTERNS = {
    "sub": r"(participant|subject|subj|sub)(id|label)?|id",
    "ses": r"(session|ses|visit)(id|label)?",
    "run": r"run",
    **{role: rf"{role}(w|weighted)?(path|file|scan|image)?" for role in (*CONTRASTS, *MASK_ROLES)},
    "abnormal": r"abnormalmask(path|file)?",  # A column named "abnormal" is more often a covariate.
}
_SUMMARY_PATTERN = re.compile(r"(?i)((sub|grand) ?)?totals?|sum|count|mean|average")
_NULL_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "null"}


def read_case_list(path: Path) -> tuple[list[Case], list[str]]:
    """The cases, and notes on what was ignored or normalized."""
    (_, header), *rows = _read_rows(path)
    roles = [_parse_role(heading) for heading in header]
    columns = list(zip(header, roles, strict=True))
    if duplicates := [heading for heading, role in columns if role and roles.count(role) > 1]:
        raise InputError(f"{path}: the columns {duplicates} mean the same. Rename or remove one.")
    cases: dict[str, Case] = {}
    line_by_name, renamed, summaries = dict[str, int](), [], []
    for line, row in rows:
        if [_parse_role(cell) for cell in row] == roles:  # The header of a concatenated list.
            continue
        if _is_summary(roles, row, path.parent):
            summaries.append(f"line {line}")
            continue
        try:
            cells = _parse_cells(header, roles, row)
            case = _build_case(cells, path.parent)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if (first_line := line_by_name.setdefault(case.name.lower(), line)) != line:
            raise InputError(
                f"{path}: lines {first_line} and {line} are both {case.name}. "
                "Remove one, or distinguish them with a session or run column."
            )
        cases[case.name] = case
        if not cells["sub"].endswith(label := _parse_label("sub", cells["sub"])):
            renamed.append(f"{cells['sub']} is sub-{label}")
    unused = [heading for heading, role in columns if heading and not role]
    counts = Counter(file for case in cases.values() for file in set(case.channels.values()))
    notes = {
        "Columns not used": unused,
        "Left out as a summary": summaries,
        "BIDS IDs hold only letters and digits, so": renamed,
        "Listed on more than one row": [str(file) for file, count in counts.items() if count > 1],
    }
    return list(cases.values()), [_format_note(*note) for note in notes.items() if note[1]]


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """(line number, cells) from the header on. The separator is the first that yields a header."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",\t;|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
            for index, (_, row) in enumerate(rows):
                roles = set(filter(None, map(_parse_role, row)))
                if "sub" in roles and roles - {*_ENTITIES, *MASK_ROLES}:
                    return [(line, row) for line, row in rows[index:] if any(row)]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f'{path}: not a list in UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a BIDS dataset or CSV list.") from error
    raise InputError(
        f"{path}: no header was found. One row must name a participant_id column and at least one "
        "of t1, t2, pd, flair or other, separated by commas, semicolons or tabs, in UTF-8."
    )


def _parse_role(heading: str) -> str | None:
    key = re.sub(r"[\W_]", "", heading.lower())
    if other := re.fullmatch(r"other(\d*)", key):
        return f"other{int(other[1] or 1)}"
    return next((r for r, pattern in _HEADING_PATTERNS.items() if re.fullmatch(pattern, key)), None)


def _is_summary(roles: list[str | None], row: list[str], root: Path) -> bool:
    """A row such as a spreadsheet's "Total", which lists no scan."""
    cells = (cell for role, cell in zip(roles, row, strict=False) if cell and role not in _ENTITIES)
    scans = (c for c in cells if c.lower().endswith(SUFFIXES) or os.path.exists(root / c))  # noqa: PTH110 (never raises)
    return any(_SUMMARY_PATTERN.fullmatch(cell.strip(":")) for cell in row) and not any(scans)


def _parse_cells(header: list[str], roles: list[str | None], row: list[str]) -> dict[str, str]:
    if any(row[len(header) :]) or any("\n" in c for c, r in zip(row, roles, strict=False) if r):
        raise InputError("its cells do not fit the header. Check its separators and quotes.")
    for heading, role, cell in zip(header, roles, row, strict=False):
        if role is None and cell.lower().endswith(SUFFIXES):
            raise InputError(
                f"the column {heading!r} holds a scan, but its contrast is unknown. "
                "Name it t1, t2, pd, flair, other, mask, exclude or abnormal_mask, or remove it."
            )
    pairs = zip(roles, row, strict=False)
    return {role: cell for role, cell in pairs if role and cell.lower() not in _NULL_VALUES}


def _build_case(cells: dict[str, str], root: Path) -> Case:
    if "sub" not in cells:
        raise InputError("it names no participant. Fill that in, or remove the row.")
    name = "_".join(f"{key}-{_parse_label(key, cells[key])}" for key in _ENTITIES if key in cells)
    others = sorted((r for r in cells if r.startswith("other")), key=lambda r: (len(r), r))
    files = {
        role: root / os.path.expanduser(cells[role].replace("\\", "/"))  # noqa: PTH111 (never raises)
        for role in (*CONTRASTS, *others, *MASK_ROLES)
        if role in cells
    }
    return Case(name, files)


def _parse_label(key: str, cell: str) -> str:
    label = re.sub(rf"(?i)^{key}-|[-_ ]", "", cell)
    if key != "sub":  # A numeric column with gaps is often saved as 1.0, 2.0.
        label = re.sub(r"^(\d+)\.0$", r"\1", label)
    if not (label.isascii() and (label.isdigit() if key == "run" else label.isalnum())):
        allowed = "digits" if key == "run" else "the letters A to Z and digits"
        raise InputError(f"{cell!r} cannot follow {key}- in BIDS. Use only {allowed}.")
    return label


def _format_note(title: str, items: list[str]) -> str:
    remainder = f" and {len(items) - MAX_EXAMPLES} more" if len(items) > MAX_EXAMPLES else ""
    return f"{title}: {', '.join(items[:MAX_EXAMPLES])}{remainder}."
