import json
import os
import shlex
import sys
import threading
from dataclasses import fields, replace

import nibabel as nib
import numpy as np
import pytest
import slicerio
from magicgui.widgets import Container
from napari.layers import Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QPushButton
from typer.testing import CliRunner

from napari_tsem import Settings, load
from napari_tsem.cli.view import redirect_read_only_home
from napari_tsem.core.progress import Progress
from napari_tsem.plugin.launch import open_widget
from napari_tsem.plugin.session import fitting


@pytest.fixture
def start_endless_fit(monkeypatch):
    """Runs a fit that yields a preview, and then continues until its generator is closed."""
    closed = threading.Event()

    def fit_forever(inputs, settings):
        try:
            yield Progress("Splitting", 0.25, lambda: inputs.mask.astype(np.uint8))
            while not closed.wait(0.005):
                yield Progress("Fitting", 0.5)
        finally:
            closed.set()

    def start_fit(user):
        closed.clear()
        with monkeypatch.context() as patch:
            patch.setattr(fitting, "fit_inputs", fit_forever)
            user.click(user.widget.segment.run_button, wait=False)
            user.qtbot.waitUntil(
                lambda: user.widget.footer.progress_bar.format() == "Fitting", timeout=60_000
            )
        return closed

    yield start_fit
    closed.set()


def test_rerun_reuses_inputs_until_scan_changes(user):
    first = user.run("t1", "mask")
    user.widget.segment.settings["classes"].value = 2
    user.click(user.widget.segment.run_button)
    assert (
        user.current.result.inputs.brain is first.inputs.brain
        and len(user.current.result.names) == 2
    )

    user.widget.segment.settings["classes"].value = 3
    user.viewer.layers["t1"].data[...] *= 2
    user.click(user.widget.segment.run_button)
    np.testing.assert_allclose(user.current.result.means, 2 * first.means, rtol=1e-3)
    np.testing.assert_array_equal(user.current.result.scan(), 2 * first.scan())


def test_run_matches_library_and_overlays_scan(user, head):
    assert isinstance(user.widget, Container)
    assert "Run" in [button.text() for button in user.widget.native.findChildren(QPushButton)]
    user.run("pd", "t2", "t1")
    expected, scan, layer = (
        head.segment("t1", "t2", "pd"),
        user.viewer.layers["t1"],
        user.current.layer,
    )

    assert user.layer_names == ["t1", "pd", "t2", "Classes", "Regions"]
    assert np.array_equal(user.current.display.frame.to_file(layer.data), expected.labels)
    assert layer.data.dtype == np.uint8
    assert np.array_equal(layer.extent.world, scan.extent.world)
    assert list(layer.features["class"]) == ["none", "CSF", "GM", "WM"]
    means = [scan.data[layer.data == label].mean() for label in (1, 2, 3)]
    assert means == pytest.approx(expected.means[:, 0], abs=15)
    assert user.get_column("mL") == [f"{ml:.1f}" for ml in expected.volumes_ml]
    assert float(user.get_column("T2 ± SD")[0].split()[0]) == pytest.approx(
        expected.means[0, 1], abs=1
    )
    assert "Classes" not in [
        user.widget.segment.selectors.mask.native.itemText(n) for n in range(9)
    ]

    user.run()
    assert user.layer_names == ["t1", "pd", "t2", "Classes", "Regions"]


def test_settings_are_applied_persisted_and_reset(user, head):
    user.open("t1", "mask")
    options = user.widget.segment.settings
    assert set(options) == {field.name for field in fields(Settings)}
    user.press(options["classes"], Qt.Key.Key_Up)
    user.select_item(options["method"], "DEM")
    user.click(options["bias"])
    result = user.run()
    assert result.settings == Settings(classes=4, method="dem", bias=False)
    assert result.mask_kind == "given"

    user.close_widget()
    user.open_widget()
    panel = user.widget.segment
    assert user.current.result is result
    assert panel.settings.get_settings() == replace(result.settings, classes=3)
    assert panel.advanced.text() == "Advanced (1 changed)"
    user.click("Restore defaults")
    assert panel.settings.get_settings() == Settings()


def test_class_count_that_loses_regions_is_flagged(user):
    panel, footer = user.widget.segment, user.widget.footer
    hint = panel.anatomy_hint
    assert "adds regions" in hint.label.value and hint.button.native.isHidden()
    user.press(panel.settings["classes"], Qt.Key.Key_Down)
    assert "With 2 classes, anatomy does nothing" in hint.label.value
    user.run("t1", "mask")
    assert "With 2 classes there are no regions" in footer.notices.toPlainText()
    user.click(hint.button)
    assert user.run().regions is not None and "no regions" not in footer.notices.toPlainText()


