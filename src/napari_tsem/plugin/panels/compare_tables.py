"""The Compare tab's tables: the volumes or, given a truth, the TS-EM paper's Tables I and II."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...comparison import PanelComparison, Spread
from ...settings import MAX_CLASSES
from ..qt.controls import TextLabel, VBox
from ..qt.tables import Rows, Table, format_number

NAME_WIDTH_PX = 90  # Leaves space for four panels' volumes.
MAX_HEADING_LENGTH = 16  # Four such headings fit the dock, on two lines.
ONE_DECIMAL_MIN_ML = 100  # With a volume this large, one decimal is enough.
MEANS_CAPTION = "Table I: true and estimated class means."
ACCURACY_CAPTION = "Table II: the percentage of voxels that are correct."


class TableContents(NamedTuple):
    rows: Rows
    colors: Sequence[str | None]
    source_rows: Rows


class ComparisonTables:
    def __init__(self) -> None:
        self.volumes, self.means, self.accuracy = (
            Table(max_rows=MAX_CLASSES + 2, name_width=NAME_WIDTH_PX) for _ in range(3)
        )
        self.caption, self.volumes_box, self.truth_box = TextLabel(), VBox(), VBox()
        self._captions = TextLabel(MEANS_CAPTION), TextLabel(ACCURACY_CAPTION)
        for widget in (self.volumes, self.caption.native):
            self.volumes_box.native.layout().addWidget(widget)
        for caption, table in zip(self._captions, (self.means, self.accuracy), strict=True):
            for widget in (caption.native, table):
                self.truth_box.native.layout().addWidget(widget)
        self.clear()

    def show_tables(self, volumes: TableContents, means: TableContents, caption: str) -> None:
        self.volumes.set_rows(*volumes)
        self.means.set_rows(*means)
        self.caption.value = caption
        self._captions[0].visible = bool(means.rows)

    def show_accuracy(self, comparison: PanelComparison, spread: Spread) -> None:
        """It follows the seeds as they finish."""
        self.truth_box.visible = comparison.has_scores
        if source_rows := comparison.tabulate_accuracy(spread):
            headings = _shorten_titles(comparison)
            headings += ["Seeds'\nmean"] if spread.seed_rows else []
            percents = (format_number(row["percent_correct"], 2) for row in source_rows)
            row = {"": "% correct", **dict(zip(headings, percents, strict=False))}
            self.accuracy.set_rows([row], [None], source_rows)

    def clear(self) -> None:
        self.volumes.set_rows([])
        self.caption.value, self.truth_box.visible = "", False


def format_volumes(comparison: PanelComparison) -> TableContents:
    source_rows = comparison.tabulate_volumes()
    volumes = [list(row.values()) for row in source_rows]
    maximum = max(size or 0 for _, *sizes in volumes for size in sizes)
    decimals = (
        0 if comparison.volume_column == "voxels" else 1 if maximum >= ONE_DECIMAL_MIN_ML else 2
    )
    cells = [[name, *(format_number(size, decimals) for size in sizes)] for name, *sizes in volumes]
    colors = [next(iter(match.values()))["color"] for match in comparison.group_matched_classes()]
    rows = _add_headings(["Class", *_shorten_titles(comparison), "Diff."], cells)
    return TableContents(rows, colors, source_rows)


def format_means(comparison: PanelComparison) -> TableContents:
    source_rows, cells = comparison.tabulate_means(), []
    has_several = len({row["channel"] for row in source_rows}) > 1
    for name, channel, *means in (row.values() for row in source_rows):
        decimals = 1 if 10 <= max(abs(mean or 0) for mean in means) < 1000 else None
        name = f"{channel.upper()} {name}" if has_several else name
        cells.append([name, *(format_number(mean, decimals) for mean in means)])
    rows = _add_headings(["Class", "Truth", *_shorten_titles(comparison)], cells)
    return TableContents(rows, [None] * len(rows), source_rows)


def _add_headings(headings: list[str], cells: list[list[Any]]) -> Rows:
    return [dict(zip(headings, row, strict=True)) for row in cells]


def _shorten_titles(comparison: PanelComparison) -> list[str]:
    """Distinct column headings. The panes show the full titles."""
    titles = [panel.title.partition(" (")[0][:MAX_HEADING_LENGTH] for panel in comparison.panels]
    titles = [title.replace(" from ", " from\n").replace(" start", "\nstart") for title in titles]
    titles = [title.replace(", ", ",\n") for title in titles]
    headings = ["", "Class", "Truth", "Diff.", *titles]
    return [f"Panel {n}" if headings.count(t) > 1 else t for n, t in enumerate(titles, 1)]
