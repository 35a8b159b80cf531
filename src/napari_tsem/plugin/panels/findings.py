"""The tables of lesions and of abnormal tissue, where a click on a row moves the view there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from ...result.lesion_table import POSITION_COLUMNS
from ...result.measures import AbnormalTissue
from ...result.segmentation import Segmentation
from ..canvas.four_up_view import FourUpView
from ..canvas.surfaces import find_deepest_point
from ..layers.display_result import ABNORMAL, LESIONS, DisplayResult
from ..qt.controls import TextLabel
from ..qt.tables import Rows, Table, format_ml, format_number
from ..session import Component, Session

NAME_WIDTH_PX = 230
Row = dict[str, Any]


@dataclass(frozen=True)
class Finding:
    role: str  # Of its layer.
    list_rows: Callable[[Segmentation], Rows]
    format_row: Callable[[Row], Row]
    locate_row: Callable[[DisplayResult, Row], np.ndarray | None]  # In napari's world.
    format_hint: Callable[[Segmentation], str]


class FindingTable(Component):
    def __init__(self, session: Session, views: FourUpView) -> None:
        self.bind_session(session)
        self._views = views
        self._finding: Finding | None = None
        self._rows: Rows = ()
        self._table_worker, self._row_worker = self.jobs.create_worker(), self.jobs.create_worker()
        self.hint, self.table = TextLabel(), Table(name_width=NAME_WIDTH_PX)
        self.table.currentCellChanged.connect(self._on_row_selected)
        self.table.cellClicked.connect(self._on_row_selected)  # A repeated click changes no cell.

    def show_finding(self, finding: Finding | None) -> None:
        """None hides the table."""
        display, self._finding = self.current.active, finding
        for worker in (self._table_worker, self._row_worker):
            worker.cancel()
        self._set_rows(())
        self.hint.visible = finding is not None
        if finding is None or display is None:
            self.hint.value = "There is no result yet."
            self._views.set_crosshair_pinned(False)
        else:
            self.hint.value = finding.format_hint(display.result)
            self._table_worker.start(partial(finding.list_rows, display.result), self._set_rows)

    def _set_rows(self, rows: Rows) -> None:
        self._rows = rows
        texts = list(map(self._finding.format_row, rows)) if self._finding else []
        self.table.set_rows(texts, [None] * len(rows), rows)

    def _on_row_selected(self, index: int, *_: int) -> None:
        finding, display = self._finding, self.current.active
        if finding and display and 0 <= index < len(self._rows):
            if (layer := self.registry.get(finding.role)) is not None:
                layer.visible = True
            locate = partial(finding.locate_row, display, self._rows[index])
            self._row_worker.start(locate, self._views.show_position)


def _format_lesion(row: Row) -> Row:
    position = ", ".join(str(round(row[column])) for column in POSITION_COLUMNS)
    name = f"{row['index']}. {row['location'].capitalize()}"
    return {"Lesion": name, "mL": format_ml(row["volume_ml"]), "RAS mm": position}


def _locate_lesion(display: DisplayResult, row: Row) -> np.ndarray:
    """By its voxel, because an oblique scan is displayed upright."""
    frame, position = display.frame, [row[column] for column in POSITION_COLUMNS]
    index = apply_affine(np.linalg.inv(frame.grid.affine), position)
    return np.asarray(apply_affine(frame.affine, frame.to_layer_index(index)))


def _format_lesion_hint(result: Segmentation) -> str:
    if result.lesion_ml is None:
        return 'Lesions were not measured. They need a FLAIR, and "Use anatomy".'
    if not result.lesion_count:
        return "No lesions were found."
    return f"{format_ml(result.lesion_ml)} mL in all. Click a row to go to the lesion."


def _format_affected_region(row: Row) -> Row:
    percent = format_number(row["percent_of_region"], 1)
    return {"Region": row["name"], "mL": format_number(row["volume_ml"], 2), "% of it": percent}


def _locate_affected_region(display: DisplayResult, row: Row) -> np.ndarray | None:
    abnormal = display.result.get_measure(AbnormalTissue)
    assert abnormal is not None
    mask = abnormal.build_image(display.result, row["name"])
    return find_deepest_point(display.frame.to_layer(mask), display.frame.affine)


def _format_abnormal_hint(result: Segmentation) -> str:
    if result.abnormal_ml is None:
        return "Abnormal tissue was not measured."
    if not result.abnormal_ml:
        return "No abnormal tissue was found."
    total = f"{format_ml(result.abnormal_ml)} mL in all"
    if result.parcellation is None:
        return f"{total}. This result has no regions."
    return f"{total}, by the regions that the template expects there. Click a row to go there."


FINDINGS = (
    Finding(
        LESIONS, Segmentation.lesion_table, _format_lesion, _locate_lesion, _format_lesion_hint
    ),
    Finding(
        ABNORMAL,
        Segmentation.abnormal_table,
        _format_affected_region,
        _locate_affected_region,
        _format_abnormal_hint,
    ),
)
