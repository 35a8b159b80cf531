"""Up to four segmentations of a subject side by side, with linked cameras and slices."""

from collections.abc import Sequence
from functools import partial

from ...comparison import PanelComparison
from ...comparison.experiment import KINDS
from ...comparison.figure import ERROR_MAP_ALPHA, LABEL_OPACITY, MARK_COLOR, MARK_OPACITY
from ..layers.display_result import DisplayResult
from ..layers.metadata import LayerInfo
from ..layers.specs import Spec, build_image, build_overlay
from ..session import Component, Session
from .area import CanvasArea
from .four_up_view import DIMS_ORDERS, FourUpView
from .overlay import get_orientation_letters
from .panes import PRELOADED_KINDS, Pane, SyncGuard, compute_bounds

PaneContents = Sequence[tuple[str, list[Spec]]]  # Per pane: a title, and scan, labels and marks.


def build_contents(comparison: PanelComparison, display: DisplayResult, marks: str) -> PaneContents:
    """`marks` is "differences", "errors", or empty for none."""
    result, frame, contents = display.result, display.frame, []
    volume = result.mean_image() if (volume := result.scan()) is None else volume
    scan = build_image("Scan", volume, LayerInfo(frame, is_derived=True))
    shows_errors = marks == "errors" and comparison.has_scores
    masks = comparison.compute_marks(shows_errors)
    alpha = f"{round(255 * ERROR_MAP_ALPHA):02x}" if shows_errors else ""
    style = {"opacity": MARK_OPACITY, "visible": bool(marks)}
    for panel, (mask, subtitle) in zip(comparison.panels, masks, strict=True):
        classes = {
            label: (row["name"], row["color"] + alpha) for label, row in panel.classes.items()
        }
        labels = build_overlay("Labels", panel.labels, frame, classes)
        overlay = build_overlay("Marks", mask, frame, {1: ("Marked", MARK_COLOR)}, **style)
        contents.append((f"{panel.title}\n{subtitle}", [scan, labels, overlay]))
    return contents


class ComparisonView(Component):
    """It has separate canvases, so the user's layers and layout are never modified."""

    def __init__(self, session: Session, area: CanvasArea, views: FourUpView) -> None:
        self.bind_session(session)
        self._area, self._views, self._syncing = area, views, SyncGuard()
        self.panes: list[Pane] = []
        self.pane_count = 0  # Of the panes in use.
        self.has_outlines = self.is_drawn = False
        self._maximized: Pane | None = None
        session.main_view_requested.connect(self.hide)
        session.closed.connect(self.panes.clear)

    @property
    def is_active(self) -> bool:
        return self.pane_count > 0

    @property
    def slice_axis(self) -> int:
        return int(self.panes[0].model.dims.order[0])

    def prepare_panes(self) -> None:
        """Builds the canvases and their layers in idle time, before they are needed."""
        for index in range(len(KINDS)):
            self.jobs.idle_queue.add(self._ensure_pane, index)
            for _ in PRELOADED_KINDS:
                self.jobs.idle_queue.add(self._preload_layer, index)

    def show(self, contents: PaneContents, display: DisplayResult) -> None:
        is_new, self.pane_count, self.is_drawn = not self.is_active, len(contents), False
        for index, content in enumerate(contents):
            self.defer(self._fill_pane, index, *content)
        self.defer(self._update_layout, display, is_new)

    def hide(self) -> None:
        if self.is_active:
            self.pane_count, self._maximized, self.is_drawn = 0, None, False
            self._views.set_suspended(False)
            self.session.state_changed.emit()

    def set_outlines(self, has_outlines: bool) -> None:
        self.has_outlines = has_outlines
        for pane in self.panes:
            for layer in pane.model.layers[1:2]:
                layer.contour, layer.opacity = (1, 1) if has_outlines else (0, LABEL_OPACITY)

    def set_slice(self, position: float) -> None:
        (self._maximized or self.panes[0]).model.dims.set_point(self.slice_axis, position)

    def switch_plane(self) -> None:
        if self.is_active and self.viewer.dims.ndim == 3 and self.current.display:
            order = DIMS_ORDERS[(self.slice_axis + 1) % 3]
            self._update_layout(self.current.display, True, order)

    def _preload_layer(self, index: int) -> None:
        if not self.panes[index].title.text():  # It has not been used yet.
            with self._syncing:
                self.panes[index].preload_layer()

    def _ensure_pane(self, index: int) -> None:
        if index >= len(self.panes):
            self.panes.append(pane := self._area.create_pane())
            # Deferred, because the signal comes from napari's mouse handler.
            pane.double_clicked.connect(partial(self.defer, self._toggle_maximized, pane))
            sync, camera = partial(self._sync_panes, pane), pane.model.scene.camera.events
            self.connections.connect(sync, camera.center, camera.zoom, pane.model.dims.events.point)

    def _fill_pane(self, index: int, title: str, specs: list[Spec]) -> None:
        if self.is_active:
            self._ensure_pane(index)
            with self._syncing:
                self.panes[index].set_layers(specs)
            self.panes[index].title.setText(title)

    def _update_layout(self, display: DisplayResult, is_new: bool, order: tuple = ()) -> None:
        if not self.is_active:
            return
        self._views.set_suspended(True)
        self.set_outlines(self.has_outlines)
        panes, dims = self.panes[: self.pane_count], self.viewer.dims
        bounds = compute_bounds(display)
        order = order or (dims if is_new else panes[0].model.dims).order
        self._maximized = self._maximized if self._maximized in panes else None
        self._area.show_panes([self._maximized] if self._maximized else panes)
        for pane in panes:
            with self._syncing:
                if pane.model.dims.ndim == dims.ndim:
                    pane.model.dims.update({"order": order, "point": dims.point})
                if is_new:
                    pane.zoom_to_bounds(*bounds)
            letters = get_orientation_letters(pane.model) if display.frame.is_upright else ""
            pane.overlay.set_annotations(letters, has_crosshair=False)
        self._sync_panes(self._maximized or panes[0])
        self.is_drawn = True
        self.session.state_changed.emit()

    def _toggle_maximized(self, pane: Pane) -> None:
        if self.is_active:
            self._maximized = None if self._maximized else pane
            self._area.show_panes([pane] if self._maximized else self.panes[: self.pane_count])
            self.defer(self._sync_panes, pane)

    def _sync_panes(self, source: Pane, _: object = None) -> None:
        if source not in self._area.panes or self._syncing:
            return
        camera, dims = source.model.scene.camera, source.model.dims
        others = [pane.model for pane in self._area.panes if pane is not source]
        with self._syncing:
            for model in others:
                model.scene.camera.update({"center": camera.center, "zoom": camera.zoom})
            for model in (*others, self.viewer):
                if model.dims.ndim == dims.ndim:
                    model.dims.point = dims.point
