"""Ten K-means seeds, evaluated one by one in the background. A click on one displays it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from magicgui.widgets import Label
from qtpy.QtCore import QObject, Signal

from ...comparison import Experiment, Labelling, Spread, Variant
from ...comparison.spread import SEED_COUNT, describe_seed
from ..qt.controls import Button, HBox
from ..session.jobs import JobManager

_OUTCOME_STYLES = {  # The colour under a seed's number, and its tooltip.
    "worse": ("#009e73", "The tree's start does better."),
    "tie": ("#8a8f98", "A tie."),
    "better": ("#d55e00", "This seed does better."),
}


class SeedEvaluator(QObject):
    progressed = Signal()  # `spread` has another seed.
    selected = Signal()  # Another seed should be displayed.

    def __init__(self, jobs: JobManager, can_run: Callable[[], bool]) -> None:
        super().__init__()
        self._worker, self._can_run = jobs.create_worker(), can_run
        self.spread, self.selected_seed = Spread(), 0
        self._is_pinned = False  # The typical seed must not replace `selected_seed`.
        self._experiment: Experiment | None = None
        self._variant: Variant | None = None  # EM from K-means, if a pane displays it.
        self._truth: Labelling | None = None
        slots = [partial(self.select, seed) for seed in range(SEED_COUNT)]
        self.buttons = [Button(str(seed), "", slot, toggle=True) for seed, slot in enumerate(slots)]
        self.row = HBox(Label(value="Seeds"), *self.buttons)
        self._update_buttons()
        jobs.started.connect(self._worker.cancel)  # The foreground job gets all the cores.

    @property
    def is_running(self) -> bool:
        return self._variant is not None and len(self.spread.seed_rows) < SEED_COUNT

    def start(
        self, experiment: Experiment | None, variant: Variant | None, truth: Labelling | None
    ) -> None:
        """Resumes if the fits and the truth are unchanged, and otherwise restarts."""
        self._worker.cancel()
        class_counts = {v.classes if v else 0 for v in (variant, self._variant)}
        new_labels, old_labels = (t.labels if t else np.empty(0) for t in (truth, self._truth))
        is_same_truth = np.array_equal(new_labels, old_labels)
        if not (experiment is self._experiment and len(class_counts) == 1 and is_same_truth):
            self.spread, self._is_pinned = Spread(), False
        self._experiment, self._variant, self._truth = experiment, variant, truth
        if experiment is None:
            self.selected_seed = 0
        self._update_buttons()
        self.advance()

    def advance(self) -> None:
        """Fits the next seed or, after the last, selects a typical one."""
        if not (self._experiment and self._variant and self._can_run()) or self._worker.is_busy:
            return
        if self.is_running:
            variant = replace(self._variant, seed=len(self.spread.seed_rows))
            fit_seed = partial(self._experiment.extend_spread, self.spread, variant, self._truth)
            self._worker.start(fit_seed, self._on_seed_fitted)
        elif not self._is_pinned and self.spread.median_row["seed"] != self.selected_seed:
            self.select(self.spread.median_row["seed"])

    def select(self, seed: int) -> None:
        self.selected_seed, self._is_pinned = seed, True
        self._update_buttons()
        self.selected.emit()

    def _on_seed_fitted(self, spread: Spread) -> None:
        self.spread = spread
        self._update_buttons()
        self.progressed.emit()
        self.advance()

    def _update_buttons(self) -> None:
        self.row.visible = self._variant is not None
        for seed, button in enumerate(self.buttons):
            color, button.tooltip = "transparent", "Not fitted yet."
            if seed < len(self.spread.seed_rows):
                color, text = _OUTCOME_STYLES[self.spread.seed_rows[seed]["outcome"]]
                button.tooltip = f"{text}\n{describe_seed(self.spread.seed_rows[seed])}"
            button.native.setChecked(seed == self.selected_seed)
            style = f"min-width: 0; padding: 2px; border-bottom: 4px solid {color}"
            button.native.setStyleSheet(f"QPushButton {{ {style} }}")
