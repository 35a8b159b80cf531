"""Restoring a saved result, and switching between subjects."""

import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from napari_tsem import load, segment, steering
from napari_tsem.core.progress import finish


def split_class(user, row):
    user.click(user.widget.steer.tools["Split"])
    user.click_row(row)


def test_saved_result_restores_nearby_scans_and_is_editable(user, head, tmp_path):
    shutil.copy(head.files["t1"], tmp_path)
    fitted, strokes = head.segment("t1", "mask"), np.zeros_like(head.truth)
    strokes[ndimage.binary_erosion(head.truth == 3, iterations=3)] = 3
    saved = finish(steering.teach(fitted, strokes))
    saved.save(tmp_path / "out")
    user.open_directory(tmp_path / "out")
    assert not user.prompt and not user.session.subject.describe_unsaved()
    assert [x.name for x in user.viewer.layers if x.visible] == ["t1", "t1 classes", "Strokes"]
    assert np.array_equal(user.current.result.scan(), fitted.scan())
    restored = user.viewer.layers["Strokes"].data
    assert np.array_equal(user.current.display.frame.to_file(restored), strokes)

    user.click(user.widget.steer.refit_button)
    assert (user.current.result.labels == saved.labels)[saved.mask].mean() > 0.99
    split_class(user, 1)
    assert user.get_column("Class") == ["CSF", "GM a", "WM", "GM b"]
    user.select_tab("Compare")
    user.widget.compare.sources[1].value = ""
    user.click(user.widget.compare.run_button)
    assert len(user.widget.compare.comparison.panels) == 3


def test_scans_are_found_without_recorded_names(user, head, tmp_path):
    t1, t2 = (shutil.copy(head.files[c], tmp_path / f"SURNAME_{c}.nii.gz") for c in ("t1", "t2"))
    shutil.copy(head.files["pd"], tmp_path)
    saved = segment(t1, t2, mask=head.files["mask"])
    saved.save(tmp_path / "out", prefix="sub-01")
    user.open_directory(tmp_path / "out")
    assert not user.prompt and user.current.result.files["t2"] == "T2"
    assert user.current.display.paths == {"t1": str(t1), "t2": str(t2)}


@pytest.mark.parametrize("fingerprints", [True, False])
def test_missing_scans_are_requested_and_verified(user, head, tmp_path, fingerprints):
    saved = head.segment("t1", "mask")
    (saved if fingerprints else replace(saved, fingerprints={})).save(tmp_path / "a/b/out")
    shutil.copy(head.files["pd"], tmp_path / "a/b/t1.nii.gz")  # Same name and grid, other data.
    user.open_directory(tmp_path / "a/b/out")
    assert "Not found beside this result: t1.nii.gz" in user.prompt
    scan = user.widget.segment.selectors.scans["t1"].value
    assert scan.visible and np.allclose(
        user.current.display.frame.to_file(scan.data), saved.corrected(), atol=0.1
    )
    result = user.current.result
    user.click(user.widget.segment.mask_button)
    user.click(user.widget.segment.run_button)
    assert user.current.result is result and "Nothing has changed" in user.message
    mask = user.viewer.layers["Brain mask"]
    mask.paint(user.find_deepest_voxel(mask, 1), 0)
    assert user.session.subject.describe_unsaved() == "Brain mask: painted"
    assert not user.widget.segment.is_up_to_date
    split_class(user, 2)
    assert user.get_column("Class") == ["CSF", "GM", "WM a", "WM b"]

    user.mock_open_dialog(head.files["t1"])
    user.click("Find scans…")
    assert not user.prompt and len(user.current.result.names) == 4
    assert np.array_equal(user.current.result.scan(), saved.scan())
    assert set(user.layer_names) == {"t1", "Brain mask", "t1 classes", "Regions"}

    assert not mask.data.all(where=user.current.layer.data > 0)  # Its paint is still there.

    user.viewer.layers.clear()
    user.open_directory(tmp_path / "a/b/out")  # They are asked for only once.
    assert not user.prompt and "t1" in user.layer_names


