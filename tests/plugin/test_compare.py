"""The comparison's panels, seeds and table."""

import nibabel as nib
import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor

from napari_tsem import Settings, load, samples, segment, steering
from napari_tsem.core.progress import finish
from napari_tsem.result.citation import format_command_line


@pytest.mark.pixels
def test_comparison_links_four_panes_and_evaluates_ten_seeds(user, head, tmp_path):
    user.close_widget()
    user.open_widget()  # In a window that is on screen, it preloads its panes.
    user.disable_atlas()  # As in the comparison, so that its TS-EM pane equals the result.
    viewer, panel = user.viewer, user.widget.compare
    user.open("t1", "mask", "truth")
    user.click(user.widget.segment.compare_button)
    panes, seed = user.widget.area.panes, panel.seeds.spread.median_row["seed"]
    titles = [f"K-means start (seed {seed})", f"EM from K-means (seed {seed})", "TS-EM", "DEM"]
    assert [pane.title.text().splitlines()[0] for pane in panes] == titles
    assert user.layer_names == ["t1", "mask", "truth", "Classes"]
    assert panel.verdict.value.startswith("A tie") and "of 10 K-means seeds" in panel.verdict.value
    assert "criterion" in panel.verdict.tooltip and "criterion" not in panel.verdict.value
    assert "anatomy is off" in panel.tables.caption.value
    assert panel.native.width() <= user.widget.tabs.width()

    start, tree = (panes[n].model.layers for n in (0, 2))
    assert np.array_equal(tree[1].data, user.current.layer.data)
    is_different = start[1].data != tree[1].data
    assert is_different.any() and start[2].visible
    assert np.array_equal(start[2].data, is_different)
    expected_ml = [f"{(start[1].data == k).sum() * 0.027:.1f}" for k in (1, 2, 3)]
    assert user.get_column("K-means\nstart", panel.tables.volumes)[:3] == expected_ml

    panes[3].model.scene.camera.zoom *= 2
    panes[1].model.dims.set_current_step(0, 0)
    user.click(panel.worst_button)
    worst = sum((pane.model.layers[2].data.sum(axis=(1, 2)) for pane in panes), 0)
    assert {worst[pane.model.dims.current_step[0]] for pane in panes} == {worst.max()}
    assert np.ptp([pane.model.scene.camera.zoom for pane in panes]) < 0.01

    user.click(panel.seeds.buttons[7])
    assert panel.comparison.panels[1].result.settings == Settings(
        init="kmeans", seed=7, anatomy=False
    )
    user.select_item(panel.marks, "Errors")
    assert np.array_equal(start[2].data, start[1].data != viewer.layers["truth"].data)

    user.mock_directory_dialog(tmp_path)
    user.click(panel.save_button)
    user.click(panel.copy_button)
    assert user.clipboard.startswith((tmp_path / "comparison_volumes.tsv").read_text())

    swapped = np.array([0, 3, 1, 2], np.uint8)[user.current.result.labels]
    nib.save(nib.Nifti1Image(swapped, head.grid.affine), tmp_path / "fast_seg.nii")
    user.mock_open_dialog(tmp_path / "fast_seg.nii")
    user.select_item(panel.sources[1], "A file…")
    assert panes[1].title.text().startswith("Labels\n")  # A file name may identify a patient.
    assert np.array_equal(panes[1].model.layers[1].data, tree[1].data)
    user.press(panel.class_counts[3], Qt.Key.Key_Up)
    assert panes[3].title.text().startswith("DEM, m = 4")
    user.select_item(panel.sources[0], "Nothing")
    assert len(user.widget.area.panes) == 3

    user.select_tab("Segment")
    assert not user.widget.area.panes and user.widget.area.main.isVisible()


def compute_true_fractions(head, result, k):
    counts = np.bincount(head.truth[result.labels == k + 1], minlength=4)[1:]
    return counts / counts.sum()


@pytest.mark.parametrize("settings", [{}, {"anatomy": False, "init": "kmeans"}])
def test_five_classes_get_tissue_titles_and_shades(user, head, settings):
    tissues = head.segment("t1", "mask", anatomy=False)
    user.open("t1", "mask")
    user.widget.segment.settings.set_settings(Settings(classes=5, **settings))
    result = user.run()
    texts = user.get_column("Mostly")
    assert {text.partition(",")[0] for text in texts} >= set(tissues.names)
    for k, text in enumerate(texts):
        tissue = compute_true_fractions(head, result, k).argmax()
        assert tissues.names[tissue] in text
        assert abs(QColor(result.colors[k]).hue() - QColor(tissues.colors[tissue]).hue()) < 3
    assert len(set(result.colors)) == 5


def compare_two_starts(user):
    """Without DEM and K-means alone, which these tests do not need."""
    user.select_tab("Compare")
    for selector in user.widget.compare.sources[::3]:
        selector.value = ""
    user.click(user.widget.compare.run_button)
    return user.widget.compare


