"""The result's layers: drawing, previews, and detection of painting."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...result.base import PALETTE, list_generic_names
from . import specs
from .display_result import CLASSES, LESIONS, PAINTED, PAINTED_LESIONS, REGIONS, DisplayResult
from .frames import Frame, get_transform
from .metadata import INFO_KEY, LayerInfo, get_info
from .registry import INPUT_PREFIX, LayerRegistry

RESULT_ROLES, PAINTABLE_ROLES = (CLASSES, REGIONS, LESIONS), (CLASSES, LESIONS)
PREVIEW = "Preview"
EDITED_SUFFIX = " (edited)"
UNDO_KEY = "Control-Z"
LESION_COLOR = "#ff3b30"  # Their colour in the label table is too close to the ventricles'.
ABNORMAL_COLOR = "#ff5fd2"
LESION_OPACITY = 0.8  # Lesions are small, and overlay the white matter's colour.
PaintedData = Mapping[str, np.ndarray]  # Layers' arrays, by role.


def build_result_spec(role: str, display: DisplayResult, name: str = "") -> specs.Spec:
    """Shares the result's array, which must be copied for a paintable layer."""
    result, style, edits = display.result, dict[str, Any](), tuple[str, ...]()
    if role == CLASSES:
        classes, edits = specs.build_classes(result.names, result.colors), display.unsaved_edits
    elif role == REGIONS:
        assert result.parcellation is not None
        classes = {r.number: (r.name, r.color) for r in result.parcellation.list_regions(result)}
        style["visible"] = False
    else:
        classes, style["opacity"] = {1: ("Lesion", LESION_COLOR)}, LESION_OPACITY
    info = LayerInfo(display.frame, classes=classes, display=display, role=role)
    info = replace(info, is_derived=role != CLASSES, unsaved_edits=edits)
    return specs.wrap_labels(name or role, display.images[role], info, **style)


