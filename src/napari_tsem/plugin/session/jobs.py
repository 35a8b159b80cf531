"""The foreground job, the background workers, and the messages that they post to the user."""

import ctypes
import logging
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, Signal

from ...core.progress import Progress
from ...errors import OUT_OF_MEMORY_MESSAGE, InputError, is_out_of_memory
from ..qt.workers import Callback, CallQueue, Worker


class Messages(QObject):
    posted = Signal(str, bool)  # The text, and whether it is an error.
    prompted = Signal(str, object)  # A non-modal question, and its callbacks by button text.

    def show_info(self, text: str) -> None:
        self.posted.emit(text, False)

    def show_error(self, text: str) -> None:
        self.posted.emit(text, True)

    def clear_prompt(self) -> None:
        self.prompted.emit("", {})

    def report_exception(self, error: Exception) -> None:
        if isinstance(error, InputError):
            self.show_error(str(error))
        elif is_out_of_memory(error):
            self.show_error(OUT_OF_MEMORY_MESSAGE)
        else:
            logging.getLogger(__name__).error("A job failed", exc_info=error)
            self.show_error(f"Unexpected {type(error).__name__}: {error}. Please report this.")


class JobManager(QObject):
    started = Signal()
    progressed = Signal(object)
    finished = Signal()

    def __init__(self, messages: Messages) -> None:
        super().__init__()
        self.messages, self.gui_queue = messages, CallQueue()
        self.idle_queue = CallQueue(is_paused=lambda: self.is_busy or self.gui_queue.is_busy)
        self.is_open = self.is_cancellable = True
        self._executors: list[Worker | CallQueue] = [self.gui_queue, self.idle_queue]
        self._foreground, self._trim_worker = self.create_worker(), self.create_worker()

    @property
    def is_busy(self) -> bool:
        return self._foreground.is_busy

    @property
    def is_idle(self) -> bool:
        return not any(executor.is_busy for executor in self._executors)

    def create_worker(self) -> Worker:
        """For background tasks, which run concurrently with the foreground job."""
        self._executors.append(worker := Worker(self.messages.report_exception))
        return worker

    def start(
        self,
        title: str,
        compute: Callable[[], Any],
        on_done: Callback,
        on_preview: Callback | None = None,
        cancellable: bool = True,
    ) -> None:
        if self.is_open and not self.is_busy:
            self.is_cancellable = cancellable
            on_done = partial(self._finalize, on_done)
            on_error = partial(self._finalize, self.messages.report_exception)
            self._foreground.start(compute, on_done, on_error, self.progressed.emit, on_preview)
            self.messages.show_info("")
            self.progressed.emit(Progress(title, 0))
            self.started.emit()

    def cancel(self) -> None:
        if self.is_busy and self.is_cancellable:
            self._foreground.cancel()
            self.finished.emit()
            self.messages.show_info("Cancelled.")

    def stop(self) -> None:
        self.is_open = False
        for executor in self._executors:
            executor.stop()

    def _finalize(self, callback: Callback, value: Any) -> None:
        try:
            callback(value)
        finally:
            self.finished.emit()
            self._trim_worker.start(_trim_heap, lambda _: None)


def _trim_heap() -> None:
    """glibc retains what each thread has freed, which is a fifth of the viewer's memory."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
