"""The layer of abnormal tissue, and the tables of lesions and of abnormal tissue."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_tsem import load, samples
from napari_tsem.pipeline import fit_inputs
from napari_tsem.plugin.canvas.four_up_view import VIEW_3D
from napari_tsem.plugin.session import fitting

NAME = "Abnormal tissue"
DETECTED = np.s_[20:26, 30:36, 28:34]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """The sample's brain, oblique, and in an axis order that is not its own inverse."""
    directory, head = tmp_path_factory.mktemp("scans"), samples.head(3)
    tilt = nib.affines.from_matvec(Rotation.from_euler("x", 12, degrees=True).as_matrix())
    for name in ("t1", "flair"):
        brain = head.scans[name].data * (head.truth.data > 0)
        image = nib.Nifti1Image(brain, tilt @ head.truth.grid.affine)
        nib.save(image.as_reoriented([[1, -1], [2, 1], [0, 1]]), directory / f"{name}.nii")
    return directory


@pytest.fixture
def detected(user, scans, monkeypatch):
    """A quick run without the atlas, in which the detection is replaced by a fixed box."""

    def fit_with_detection(inputs, settings):
        if inputs.abnormal is None:
            abnormal = np.zeros_like(inputs.mask)
            abnormal[DETECTED] = True
            inputs = inputs.with_abnormal(abnormal)
        return fit_inputs(inputs, settings)

    monkeypatch.setattr(fitting, "fit_inputs", fit_with_detection)
    user.disable_atlas()
    return user.run(scans / "t1.nii")


def get_painted_mask(user, layer):
    return user.current.display.frame.to_file(layer.data) > 0


def paint_white_matter(user):
    user.click(user.widget.segment.abnormal.paint_button)
    layer = user.viewer.layers.selection.active
    layer.brush_size = 3
    layer.paint(user.find_deepest_voxel(user.current.layer, 3), 1)
    user.wait()
    return layer


def save_result(user, directory):
    user.mock_directory_dialog(directory)
    user.click(user.widget.segment.save_button)


def test_painting_is_refitted_saved_and_reopened(user, detected, scans):
    controls, layer = user.widget.segment.abnormal, user.viewer.layers[NAME]
    assert np.array_equal(get_painted_mask(user, layer), detected.abnormal) and layer.visible
    assert "Abnormal 5.83 mL" in user.widget.footer.totals.value
    assert not controls.refit_button.enabled
    layer.fill(user.find_deepest_voxel(layer, 1), 0)
    assert paint_white_matter(user) is layer
    expected = get_painted_mask(user, layer).copy()
    save_result(user, directory := scans / "out")
    assert "Refit" in user.questions[0] and not directory.exists()

    user.click(controls.refit_button)
    result = user.current.result
    assert np.array_equal(result.abnormal, expected) and result.labels[DETECTED].any()
    assert user.session.subject.describe_unsaved() == f"{NAME}: painted"
    save_result(user, directory)
    assert not user.session.subject.describe_unsaved()
    assert np.array_equal(load(directory).abnormal, expected)

    user.viewer.layers.clear()
    user.wait()
    user.open_directory(directory)
    assert np.array_equal(get_painted_mask(user, user.viewer.layers[NAME]), expected)
    assert "Excluded" not in user.layer_names
    user.widget.segment.settings["method"].value = "dem"
    assert np.array_equal(user.run().abnormal, expected)


def test_erased_tissue_is_not_detected_again_after_reopening(user, detected, scans):
    layer = user.viewer.layers[NAME]
    layer.n_edit_dimensions = 3
    layer.fill(user.find_deepest_voxel(layer, 1), 0)
    user.click(user.widget.segment.abnormal.refit_button)
    save_result(user, scans / "erased")
    user.viewer.layers.clear()
    user.wait()
    user.open_directory(scans / "erased")
    user.widget.segment.settings["method"].value = "dem"
    assert user.run().abnormal_ml == 0


def test_painting_survives_edits_a_new_widget_and_a_new_detection(user, detected):
    layer = paint_white_matter(user)
    expected = layer.data.copy()
    user.current.layer.paint(user.find_deepest_voxel(layer, 1), 2)
    user.wait()
    assert user.current.result.abnormal_ml < detected.abnormal_ml
    user.close_widget()
    user.open_widget()
    user.wait()
    assert user.widget.segment.selectors.abnormal.value is layer
    assert np.array_equal(layer.data, expected)

    user.disable_atlas()
    user.widget.segment.selectors.abnormal.value = "auto"
    assert np.array_equal(user.run().abnormal, detected.abnormal)
    assert np.array_equal(layer.data, expected) and user.viewer.layers[NAME] is not layer
    assert f"{layer.name}: painted" in user.session.subject.describe_unsaved()


def test_layer_follows_painted_classes_and_undo(user, detected):
    layer = user.viewer.layers[NAME]
    index = user.find_deepest_voxel(layer, 1)
    user.current.layer.paint(index, 2)
    user.wait()
    assert not layer.data[index] and not user.session.subject.has_unfitted_abnormal
    user.press_undo()
    assert np.array_equal(get_painted_mask(user, layer), detected.abnormal)


def test_discarded_painting_does_not_pass_to_the_next_scan_of_a_batch(user, batch):
    user.open_directory(batch / "out")
    review = user.widget.review
    user.click(review.next_button)
    first_id = review.scan_id
    paint_white_matter(user)
    questions = user.mock_confirmation(True)
    user.click(review.next_button)
    assert review.scan_id != first_id and f"{NAME}: painted" in questions[0]
    assert not user.session.subject.has_unfitted_abnormal
    assert user.widget.segment.selectors.abnormal.value == "auto"


@pytest.mark.pixels
def test_rows_move_the_view_in_every_layout(user, scans):
    user.run(scans / "t1.nii", scans / "flair.nii")
    layer, views, dims = paint_white_matter(user), user.widget.views, user.viewer.dims
    user.click(user.widget.segment.abnormal.refit_button)
    result, table = user.current.result, user.widget.regions.findings.table
    assert np.array_equal(result.abnormal, get_painted_mask(user, layer)) and result.abnormal_ml
    user.select_tab("Regions")
    user.click(NAME)
    assert user.get_column("Region", table) == [row["name"] for row in result.abnormal_table()]
    dims.current_step = 0, 0, 0
    user.click_row(0, table)
    assert layer.data[dims.current_step]

    user.click("Lesions")
    components = ndimage.label(user.viewer.layers["Lesions"].data, np.ones((3, 3, 3)))[0]
    rows, visited = result.lesion_table(), set()
    layouts = [lambda: None, lambda: views.set_enabled(True), lambda: views.maximize(1)]
    for index, set_layout in enumerate([*layouts, lambda: views.maximize(VIEW_3D)]):
        set_layout()
        user.wait()
        user.viewer.scene.camera.zoom = 60
        user.click_row(index, table)
        visited.add(label := components[dims.current_step])
        volume_ml = np.count_nonzero(components == label) * result.grid.voxel_ml
        assert volume_ml == pytest.approx(rows[index]["volume_ml"])
        overlay = user.widget.area.panes[0].overlay if user.widget.area.panes else views.overlay
        assert overlay.has_crosshair
        assert overlay.rect().contains(*map(round, overlay.map_to_canvas(dims.point)))
    assert len(visited) == 4

    user.widget.segment.lesions.sensitivity.value = 100
    user.wait()
    assert table.rowCount() == user.current.result.lesion_count
    assert sum(map(float, user.get_column("mL", table))) > result.lesion_ml + 0.01
