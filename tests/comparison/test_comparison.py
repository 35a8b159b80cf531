import csv
from dataclasses import replace

import nibabel as nib
import numpy as np
import phantom
import pytest
from matplotlib.colors import rgb_to_hsv, to_rgb
from matplotlib.image import imread

from napari_tsem import InputError, compare, samples, segment
from napari_tsem.comparison import (
    Experiment,
    Labelling,
    PanelComparison,
    Spread,
    Variant,
    seed_spread,
)
from napari_tsem.comparison.pair import refit_from_kmeans
from napari_tsem.core.progress import finish
from napari_tsem.steering import painted, rename


@pytest.fixture(scope="module")
def sample():
    return phantom.create_sample(voxel_mm=4)


@pytest.fixture(scope="module")
def result(sample):
    return segment(t1=sample.scans["t1"], anatomy=False)


def create_slabs(*widths):
    """Labels 1, 2, ... along the first axis, of 20 voxels a slice, and then a slice of zeros."""
    line = np.repeat([*range(1, len(widths) + 1), 0], [*widths, 1])
    return np.broadcast_to(line[:, None, None], (len(line), 4, 5)).astype(np.uint8)


def test_metrics_match_hand_computed_values():
    renumbered = np.array([0, 30, 10, 20])[create_slabs(3, 3, 4)]
    pair = compare(create_slabs(4, 2, 4), renumbered, truth=create_slabs(4, 3, 3))
    np.testing.assert_array_equal(pair.second.labels, create_slabs(3, 3, 4))
    assert pair.second.colors == pair.first.colors
    assert pair.percent_same == 90
    assert pair.dice == pytest.approx({1: 6 / 7, 2: 4 / 5, 3: 1})
    assert pair.disagreement.sum() == 20 and pair.worst_slice(0) == 3
    assert [score.percent_correct for score in pair.scores] == [90, 80]
    assert [score.errors.sum() for score in pair.scores] == [20, 40]
    assert pair.scores[1].dice == pytest.approx({1: 6 / 7, 2: 4 / 6, 3: 6 / 7})
    assert [row["name"] for row in pair.table()][1::2] == ["Label 30", "Label 10", "Label 20"]
    assert pair.verdict.startswith("Labels (1) is more accurate: 90.00% against 80.00% correct")


def test_verdict_gives_winner_and_its_accuracy_first():
    pair = compare(create_slabs(3, 7), create_slabs(5, 5), truth=create_slabs(5, 5))
    assert pair.winner is pair.second
    assert "(2) is more accurate: 100.00% against 80.00%" in pair.verdict


def test_truth_is_scored_only_where_labelled():
    truth = create_slabs(5, 5).copy()
    truth[:2] = 0
    incomplete = create_slabs(5, 5).copy()
    incomplete[-3:] = 0
    assert [s.percent_correct for s in compare(create_slabs(5, 5), incomplete, truth).scores] == [
        100,
        75,
    ]


def test_unmatched_class_gets_new_label_and_color():
    pair = compare(create_slabs(4, 6), create_slabs(4, 2, 4))
    assert pair.dice == pytest.approx({1: 1, 2: 0.8, 3: 0})
    assert len(set(pair.second.colors.values())) == 3
    assert compare(create_slabs(4, 2, 4), create_slabs(4, 6)).dice == pytest.approx(
        {1: 1, 2: 0, 3: 0.8}
    )


def test_default_comparison_changes_only_init_and_ties(result, sample):
    pair = compare(result, truth=sample.truth)
    assert pair.second.result.settings == replace(result.settings, init="kmeans")
    assert pair.winner is None and pair.verdict.startswith("A tie")
    truth = sample.truth.data
    expected = 100 * (result.labels == truth)[truth > 0].mean()
    assert pair.scores[0].percent_correct == pytest.approx(expected)
    assert [row["volume_ml"] for row in pair.table()[::2]] == list(result.volumes_ml)


def test_criteria_of_different_models_are_not_ranked(result, sample):
    pair = compare(result, segment(t1=sample.scans["t1"], as_published=True))
    assert pair.winner is None and pair.verdict.startswith("Only a truth can rank")


def test_criteria_of_different_images_are_not_ranked():
    noise = np.random.default_rng(0).normal(size=(31, 4, 5))
    fits = [segment(other=[9 * create_slabs(10, 20) + sd * noise], mask="none") for sd in (1, 4)]
    assert compare(*fits).winner is None


def test_criterion_ranks_two_initializations_of_one_model(result):
    labels = result.labels.copy()
    labels[labels == 1] = 2
    worse = replace(painted(result, labels), edits=(), history=(result.criterion + 0.1,))
    assert compare(worse, result).winner.result is result
    assert compare(replace(worse, edits=("painted",)), result).winner is None


def test_swapped_tissue_names_count_as_disagreement(result):
    swapped = rename(rename(rename(result, 1, "x"), 2, "GM"), 1, "WM")
    assert compare(result, swapped).dice == {1: 1, 2: 0, 3: 0}