def test_errors_are_displayed_and_widget_recovers(user, monkeypatch, tmp_path):
    user.disable_atlas()
    panel = user.widget.segment
    user.click(panel.run_button)
    assert "Choose a scan" in user.message
    (tmp_path / "<b>.nii").write_bytes(b"no scan" * 99)
    user.open(tmp_path / "<b>.nii")
    assert "<b>.nii: cannot be read" in user.message

    user.open("t1", "mask")
    user.select_item(panel.selectors.scans["t2"], "t1")
    user.click(panel.run_button)
    assert "t1 is chosen twice" in user.message
    user.select_item(panel.selectors.scans["t2"], "—")

    def raise_error(*_):
        yield Progress("Fitting", 0)
        raise RuntimeError("no locator")

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit_inputs", raise_error)
        user.click(panel.run_button)
    assert "RuntimeError: no locator" in user.message
    assert user.run().names == ("CSF", "GM", "WM")


def test_running_fit_shows_preview_and_is_cancellable(user, start_endless_fit):
    user.open("t1", "mask")
    closed = start_endless_fit(user)
    assert np.array_equal(user.viewer.layers["Preview"].data, user.viewer.layers["mask"].data)
    assert not user.widget.segment.run_button.enabled
    user.click(user.widget.footer.cancel_button)
    assert closed.wait(60)
    assert (user.message, user.layer_names) == ("Cancelled.", ["t1", "mask"])

    user.run()
    before = user.current.layer.data.copy()
    start_endless_fit(user)
    assert user.current.layer.data.max() == 1
    user.click(user.widget.footer.cancel_button)
    assert np.array_equal(user.current.layer.data, before)
    assert user.current.result.edits == ()

    closed = start_endless_fit(user)
    (second,) = user.viewer.open(user.head.files["t1"], plugin="napari-tsem")
    user.qtbot.waitUntil(closed.is_set)  # Its labels would lie over another head.
    assert np.array_equal(user.current.layer.data, before) and not user.current.layer.visible

    user.current.layer.visible = True
    user.select_item(user.widget.segment.selectors.mask, "mask")
    closed = start_endless_fit(user)
    user.viewer.layers.remove(second)
    user.close_widget()
    assert closed.wait(60)
    assert np.array_equal(user.viewer.layers["Classes"].data, before)


def test_painted_mask_and_exclusion_are_applied(user):
    unedited = user.run("t1")
    user.click(user.widget.segment.mask_button)
    mask = user.viewer.layers["Brain mask"]
    assert mask.mode == "paint"
    assert mask.data.sum() == unedited.voxel_counts.sum()
    assert user.run().inputs.brain is unedited.inputs.brain  # Unpainted, it changes nothing.
    mask.data[:, :, :12] = 0
    assert user.run().voxel_counts.sum() == mask.data.sum() < unedited.voxel_counts.sum()
    assert np.array_equal(user.current.layer.data > 0, mask.data > 0)

    user.click("Copy methods text")
    assert "mask was edited by hand" in user.clipboard

    # As napari's button creates it: with the scan's transform, but without metadata.
    hole = np.zeros_like(mask.data)
    hole[20:26, 30:36, 35:41] = 1
    user.viewer.add_labels(
        hole, name="hole", scale=mask.scale, translate=mask.translate, units=mask.units
    )
    user.select_item(user.widget.segment.selectors.exclude, "hole")
    assert user.run().voxel_counts.sum() == mask.data.sum() - 216
    assert not user.current.layer.data[hole > 0].any()

    user.viewer.add_labels(user.head.truth, name="bare")  # In the file's order, and so misplaced.
    user.select_item(user.widget.segment.selectors.mask, "bare")
    user.click(user.widget.segment.run_button)
    assert "no geometry to align by" in user.message


def test_inputs_are_selected_by_name_within_one_subject(user, head, tmp_path):
    user.disable_atlas()
    selectors = user.widget.segment.selectors

    def get_selected_names():
        return [
            c.native.currentText() for c in (*list(selectors.scans.values())[:5], selectors.mask)
        ]

    user.open("t1", "t2", "mask")
    assert get_selected_names() == ["t1", "t2", "—", "—", "—", "mask"]
    user.viewer.layers["t2"].name = "second"
    user.viewer.layers.remove("t1")
    assert get_selected_names() == ["—", "second", "—", "—", "—", "mask"]

    others = [tmp_path / name for name in ("sub-2_T2_FLAIR.nii.gz", "sub-2_T2w.nii.gz")]
    for path in others:
        path.write_bytes(head.files["t2"].read_bytes())
    user.open(*others)
    assert get_selected_names() == ["—", "sub-2_T2w", "—", "sub-2_T2_FLAIR", "—", "Find the brain"]
    user.run()
    user.open("t1")  # It has no subject in its name, and takes a role that is free.
    user.run()
    assert (
        user.current.result.channels == ("t1", "t2", "flair") and user.layer_names[-1] == "Classes"
    )


