from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from napari_tsem import load, segment
from napari_tsem.report import plots
from napari_tsem.result.base import create_classes


@pytest.fixture(scope="module")
def result():
    """Classes at (20, 90), (60, 50) and (100, 10), with standard deviations of 2 and 4."""
    rng, level = np.random.default_rng(0), np.repeat([0, 40, 80], 10)[:, None, None]
    noise = rng.normal(size=(2, 30, 20, 20))
    return segment(other=[20 + level + 2 * noise[0], 90 - level + 4 * noise[1]], mask="none")


def draw_plot(plot, *arguments):
    axes = Figure().subplots()
    plot(axes, *arguments)
    axes.figure.draw_without_rendering()
    return axes


def test_gaussians_peak_at_class_means_and_integrate_to_class_fractions(result):
    axes = draw_plot(plots.plot_histogram, result)
    heights, edges, _ = axes.patches[-1].get_data()
    assert heights.sum() == pytest.approx(100, abs=0.2)
    for line, mean in zip(axes.lines, (20, 60, 100), strict=True):
        x, y = line.get_data()
        assert x[y.argmax()] == pytest.approx(mean, abs=0.5)
        assert np.trapezoid(y, x) / (edges[1] - edges[0]) == pytest.approx(100 / 3, rel=0.05)


def test_ellipses_span_two_standard_deviations(result):
    ellipses = draw_plot(plots.plot_joint_histogram, result).findobj(Ellipse)
    centres = [ellipse.center for ellipse in ellipses]
    np.testing.assert_allclose(centres, [(20, 90), (60, 50), (100, 10)], atol=0.5)
    outline = ellipses[1].get_patch_transform().transform_path(ellipses[1].get_path())
    assert outline.get_extents().size == pytest.approx([8, 16], rel=0.1)


def test_split_tree_joins_each_class_to_its_parent(result):
    edges = draw_plot(plots.plot_split_tree, result, 2).lines
    assert [line.get_xdata()[0] for line in edges[:2]] == [result.stages[0].means[0, 0]] * 2
    dark, _, bright = (line.get_xdata()[0] for line in edges[2:])
    assert [dark, bright] == list(result.stages[1].means[:, 0])
    assert [line.get_xdata()[1] for line in edges[2:]] == pytest.approx([20, 60, 100], abs=1)


def test_convergence_and_score_plots_show_their_values(result):
    line = draw_plot(plots.plot_convergence, replace(result, history=(3, 1, 1.5))).lines[0]
    assert line.get_ydata().tolist() == [2, 0.5]
    axes = draw_plot(plots.plot_class_scores, {2: 0.1, 3: 0.7, 4: 0.71}, 3)
    assert axes.collections[0].get_offsets().tolist() == [[3, 0.7]]


def test_legend_names_are_literal_and_use_theme_color(result):
    names = ("$\\nonsense{$", "_hidden", "a")
    with matplotlib.rc_context({"axes.labelcolor": "#abcdef"}):
        axes = draw_plot(plots.plot_histogram, replace(result, classes=create_classes(names)))
    texts = axes.get_legend().get_texts()
    assert tuple(text.get_text() for text in texts) == names
    assert {text.get_color() for text in texts} == {"#abcdef"}


def test_plots_of_loaded_result_show_message_for_missing_data(result, tmp_path):
    result.save(tmp_path, bias_files=False)
    for plot in (plots.plot_histogram, plots.plot_joint_histogram, plots.plot_split_tree):
        assert len(draw_plot(plot, load(tmp_path)).texts) == 1
