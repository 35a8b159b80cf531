"""The layer of abnormal tissue, and its controls.

The layer mirrors the result. Painting selects it as the input of the next run, because only a new
fit can label the voxels that were erased.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from magicgui.widgets import Label

from ...inputs import NO_DETECTION
from ..layers.conversion import Selection
from ..layers.display_result import ABNORMAL, DisplayResult
from ..layers.metadata import INFO_KEY, LayerInfo, Snapshot, get_info
from ..layers.result_layers import ABNORMAL_COLOR, EDITED_SUFFIX, clear_history
from ..layers.specs import MASK_OPACITY, wrap_labels
from ..loading.selectors import LayerSelector
from ..qt.controls import Button, HBox
from ..session import Component, Session
from ..session.subject import NOT_FITTED

CLIPPED_MESSAGE = "What you painted outside the mask is left out. To keep it, edit the mask first."


class AbnormalControls(Component):
    """A row of the Segment tab, which is visible while the result can have abnormal tissue."""

    def __init__(self, session: Session, selector: LayerSelector, run: Callable) -> None:
        self.bind_session(session)
        self._selector = selector
        self._baseline: np.ndarray | None = None  # The layer's data that the result accounts for.
        self._is_replaced = False  # The result, since the layer was last synchronized.
        self._is_fitted = False  # The new result is a fit with this layer.
        tooltip = "Add abnormal tissue with the brush, or erase it. Then press Refit."
        self.paint_button = Button("Paint", tooltip, self._start_painting)
        self.refit_button = Button("Refit", "Run again with the abnormal tissue as painted.", run)
        self.row = HBox(Label(value=ABNORMAL), self.paint_button, self.refit_button)
        self.connections.connect(self._on_layer_event, self.viewer.layers.events)
        self.current.changed.connect(lambda: self.defer(self._sync_layer))
        self.current.replaced.connect(lambda: setattr(self, "_is_replaced", True))
        session.state_changed.connect(self._update_controls)
        self.defer(self._register_layer)
        self._update_controls()

    @property
    def _layer(self) -> Any:
        return self.registry.get(ABNORMAL)

    def mark_fitted(self, selection: Selection) -> None:
        """The next result is the fit of `selection`."""
        snapshot = selection.abnormal
        if isinstance(snapshot, Snapshot) and snapshot.info and snapshot.info.role == ABNORMAL:
            self._baseline, self._is_fitted = snapshot.data, True

    def restore_selection(self) -> None:
        """Selects what gave the result its abnormal tissue, so that a new run keeps that."""
        self._sync_layer()
        self._select_source()

    def _select_source(self) -> None:
        name = self.current.active.result.files.get("abnormal") if self.current.active else None
        if name is not None and self._selector.value == "auto":
            self._selector.value = NO_DETECTION if name == NO_DETECTION else self._layer or "auto"

    def _register_layer(self) -> None:
        """One that an earlier widget left with its result."""
        for layer in self.viewer.layers if self.current.display else ():
            if (info := get_info(layer)) and info.role == ABNORMAL and layer.source.parent is None:
                self.registry.layers[ABNORMAL], self._is_fitted = layer, True

    def _sync_layer(self) -> None:
        display, is_replaced, is_fitted = self.current.active, self._is_replaced, self._is_fitted
        self._is_replaced = self._is_fitted = False
        if is_replaced and not is_fitted and self._should_preserve():
            self._release_layer()
        if self.current.display is None:
            self.registry.remove(ABNORMAL)
        elif display is None:  # An inactive result's layer stays as it is.
            return
        elif (is_fitted or not is_replaced) and self._has_new_painting():
            self._select_painted()
        elif is_replaced and not _needs_layer(display):
            self.registry.remove(ABNORMAL)
        elif is_replaced or self._layer is not None:
            if is_fitted and self.subject.has_unfitted_abnormal:
                self.messages.show_info(CLIPPED_MESSAGE)
            self._draw_layer(display).visible |= is_replaced
        if is_replaced and display is not None and _is_given(display):
            self._select_source()
        self._update_controls()

    def _has_new_painting(self) -> bool:
        if not self.subject.has_unfitted_abnormal:
            return False
        return self._baseline is None or not np.array_equal(self._layer.data, self._baseline)

    def _should_preserve(self) -> bool:
        """Whether it is an earlier subject's, or holds painting that the new result lacks."""
        if (layer := self._layer) is None or layer in self.subject.inactive:
            return layer is not None
        is_lacking = self.current.display is None or self.subject.has_unfitted_abnormal
        return bool(is_lacking and self.subject.get_unsaved_edits(layer))

    def _release_layer(self) -> None:
        (layer,) = self.registry.release(ABNORMAL)
        layer.metadata[INFO_KEY] = replace(layer.metadata[INFO_KEY], role="")
        suffix = EDITED_SUFFIX if self.subject.get_unsaved_edits(layer) else ""
        layer.name, layer.visible = f"Earlier {ABNORMAL.lower()}{suffix}", False
        if self._selector.value is layer:
            self._selector.value = "auto"

    def _draw_layer(self, display: DisplayResult) -> Any:
        data = display.abnormal
        self._baseline = np.zeros(display.frame.shape, np.uint8) if data is None else data
        name, classes = display.result.files.get("abnormal", ""), {1: (ABNORMAL, ABNORMAL_COLOR)}
        info = LayerInfo(display.frame, name, classes=classes, role=ABNORMAL)
        data = self._baseline.copy()
        layer = self.registry.show(
            ABNORMAL, wrap_labels(ABNORMAL, data, info, opacity=MASK_OPACITY)
        )
        self.subject.inactive.discard(layer)
        clear_history(layer)
        return layer

    def _start_painting(self) -> None:
        assert self.current.display is not None
        layer = self._layer or self._draw_layer(self.current.display)
        self.viewer.layers.selection.active = layer
        layer.visible, layer.selected_label, layer.mode = True, 1, "paint"
        self.messages.show_info("Paint or erase the abnormal tissue, then press Refit.")

    def _on_layer_event(self, event: Any) -> None:
        if event.type == "paint" and self.viewer.layers[event.index] is self._layer:
            self._select_painted()

    def _select_painted(self) -> None:
        self.subject.painted[self._layer] = NOT_FITTED
        if self.current.active is not None:
            self._selector.value = self._layer
        self._update_controls()

    def _update_controls(self) -> None:
        result = self.current.active.result if self.current.active else None
        self.row.visible = bool(result and (result.parcellation or result.abnormal is not None))
        self.row.enabled = self.session.is_ready
        is_painted = self._layer is not None and self.subject.painted.get(self._layer) == NOT_FITTED
        self.refit_button.enabled = self.session.is_ready and is_painted


def _is_given(display: DisplayResult) -> bool:
    return display.result.files.get("abnormal", NO_DETECTION) != NO_DETECTION


def _needs_layer(display: DisplayResult) -> bool:
    """A mask that was erased entirely needs one too, or the next run would detect it again."""
    return display.abnormal is not None or _is_given(display)