def test_kmeans_labels_threshold_midway_between_means():
    noise = np.random.default_rng(0).normal(0, 2, (101, 4, 5))
    image = np.array([0, 10, 50, 90])[create_slabs(40, 30, 30)] + noise
    fitted = segment(other=[image], mask=create_slabs(40, 30, 30) > 0)
    kmeans = Labelling.kmeans(fitted.inputs)
    np.testing.assert_array_equal(kmeans.labels, create_slabs(40, 30, 30))
    rows = compare(fitted, kmeans).table()[1::2]
    assert [row["mean_other1"] for row in rows] == pytest.approx([10, 50, 90], abs=0.3)
    assert {row["voxel_volume_ml"] for row in rows} == {None}


def test_external_label_files_are_resampled_by_affine(result, tmp_path):
    result.save(tmp_path, prefix="a", fast_names=True, slicer=True)
    reoriented = nib.load(tmp_path / "a_seg.nii.gz").as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(reoriented, tmp_path / "reoriented_seg.nii.gz")
    for name in ("", "a_dseg.nii.gz", "a_seg.nii.gz", "a.seg.nrrd", "reoriented_seg.nii.gz"):
        pair = compare(result, tmp_path / name)
        assert pair.percent_same == 100
        volumes = [row["voxel_volume_ml"] for row in pair.table()[1::2]]
        assert volumes == pytest.approx(result.voxel_volumes_ml)
        assert (pair.second.result is not None) == (name in ("", "a_dseg.nii.gz"))
    assert Labelling.from_source(tmp_path / "a.seg.nrrd").classes[2]["name"] == "GM"


