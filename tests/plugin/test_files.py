"""Geometry: a scan is displayed upright, and a saved layer has the scan's affine."""

import shutil
from functools import partial
from importlib.resources import files
from itertools import permutations, product
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import spheres
from napari.layers import Layer
from napari.layers._source import layer_source
from npe2 import PluginManager, PluginManifest
from pydicom.data import get_testdata_file
from qtpy.QtCore import QDir
from qtpy.QtWidgets import QFileDialog, QInputDialog

from napari_tsem import InputError, segment
from napari_tsem.plugin.canvas.overlay import get_orientation_letters
from napari_tsem.plugin.layers.conversion import infer_frame
from napari_tsem.plugin.layers.metadata import Snapshot, get_info, parse_roles
from napari_tsem.plugin.reader import get_reader, read_layers
from napari_tsem.plugin.writer import write_layers


def test_installed_manifest_matches_source():
    installed = files("napari_tsem_manifest") / "napari.yaml"
    assert installed.read_text() == (Path(__file__).parents[2] / "napari.yaml").read_text()


def test_all_orientations_display_identically_and_round_trip(tmp_path):
    volume = np.arange(60, dtype=np.float32).reshape(3, 4, 5)  # Grows to the right, front and top.
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1), [5, -7, 9])
    ras = nib.Nifti1Image(volume, tilt @ np.diag([1, 2, 3, 1]))
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        image = ras.as_reoriented(np.column_stack([axes, signs]))
        image.header["descrip"] = b"a name"
        nib.save(image, tmp_path / "in.nii")
        (spec,) = read_layers(tmp_path / "in.nii")
        assert np.array_equal(spec.data, volume.T[::-1, ::-1, ::-1])
        assert spec.options["scale"] == pytest.approx([3, 2, 1])
        frame, stored = spec.options["metadata"]["tsem"].frame, image.get_fdata()
        assert stored[tuple(frame.to_file_index(np.array([1, 3, 0])))] == spec.data[1, 3, 0]
        axis = frame.to_file_axis(0)
        assert stored.take(frame.convert_slice_index(axis, 1), axis).sum() == spec.data[1].sum()

        write_layers(str(tmp_path / "out.nii"), [spec])
        saved = nib.load(tmp_path / "out.nii", mmap=False)
        assert np.array_equal(saved.get_fdata(), stored)
        assert np.array_equal(saved.affine, nib.load(tmp_path / "in.nii").affine)
        assert saved.header["descrip"] == b""


def test_public_orientation_files_display_identically(data):
    first, *rest = (
        read_layers(path)[0] for path in sorted((data / "formats/orientations").glob("*.gz"))
    )
    assert len(rest) == 7
    for spec in rest:
        assert np.array_equal(spec.data, first.data)


def test_orientation_letters_track_view_and_are_hidden_for_array(user, head):
    viewer = user.viewer
    viewer.open(head.files["t1"], plugin="napari-tsem")
    assert get_orientation_letters(viewer) == "RLAP"
    viewer.dims.order = (2, 0, 1)
    assert get_orientation_letters(viewer) == "APSI"
    viewer.scene.camera.orientation2d = ("down", "left")
    user.wait()
    assert user.widget.views.overlay.letters == "PASI"
    viewer.add_image(np.ones((5, 5, 5)), units=("mm",) * 3)
    user.wait()
    assert user.widget.views.overlay.letters == ""


