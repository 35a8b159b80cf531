"""Review of a batch's scans, worst first."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QMenu

from ...core.progress import Job
from ...errors import InputError
from ...io.read import read_scan
from ...result.segmentation import Segmentation
from ..layers.display_result import DisplayResult
from ..layers.frames import Frame
from ..loading.insertions import InsertionHandler
from ..loading.restorer import ResultRestorer
from ..loading.scan_search import ScanSearch, build_scan_spec, search_scans
from ..qt.controls import Button, Dropdown, HBox, MessageBox
from ..qt.dialogs import confirm_discard, select_directory, select_files
from ..reader import has_bids_description
from ..session import Session
from .panel import Panel

if TYPE_CHECKING:
    from ...cohort.review import Entry, Review

_STRIPPED_TEXT = "Shown without its skull: to check the mask, give the batch's input under Source."
_SOURCE_HELP = "The list or BIDS folder that the batch was given, to see each head with its skull."
_LIST_FILTERS = "Lists (*.csv *.tsv *.txt);;All (*)"
LoadedScan = tuple["Review", str, ScanSearch, DisplayResult | None]  # The str is the scan's ID.


class ReviewPanel(Panel):
    """It is above the tabs, whose tools make the corrections."""

    def __init__(self, session: Session, insertions: InsertionHandler, restorer: ResultRestorer):
        super().__init__(session)
        self._insertions, self._restorer = insertions, restorer
        self.review: Any = None  # A `Review`, while one is open.
        self.scan_id, self._is_stripped = "", False  # Of the displayed scan.
        self._stored_result: Segmentation | None = None  # The batch's result for that scan.
        self.scans = Dropdown("Scan", "Worst first.", lambda _: self._list_scans())
        self.back_button = Button("◀", "The scan before.", partial(self._step_scan, -1))
        self.next_button = Button("▶", "The next scan.", partial(self._step_scan, 1))
        self.source_button = Button("Source", _SOURCE_HELP, lambda: None)
        menu = QMenu(self.source_button.native)
        menu.addAction("A list of scans…", self._browse_list)
        menu.addAction("A BIDS folder…", self._browse_bids)
        self.source_button.native.setMenu(menu)
        self.accept_button = Button("Accept", "Mark it as checked, and go on.", self.accept)
        self.reject_button = Button("Reject", "Take its volumes out of the table.", self.reject)
        tooltip = "Replace its files and its row."
        self.correct_button = Button("Save correction", tooltip, self._save_correction)
        close_button = Button("Close", "End the review.", self._close_review)
        self.warnings = MessageBox(3)
        navigation = HBox(self.back_button, self.scans, self.next_button, self.source_button)
        decisions = HBox(self.accept_button, self.reject_button, self.correct_button, close_button)
        self.add_widgets(navigation, self.warnings, decisions, stretch=False)
        self.visible = False
        self.scans.native.activated.connect(lambda _: self._select_scan(str(self.scans.value)))

    @property
    def _has_scan_result(self) -> bool:
        """Whether the current result is of the displayed scan, from its files or from a new run."""
        return self.current.active is not None and self.display.scan_id == self.scan_id != ""

    def update_controls(self) -> None:
        self.enabled = self.review is not None and not self.jobs.is_busy
        self.accept_button.enabled = self.correct_button.enabled = self._has_scan_result

    def open_batch(self, directory: Path, source: Path | None = None, scan_id: str = "") -> bool:
        """False if `directory` is not a batch's output."""
        if is_batch := has_bids_description(directory):
            load = partial(_load_batch, directory, source, scan_id)
            self._submit_confirmed("Opening the batch", load, self._show_scan)
        return is_batch

    def _browse_list(self) -> None:
        if paths := select_files(self.native, "The list that the batch was given", _LIST_FILTERS):
            self.open_batch(self.review.out, paths[0], self.scan_id)

    def _browse_bids(self) -> None:
        if directory := select_directory(self.native, "The BIDS folder that the batch was given"):
            self.open_batch(self.review.out, directory, self.scan_id)

    def _list_scans(self) -> list[tuple[str, str]]:
        entries, items = self.review.entries if self.review else [], []
        for number, entry in enumerate(entries, 1):
            status = entry.review or ("doubtful" if entry.doubts else entry.status)
            items.append((f"{number} of {len(entries)}: {entry.name} ({status})", entry.name))
        return items

    def _describe_unsaved(self) -> str:
        """What a switch to another scan would discard."""
        if not self.scan_id:  # Layers from before the review are only hidden.
            return ""
        edits = self.subject.describe_unsaved(self.registry.layers.values())
        if self._has_scan_result and self.display.record_path is None:
            return f"{edits}\n{self.scan_id}: a new run".strip()
        return edits

    def _submit_confirmed(
        self, title: str, compute: Callable, on_done: Callable, confirmed: str = "", **options: Any
    ) -> None:
        """Before and after the job, confirms unsaved edits that differ from `confirmed`."""

        def can_discard(confirmed: str) -> bool:
            edits = self._describe_unsaved()
            return edits == confirmed or confirm_discard(self.native, edits)

        def on_finished(confirmed: str, value: Any) -> None:
            self._update_status()
            if can_discard(confirmed):
                on_done(value)

        if can_discard(confirmed):
            callback = partial(on_finished, self._describe_unsaved())
            self.jobs.start(title, compute, callback, **options)

    def _get_adjacent_id(self, offset: int) -> str:
        scan_ids: Any = self.scans.choices
        index = scan_ids.index(self.scan_id) + offset
        return scan_ids[index] if 0 <= index < len(scan_ids) else ""

    def _step_scan(self, offset: int) -> None:
        if scan_id := self._get_adjacent_id(offset):
            self._select_scan(scan_id)

    def _select_scan(self, scan_id: str, confirmed: str = "") -> None:
        self._update_status()  # The combo box names the displayed scan until the next is loaded.
        if scan_id != self.scan_id:
            load = partial(_load_scan, self.review, scan_id)
            self._submit_confirmed(f"Opening {scan_id}", load, self._show_scan, confirmed)

    def _show_scan(self, loaded: LoadedScan) -> None:
        """In one step, so that a result is never displayed under another scan's name."""
        self.session.main_view_requested.emit()
        self.messages.clear_prompt()
        is_first, self.visible = not self.scan_id, True
        self.review, self.scan_id, search, display = loaded
        self._is_stripped = display is not None and not search.originals
        if is_first:
            self._insertions.release_inputs()
            self.current.set_active(False)
        else:
            for layer in self.registry.layers.values():  # The user has discarded these edits.
                self.subject.painted.pop(layer, None)
        self.current.replace(display, preserve=is_first)
        self.current.previous = None  # That was another subject's.
        self._restorer.show_scans(search, {})
        self._stored_result = self.current.result
        self._update_status()
        others = [layer for layer in self.viewer.layers if self.registry.get_role(layer) is None]
        self.subject.hide_inactive(others)
        if is_first:
            self._insertions.prompt_removal([x for x in self.subject.list_layers() if x in others])

    def _update_status(self) -> None:
        self.scans.reload()
        if self.review is not None and self.scan_id in self.scans.choices:
            self.scans.value, entry = self.scan_id, self.review[self.scan_id]
            texts = [entry.cause, *entry.doubts, _STRIPPED_TEXT if self._is_stripped else ""]
            in_footer = self.current.result.notices if self.current.result else ()
            self.warnings.set_text(" ".join(t for t in texts if t and t not in in_footer))

    def _record_decision(self, decide: Callable[[str], object]) -> None:
        def advance_scan(_: object) -> None:
            if scan_id := self._get_adjacent_id(1):
                self._select_scan(scan_id, confirmed=self._describe_unsaved())
            else:
                self.messages.show_info("volumes.tsv is up to date.")

        compute = partial(decide, self.scan_id)
        self._submit_confirmed("Updating the table", compute, advance_scan, cancellable=False)

    def accept(self) -> None:
        if self._is_modified():
            self.messages.show_error("You have changed this scan. Save the correction, or undo.")
        else:
            self._record_decision(self.review.accept)

    def reject(self) -> None:
        self._record_decision(self.review.reject)

    def _is_modified(self) -> bool:
        """Relative to the batch's result. Saving a copy elsewhere does not change that."""
        is_stored = self.current.result is self._stored_result
        return not is_stored or bool(self.current.layers.list_painted())

    def _save_correction(self) -> None:
        def on_saved(entry: "Entry") -> None:
            self.current.mark_saved(entry.result)
            self._stored_result = self.current.result
            self._update_status()
            self.messages.show_info(f"Saved the correction of {entry.name}, and its row.")

        if self._is_modified():
            save = partial(self.review.correct, self.scan_id)
            self.current.submit("Saving the correction", save, on_saved, cancellable=False)
        else:
            self.messages.show_error("Nothing has changed. Paint in Steer, or run again.")

    def _close_review(self) -> None:
        self._insertions.release_inputs()
        self.review, self.scan_id, self._stored_result, self.visible = None, "", None, False


