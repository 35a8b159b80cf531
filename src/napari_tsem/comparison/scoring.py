"""A labelling's accuracy, and the TS-EM paper's two tables for several labellings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..inputs import Inputs
from .figure import Overlay
from .labelling import Labelling, Row, compute_confusion_matrix
from .overlap import Dice, is_associated, measure_agreement, relabel_rows

TRUTH_COLUMN = "truth"


@dataclass(frozen=True, eq=False)
class Score:
    """A labelling's accuracy, over the voxels where the ground truth is not 0."""

    errors: np.ndarray  # bool
    percent_correct: float
    dice: Dice  # By the labelling's label.
    truth_labels: dict[int, int]  # By the truth's label: the labelling's that is matched to it.
    is_associated: bool  # False if the truth seems to be that of another scan.

    @property
    def overlay(self) -> Overlay:
        return self.errors, f"{100 - self.percent_correct:.1f}% wrong"


def score_labels(labelling: Labelling, truth: Labelling) -> Score:
    """Both are on one grid."""
    confusion = compute_confusion_matrix(truth, labelling)
    mapping = truth.find_matches(labelling, confusion)
    truth, confusion = truth.relabel(mapping), relabel_rows(confusion, mapping)
    confusion[0] = 0
    errors = (labelling.labels != truth.labels) & (truth.labels > 0)
    return Score(errors, *measure_agreement(confusion), mapping, is_associated(confusion))


def tabulate_means(
    panels: Sequence[Labelling], scores: Sequence[Score], truth: Labelling, inputs: Inputs | None
) -> list[Row]:
    """Table I: for each true class and channel, the scan's mean there and each panel's estimate."""
    rows = []
    if inputs is not None:
        truth, *panels = (labelling.with_means(inputs) for labelling in (truth, *panels))
    for channel in dict.fromkeys(c for p in panels if p.result for c in p.result.channels):
        for label, true_class in truth.classes.items():
            classes = {TRUTH_COLUMN: true_class}
            for panel, score in zip(panels, scores, strict=True):
                classes[panel.title] = panel.classes.get(score.truth_labels[label], {})
            means = {title: row.get(f"mean_{channel}") for title, row in classes.items()}
            rows.append({"class": true_class["name"], "channel": channel, **means})
    return rows


def tabulate_accuracy(
    panels: Sequence[Labelling], scores: Sequence[Score], seed_rows: Sequence[Row]
) -> list[Row]:
    """Table II: each panel's percentage correct, then the seeds' mean and extremes."""
    percents = {p.title: score.percent_correct for p, score in zip(panels, scores, strict=True)}
    if seeds := [row["percent_correct"] for row in seed_rows]:
        for name, reduce in (("Mean", np.mean), ("Best", np.max), ("Worst", np.min)):
            percents[f"{name} of {len(seeds)} K-means seeds"] = float(reduce(seeds))
    return [{"labelling": title, "percent_correct": value} for title, value in percents.items()]
