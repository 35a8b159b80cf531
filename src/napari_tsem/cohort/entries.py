"""Each scan's status and volumes. They are always read from its files, so they are never stale."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError
from ..masking.kind import MaskKind
from ..provenance import parse_entities
from ..report.quality import filter_measured_quality, list_warnings
from ..result.layout import RECORD, REPORT, VOLUMES
from ..result.loading import load
from ..result.measures import MEASURES
from ..result.record import Record, parse_notices
from ..tissues import TISSUES
from .job_state import get_labels_digest
from .outliers import (
    NOISE_METRIC,
    Metrics,
    find_inconsistencies,
    find_intracranial_changes,
    find_outliers,
)
from .region_outliers import find_region_outliers
from .scan_files import USER_MASK, ScanFiles, list_scan_files

Status = Literal["ok", "failed", "pending", "rejected"]
TISSUE_COLUMNS = tuple(f"{tissue.lower()}_ml" for tissue in TISSUES)
_QUALITY_COLUMNS = (
    *("noise_percent", "contrast_to_noise", "bias_range_percent", "motion_mm", "motion_degrees"),
    *("wm_noise_percent", "ringing_percent"),
)
_KEY_COLUMNS = ("participant_id", "session_id", "scan")
# Copied from volumes.tsv to regions.tsv, so that either table can be filtered without a join.
_COMMON_COLUMNS = ("status", "channels", "review", "cause", "doubts", "intracranial_ml")
_EDITS_PENDING = "Its files were edited in another program. Run the batch again to import them."
_STALE_CORRECTION = "Its correction was kept, but is of other inputs or settings than the run's."


@dataclass(frozen=True)
class Entry:
    """One scan of a study, and its row of volumes.tsv.

    Attributes
    ----------
    status : {"ok", "failed", "pending", "rejected"}
    cause : str
        Why it has no volumes.
    review : {"", "accepted", "corrected", "rejected"}
        Empty until it has been reviewed.
    record : dict or None
        The content of its `*_dseg.json`. None if there is no result to open.
    volumes : dict of str to float
        In mL, by column. Empty unless it is ok.
    doubts : tuple of str
        Warnings to check before using its volumes.
    """

    files: ScanFiles
    status: Status
    cause: str = ""
    review: str = ""
    record: Record | None = None
    volumes: dict[str, float] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    outlier_score: float = 0  # Its maximum absolute robust z-score within the study.

    @property
    def name(self) -> str:
        return self.files.name

    @property
    def result(self) -> Path | None:
        """The record, which `napari_tsem.load` opens."""
        return self.files.get_path(RECORD) if self.record else None

    @property
    def report(self) -> Path | None:
        path = self.files.get_path(REPORT)
        return path if self.record and path.exists() else None

    @property
    def images(self) -> dict[str, Path]:
        """By channel: the saved brain to show under the labels, on their grid."""
        return self.files.find_brain_images(self.record["channels"]) if self.record else {}

    @property
    def channels(self) -> str:
        return "+".join(self.record["channels"]) if self.record else ""

    @property
    def quality(self) -> dict[str, float]:
        if (record := self.record) is None:
            return {}
        quality, settings, channels = (record[k] for k in ("quality", "settings", "channels"))
        return filter_measured_quality(quality, settings, channels, record["geometry"]["placed"])

    @property
    def measures(self) -> dict[str, Any]:
        """The measures other than the class volumes. Empty unless it is ok."""
        return (self.record["measures"] or {}) if self.record and self.status == "ok" else {}

    def row(self) -> dict[str, Any]:
        entities = parse_entities(self.name)
        return {
            "participant_id": f"sub-{entities['sub']}",
            "session_id": f"ses-{entities['ses']}" if "ses" in entities else None,
            "scan": self.name,
            "status": self.status,
            **dict.fromkeys([*TISSUE_COLUMNS, "total_ml"]),
            **{name: self.measures.get(name) for kind in MEASURES for name in kind.COLUMNS},
            "channels": self.channels,
            **{key: self.quality.get(key) for key in _QUALITY_COLUMNS},
            "converged": str(self.record["converged"]).lower() if self.record else None,
            "review": self.review,
            "cause": self.cause,
            "doubts": " ".join(self.doubts),
        } | self.volumes

    def regions_row(self) -> dict[str, Any]:
        volumes_row = self.row()
        row = {column: volumes_row[column] for column in (*_KEY_COLUMNS, *_COMMON_COLUMNS)}
        row["abnormal_ml"] = self.measures.get("abnormal_ml")  # The regions' volumes omit it.
        for name, volume in self.measures.get("regions_ml", {}).items():
            row[re.sub(r"\W+", "_", name.lower()) + "_ml"] = volume
        return row


def read_entries(output_directory: Path) -> list[Entry]:
    """Worst first: failed, with warnings, the rest by outlier score, pending, and then reviewed."""
    entries = [_read_entry(files) for files in list_scan_files(output_directory)]
    measured = _add_study_warnings([entry for entry in entries if entry.status == "ok"])
    return sorted([*measured, *(e for e in entries if e.status != "ok")], key=_rank_entry)


def _rank_entry(entry: Entry) -> tuple[object, ...]:
    flags = bool(entry.review), entry.status != "failed", entry.status == "pending"
    return *flags, -len(entry.doubts), -entry.outlier_score, entry.name


def _read_entry(files: ScanFiles) -> Entry:
    inspection = files.inspect()
    state, record = inspection.state, inspection.record
    is_stale = state.result_fingerprint != state.expected_fingerprint
    if inspection.missing or (not inspection.is_corrected and (state.failure or is_stale)):
        record = None
    if state.review == "rejected":
        return Entry(files, "rejected", state.failure, "rejected", record)
    if record is None or inspection.edited:
        if state.failure:
            return Entry(files, "failed", state.failure)
        return Entry(files, "pending", _EDITS_PENDING if inspection.edited else "", record=record)

    review = "corrected" if inspection.is_corrected or files.get_path(USER_MASK).exists() else ""
    is_accepted = state.review == "accepted" and state.accepted_digest == get_labels_digest(record)
    review = "accepted" if is_accepted and not inspection.is_corrected else review
    if cause := _find_unusable_cause(record):
        return Entry(files, "failed", cause, review, record)
    try:
        class_volumes = _read_class_volumes(files, record, VOLUMES in inspection.modified)
    except InputError:
        return Entry(files, "failed", "Its saved result is damaged. Delete it, and run again.")
    volumes = _name_volume_columns(class_volumes, record)
    metrics = record["quality"] | (volumes if _has_tissues(record) else {})
    warnings = list_warnings(parse_notices(record), metrics) + [_STALE_CORRECTION] * is_stale
    return Entry(files, "ok", "", review, record, volumes, tuple(warnings))


def _has_tissues(record: Record) -> bool:
    return all(record["tissues"].count(tissue) == 1 for tissue in TISSUES)


def _find_unusable_cause(record: Record) -> str:
    """Why a finished fit's volumes would mislead in a study's table. Empty if they would not."""
    notices = parse_notices(record)
    if truncations := [notice for notice in notices if notice.code == "cut-off"]:
        return " ".join(truncations)
    expects_tissues = len(record["names"]) == len(TISSUES) and record["mask"] != MaskKind.NONE
    if expects_tissues and not _has_tissues(record):
        warnings = " ".join(notice for notice in notices if not notice.routine)
        return warnings or "The classes are not named as tissues."
    return ""


def _read_class_volumes(files: ScanFiles, record: Record, is_table_modified: bool) -> list[float]:
    if record["measures"]:
        return list(record["measures"]["volumes_ml"] or [])
    # Format 1 has them only in a table. If a spreadsheet has rewritten that, use the images.
    if not is_table_modified:
        with suppress(KeyError, ValueError, TypeError, csv.Error):
            lines = files.get_path(VOLUMES).read_text(encoding="utf-8").splitlines()
            rows = {row["index"]: row["volume_ml"] for row in csv.DictReader(lines, delimiter="\t")}
            return [float(rows[str(k + 1)]) for k in range(len(record["names"]))]
    volumes = load(files.get_path(RECORD)).volumes_ml
    return [] if volumes is None else volumes.tolist()


def _name_volume_columns(class_volumes: list[float], record: Record) -> dict[str, float]:
    tissues = record["tissues"] if _has_tissues(record) else []
    columns = {k: f"{tissue.lower()}_ml" for k, tissue in enumerate(tissues, 1) if tissue}
    volumes = {columns.get(k, f"class{k}_ml"): volume for k, volume in enumerate(class_volumes, 1)}
    return volumes | {"total_ml": sum(class_volumes)} if volumes else {}


def _add_study_warnings(entries: list[Entry]) -> list[Entry]:
    inconsistencies = find_inconsistencies([entry.record for entry in entries if entry.record])
    outliers, scores = find_outliers([_collect_metrics(entry) for entry in entries])
    subjects = [parse_entities(entry.name)["sub"] for entry in entries]
    changes = find_intracranial_changes(
        subjects, [e.measures.get("intracranial_ml") for e in entries]
    )
    regions = [entry.measures.get("regions_ml", {}) for entry in entries]
    totals_ml = [_compute_mask_ml(entry) for entry in entries]
    warnings = (
        inconsistencies,
        changes,
        outliers,
        find_region_outliers(regions, totals_ml, subjects),
    )
    return [
        replace(entry, doubts=tuple(chain(entry.doubts, *added)), outlier_score=score)
        for entry, score, *added in zip(entries, scores, *warnings, strict=True)
    ]


def _compute_mask_ml(entry: Entry) -> float:
    """The size of the head. Unlike the intracranial volume, a stripped scan has it too."""
    if "total_ml" not in entry.volumes:  # The scan lacks part of the brain.
        return 0
    unlabelled = (entry.measures.get(column) or 0 for column in ("excluded_ml", "abnormal_ml"))
    return entry.volumes["total_ml"] + sum(unlabelled)


def _collect_metrics(entry: Entry) -> Metrics:
    metrics = {NOISE_METRIC: entry.quality.get("noise_percent", float("nan"))}
    for column, volume in entry.volumes.items():
        if column == "total_ml":
            metrics["Total volume", " mL"] = volume
        else:
            percent = 100 * volume / entry.volumes["total_ml"]
            metrics[f"The share of {format_column_title(column)}", "%"] = percent
    return metrics


def format_column_title(column: str) -> str:
    name = column.removesuffix("_ml")
    return name.upper() if column in TISSUE_COLUMNS else name.replace("class", "Class ").title()
