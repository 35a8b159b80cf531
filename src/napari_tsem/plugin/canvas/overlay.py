"""The crosshair and the orientation letters, over any napari canvas.

napari's own crosshair follows the mouse, and its text overlay cannot be centred on a side.
"""

from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QEvent, QLineF, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QWidget

from ..layers.frames import AXIS_CODES
from ..layers.metadata import get_info
from ..qt.connections import Connections

AXIS_COLORS = ("#f34a33", "#6eb04b", "#edd54c")  # 3D Slicer's, for axial, coronal and sagittal.
LETTER_COLOR = "#e69f00"
AXIS_HALF_LENGTH_MM = 25  # In 3D. Lines through the whole brain would hide its depth.
GAP_PX = 6  # Keeps the voxel under the crosshair visible.


class Overlay(QWidget):
    def __init__(self, canvas: QWidget, model: Any, connections: Connections, dims: Any = None):
        """The crosshair is at `dims.point`, or else at the model's."""
        super().__init__(canvas)
        self._model, self._dims = model, dims or model.dims
        self.letters, self.has_crosshair = "", False
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.resize(canvas.size())
        self.show()
        connections.install_filter(canvas, QEvent.Type.Resize, self._on_resize)
        camera, point = model.scene.camera.events, self._dims.events.point
        connections.connect(self._on_view_changed, camera.center, camera.zoom, camera.angles, point)

    def set_annotations(self, letters: str, has_crosshair: bool) -> None:
        """`letters` are for the left, right, top and bottom."""
        self.letters, self.has_crosshair = letters, has_crosshair
        self.update()

    def map_to_canvas(self, position: Any) -> tuple[float, float]:
        """From a world position to x and y."""
        camera, axes = self._model.scene.camera, list(self._model.dims.displayed)
        offset = (np.array(position)[axes] - camera.center[-len(axes) :]) * camera.zoom
        if len(axes) == 3:  # The projection is orthographic.
            up = np.array(camera.up_direction)
            y, x = -offset @ up, offset @ np.cross(camera.view_direction, up)
        else:
            y, x = offset * _get_axis_signs(camera)
        return self.width() / 2 + x, self.height() / 2 + y

    def paintEvent(self, _: Any) -> None:
        with QPainter(self) as painter:
            if self.has_crosshair and self._model.dims.ndim == len(self._dims.point) == 3:
                self._paint_crosshair(painter, np.array(self._dims.point))
            self._paint_letters(painter)

    def _paint_crosshair(self, painter: QPainter, point: np.ndarray) -> None:
        """A line has the colour of the plane that it marks in 2D, or is normal to in 3D."""
        if self._model.dims.ndisplay == 2:
            (x, y), (vertical, horizontal) = self.map_to_canvas(point), self._model.dims.displayed
            painter.setPen(QColor(AXIS_COLORS[horizontal]))
            painter.drawLine(QLineF(x, 0, x, y - GAP_PX))
            painter.drawLine(QLineF(x, y + GAP_PX, x, self.height()))
            painter.setPen(QColor(AXIS_COLORS[vertical]))
            painter.drawLine(QLineF(0, y, x - GAP_PX, y))
            painter.drawLine(QLineF(x + GAP_PX, y, self.width(), y))
        else:
            for offset, color in zip(AXIS_HALF_LENGTH_MM * np.eye(3), AXIS_COLORS, strict=True):
                start, end = self.map_to_canvas(point - offset), self.map_to_canvas(point + offset)
                painter.setPen(QColor(color))
                painter.drawLine(QLineF(*start, *end))

    def _paint_letters(self, painter: QPainter) -> None:
        flag, rect = Qt.AlignmentFlag, self.rect().adjusted(3, 1, -3, -1)
        alignments = [flag.AlignLeft | flag.AlignVCenter, flag.AlignRight | flag.AlignVCenter]
        alignments += [flag.AlignTop | flag.AlignHCenter, flag.AlignBottom | flag.AlignHCenter]
        painter.setPen(QColor(LETTER_COLOR))
        for letter, alignment in zip(self.letters, alignments, strict=False):
            box = painter.boundingRect(rect, alignment, letter)
            painter.fillRect(box.adjusted(-2, 0, 2, 0), QColor("black"))
            painter.drawText(rect, alignment, letter)

    def _on_view_changed(self, _: object) -> None:
        if self.has_crosshair:
            self.update()

    def _on_resize(self, event: Any) -> bool:
        self.resize(event.size())
        return False


def is_upright(layer: Any) -> bool:
    info = get_info(layer)
    return info is not None and info.frame.is_upright and min(layer.scale) > 0


def has_upright_scans(viewer: Any) -> bool:
    """Orientation letters are shown only if every visible scan is known to be upright."""
    layers = [layer for layer in viewer.layers if layer.visible]
    scans = [layer for layer in layers if isinstance(layer, Image)] or layers
    return bool(scans) and all(map(is_upright, scans))


def get_orientation_letters(model: Any) -> str:
    """Left, right, top and bottom, for upright layers in a viewer or a pane."""
    if (model.dims.ndim, model.dims.ndisplay) != (3, 2) or model.canvas.grid.enabled:
        return ""
    pairs = zip(model.dims.displayed, _get_axis_signs(model.scene.camera), strict=True)
    vertical, horizontal = (AXIS_CODES[axis][::sign] for axis, sign in pairs)
    return horizontal + vertical


def _get_axis_signs(camera: Any) -> tuple[int, int]:
    """Whether the displayed axes run down and to the right (1), or the opposite way (-1)."""
    vertical, horizontal = map(str, camera.orientation2d)
    return 1 if vertical == "down" else -1, 1 if horizontal == "right" else -1
