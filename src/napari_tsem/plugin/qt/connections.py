"""Connections to a viewer. The viewer outlives the widget, so they must be disconnected."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from qtpy.QtCore import QEvent, QObject

EventHandler = Callable[[Any], bool]  # Returns whether it consumed the event.


class Connections(ExitStack):
    """`close` disconnects all."""

    def connect(self, callback: Callable[..., Any], *emitters: Any) -> None:
        for emitter in emitters:
            emitter.connect(callback)
            self.callback(emitter.disconnect, callback)

    def install_filter(self, target: QObject, kind: QEvent.Type, handler: EventHandler) -> None:
        event_filter = _EventFilter(target, kind, handler)
        target.installEventFilter(event_filter)
        self.callback(setattr, event_filter, "handler", lambda _: False)


class _EventFilter(QObject):
    def __init__(self, target: QObject, kind: QEvent.Type, handler: EventHandler) -> None:
        super().__init__(target)  # It may be disconnected while it is handling an event.
        self._kind, self.handler = kind, handler

    def eventFilter(self, _: Any, event: Any) -> bool:
        return event.type() == self._kind and self.handler(event)
