"""The layers that the plugin updates, keyed by role, so that reruns do not accumulate layers."""

from collections.abc import Iterable
from typing import Any

from napari.layers import Layer
from qtpy.QtCore import QObject, Signal

from ..qt.connections import Connections
from .specs import Spec, get_kind, update_data, update_style

INPUT_PREFIX = "input/"  # Of the roles of scans and masks. All other roles belong to the result.


class LayerRegistry(QObject):
    deleted = Signal(str, object)  # The role and the layer, when the user removes one.

    def __init__(self, viewer: Any, connections: Connections) -> None:
        super().__init__()
        self.viewer, self.layers = viewer, dict[str, Any]()
        connections.connect(self._on_removed, viewer.layers.events.removed)

    def get(self, role: str) -> Any:
        return self.layers.get(role)

    def list_roles(self, prefix: str) -> list[str]:
        return [role for role in self.layers if role.startswith(prefix)]

    def get_role(self, layer: Any) -> str | None:
        return next((role for role, other in self.layers.items() if other is layer), None)

    def is_output(self, layer: Any) -> bool:
        return (role := self.get_role(layer)) is not None and not role.startswith(INPUT_PREFIX)

    def show(self, role: str, spec: Spec) -> Any:
        """Reuses the role's layer, which is faster and keeps the user's display settings."""
        layer, layers = self.get(role), self.viewer.layers
        if layer is not None and (get_kind(layer), layer.ndim) == (spec.kind, spec.data.ndim):
            update_data(layer, spec)
            update_style(layer, spec.options)
        else:
            self.remove(role)
            active = layers.selection.active
            layer = self.layers[role] = Layer.create(*spec)  # Before `inserted` is emitted.
            layers.append(layer)
            if active is not None:
                layers.selection.active = active
        return layer

    def move_to_top(self, roles: Iterable[str]) -> None:
        layers, top = self.viewer.layers, [self.layers[r] for r in roles if r in self.layers]
        if top and list(layers)[-len(top) :] != top:
            for layer in top:
                layers.move(layers.index(layer), len(layers))

    def release(self, *roles: str) -> list[Any]:
        """Unregisters the layers, which stay in the viewer."""
        return [self.layers.pop(role) for role in roles if role in self.layers]

    def remove(self, *roles: str) -> None:
        self.remove_layers(self.release(*roles))

    def remove_layers(self, layers: list[Any]) -> None:
        """In one batch, because napari collects garbage for 0.25 s after each removal."""
        if layers:
            with self.viewer.layers.batched_update():
                for layer in filter(self.viewer.layers.__contains__, layers):
                    self.viewer.layers.remove(layer)

    def _on_removed(self, event: Any) -> None:
        if (role := self.get_role(event.value)) is not None:
            self.deleted.emit(role, self.layers.pop(role))
