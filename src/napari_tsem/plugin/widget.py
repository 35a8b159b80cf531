"""The "Segment" widget: tabs above, and the result's table below."""

import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from threading import Thread
from typing import Any

import napari
import numba
import numpy as np
from magicgui.widgets import Container
from pint import get_application_registry
from qtpy.QtCore import QEvent, QSize, Qt, QTimer
from qtpy.QtWidgets import QApplication, QFrame, QScrollArea, QTabWidget

from ..comparison.labelling import format_title
from ..pipeline import warm_up
from .canvas.area import CanvasArea
from .canvas.comparison_view import ComparisonView
from .canvas.four_up_view import FourUpView
from .layers.display_result import DisplayResult
from .layers.result_layers import UNDO_KEY
from .panels.compare import ComparePanel
from .panels.export import ExportPanel
from .panels.fit import FitPanel
from .panels.footer import Footer
from .panels.panel import Panel
from .panels.regions import RegionsPanel
from .panels.review import ReviewPanel
from .panels.segment import SegmentPanel
from .panels.steer import SteerPanel
from .panels.view import ViewPanel
from .qt.dialogs import confirm_discard, get_preferences
from .sample_data import sample_slice
from .session import Session

WIDTH_PX = 400  # For seven tabs and a table of three channels.
HEIGHT_HINT_PX = 2000  # Taller than a screen: napari limits a dock's height to its size hint.
WARM_UP_THREAD_NAME = "tsem-warm-up"