def _load_batch(directory: Path, source: Path | None, scan_id: str) -> Job[LoadedScan]:
    from ...cohort.review import Review  # It is slow to import.

    review = Review.open(directory, source)
    if not review.entries:
        raise InputError(f"{directory} holds no scans yet. Run tsem batch first.")
    if source and not any(review.inputs(entry.name) for entry in review.entries):
        raise InputError(f"{source} holds none of this batch's scans. Give its input.")
    return (yield from _load_scan(review, scan_id or review.entries[0].name))


def _load_scan(review: "Review", scan_id: str) -> Job[LoadedScan]:
    """With the original scans if they are found, so that the mask can be checked."""
    entry, paths = review[scan_id], review.inputs(scan_id)
    if entry.result is None:
        specs = {}
        for role, path in paths.items():
            with suppress(InputError):  # `entry.cause` describes the error.
                specs[role] = build_scan_spec(role, read_scan(path, role=role), path, scan_id)
        return review, scan_id, ScanSearch(specs=specs), None
    result = review.load(scan_id)
    # The two echoes of a dual-echo series are one file.
    candidates = {c: [paths[c]] if c in paths else list(paths.values()) for c in result.channels}
    search = yield from search_scans(result, candidates, entry.images, scan_id)
    result, frame = replace(result, inputs=search.inputs), Frame.from_grid(result.grid)
    display = DisplayResult.from_result(result, frame, scan_id=scan_id, record_path=entry.result)
    return review, scan_id, search, display
