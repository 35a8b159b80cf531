"""The Regions tab: tables of regions, lesions and abnormal tissue. A row moves the crosshair."""

from functools import partial

import numpy as np

from ..canvas.four_up_view import FourUpView
from ..canvas.surfaces import Structure, compute_region_mask, find_deepest_point, list_region_labels
from ..layers.display_result import REGIONS, DisplayResult
from ..qt.controls import Button, HBox, TextLabel
from ..qt.tables import Table, format_ml, format_number
from ..session import Session
from .findings import FINDINGS, Finding, FindingTable
from .panel import Panel

NAME_WIDTH_PX = 260
_HINT = "Click a row to go to the region and see its surface."
_EMPTY_HINT = (
    "There are no regions yet. They come from a run on a 3D brain, with three classes and "
    '"Use anatomy" ticked.'
)


class RegionsPanel(Panel):
    def __init__(self, session: Session, views: FourUpView) -> None:
        super().__init__(session)
        self._views, self._worker, self._is_selected = views, self.jobs.create_worker(), False
        self.hint, self.table = TextLabel(_EMPTY_HINT), Table(name_width=NAME_WIDTH_PX)
        self.findings = findings = FindingTable(session, views)
        self._finding: Finding | None = None  # None lists the regions.
        self._buttons = {finding: self._create_button(finding) for finding in (None, *FINDINGS)}
        buttons = HBox(*self._buttons.values())
        self.add_widgets(buttons, self.hint, self.table, findings.hint, findings.table)
        for table in (self.table, findings.table):
            self.native.layout().setStretchFactor(table, 100)
        self.table.currentCellChanged.connect(self._on_row_selected)
        self.table.cellClicked.connect(self._on_row_selected)  # A repeated click changes no cell.
        self.current.changed.connect(self._show_result)

    def _create_button(self, finding: Finding | None) -> Button:
        text = finding.role if finding else REGIONS
        select = partial(self._select_table, finding)
        return Button(text, f"List the {text.lower()}.", select, toggle=True)

    def _select_table(self, finding: Finding | None) -> None:
        if self._finding is None and finding is not None:
            self._set_layer_visible(False)
        self._finding = finding
        self._show_result()

    def on_enter(self) -> None:
        self._is_selected = True
        self._show_result()

    def on_leave(self) -> None:
        if self._is_selected:
            self._is_selected = False
            self.findings.show_finding(None)
            self._set_layer_visible(False)

    def _set_layer_visible(self, is_visible: bool) -> None:
        """The regions replace the classes, because their colours would blend."""
        if self.current.active and (layer := self.registry.get(REGIONS)):
            layer.visible, self.current.layer.visible = is_visible, not is_visible
            self.viewer.layers.selection.active = layer if is_visible else self.current.layer

    def _show_result(self) -> None:
        self._worker.cancel()
        if not self._is_selected:
            return
        for finding, button in self._buttons.items():
            button.native.setChecked(finding is self._finding)
        self.findings.show_finding(self._finding)
        self.hint.visible = self._finding is None
        if self._finding is not None:
            self.table.set_rows([])
            return
        display = self.current.active
        regions = display.region_rows if display else []
        labels = list_region_labels(display) if display else []
        self.hint.value = _HINT if regions else _EMPTY_HINT
        rows = [{"Region": row["name"], "mL": format_ml(row["volume_ml"])} for row in regions]
        if display and display.result.intracranial_ml is not None:
            for row, region in zip(rows, regions, strict=True):
                row["% of ICV"] = format_number(region["percent_of_intracranial"], 2)
        self.table.set_rows(rows, [label.color for label in labels], regions)
        self._set_layer_visible(True)

    def _on_row_selected(self, row: int, *_: int) -> None:
        if (display := self.current.active) and 0 <= row < len(display.region_rows):
            find_point = partial(_locate_region, display, row)
            self._worker.start(find_point, partial(self._show_region, row))

    def _show_region(self, row: int, position: np.ndarray | None) -> None:
        name = self.display.region_rows[row]["name"]
        self.messages.show_info(f"{name} has no voxels in this scan." if position is None else "")
        if position is not None:
            self._views.move_crosshair(position)
            self._views.surface_view.set_structure(Structure(row=row))
            self._views.set_enabled(True)


def _locate_region(display: DisplayResult, row: int) -> np.ndarray | None:
    mask = compute_region_mask(display, list_region_labels(display)[row])
    return find_deepest_point(mask, display.frame.affine)
