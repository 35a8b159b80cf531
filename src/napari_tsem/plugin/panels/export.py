"""The Export tab: files, tables, screenshots, and the text that reproduces a run."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox

from ...inputs import NO_DETECTION
from ...io.write import write_table
from ...result.citation import format_command_line, format_methods_paragraph
from ...result.measures.lesions import DEFAULT_SENSITIVITY
from ...result.segmentation import Segmentation
from ..canvas.area import CanvasArea
from ..qt.controls import Button, HBox, Heading
from ..qt.dialogs import confirm_action, select_directory, select_save_path
from ..qt.tables import copy_tables, copy_text
from ..session import Session
from .panel import Panel, overwrite_file

UNFITTED_QUESTION = (
    "The abnormal tissue was painted after the last fit, and is saved only after Refit. "
    "Save the result without that painting?"
)


class ExportPanel(Panel):
    def __init__(self, session: Session, area: CanvasArea) -> None:
        super().__init__(session)
        self._area = area
        self.save_options: dict[str, Any] = {  # By the parameters of `Segmentation.save`.
            "bias_files": CheckBox(value=True, text="With bias fields and corrected scans"),
            "slicer": CheckBox(text="With 3D Slicer's .seg.nrrd"),
            "fast_names": CheckBox(text="With copies under FSL FAST's file names"),
        }
        tooltip = "The command that repeats this run."
        command_button = Button("Copy command line", tooltip, self._copy_command)
        tooltip = "A paragraph for a paper, with references."
        methods_button = Button("Copy methods text", tooltip, self._copy_methods)
        tooltip = "Labels, fractions and volumes, as BIDS derivatives."
        self.add_widgets(
            Heading("Files"),
            *self.save_options.values(),
            Button("Save result…", tooltip, self.save_result),
            Heading("Table and picture"),
            HBox(
                Button("Copy table", "For a spreadsheet.", self._copy_tables),
                Button("Save table…", "As tab-separated text.", self._save_table),
                Button("Save picture…", "The canvas without the face, as a PNG.", self._save_view),
            ),
            Heading("Repeat and cite"),
            HBox(command_button, methods_button),
        )

    def update_controls(self) -> None:
        self.enabled = self.session.is_ready

    def save_result(self) -> None:
        if self.subject.has_unfitted_abnormal and not confirm_action(
            self.native, UNFITTED_QUESTION
        ):
            return
        if directory := select_directory(self.native, "Save the result in"):
            options = {name: checkbox.value for name, checkbox in self.save_options.items()}
            write = partial(Segmentation.save, folder=directory, **options)
            self.save_files(directory, write, self.current.mark_saved)

    def _copy_tables(self) -> None:
        def copy_result(result: Segmentation) -> None:
            copy_tables(result.table(), regions := result.region_table())
            self.messages.show_info("Copied both tables." if regions else "Copied the table.")

        self.current.submit("Copying", lambda result: result, copy_result)

    def _save_table(self) -> None:
        def write_volumes(path: Path, result: Segmentation) -> str:
            return overwrite_file(path, partial(write_table, rows=result.table()))

        if path := select_save_path(self.native, "Save the table", "volumes.tsv", "Tables (*.tsv)"):
            write = partial(write_volumes, path)
            self.current.submit("Saving", write, self.messages.show_info, cancellable=False)

    def _save_view(self) -> None:
        pixels = self._area.take_screenshot(self.display)
        self.save_image("segmentation.png", lambda: pixels)

    def _copy_command(self) -> None:
        def copy_result(result: Segmentation) -> None:
            copy_text(command := format_command_line(result, self.display.paths))
            sentences = ["Copied the command line."]
            if result.edits:
                sentences.append("It does not repeat your edits.")
            if result.lesion_map and result.lesion_map.sensitivity != DEFAULT_SENSITIVITY:
                sentences.append("It finds lesions at the default sensitivity.")
            roles = (role for role, name in result.files.items() if name != NO_DETECTION)
            missing = [role for role in roles if role not in self.display.paths]
            if missing and "--sample" not in command:
                sentences.append(f"Fill in the path for: {', '.join(missing)}.")
            self.messages.show_info(" ".join(sentences))

        self.current.submit("Copying", lambda result: result, copy_result)

    def _copy_methods(self) -> None:
        def copy_paragraph(text: str) -> None:
            copy_text(text)
            self.messages.show_info("Copied the methods text.")

        self.current.submit("Copying", format_methods_paragraph, copy_paragraph)
