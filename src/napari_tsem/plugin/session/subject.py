"""The layers that belong to a subject, and their unsaved edits."""

from collections.abc import Collection, Iterable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from ..layers.display_result import ABNORMAL, PAINTED
from ..layers.metadata import INFO_KEY
from ..layers.registry import LayerRegistry
from ..layers.result_layers import PAINTABLE_ROLES
from ..qt.connections import Connections
from .current import CurrentResult

NOT_FITTED, FITTED, SAVED = range(3)  # Whether a fit has used a layer's painting, and was saved.


class SubjectLayers:
    def __init__(self, registry: LayerRegistry, current: CurrentResult, connections: Connections):
        self._registry, self._current = registry, current
        self.inactive = WeakSet[Any]()  # The layers of earlier subjects.
        # The state of each painted layer other than the result's, such as a mask or strokes.
        self.painted = WeakKeyDictionary[Any, int]()
        connections.connect(self._on_layer_event, registry.viewer.layers.events)
        current.saved.connect(self._on_saved)

    def list_layers(self, exclude: Collection[Any] = ()) -> list[Any]:
        """Those from this plugin or from a file, but not those that the user created."""
        layers = (layer for layer in self._registry.viewer.layers if layer not in exclude)
        return [layer for layer in layers if INFO_KEY in layer.metadata or layer.source.path]

    @property
    def has_unfitted_abnormal(self) -> bool:
        """Whether the layer of abnormal tissue differs from the result's."""
        layer, display = self._registry.get(ABNORMAL), self._current.display
        if layer is None or display is None:
            return False
        if display.abnormal is None:
            return bool(layer.data.any())
        return not np.array_equal(layer.data, display.abnormal)

    def get_unsaved_edits(self, layer: Any) -> tuple[str, ...]:
        if layer is self._current.layer:
            return self._current.layers.unsaved_edits
        if (info := layer.metadata.get(INFO_KEY)) and info.unsaved_edits:
            return tuple(info.unsaved_edits)
        return () if self.painted.get(layer, SAVED) == SAVED else (PAINTED,)

    def describe_unsaved(self, layers: Iterable[Any] | None = None) -> str:
        """One line per layer with unsaved edits. Empty if there are none."""
        layers = self.list_layers() if layers is None else layers
        pairs = ((layer.name, self.get_unsaved_edits(layer)) for layer in layers)
        return "\n".join(f"{name}: {', '.join(edits)}" for name, edits in pairs if edits)

    def mark_fitted(self, layers: Iterable[Any]) -> None:
        """Their painting is now in the result, and is saved with it."""
        self.painted.update({x: FITTED for x in layers if self.painted.get(x) == NOT_FITTED})

    def hide_inactive(self, layers: Iterable[Any]) -> None:
        """An earlier subject's layers must not show through, or be selected by name."""
        for layer in layers:
            layer.visible = False
            self.inactive.add(layer)

    def _on_layer_event(self, event: Any) -> None:
        if event.type == "paint":
            layer = self._registry.viewer.layers[event.index]
            if self._registry.get_role(layer) not in PAINTABLE_ROLES:
                self.painted[layer] = NOT_FITTED

    def _on_saved(self) -> None:
        self.painted.update({x: SAVED for x, state in self.painted.items() if state == FITTED})
