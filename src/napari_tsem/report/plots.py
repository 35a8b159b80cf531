"""Plots of a fit, each drawn onto an empty matplotlib Axes that the caller owns.

Text and lines take the colour of the axes' x label, which follows `axes.labelcolor` in rcParams,
so a theme needs to style only the axes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm, to_rgba
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator

from ..result.segmentation import Segmentation

SAMPLE_VOXELS = 60_000  # Enough for a smooth histogram, and fast to draw.
BINS, JOINT_BINS, CURVE_POINTS = 100, 75, 400
RANGE_QUANTILES, RANGE_MARGIN = (0.0005, 0.9995), 0.04  # Outliers must not set the axis limits.
WITHIN_ONE_SD = 0.6827  # A Gaussian's probability mass within one standard deviation.
ELLIPSE_SDS = 2
HIGHLIGHT_AREA = 170  # In square points: the marker around a selected point.


def plot_histogram(axes: Axes, result: Segmentation, channel: int = 0) -> None:
    """One channel inside the mask, stacked by label, under each class's fitted Gaussian."""
    (values,), labels = _sample_voxels(result, [channel])
    if not len(values):
        _show_message(axes, "The scans are not loaded")
        return
    edges = _compute_bin_edges(values, BINS)
    x, bottom = np.linspace(edges[0], edges[-1], CURVE_POINTS), np.zeros(len(edges) - 1)
    handles, bin_width = [], edges[1] - edges[0]
    for k, color in enumerate(result.colors):
        members = values[labels == k + 1]
        top = bottom + 100 * np.histogram(members, edges)[0] / len(values)
        axes.stairs(top, edges, baseline=bottom, fill=True, color=color, alpha=0.4, lw=0)
        bottom = top
        # A Gaussian is of pure tissue, so it is scaled to the voxels at its peak, not to all.
        mean, deviation = result.means[k, channel], result.deviations[k, channel]
        peak_count = np.count_nonzero(np.abs(members - mean) <= max(deviation, bin_width))
        weight = min(peak_count / WITHIN_ONE_SD, len(members)) / len(values)
        density = np.exp(-0.5 * ((x - mean) / deviation) ** 2) / deviation / np.sqrt(2 * np.pi)
        handles += axes.plot(x, 100 * weight * density * bin_width, color=color)
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1.25 * bottom.max()), ylabel="% of voxels")
    axes.set_xlabel(_format_channel(result, channel))
    _add_class_legend(axes, handles, result)


def plot_joint_histogram(axes: Axes, result: Segmentation, x: int = 0, y: int = 1) -> None:
    """Two channels against each other, with each class's ellipse at two standard deviations."""
    values, _ = _sample_voxels(result, [x, y])
    if not values.size:
        _show_message(axes, "The scans are not loaded")
        return
    x_edges, y_edges = (_compute_bin_edges(row, JOINT_BINS) for row in values)
    counts = np.histogramdd(values.T, [x_edges, y_edges])[0].T
    cmap = LinearSegmentedColormap.from_list("", [to_rgba(_get_color(axes), a) for a in (0, 0.7)])
    extent = x_edges[0], x_edges[-1], y_edges[0], y_edges[-1]
    axes.imshow(counts, cmap, PowerNorm(0.4), aspect="auto", origin="lower", extent=extent)
    handles = []
    for k, color in enumerate(result.colors):
        centre = tuple(result.means[k, [x, y]])
        variances, eigenvectors = np.linalg.eigh(result.covariances[k][np.ix_([x, y], [x, y])])
        width, height = 2 * ELLIPSE_SDS * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(eigenvectors[1, 0], eigenvectors[0, 0]))
        axes.add_artist(Ellipse(centre, width, height, angle=angle, fill=False, ec=color, lw=1.8))
        handles += axes.plot(*centre, "+", color=color, markeredgewidth=2)
    axes.set(xlabel=_format_channel(result, x), ylabel=_format_channel(result, y))
    axes.set_ylim(top=y_edges[-1] + 0.12 * np.ptp(y_edges))  # Space for the legend.
    _add_class_legend(axes, handles, result)


