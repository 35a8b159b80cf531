"""How long the viewer makes its user wait, and how much memory it holds.

    python benchmarks/viewer.py [FILE_OR_DICOM_FOLDER ...] [--runs N]

The files are one head's scans and perhaps its mask, named so that the widget can tell their roles.
The lesion slider is timed if one is a FLAIR. The default is the sample head at 1 mm. It needs a
screen, or xvfb-run. It prints each step, and then the rows of the table in docs/benchmarks.md.
`--runs` adds that many more runs, to show whether memory grows.

A pause is the longest gap between ticks of a 5 ms timer on the GUI thread, napari's own drawing
included. It is given by the clock, and in that thread's own processor time, which other programs
do not inflate.
"""

import argparse
import tempfile
import threading
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
from qtpy.QtCore import QEventLoop, QSettings, QTimer

from napari_tsem import Segmentation
from napari_tsem.plugin.canvas.surfaces import Structure
from napari_tsem.plugin.launch import create_viewer
from napari_tsem.plugin.sample_data import sample_head
from napari_tsem.plugin.widget import WARM_UP_THREAD_NAME

WINDOW_SIZE = 1366, 768
TICK_MS = 5
THALAMUS_ROW = 6
START_UP = "Start-up, in the background"


def time_action(action, is_done):
    """Seconds until `is_done()`, and the longest pause by each clock."""
    loop, timer, ticks = QEventLoop(), QTimer(), []

    def record_tick():
        ticks.append((time.perf_counter(), time.thread_time()))
        if len(ticks) == 1:
            if action:
                action()
        elif len(ticks) > 2 and is_done():  # The second tick may come before the window is drawn.
            loop.quit()

    timer.timeout.connect(record_tick)
    timer.start(TICK_MS)
    loop.exec()
    timer.stop()
    pauses = (max(b[n] - a[n] for a, b in pairwise(ticks)) for n in (0, 1))
    return ticks[-1][0] - ticks[0][0], *pauses


def generate_steps(widget, files, output_directory):
    """Each is a name, an action, and an end condition, or None to wait for an idle session."""
    session, segment, current = widget.session, widget.segment, widget.session.current
    viewer, sample = session.viewer, [] if files else sample_head(1)

    def select_tab(title):
        return lambda: widget.show_tab(title)

    def set_value(control, value):
        return lambda: setattr(control, "value", value)

    def paint_classes():
        current.layer.paint([size // 2 for size in current.layer.data.shape], 1)

    def split_class():
        widget.steer.select_tool("Split")
        widget.footer.table.cellClicked.emit(1, 0)

    def save_result():
        widget.export.save_files(
            output_directory, partial(Segmentation.save, folder=output_directory)
        )

    def has_labels():
        return any(name in viewer.layers for name in ("Preview", "Classes"))

    def is_warmed_up():
        return not any(thread.name == WARM_UP_THREAD_NAME for thread in threading.enumerate())

    yield START_UP, None, lambda: is_warmed_up() and session.is_idle
    opener = segment.opener
    yield "Open", lambda: opener.open_paths(files) if files else opener.add_layers(sample), None
    yield "Run: first labels", segment.run, has_labels
    yield "Run: the rest", None, None
    yield "Run again", segment.run, None
    yield (
        "Compare: four panels",
        segment.compare_button.native.click,
        lambda: len(widget.area.panes) == 4,
    )
    yield "Compare: ten seeds", None, None
    yield "Compare: another seed", widget.compare.seeds.buttons[9].native.click, None
    yield "Leave the comparison", select_tab("Segment"), None
    yield "Four views, with surfaces", widget.footer.views_button.native.click, None
    yield (
        "Move the crosshair",
        lambda: widget.views.move_crosshair([x + 5 for x in viewer.dims.point]),
        None,
    )
    if current.result.regions is not None:
        yield "Regions", select_tab("Regions"), None
        yield "Go to a region", lambda: widget.regions.table.setCurrentCell(THALAMUS_ROW, 0), None
        yield "Surfaces alone", lambda: widget.views.surface_view.set_structure(Structure()), None
        yield "Leave the regions", select_tab("Segment"), None
    if (before := current.result).lesions is not None:
        slide = set_value(segment.lesions.sensitivity, 60)
        yield "Lesion sensitivity", slide, lambda: current.result is not before
        yield "Its surfaces", None, None
    yield "Enlarge a view", lambda: widget.views.maximize(1), None
    yield "Paint", paint_classes, None
    yield "Split", split_class, None
    yield "Undo", current.undo, None
    yield "Fractions", set_value(widget.view.checkboxes["Fractions"], True), None
    yield "Fractions off", set_value(widget.view.checkboxes["Fractions"], False), None
    yield "Plot", select_tab("Fit"), None
    yield "Leave the plot", select_tab("Segment"), None
    yield "Preview a slice", set_value(segment.preview.checkbox, True), None
    yield "End the preview", set_value(segment.preview.checkbox, False), None
    yield "Save", save_result, None
    yield "Reopen", lambda: opener.open_paths([output_directory]), None


def get_rss_mb():
    return psutil.Process().memory_info().rss / 1e6


def print_summary(seconds, pauses):
    rows = {
        "Open the scan": seconds["Open"],
        "First labels after Run": seconds["Run: first labels"],
        "The whole run, with regions": seconds["Run: first labels"] + seconds["Run: the rest"],
        "Four panels of a comparison": seconds["Compare: four panels"],
        "Its ten seeds, after that": seconds["Compare: ten seeds"],
        "Four views, with surfaces": seconds["Four views, with surfaces"],
        "The surfaces alone": seconds.get("Surfaces alone"),
        "The lesion slider": seconds.get("Lesion sensitivity"),
        "Split a class": seconds["Split"],
        "Save": seconds["Save"],
        "Reopen": seconds["Reopen"],
        "The longest pause": max(pause for step, pause in pauses.items() if step != START_UP),
    }
    print("\n| Step | Seconds |\n|---|---|")
    for name, value in rows.items():
        if value is not None:
            print(f"| {name} | {value:.2f} |")
    print(f"| Memory held after all these steps, in GB | {get_rss_mb() / 1000:.1f} |")


def main(files, run_count, output_directory):
    viewer = create_viewer()
    viewer.window.resize(*WINDOW_SIZE)
    _, widget = viewer.window.add_plugin_dock_widget("napari-tsem", "Segment")

    def is_idle():
        return widget.session.is_idle

    seconds, pauses = {}, {}
    print(f"{'Seconds':30}{'total':>8}{'pause':>8}{'(CPU)':>8}{'MB':>8}")
    for name, action, is_done in generate_steps(widget, files, output_directory):
        seconds[name], pauses[name], cpu_pause = time_action(action, is_done or is_idle)
        columns = f"{seconds[name]:8.2f}{pauses[name]:8.2f}{cpu_pause:8.2f}{get_rss_mb():8.0f}"
        print(f"{name:30}{columns}", flush=True)
    print_summary(seconds, pauses)
    for run in range(1, run_count + 1):
        time_action(widget.segment.run, is_idle)
        if run % 5 == 0:
            print(f"After {run} more runs: {get_rss_mb():.0f} MB, {len(viewer.layers)} layers")
    viewer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:  # Leaves the user's own settings alone.
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, temp_directory)
        main(arguments.files, arguments.runs, Path(temp_directory) / "result")