def test_subject_switch_confirms_only_unsaved_edits(user, head, tmp_path):
    second = tmp_path / "sub-2_T1w.nii"
    nib.save(nib.load(head.files["t1"]).slicer[2:, 3:, :-1], second)
    user.run("t1", "mask")
    user.drop(second)
    assert [layer.name for layer in user.viewer.layers if layer.visible] == ["sub-2_T1w"]
    user.viewer.cursor.position = user.viewer.dims.point
    assert user.widget.footer.table.rowCount() == 0 and not user.widget.footer.probe.label.value
    user.click("Put it away")
    assert user.layer_names == ["sub-2_T1w"] and user.questions == []

    user.run("mask")
    split_class(user, 1)
    user.open("t1")
    user.click("Put it away")
    window = user.widget.native.window()
    assert not window.close() and "Classes" in user.layer_names
    assert len(user.questions) == 2 and all(
        "Classes: split class 2" in text for text in user.questions
    )

    user.click("Keep both")
    user.mock_directory_dialog(tmp_path / "out")
    user.click(user.widget.segment.save_button)
    assert not user.session.subject.describe_unsaved()
    export, undo = user.widget.export, user.widget.steer.undo_button
    assert not export.enabled and not undo.enabled  # The result is inactive.
    user.viewer.layers["Classes"].visible = True
    user.click(undo)
    assert "undid a saved edit" in user.session.subject.describe_unsaved()
    user.run("mask")
    assert (
        user.layer_names[-2:] == ["Classes", "Regions"] and user.widget.footer.table.rowCount() == 3
    )


def test_retained_subject_keeps_labels_and_name(user, head, tmp_path):
    first, second = head.segment("t1", "mask"), tmp_path / "sub-2_T1w.nii"
    first.save(tmp_path / "out")
    nib.save(nib.load(head.files["t1"]).slicer[2:, 3:, :-1], second)
    rater_layers = user.viewer.open(
        shutil.copy(head.files["mask"], tmp_path / "Lesions.nii.gz"), plugin="napari-tsem"
    )
    user.open("t1", tmp_path / "out")
    assert rater_layers[0] in user.viewer.layers  # It only shares its name with a result layer.

    user.open(second, "mask")
    user.click("Keep both")
    user.run()
    assert user.viewer.layers["t1 classes"].data.size == first.labels.size
    assert user.current.layer.name == "Classes" and user.current.previous is None

    user.close_widget()
    names = user.layer_names
    user.open_widget()
    assert user.layer_names == names and user.current.layer.name == "Classes"


def test_scan_is_not_grouped_with_sample(user, head, tmp_path):
    user.viewer.open_sample("napari-tsem", "slice")
    user.open(shutil.copy(head.files["t1"], tmp_path / "patient.nii.gz"))
    assert [layer.name for layer in user.widget.segment.selectors.list_scans()] == ["patient"]
    assert user.widget.segment.settings["classes"].value == 3


def test_format_1_result_and_study_restore_their_scans(user, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directory = shutil.move(tmp_path / "result", tmp_path / "bids/sub-04/anat")
    saved = load(directory)
    user.open_directory(directory)
    assert not user.prompt and set(user.current.display.paths) == {"t1", "t2"}
    assert user.get_column("mL") == [f"{ml:.1f}" for ml in saved.volumes_ml]
    assert np.array_equal(user.current.display.frame.to_file(user.current.layer.data), saved.labels)
    split_class(user, 1)
    assert user.get_column("Class") == ["CSF", "GM a", "WM", "GM b"]

    user.open_directory(tmp_path / "study")
    states = [user.widget.review.scans.native.itemText(n) for n in range(6)]
    assert any("sub-03 (corrected)" in state for state in states)
    assert user.current.display.scan_id == user.widget.review.scan_id
