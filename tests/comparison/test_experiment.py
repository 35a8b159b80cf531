"""What an experiment's fits share, its note on the anatomy, and the paper's tables."""

from unittest.mock import Mock

import numpy as np
import phantom
import pytest

from napari_tsem import Settings, segment, steering
from napari_tsem.comparison import (
    Experiment,
    Labelling,
    PanelComparison,
    Spread,
    Variant,
    seed_spread,
)
from napari_tsem.comparison import experiment as experiment_module
from napari_tsem.core.fit import Problem
from napari_tsem.core.packing import Packing
from napari_tsem.core.progress import finish
from napari_tsem.pipeline import fit_inputs


@pytest.fixture(scope="module")
def result():
    return segment(t1=phantom.create_sample(voxel_mm=4).scans["t1"], anatomy=False)


def test_fits_share_one_problem_and_none_is_repeated(result, monkeypatch):
    monkeypatch.setattr(Packing, "from_mask", pack := Mock(wraps=Packing.from_mask))
    refine = Mock(wraps=Problem.refine)
    monkeypatch.setattr(Problem, "refine", lambda *args, **kwargs: refine(*args, **kwargs))
    experiment, spread = Experiment(result.inputs, result.settings), Spread()
    for seed in range(2):
        spread = finish(experiment.extend_spread(spread, Variant("kmeans-em", 3, seed)))
    comparison = finish(experiment.compared(experiment.variants(spread.median_row["seed"])))
    assert pack.call_count == 2  # One for each method.
    assert refine.call_count == 4  # TS-EM, DEM and two seeds.
    assert np.array_equal(comparison.reference.result.maps.fractions, result.maps.fractions)
    count = np.count_nonzero(comparison.panels[1].labels != result.labels)
    assert (f"), {count} voxel" if count else "no voxel") in comparison.format_verdict(spread)


def test_seeds_with_one_start_are_fitted_once(result, monkeypatch):
    expected = finish(seed_spread(result)).seed_rows
    monkeypatch.setattr(experiment_module, "fit_inputs", fit := Mock(wraps=fit_inputs))
    experiment, spread = Experiment(result.inputs, result.settings), Spread()
    for seed in range(10):
        spread = finish(experiment.extend_spread(spread, Variant("kmeans-em", 3, seed)))
    assert fit.call_count < 1 + 10
    for row, expected_row in zip(spread.seed_rows, expected, strict=True):
        assert row | {"seconds": 0} == pytest.approx(expected_row | {"seconds": 0}, abs=1e-3)


@pytest.mark.parametrize(
    ("classes", "anatomy", "expected"),
    [
        (3, False, "the anatomy is off. Run and tsem segment have it on by default"),
        (3, True, "the anatomy is on"),
        (2, True, "the anatomy is off."),
    ],
)
def test_note_says_whether_fits_used_anatomy(result, classes, anatomy, expected):
    experiment = Experiment(result.inputs, Settings(classes, anatomy=anatomy))
    comparison = finish(experiment.compared([Variant(k, classes) for k in ("kmeans", "ts-em")]))
    assert expected in comparison.caption
    assert (comparison.reference.result.regions is not None) == ("is on" in expected)


def test_paper_tables_follow_true_classes():
    truth = np.repeat([2, 3, 1], 400).reshape(30, 40)
    image = np.array([0, 90, 10, 50])[truth] + np.random.default_rng(0).normal(0, 2, truth.shape)
    fit = Labelling.from_source(segment(other=[image], mask="none", bias=False))
    merged = Labelling.from_source(truth.clip(2), "Merged")
    comparison = PanelComparison.from_panels([fit, merged], truth=Labelling.from_source(truth))
    rows = comparison.tabulate_means()
    assert [row["truth"] for row in rows] == pytest.approx([90, 10, 50], abs=0.3)
    assert [row["TS-EM"] for row in rows] == list(fit.result.means[[2, 0, 1], 0])
    assert sum(row["Merged"] is None for row in rows) == 1
    spread = Spread([{"percent_correct": p} for p in (100, 90, 60, 90)])
    percents = [row["percent_correct"] for row in comparison.tabulate_accuracy(spread)]
    assert percents == pytest.approx([100, 200 / 3, 80, 90, 60])


def test_fit_in_a_painted_mask_records_that_mask(result):
    labels = result.labels.copy()
    labels[: len(labels) // 4] = 0
    experiment = Experiment.from_result(steering.painted(result, labels))
    adopted = finish(experiment.fit_result(Variant("dem", 3)))
    assert adopted.mask_kind == "given" and np.array_equal(adopted.mask, labels > 0)