def test_new_labels_layer_is_saved_on_scan_grid(user, head, tmp_path):
    user.open("t1")
    scan = user.viewer.layers["t1"]
    transform = {"scale": scan.scale, "translate": scan.translate, "units": scan.units}
    layer = user.viewer.add_labels((scan.data > 100).astype(int), **transform)
    layer.save(str(tmp_path / "drawn.nii.gz"), plugin="napari-tsem")
    saved, source = nib.load(tmp_path / "drawn.nii.gz"), nib.load(head.files["t1"])
    assert np.array_equal(saved.get_fdata(), source.get_fdata() > 100)
    assert np.array_equal(saved.affine, source.affine)

    assert layer.save(str(tmp_path / "plain"))[0].endswith(".tif")
    off_grid = user.viewer.add_labels(np.ones((3, 3, 3), int), units=scan.units)
    with pytest.raises(OSError, match="not on the grid of any open scan"):
        off_grid.save(str(tmp_path / "stray.nii.gz"))

    user.viewer.layers.clear()
    user.open("truth")
    user.viewer.layers[0].save(str(tmp_path / "a.seg.nrrd"), plugin="napari-tsem")
    (reloaded,) = read_layers(tmp_path / "a.seg.nrrd")
    assert np.array_equal(reloaded.data, user.viewer.layers[0].data)
    assert list(reloaded.options["features"]["class"]) == ["none", "Class 1", "Class 2", "Class 3"]


def test_other_readers_layers_and_plain_arrays_are_segmented(user, head):
    user.disable_atlas()
    stored, viewer = nib.load(head.files["t1"]).get_fdata(), user.viewer
    expected = head.segment("t1", anatomy=False)
    with layer_source(path=str(head.files["t1"]), reader_plugin="another"):
        viewer.add_image(stored.T[::-1], name="T1", scale=(-1, 1, 1))  # Its geometry is wrong.
    assert user.run().volumes_ml == pytest.approx(expected.volumes_ml)
    assert np.array_equal(user.current.layer.data, expected.labels.T[::-1])
    assert tuple(user.current.layer.scale) == (-1, 1, 1)

    viewer.layers.clear()
    array = viewer.add_image(stored * (head.truth > 0), name="array")
    assert user.run().volumes_ml is None
    assert sum(map(int, user.get_column("Voxels"))) == pytest.approx(
        (head.truth > 0).sum(), rel=0.01
    )
    array.scale = (3, 3, 3)
    assert user.run().volumes_ml.sum() == pytest.approx((head.truth > 0).sum() * 0.027, rel=0.01)
    assert "assumed to be 3 × 3 × 3 mm" in user.widget.footer.notices.toPlainText()
    assert user.layer_names == ["array", "Classes"]

    viewer.layers.clear()
    rgb_image = np.random.default_rng(0).normal(60, 5, (40, 50, 3))
    rgb_image[:, 25:, 2] += 100
    viewer.add_image(rgb_image.astype(np.uint8), rgb=True)
    user.select_item(user.widget.segment.selectors.mask, "None: every voxel")
    user.widget.segment.settings["classes"].value = 2
    assert sorted(user.run().means[:, 2]) == pytest.approx([60, 160], abs=3)
    assert user.current.layer.data.shape == (40, 50)


def test_rescaled_layer_is_rejected(head):
    layer = Layer.create(*read_layers(head.files["t1"])[0])
    assert infer_frame(Snapshot.from_layer(layer)).grid is get_info(layer).frame.grid
    layer.scale = (1, 1, 1)
    with pytest.raises(InputError, match="rescaled"):
        infer_frame(Snapshot.from_layer(layer))


def test_series_is_selected_from_dicom_directory(user, tmp_path):
    assert get_reader(str(tmp_path)) is None
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for (number, title), n in product([(1, "t1_mprage"), (2, "t2_tse")], range(4)):
        image = sitk.GetImageFromArray(np.full((6, 8), 100 * number + n, np.int16))
        tags = {"0008|0060": "MR", "0020|000d": "1.2.3", "0020|000e": f"1.2.3.{number}"}
        tags |= {"0020|0011": str(number), "0008|103e": title, "0020|0032": f"0\\0\\{2 * n}"}
        for key, value in (tags | {"0020|0037": "1\\0\\0\\0\\1\\0"}).items():
            image.SetMetaData(key, value)
        writer.SetFileName(str(tmp_path / f"{number}{n}.dcm"))
        writer.Execute(image)
    assert get_reader(str(tmp_path)) is not None
    user.monkeypatch.setattr(QInputDialog, "getItem", lambda *args, **_: (args[3][1], True))
    user.open_directory(tmp_path)
    layer = user.widget.segment.selectors.scans["t2"].value
    assert layer.data[:, 0, 0].tolist() == [203, 202, 201, 200]
    assert layer.scale[0] == 2

    for n, suffix in enumerate((".IMA", "", ".IMA", "")):
        (tmp_path / f"1{n}.dcm").rename(tmp_path / f"IM000{n}{suffix}")
    files = sorted(tmp_path.glob("IM*"))
    for open_files in (lambda: user.viewer.open(files, plugin=None), lambda: user.drop(*files)):
        user.viewer.layers.clear()
        open_files()
        assert [layer.data.shape for layer in user.viewer.layers] == [(4, 6, 8)]


