"""Two labellings of one head, compared with each other and with the ground truth."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from ..core.progress import finish
from ..errors import InputError
from ..image.resampling import is_same_grid
from ..inputs import Inputs
from ..pipeline import fit_inputs
from ..result.base import Rows
from ..result.segmentation import Segmentation
from .difference import describe_volumes, describe_voxels
from .figure import SEEDS_TABLE, TABLE, draw_panels, write_outputs
from .labelling import (
    Labelling,
    LabelSource,
    compute_confusion_matrix,
    disambiguate_titles,
    select_volume_column,
)
from .overlap import Dice, is_associated, measure_agreement, relabel_rows
from .scoring import Score, score_labels

TIE_PERCENT, TIE_CRITERION = 0.2, 0.002  # EM's stopping point moves each by about this much.


class SupportsTable(Protocol):
    def table(self) -> Rows: ...


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Every image has the grid of `first`, and `second` also has its labels and colours."""

    first: Labelling
    second: Labelling
    truth: Labelling | None
    scores: tuple[Score, ...]  # Of `first` and `second`. Empty without `truth`.
    confusion: np.ndarray  # Voxel counts by the labels of `first` and of `second`.
    is_comparable: bool  # False for different scans whose voxels do not correspond.

    @property
    def percent_same(self) -> float:
        """Of the voxels that either one labels."""
        return measure_agreement(self.confusion)[0]

    @property
    def dice(self) -> Dice:
        """Between the two, by label."""
        return measure_agreement(self.confusion)[1]

    @cached_property
    def disagreement(self) -> np.ndarray:
        return np.asarray(self.first.labels != self.second.labels)

    def worst_slice(self, axis: int) -> int:
        """The index on an array axis with the most disagreement, or else the most labels."""
        return find_worst_slice(self.disagreement, self.first, axis)

    @property
    def winner(self) -> Labelling | None:
        """By accuracy, or else by the criterion. None for a tie, or if neither applies."""
        margin = 0.0  # Of `first` over `second`, in units of the tie tolerance.
        if self.scores and self.is_comparable:
            margin = (self.scores[0].percent_correct - self.scores[1].percent_correct) / TIE_PERCENT
        elif self._criteria and self.percent_same < 100 - TIE_PERCENT:
            margin = (self._criteria[1] - self._criteria[0]) / TIE_CRITERION
        return None if abs(margin) <= 1 else self.first if margin > 0 else self.second

    @property
    def verdict(self) -> str:
        """Which one is better, and the size and location of their difference."""
        return self.format_verdict(select_volume_column([self.first, self.second]))

    def format_verdict(self, volume_column: str) -> str:
        changed = _list_changed_scans(self.first, self.second)
        scans = (
            f"These are results of different scans: their {' and '.join(changed)} images differ."
        )
        if not self.is_comparable:
            guess = "These seem to be labels of different scans, or are not aligned."
            return f"{scans if changed else guess} Their voxels do not correspond."
        parts = [scans] * bool(changed) + self.list_truth_warnings()
        return " ".join([*parts, self.format_outcome(), self.describe_difference(volume_column)])

    def list_truth_warnings(self) -> list[str]:
        if not self.scores or any(score.is_associated for score in self.scores):
            return []
        return ["The truth matches neither, so it may be of a different scan, or not aligned."]

    def format_outcome(self) -> str:
        winner = self.winner
        if self.scores:
            first, second = self.scores[::-1] if winner is self.second else self.scores
            outcome = f"{winner.title} is more accurate" if winner else "A tie"
            accuracy = f"{first.percent_correct:.2f}% against {second.percent_correct:.2f}% correct"
            return f"{outcome}: {accuracy}."
        if winner:
            return f"{winner.title} fits better."
        if self._criteria or self.percent_same >= 100 - TIE_PERCENT:
            return "A tie."
        return "Only a truth can rank these two."

    def describe_difference(self, volume_column: str) -> str:
        volumes = describe_volumes(self.first, self.second, volume_column)
        return f"{self._voxel_description} {volumes}".strip()

    def format_subtitle(self) -> str:
        """For the panel of `second`."""
        if not self.is_comparable:
            return f"Does not correspond to {self.first.title}"
        return f"{100 - self.percent_same:.1f}% differs from {self.first.title}"

    def table(self) -> Rows:
        """A row for each class of each labelling. Matched classes are adjacent."""
        results = [side.result for side in (self.first, self.second) if side.result]
        rows, channels = [], dict.fromkeys(c for result in results for c in result.channels)
        for n, side in enumerate((self.first, self.second)):
            classes = side.with_means(self.inputs).classes if self.inputs else side.classes
            for label, values in classes.items():
                row = {"labelling": side.title, "index": label, "name": values["name"]}
                row |= {key: values.get(key) for key in ("volume_ml", "voxel_volume_ml", "voxels")}
                row |= {f"mean_{c}": values.get(f"mean_{c}") for c in channels}
                row["mutual_dice"] = self.dice[label] if self.is_comparable else None
                if self.scores:
                    row["truth_dice"] = self.scores[n].dice[label]
                    row["percent_correct"] = self.scores[n].percent_correct
                rows.append(row | {"criterion": side.criterion, "seconds": side.seconds})
        return sorted(rows, key=lambda row: row["index"])

    @property
    def inputs(self) -> Inputs | None:
        """The scans on the common grid, if they are loaded and are those of both labellings."""
        inputs = (result.inputs for result in self._results if self.is_comparable)
        return next(filter(None, inputs), None)

    def get_scan(self) -> np.ndarray | None:
        """A scan to draw under the labels."""
        scans = (result.scan() for result in self._results if self.is_comparable)
        return next((scan for scan in scans if scan is not None), None)

    def save(
        self,
        folder: str | os.PathLike[str],
        overwrite: bool = False,
        spread: SupportsTable | None = None,
    ) -> list[Path]:
        """Writes comparison.png and comparison.tsv, and comparison_seeds.tsv for a `spread`."""
        overlays = [score.overlay for score in self.scores] or [
            (np.zeros_like(self.disagreement), ""),
            (self.disagreement & self.is_comparable, self.format_subtitle()),
        ]
        panels, scan, has_scores = (self.first, self.second), self.get_scan(), bool(self.scores)
        figure = draw_panels(panels, overlays, scan, self.worst_slice, self.verdict, has_scores)
        tables = {TABLE: self.table()} | ({} if spread is None else {SEEDS_TABLE: spread.table()})
        return write_outputs(Path(folder), figure, tables, overwrite, stale=[SEEDS_TABLE])

    @cached_property
    def _voxel_description(self) -> str:
        return describe_voxels(self.first, self.second, self.confusion)

    @cached_property
    def _criteria(self) -> list[float]:
        """Both criteria if they are of one model on the same voxels. Otherwise empty."""
        criteria = [c for side in (self.first, self.second) if (c := side.criterion) is not None]
        has_both = len(criteria) == len(self._results) == 2
        return criteria if has_both and _is_same_problem(*self._results) else []

    @cached_property
    def _results(self) -> list[Segmentation]:
        """Those that were fitted on the common grid."""
        shape, affine = self.first.grid.shape, self.first.grid.affine
        results = (side.result for side in (self.first, self.second) if side.result)
        return [r for r in results if is_same_grid(r.grid.shape, r.grid.affine, shape, affine)]

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"


