"""Tables on screen and on the clipboard."""

import html
import math
from collections.abc import Sequence
from typing import Any, cast

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QKeySequence, QPixmap
from qtpy.QtWidgets import QApplication, QTableWidget, QTableWidgetItem

from ...io.write import format_cell

Rows = Sequence[dict[str, Any]]
ROW_HEIGHT, MIN_COLUMN_WIDTH, SWATCH_SIZE = 21, 30, 12  # In pixels, to suit napari's font.


def copy_tables(*tables: Rows) -> None:
    def format_table(rows: Rows) -> str:
        lines = [list(rows[0]), *(list(row.values()) for row in rows)]
        return "".join("\t".join(map(format_cell, line)) + "\n" for line in lines)

    copy_text("\n".join(format_table(rows) for rows in tables if rows))


def copy_text(text: str) -> None:
    QApplication.clipboard().setText(text)  # type: ignore[union-attr]


def format_number(value: Any, decimals: int | None = None) -> str:
    """Without `decimals`: three significant figures, or the whole integer part."""
    if value is None or math.isnan(value):
        return "n/a"
    if decimals is None:
        return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}".rstrip(".")
    return f"{value:.{decimals}f}"


def format_ml(value: float | None) -> str:
    return format_number(value, 1 if value is None or value >= 10 else None)


class Table(QTableWidget):
    """Displays rounded text, while Ctrl+C copies `source_rows` at full precision."""

    def __init__(self, max_rows: int | None = None, name_width: int = 170) -> None:
        """Without `max_rows`, it takes all the available height."""
        super().__init__()
        self._max_rows, self._name_width = max_rows, name_width
        self._source_rows: Rows = ()
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.setWordWrap(False)
        self.setStyleSheet("QHeaderView::section { padding: 2px }")
        row_header: Any = self.verticalHeader()
        row_header.hide()
        row_header.setMinimumSectionSize(ROW_HEIGHT)
        row_header.setDefaultSectionSize(ROW_HEIGHT)
        self._header = cast(Any, self.horizontalHeader())
        self._header.setMinimumSectionSize(MIN_COLUMN_WIDTH)
        self._header.setHighlightSections(False)
        self._scroll_bar = cast(Any, self.horizontalScrollBar())
        self._scroll_bar.rangeChanged.connect(self._fit_height)
        self.hide()

    def set_rows(self, rows: Rows, colors: Sequence[Any] = (), source_rows: Rows = ()) -> None:
        self._source_rows, headings = source_rows, list(rows[0]) if rows else []
        self.blockSignals(True)
        self.setRowCount(len(rows))
        self.setColumnCount(len(headings))
        self.setHorizontalHeaderLabels(headings)
        for index, row in enumerate(rows):
            name, *values = row.values()
            heading = QTableWidgetItem(_create_swatch(colors[index]), name)
            heading.setToolTip(f"<p>{html.escape(name)}</p>")  # The column may elide it.
            self.setItem(index, 0, heading)
            for column, item in enumerate(map(QTableWidgetItem, values), 1):
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.setItem(index, column, item)
        self.blockSignals(False)
        self._fit_columns()
        self._fit_height()
        self.setVisible(bool(rows))

    def keyPressEvent(self, event: Any) -> None:
        if event.matches(QKeySequence.StandardKey.Copy) and self._source_rows:
            copy_tables(self._source_rows)
        else:
            super().keyPressEvent(event)

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self._fit_columns()

    def _fit_columns(self) -> None:
        """A long name may be elided, but never a number."""
        columns = range(self.columnCount())
        widths = [max(self.sizeHintForColumn(c), self._header.sectionSizeHint(c)) for c in columns]
        widths[:1] = [min(width, self._name_width) for width in widths[:1]]
        size = self.maximumViewportSize() if self._max_rows else self.viewport().size()  # type: ignore[union-attr]
        free_width = size.width() - sum(widths)
        if self._max_rows is not None and self.rowCount() > self._max_rows:
            free_width -= self._scroll_bar.sizeHint().height()  # The vertical scroll bar's width.
        for column, width in enumerate(widths):
            self.setColumnWidth(column, width + max(0, free_width) // len(widths))

    def _fit_height(self) -> None:
        if self._max_rows is not None:
            height = min(self.rowCount(), self._max_rows) * ROW_HEIGHT + 2 * (self.frameWidth() + 1)
            height += self._scroll_bar.sizeHint().height() if self._scroll_bar.maximum() else 0
            self.setFixedHeight(self._header.sizeHint().height() + height)


def _create_swatch(color: str | None) -> QIcon:
    icon = QIcon()
    if color:
        pixmap = QPixmap(SWATCH_SIZE, SWATCH_SIZE)
        pixmap.fill(QColor(color))
        for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):
            icon.addPixmap(pixmap, mode)
    return icon
