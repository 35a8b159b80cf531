"""The four views, and the layers that are drawn on request."""

import nibabel as nib
import numpy as np
import pytest
from napari.utils.notifications import show_error
from nibabel.processing import resample_from_to
from qtpy.QtCore import QPoint

from napari_tsem.plugin.canvas import surfaces


def test_map_layers_match_result_and_update_with_it(user):
    result, checkboxes = user.run("t1", "t2", "mask"), user.widget.view.checkboxes
    to_file, layers = user.current.display.frame.to_file, user.viewer.layers
    for box in checkboxes.values():
        user.click(box)
    expected = {
        "GM fraction": result.fractions[..., 1],
        "Uncertainty": result.uncertainty(),
        "T2 class means": result.mean_image(1),
        "T2 bias field": np.where(result.mask, result.bias_field("t2"), np.nan),
        "T1 corrected": result.corrected(),
    }
    for name, image in expected.items():
        assert np.array_equal(to_file(layers[name].data), image, equal_nan=True), name

    count, index = len(layers), user.find_deepest_voxel(user.current.layer, 3)
    user.current.layer.paint(index, 2)
    user.wait()
    assert layers["GM fraction"].data[index] == 1 and len(layers) == count
    layers.remove("Uncertainty")
    assert not checkboxes["Uncertainty"].value
    user.click(checkboxes["Fractions"])
    assert len(layers) == count - 4


@pytest.mark.pixels
def test_four_views_link_crosshair_and_maximize_for_painting(user):
    first, views, area = user.run("t1", "mask"), user.widget.views, user.widget.area
    user.click(user.widget.footer.views_button)
    (axial, coronal, sagittal), layer = views.slice_panes, user.current.layer
    assert area.panes == [axial, views.surface_view.pane, coronal, sagittal]
    assert np.ptp([(pane.width(), pane.height()) for pane in area.panes], axis=0).max() <= 1
    assert [pane.overlay.letters for pane in views.slice_panes] == ["RLAP", "RLSI", "APSI"]

    show_error("It could not be saved.")  # napari's own pop-up is on the hidden canvas.
    assert user.message == "It could not be saved."

    layer.opacity, target = 1, user.find_deepest_voxel(layer, 3)
    sagittal.model.scene.camera.zoom *= 1.3
    user.click_voxel(layer, target, axial)
    user.click_voxel(layer, target, sagittal)
    assert user.viewer.dims.current_step == target
    for pane in views.slice_panes:
        assert pane.model.dims.current_step == target
        point = QPoint(*map(round, pane.overlay.map_to_canvas(user.viewer.dims.point)))
        assert pane.canvas.grabFramebuffer().pixelColor(point).name() == first.colors[2]
    user.move_mouse(layer, target, coronal)
    assert "white matter: " in user.widget.footer.probe.label.value
    user.click(user.widget.footer.outlines)
    assert sagittal.canvas.grabFramebuffer().pixelColor(point).name() != first.colors[2]

    user.click_twice(coronal.canvas)
    assert not area.panes and views.overlay.letters == "RLSI"
    user.click_twice(area.main.canvas.native)
    assert len(area.panes) == 4
    user.click(user.widget.steer.paint_button)  # A brush enlarges the view that was last in use.
    assert not area.panes and user.viewer.dims.order[0] == 1
    user.click_voxel(layer, target)
    painted = np.argwhere(layer.data != user.current.display.frame.to_layer(first.labels))
    assert set(painted[:, 1]) == {target[1]} and layer.data[target] == 1
    user.click(user.widget.footer.views_button)
    user.press_undo()
    assert user.current.result is first


def test_surface_encloses_class(user):
    result = user.run("t1", "mask")
    user.select_item(user.widget.view.structure, "WM")
    surface = user.widget.views.surface_view.pane.model.layers[0]
    corners = surface.vertices[surface.faces]
    assert abs(np.linalg.det(corners).sum()) / 6000 == pytest.approx(result.volumes_ml[2], rel=0.1)
    inside = np.argwhere(user.current.layer.data == 3)
    for end in (np.min, np.max):
        expected = user.current.layer.data_to_world(end(inside, axis=0))
        assert end(surface.vertices, axis=0) == pytest.approx(expected, abs=8)
    assert user.viewer.dims.ndisplay == 2 and user.layer_names == [
        "t1",
        "mask",
        "Classes",
        "Regions",
    ]


def test_mesh_of_fine_voxels_keeps_size_and_position():
    center, radius, voxel_mm = np.array([20, 24, 28]), 15, 0.4
    positions = np.moveaxis(np.indices((120, 120, 120)), 0, -1) * voxel_mm
    ball = np.linalg.norm(positions - center, axis=-1) < radius
    vertices, _ = surfaces.extract_mesh(ball, np.diag([*[voxel_mm] * 3, 1]), max_samples=1000)
    assert np.linalg.norm(vertices - center, axis=1) == pytest.approx(radius, abs=0.4)


def test_tilted_scan_is_displayed_aligned(user, head, tmp_path):
    user.disable_atlas()
    t2 = nib.load(head.files["t2"])
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1), [0, 0, 0])
    nib.save(resample_from_to(t2, (t2.shape, tilt @ t2.affine), order=1), tmp_path / "t2.nii")
    first = user.run("t1", tmp_path / "t2.nii", "mask")
    layer, labels = user.viewer.layers["t2"], user.current.layer
    assert np.allclose(layer.extent.world, labels.extent.world)
    medians = [np.nanmedian(layer.data[labels.data == label]) for label in (2, 3)]
    assert medians == pytest.approx(first.means[1:, 1], rel=0.1)
    layer.visible = True
    user.click(user.widget.footer.views_button)
    for pane in user.widget.views.slice_panes:
        assert [type(x).__name__ for x in pane.model.layers if x.visible] == [
            "Image",
            "Image",
            "Labels",
        ]
    assert user.run().inputs.brain is first.inputs.brain  # A run takes the scan as it was read.
    layer.data = 2 * layer.data  # Unless the user has replaced its data.
    assert user.run().means[:, 1] == pytest.approx(2 * first.means[:, 1], rel=0.05)
