"""Modal dialogs, and the preferences that persist between starts of napari."""

from pathlib import Path

from qtpy.QtCore import QSettings, Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget


def get_preferences() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-tsem", "viewer")


def select_files(parent: QWidget, title: str, filters: str) -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, title, _get_last_directory(), filters)
    return [_store_directory(Path(name)) for name in names]


def select_directory(parent: QWidget, title: str) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, _get_last_directory())
    return _store_directory(Path(name)) if name else None


def select_save_path(parent: QWidget, title: str, default_name: str, filters: str) -> Path | None:
    """The dialog asks for confirmation before it returns an existing file."""
    default_path = str(Path(_get_last_directory()) / default_name)
    name, _ = QFileDialog.getSaveFileName(parent, title, default_path, filters)
    return _store_directory(Path(name)) if name else None


def confirm_action(parent: QWidget, question: str) -> bool:
    box, buttons = QMessageBox(parent), QMessageBox.StandardButton
    box.setWindowTitle("TS-EM")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(question)
    box.setStandardButtons(buttons.Yes | buttons.No)
    box.setDefaultButton(buttons.No)
    return bool(box.exec() == buttons.Yes)


def confirm_discard(parent: QWidget, unsaved_edits: str) -> bool:
    question = f"These edits are not saved.\n\n{unsaved_edits}\n\nDiscard them?"
    return not unsaved_edits or confirm_action(parent, question)


def _get_last_directory() -> str:
    return str(get_preferences().value("folder", ""))


def _store_directory(path: Path) -> Path:
    get_preferences().setValue("folder", str(path if path.is_dir() else path.parent))
    return path
