"""Opening files and directories, from a dialog or a drop, off the GUI thread."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Layer
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QInputDialog, QWidget

from ...core.progress import Job, Progress
from ...io.read import SUFFIXES
from ...result.layout import RECORD
from ..layers.specs import Spec
from ..qt.dialogs import select_directory, select_files
from ..reader import is_supported, read_layers
from ..session import Component, Session

_PATTERNS = " ".join("*" + suffix for suffix in (*SUFFIXES, ".dcm", ".ima", RECORD))
# The first filter is the default. No pattern matches DICOM files without a suffix.
FILE_FILTERS = f"All files (*);;Scans and results ({_PATTERNS})"


class FileOpener(Component):
    def __init__(self, session: Session, parent: QWidget) -> None:
        self.bind_session(session)
        self._parent = parent
        self.open_batch: Callable[[Path], bool] = lambda _: False

    def browse_files(self) -> None:
        if paths := select_files(self._parent, "Open scans or a saved result", FILE_FILTERS):
            self.open_paths(paths)

    def browse_directory(self) -> None:
        if path := select_directory(self._parent, "Open a DICOM series, a saved result or a batch"):
            self.open_paths([path])

    def accept_drops(self, target: QWidget) -> None:
        """napari would ask which reader to use, and cannot pass directories to this one."""
        target.setAcceptDrops(True)
        self.connections.install_filter(target, QEvent.Type.DragEnter, _on_drag_enter)
        self.connections.install_filter(target, QEvent.Type.Drop, self._on_drop)

    def open_paths(self, paths: Sequence[Path]) -> None:
        def read_paths() -> Job[Callable[[], None]]:
            """Returns the GUI thread's next step."""
            specs: list[Spec] = []
            for index, path in enumerate(paths):
                yield Progress("Opening", index / len(paths))
                if path.is_dir() and len(series := _list_series(path)) > 1:
                    return partial(self._select_series, paths, path, series)
                specs += read_layers(path, [spec.options["metadata"] for spec in specs])
            return partial(self.add_layers, specs)

        if not (len(paths) == 1 and self.open_batch(paths[0])):
            self.jobs.start("Opening", read_paths, lambda next_step: next_step())

    def add_layers(self, specs: Sequence[Any]) -> None:
        for spec in sorted(specs, key=lambda spec: Spec(*spec).kind):  # Images before labels.
            self.defer(lambda spec: self.viewer.add_layer(Layer.create(*spec)), spec)

    def _select_series(self, paths: Sequence[Path], directory: Path, series: list[Any]) -> None:
        titles = [f"{number}: {entry.description}" for number, entry in enumerate(series, 1)]
        prompt = "This folder holds several series. Open:"
        title, ok = QInputDialog.getItem(self._parent, "TS-EM", prompt, titles, editable=False)
        if ok:
            file = Path(series[titles.index(title)].files[0])
            self.open_paths([file if path == directory else path for path in paths])

    def _on_drop(self, event: Any) -> bool:
        if is_accepted := bool(paths := _get_dropped_paths(event)) and not self.jobs.is_busy:
            self.defer(self.open_paths, paths)
        return is_accepted


def _list_series(directory: Path) -> list[Any]:
    from ...io.dicom import list_series  # pydicom is slow to import.

    return list_series(directory)


def _on_drag_enter(event: Any) -> bool:
    if is_accepted := bool(_get_dropped_paths(event)):
        event.acceptProposedAction()
    return is_accepted


def _get_dropped_paths(event: Any) -> list[Path]:
    """Empty unless all are supported."""
    paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
    return paths if all(map(is_supported, paths)) else []
