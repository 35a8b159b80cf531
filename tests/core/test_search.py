"""The tree's search against K-means seeds, and the rules that end a fit."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from spheres import MASK, simulate_scan

from napari_tsem import Settings, segment
from napari_tsem.core import bias, convergence
from napari_tsem.core.initialization import KMeans
from napari_tsem.core.parameters import remove_duplicates
from napari_tsem.core.progress import Progress, finish, run_concurrently
from napari_tsem.pipeline import fit_inputs, prepare_inputs
from napari_tsem.pipeline.presets import build_problem


def prepare_scans(directory, *contrasts):
    return finish(prepare_inputs({name: directory / f"{name}.nii.gz" for name in contrasts}))


def compute_criterion_deficit(inputs, classes):
    tree, *seeds = (
        finish(fit_inputs(inputs, Settings(classes, init=init, seed=seed, anatomy=False)))
        for init, seed in (("tree", 0), ("kmeans", 0), ("kmeans", 1))
    )
    assert tree.converged
    assert [len(stage.means) for stage in tree.stages] == list(range(1, classes + 1))
    assert all(np.isfinite(stage.criterion) for stage in tree.stages)
    return tree.criterion - min(seed.criterion for seed in seeds)


@pytest.mark.parametrize(
    ("directory", "contrasts", "classes"),
    [
        ("sri24", ("t1", "t2", "pd"), 3),  # The T1 alone suppresses its field.
        ("clinical-coregistered", ("t1", "t2", "flair"), 2),  # The T1 alone splits otherwise.
        ("clinical-raw", ("t1", "t2", "flair"), 4),
    ],
)
def test_tree_is_no_worse_than_kmeans_on_real_scans(data, directory, contrasts, classes):
    assert compute_criterion_deficit(prepare_scans(data / directory, *contrasts), classes) < 0.002


def test_tree_splits_in_all_channels():
    rng, (x, y, _) = np.random.default_rng(0), np.indices((32, 32, 16))
    is_bright = (x // 8 + y // 8) % 2 == 1
    t1 = 100 + 10 * (y % 8 < 4) + rng.normal(0, 5, x.shape)
    t2, pd = (100 + 80 * is_bright + rng.normal(0, 3, x.shape) for _ in range(2))
    labels = segment(t1, t2, pd, mask="none", classes=2).labels
    assert abs(np.corrcoef(labels.ravel(), is_bright.ravel())[0, 1]) > 0.99


def test_field_of_an_early_stage_does_not_absorb_a_class(data):
    head = np.asarray(nib.load(data / "brainweb-1mm" / "labels_head.nii.gz").dataobj)
    truth = head[:, :, 60:100].clip(max=4).astype(int)
    means, stds = np.array([20, 80, 100, 120, 160])[truth], np.where(truth == 0, 3.5, 10)
    result = segment(other=[np.random.default_rng(0).normal(means, stds)], mask="none", classes=5)
    assert np.mean(result.labels == truth + 1) > 0.97


def test_lesion_class_does_not_replace_a_tissue(data):
    inputs = prepare_scans(data / "clinical-coregistered", "t2", "flair")
    assert finish(fit_inputs(inputs, Settings(anatomy=False))).has_tissues


def test_drifting_fit_of_a_2_mm_head_converges(data):
    result = segment(data / "real" / "heads" / "IXI538" / "t1.nii.gz", anatomy=False)
    assert result.converged and len(result.history) < 40


def test_only_suppressed_fields_are_reset():
    coefficients = bias.create_zero_coefficients(2)
    coefficients[:] = bias.PRECISIONS[: coefficients.shape[1]] ** -0.5 * [[0.05], [1]]
    reset = bias.reset_suppressed_fields(coefficients)
    assert not reset[0].any()
    np.testing.assert_array_equal(reset[1], coefficients[1])


@pytest.fixture(scope="module")
def problem():
    inputs = finish(prepare_inputs({"t1": simulate_scan()}, MASK))
    return build_problem(inputs, Settings(anatomy=False))


def test_best_run_wins_and_a_poor_one_is_dropped(problem, monkeypatch):
    good = finish(problem.initialize(KMeans(0), 3))[-1].parameters
    poor = finish(problem.initialize(KMeans(0), 2))[-1].parameters
    advance, indices = convergence.Run.advance, []
    monkeypatch.setattr(convergence, "get_tolerance", lambda _: 0)
    monkeypatch.setattr(convergence.Run, "advance", lambda r: (indices.append(r.index), advance(r)))
    *_, best = convergence.iter_best_runs(problem.small_sample, problem.model, [poor, good], 9)
    assert best.index == 1 and len(best.history) == 9
    assert indices.count(0) == convergence.MIN_ITERATIONS


def test_duplicates_are_found_in_any_class_order(problem):
    first = finish(problem.initialize(KMeans(0), 3))[-1].parameters
    moved = replace(first, mixture=first.mixture.with_mean(0, first.mixture.means[0] + 0.2))
    candidates = [first, first.reorder(np.array([2, 0, 1])), moved]
    assert remove_duplicates(candidates, lambda each: each, 0.1) == [first, moved]


def test_concurrent_jobs_return_in_order():
    def count_steps(count):
        yield from (Progress(str(count), n / count) for n in range(count))
        return count

    steps = []
    assert finish(run_concurrently([count_steps(n) for n in (1, 3, 2)]), steps.append) == [1, 3, 2]
    assert [step.stage for step in steps] == ["1", "3", "3"]
