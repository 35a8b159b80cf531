"""The area below the tabs: view options, progress, messages, the data probe and the table."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from magicgui.widgets import CheckBox
from napari.layers import Labels
from qtpy.QtWidgets import QProgressBar, QSizePolicy

from ...comparison.labelling import format_title
from ...core.packing import Packing
from ...core.progress import Progress
from ...result.segmentation import Segmentation
from ..canvas.comparison_view import ComparisonView
from ..canvas.four_up_view import FourUpView
from ..layers.display_result import ABNORMAL, REGIONS, DisplayResult
from ..qt.controls import ERROR_COLOR, Button, HBox, MessageBox, TextLabel
from ..qt.dialogs import get_preferences
from ..qt.tables import Rows, Table, format_ml, format_number
from ..session import Component, Session
from .anatomy_hint import list_region_notes
from .panel import Panel

MAX_WIDE_COLUMNS = 3  # With more, the standard deviations do not fit in the dock.
MIN_DISPLAYED_FRACTION = 0.005  # Less would be displayed as 0%.
_VIEWS_HELP = "Axial, coronal, sagittal and 3D. Double-click one to enlarge it, or to paint in it."
_FILL_OPACITIES = WeakKeyDictionary[Any, float]()  # Of the layers that are drawn as outlines.


class Footer(Panel):
    def __init__(self, session: Session, views: FourUpView, comparison_view: ComparisonView):
        super().__init__(session)
        self.margins = (4, 0, 4, 0)
        self._views, self._comparison_view, self._is_table_enabled = views, comparison_view, True
        self.views_button = Button("Four views", _VIEWS_HELP, self._toggle_views, toggle=True)
        self.outlines = CheckBox(text="Outlines", tooltip="Draw only the edges of the labels.")
        self.progress_bar = QProgressBar()
        self.progress_bar.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.cancel_button = Button("Cancel", "Stop, and keep the last result.", self.jobs.cancel)
        self._progress_row = HBox(self.cancel_button)
        self._progress_row.native.layout().insertWidget(0, self.progress_bar, 1)
        self.message, self.notices, self.table = MessageBox(), MessageBox(3), Table(max_rows=6)
        self.prompt, self.prompt_buttons, self.probe = MessageBox(), HBox(), DataProbe(session)
        self.caption, self.totals = TextLabel(word_wrap=False), TextLabel()
        self.caption.native.setStyleSheet("font-weight: bold")
        status = self._progress_row, self.message, self.prompt, self.prompt_buttons
        view = HBox(self.views_button, self.outlines), self.probe.label
        volumes = self.caption, self.table, self.totals, self.notices
        self.add_widgets(*status, *view, *volumes, stretch=False)
        self._show_prompt("", {})
        self._show_result()
        self.jobs.progressed.connect(self._show_progress)
        self.messages.posted.connect(self._show_message)
        self.messages.prompted.connect(self._show_prompt)
        self.current.changed.connect(self._show_result)
        self.outlines.changed.connect(self._set_outlines)
        self.connections.connect(self._on_inserted, self.viewer.layers.events.inserted)
        views.changed.connect(self.update_controls)

    def update_controls(self) -> None:
        self._progress_row.visible = self.jobs.is_busy
        self.cancel_button.enabled = self.jobs.is_cancellable
        self.prompt_buttons.enabled = not self.jobs.is_busy
        self.table.setVisible(self.table.rowCount() > 0 and not self.current.has_invalid_paint)
        views, is_comparing = self._views, self._comparison_view.is_active
        self.probe.label.visible = self.current.active is not None and not is_comparing
        self.views_button.enabled = not is_comparing
        self.views_button.native.setChecked(views.is_enabled and views.maximized is None)

    def set_table_enabled(self, is_enabled: bool) -> None:
        self._is_table_enabled = is_enabled
        self._show_result()

    def _toggle_views(self) -> None:
        get_preferences().setValue("four_views", is_enabled := self.views_button.native.isChecked())
        self._views.set_enabled(is_enabled)

    def _set_outlines(self, has_outlines: bool) -> None:
        """Outlines are opaque, or they would be hard to see. The fill's opacity is restored."""
        for layer in (x for x in self.subject.list_layers() if isinstance(x, Labels)):
            if has_outlines and not layer.contour:
                _FILL_OPACITIES[layer] = layer.opacity
                layer.contour, layer.opacity = 1, 1.0
            elif layer.contour and not has_outlines:
                layer.contour, layer.opacity = 0, _FILL_OPACITIES.pop(layer, layer.opacity)
        self._comparison_view.set_outlines(has_outlines)

    def _on_inserted(self, event: Any) -> None:
        if self.outlines.value and self.registry.get_role(event.value):
            self._set_outlines(True)

    def _show_progress(self, progress: Progress) -> None:
        self.progress_bar.setValue(round(100 * progress.fraction))
        self.progress_bar.setFormat(progress.stage)

    def _show_message(self, text: str, is_error: bool) -> None:
        self.message.set_text(text, ERROR_COLOR if is_error else "transparent")

    def _show_prompt(self, text: str, actions: Mapping[str, Callable[[], object]]) -> None:
        self.prompt.set_text(text)
        self.prompt_buttons.visible = bool(actions)
        self.prompt_buttons.clear()
        for label, action in actions.items():  # Deferred, because it may delete its own button.
            self.prompt_buttons.append(Button(label, "", partial(self.defer, action)))

    def _show_result(self) -> None:
        display = self.current.active if self._is_table_enabled else None
        self.caption.visible = display is not None
        if display is None:
            self.table.set_rows([])
            self.notices.set_text("")
            self.totals.visible = False
            return
        result = display.result  # The selectors may have changed, so the caption names its scans.
        caption = f"{format_title(result.settings)} on {display.scan_name}"
        others = ", ".join(result.channels[1:]).upper()
        self.caption.value = f"{caption}, with {others}" if others else caption
        self.table.set_rows(_format_classes(display), result.colors, result.table())
        self.totals.value = _format_totals(result)
        self.totals.visible = bool(self.totals.value)
        edits = [f"Edited: {', '.join(dict.fromkeys(result.edits))}."] if result.edits else []
        self.notices.set_text("\n".join([*list_region_notes(result), *result.notices, *edits]))


