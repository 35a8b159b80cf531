"""The Fit tab: plots, the stages of the split tree, and a score for each class count."""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from magicgui.widgets import Slider, SpinBox
from napari.utils.theme import get_theme
from qtpy.QtGui import QImage, QPainter
from qtpy.QtWidgets import QSizePolicy, QWidget

from ... import steering
from ...errors import InputError
from ...result.segmentation import Segmentation
from ..layers.display_result import LESIONS
from ..qt.controls import Button, Dropdown, Form, HBox, TextLabel
from ..qt.tables import format_number
from ..session import Session
from .panel import Panel
from .steer import LesionControls

TREE_TITLE, SCORES_TITLE = "Split tree", "Score by class count"
EXPORT_SIZE, EXPORT_SCALE = (520, 380), 3  # About 13 cm wide at 300 dpi.
SCREEN_DPI = 96  # So that a point has the same size as in the rest of the window.
MIN_HEIGHT_PX, MAX_HEIGHT_PX = 190, 420  # Legible on a laptop, and hardly taller than wide.
Plot = tuple[Any, ...]  # A function's name in `report.plots`, and its arguments after the axes.


class FitPanel(Panel):
    def __init__(self, session: Session, class_count: SpinBox, lesions: LesionControls) -> None:
        super().__init__(session)
        self._class_count, self._lesions = class_count, lesions
        self.suggestion: steering.Suggestion | None = None
        self.plots = Dropdown("Plot", "What to plot.", lambda _: list(self._list_plots()))
        self.chart, self.stage_label = Chart(session), TextLabel()
        self._worker = self.jobs.create_worker()
        tooltip = "Step through the tree's splits, with no refitting."
        self.stage = Slider(min=1, max=2, value=2, label="Stage", tooltip=tooltip, readout=False)
        tooltip = "Score each class count on these scans."
        self.suggest_button = Button("Suggest m", tooltip, self._suggest_class_count)
        self.save_button = Button("Save plot…", "As a PNG, on white.", self._save_plot)
        toolbar = HBox(self.plots, self.suggest_button, self.save_button)
        self.add_widgets(toolbar, self.chart, Form(self.stage), self.stage_label)
        self.native.layout().setStretchFactor(self.chart, 1)
        self.plots.changed.connect(self._update_plot)
        self.stage.changed.connect(self._show_stage)
        self.current.changed.connect(self._on_result_changed)
        self.current.replaced.connect(partial(self._set_suggestion, None))

    def update_controls(self) -> None:
        result = self.current.result
        self.suggest_button.enabled = self.save_button.enabled = self.session.is_ready
        self.stage.enabled = bool(result and result.stages) and self.session.is_ready
        if self.jobs.is_busy:
            self._select_last_stage()

    def _select_last_stage(self) -> None:
        self.stage.value = int(self.stage.max)

    on_leave = _select_last_stage

    def _list_plots(self) -> dict[str, Plot]:
        if self.current.active is None:
            return {}
        result, plots = self.display.result, dict[str, Plot]()
        channels = list(enumerate(channel.upper() for channel in result.channels))
        for (x, x_name), (y, y_name) in combinations(channels, 2):
            plots[f"{y_name} against {x_name}"] = ("plot_joint_histogram", result, x, y)
        plots |= {f"{name} histogram": ("plot_histogram", result, c) for c, name in channels}
        plots[TREE_TITLE] = ("plot_split_tree", result, self.stage.value)
        plots["Convergence"] = ("plot_convergence", result)
        if suggestion := self.suggestion:
            plots[SCORES_TITLE] = ("plot_class_scores", suggestion.scores, suggestion.best)
        return plots

    def _update_plot(self) -> None:
        self.chart.set_plot(self._list_plots().get(self.plots.value))

    def _on_result_changed(self) -> None:
        with self.stage.changed.blocked():
            self.stage.max = max(2, len(self.current.result.stages) if self.current.result else 0)
            self._select_last_stage()
        self._close_stage()
        self.plots.reload()
        self._update_plot()

    def _close_stage(self) -> None:
        self._worker.cancel()
        if self.stage_label.value:
            self.stage_label.value = ""
            self.current.layers.close_preview()

    def _show_stage(self, number: int) -> None:
        if (result := self.current.result) is None or number >= len(result.stages):
            self._close_stage()
        else:
            stage, channel = result.stages[number - 1], result.channels[0].upper()
            means = ", ".join(map(format_number, stage.means[:, 0]))
            text = f"Showing stage {number} of {self.stage.max}, with {channel} means {means}."
            self.stage_label.value = f"{text} The table is of the last."
            show_labels = partial(self.current.layers.show_preview, frame=self.display.frame)
            self._worker.start(stage.labels, show_labels)
            self.plots.value = TREE_TITLE
        self._update_plot()

    def _suggest_class_count(self) -> None:
        def score_class_counts(result: Segmentation) -> Any:
            if result.inputs is None:
                raise InputError("This result's scans are not open. Open them first.")
            return steering.suggest_classes(result.inputs, result.settings)

        self.current.submit("Trying class counts", score_class_counts, self._apply_suggestion)

    def _apply_suggestion(self, suggestion: steering.Suggestion) -> None:
        self._set_suggestion(suggestion)
        self.plots.value = SCORES_TITLE
        if LESIONS in self.display.images:  # Lesions and regions need three classes, so keep those.
            self._lesions.show_layer()
            self.messages.show_info(
                f"The intensities alone suggest {suggestion.best} classes. Lesions need no "
                "class of their own: they are in the Lesions layer, with a slider in Segment."
            )
        else:
            self._class_count.value = suggestion.best
            self.messages.show_info(f"Classes is now {suggestion.best}. Press Run to fit them.")

    def _set_suggestion(self, suggestion: steering.Suggestion | None) -> None:
        self.suggestion = suggestion
        self.plots.reload()

    def _save_plot(self) -> None:
        if (plot := self.chart.plot) is not None:
            self.save_image("plot.png", partial(_render_plot, plot, EXPORT_SIZE, EXPORT_SCALE))