def test_saved_result_reopens_and_overwrite_needs_confirmation(user, tmp_path):
    user.open("t1", "mask")
    user.widget.segment.settings["seed"].value = 7
    result, export = user.run(), user.widget.export
    table = user.get_column("mL")
    user.click(export.save_options["slicer"])
    user.click(export.save_options["fast_names"])
    user.mock_directory_dialog(tmp_path)
    user.click(user.widget.segment.save_button)
    assert np.array_equal(nib.load(tmp_path / "t1_seg.nii.gz").get_fdata(), result.labels)
    segments = slicerio.read_segmentation(str(tmp_path / "t1.seg.nrrd"))["segments"]
    assert [segment["name"] for segment in segments] == ["CSF", "GM", "WM"]

    user.current.layer.data[30, 30:33, 30] = 0  # This emits no event.
    for is_confirmed, edits in ((False, []), (True, ["painted"])):
        user.mock_confirmation(is_confirmed)
        user.click("Save result…")
        assert json.loads((tmp_path / "t1_dseg.json").read_text())["edits"] == edits
    assert load(tmp_path).voxel_counts.sum() == result.voxel_counts.sum() - 3

    user.viewer.layers.clear()
    user.click("Restore defaults")
    assert user.widget.footer.table.rowCount() == 0
    user.open(tmp_path / "t1_dseg.nii.gz")
    assert user.get_column("Class") == ["CSF", "GM", "WM"]
    assert list(map(float, user.get_column("mL"))) == pytest.approx(
        list(map(float, table)), abs=0.2
    )
    assert user.widget.segment.settings["seed"].value == 7
    assert user.current.layer.get_color(1) == pytest.approx(
        np.array([0x56, 0xB4, 0xE9, 255]) / 255, abs=0.01
    )


def test_table_command_and_methods_are_exported(user, tmp_path, monkeypatch):
    from napari_tsem.cli import app

    result = user.run("t1", "mask")
    user.click("Copy table")
    user.mock_save_dialog(tmp_path / "table.tsv")
    user.click("Save table…")
    classes, regions = user.clipboard.split("\n\n")
    assert classes + "\n" == (tmp_path / "table.tsv").read_text() and "Left thalamus" in regions
    assert user.clipboard.splitlines()[2].startswith(f"2\tGM\t{result.volumes_ml[1]:.7g}\t")
    user.click("Copy methods text")
    assert user.clipboard.count("(Fwu and Djurić, 1997)") == 1

    user.click("Copy command line")
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, shlex.split(user.clipboard)[1:]).exit_code == 0
    assert np.array_equal(load("out").labels, result.labels)

    user.open("t2")
    user.select_item(user.widget.segment.selectors.scans["t2"], "—")
    user.select_item(user.widget.segment.selectors.scans["other2"], "t2")
    user.run()
    user.click("Copy command line")
    assert user.clipboard.count("--other") == 1 and "Fill in" not in user.message


def test_view_command_opens_files(user, head):
    assert open_widget(user.viewer, [head.files["t1"], head.files["truth"]]) is user.widget
    user.wait()
    assert user.layer_names == ["t1", "truth"]
    assert isinstance(user.viewer.layers["truth"], Labels)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems keep these files elsewhere.")
def test_view_command_redirects_read_only_directories(tmp_path, monkeypatch):
    home, access = tmp_path / "home", os.access
    home.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(os, "access", lambda *args: args != (home, os.W_OK) and access(*args))
    redirect_read_only_home(tmp_path / "scratch")
    assert os.environ["XDG_CACHE_HOME"] == str(tmp_path / "scratch")
    assert os.environ["XDG_CONFIG_HOME"] == str(tmp_path / "config")


@pytest.mark.pixels
def test_segment_tab_fits_small_screen_and_classes_are_rendered(user, tmp_path):
    from matplotlib.image import imread

    user.run("t1", "mask")
    assert user.widget.native.window().height() <= 768
    assert user.widget.tabs.currentWidget().verticalScrollBar().maximum() == 0
    user.current.layer.opacity = 1
    user.mock_save_dialog(tmp_path / "view.png")
    user.click("Save picture…")
    pixels = np.rint(255 * imread(tmp_path / "view.png")[..., :3])
    for color in user.current.result.colors:
        assert (np.abs(pixels - list(bytes.fromhex(color[1:]))).max(axis=2) < 3).mean() > 0.01


@pytest.mark.pixels
@pytest.mark.parametrize("is_tiled", [False, True])
def test_saved_picture_does_not_depend_on_the_face(user, tmp_path, is_tiled):
    user.run("t1", "mask")
    user.viewer.dims.order = (2, 0, 1)
    user.widget.views.set_enabled(is_tiled)
    scan = user.viewer.layers["t1"]
    face = np.s_[-scan.data.shape[0] // 4 :, : scan.data.shape[1] // 4]
    pictures = []
    for name in ("layout.png", "before.png", "after.png"):
        user.wait()
        user.mock_save_dialog(tmp_path / name)
        user.click("Save picture…")
        pictures.append((tmp_path / name).read_bytes())
        assert scan.data[face].max() > 40  # The layer's face is restored.
        scan.data = np.array(scan.data)
        scan.data[face] *= 0.8
    assert pictures[1] == pictures[2]
