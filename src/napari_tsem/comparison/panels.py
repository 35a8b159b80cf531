"""Several labellings of one head, each compared with one of them: the reference."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..io.write import list_columns
from .figure import FIGURE, SEEDS_TABLE, TABLE, Overlay, draw_panels, write_outputs
from .labelling import UNITS, Labelling, Row, disambiguate_titles, select_volume_column
from .pair import Comparison, compare, find_worst_slice
from .scoring import Score, tabulate_accuracy, tabulate_means
from .spread import Spread
from .titles import parse_tissue

VOLUMES_TABLE = "comparison_volumes.tsv"
MEANS_TABLE, ACCURACY_TABLE = "comparison_means.tsv", "comparison_accuracy.tsv"
FILES = (FIGURE, TABLE, SEEDS_TABLE, VOLUMES_TABLE, MEANS_TABLE, ACCURACY_TABLE)


@dataclass(frozen=True, eq=False, repr=False)
class PanelComparison:
    pairs: tuple[Comparison, ...]  # The reference against each other panel, in order.
    reference_index: int  # Into `panels`.
    note: str = ""  # How the fits were made, and how that differs from an ordinary run.

    @classmethod
    def from_panels(
        cls,
        panels: Sequence[Labelling],
        reference_index: int = 0,
        truth: Labelling | None = None,
        note: str = "",
    ) -> Self:
        """Needs two panels or more."""
        others = disambiguate_titles(panels)
        reference = others.pop(reference_index)
        pairs = tuple(compare(reference, other, truth) for other in others)
        return cls(pairs, reference_index, note)

    @property
    def main_pair(self) -> Comparison:
        """The reference against EM from K-means, or else against the first panel but K-means."""

        def rank_pair(pair: Comparison) -> tuple[bool, bool]:
            result = pair.second.result
            return pair.second.is_kmeans, result is None or result.settings.init != "kmeans"

        return min(self.pairs, key=rank_pair)

    @property
    def reference(self) -> Labelling:
        return self.pairs[0].first

    @property
    def panels(self) -> list[Labelling]:
        return self._insert_reference(self.reference, [pair.second for pair in self.pairs])

    @property
    def has_scores(self) -> bool:
        return bool(self.pairs[0].scores)

    @property
    def scores(self) -> list[Score]:
        """Each panel's, against the ground truth."""
        return self._insert_reference(self.pairs[0].scores[0], [p.scores[1] for p in self.pairs])

    @property
    def notices(self) -> tuple[str, ...]:
        return self.reference.result.notices if self.reference.result else ()

    def compute_marks(self, errors: bool) -> list[Overlay]:
        """Each panel's errors if `errors` is set, and otherwise its difference from `reference`."""
        if errors:
            return [score.overlay for score in self.scores]
        others = [(p.disagreement & p.is_comparable, p.format_subtitle()) for p in self.pairs]
        return self._insert_reference((np.zeros_like(self.reference.labels, bool), ""), others)

    def worst_slice(self, axis: int) -> int:
        counts = np.asarray(sum(pair.disagreement.view(np.uint8) for pair in self.pairs))
        return find_worst_slice(counts, self.reference, axis)

    @property
    def volume_column(self) -> str:
        return select_volume_column(self.panels)

    @property
    def caption(self) -> str:
        """For the table of volumes."""
        pair, unit = self.main_pair, UNITS[self.volume_column]
        sides = f"The difference is between {pair.first.title} and {pair.second.title}."
        return f"Volumes are in {unit}. {sides} {self.note}".strip()

    def group_matched_classes(self) -> list[dict[str, Row]]:
        """For each class, its rows by panel title, with the reference's first."""
        groups: dict[tuple[int, str], dict[str, Row]] = {}
        for panel in (self.reference, *(pair.second for pair in self.pairs)):
            for label, row in panel.classes.items():
                # Classes that the reference lacks are grouped only if they are of one tissue.
                tissue = "" if label in self.reference.classes else parse_tissue(row["name"])
                groups.setdefault((label, tissue), {})[panel.title] = row
        return [groups[key] for key in sorted(groups)]

    def tabulate_volumes(self) -> list[Row]:
        """A row per class and a column per panel. "difference" is that of `main_pair`."""
        rows, column, pair = [], self.volume_column, self.main_pair
        for group in self.group_matched_classes():
            volumes = {p.title: group.get(p.title, {}).get(column) for p in self.panels}
            first, second = volumes[pair.first.title], volumes[pair.second.title]
            difference = None if first is None or second is None else abs(first - second)
            rows.append({"class": _join_names(group), **volumes, "difference": difference})
        return rows

    def tabulate_means(self) -> list[Row]:
        """The TS-EM paper's Table I. Empty without a truth."""
        pair = self.main_pair
        if pair.truth is None:
            return []
        return tabulate_means(self.panels, self.scores, pair.truth, pair.inputs)

    def tabulate_accuracy(self, spread: Spread | None = None) -> list[Row]:
        """The TS-EM paper's Table II. Empty without a truth."""
        seed_rows = spread.seed_rows if spread else []
        return tabulate_accuracy(self.panels, self.scores, seed_rows) if self.has_scores else []

    def tabulate_classes(self) -> list[Row]:
        """A row per class and panel. The reference's come from `main_pair`."""
        others = [pair for pair in self.pairs if pair is not self.main_pair]
        rows, title = self.main_pair.table(), self.reference.title
        rows += [row for pair in others for row in pair.table() if row["labelling"] != title]
        empty_row = dict.fromkeys(list_columns(rows))
        return sorted((empty_row | row for row in rows), key=lambda row: row["index"])

    def format_verdict(self, spread: Spread | None = None) -> str:
        """That of `spread` if it has seeds, and otherwise that of each pair."""
        main, column = self.main_pair, self.volume_column
        if spread is not None and spread.seed_rows:
            sides = f"Between {main.first.title} and {main.second.title}"
            difference = main.describe_difference(column)
            lines = [*main.list_truth_warnings(), spread.verdict]
            lines += [f"{sides}, {difference[0].lower()}{difference[1:]}"]
            others = [pair for pair in self.pairs if pair is not main]
            lines += [p.format_outcome() for p in others if p.winner is p.second]
            lines += [_format_pair(p, column) for p in others if not p.is_comparable]
            return "\n".join(lines)
        if len(self.pairs) == 1:
            return main.format_verdict(column)
        return "\n".join(_format_pair(pair, column) for pair in self.pairs)

    def list_tables(self, spread: Spread | None = None) -> dict[str, list[Row]]:
        """The tables that are shown, by file name. The volumes carry `note` with them."""
        note = {"note": self.note} if self.note else {}
        tables = {
            VOLUMES_TABLE: [row | note for row in self.tabulate_volumes()],
            MEANS_TABLE: self.tabulate_means(),
            ACCURACY_TABLE: self.tabulate_accuracy(spread),
            SEEDS_TABLE: spread.table() if spread else [],
        }
        return {name: rows for name, rows in tables.items() if rows}

    def save(
        self, folder: str | os.PathLike[str], overwrite: bool = False, spread: Spread | None = None
    ) -> list[Path]:
        """Writes the figure and the tables."""
        tables = {TABLE: self.tabulate_classes()} | self.list_tables(spread)
        overlays, scan = self.compute_marks(errors=self.has_scores), self.main_pair.get_scan()
        caption = f"{self.format_verdict(spread)} {self.note}".strip()
        figure = draw_panels(
            self.panels, overlays, scan, self.worst_slice, caption, self.has_scores
        )
        return write_outputs(Path(folder), figure, tables, overwrite, stale=FILES)

    def _insert_reference(self, item: Any, others: list[Any]) -> list[Any]:
        return [*others[: self.reference_index], item, *others[self.reference_index :]]


def _format_pair(pair: Comparison, volume_column: str) -> str:
    return f"{pair.second.title}: {pair.format_verdict(volume_column)}"


def _join_names(group: dict[str, Row]) -> str:
    """The first panel's name for a class, and any other tissue that another panel calls it."""
    names = [row["name"] for row in group.values()]
    tissues = dict.fromkeys([parse_tissue(names[0]), *filter(None, map(parse_tissue, names))])
    return " | ".join([names[0], *list(tissues)[1:]])
