"""The 3D view: a selected structure inside a translucent cortex."""

from functools import partial

import numpy as np
from qtpy.QtCore import QObject, Signal

from ..layers.display_result import DisplayResult
from ..layers.specs import Spec
from ..session import Component, Session
from .area import CanvasArea
from .panes import Pane, compute_bounds
from .surfaces import Structure, build_surfaces

# From the left, slightly anterior and superior. The axes are IPL.
VIEW_DIRECTION, UP_DIRECTION = (0.45, 0.5, -1), (-1, 0, 0)
TITLE_COLOR = "#7483e9"  # 3D Slicer's.


class SurfaceView(QObject, Component):
    double_clicked = Signal()
    structure_changed = Signal()

    def __init__(self, session: Session, area: CanvasArea) -> None:
        super().__init__()
        self.bind_session(session)
        self._area, self._worker, self.structure = area, self.jobs.create_worker(), Structure()
        self._pane: Pane | None = None
        self._is_visible, self._is_stale, self._is_zoomed = False, True, False
        session.current.changed.connect(self._invalidate_surfaces)
        session.current.replaced.connect(self._on_result_replaced)
        session.closed.connect(partial(setattr, self, "_pane", None))

    @property
    def pane(self) -> Pane:
        if self._pane is None:
            self._pane = self._area.create_pane(TITLE_COLOR, self.viewer.dims)
            self._pane.title.setText("3D")
            self._pane.overlay.set_annotations("", has_crosshair=True)
            self._pane.double_clicked.connect(self.double_clicked)
        return self._pane

    def set_visible(self, is_visible: bool) -> None:
        """Surfaces are computed only while the view is visible."""
        self._is_visible = is_visible
        if not (is_visible and self._is_stale):
            return
        self._is_stale, display = False, self.current.active
        self._worker.cancel()
        if display is None or len(display.frame.shape) != 3 or min(display.frame.shape) < 2:
            self.pane.set_layers([])
            self.pane.title.setText("3D: press Run to see the brain")
        else:
            compute = partial(build_surfaces, display, self.structure)
            self._worker.start(compute, partial(self.defer, self._draw_surfaces, display))

    def set_structure(self, structure: Structure) -> None:
        if structure != self.structure:
            self.structure = structure
            self._invalidate_surfaces()
            self.structure_changed.emit()

    def _invalidate_surfaces(self) -> None:
        self._is_stale = True
        self.set_visible(self._is_visible)

    def _on_result_replaced(self) -> None:
        self._is_zoomed = False
        if self._pane is not None:
            self._pane.set_layers([])  # They may be another subject's.
        self.set_structure(Structure())

    def _draw_surfaces(self, display: DisplayResult, output: tuple[str, list[Spec]]) -> None:
        if self.current.active is None or self.current.active.images is not display.images:
            return  # Newer surfaces are being computed.
        (title, specs), pane, dims = output, self.pane, self.pane.model.dims
        pane.title.setText(f"3D: {title}")
        dims.ndisplay = 3 if dims.ndim == 3 else 2
        pane.set_layers(specs)
        if specs and not self._is_zoomed:
            self._is_zoomed, dims.ndisplay = True, 3
            center, size = compute_bounds(display)
            pane.model.scene.camera.set_view_direction(VIEW_DIRECTION, up_direction=UP_DIRECTION)
            pane.zoom_to_bounds(center, np.full(3, size.max()))
