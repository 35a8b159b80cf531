"""Taking one of the comparison's fits as the result."""

from collections.abc import Callable, Sequence
from functools import partial

from ...comparison import Experiment, Labelling, PanelComparison, Spread, Variant, find_better_panel
from ...core.progress import Job
from ...result.segmentation import Segmentation
from ..layers.display_result import DisplayResult
from ..qt.controls import Button, Dropdown, HBox
from ..session import Component, Session
from ..session.fitting import build_display

Candidate = Variant | Labelling


class ResultChooser(Component):
    """Lists the fits that can become the result, with the best one selected."""

    def __init__(self, session: Session, on_adopted: Callable[[DisplayResult, bool], None]) -> None:
        """`on_adopted` also receives whether the fit is of the current result's scans and mask."""
        self.bind_session(session)
        self._on_adopted = on_adopted
        self._experiment: Experiment | None = None
        self._candidates: dict[str, Candidate] = {}  # By title.
        self._is_pinned = False  # The user has chosen, so a later seed must not change the choice.
        self.selector = Dropdown("", "The best fit is chosen.", lambda _: list(self._candidates))
        self.selector.native.activated.connect(lambda _: setattr(self, "_is_pinned", True))
        tooltip = "Replaces the result, as Run does. An edited result stays as a hidden layer."
        self.button = Button("Use as result", tooltip, self._adopt_selected)
        self.row = HBox(self.selector, self.button)
        self.clear()

    def clear(self) -> None:
        self._experiment, self._candidates, self._is_pinned = None, {}, False
        self.row.visible = False

    def update(
        self,
        experiment: Experiment | None,
        panels: Sequence[Candidate],
        comparison: PanelComparison,
        spread: Spread,
    ) -> None:
        titles = {p: x.title for p, x in zip(panels, comparison.panels, strict=True)}
        better = find_better_panel(panels, comparison, spread)
        if better is not None:
            seed_titles = (r["labelling"] for r in spread.seed_rows if _has_seed(better, r["seed"]))
            titles[better] = "Best: " + (titles.get(better) or next(seed_titles))
        self._experiment = experiment
        self._candidates = {title: p for p, title in titles.items() if self._is_adoptable(p)}
        self._is_pinned &= self.selector.value in self._candidates
        self.selector.reload()
        default = titles[better or panels[comparison.reference_index]]
        if default in self._candidates and not self._is_pinned:
            self.selector.value = default
        self.row.visible = bool(self._candidates)

    def _is_adoptable(self, panel: Candidate) -> bool:
        """A fit, or an earlier result that has its scans and lies on the same reference scan."""
        if isinstance(panel, Variant):
            return panel.kind != "kmeans"
        result, current = panel.result, self.current.result
        if result is None or result.inputs is None or current is None or result is current:
            return False
        references = {r.fingerprints.get(r.channels[0]) for r in (result, current)}
        return len(references) == 1 and result.grid.shape == current.grid.shape

    def _adopt_selected(self) -> None:
        candidate, display = self._candidates[self.selector.value], self.current.display
        assert display is not None
        build = partial(_build_adopted, candidate, self._experiment, display)
        is_refit = isinstance(candidate, Variant)
        self.current.submit("Fitting", build, lambda adopted: self._on_adopted(adopted, is_refit))


def _has_seed(candidate: Candidate, seed: int) -> bool:
    return isinstance(candidate, Variant) and candidate.seed == seed


def _build_adopted(
    candidate: Candidate, experiment: Experiment | None, display: DisplayResult, _: Segmentation
) -> Job[DisplayResult]:
    """A panel lacks its posteriors and bias fields, so it is fitted again, to the same labels."""
    if isinstance(candidate, Variant):
        assert experiment is not None
        result = yield from experiment.fit_result(candidate)
    else:
        assert candidate.result is not None
        result = candidate.result
    old_files = display.result.files
    paths = {
        r: path for r, path in display.paths.items() if result.files.get(r) == old_files.get(r)
    }
    fields = {"paths": paths, "scan_id": display.scan_id, "cached_inputs": display.cached_inputs}
    return (yield from build_display(result, display.frame, **fields))
