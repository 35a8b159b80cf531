"""The current result: replacement, edits, undo, and synchronization with painted layers."""

from collections.abc import Callable, Collection, Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal

from ... import steering
from ...core.progress import Job
from ...errors import InputError
from ...result.segmentation import Segmentation
from ..layers.display_result import CLASSES, LESIONS, PAINTED, PAINTED_LESIONS, DisplayResult
from ..layers.metadata import get_info
from ..layers.registry import LayerRegistry
from ..layers.result_layers import PAINTABLE_ROLES, PREVIEW, RESULT_ROLES, PaintedData, ResultLayers
from ..qt.connections import Connections
from ..qt.workers import Callback
from .jobs import JobManager

PAINT_DEBOUNCE_MS = 150  # The result is updated after the brush has been idle this long.
MAX_UNDO_STEPS = 10  # Each holds its own maps, about 70 MB at 1 mm.
Action = Callable[[Segmentation], Any]  # Returns a value, or a `Job` for one.


class CurrentResult(QObject):
    changed = Signal()  # The result, or whether it is active.
    replaced = Signal()  # The new result is not an edit of the old one.
    saved = Signal()
    state_changed = Signal()

    def __init__(self, registry: LayerRegistry, jobs: JobManager, connections: Connections) -> None:
        super().__init__()
        self._registry, self._jobs, self._worker = registry, jobs, jobs.create_worker()
        self.previous: Segmentation | None = None  # The run before this one.
        self.has_invalid_paint = False  # A layer holds labels that the result cannot take.
        self.is_adjusting = False  # The last edit came from a slider.
        self._undo_stack: list[DisplayResult] = []
        self.paint_timer = QTimer(self)
        self.paint_timer.setSingleShot(True)
        self.paint_timer.timeout.connect(self._sync_paint)
        on_paint = partial(self.paint_timer.start, PAINT_DEBOUNCE_MS)
        self.layers = ResultLayers(registry, on_paint, self.undo)
        connections.connect(self._on_inserted, registry.viewer.layers.events.inserted)
        connections.connect(self._on_layer_event, registry.viewer.layers.events)
        registry.deleted.connect(self._on_deleted)
        jobs.finished.connect(self._on_job_finished)

    @property
    def display(self) -> DisplayResult | None:
        return self.layers.display

    @property
    def active(self) -> DisplayResult | None:
        """`display`, unless another subject has been opened since."""
        return None if self.layers.is_inactive else self.display

    @property
    def result(self) -> Segmentation | None:
        return self.display.result if self.display else None

    @property
    def layer(self) -> Any:
        return self._registry.get(CLASSES)

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack) or self.has_invalid_paint

    def replace(self, display: DisplayResult | None, preserve: bool = True) -> None:
        """With `preserve`, a layer that no run could reproduce stays in the viewer."""
        self.previous = self.active.result if self.active else None
        if preserve and self.layers.should_preserve():
            self.layers.hide_and_release()
        elif self.display is not None and self.display.record_path is not None:
            self.layer.name = CLASSES  # It was named after its files.
        if display is None:
            self._registry.remove_layers(self.layers.release(*RESULT_ROLES))
        else:
            self.layers.draw(display)
            self.layers.move_to_top()
            self.layers.show_classes()
        self._emit_replaced()

    def load_layer(self, layer: Any) -> bool:
        """Takes a saved result's layer, or one that an earlier widget left. False for others."""
        info = get_info(layer)
        if info is None or info.role != CLASSES or layer.source.parent is not None:
            return False
        self.previous = self.active.result if self.active else None
        self._jobs.cancel()  # A running fit would replace it.
        self.layers.close_preview()
        self.layers.register(layer)
        self._emit_replaced()
        self.paint_timer.start(0)
        return True

    def set_active(self, is_active: bool) -> None:
        """No tool acts on an inactive result, until the user makes its classes visible again."""
        if self.display is not None and is_active == self.layers.is_inactive:
            self.layers.is_inactive = not is_active
            self.changed.emit()
            self.state_changed.emit()

    def release(self) -> None:
        self.layers.close_preview()
        self.layers.release(*RESULT_ROLES)
        self.previous, self._undo_stack = None, []

    def attach_inputs(self, display: DisplayResult) -> None:
        """`display` is the current result with its scans, which the undo stack's entries lack."""
        self._undo_stack = []
        self._set_display(replace(display, unpainted=None), keep_data=PAINTABLE_ROLES)

    def mark_saved(self, record_path: Path | None = None) -> None:
        if self.display is not None:
            # From now on, an undo is itself an unsaved change.
            invalidate = partial(replace, unsaved_edits=("undid a saved edit",), unpainted=None)
            self._undo_stack = list(map(invalidate, self._undo_stack))
            path = record_path or self.display.record_path
            saved = replace(self.display, unsaved_edits=(), unpainted=None, record_path=path)
            self.layers.draw(saved, keep_data=PAINTABLE_ROLES)
            self.saved.emit()

    def submit(self, title: str, action: Action, on_done: Callback, **options: Any) -> None:
        """Runs `action` on the result, including any painting that is not yet synchronized."""
        self._start_job(title, lambda display: action(display.result), on_done, **options)

    def edit(self, title: str, action: Action, name: str = "", on_done: Any = None) -> None:
        """Replaces the result by the output of `action`, as an undoable step.

        `name` describes an edit that `Segmentation.edits` does not record.
        """

        def apply_action(display: DisplayResult) -> Job[DisplayResult]:
            result = yield from _as_job(action(display.result))
            return display.with_edit(result, name or result.edits[-1])

        def show_edit(edited: DisplayResult) -> None:
            self._push_undo(edited)
            if self.layers.list_painted():  # During the job, and so with the old class labels.
                self.layers.hide_and_release()
            self._set_display(edited)
            if on_done:
                on_done()

        self._start_job(title, apply_action, show_edit)

    def adjust(self, action: Action, name: str) -> None:
        """An edit that a slider repeats. Consecutive ones are a single undo step."""
        if (display := self.display) is None or self._jobs.is_busy:
            return
        painted = self.layers.copy_painted()
        is_repeat = self.is_adjusting and not painted

        def apply_action() -> DisplayResult:
            synced = _apply_paint(display, painted)
            return synced.with_edit(action(synced.result), name)

        def show_edit(edited: DisplayResult) -> None:
            if not is_repeat:
                self._push_undo(edited)
            self._set_display(edited, self.layers.list_painted(since=painted), is_adjusting=True)

        self._worker.start(apply_action, show_edit)

    def undo(self) -> None:
        if (display := self.active) is None or self._jobs.is_busy:
            return
        self._worker.cancel()
        data = self.layer.data.copy()
        self.layer.undo()  # The last brush stroke, if napari's history has one.
        if not np.array_equal(data, self.layer.data):
            self._sync_paint()
        elif self.layers.list_painted():
            self._set_display(display)
        elif self._undo_stack:
            self._set_display(self._undo_stack.pop())

    def _push_undo(self, new: DisplayResult) -> None:
        """Consecutive painting is one step here, because napari undoes it stroke by stroke."""
        old = self.display
        assert old is not None
        if new is old.unpainted:
            del self._undo_stack[-1:]
        elif new.unpainted is None or old.unpainted is None:
            self._undo_stack = [*self._undo_stack, old][-MAX_UNDO_STEPS:]

    def _start_job(self, title: str, action: Callback, on_done: Callback, **options: Any) -> None:
        if (display := self.display) is None or self._jobs.is_busy:
            return
        self._worker.cancel()
        self.is_adjusting = False  # The slider's last move may be cancelled, so it must resync.
        painted = self.layers.copy_painted()

        def run_action() -> Job[tuple[DisplayResult, Any]]:
            synced = _apply_paint(display, painted)
            return synced, (yield from _as_job(action(synced)))

        def on_finished(output: tuple[DisplayResult, Any]) -> None:
            if self.display is display:
                self._accept_paint(painted, output[0])
                on_done(output[1])

        self._jobs.start(title, run_action, on_finished, **options)

    def _set_display(
        self, display: DisplayResult, keep_data: Collection[str] = (), is_adjusting: bool = False
    ) -> None:
        self.has_invalid_paint, self.is_adjusting = False, is_adjusting
        self.layers.draw(display, keep_data)
        self.paint_timer.start(0)  # There may be newer painting.
        self.changed.emit()
        self.state_changed.emit()

    def _emit_replaced(self) -> None:
        self._worker.cancel()
        self._undo_stack = []
        self.layers.is_inactive = self.has_invalid_paint = self.is_adjusting = False
        for signal in (self.changed, self.replaced, self.state_changed):
            signal.emit()

    def _accept_paint(self, painted: PaintedData, synced: DisplayResult) -> None:
        if self.display is not None and synced is not self.display:
            keep_data = self.layers.list_painted(since=painted)
            if LESIONS not in painted:  # Lesions are white matter, so they can change the classes.
                keep_data.append(CLASSES)
            self._push_undo(synced)
            self._set_display(synced, keep_data)

    def _sync_paint(self) -> None:
        if self.display is None or self._jobs.is_busy or not self._jobs.is_open:
            return
        if painted := self.layers.copy_painted():
            compute = partial(_apply_paint, self.display, painted)
            self._worker.start(compute, partial(self._accept_paint, painted), self._on_paint_error)
        elif self.has_invalid_paint:
            self.has_invalid_paint = False
            self.state_changed.emit()

    def _on_paint_error(self, error: Exception) -> None:
        self.has_invalid_paint = True
        self._jobs.messages.show_error(f"{error} Undo to restore the table.")
        self.state_changed.emit()

    def _on_job_finished(self) -> None:
        self.layers.close_preview()
        self.paint_timer.start(0)

    def _on_inserted(self, event: Any) -> None:
        if self._registry.get_role(event.value) is None:
            self.load_layer(event.value)

    def _on_layer_event(self, event: Any) -> None:
        if event.type == "visible" and self.layer is not None and self.layer.visible:
            self.set_active(True)

    def _on_deleted(self, role: str, layer: Any) -> None:
        if role in PAINTABLE_ROLES:
            self.layers.disconnect(layer)
        if role == CLASSES:
            self.layers.rename_and_release({})
            self._emit_replaced()
            self._jobs.gui_queue.add(self.layers.remove_orphans)  # napari is iterating its layers.
        elif role == PREVIEW:
            self.layers.close_preview()


def _as_job(value: Any) -> Job[Any]:
    return (yield from value) if isinstance(value, Generator) else value


def _apply_paint(display: DisplayResult, painted: PaintedData) -> DisplayResult:
    frame = display.frame
    if shapes := [data.shape for data in painted.values() if data.shape != frame.shape]:
        raise InputError(f"The result's layer has shape {shapes[0]}, not {frame.shape}. Run again.")
    if CLASSES in painted:
        base = display.unpainted or display
        result = steering.painted(base.result, frame.to_file(painted[CLASSES]))
        display = base if result is base.result else base.with_edit(result, PAINTED, unpainted=base)
    if LESIONS in painted:
        result = steering.painted_lesions(display.result, frame.to_file(painted[LESIONS]))
        display = display.with_edit(result, PAINTED_LESIONS)
        # Keeps the painted label values, so that the layer does not count as painted again.
        display = replace(display, images={**display.images, LESIONS: painted[LESIONS]})
    return display
