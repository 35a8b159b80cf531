"""Progress and tables in the terminal."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from ..core.progress import Job

T = TypeVar("T")


def run_with_progress(job: "Job[T]") -> T:
    from ..core.progress import finish

    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar, closing(job):
        task = bar.add_task("Starting", total=1)
        return finish(job, lambda p: bar.update(task, description=p.stage, completed=p.fraction))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading, value in rows[0].items():
        table.add_column(Text(heading), justify="left" if isinstance(value, str) else "right")
    for row in rows:
        table.add_row(*(Text(_format_cell(value)) for value in row.values()))
    # Wide enough that no number is ever truncated to fit the window.
    Console(width=1000).print(table)


def print_notes(*notes: str) -> None:
    for text in notes:
        print(f"Note: {text}", file=sys.stderr)


def _format_cell(value: object) -> str:
    return "n/a" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
