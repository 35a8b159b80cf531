"""Regions and lesions, on the sample head."""

from functools import cache

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QSlider

from napari_tsem import load
from napari_tsem.atlas.aseg import CORTEX, LABELS, LESION, OUTER_CSF, THALAMUS
from napari_tsem.plugin.qt.tables import format_ml
from napari_tsem.plugin.sample_data import sample_head

REGIONS = {row.code: row for row in LABELS.rows}
load_sample = cache(sample_head)


@pytest.fixture
def result(user):
    user.widget.segment.opener.add_layers(
        [s for s in load_sample(2.5) if "_t2" not in s[1]["name"] and "_pd" not in s[1]["name"]]
    )
    user.wait()
    return user.run()


def get_vertex_colors(surface):
    return set(map(tuple, np.rint(255 * surface.vertex_colors[:, :3])))


def get_rgb(number):
    return tuple(bytes.fromhex(REGIONS[number].color[1:]))


@pytest.mark.pixels
def test_region_row_moves_crosshair_and_shows_surface(user, result):
    layers, views, table = user.viewer.layers, user.widget.views, user.widget.regions.table
    regions = layers["Regions"]
    assert np.array_equal(user.current.display.frame.to_file(regions.data), result.regions)
    assert f"Intracranial {result.intracranial_ml:.1f} mL" in user.widget.footer.totals.value
    assert user.widget.tabs.currentWidget().verticalScrollBar().maximum() == 0
    user.click(user.widget.footer.views_button)
    deep, cortex = views.surface_view.pane.model.layers
    assert get_rgb(THALAMUS) in get_vertex_colors(deep) and not {
        get_rgb(CORTEX),
        get_rgb(OUTER_CSF),
    } & get_vertex_colors(deep)
    assert cortex.opacity < 0.5

    user.select_tab("Regions")
    assert regions.visible and not user.current.layer.visible
    names, row = user.get_column("Region", table), result.region_table()[8]
    assert (names[8], row["index"]) == ("Left thalamus", THALAMUS)
    assert float(user.get_column("mL", table)[8]) == pytest.approx(row["volume_ml"], abs=0.05)
    user.click_row(8, table)
    index = user.viewer.dims.current_step
    assert regions.data[index] == THALAMUS and get_vertex_colors(deep) == {get_rgb(THALAMUS)}
    corners, expected_ml = (
        deep.vertices[deep.faces],
        (regions.data == THALAMUS).sum() * result.grid.voxel_ml,
    )
    assert abs(np.linalg.det(corners).sum()) / 6000 == pytest.approx(expected_ml, rel=0.1)
    axial = views.slice_panes[0]
    assert (
        axial.overlay.map_to_canvas(user.viewer.dims.point)[0] > axial.canvas.width() / 2
    )  # Left.
    user.move_mouse(regions, index, axial)
    assert user.widget.footer.probe.label.value.startswith("Left thalamus: ")
    views.move_crosshair(np.add(user.viewer.dims.point, 20))
    user.click_row(8, table)
    assert user.viewer.dims.current_step == index

    user.click_row(names.index("Left cerebral cortex, occipital"), table)
    assert regions.data[user.viewer.dims.current_step] == CORTEX
    assert user.viewer.dims.current_step[1] > index[1] + 10  # Well behind the thalamus.
    pane = views.surface_view.pane  # Its crosshair is on that lobe.
    point = QPoint(*map(round, pane.overlay.map_to_canvas(user.viewer.dims.point)))
    cortex.visible = False
    hue = pane.canvas.grabFramebuffer().pixelColor(point).hue()
    assert pane.overlay.has_crosshair and abs(hue - QColor(*get_rgb(CORTEX)).hue()) < 10
    user.select_tab("Segment")
    assert user.current.layer.visible and not regions.visible
    user.click("Copy methods text")
    assert user.clipboard.count("Fonov") == 2 and "lesions" in user.clipboard


def test_lesions_update_with_slider_and_brush_and_are_saved(user, result, tmp_path):
    layer, controls = user.viewer.layers["Lesions"], user.widget.segment.lesions
    to_file, slider = (
        user.current.display.frame.to_file,
        controls.sensitivity.native.findChild(QSlider),
    )
    assert result.lesion_ml > 0 and np.array_equal(to_file(layer.data), result.lesions)
    for key in (Qt.Key.Key_PageUp, Qt.Key.Key_End):
        user.qtbot.keyClick(slider, key)
        user.wait()
    sensitive = user.current.result
    assert sensitive.lesion_ml > result.lesion_ml and np.array_equal(
        to_file(layer.data), sensitive.lesions
    )
    assert (
        f"{sensitive.lesion_count} lesions, {format_ml(sensitive.lesion_ml)} mL"
        in user.widget.footer.totals.value
    )
    user.press_undo()  # Both moves of the slider.
    assert user.current.result is result and controls.sensitivity.value == 50

    user.click(controls.paint_button)
    index = user.find_deepest_voxel(user.current.layer, 2)
    layer.paint(index, 1)
    user.wait()
    assert user.current.result.lesion_count == result.lesion_count + 1
    assert (user.current.layer.data[index], user.viewer.layers["Regions"].data[index]) == (
        3,
        LESION,
    )
    user.press_undo()
    assert user.current.result is result and not layer.data[index]

    layer.paint(index, 1)
    user.mock_directory_dialog(tmp_path)
    user.click(user.widget.segment.save_button)
    assert np.array_equal(load(tmp_path).lesions, to_file(layer.data))
    user.click(user.widget.fit.suggest_button)
    assert "Lesions layer" in user.message and user.widget.segment.settings["classes"].value == 3


def test_painted_lesions_persist_after_edits_and_class_layer_removal(user, result):
    classes, lesions = user.current.layer, user.viewer.layers["Lesions"]
    opacity, grey, white = (
        lesions.opacity,
        user.find_deepest_voxel(classes, 2),
        user.find_deepest_voxel(classes, 3),
    )
    for _ in range(2):
        user.click(user.widget.footer.outlines)
    assert lesions.opacity == opacity

    classes.brush_size = lesions.brush_size = 1
    classes.paint(white, 1)
    user.click("Copy table", wait=False)
    lesions.paint(grey, 1)  # While a worker applies the painting on the classes.
    user.wait()
    assert lesions.data[grey] and (classes.data[white], classes.data[grey]) == (1, 3)
    assert user.current.result.lesion_count == result.lesion_count + 1

    user.viewer.layers.remove(classes)
    user.wait()
    assert "Regions" not in user.layer_names and lesions in user.viewer.layers
    assert user.session.subject.describe_unsaved() == "Lesions (edited): painted"