def test_reader_ignores_unsupported_paths(tmp_path):
    manager = PluginManager.instance()
    manager.discover()

    def is_claimed(path):
        return "napari-tsem" in {r.plugin_name for r in manager.iter_compatible_readers(str(path))}

    assert all(map(is_claimed, ("IM1", "I0000012", "MR.1.3.12.2", "a.IMA", "a.nii.gz")))
    assert not any(map(is_claimed, (tmp_path, "slice01.tif", "a.h5", "a.mp4", "b.nd2")))


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("sub-01_T1w", "t1"),
        ("t2_flair", "flair"),
        ("T1_brainmask", "mask"),
        ("sub-01_PDw [1]", "pd"),
        ("updated", None),
        ("T2star", None),
        ("visit12", None),
    ],
)
def test_role_is_parsed_from_name(name, role):
    assert next(iter(parse_roles(name)), None) == role


@pytest.mark.parametrize("name", ["a.hdr", "a.nrrd"])
def test_slicer_file_of_unoriented_result_reopens_aligned(tmp_path, name):
    image = sitk.GetImageFromArray(spheres.simulate_scan()[4:, 2:, :-3].T)
    image.SetOrigin([5, 6, 7])
    image.SetMetaData("NRRD_space", "scanner-xyz")
    sitk.WriteImage(image, tmp_path / "a.nrrd")
    nib.AnalyzeImage(sitk.GetArrayFromImage(image).T, np.eye(4)).to_filename(tmp_path / "a.hdr")
    segment(tmp_path / name, anatomy=False).save(tmp_path / "out", slicer=True)
    (expected,), (actual,) = (
        read_layers(tmp_path / "out/a_dseg.json"),
        read_layers(tmp_path / "out/a.seg.nrrd"),
    )
    np.testing.assert_array_equal(actual.data, expected.data)


DICOM_NAMES = ["1", "3C1F00AB", "IMAGE", "9f86d081884c7d659a2feaa0c55ad0af", "1.img", "dicom"]


@pytest.mark.parametrize("name", DICOM_NAMES)
def test_manifest_matches_dicom_name(name):
    manager = PluginManager()
    manager.register(PluginManifest.from_file(Path(__file__).parents[2] / "napari.yaml"))
    assert list(manager.iter_compatible_readers(f"/study.1/{name}"))
    for other_name in ("slice01.tif", "a.h5", "a.mp4", "b.nd2", "long_file_name.png"):
        assert not list(manager.iter_compatible_readers(other_name))


def test_dicom_with_any_name_opens_from_dialog_and_drop(user, tmp_path):
    def select_visible_file(parent, title, directory, name_filters):
        default_patterns = name_filters.split(";;")[0].partition("(")[2].rstrip(")")
        return [str(path)] * QDir.match(default_patterns, path.name), ""

    user.monkeypatch.setattr(QFileDialog, "getOpenFileNames", select_visible_file)
    for index, name in enumerate(DICOM_NAMES):
        path = tmp_path / str(index) / name
        path.parent.mkdir()
        shutil.copy(get_testdata_file("MR_small.dcm", download=False), path)
        assert get_reader(str(path)) is not None
        for open_file in (
            partial(user.click, user.widget.segment.open_button),
            partial(user.drop, path),
        ):
            user.viewer.layers.clear()
            open_file()
            assert [get_info(layer).dicom_files for layer in user.viewer.layers] == [{path}]
