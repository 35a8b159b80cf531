"""The Compare tab: up to four segmentations, and TS-EM evaluated against ten K-means seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Label, SpinBox
from napari.layers import Labels

from ...comparison import Experiment, Labelling, PanelComparison, Variant
from ...comparison.experiment import KINDS, find_seeded_variant
from ...comparison.spread import SEED_COUNT, describe_seed
from ...core.progress import Job
from ...result.segmentation import Segmentation
from ...settings import MAX_CLASSES, MIN_CLASSES, Settings
from ...tissues import TISSUES
from ..canvas.comparison_view import ComparisonView, PaneContents, build_contents
from ..layers.metadata import Snapshot, parse_roles
from ..loading.opener import FILE_FILTERS
from ..loading.selectors import LayerSelector
from ..qt.controls import Button, Dropdown, Form, HBox, TextLabel
from ..qt.dialogs import select_directory, select_files
from ..qt.tables import copy_tables
from ..session import Session
from .adoption import ResultChooser
from .compare_sources import SOURCE_ITEMS, Source, load_labelling, load_layer, load_panels
from .compare_tables import ComparisonTables, format_means, format_volumes
from .panel import Panel
from .seeds import SeedEvaluator

MARK_ITEMS = (("Differences", "differences"), ("Errors", "errors"), ("Nothing", ""))
SAMPLE_HELP = "Compare the starts on a noisy slice with a truth, as in the TS-EM paper's Figure 1."


class ComparePanel(Panel):
    def __init__(
        self, session: Session, view: ComparisonView, on_adopted: Callable, on_sample: Callable
    ) -> None:
        super().__init__(session)
        self.view, self._worker = view, self.jobs.create_worker()
        self.comparison: PanelComparison | None = None
        self._experiment: Experiment | None = None
        self._panels: list[Variant | Labelling] = []  # What `comparison` was made from.
        self._items = list(SOURCE_ITEMS)
        self._is_resetting = self._is_view_allowed = False
        tooltip = "A fit of the same scans, a labels layer, or labels on disk such as FAST's."
        self.sources = [LayerSelector(session, "", tooltip, Labels, self._items) for _ in KINDS]
        create_spin_box = partial(SpinBox, min=MIN_CLASSES, max=MAX_CLASSES)
        self.class_counts = [create_spin_box(tooltip="m, the number of classes.") for _ in KINDS]
        self._pairs = list(zip(self.sources, self.class_counts, strict=True))
        tooltip = "Off at first, because the template's prior hides what the start does."
        self.anatomy = CheckBox(text="Use anatomy", tooltip=tooltip)
        self.truth = LayerSelector(session, "Truth", "True labels, to score all against.", Labels)
        self.marks = Dropdown("Mark", "Shown in pink. Errors need a truth.", MARK_ITEMS)
        self.run_button = Button("Compare", "Show them side by side.", self.run)
        self.worst_button = Button("Worst slice", "Where they differ most.", self._show_worst_slice)
        self.plane_button = Button("Next plane", "Axial, coronal or sagittal.", view.switch_plane)
        self.copy_button = Button("Copy", "The tables, for a spreadsheet.", self._copy_tables)
        self.save_button = Button("Save…", "The tables and a figure.", self._save_comparison)
        self.seeds = SeedEvaluator(self.jobs, lambda: view.is_drawn and not self.jobs.is_busy)
        self.sample_button = Button("Try the five-class sample", SAMPLE_HELP, on_sample)
        self.verdict, self.tables = TextLabel(), ComparisonTables()
        self.chooser = ResultChooser(session, on_adopted)
        self._rows = [HBox(*pair, label=f"Panel {n}") for n, pair in enumerate(self._pairs, 1)]
        self._rows.append(HBox(self.marks, Label(value="Truth"), self.truth, label="Mark"))
        outputs = self.verdict, self.seeds.row, self.chooser.row
        tables = self.tables.truth_box, self.tables.volumes_box
        actions = HBox(self.worst_button, self.plane_button, self.copy_button, self.save_button)
        inputs = Form(*self._rows), HBox(self.anatomy, self.run_button)
        self.add_widgets(self.sample_button, *outputs, *tables, actions, *inputs)
        self._connect_signals()
        self.reset_sources()

    def _connect_signals(self) -> None:
        for selector, class_count in self._pairs:
            selector.native.activated.connect(partial(self._on_source_activated, selector))
            class_count.changed.connect(self._on_input_changed)
        self.anatomy.changed.connect(self._on_input_changed)
        self.truth.native.activated.connect(self._on_input_changed)
        self.marks.changed.connect(self._update_marks)
        self.current.changed.connect(self._clear_comparison)
        self.current.replaced.connect(self._on_result_replaced)
        self.session.state_changed.connect(self.seeds.advance)
        self.seeds.progressed.connect(self._update_verdict)
        self.seeds.selected.connect(self.run)

    def update_controls(self) -> None:
        for control in (*self._rows, self.run_button, self.seeds.row, self.chooser.row):
            control.enabled = self.session.is_ready
        self.sample_button.enabled = not self.jobs.is_busy
        for selector, class_count in self._pairs:
            class_count.visible = selector.value in KINDS
        counts = [count.value for selector, count in self._pairs if selector.value in KINDS]
        self.anatomy.enabled = self.session.is_ready and len(TISSUES) in counts
        self.anatomy.text = "Use anatomy" + ("" if len(TISSUES) in counts else " (needs m = 3)")
        can_export = self.session.is_ready and self.comparison is not None
        self.copy_button.enabled = self.save_button.enabled = can_export
        self.plane_button.enabled = self.worst_button.enabled = self.view.is_active

    def on_enter(self) -> None:
        if self.comparison is not None and not self.view.is_active:
            self.run()

    def set_view_allowed(self, is_allowed: bool) -> None:
        """Under other tabs it would be mistaken for the result, even if it finishes later."""
        self._is_view_allowed = is_allowed
        if not is_allowed:
            self.view.hide()

    def reset_sources(self, shows_errors: bool = False) -> None:
        settings = self.current.result.settings if self.current.result else Settings()
        self._is_resetting = True
        for (selector, class_count), kind in zip(self._pairs, KINDS, strict=True):
            selector.value, class_count.value = kind, settings.classes
        if shows_errors or (self.marks.value == "errors" and self.truth.value == ""):
            with self.marks.changed.blocked():
                self.marks.value = "errors" if shows_errors else "differences"
        self._is_resetting = False
        self.update_controls()

    def run(self) -> None:
        if (display := self.current.display) is None or self.jobs.is_busy:
            return
        values = [(selector.value, class_count.value) for selector, class_count in self._pairs]
        sources = [self._resolve_source(*pair) for pair in values if pair[0] not in ("", "file")]
        if len(sources) < 2:
            self.messages.show_error("Choose at least two panels to compare.")
            return
        load_truth = self._resolve_source(self.truth.value, 0) if self.truth.value != "" else None
        cached, anatomy, marks = self._experiment, self.anatomy.value, self.marks.value
        seeded = find_seeded_variant(sources)

        def compare_sources(result: Segmentation) -> Job[tuple[Any, ...]]:
            # The last experiment caches its fits, unless painting or `anatomy` invalidated them.
            is_valid = cached and cached.settings.anatomy == anatomy and result is display.result
            experiment = cached if is_valid else None
            truth = load_truth(result) if callable(load_truth) else None
            panels = load_panels(sources, result)
            labellings = [panel for panel in panels if isinstance(panel, Labelling)]
            if experiment is None and (result.inputs or len(labellings) < len(panels)):
                experiment = Experiment.from_result(result, anatomy, display.tissues)
            if experiment is None:
                comparison = PanelComparison.from_panels(labellings, 0, truth)
            else:
                comparison = yield from experiment.compared(panels, truth)
            # The verdict's parts are cached here, so that the GUI thread need not compute them.
            for pair in [comparison.main_pair] if seeded else comparison.pairs:
                pair.format_verdict(comparison.volume_column)
            tables = format_volumes(comparison), format_means(comparison), comparison.caption
            contents = build_contents(comparison, display, marks)
            return experiment, panels, comparison, truth, tables, contents

        def show_comparison(output: tuple[Any, ...]) -> None:
            self._experiment, self._panels, self.comparison, truth, tables, contents = output
            if self._is_view_allowed:
                self.view.show(contents, self.display)
            self.seeds.start(self._experiment, seeded, truth)
            self.tables.show_tables(*tables)
            self._update_verdict()

        self.current.submit("Comparing", compare_sources, show_comparison)

    def _resolve_source(self, value: Any, class_count: int) -> Source:
        if isinstance(value, Labels):
            layer, reference = map(Snapshot.from_layer, (value, self.current.layer))
            return partial(load_layer, layer, reference, self.display.frame)
        if value in KINDS:
            return Variant(value, class_count, self.seeds.selected_seed)
        return partial(load_labelling, value, self.current.previous)

    def _update_verdict(self) -> None:
        if (comparison := self.comparison) is None:
            return
        spread, prefix = self.seeds.spread, "So far: " if self.seeds.is_running else ""
        if self.seeds.is_running and not spread.seed_rows:
            self.verdict.value = f"Fitting from {SEED_COUNT} K-means seeds…"
        else:
            self.verdict.value = prefix + comparison.format_verdict(spread)
        lines = (
            describe_seed({"labelling": p.title, "criterion": p.criterion, "seconds": p.seconds})
            for p in comparison.panels
        )
        self.verdict.tooltip = spread.details if spread.seed_rows else "\n".join(lines)
        self.tables.show_accuracy(comparison, spread)
        self.chooser.update(self._experiment, self._panels, comparison, spread)

    def _on_input_changed(self, *_: object) -> None:
        if not self._is_resetting:
            self.update_controls()
            self.run()

    def _on_source_activated(self, selector: Any, _: object = None) -> None:
        if selector.value == "file":
            paths = select_files(self.native, "Labels to compare with", FILE_FILTERS)[:1]
            self._items += [(p.name, p) for p in paths if (p.name, p) not in self._items]
            for source in self.sources:
                source.reload()
            selector.value = paths[0] if paths else ""
        self._on_input_changed()

    def _update_marks(self) -> None:
        comparison, display, marks = self.comparison, self.current.display, self.marks.value
        if marks == "errors" and not (comparison and comparison.has_scores):
            self.messages.show_info("Errors need a truth. Choose one beside Mark.")

        def show_contents(contents: PaneContents) -> None:
            if self.view.is_active and self.comparison is comparison:
                self.view.show(contents, self.display)

        if comparison is not None and display is not None and self.view.is_active:
            self._worker.start(partial(build_contents, comparison, display, marks), show_contents)

    def _show_worst_slice(self) -> None:
        if self.comparison and len((frame := self.display.frame).shape) == 3:
            axis, voxel = self.view.slice_axis, np.array([0, 0, 0, 1])
            index = self.comparison.worst_slice(file_axis := frame.to_file_axis(axis))
            voxel[axis] = frame.convert_slice_index(file_axis, index)
            self.view.set_slice((frame.affine @ voxel)[axis])

    def _copy_tables(self) -> None:
        assert self.comparison is not None
        copy_tables(*self.comparison.list_tables(self.seeds.spread).values())
        self.messages.show_info("Copied the comparison.")

    def _save_comparison(self) -> None:
        comparison, spread = self.comparison, self.seeds.spread
        if comparison and (directory := select_directory(self.native, "Save the comparison in")):
            write = partial(comparison.save, directory, spread=spread)
            self.save_files(directory, lambda _, overwrite: write(overwrite))

    def _clear_comparison(self) -> None:
        """An earlier result's values must not be displayed with this one."""
        self.view.hide()
        self.comparison = self._experiment = None
        self.seeds.start(None, None, None)
        self._panels, self.verdict.value = [], ""
        self.tables.clear()
        self.chooser.clear()

    def _on_result_replaced(self) -> None:
        """A truth from an earlier subject, or on another grid, is not selected."""
        classes = self.current.layer
        layers: Any = self.truth.choices[1:] if classes is not None else []
        layers = [x for x in layers if np.array_equal(x.extent.world, classes.extent.world)]
        layers = [layer for layer in layers if layer not in self.subject.inactive]
        if self.truth.value not in layers:
            self.truth.value = next((x for x in layers[::-1] if "truth" in parse_roles(x.name)), "")
        self.reset_sources()
