"""3D Slicer's Four-Up layout: axial, coronal, sagittal and 3D views with one crosshair.

The slice views mirror the viewer's visible layers, and the crosshair is `viewer.dims.point`.
A maximized slice view is napari's main canvas, so all of napari's tools work in it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QObject, Signal

from ..layers.frames import get_transform
from ..layers.result_layers import UNDO_KEY
from ..layers.specs import Spec
from ..session import Component, Session
from .area import CanvasArea
from .overlay import AXIS_COLORS, Overlay, get_orientation_letters, has_upright_scans, is_upright
from .panes import STYLE_KEYS, Pane, SyncGuard, compute_bounds, detect_click
from .surface_view import SurfaceView

TITLES = ("Axial", "Coronal", "Sagittal")
DIMS_ORDERS = ((0, 1, 2), (1, 0, 2), (2, 0, 1))
VIEW_3D = 3  # A slice view's index is its axis.
_KEYS = {"labels": ["contour"], "image": ["gamma", "interpolation2d", "contrast_limits", "rgb"]}
_MIRRORED_EVENTS = {*STYLE_KEYS, "inserted", "removed", "reordered", "visible", "data", "paint"}
_MIRRORED_EVENTS |= {"contrast_limits", "scale", "translate", "affine"}


class FourUpView(QObject, Component):
    changed = Signal()

    def __init__(self, session: Session, area: CanvasArea) -> None:
        super().__init__()
        self.bind_session(session)
        self._area, viewer, connect = area, session.viewer, session.connections.connect
        self.slice_panes: list[Pane] = []
        self.surface_view = SurfaceView(session, area)
        self.overlay = Overlay(area.main.canvas.native, viewer, session.connections)
        self.is_enabled = self.is_suspended = False  # Suspended while a comparison is displayed.
        self.maximized: int | None = None  # A view's index.
        self._is_crosshair_pinned = False  # It is then drawn without the four views too.
        self._last_axis = 0  # Of the slice view that was used last.
        self._is_update_pending, self._syncing = False, SyncGuard()
        self._zoom_key: object = None  # Identifies what the slice views were last zoomed to.
        connect(self._on_layer_event, viewer.layers.events)
        connect(self._sync_crosshair, viewer.dims.events.point)
        connect(self.schedule_update, viewer.scene.camera.events.orientation)
        connect(self.schedule_update, viewer.canvas.grid.events.enabled)
        connect(self._on_dims_changed, viewer.dims.events.order, viewer.dims.events.ndisplay)
        self.surface_view.double_clicked.connect(partial(self._toggle_maximized, VIEW_3D))
        session.current.changed.connect(self.schedule_update)
        session.current.replaced.connect(self._on_result_replaced)
        viewer.mouse_double_click_callbacks.insert(0, self._on_main_double_click)
        viewer.mouse_drag_callbacks.append(self._on_main_press)
        session.closed.connect(self._disconnect_viewer)
        self.schedule_update()

    @property
    def is_active(self) -> bool:
        is_3d = self.viewer.dims.ndim == 3 and min(self.viewer.dims.nsteps) > 1
        return self.is_enabled and is_3d and not self.is_suspended

    @property
    def is_tiled(self) -> bool:
        return self.is_active and self.maximized is None

    @property
    def _is_built(self) -> bool:
        return len(self.slice_panes) == 3 and self.slice_panes[-1].is_preloaded

    def set_enabled(self, is_enabled: bool) -> None:
        self.is_enabled, self.maximized = is_enabled, None
        if is_enabled and (layer := self.viewer.layers.selection.active) is not None:
            layer.mode = "pan_zoom"
        self.schedule_update()
        self.changed.emit()

    def set_suspended(self, is_suspended: bool) -> None:
        self.is_suspended = is_suspended
        self.schedule_update()

    def maximize(self, view: int) -> None:
        """A slice view is replaced by the main canvas, with the same field of view."""
        self.maximized = view
        if view != VIEW_3D:
            self._last_axis = view
            with self._syncing:
                self.viewer.dims.update({"ndisplay": 2, "order": DIMS_ORDERS[view]})
        self._update_layout()
        if view < len(self.slice_panes):
            self.defer(self._copy_camera, self.slice_panes[view])
        self.changed.emit()

    def move_crosshair(self, position: Any) -> None:
        """To the centre of the voxel at a world position."""
        if len(position) == (dims := self.viewer.dims).ndim:
            start, _, step = np.transpose(dims.range)
            dims.point = tuple(start + step * np.rint((position - start) / step))
            self.viewer.cursor.position = dims.point  # For the data probe.

    def show_position(self, position: Any) -> None:
        """Moves the crosshair there and makes it visible, without changing the layout."""
        self.move_crosshair(position)
        if not self.is_tiled:
            dims = self.viewer.dims
            self.viewer.scene.camera.center = np.take(dims.point, dims.displayed)
        self.set_crosshair_pinned(True)

    def set_crosshair_pinned(self, is_pinned: bool) -> None:
        self._is_crosshair_pinned = is_pinned
        self.schedule_update()

    def schedule_update(self, *_: object) -> None:
        if not self._is_update_pending:
            self._is_update_pending = True
            self.defer(self._update_views)

    def _update_views(self) -> None:
        self._is_update_pending = False
        has_crosshair = self.is_enabled or self._is_crosshair_pinned
        self.overlay.set_annotations(self._get_letters(self.viewer), has_crosshair)
        if self.is_tiled and not self._is_built:
            self._build_incrementally()
            self.schedule_update()
            return
        self._update_layout()
        if self.is_tiled:
            for axis, pane in enumerate(self.slice_panes):
                self.defer(self._copy_layers, axis, pane)
            self.defer(self._zoom_to_subject)

    def _get_letters(self, model: Any) -> str:
        return get_orientation_letters(model) if has_upright_scans(self.viewer) else ""

    def _update_layout(self) -> None:
        self.surface_view.set_visible(self.is_active and self.maximized in (None, VIEW_3D))
        if self.is_tiled and self._is_built:
            axial, coronal, sagittal = self.slice_panes
            self._area.show_panes([axial, self.surface_view.pane, coronal, sagittal])
        elif not self.is_suspended:
            is_3d_only = self.is_active and self.maximized == VIEW_3D
            self._area.show_panes([self.surface_view.pane] if is_3d_only else [])

    def _build_incrementally(self) -> None:
        """One pane or one layer per call, so that the GUI never blocks."""
        if self.slice_panes and not self.slice_panes[-1].is_preloaded:
            with self._syncing:
                self.slice_panes[-1].preload_layer()
            return
        axis = len(self.slice_panes)
        self.slice_panes.append(pane := self._area.create_pane(AXIS_COLORS[axis]))
        pane.model.bind_key(UNDO_KEY, lambda _: self.current.undo())
        pane.clicked.connect(partial(self._on_click, axis))
        pane.double_clicked.connect(partial(self._toggle_maximized, axis))
        self.connections.connect(partial(self._on_slider_moved, axis), pane.model.dims.events.point)
        self.connections.connect(self._on_cursor_moved, pane.model.cursor.events.position)

    def _list_volumes(self) -> list[Any]:
        layers = (x for x in self.viewer.layers if x.visible and isinstance(x, Image | Labels))
        return [x for x in layers if not x.multiscale and x.ndim == len(x.data.shape) == 3]

    def _copy_layers(self, axis: int, pane: Pane) -> None:
        if not self.is_tiled:
            return
        with self._syncing:
            pane.set_layers([_to_spec(layer) for layer in self._list_volumes()])
            if (dims := pane.model.dims).ndim == 3:
                dims.order, dims.point = DIMS_ORDERS[axis], self.viewer.dims.point
        pane.model.scene.camera.orientation = self.viewer.scene.camera.orientation
        pane.overlay.set_annotations(letters := self._get_letters(pane.model), has_crosshair=True)
        pane.title.setText(TITLES[axis] if letters else f"Across axis {axis}")

    def _on_result_replaced(self) -> None:
        """The slice views update later. Until then they must not show the previous subject."""
        if self.current.display is None or self.current.display.record_path:
            for pane in self.slice_panes:
                pane.set_layers([])

    def _zoom_to_subject(self) -> None:
        """All views get one scale. The user's zoom stays until another subject is displayed."""
        if not (self.is_tiled and (volumes := self._list_volumes())):
            return
        layer, display, extent = self.current.layer, self.current.display, volumes[0].extent.world
        is_segmented = bool(layer and layer.ndim == 3 and np.allclose(layer.extent.world, extent))
        if (key := (extent.tolist(), is_segmented)) != self._zoom_key:
            self._zoom_key, center, size = key, extent.mean(axis=0), extent[1] - extent[0]
            if display and is_segmented:
                center, size = compute_bounds(display)
            for pane in self.slice_panes:
                pane.zoom_to_bounds(center, np.full(3, size.max()))

    def _copy_camera(self, pane: Pane) -> None:
        camera, main = pane.model.scene.camera, self._area.main.canvas.native
        scale = min(main.width() / pane.canvas.width(), main.height() / pane.canvas.height())
        self.viewer.scene.camera.update({"center": camera.center, "zoom": camera.zoom * scale})

    def _toggle_maximized(self, view: int) -> None:
        """Deferred, because the caller is the mouse handler of a canvas that will be hidden."""
        if self.maximized is None:
            self.defer(self.maximize, view)
        else:
            self.defer(self.set_enabled, True)

    def _sync_crosshair(self, _: object) -> None:
        if not self.is_tiled or self._syncing:
            return
        point = self.viewer.dims.point
        with self._syncing:
            for pane in (pane for pane in self.slice_panes if pane.model.dims.ndim == len(point)):
                pane.model.dims.point = point
                x, y = pane.overlay.map_to_canvas(point)
                if not pane.overlay.rect().contains(round(x), round(y)):
                    pane.model.scene.camera.center = np.take(point, pane.model.dims.displayed)

    def _on_slider_moved(self, axis: int, _: object) -> None:
        dims = self.slice_panes[axis].model.dims
        if self.is_tiled and not self._syncing and dims.ndim == 3:
            self._last_axis = axis
            self.viewer.dims.set_point(axis, dims.point[axis])

    def _on_click(self, axis: int, position: Any) -> None:
        self._last_axis = axis
        self.move_crosshair(position)
        self._area.clicked.emit(position)

    def _on_cursor_moved(self, event: Any) -> None:
        if not self._syncing and len(event.value) == self.viewer.dims.ndim:
            self.viewer.cursor.position = event.value

    def _is_panning(self) -> bool:
        layer = self.viewer.layers.selection.active
        return self.viewer.dims.ndisplay == 2 and (layer is None or layer.mode == "pan_zoom")

    def _on_main_press(self, _: Any, event: Any) -> Iterator[None]:
        position = event.position
        if (yield from detect_click(event)) and self._is_panning():
            if self.is_enabled:
                self.move_crosshair(position)
            self._area.clicked.emit(position)

    def _on_main_double_click(self, *_: Any) -> None:
        if self.is_enabled and self.maximized is not None and self._is_panning():
            self._toggle_maximized(self.maximized)

    def _on_dims_changed(self, _: object) -> None:
        """napari's buttons for rolling the axes and for 3D act on the main canvas."""
        if self.is_tiled and not self._syncing and self._area.panes:
            self.maximized = self.viewer.dims.order[0]
            self.changed.emit()
        self.schedule_update()

    def _on_layer_event(self, event: Any) -> None:
        is_first_layer = event.type == "inserted" and len(self.viewer.layers) == 1
        if is_first_layer and isinstance(event.value, Image) and is_upright(event.value):
            scale_bar = self.viewer.canvas.overlays.scale_bar
            scale_bar.update({"visible": True, "position": "bottom_right"})
        if event.type in _MIRRORED_EVENTS:
            self.schedule_update()
        elif event.type == "mode" and self.is_tiled and str(event.mode) != "pan_zoom":
            self.defer(self._maximize_for_tool)

    def _maximize_for_tool(self) -> None:
        if self.is_tiled and not self._is_panning():
            self.maximize(self._last_axis)

    def _disconnect_viewer(self) -> None:
        self.viewer.mouse_double_click_callbacks.remove(self._on_main_double_click)
        self.viewer.mouse_drag_callbacks.remove(self._on_main_press)
        self.overlay.deleteLater()
        self.slice_panes.clear()


def _to_spec(layer: Any) -> Spec:
    """Shares the layer's array."""
    kind = "labels" if isinstance(layer, Labels) else "image"
    style = {key: getattr(layer, key) for key in ("colormap", "opacity", "blending", *_KEYS[kind])}
    return Spec(layer.data, get_transform(layer) | style, kind)
