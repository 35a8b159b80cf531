"""A comparison's output: labellings side by side, as in the TS-EM paper's Figure 1, and tables."""

import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..io.write import write_files, write_table
from ..report.slices import AXIAL, Plane, Selector
from ..result.base import Rows
from ..result.privacy import deface_result, needs_defacing
from .labelling import Labelling

Overlay = tuple[np.ndarray, str]  # The voxels to mark on a panel, and its subtitle.
FIGURE, TABLE, SEEDS_TABLE = "comparison.png", "comparison.tsv", "comparison_seeds.tsv"
MARK_COLOR = "#ff2d95"  # Distinct from every class colour.
MARK_OPACITY, LABEL_OPACITY = 0.85, 0.55
ERROR_MAP_ALPHA = 0.35  # Fades the classes under errors, which are often scattered voxels.
PANEL_INCHES = 3.4
TEXT_INCHES, LINE_INCHES = 1.4, 0.17  # For the titles and legends, and for a line of the caption.
MAX_ASPECT_RATIO = 2  # A panel's height over its width.
CHARACTERS_PER_INCH = 12  # At 10 points.
LEGEND_STYLE = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "fontsize": 7}


def draw_panels(
    panels: Sequence[Labelling],
    overlays: Sequence[Overlay],
    scan: np.ndarray | None,
    select_slice: Selector,
    caption: str,
    shows_errors: bool,
) -> Any:
    """A matplotlib figure of one axial slice."""
    from matplotlib.figure import Figure  # It is slow to import.
    from matplotlib.patches import Patch

    from ..report.plots import add_legend

    brain, grid = np.logical_or.reduce([panel.labels > 0 for panel in panels]), panels[0].grid
    if 1 in grid.shape:  # It may be a profile. One axial slice of a volume shows no face.
        for result in (panel.result for panel in panels):
            if result is not None and result.labels.shape == brain.shape and needs_defacing(result):
                brain = deface_result(result).brain
    plane = Plane.from_direction(grid, brain, AXIAL, select_slice)
    width, height = plane.size_mm
    height_inches = PANEL_INCHES * min(height / width, MAX_ASPECT_RATIO) + TEXT_INCHES
    width_inches = PANEL_INCHES * len(panels)
    lines = textwrap.wrap(caption, int(width_inches * CHARACTERS_PER_INCH))
    height_inches += LINE_INCHES * len(lines)
    figure = Figure((width_inches, height_inches), dpi=150, layout="constrained")
    for n, (panel, (marks, subtitle)) in enumerate(zip(panels, overlays, strict=True), 1):
        image = plane.render_labels(panel.labels, panel.colors)
        if scan is not None:
            grey, inside = plane.render_scan(scan)[..., None], plane.take(panel.labels > 0)
            opacity = LABEL_OPACITY * (ERROR_MAP_ALPHA if shows_errors else 1)
            image = grey + opacity * inside[..., None] * (image - grey)
        alpha = MARK_OPACITY * (plane.take(marks)[..., None] > 0)
        image = image + alpha * (plane.render_labels(marks, {1: MARK_COLOR}) - image)
        axes, aspect = figure.add_subplot(1, len(panels), n), plane.spacing[1] / plane.spacing[0]
        axes.imshow(image, aspect=aspect, origin="lower", interpolation="nearest")
        axes.set_axis_off()
        for x, side, letter in zip((0.01, 0.99), ("left", "right"), plane.sides, strict=True):
            axes.text(x, 0.02, letter, ha=side, color="white", transform=axes.transAxes)
        title = textwrap.fill(panel.title, int(PANEL_INCHES * CHARACTERS_PER_INCH))
        axes.set_title(f"{title}\n{subtitle}", fontsize=10, parse_math=False)
        handles = [Patch(color=color) for color in panel.colors.values()]
        add_legend(axes, handles, panel.names, **LEGEND_STYLE)
    figure.supxlabel("\n".join(lines), fontsize=10, parse_math=False)
    return figure


def write_outputs(
    directory: Path, figure: Any, tables: dict[str, Rows], overwrite: bool, stale: Sequence[str]
) -> list[Path]:
    writers = {name: partial(write_table, rows=rows) for name, rows in tables.items()}
    return write_files(directory.expanduser(), {FIGURE: figure.savefig} | writers, overwrite, stale)
