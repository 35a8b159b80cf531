"""The plots, the stages and the slice preview."""

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider


def test_stage_slider_and_class_count_suggestion(user):
    user.viewer.open_sample("napari-tsem", "slice")
    result, fit = user.run(), user.widget.fit
    assert (result.settings.classes, result.mask_kind) == (5, "none")

    user.select_tab("Fit")
    for count in (4, 3, 2, 1):
        user.qtbot.keyClick(fit.stage.native.findChild(QSlider), Qt.Key.Key_Left)
        user.wait()
        assert np.unique(user.viewer.layers["Preview"].data).tolist() == list(range(1, count + 1))
    assert user.current.result is result
    user.widget.segment.settings["classes"].value = 2
    user.click(fit.suggest_button)
    assert user.widget.segment.settings["classes"].value == 5
    assert "Preview" not in user.layer_names and user.current.layer.visible


def test_slice_preview_updates_with_settings(user):
    user.disable_atlas()
    user.open("t1", "mask")
    panel, dims = user.widget.segment, user.viewer.dims
    dims.set_current_step(0, 22)
    user.click(panel.preview.checkbox)
    preview = user.viewer.layers["Preview"]
    assert np.array_equal(preview.data[22] > 0, user.viewer.layers["mask"].data[22] > 0)
    assert preview.data.max() == 3
    user.press(panel.settings["classes"], Qt.Key.Key_Up)
    dims.set_current_step(0, 26)
    user.wait()
    assert np.flatnonzero(preview.data.any(axis=(1, 2))).tolist() == [26]
    assert preview.data.max() == 4
    user.run()
    assert not panel.preview.checkbox.value and user.layer_names == ["t1", "mask", "Classes"]


@pytest.mark.pixels
def test_plots_use_theme_and_export_as_png(user, tmp_path):
    user.run("t1", "t2", "mask")
    fit, renderings = user.widget.fit, set()
    user.select_tab("Fit")
    for title in ("T2 against T1", "T2 histogram", "Split tree", "Convergence"):
        user.select_item(fit.plots, title)
        assert fit.chart.pixels[0, 0, :3].max() < 80 < fit.chart.pixels[..., :3].max()
        renderings.add(fit.chart.pixels.tobytes())
    assert len(renderings) == 4
    user.viewer.theme = "light"
    user.wait()
    assert fit.chart.pixels[0, 0, :3].min() > 200
    user.mock_save_dialog(tmp_path / "plot.png")
    user.click(fit.save_button)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
