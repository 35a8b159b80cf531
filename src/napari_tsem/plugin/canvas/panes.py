"""Additional napari canvases, each with a few layers that it reuses."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from napari.qt import QtViewer
from nibabel.affines import apply_affine
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLabel, QSizePolicy, QVBoxLayout, QWidget

from ...core.packing import find_bounding_box
from ..layers.display_result import CLASSES, DisplayResult
from ..layers.specs import Spec, get_kind, update_data
from ..qt.connections import Connections
from .overlay import Overlay

STYLE_KEYS = ("colormap", "opacity", "blending", "gamma", "contour", "interpolation2d")
PRELOADED_KINDS = ("image", "labels", "labels")  # A scan, its classes, and lesions or marks.
DRAG_THRESHOLD_PX = 4
MARGIN_FACTOR = 1.12  # Leaves space for the orientation letters.


def detect_click(event: Any) -> Generator[None, None, bool]:
    """For napari's drag callbacks: waits for the release, and returns False for a drag."""
    start = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        yield
    return bool(np.abs(event.pos - start).max() <= DRAG_THRESHOLD_PX)


def compute_bounds(display: DisplayResult) -> tuple[np.ndarray, np.ndarray]:
    """The centre and size of the labelled voxels, in world coordinates."""
    box = find_bounding_box(display.images[CLASSES] > 0)
    corners = np.transpose([(side.start, side.stop) for side in box]) - 0.5
    start, end = apply_affine(display.frame.affine, corners)
    return (start + end) / 2, np.abs(end - start)


class SyncGuard:
    """True inside a `with` block, where views are moved by code and must not move each other."""

    _depth = 0

    def __bool__(self) -> bool:
        return self._depth > 0

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1


class _PaneViewer(QtViewer):
    def _bind_shortcuts(self) -> None:
        """The main viewer has bound them, and rebinding would dominate a pane's start-up time."""


class Pane(QWidget):
    clicked = Signal(object)  # A world position.
    double_clicked = Signal()

    def __init__(self, connections: Connections, title_color: str, crosshair_dims: Any) -> None:
        super().__init__()
        self.model = model = ViewerModel()
        self.view, self.title = _PaneViewer(model), QLabel()
        self.view.setAcceptDrops(False)
        self.view.setMinimumSize(1, 1)
        self.title.setTextFormat(Qt.TextFormat.PlainText)
        self.title.setWordWrap(True)
        self.title.setStyleSheet(f"color: {title_color}" if title_color else "")
        self.canvas = self.view.canvas.native
        self.overlay = Overlay(self.canvas, model, connections, crosshair_dims)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.title)
        layout.addWidget(self.view, 1)
        # So that a grid gives all its panes one size, whatever their content.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self._bounds: tuple[np.ndarray, np.ndarray] | None = None
        model.mouse_double_click_callbacks[:] = [lambda *_: self.double_clicked.emit()]
        model.mouse_drag_callbacks.append(self._on_press)
        connections.connect(self._update_camera, model.canvas.events.size)

    def release_canvas(self) -> None:
        """napari's canvas must be closed to free its GPU memory."""
        self.view.setParent(None)
        self.view.close()
        del self.view, self.canvas, self.overlay

    @property
    def is_preloaded(self) -> bool:
        return len(self.model.layers) >= len(PRELOADED_KINDS)

    def preload_layer(self) -> None:
        """Adds one placeholder layer. Adding all at once would block the GUI."""
        if not self.is_preloaded:
            voxel, kind = np.zeros((1, 1, 1), np.uint8), PRELOADED_KINDS[len(self.model.layers)]
            self.model.add_layer(Layer.create(voxel, {"units": ("mm",) * voxel.ndim}, kind))
            if self.window().isVisible():  # type: ignore[union-attr]
                self.canvas.grabFramebuffer()  # Initializes OpenGL, and compiles the shaders.

    def set_layers(self, specs: Sequence[Spec]) -> None:
        layers, is_volume = self.model.layers, bool(specs) and specs[0].kind != "surface"
        if len(layers) and specs and layers[0].ndim != (specs[0].data.ndim if is_volume else 3):
            self.canvas.makeCurrent()  # See `CanvasArea._on_removing`.
            layers.clear()
        for index, spec in enumerate(specs):
            reusable = [i for i in range(index, len(layers)) if get_kind(layers[i]) == spec.kind]
            if reusable:
                layers.move(reusable[0], index)
                _update_layer(layers[index], spec)
            else:
                layers.insert(index, _create_layer(spec))
        for layer in layers[len(specs) :]:
            _set_if_changed(layer, "visible", False)
            if is_volume:  # Or it would retain another subject's data, and extend the slider.
                voxel = layer.data if layer.data.size == 1 else np.zeros([1] * layer.ndim, np.uint8)
                update_data(layer, specs[0]._replace(data=voxel))
        if layers.selection:
            layers.selection.clear()  # A selected layer would receive napari's painting shortcuts.

    def zoom_to_bounds(self, center: np.ndarray, size: np.ndarray) -> None:
        """Fits a box in world coordinates to the canvas, now and after each resize."""
        self._bounds = center, size
        self._update_camera()

    def _update_camera(self, *_: object) -> None:
        if self._bounds is not None and len(self._bounds[0]) == self.model.dims.ndim:
            (center, size), axes = self._bounds, list(self.model.dims.displayed)
            pixels = np.array([self.canvas.height(), self.canvas.width()])
            self.model.scene.camera.center = tuple(center[axes])
            self.model.scene.camera.zoom = float((pixels / size[axes[-2:]]).min() / MARGIN_FACTOR)

    def _on_press(self, _: Any, event: Any) -> Iterator[None]:
        position = event.position
        if (yield from detect_click(event)):
            self.clicked.emit(position)


def _create_layer(spec: Spec) -> Any:
    options = dict(spec.options)
    contour = options.pop("contour", 0)  # The constructor does not accept it.
    layer: Any = Layer.create(spec.data, options, spec.kind)
    if contour:
        layer.contour = contour
    return layer


def _update_layer(layer: Any, spec: Spec) -> None:
    if spec.kind == "surface":
        layer.visible = False  # Otherwise it would be drawn with the old vertices' colours.
        layer.vertex_colors, layer.data = None, spec.data
        layer.vertex_colors = spec.options["vertex_colors"]
    else:
        is_same_array = layer.data is spec.data
        update_data(layer, spec)
        if is_same_array and spec.kind == "labels":
            layer.refresh(thumbnail=False, extent=False)  # It may have been painted.
    limits = spec.options.get("contrast_limits")
    if limits is not None and tuple(layer.contrast_limits) != tuple(limits):
        layer.contrast_limits_range = layer.contrast_limits = limits
    for key in set(STYLE_KEYS) & set(spec.options):
        _set_if_changed(layer, key, spec.options[key])
    _set_if_changed(layer, "visible", spec.options.get("visible", True))


def _set_if_changed(layer: Any, key: str, value: Any) -> None:
    """Each assignment causes a redraw."""
    if (old := getattr(layer, key)) is not value and (key == "colormap" or old != value):
        setattr(layer, key, value)
