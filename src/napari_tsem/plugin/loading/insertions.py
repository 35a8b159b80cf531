"""One subject at a time: handling of inserted layers, and of the previous subject's."""

from collections.abc import Sequence
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QWidget

from ..layers.registry import INPUT_PREFIX
from ..qt.dialogs import confirm_discard
from ..session import Component, Session
from .selectors import InputSelectors


class InsertionHandler(QObject, Component):
    reference_inserted = Signal(object)  # A new layer has been selected as the reference.
    restore_requested = Signal(list)  # These layers are a saved result, or may be its scans.

    def __init__(self, session: Session, selectors: InputSelectors, parent: QWidget) -> None:
        super().__init__()
        self.bind_session(session)
        self.selectors, self._parent = selectors, parent
        self.is_awaiting_scans = False  # The current result is from disk, and they were not found.
        self._pending: list[Any] = []  # Layers that were inserted together, as by one drop.
        self._is_new_subject = False  # Of `_pending`.
        self._result_count = 0
        self.connections.connect(self._on_inserted, self.viewer.layers.events.inserted)
        self.current.replaced.connect(self._on_result_replaced)
        selectors.select_by_name(list(self.viewer.layers))

    def switch_subject(self, layers: list[Any]) -> None:
        self._select_layers(layers, is_new_subject=True)
        self._show_layers(layers)

    def show_reference(self, keep_visible: Sequence[Any] = ()) -> None:
        """Shows the reference scan, and hides the layers that would occlude or tint it."""
        if not (scans := self.selectors.list_scans()):
            return
        layers = self.viewer.layers
        # Below the other scans, so that each of them shows when it is made visible.
        layers.move(layers.index(scans[0]), min(map(layers.index, scans)))
        for index, layer in enumerate(layers):
            occludes = index > layers.index(scans[0]) and isinstance(layer, Image)
            tints = isinstance(layer, Labels) and layer not in keep_visible
            if layer in scans:
                layer.visible = layer is scans[0]
            elif (occludes or tints) and not self.registry.is_output(layer):
                layer.visible = False

    def prompt_removal(self, layers: list[Any], with_result: bool = False) -> None:
        """Hides an earlier subject's `layers` at once, and removes them if the user agrees."""
        result_count = self._result_count

        def remove_layers() -> None:
            selected = self.selectors.list_layers()
            removable = [x for x in layers if x in self.viewer.layers and x not in selected]
            if not with_result or self._result_count != result_count:  # The new result reuses some.
                removable = [layer for layer in removable if not self.registry.is_output(layer)]
            if confirm_discard(self._parent, self.subject.describe_unsaved(removable)):
                self.messages.clear_prompt()
                self.current.previous = None
                self.registry.remove_layers(removable)

        if with_result:
            self.jobs.cancel()  # A running fit would draw its labels over the new subject.
        self.subject.hide_inactive(layers)
        if with_result:
            self.current.set_active(False)
        if layers:
            text = "An earlier head or result is open, with its layers hidden."
            actions = {"Put it away": remove_layers, "Keep both": self.messages.clear_prompt}
            self.messages.prompted.emit(text, actions)

    def release_inputs(self) -> None:
        """The subject's scans and masks stay unchanged, and the next subject gets new layers."""
        self.registry.release(*self.registry.list_roles(INPUT_PREFIX))

    def center_view(self, layer: Any) -> None:
        """Moves to the layer's centre. A single slice is viewed along its normal."""
        shape, dims = layer.data.shape[: layer.ndim], self.viewer.dims
        self.viewer.layers.selection.active = layer
        if dims.ndim == layer.ndim == 3:
            if min(shape) == 1:
                dims.order = tuple(sorted(range(3), key=lambda axis: shape[axis] > 1))
            dims.point = tuple(layer.data_to_world([size // 2 for size in shape]))
        self.viewer.fit_to_view()

    def _on_result_replaced(self) -> None:
        self.is_awaiting_scans, self._result_count = False, self._result_count + 1

    def _on_inserted(self, event: Any) -> None:
        layer, result = event.value, self.current.result
        is_saved_result = layer is self.current.layer and result and result.inputs is None
        if self.registry.get_role(layer) is None or is_saved_result:
            self.session.main_view_requested.emit()
            self._pending.append(layer)
            if not (self.is_awaiting_scans and isinstance(layer, Image)):
                self._select_layers(self._pending)
            self.defer(self._flush_pending)

    def _select_layers(self, layers: list[Any], is_new_subject: bool = False) -> None:
        if not (is_new_subject or self.is_awaiting_scans):
            is_new_subject = self.selectors.is_new_subject(layers, self.current.display is not None)
        if is_new_subject:
            self._is_new_subject = True
            self.selectors.clear()
        self.selectors.select_by_name(layers)
        if (scans := self.selectors.list_scans()) and scans[0] in layers:
            self.reference_inserted.emit(scans[0])

    def _flush_pending(self) -> None:
        """Runs after the last of the layers that are inserted together."""
        layers, self._pending = [x for x in self._pending if x in self.viewer.layers], []
        has_scan = any(isinstance(layer, Image) for layer in layers)
        if self.current.layer in layers or (self.is_awaiting_scans and has_scan):
            self._is_new_subject = False
            self.restore_requested.emit(layers)
        elif layers:
            self._show_layers(layers)

    def _show_layers(self, layers: list[Any]) -> None:
        if self._is_new_subject:
            self._is_new_subject = False
            self.release_inputs()
            self.prompt_removal(self.subject.list_layers(exclude=layers), with_result=True)
        if (scans := self.selectors.list_scans()) and scans[0] in layers:
            self.show_reference(layers)
            self.center_view(scans[0])