class Chart(QWidget):
    """A plot in napari's theme. A worker renders it, because matplotlib would block the GUI."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._worker = session, session.jobs.create_worker()
        self.plot: Plot | None = None
        self.pixels: np.ndarray | None = None
        self.setMinimumHeight(MIN_HEIGHT_PX)
        self.setMaximumHeight(MAX_HEIGHT_PX)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        session.connections.connect(self._redraw_plot, session.viewer.events.theme)

    def set_plot(self, plot: Plot | None) -> None:
        self.plot = plot
        if plot is None or not self.isVisible():
            self._set_pixels(None)
        self._redraw_plot()

    def _redraw_plot(self, _: object = None) -> None:
        self._worker.cancel()
        if self.plot is not None and self.isVisible() and self._session.jobs.is_open:
            theme, size = get_theme(self._session.viewer.theme), (self.width(), self.height())
            colors = theme.text.as_hex(), theme.background.as_hex()
            render = partial(_render_plot, self.plot, size, self.devicePixelRatioF(), colors)
            self._worker.start(render, self._set_pixels)

    showEvent = resizeEvent = _redraw_plot

    def _set_pixels(self, pixels: np.ndarray | None) -> None:
        self.pixels = pixels
        self.update()

    def paintEvent(self, _: Any) -> None:
        if self.pixels is not None:
            (height, width, _), data = self.pixels.shape, self.pixels.tobytes()
            image = QImage(data, width, height, QImage.Format.Format_RGBA8888)  # Borrows `data`.
            with QPainter(self) as painter:
                painter.drawImage(self.rect(), image)


def _render_plot(plot: Plot, size: tuple, scale: float, colors: tuple = ("black", "white")) -> Any:
    """RGBA bytes. matplotlib is first imported here, in a worker."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    from ...report import plots

    (foreground, background), inches = colors, (size[0] / SCREEN_DPI, size[1] / SCREEN_DPI)
    figure = Figure(inches, SCREEN_DPI * scale, facecolor=background, layout="constrained")
    axes = figure.add_subplot(facecolor=background)
    axes.tick_params(colors=foreground, labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(foreground)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=foreground, fontsize=9)
    getattr(plots, plot[0])(axes, *plot[1:])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())
