"""The state that the panels share: the subject, its current result, running jobs and messages."""

from typing import Any

from qtpy.QtCore import QObject, Signal

from ..layers.registry import LayerRegistry
from ..qt.connections import Connections
from .current import CurrentResult
from .jobs import JobManager, Messages
from .subject import SubjectLayers


class Session(QObject):
    state_changed = Signal()  # Anything that enables or disables a control.
    main_view_requested = Signal()  # The comparison view should close.
    closed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer, self.connections, self.messages = viewer, Connections(), Messages()
        self.registry = LayerRegistry(viewer, self.connections)
        self.jobs = JobManager(self.messages)
        self.current = CurrentResult(self.registry, self.jobs, self.connections)
        self.subject = SubjectLayers(self.registry, self.current, self.connections)
        for signal in (self.jobs.started, self.jobs.finished, self.current.state_changed):
            signal.connect(self.state_changed)
        self.registry.deleted.connect(self.state_changed)

    @property
    def is_ready(self) -> bool:
        """There is an active result to act on, and no job is running."""
        return self.current.active is not None and not self.jobs.is_busy

    @property
    def is_idle(self) -> bool:
        """Nothing is left to compute or draw."""
        return self.jobs.is_idle and not self.current.paint_timer.isActive()

    def stop(self) -> None:
        """Safe to call after the window is destroyed."""
        self.jobs.stop()
        self.connections.close()

    def close(self) -> None:
        """The layers stay in the viewer."""
        if self.jobs.is_open:
            self.stop()
            self.closed.emit()
            self.current.release()


class Component:
    """A mixin for the parts of the widget, with direct references to the session's members."""

    def bind_session(self, session: Session) -> None:
        self.session, self.viewer, self.registry = session, session.viewer, session.registry
        self.current, self.subject, self.jobs = session.current, session.subject, session.jobs
        self.messages, self.connections = session.messages, session.connections
        self.defer = session.jobs.gui_queue.add
