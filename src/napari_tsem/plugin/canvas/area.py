"""The central area of napari's window, where a grid of panes can replace the main canvas."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QObject, Signal
from qtpy.QtGui import QImage
from qtpy.QtWidgets import QGridLayout, QWidget

from ...report.defacing import find_visible_voxels
from ...result.privacy import needs_defacing
from ..layers.display_result import DisplayResult
from ..layers.frames import Frame
from ..session import Session
from .panes import Pane

COLUMN_COUNT = 2
MAX_PENDING_SLICES = 50  # Of up to 1 MB each, queued on the hidden main canvas.


class CanvasArea(QObject):
    clicked = Signal(object)  # A world position, in any view of the result.

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._pending_slices, viewer = session, 0, session.viewer
        self.panes: list[Pane] = []  # The visible ones.
        self._panel = QWidget()
        self._grid = QGridLayout(self._panel)
        self._grid.setContentsMargins(0, 2, 0, 2)
        self._grid.setSpacing(3)
        self._panel.hide()
        self.container.layout().addWidget(self._panel)
        session.connections.connect(self._on_removing, viewer.layers.events.removing)
        session.connections.connect(self._on_slice_changed, viewer.dims.events.point)
        session.connections.connect(self._on_notification, notification_manager.notification_ready)
        session.closed.connect(self._release_panes)

    @property
    def main(self) -> Any:
        """napari has no public name for it. A stored reference would keep a closed viewer alive."""
        return self._session.viewer.window._qt_viewer

    @property
    def container(self) -> Any:
        return self.main.parentWidget()

    def create_pane(self, title_color: str = "", crosshair_dims: Any = None) -> Pane:
        """It is hidden until `show_panes`, and is destroyed when the widget closes."""
        pane = Pane(self._session.connections, title_color, crosshair_dims)
        pane.setParent(self._panel)
        pane.hide()
        return pane

    def show_panes(self, panes: Sequence[Pane] = ()) -> None:
        """Without `panes`, shows the main canvas."""
        if list(panes) == self.panes:
            return
        for pane in self.panes:
            self._grid.removeWidget(pane)
            pane.hide()
        self.panes = list(panes)
        for index, pane in enumerate(panes):
            self._grid.addWidget(pane, *divmod(index, COLUMN_COUNT))
            pane.show()
        (self.main if panes else self._panel).hide()
        (self._panel if panes else self.main).show()

    def take_screenshot(self, display: DisplayResult) -> np.ndarray:
        """RGBA bytes, with the subject of `display` defaced."""
        widget = self._panel if self.panes else self.main.canvas.native
        models = [pane.model for pane in self.panes] or [self._session.viewer]
        with _hide_face([x for model in models for x in model.layers if x.visible], display):
            image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
        bits: Any = image.constBits()
        if hasattr(bits, "setsize"):  # PyQt's pointer has no length.
            bits.setsize(image.sizeInBytes())
        return np.frombuffer(bits, np.uint8).reshape(image.height(), image.width(), 4).copy()

    def _on_removing(self, _: object) -> None:
        """napari then flushes the hidden canvas's commands, in whichever GL context is current."""
        if self.panes:
            self.main.canvas.native.makeCurrent()

    def _on_slice_changed(self, _: object) -> None:
        """A canvas retains every slice that it receives until it next draws."""
        self._pending_slices = (self._pending_slices + 1) % MAX_PENDING_SLICES
        if self.panes and not self._pending_slices and self.main.canvas.native.isValid():
            self.main.canvas.native.grabFramebuffer()

    def _on_notification(self, event: Any) -> None:
        """napari shows its notifications on the main canvas, even while that is hidden."""
        if self.panes and event.severity != "debug":
            self._session.messages.posted.emit(str(event.message), event.severity == "error")

    def _release_panes(self) -> None:
        self.show_panes()
        for pane in self._panel.findChildren(Pane):
            pane.release_canvas()
        self._panel.deleteLater()


@contextmanager
def _hide_face(layers: Iterable[Any], display: DisplayResult) -> Iterator[None]:
    """Blanks the voxels that a report would omit, and hides layers on other grids."""
    is_visible = display.frame.to_layer(find_visible_voxels(display.result))
    should_hide_surfaces = needs_defacing(display.result)
    with ExitStack() as stack:
        for layer in () if is_visible.all() else layers:
            if isinstance(layer, Image | Labels) and _is_on_frame(layer, display.frame):
                if layer.data[~is_visible].any():
                    stack.callback(_set_data_silently, layer, layer.data)
                    data = np.array(layer.data)
                    data[~is_visible] = layer.contrast_limits[0] if isinstance(layer, Image) else 0
                    _set_data_silently(layer, data)
            elif isinstance(layer, Image | Labels) or should_hide_surfaces:
                stack.callback(setattr, layer, "visible", True)
                layer.visible = False
        yield


def _is_on_frame(layer: Any, frame: Frame) -> bool:
    if layer.multiscale or layer.data.shape[: layer.ndim] != frame.shape:
        return False
    return np.allclose(layer.data_to_world([0] * layer.ndim), frame.affine[:-1, -1])


def _set_data_silently(layer: Any, data: np.ndarray) -> None:
    """The layer redraws, but the change does not count as an edit."""
    with layer.events.data.blocker():
        layer.data = data
