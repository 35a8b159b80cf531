"""`tsem view`"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from platformdirs import user_cache_path, user_config_path
from typer import Argument, Option

from ..errors import InputError

QT_BINDINGS = ("PyQt6", "PySide6", "PyQt5")
CLI_HINT = "Without the viewer, try: tsem segment --sample -o out"


def view(
    files: Annotated[
        list[Path] | None, Argument(help="Scans, a saved result or a batch's output folder.")
    ] = None,
    source: Annotated[
        Path | None,
        Option(help="The list or BIDS folder that the batch was given, to see each whole head."),
    ] = None,
) -> None:
    """Open napari with the Segment widget, and your files or else a sample."""
    files = files or []
    if source and not (len(files) == 1 and (files[0] / "dataset_description.json").exists()):
        raise InputError("--source goes with a batch's output: tsem view OUT --source INPUT.")
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise InputError(f"There is no screen for the viewer: DISPLAY is not set. {CLI_HINT}")
    if not (find_spec("napari") and any(map(find_spec, QT_BINDINGS))):
        raise InputError(f'napari or Qt is missing: install "napari-tsem[gui]". {CLI_HINT}')
    with TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        redirect_read_only_home(Path(temp_directory))
        from ..plugin.launch import launch_viewer

        launch_viewer(files, source)


def redirect_read_only_home(temp_directory: Path) -> None:
    """napari does not start if its cache or configuration is read-only, as in a container."""
    directories = {"XDG_CACHE_HOME": user_cache_path(), "XDG_CONFIG_HOME": user_config_path()}
    for variable, directory in directories.items():
        existing = next(p for p in (directory, *directory.parents) if os.access(p, os.F_OK))
        if not os.access(existing, os.W_OK):
            os.environ[variable] = str(temp_directory)