def compare(
    first: LabelSource, second: LabelSource | None = None, truth: LabelSource | None = None
) -> Comparison:
    """Compares two results, saved results or label images of one head.

    Parameters
    ----------
    first, second : Segmentation, path, nibabel image, array or Labelling
        With no `second`, `first` is refitted from a K-means initialization and compared with that.
    truth : path, nibabel image, array or Labelling, optional
        Labels to score both against, where they are not 0.

    Returns
    -------
    Comparison
        Its images have the shape, labels and colours of `first`.
    """
    first = Labelling.from_source(first)
    second = Labelling.from_source(refit_from_kmeans(first.result) if second is None else second)
    if first.title == second.title:
        first, second = disambiguate_titles([first, second])
    second = second.resample_to(first.grid)
    confusion = compute_confusion_matrix(second, first)
    is_comparable = _has_same_scans(first, second) or is_associated(confusion)
    mapping = second.find_matches(first, confusion, by_overlap=is_comparable)
    second, confusion = (
        second.relabel(mapping).recolor_like(first),
        relabel_rows(confusion, mapping),
    )
    truth = None if truth is None else Labelling.from_source(truth).resample_to(first.grid)
    scores = () if truth is None else (score_labels(first, truth), score_labels(second, truth))
    return Comparison(first, second, truth, scores, confusion.T, is_comparable)


def refit_from_kmeans(result: Segmentation | None, seed: int | None = None) -> Segmentation:
    """Repeats the fit with only its initialization changed."""
    if result is None or result.inputs is None:
        raise InputError(
            "A saved result or label image has no scans, so it cannot be fitted again. "
            "Give another one to compare it with (second=...)."
        )
    seed = result.settings.seed if seed is None else seed
    return finish(fit_inputs(result.inputs, replace(result.settings, init="kmeans", seed=seed)))


def find_worst_slice(marks: np.ndarray, labelling: Labelling, axis: int) -> int:
    """The index on `axis` with the largest sum of `marks`, or else the most labelled voxels."""
    marks = marks if marks.any() else labelling.labels > 0
    other_axes = tuple(a for a in range(3) if a != axis % 3)
    return int(marks.reshape(labelling.grid.shape).sum(other_axes, np.uint32).argmax())


def _list_changed_scans(a: Labelling, b: Labelling) -> list[str]:
    """The channels that both were fitted on, but with different images."""
    known = set(a.fingerprints.values()) & set(b.fingerprints.values())  # Perhaps in other roles.
    shared = (channel for channel in a.fingerprints if channel in b.fingerprints)
    return [channel.upper() for channel in shared if a.fingerprints[channel] not in known]


def _has_same_scans(a: Labelling, b: Labelling) -> bool:
    """Whether they are known to have a scan in common."""
    return not set(a.fingerprints.values()).isdisjoint(b.fingerprints.values())


def _is_same_problem(a: Segmentation, b: Segmentation) -> bool:
    if a.inputs and b.inputs and a.inputs is not b.inputs:
        scans = zip(a.inputs.channels.values(), b.inputs.channels.values(), strict=False)
        if not all(np.array_equal(*pair, equal_nan=True) for pair in scans):
            return False
    models = [replace(result.settings, init=None, seed=0) for result in (a, b)]
    same_scans = a.fingerprints == b.fingerprints if a.fingerprints else a.files == b.files
    return models[0] == models[1] and same_scans and np.array_equal(a.mask, b.mask)
