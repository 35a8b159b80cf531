"""Self-contained HTML: a report on one scan, and a page for a whole study."""

import base64
import io
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..io.write import save_text
from ..result.citation import format_methods_paragraph
from ..result.layout import REPORT
from ..result.privacy import deface_result
from ..result.segmentation import Segmentation
from .banner import Banner
from .quality import filter_measured_quality, list_warnings
from .templating import render_template

Records = Sequence[Mapping[str, Any]]
JPEG_QUALITY = 85
MAX_LESION_ROWS = 30
STRIP_MARGIN_PERCENT = 3  # Of a strip plot's width, at each end.
STRIP_JITTER = range(8, 44)  # The y coordinates of its points, in pixels from the top.
STRIP_PADDING = 0.02  # A fraction of the values, so that even a single one has an axis range.


def save_report(result: Segmentation, path: Path, overwrite: bool = False) -> Path:
    """The report's title is the file's name without `_report.html`."""
    return save_text(path, render_scan_page(result, path.name.removesuffix(REPORT)), overwrite)


def render_scan_page(result: Segmentation, title: str) -> str:
    from .pictures import iter_scan_pictures  # Its libraries are needed only for drawing.

    result = deface_result(result)
    settings, quality = result.settings.to_record(), result.quality
    volumes = result.volumes_ml if result.has_tissues and not result.lacks_anatomy else None
    total = {"total_ml": None if volumes is None else volumes.sum() + (result.abnormal_ml or 0)}
    warnings = list_warnings(result.notices, quality | total)
    return render_template(
        "scan.html",
        title=title,
        result=result,
        banner=Banner(review="corrected" if result.edits else "", warnings=warnings).html,
        pictures=[(p, list(map(_to_data_url, p.rows))) for p in iter_scan_pictures(result)],
        max_lesion_rows=MAX_LESION_ROWS,
        quality=filter_measured_quality(quality, settings, result.channels, result.grid.has_affine),
        settings=settings | {"init": result.settings.start},
        methods=format_methods_paragraph(result).split("\n\n"),
    )


def render_cohort_page(rows: Records, volumes: Mapping[str, str], settings: Records) -> str:
    """rows: those of volumes.tsv, worst first, each with a `link`. volumes: titles by column."""
    states = ["doubtful" if row["doubts"] and not row["review"] else row["status"] for row in rows]
    rows = [{**row, "state": state} for row, state in zip(rows, states, strict=True)]
    return render_template(
        "cohort.html",
        title="Tissue volumes",
        rows=rows,
        volumes=volumes,
        counts=Counter(states),
        strips=[_build_strip_plot(rows, column, title) for column, title in volumes.items()],
        with_anatomy=any(record["anatomy"] for record in settings),
        settings=Counter(tuple(record.items()) for record in settings).most_common(),
    )


def _build_strip_plot(rows: Records, column: str, title: str) -> dict[str, Any]:
    """A point for each scan. The template draws them as SVG, so that they are links."""
    from matplotlib.ticker import MaxNLocator

    rows = [row for row in reversed(rows) if row.get(column) is not None]  # The worst on top.
    values = [row[column] for row in rows] or [1]
    low, high = (1 - STRIP_PADDING) * min(values), (1 + STRIP_PADDING) * max(values)
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high or 1)

    def format_x(value: float) -> str:
        fraction = (value - ticks[0]) / (ticks[-1] - ticks[0])
        return f"{STRIP_MARGIN_PERCENT + (100 - 2 * STRIP_MARGIN_PERCENT) * fraction:.2f}%"

    # The hash gives a scan the same y coordinate in every plot.
    jitter = (STRIP_JITTER[zlib.crc32(row["scan"].encode()) % len(STRIP_JITTER)] for row in rows)
    points = [(row, format_x(row[column]), y) for row, y in zip(rows, jitter, strict=True)]
    labels = {f"{tick:g}": format_x(tick) for tick in ticks}
    return {"title": title, "column": column, "points": points, "ticks": labels}


def _to_data_url(image: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=JPEG_QUALITY, subsampling=0)  # Thin lines keep their colour.
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