class DataProbe(Component):
    """Displays the region, tissue fractions and intensities under the cursor."""

    def __init__(self, session: Session) -> None:
        self.bind_session(session)
        self.label, self._worker = TextLabel(word_wrap=False), self.jobs.create_worker()
        self.label.native.setFixedHeight(2 * self.label.native.fontMetrics().lineSpacing() + 2)
        # Each voxel's 1-based index in the packed maps, which is smaller than unpacked fractions.
        self._indices: dict[Packing, np.ndarray] = {}
        self.current.changed.connect(self._on_result_changed)
        self.connections.connect(self._on_cursor_moved, self.viewer.cursor.events.position)

    def _on_result_changed(self) -> None:
        result, self.label.value = self.current.result, ""
        self._worker.cancel()
        if result is None:
            self._indices = {}
        elif (packing := result.maps.packing) not in self._indices:
            indices = np.arange(1, len(result.maps.labels) + 1, dtype=np.int32)
            on_done = partial(setattr, self, "_indices")
            self._worker.start(lambda: {packing: packing.unpack(indices)}, on_done)

    def _on_cursor_moved(self, _: Any) -> None:
        """Reads only the result, because the layers may be partly updated to another grid."""
        display, text = self.current.active, ""
        if display and (indices := self._indices.get(display.result.maps.packing)) is not None:
            voxel = display.frame.find_voxel(self.viewer.cursor.position)
            if voxel is not None and self.viewer.dims.ndisplay == 2:
                text = _describe_voxel(display, voxel, indices)
        self.label.value = text


def _describe_voxel(display: DisplayResult, voxel: tuple[int, ...], indices: np.ndarray) -> str:
    result, file_voxel = display.result, tuple(display.frame.to_file_index(voxel))
    channels = result.inputs.channels.items() if result.inputs else ()
    values = "   ".join(f"{c.upper()} {format_number(data[file_voxel])}" for c, data in channels)
    if (index := indices[file_voxel] - 1) < 0:
        is_abnormal = display.abnormal is not None and display.abnormal[voxel]
        return f"{ABNORMAL if is_abnormal else 'Outside the mask'}\n{values}"
    title = result.names[result.maps.labels[index] - 1]
    if REGIONS in display.images:
        names = {row["index"]: row["name"] for row in display.region_rows}
        title = names.get(display.images[REGIONS][voxel], title)
    fractions = zip(result.names, result.maps.fractions[:, index], strict=True)
    tissues = ", ".join(f"{f:.0%} {name}" for name, f in fractions if f >= MIN_DISPLAYED_FRACTION)
    return f"{title}: {tissues}\n{values}"


def _format_classes(display: DisplayResult) -> Rows:
    result, rows = display.result, []
    has_deviations = len(result.channels) + bool(display.titles) <= MAX_WIDE_COLUMNS
    for values in result.table()[: len(result.classes)]:
        row = {"Class": values["name"]}
        if display.titles:
            row["Mostly"] = display.titles.get(values["index"], "")
        volume = {"mL": format_ml(values["volume_ml"])}
        row |= volume if result.grid.has_spacing else {"Voxels": str(values["voxels"])}
        row["%"] = format_number(values["percent_of_mask"], 1)
        for channel in result.channels:
            mean, sd = (format_number(values[f"{key}_{channel}"]) for key in ("mean", "sd"))
            name = channel.upper()
            row |= {f"{name} ± SD": f"{mean} ± {sd}"} if has_deviations else {name: mean}
        rows.append(row)
    return rows


def _format_totals(result: Segmentation) -> str:
    totals = []
    if result.intracranial_ml is not None:
        totals.append(f"Intracranial {format_ml(result.intracranial_ml)} mL")
    if result.lesion_ml is not None:
        count = "1 lesion" if result.lesion_count == 1 else f"{result.lesion_count} lesions"
        totals.append(f"{count}, {format_ml(result.lesion_ml)} mL")
    if result.abnormal_ml:
        totals.append(f"Abnormal {format_ml(result.abnormal_ml)} mL")
    if result.excluded_ml:
        totals.append(f"Excluded {format_ml(result.excluded_ml)} mL")
    return ".  ".join(totals)