class _TabPage(QScrollArea):
    """Scrolls, so that a tall tab never makes the window taller than the screen."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self.setWidget(panel.native)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def sizeHint(self) -> QSize:
        return QSize(WIDTH_PX, HEIGHT_HINT_PX)


class SegmentWidget(Container):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__(labels=False)
        # Through napari's proxy, identity comparisons of layers would fail.
        self.session = session = Session(getattr(napari_viewer, "__wrapped__", napari_viewer))
        self.area = CanvasArea(session)
        self.views = FourUpView(session, self.area)
        comparison_view = ComparisonView(session, self.area, self.views)
        self.footer = Footer(session, self.views, comparison_view)
        self.export = ExportPanel(session, self.area)
        self.segment = SegmentPanel(session, self.export.save_result, self._run_and_compare)
        self.review = ReviewPanel(session, self.segment.insertions, self.segment.restorer)
        self.segment.opener.open_batch = self.review.open_batch
        self.regions, self.view = RegionsPanel(session, self.views), ViewPanel(session, self.views)
        self.compare = ComparePanel(session, comparison_view, self._adopt_result, self._open_slice)
        self.fit = FitPanel(session, self.segment.settings["classes"], self.segment.lesions)
        self.steer = SteerPanel(session, self.footer.table, self.area)
        self._build_layout()
        self._connect_viewer(session.viewer)
        if self.area.container.isVisible():
            comparison_view.prepare_panes()
        _start_warm_up()

    def show_tab(self, title: str) -> None:
        self.tabs.setCurrentIndex(list(self._panels).index(title))

    def _build_layout(self) -> None:
        self.tabs = QTabWidget()
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 4px }")
        titles = "Segment", "Regions", "Compare", "View", "Fit", "Steer", "Export"
        self._panels: dict[str, Panel] = {title: getattr(self, title.lower()) for title in titles}
        for title, panel in self._panels.items():
            self.tabs.addTab(_TabPage(panel), title)
        self.tabs.currentChanged.connect(self._on_tab_changed)
        self.margins = (2, 2, 2, 2)
        self.native.setMinimumWidth(WIDTH_PX)
        self.native.layout().addWidget(self.review.native)
        self.native.layout().addWidget(self.tabs, 1)
        self.native.layout().addWidget(self.footer.native)

    def _connect_viewer(self, viewer: Any) -> None:
        session, install_filter = self.session, self.session.connections.install_filter
        for target in (self.native, self.area.main, self.area.container):
            self.segment.opener.accept_drops(target)
        viewer.bind_key(UNDO_KEY, lambda _: session.current.undo(), overwrite=True)
        session.closed.connect(lambda: viewer.bind_key(UNDO_KEY, None, overwrite=True))
        install_filter(self.area.container.window(), QEvent.Type.Close, self._on_window_close)
        install_filter(self.area.main, QEvent.Type.Close, self._on_viewer_close)
        self.native_parent_changed.connect(self._on_parent_changed)
        self.native.destroyed.connect(session.stop)
        QApplication.instance().aboutToQuit.connect(session.stop)  # type: ignore[union-attr]
        for layer in reversed(list(viewer.layers)):
            if session.current.load_layer(layer):
                break
        if (result := session.current.result) is not None and result.inputs is None:
            self.segment.restorer.restore([])
        self.views.set_enabled(get_preferences().value("four_views", False, bool))

    def _run_and_compare(self, shows_errors: bool = False) -> None:
        def start_comparison() -> None:
            self.compare.reset_sources(shows_errors)
            self.compare.run()
            self.show_tab("Compare")

        if self.segment.is_up_to_date:
            start_comparison()
        else:
            self.segment.run(start_comparison)

    def _open_slice(self) -> None:
        """Opens the five-class sample, fits it and compares the starts against its truth."""

        def add_and_compare(specs: list[Any]) -> None:
            self.segment.opener.add_layers(specs)
            defer = self.segment.defer  # Twice, because each insertion defers its own handling.
            defer(defer, self._run_and_compare, True)

        self.session.jobs.start("Making the five-class slice", sample_slice, add_and_compare)

    def _adopt_result(self, display: DisplayResult, is_refit: bool) -> None:
        had_regions = bool(self.compare.display.region_rows)
        self.segment.adopt_result(display, is_refit)
        self.show_tab("Segment")
        text = f"The result is now {format_title(display.result.settings)}."
        if had_regions and not display.region_rows:
            text += " It has no anatomy, and so no regions or lesions. Run brings those back."
        self.session.messages.show_info(text)

    def _on_tab_changed(self, index: int) -> None:
        """What one tab put in the canvas must not be mistaken for the result under another."""
        selected = self._panels[self.tabs.tabText(index)]
        for panel in self._panels.values():
            if panel is not selected:
                panel.on_leave()
        self.compare.set_view_allowed(selected is self.compare or selected is self.export)
        self.footer.set_table_enabled(selected is not self.compare and selected is not self.regions)
        selected.on_enter()

    def _on_window_close(self, event: Any) -> bool:
        """Confirms unsaved edits. With only the subject's layers, it replaces napari's dialog."""
        subject, layer_count = self.session.subject, len(self.session.viewer.layers)
        if confirm_discard(self.native, subject.describe_unsaved()):
            if not event.spontaneous() or len(subject.list_layers()) < layer_count:
                return False
            QTimer.singleShot(0, self.session.stop)
            QTimer.singleShot(0, self.area.container.window().close)
        event.ignore()
        return True

    def _on_viewer_close(self, _: object) -> bool:
        self.session.close()
        return False

    def _on_parent_changed(self) -> None:
        if self.native.parent() is None:  # Closing the dock only unparents the widget.
            self.session.close()


@cache
def _start_warm_up() -> None:
    """Loads what the first run would wait for, while the user opens a scan."""
    # napari silences this when it creates a Labels layer, but numba resets the filters to compile.
    warnings.filterwarnings("ignore", "Conversion from CIE-LAB", UserWarning)
    get_application_registry().Unit("mm")  # Otherwise the first scan would wait for napari's units.
    Thread(target=_load_dependencies, name=WARM_UP_THREAD_NAME, daemon=True).start()


def _load_dependencies() -> None:
    # napari's first Labels layer would load these two on the GUI thread, for 1 to 2 s.
    import_module("pandas")
    numba.typed.Dict.empty(numba.uint8, numba.uint8)[np.uint8(0)] = np.uint8(0)
    with suppress(Exception):  # The first run raises the same error, and reports it.
        warm_up()
