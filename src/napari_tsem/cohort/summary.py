"""A batch's study-level outputs: two tables, a page, and the banner of each report."""

from collections import ChainMap
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..io.write import format_json, list_columns, save_text, write_files, write_table
from ..report.banner import Banner
from ..report.pages import render_cohort_page
from ..result.layout import REPORT
from ..result.measures import MEASURES
from .dataset import INDEX_PAGE, REGIONS_TABLE, VOLUMES_TABLE, lock_directory
from .entries import TISSUE_COLUMNS, Entry, format_column_title, read_entries
from .inheritance import add_region_sidecars

_COLUMN_DESCRIPTIONS = {
    "participant_id": "The subject.",
    "session_id": "The session.",
    "scan": "How the names of this scan's files begin.",
    "status": "ok, failed, pending or rejected. Only a scan that is ok has volumes.",
    "total_ml": "The volume of all classes together.",
    "channels": "The contrasts that were used. The first is the reference.",
    "noise_percent": "The reference's noise, as a share of its brightest class.",
    "contrast_to_noise": "The distance between the two nearest classes, in noise deviations.",
    "bias_range_percent": "The range of the reference's bias field.",
    "motion_mm": "The greatest shift that was corrected between channels.",
    "motion_degrees": "The greatest turn that was corrected between channels.",
    "wm_noise_percent": "The T1's noise in deep WM, relative to the contrast of GM and WM.",
    "ringing_percent": "The T1's ringing in deep WM, relative to the contrast of GM and WM.",
    "converged": "Whether the fit settled.",
    "review": "accepted, corrected or rejected by a person.",
    "cause": "Why the scan has no volumes.",
    "doubts": "Reasons to look at the scan before using its volumes.",
}
_UNITS = {"ml": "mL", "percent": "%", "mm": "mm", "degrees": "deg"}


def update_summary(root: Path) -> list[Entry]:
    """Rereads every scan's files in the output directory, and returns the entries worst first."""
    with lock_directory(root, root):
        entries = read_entries(root)
        by_name = sorted(entries, key=lambda entry: entry.name)
        _save_table(root / VOLUMES_TABLE, [entry.row() for entry in by_name])
        _save_table(root / REGIONS_TABLE, [entry.regions_row() for entry in by_name])
        save_text(root / INDEX_PAGE, _render_index_page(entries))
        add_region_sidecars([entry.files for entry in by_name])
        _update_banners([entry for entry in by_name if entry.files.get_path(REPORT).exists()])
    return entries


def _save_table(path: Path, rows: list[dict[str, Any]]) -> None:
    """Also saves the sidecar that describes its columns."""
    sidecar = {column: _describe_column(column) for column in list_columns(rows)}
    save_text(path.with_suffix(".json"), format_json(sidecar))
    write_files(path.parent, {path.name: partial(write_table, rows=rows)}, overwrite=True)


def _describe_column(column: str) -> dict[str, str]:
    title = format_column_title(column).replace("_", " ")
    descriptions = ChainMap(_COLUMN_DESCRIPTIONS, *(kind.COLUMNS for kind in MEASURES))
    text = descriptions.get(column) or f"The volume of {title}, from tissue fractions."
    unit = _UNITS.get(column.rpartition("_")[2])
    return {"Description": text} | ({"Units": unit} if unit else {})


def _render_index_page(entries: list[Entry]) -> str:
    rows = [entry.row() | {"link": entry.report and _get_report_url(entry)} for entry in entries]
    columns = [c for c in list_columns(rows) if c in TISSUE_COLUMNS or c.startswith("class")]
    columns += ["total_ml", "intracranial_ml", "lesion_ml"]
    columns += ["abnormal_ml"] * any(row.get("abnormal_ml") for row in rows)
    plotted = [c for c in columns if any(row.get(c) is not None for row in rows)] or TISSUE_COLUMNS
    settings = [entry.record["settings"] for entry in entries if entry.record]
    return render_cohort_page(rows, {c: format_column_title(c) for c in plotted}, settings)


def _update_banners(entries: list[Entry]) -> None:
    """Each report shows its scan's status, and links to the previous and next scans by name."""
    links = [None, *((entry.name, _get_report_url(entry)) for entry in entries), None]
    for entry, before, after in zip(entries, links, links[2:], strict=False):
        root, report = "../" * _get_report_url(entry).count("/"), entry.files.get_path(REPORT)
        banner = Banner(entry.status, entry.review, entry.cause, entry.doubts, root, before, after)
        with suppress(FileNotFoundError):  # Another process is replacing it, and will do this too.
            if not banner.is_in(report):
                with entry.files.lock():
                    banner.write_to(report)


def _get_report_url(entry: Entry) -> str:
    return entry.files.get_path(REPORT).relative_to(entry.files.output_directory).as_posix()
