"""The viewer that `tsem view` opens."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
from napari.settings import get_settings
from qtpy.QtCore import QSize
from qtpy.QtWidgets import QApplication

from ..errors import InputError
from .qt.dialogs import get_preferences
from .sample_data import sample_head

INITIAL_SIZE = QSize(1600, 1000)  # At napari's default, each of the four views gets 170 pixels.


def launch_viewer(files: Sequence[Path], source: Path | None = None) -> None:
    if missing := [file for file in (*files, source) if file and not file.exists()]:
        raise InputError(f"{missing[0]}: no such file. Check the path.")
    open_widget(create_viewer(), files, source)
    napari.run()


def create_viewer() -> Any:
    is_first_start = get_settings().application.first_time
    viewer = napari.Viewer(title="TS-EM")
    if is_first_start:  # Later, napari restores the size that the user set.
        size = INITIAL_SIZE.boundedTo(QApplication.primaryScreen().availableSize())  # type: ignore[union-attr]
        viewer.window.resize(size.width(), size.height())
    gc.freeze()  # napari collects garbage on each layer removal. Exempt what is loaded so far.
    return viewer


def open_widget(viewer: Any, files: Sequence[Path], source: Path | None = None) -> Any:
    """Docks the widget and starts to open `files`, or else the sample head.

    With `source`, `files[0]` is a batch's output directory, and `source` is that batch's input.
    """
    _, widget = viewer.window.add_plugin_dock_widget("napari-tsem", "Segment")
    widget.views.set_enabled(get_preferences().value("four_views", True, bool))
    if source is not None:
        widget.review.open_batch(files[0], source)
    elif files:
        widget.segment.opener.open_paths(files)
    else:
        add_layers = widget.segment.opener.add_layers
        widget.session.jobs.start("Making the sample head", sample_head, add_layers)
    return widget