class ResultLayers:
    def __init__(self, registry: LayerRegistry, on_paint: Callable, on_undo: Callable) -> None:
        self._registry, self._on_paint, self._on_undo = registry, on_paint, on_undo
        self.display: DisplayResult | None = None
        self.is_inactive = False  # Another subject has been opened since.
        self._is_live = False  # The classes layer holds the labels of a running fit.
        self._hidden_by_preview: list[Any] = []

    def list_painted(self, since: PaintedData | None = None) -> list[str]:
        """The roles of the layers that differ from `since`, or else from the result."""
        if self.display is None or self._is_live:
            return []
        baseline = {**self.display.images, **(since or {})}
        layers = {role: self._registry.get(role) for role in PAINTABLE_ROLES if role in baseline}
        return [r for r, x in layers.items() if x and not np.array_equal(x.data, baseline[r])]

    def copy_painted(self) -> PaintedData:
        """For a worker to read while the user continues."""
        return {role: np.array(self._registry.get(role).data) for role in self.list_painted()}

    @property
    def unsaved_edits(self) -> tuple[str, ...]:
        edits = self.display.unsaved_edits if self.display else ()
        return (*edits, PAINTED) if PAINTED not in edits and self.list_painted() else edits

    def should_preserve(self) -> bool:
        """Whether the layers hold something that the next run would not reproduce."""
        display = self.display
        return bool(display and (self.is_inactive or display.result.edits or self.unsaved_edits))

    def draw(self, display: DisplayResult, keep_data: Collection[str] = ()) -> None:
        """The layers of the roles in `keep_data` hold their labels, and perhaps newer painting."""
        registry, is_first = self._registry, CLASSES not in self._registry.layers
        if is_first and PREVIEW in registry.layers:
            preview = registry.layers[CLASSES] = registry.layers.pop(PREVIEW)
            preview.name = CLASSES
        self.display, self._is_live = display, False
        registry.remove(*({REGIONS, LESIONS} - set(display.images)))
        for role, image in display.images.items():
            layer, spec = registry.get(role), build_result_spec(role, display)
            if layer is None or (role not in keep_data and not _matches_spec(layer, spec)):
                data = image.copy() if role in PAINTABLE_ROLES else image
                layer = registry.show(role, spec._replace(data=data))
            else:
                specs.update_style(layer, spec.options)
            if role == REGIONS:
                layer.editable = False  # They are computed from the classes.
            elif role == CLASSES and role not in keep_data:
                clear_history(layer)
            layer.bind_key(UNDO_KEY, lambda _: self._on_undo(), overwrite=True)
            if role in PAINTABLE_ROLES:  # napari's undo and redo emit `set_data` but not `paint`.
                for emitter in (layer.events.paint, layer.events.set_data):
                    emitter.connect(self._notify_paint)
        if is_first:
            registry.viewer.layers.selection.active = registry.get(CLASSES)
        self._restore_visibility()

    def register(self, layer: Any) -> None:
        """Registers a classes layer, and the layers that an earlier widget left with it."""
        self.hide_and_release()
        display, layers = layer.metadata[INFO_KEY].display, {CLASSES: layer}
        for other in self._registry.viewer.layers:
            if (info := get_info(other)) and info.display is display and info.is_derived:
                layers.setdefault(info.role, other)
        self._registry.layers |= layers
        frame = replace(display.frame, transform=get_transform(layer))
        self.draw(replace(display, frame=frame), keep_data=layers)

    def move_to_top(self) -> None:
        """A scan that was opened after these layers were created would occlude them."""
        outputs = (role for role in self._registry.layers if not role.startswith(INPUT_PREFIX))
        self._registry.move_to_top(dict.fromkeys([*RESULT_ROLES, *outputs]))

    def show_classes(self) -> None:
        """Unless the regions are visible, because their colours would blend."""
        regions = self._registry.get(REGIONS)
        self._registry.get(CLASSES).visible = regions is None or not regions.visible

    def remove_orphans(self) -> None:
        if self.display is None:
            self._registry.remove(REGIONS, LESIONS)

    def hide_and_release(self) -> None:
        """Hides and releases the classes layer, and all the layers of an inactive result."""
        edits = {REGIONS: (), LESIONS: ()} if self.is_inactive else {}
        for layer in self.rename_and_release({CLASSES: self.unsaved_edits, **edits}):
            layer.visible = False

    def rename_and_release(self, edits_by_role: dict[str, tuple[str, ...]]) -> list[Any]:
        """Applies to the given roles, and to lesions with unsaved painting."""
        if (display := self.display) is None:
            return []
        if LESIONS in self.list_painted() or PAINTED_LESIONS in display.unsaved_edits:
            edits_by_role = edits_by_role | {LESIONS: (PAINTED,)}
        for role, edits in edits_by_role.items():
            if (layer := self._registry.get(role)) is not None:
                layer.metadata[INFO_KEY] = replace(layer.metadata[INFO_KEY], unsaved_edits=edits)
                if self.is_inactive and layer.name == role:
                    layer.name = f"{display.scan_name} {role.lower()}"
                if edits or (role == CLASSES and display.result.edits):
                    layer.name = layer.name.removesuffix(EDITED_SUFFIX) + EDITED_SUFFIX
        return self.release(*edits_by_role)

    def release(self, *roles: str) -> list[Any]:
        """Clears the result and unregisters these layers, which stay in the viewer."""
        self.display, self._hidden_by_preview = None, []
        self.is_inactive = self._is_live = False
        for layer in (layers := self._registry.release(*roles)):
            self.disconnect(layer)
        return layers

    def disconnect(self, layer: Any) -> None:
        layer.bind_key(UNDO_KEY, None, overwrite=True)
        for emitter in (layer.events.paint, layer.events.set_data):
            emitter.disconnect(self._notify_paint)

    def show_preview(self, labels: np.ndarray, frame: Frame, in_classes: bool = False) -> None:
        """Hides the result's layers, and leaves their data unchanged unless `in_classes`.

        With `in_classes` it reuses that layer if it can, because removing a layer stalls napari.
        """
        classes = specs.build_classes(list_generic_names(len(PALETTE)), PALETTE)
        spec = specs.build_overlay(PREVIEW, labels, frame, classes)
        has_classes = CLASSES in self._registry.layers
        if in_classes and (self._is_live or (has_classes and not self.should_preserve())):
            self._is_live = True
            self._hide_layers(REGIONS, LESIONS)
            layer = self._registry.show(CLASSES, spec)
            layer.editable, layer.visible = False, True
            self.move_to_top()
        else:
            self._registry.show(PREVIEW, spec).editable = False
            self._hide_layers(*RESULT_ROLES)

    def close_preview(self) -> None:
        if self._is_live and self.display is not None:
            self.draw(self.display)
        self._registry.remove(PREVIEW)
        self._restore_visibility()

    def _hide_layers(self, *roles: str) -> None:
        for layer in map(self._registry.get, roles):
            if layer is not None and layer.visible:
                self._hidden_by_preview.append(layer)
                layer.visible = False

    def _restore_visibility(self) -> None:
        while self._hidden_by_preview:
            self._hidden_by_preview.pop().visible = True

    def _notify_paint(self) -> None:
        self._on_paint()


def clear_history(layer: Any) -> None:
    """napari would undo old strokes into new labels. Locking a layer clears its undo history."""
    mode, layer.editable = layer.mode, False
    layer.editable, layer.mode = True, mode


def _matches_spec(layer: Any, spec: specs.Spec) -> bool:
    return not specs.find_transform_changes(layer, spec) and np.array_equal(layer.data, spec.data)
