"""Background threads, and deferred calls on the GUI thread.

napari's workers share a pool of one thread per core, never finish after a `RuntimeError`, and
leave a cancelled generator open. An executor and one queued signal have none of these faults.
"""

import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from qtpy.QtCore import QObject, Qt, QTimer, Signal

from ...core.progress import Job, Progress

MAX_PREVIEW_FRACTION = 0.2  # Of a fit's time, spent on computing previews.
MIN_PREVIEW_INTERVAL_S = 0.25  # napari takes nearly as long to draw one.
POLL_INTERVAL_MS = 50  # Of a paused queue.
Callback = Callable[[Any], object]


class _Dispatcher(QObject):
    posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.posted.connect(self._call_function, Qt.ConnectionType.QueuedConnection)

    def _call_function(self, function: Callable[[], object]) -> None:
        function()


_get_dispatcher = cache(_Dispatcher)


@dataclass(eq=False)
class _Task:
    """`compute` returns a value, or a `Job` for one. The callbacks run on the GUI thread."""

    compute: Callable[[], Any]
    on_done: Callback
    on_error: Callback | None = None
    on_progress: Callback | None = None
    on_preview: Callback | None = None


class Worker:
    """Runs one task at a time. A cancelled or replaced task makes no further callbacks."""

    def __init__(self, default_on_error: Callback) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="tsem-viewer")
        self._dispatcher, self._on_error = _get_dispatcher(), default_on_error
        self._is_stopped = False
        self._task: _Task | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    def start(self, compute: Callable[[], Any], *callbacks: Any) -> None:
        """Takes the fields of `_Task`."""
        if not self._is_stopped:
            self._task = _Task(compute, *callbacks)
            self._executor.submit(self._run_task, self._task)

    def cancel(self) -> None:
        self._task = None

    def stop(self) -> None:
        """Permanently."""
        self._task, self._is_stopped = None, True

    def _run_task(self, task: _Task) -> None:
        if task is not self._task:
            return
        try:
            value = task.compute()
            if isinstance(value, Generator):
                value = self._run_job(task, value)
        except Exception as error:
            self._dispatch(task, task.on_error or self._on_error, error, is_last=True)
        else:
            self._dispatch(task, task.on_done, value, is_last=True)

    def _run_job(self, task: _Task, job: Job[Any]) -> Any:
        next_preview_s, pending = 0.0, None
        with closing(job):
            while task is self._task:
                try:
                    progress = next(job)
                except StopIteration as end:
                    return end.value
                if task.on_progress:
                    self._dispatch(
                        task, task.on_progress, Progress(progress.stage, progress.fraction)
                    )
                # The last preview before a stage without any is not throttled.
                pending, now = progress.preview or pending, time.monotonic()
                if task.on_preview and pending and (now > next_preview_s or not progress.preview):
                    self._dispatch(task, task.on_preview, pending())
                    interval, pending = (time.monotonic() - now) / MAX_PREVIEW_FRACTION, None
                    next_preview_s = now + max(MIN_PREVIEW_INTERVAL_S, interval)
        return None

    def _dispatch(self, task: _Task, callback: Callback, value: Any, is_last: bool = False) -> None:
        def run_callback() -> None:
            if task is self._task:
                self._task = None if is_last else task
                callback(value)

        if task is self._task:
            self._dispatcher.posted.emit(run_callback)


class CallQueue:
    """Makes one call per iteration of the event loop, because napari takes 0.1 s per layer."""

    def __init__(self, is_paused: Callable[[], bool] = lambda: False) -> None:
        self._is_paused, self._is_stopped = is_paused, False
        self._calls: list[Callable[[], object]] = []
        self._timer = QTimer()
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._run_next)

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    def add(self, function: Callable[..., object], *arguments: Any) -> None:
        if not self._is_stopped:
            self._calls.append(partial(function, *arguments))
            self._timer.start(1)

    def stop(self) -> None:
        self._is_stopped, self._calls = True, []

    def _run_next(self) -> None:
        if self._is_paused():
            self._timer.start(POLL_INTERVAL_MS)
        elif self._calls:
            try:
                self._calls.pop(0)()
            finally:
                if self._calls:
                    self._timer.start(1)