def test_invalid_inputs_raise_input_error(result, sample):
    disjoint = nib.Nifti1Image(create_slabs(2, 2), nib.affines.from_matvec(np.eye(3), [900, 0, 0]))
    for second, message in [
        (sample.scans["t1"], "not a label image"),
        (disjoint, "do not overlap"),
        (create_slabs(2, 2), "shapes"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(result, second)
    with pytest.raises(InputError, match="cannot be fitted again"):
        compare(create_slabs(2, 2))


def test_seed_spread_has_row_for_baseline_and_each_seed():
    sample = samples.five_class_slice(sigma=15)
    tree = segment(t1=sample.scans["t1"], classes=5, mask="none")
    spread = finish(seed_spread(tree, sample.truth, seeds=range(3)))
    baseline, *seeds = spread.table()
    assert baseline["labelling"] == "TS-EM" and baseline["percent_correct"] > 90
    second = compare(tree, refit_from_kmeans(tree, 2), sample.truth)
    assert seeds[2]["percent_correct"] == second.scores[1].percent_correct
    for row in seeds:
        margin = baseline["percent_correct"] - row["percent_correct"]
        assert row["outcome"] == (
            "tie" if abs(margin) <= 0.2 else "worse" if margin > 0 else "better"
        )
    assert "of 3 K-means seeds" in spread.verdict


def create_spread(*criteria):
    """Seeds against a baseline whose criterion is 1."""
    outcomes = ["tie" if abs(c - 1) < 0.002 else "worse" if c > 1 else "better" for c in criteria]
    rows = [
        {"seed": n, "criterion": c, "outcome": outcome}
        for n, (c, outcome) in enumerate(zip(criteria, outcomes, strict=True))
    ]
    return Spread([{"labelling": "TS-EM"}, *rows])


@pytest.mark.parametrize(
    ("criteria", "expected_seed", "verdict"),
    [
        ((1.1, 0.8, 0.9, 0.95), 2, "A typical K-means start fits better than TS-EM. TS-EM beats 1"),
        ((0.9, 1.3, 1.1), 2, "TS-EM fits better than a typical K-means start. TS-EM beats 2"),
        ((1.001, 1, 0.9995, 1.2), 0, "A tie"),
    ],
)
def test_verdict_follows_median_seed(criteria, expected_seed, verdict):
    spread = create_spread(*criteria)
    assert spread.median_row["seed"] == expected_seed and spread.verdict.startswith(verdict)


@pytest.fixture(scope="module")
def experiment(result):
    return Experiment(result.inputs, result.settings)


def test_volume_table_has_column_per_panel_in_one_unit(experiment, result, tmp_path):
    comparison = finish(experiment.compared(experiment.variants(seed=2)))
    titles = ["K-means start (seed 2)", "EM from K-means (seed 2)", "TS-EM", "DEM"]
    gm_row = comparison.tabulate_volumes()[1]
    assert list(gm_row) == ["class", *titles, "difference"] and gm_row["class"] == "GM"
    kmeans, *fits = comparison.panels
    volumes = [(kmeans.labels == 2).sum() * result.grid.voxel_ml]
    volumes += [panel.result.volumes_ml[1] for panel in fits]
    assert [gm_row[title] for title in titles] == pytest.approx(volumes)
    assert gm_row["TS-EM"] == result.volumes_ml[1]
    assert gm_row["difference"] == pytest.approx(abs(volumes[1] - volumes[2]))
    assert gm_row["difference"] < np.ptp(volumes) / 10
    overlays = comparison.compute_marks(errors=False)
    for panel, (marked, _) in zip(comparison.panels, overlays, strict=True):
        assert np.array_equal(panel.labels > 0, result.mask)
        assert np.array_equal(marked, panel.labels != result.labels)
    names = {path.name for path in comparison.save(tmp_path)}
    assert names == {"comparison.png", "comparison.tsv", "comparison_volumes.tsv"}


def test_label_image_makes_every_panel_count_labels(experiment, result):
    panels = [Variant("kmeans", 3), Variant("dem", 3)]
    panels.append(Labelling.from_source(nib.Nifti1Image(result.labels, result.grid.affine)))
    comparison = finish(experiment.compared(panels))
    dem_ml = comparison.panels[1].result.voxel_volumes_ml
    differences = [row["difference"] for row in comparison.tabulate_volumes()]
    assert differences == pytest.approx(abs(dem_ml - result.voxel_volumes_ml))
    assert "by counting labels. The difference is between DEM and Labels" in comparison.caption


def test_extra_classes_are_named_and_shaded_by_tissue(experiment, result):
    comparison = finish(experiment.compared([Variant("ts-em", 3), Variant("kmeans", 5)]))
    three, five = comparison.panels
    assert (three.title, five.title) == ("TS-EM, m = 3", "K-means start (seed 0), m = 5")
    assert len(set(five.colors.values())) == 5

    def get_hue(color):
        return rgb_to_hsv(to_rgb(color))[0]

    for label, row in five.classes.items():
        counts = np.bincount(result.labels[five.labels == label], minlength=4)[1:]
        tissue = result.names[counts.argmax()]
        assert row["name"] in (f"{tissue}, {counts.max() / counts.sum():.0%}", "CSF/GM", "GM/WM")
        assert tissue in row["name"]
        assert get_hue(row["color"]) == pytest.approx(
            get_hue(result.colors[counts.argmax()]), abs=0.01
        )


def test_classes_of_different_tissues_are_not_matched():
    def create_named(labels, *names):
        labelling = Labelling.from_source(labels)
        rows = zip(labelling.classes.items(), names, strict=True)
        return replace(labelling, classes={k: row | {"name": name} for (k, row), name in rows})

    first = create_named(create_slabs(4, 2, 2, 2), "CSF, 90%", "GM, 90%", "WM, 80%", "WM, 99%")
    second = create_named(create_slabs(2, 2, 2, 4), "CSF, 99%", "CSF, 80%", "GM, 90%", "WM, 90%")
    table = PanelComparison.from_panels([first, second]).tabulate_volumes()
    rows = [list(row.values()) for row in table]
    assert [row[0][:2] for row in rows] == ["CS", "GM", "WM", "WM", "CS"]
    assert rows[-1][1:] == [None, 40, None]
    boundary = create_named(create_slabs(4, 2, 2, 2), "CSF, 90%", "GM, 90%", "GM, 60%", "WM, 99%")
    assert compare(first, boundary).percent_same == 100
    assert (
        PanelComparison.from_panels([first, boundary]).tabulate_volumes()[2]["class"]
        == "WM, 80% | GM"
    )
    other = create_named(create_slabs(4, 2, 2, 2), "Other", "GM, 90%", "WM, 80%", "WM, 99%")
    assert compare(other, first).percent_same == 100
    other = create_named(create_slabs(1, 5, 2, 2), "Other", "GM, 90%", "WM, 80%", "WM, 99%")
    assert compare(other, first).dice[1] == 0


def test_titles_distinguish_results_without_file_names(result, sample):
    def list_titles(other):
        panels = [Labelling.from_source(source) for source in (result, other)]
        return [panel.title for panel in PanelComparison.from_panels(panels).panels]

    two_channels = segment(t1=sample.scans["t1"], t2=sample.scans["t2"], anatomy=False)
    assert list_titles(two_channels) == ["TS-EM on T1", "TS-EM on T1 + T2"]
    assert list_titles(replace(result, files={"t1": "later.nii.gz"})) == ["TS-EM (1)", "TS-EM (2)"]


@pytest.mark.parametrize(("name", "expected"), [("sub-1_seg", "sub-1_seg"), ("SURNAME", "Labels")])
def test_label_image_is_titled_only_by_bids_name(tmp_path, name, expected):
    nib.save(nib.Nifti1Image(create_slabs(2, 2), np.eye(4)), tmp_path / f"{name}.nii")
    assert Labelling.from_source(tmp_path / f"{name}.nii").title == expected


@pytest.mark.parametrize("is_2d", [False, True])
def test_save_writes_table_and_marks_disagreement(tmp_path, is_2d):
    first, second = (
        create_slabs(*w)[..., 0] if is_2d else create_slabs(*w) for w in ((4, 6), (5, 5))
    )
    pair = compare(Labelling.from_source(first, "=$\\bad$"), second)
    figure_path, table = pair.save(tmp_path)
    rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
    assert rows[0]["labelling"] == "'=$\\bad$"
    assert float(rows[0]["mutual_dice"]) == pytest.approx(8 / 9)
    pixels = imread(figure_path)
    assert ((pixels[..., 0] > 0.65) & (pixels[..., 1] < 0.4)).mean() > 0.005
    with pytest.raises(InputError, match="exists"):
        pair.save(tmp_path)