def plot_convergence(axes: Axes, result: Segmentation) -> None:
    """The absolute change in the criterion at each of the last EM iterations.

    Its sign is not informative, because the prior and the bias field change between iterations.
    """
    if len(result.history) < 2:
        _show_message(axes, "Too few EM steps were recorded")
        return
    changes = np.abs(np.diff(result.history)).clip(np.finfo(np.float32).eps)
    axes.semilogy(range(2, len(result.history) + 1), changes, ".-", color=_get_color(axes))
    state = "converged" if result.converged else "not converged"
    axes.set(xlabel=f"EM step ({state})", ylabel="Change per voxel")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plot_split_tree(
    axes: Axes, result: Segmentation, highlighted: int | None = None, channel: int = 0
) -> None:
    """Each stage's class means, joined to their parents, with one class count highlighted."""
    if not result.stages:
        _show_message(axes, "Only a fit from the tree start has stages")
        return
    foreground, previous = _get_color(axes), None
    for stage in result.stages:
        means, count = stage.means[:, channel], len(stage.means)
        if previous is not None:
            endpoints = [previous[list(stage.parents)], means]
            axes.plot(endpoints, [count - 1, count], color=foreground, alpha=0.5, lw=1, zorder=1)
        colors = result.colors if count == len(result.colors) else [foreground]
        if count == highlighted:
            axes.scatter(means, [count] * count, HIGHLIGHT_AREA, facecolors="none", ec=foreground)
        axes.scatter(means, [count] * count, 50, colors, zorder=2)
        previous = means
    axes.set(xlabel=f"{result.channels[channel].upper()} mean", ylabel="Classes")
    axes.set(yticks=range(1, count + 1), ylim=(count + 0.5, 0.5), xmargin=0.08)


def plot_class_scores(axes: Axes, scores: Mapping[int, float], best: int) -> None:
    """A score for each class count, with `best` highlighted."""
    foreground, counts = _get_color(axes), sorted(scores)
    axes.plot(counts, [scores[count] for count in counts], "o-", color=foreground, markersize=4)
    axes.scatter(best, scores[best], HIGHLIGHT_AREA, facecolors="none", ec="#e69f00", lw=2)
    axes.set(xticks=counts, xlabel=f"Classes ({best} suggested)", ylabel="Score")
    axes.margins(0.1)


def _sample_voxels(result: Segmentation, channels: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Strided voxels of the mask, bias corrected if possible: (channels, voxels), and labels."""
    names = [result.channels[c] for c in channels]
    if result.correction is not None:
        images = [np.atleast_3d(np.asarray(result.corrected(name))) for name in names]
    elif result.inputs is not None:
        images = [result.inputs.channels[name] for name in names]
    else:
        return np.empty((len(channels), 0)), np.empty(0)
    stride = max(1, round((len(result.maps.labels) / SAMPLE_VOXELS) ** (1 / result.grid.ndim)))
    coarse = (slice(None, None, stride),) * 3
    labels = result.labels.reshape(result.grid.shape)[coarse]
    values = np.array([image[coarse][labels > 0] for image in images])
    # A corrected image holds 0 where the scan had no value.
    is_valid = (np.isfinite(values) & ((values != 0) | (result.correction is None))).all(axis=0)
    return values[:, is_valid], labels[labels > 0][is_valid]


def _compute_bin_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Integer intensities get an integer bin width, which avoids aliasing."""
    low, high = np.quantile(values, RANGE_QUANTILES).astype(float)
    low, high = low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low)
    if (values == np.rint(values)).all():
        width = max(1, round((high - low) / bins))
        return np.arange(np.floor(low) - 0.5, high + 2 * width, width)
    return np.histogram_bin_edges(values, bins, (low, high))


def _format_channel(result: Segmentation, channel: int) -> str:
    return result.channels[channel].upper() + (", bias corrected" if result.correction else "")


def add_legend(axes: Axes, handles: list[Any], names: Sequence[str], **style: Any) -> Any:
    # The names are set afterwards, because matplotlib interprets "_" and "$" in labels.
    legend = axes.legend(handles, [" "] * len(handles), ncols=3, frameon=False, **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, color=_get_color(axes))
    return legend


def _add_class_legend(axes: Axes, handles: list[Any], result: Segmentation) -> None:
    style = {"loc": "upper left", "fontsize": "small", "handlelength": 1, "columnspacing": 1}
    add_legend(axes, handles, result.names, **style).set_in_layout(False)


def _show_message(axes: Axes, text: str) -> None:
    color = _get_color(axes)
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=color)
    axes.set(xticks=[], yticks=[])


def _get_color(axes: Axes) -> Any:
    return axes.xaxis.label.get_color()
