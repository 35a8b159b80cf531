"""The View tab: the structure in the 3D view, and optional maps that track the result."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from magicgui.widgets import CheckBox
from napari.utils.colormaps import Colormap

from ...comparison.figure import MARK_COLOR
from ...errors import InputError
from ...result.segmentation import Segmentation
from ..canvas.four_up_view import FourUpView
from ..canvas.surfaces import Structure
from ..layers.metadata import LayerInfo
from ..layers.specs import Spec, build_image
from ..qt.controls import Dropdown, Form, HBox, Heading, TextLabel
from ..session import Component, Session
from .panel import Panel

BIAS_COLORMAP = "PiYG"
MIN_BIAS_RANGE = 0.02  # Of the colour scale around 1, so that a nearly flat field looks flat.
_HELP = (
    "In the four views, click to move the crosshair, drag to pan, scroll to zoom, and scroll with "
    "Ctrl to step through slices. Double-click a view to enlarge it, and again to go back."
)
MapBuilder = Callable[[Segmentation, LayerInfo], Iterator[Spec]]


class ViewPanel(Panel):
    def __init__(self, session: Session, views: FourUpView) -> None:
        super().__init__(session)
        self._views, self._surface_view = views, views.surface_view
        self._maps = [MapLayers(session, *definition) for definition in MAPS]
        self.checkboxes = {group.checkbox.text: group.checkbox for group in self._maps}
        for checkbox in (checkboxes := list(self.checkboxes.values())):
            checkbox.changed.connect(self._on_map_toggled)
        self.structure = Dropdown("3D view", "What the 3D view shows.", self._list_structures)
        self.structure.native.activated.connect(self._on_structure_activated)
        maps = Heading("Layers"), HBox(*checkboxes[:3]), HBox(*checkboxes[3:])
        self.add_widgets(Heading("Views"), TextLabel(_HELP), Form(self.structure), *maps)
        self.current.changed.connect(self._update_structures)
        self._surface_view.structure_changed.connect(self._update_structures)

    def update_controls(self) -> None:
        for control in (*self.checkboxes.values(), self.structure):
            control.enabled = self.current.active is not None

    def _list_structures(self, _: object) -> list[tuple[str, Structure]]:
        items = [("Ventricles and deep nuclei", Structure())]
        selected = self._surface_view.structure
        if display := self.current.display:
            items += [(name, Structure(k)) for k, name in enumerate(display.result.names)]
            if selected.row is not None and selected.row < len(display.region_rows):
                items.append((display.region_rows[selected.row]["name"], selected))
        return items

    def _update_structures(self) -> None:
        self.structure.reload()
        if self._surface_view.structure in self.structure.choices:
            self.structure.value = self._surface_view.structure

    def _on_structure_activated(self) -> None:
        self._surface_view.set_structure(self.structure.value)
        if not self._views.is_enabled:
            self._views.set_enabled(True)

    def _on_map_toggled(self) -> None:
        if self.current.layer is not None:  # The colours would blend.
            self.current.layer.visible = not any(box.value for box in self.checkboxes.values())


class MapLayers(Component):
    """A group of layers that exists while its checkbox is checked."""

    def __init__(self, session: Session, name: str, tooltip: str, build: MapBuilder) -> None:
        self.bind_session(session)
        self._prefix, self._build, self._worker = f"{name}/", build, self.jobs.create_worker()
        self.checkbox = CheckBox(text=name, tooltip=tooltip)
        self.checkbox.changed.connect(self._update_layers)
        self.current.changed.connect(self._update_layers)
        self.registry.deleted.connect(self._on_deleted)

    def _update_layers(self) -> None:
        self._worker.cancel()
        if self.checkbox.value and (display := self.current.active) is not None:
            specs = self._build(display.result, LayerInfo(display.frame, is_derived=True))
            self._worker.start(partial(list, specs), self._draw_layers, self._on_error)
        elif self.registry.list_roles(self._prefix) or self.jobs.gui_queue.is_busy:
            self._draw_layers([])  # Queued calls may be about to add its layers.

    def _draw_layers(self, specs: list[Spec]) -> None:
        by_role = {self._prefix + spec.options["name"]: spec for spec in specs}
        list_roles = partial(self.registry.list_roles, self._prefix)
        self.defer(lambda: self.registry.remove(*set(list_roles()).difference(by_role)))
        for role, spec in by_role.items():
            self.defer(self._show_layer, role, spec)

    def _show_layer(self, role: str, spec: Spec) -> None:
        layer = self.registry.show(role, spec)
        if spec.options.get("colormap") == BIAS_COLORMAP:
            layer.colorbar.visible = True

    def _on_error(self, error: Exception) -> None:
        self.messages.report_exception(error)
        self.checkbox.value = False

    def _on_deleted(self, role: str, _layer: object) -> None:
        if role.startswith(self._prefix) and not self.registry.list_roles(self._prefix):
            self.checkbox.value = False


def _build_alpha_map(name: str, data: np.ndarray, info: LayerInfo, color: str, vmax: float) -> Spec:
    colormap = Colormap([color + "00", color + "ff"], name=color)
    return build_image(name, data, info, colormap=colormap, contrast_limits=(0, vmax))


def _build_fractions(result: Segmentation, info: LayerInfo) -> Iterator[Spec]:
    for k, entry in enumerate(result.classes):
        yield _build_alpha_map(f"{entry.name} fraction", result.fraction(k), info, entry.color, 1)


def _build_uncertainty(result: Segmentation, info: LayerInfo) -> Iterator[Spec]:
    yield _build_alpha_map("Uncertainty", result.uncertainty(), info, MARK_COLOR, 0.5)


def _build_class_means(result: Segmentation, info: LayerInfo) -> Iterator[Spec]:
    for c, channel in enumerate(map(str.upper, result.channels)):
        yield build_image(f"{channel} class means", result.mean_image(c), info, visible=c == 0)


def _build_bias_fields(result: Segmentation, info: LayerInfo) -> Iterator[Spec]:
    for c, channel in enumerate(result.channels):
        field = _require_bias(result.bias_field(channel))
        deviation = max(MIN_BIAS_RANGE, float(np.abs(field - 1).max()))
        style = {"colormap": BIAS_COLORMAP, "contrast_limits": (1 - deviation, 1 + deviation)}
        field = np.where(result.mask, field, np.float32("nan"))
        yield build_image(f"{channel.upper()} bias field", field, info, visible=c == 0, **style)


def _build_corrected_scans(result: Segmentation, info: LayerInfo) -> Iterator[Spec]:
    for c, channel in enumerate(result.channels):
        scan = _require_bias(result.corrected(channel))
        yield build_image(f"{channel.upper()} corrected", scan, info, visible=c == 0)


def _require_bias(image: np.ndarray | None) -> np.ndarray:
    if image is None:
        raise InputError("This result has no bias field: none was fitted or saved, or it is flat.")
    return image


MAPS: list[tuple[str, str, MapBuilder]] = [
    ("Fractions", "How much of each voxel a class fills.", _build_fractions),
    ("Uncertainty", "The chance, by the model, that a label is wrong.", _build_uncertainty),
    ("Class means", "The image painted with its classes' means.", _build_class_means),
    ("Bias field", "The smooth gain that was fitted.", _build_bias_fields),
    ("Corrected scans", "The scans without their bias.", _build_corrected_scans),
]
