"""A baseline fit compared with the same model from several K-means seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.progress import Job, Progress
from ..errors import InputError
from ..result.segmentation import Segmentation
from .labelling import Labelling, LabelSource, Row
from .pair import TIE_CRITERION, TIE_PERCENT, Comparison, compare, refit_from_kmeans

SEED_COUNT = 10  # Enough for a median, in a few seconds.
OUTCOMES = ("better", "tie", "worse")  # Of a seed, against the baseline.
TIE_RULES = (
    "The criterion is minus the log pseudolikelihood per voxel, so lower is better.\n"
    f"A tie is within {TIE_CRITERION} of it, or within {TIE_PERCENT}% of the labels."
)


@dataclass
class Spread:
    """It holds no images, so its memory does not grow with the number of seeds."""

    rows: list[Row] = field(default_factory=list)  # The baseline's, then one for each seed.

    def table(self) -> list[Row]:
        return self.rows

    def with_comparison(self, pair: Comparison, seed: int) -> "Spread":
        """Adds a seed. `pair.first` is the baseline, and `pair.second` the fit from `seed`."""
        outcome = {pair.first: "worse", None: "tie", pair.second: "better"}[pair.winner]
        baseline_row = summarize_fit(pair, 0) | {"seed": None}
        seed_row = summarize_fit(pair, 1) | {"outcome": outcome, "seed": seed}
        return Spread([baseline_row, *self.seed_rows, seed_row])

    def with_duplicate(self, row: Row, seed: int, title: str) -> "Spread":
        """Adds a seed whose start, and so whose fit, is that of `row`."""
        return Spread([*self.rows, row | {"labelling": title, "seed": seed}])

    @property
    def seed_rows(self) -> list[Row]:
        return self.rows[1:]

    @property
    def median_row(self) -> Row:
        """The first seed to tie with the median, which is the better of the middle two."""
        ranks = [(OUTCOMES.index(row["outcome"]), compute_cost(row)) for row in self.seed_rows]
        outcome, cost = sorted(ranks)[(len(ranks) - 1) // 2]
        return self.seed_rows[[o == outcome and abs(c - cost) <= 1 for o, c in ranks].index(True)]

    @property
    def verdict(self) -> str:
        """A summary in words. `details` has the values."""
        title, count = self.rows[0]["labelling"], len(self.seed_rows)
        better, tie, worse = (sum(row["outcome"] == o for row in self.seed_rows) for o in OUTCOMES)
        if tie == count:
            return f"A tie: each of {count} K-means seeds ends as well as {title}."
        relation = "is more accurate than" if self._has_scores else "fits better than"
        headline = {
            "worse": f"{title} {relation} a typical K-means start.",
            "tie": f"A tie: a typical K-means start ends as well as {title}.",
            "better": f"A typical K-means start {relation} {title}.",
        }[self.median_row["outcome"]]
        tally = f"beats {worse} of {count} K-means seeds, ties with {tie} and loses to {better}"
        return f"{headline} {title} {tally}."

    @property
    def details(self) -> str:
        return "\n".join([*map(describe_seed, (self.rows[0], self.median_row)), TIE_RULES])

    @property
    def _has_scores(self) -> bool:
        return "percent_correct" in self.rows[0]


def compute_cost(row: Row) -> float:
    """Of one row of a `Spread`. Lower is better, and a tie is within 1."""
    if "percent_correct" in row:
        return float(-row["percent_correct"] / TIE_PERCENT)
    return float(row["criterion"] / TIE_CRITERION)


def describe_seed(row: Row) -> str:
    """Formats the accuracy, criterion and duration in one row of a `Spread`."""
    parts = [f"{row['percent_correct']:.2f}% correct"] if "percent_correct" in row else []
    parts += [f"criterion {row['criterion']:.4f}"] if row["criterion"] is not None else []
    parts += [f"{row['seconds']:.2f} s"] if row["seconds"] else []
    return f"{row['labelling']}: {', '.join(parts)}"


def seed_spread(
    result: Segmentation, truth: LabelSource | None = None, seeds: Sequence[int] = range(SEED_COUNT)
) -> Job[Spread]:
    """Refits from each K-means seed.

    Parameters
    ----------
    result : Segmentation
        A fit that still has its scans.
    truth : path, image or Labelling, optional
        With it the seeds are ranked by accuracy, and without it by the criterion.
    seeds : sequence of int

    Returns
    -------
    generator
        Of progress records. It returns the `Spread`, with volumes by `result`'s class numbers.
    """
    if result.edits and truth is None:
        raise InputError(
            f"result was edited ({', '.join(result.edits)}), so it has no criterion. "
            "Segment the scan again, or give a truth."
        )
    baseline, spread = Labelling.from_source(result), Spread()
    truth = None if truth is None else Labelling.from_source(truth)
    for index, seed in enumerate(seeds):
        yield Progress(f"K-means seed {index + 1} of {len(seeds)}", index / len(seeds))
        pair = compare(baseline, refit_from_kmeans(result, seed), truth)
        spread = spread.with_comparison(pair, seed)
    return spread


def summarize_fit(pair: Comparison, index: int) -> Row:
    """A row for `pair.first` if `index` is 0, and for `pair.second` if it is 1."""
    side, percent_same = (pair.second, pair.percent_same) if index else (pair.first, 100.0)
    row: Row = {"labelling": side.title, "outcome": None, "criterion": side.criterion}
    if pair.scores:
        row["percent_correct"] = pair.scores[index].percent_correct
    volumes = {f"class{k}_ml": side.classes.get(k, {}).get("volume_ml") for k in pair.first.classes}
    return row | {"percent_same": percent_same} | volumes | {"seconds": side.seconds}