def test_classes_layer_and_comparison_have_equal_titles(user):
    user.open("t1")
    user.widget.segment.settings["classes"].value = 4
    user.run()
    titles = user.get_column("Mostly")
    reference = compare_two_starts(user).comparison.reference
    assert reference.names == titles

    user.current.layer.data[user.current.layer.data == 4] = 1  # WM, into the darkest class.
    user.current.layer.refresh()
    user.select_tab("Segment")
    assert user.get_column("Mostly")[0] != titles[0]


def test_adopted_fit_is_whole_and_keeps_edited_layer(user, head, tmp_path):
    run = user.run("t1")
    panel = compare_two_starts(user)
    assert (
        f"Run had it on, so its volumes differ: CSF {run.volumes_ml[0]:.1f}"
        in panel.tables.caption.value
    )
    edited = user.current.layer
    edited.paint(user.find_deepest_voxel(edited, 3), 1)
    user.wait()
    painted = edited.data.copy()
    user.click(panel.run_button)
    displayed = panel.comparison.panels[0]
    user.select_item(panel.chooser.selector, displayed.title)
    user.click(panel.chooser.button)

    result = user.current.result
    assert np.array_equal(result.labels, displayed.labels) and "no regions" in user.message
    assert edited.name == "Classes (edited)" and np.array_equal(edited.data, painted)
    assert user.widget.footer.caption.value.startswith(displayed.title)
    assert user.widget.segment.settings.get_settings() == Settings()
    assert user.widget.segment.is_up_to_date

    user.mock_directory_dialog(tmp_path)
    user.click(user.widget.segment.save_button)
    saved = load(tmp_path)
    assert saved.uncertainty().any() and saved.bias_field() is not None
    assert "--mask" not in format_command_line(saved)
    repeated = segment(t1=head.files["t1"], **saved.settings.to_record())
    assert np.array_equal(repeated.labels, saved.labels)
    user.open_directory(tmp_path)
    assert len(finish(steering.split(user.current.result, 1)).names) == 4


def test_earlier_run_can_be_adopted(user):
    user.disable_atlas()
    earlier = user.run("t1", "mask")
    user.widget.segment.settings["bias"].value = False
    user.run()
    user.select_tab("Compare")
    panel = user.widget.compare
    for selector, value in zip(panel.sources, ("current", "previous", "", ""), strict=True):
        selector.value = value
    user.click(panel.run_button)
    assert panel.chooser.selector.choices == ("The run before (TS-EM)",)
    user.click(panel.chooser.button)
    assert user.current.result is earlier and not user.widget.segment.is_up_to_date


def test_sample_shows_errors_and_tables_and_best_fit_is_one_click(user, monkeypatch):
    sample = samples.five_class_slice(sigma=10)  # With little noise, the fits are quick.
    monkeypatch.setattr(samples, "five_class_slice", lambda sigma: sample)
    user.disable_atlas()
    user.run("t1", "mask")
    user.widget.segment.settings["init"].value = "random"  # A poor baseline.
    user.select_tab("Compare")
    panel, truth = user.widget.compare, sample.truth.data[..., 0]
    user.click(panel.sample_button)

    comparison, tables = panel.comparison, panel.tables
    assert user.get_column("Class", tables.means) == ["Background", "CSF", "GM", "WM", "Scalp"]
    true_means = np.array(user.get_column("Truth", tables.means), float)
    assert true_means == pytest.approx([20, 80, 100, 120, 160], abs=0.7)
    marks = user.widget.area.panes[1].model.layers[2].data
    assert user.get_column("EM from\nK-means", tables.accuracy) == [
        f"{100 - 100 * marks.mean():.2f}"
    ]
    assert user.get_column("Seeds'\nmean", tables.accuracy)

    best = max(row["percent_correct"] for row in comparison.tabulate_accuracy(panel.seeds.spread))
    assert best > comparison.scores[2].percent_correct + 1
    assert panel.chooser.selector.value.startswith("Best: ")
    user.click(panel.chooser.button)
    assert 100 * (user.current.result.labels == truth).mean() == pytest.approx(best, abs=0.2)


def test_stale_truth_and_late_comparison_are_not_displayed(user):
    user.disable_atlas()
    user.run("t1", "mask", "truth")
    assert user.widget.compare.truth.value.name == "truth"
    user.run("t1", "mask")  # Another head on the same grid must not be scored by that truth.
    assert user.widget.compare.truth.value == ""

    user.select_tab("Compare")
    for selector in user.widget.compare.sources[1::2]:
        selector.value = ""
    user.click(user.widget.compare.run_button, wait=False)
    user.select_tab("Steer")
    assert user.widget.compare.comparison is not None and not user.widget.area.panes
