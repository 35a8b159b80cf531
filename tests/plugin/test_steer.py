"""Editing a result, and undo."""

import gc
import weakref

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QInputDialog


def test_classes_are_merged_renamed_recoloured_and_undone(user):
    first, steer = user.run("t1", "mask"), user.widget.steer
    user.click(steer.tools["Merge"])
    user.click_row(1)
    user.click_row(2)
    assert user.get_column("Class") == ["CSF", "GM + WM"]
    assert float(user.get_column("mL")[1]) == pytest.approx(first.volumes_ml[1:].sum(), abs=0.06)

    user.mock_dialog(QInputDialog, "getText", ("=<b>brain", True))
    user.click(steer.tools["Rename"])
    user.click_row(1)
    assert user.get_column("Class")[1] == "=<b>brain"
    user.qtbot.keyClick(user.widget.footer.table, "c", Qt.KeyboardModifier.ControlModifier)
    assert "\t'=<b>brain\t" in user.clipboard

    user.mock_dialog(QColorDialog, "getColor", QColor("#ff0000"))
    user.click(steer.tools["Colour"])
    user.click_row(0)
    assert user.current.layer.get_color(1).tolist() == [1, 0, 0, 1]

    for _ in range(3):
        user.click(steer.undo_button)
    assert user.current.result is first and not steer.undo_button.enabled
    assert np.array_equal(user.current.display.frame.to_file(user.current.layer.data), first.labels)


def test_painting_updates_table_and_persists_after_rerun(user):
    first = user.run("t1", "mask")
    layer, table = user.current.layer, user.get_column("mL")
    layer.paint(user.find_deepest_voxel(layer, 3), 1)
    user.wait()
    assert user.current.result.voxel_counts[0] == (layer.data == 1).sum() > first.voxel_counts[0]
    assert float(user.get_column("mL")[0]) > float(table[0])
    layer.undo()
    user.wait()
    assert np.array_equal(user.current.result.voxel_counts, first.voxel_counts)
    assert user.get_column("mL") == table

    layer.paint(user.find_deepest_voxel(layer, 3), 9)  # No such class, so no table can be right.
    user.wait()
    assert "Paint with 1 to 3" in user.message and user.widget.footer.table.isHidden()
    user.click(user.widget.steer.undo_button)
    assert layer.data.max() == 3 and not user.widget.footer.table.isHidden()

    layer.paint(user.find_deepest_voxel(layer, 3), 1)
    painted = layer.data.copy()
    user.wait()
    user.click(user.widget.steer.tools["Merge"])
    user.click_row(0)
    user.click_row(1)
    user.press_undo()  # The merge, and not the stroke that napari knew before it.
    assert np.array_equal(layer.data, painted)
    user.run()
    assert user.layer_names == ["t1", "mask", "Classes (edited)", "Classes", "Regions"]
    assert np.array_equal(layer.data, painted)
    assert user.get_column("mL") == table


def test_old_results_are_released(user):
    first = weakref.ref(user.run("t1", "mask"))
    user.click(user.widget.view.checkboxes["Uncertainty"])
    user.run()
    assert first() is user.current.previous
    stage = weakref.ref(first().stages[0])
    gc.disable()  # Memory must not wait for a full collection, which is rare.
    try:
        user.run()
        assert (first(), stage()) == (None, None)
    finally:
        gc.enable()
    assert user.layer_names == ["t1", "mask", "Classes", "Regions", "Uncertainty"]


@pytest.mark.pixels
def test_mouse_probes_splits_paints_and_adds_strokes(user):
    first, steer = user.run("t1", "mask"), user.widget.steer
    layer, scan = user.current.layer, user.viewer.layers["t1"]
    white, grey = user.find_deepest_voxel(layer, 3), user.find_deepest_voxel(layer, 2)
    user.select_tab("Steer")
    user.move_mouse(layer, white)
    tissue, intensity = user.widget.footer.probe.label.value.splitlines()
    assert "white matter: " in tissue and tissue.endswith("% WM")
    assert float(intensity.removeprefix("T1")) == pytest.approx(scan.data[white], abs=0.5)

    user.click(steer.tools["Split"])
    user.click_voxel(layer, grey)
    assert user.get_column("Class") == ["CSF", "GM a", "WM", "GM b"]
    user.click(steer.paint_button)
    states = [user.current.result]
    for index in (white, grey):
        user.click_voxel(layer, index)
        states.append(user.current.result)
    assert states[2].voxel_counts[0] > states[1].voxel_counts[0] > states[0].voxel_counts[0]
    for expected in (states[1], states[0], first):  # Stroke by stroke, and then the split.
        user.press_undo()
        assert np.array_equal(user.current.display.frame.to_file(layer.data), expected.labels)
        assert np.array_equal(user.current.result.labels, expected.labels)
    assert user.current.result is first and not user.current.layers.unsaved_edits

    user.click(steer.strokes_button)
    user.click(steer.refit_button)
    assert "no strokes" in user.message
    strokes = user.viewer.layers["Strokes"]
    user.click_voxel(strokes, grey)
    user.select_item(steer.stroke_class, "CSF")
    user.click_voxel(strokes, white)
    user.click(steer.refit_button)
    assert (layer.data[grey], layer.data[white]) == (4, 1)
    assert np.array_equal(layer.data[strokes.data > 0], strokes.data[strokes.data > 0])


def test_undoing_merge_releases_strokes(user):
    user.run("t1", "mask")
    steer = user.widget.steer
    user.click(steer.tools["Merge"])
    user.click_row(0)
    user.click_row(1)
    user.click(steer.strokes_button)
    strokes = user.viewer.layers["Strokes"]
    strokes.paint(user.find_deepest_voxel(user.current.layer, 2), 3)
    user.click(steer.refit_button)
    assert len(user.get_column("Class")) == 3
    user.click(steer.undo_button)
    assert "Strokes" in user.layer_names
    user.click(steer.undo_button)
    assert user.get_column("Class") == ["CSF", "GM", "WM"] and "Strokes" not in user.layer_names
