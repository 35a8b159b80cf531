"""The base class of the tabs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import Container, Widget
from qtpy.QtWidgets import QWidget

from ...io.write import ExistingFileError, write_files
from ..layers.display_result import DisplayResult
from ..qt.dialogs import confirm_action, select_save_path
from ..session import Component, Session


class Panel(Container, Component):
    def __init__(self, session: Session) -> None:
        super().__init__(labels=False)
        self.bind_session(session)
        self.margins = (4, 6, 4, 2)
        self.native.layout().setSpacing(4)
        session.state_changed.connect(self.update_controls)

    @property
    def display(self) -> DisplayResult:
        """For the handlers of controls that are disabled without a result."""
        assert self.current.display is not None
        return self.current.display

    def add_widgets(self, *widgets: Widget | QWidget, stretch: bool = True) -> None:
        for widget in widgets:
            self.native.layout().addWidget(widget if isinstance(widget, QWidget) else widget.native)
        self._widgets = widgets  # Qt would keep only the native widgets alive.
        if stretch:
            self.native.layout().addStretch()
        self.update_controls()

    def update_controls(self) -> None:
        """Enables the controls that apply in the session's state."""

    def on_enter(self) -> None:
        """Its tab has been selected."""

    def on_leave(self) -> None:
        """Another tab has been selected."""

    def save_files(self, directory: Path, write: Callable, on_done: Any = lambda: None) -> None:
        """Calls `write(result, overwrite=...)`, and asks before it replaces files."""

        def try_write(overwrite: bool, result: Any) -> list[Path] | None:
            try:
                return write(result, overwrite=overwrite)
            except ExistingFileError:
                return None

        def on_written(paths: list[Path] | None) -> None:
            question = f"{directory} already holds files of these names. Replace them?"
            if paths is not None:
                on_done()
                self.messages.show_info(f"Saved {len(paths)} files in {directory}.")
            elif confirm_action(self.native, question):
                submit(partial(try_write, True))

        submit = partial(self.current.submit, "Saving", on_done=on_written, cancellable=False)
        submit(partial(try_write, False))

    def save_image(self, file_name: str, render: Callable[[], np.ndarray]) -> None:
        """Asks for a path. A worker calls `render`."""

        def write_png(path: Path) -> None:
            from matplotlib.image import imsave  # It is slow to import.

            imsave(path, np.ascontiguousarray(render()), format="png")

        if path := select_save_path(self.native, "Save the picture", file_name, "Pictures (*.png)"):
            write = partial(overwrite_file, path, write_png)
            self.jobs.start("Saving", write, self.messages.show_info, cancellable=False)


def overwrite_file(path: Path, write: Callable[[Path], None]) -> str:
    write_files(path.parent, {path.name: write}, overwrite=True)
    return f"Saved {path}."
