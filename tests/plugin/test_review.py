import csv
import shutil
from itertools import product

import nibabel as nib
import numpy as np
import pytest

from napari_tsem import load
from napari_tsem.plugin.launch import open_widget


def read_volumes(out):
    with (out / "volumes.tsv").open(encoding="utf-8") as file:
        return {row["scan"]: row for row in csv.DictReader(file, delimiter="\t")}


def test_review_decisions_update_batch_table(user, head, batch, tmp_path):
    files = ("a", "b", "z")
    out, review = shutil.copytree(batch / "out", tmp_path / "out"), user.widget.review
    before = read_volumes(out)

    user.open_directory(out)
    assert review.scans.native.currentText() == "1 of 3: sub-z (failed)"
    assert review.warnings.toPlainText() == before["sub-z"]["cause"] != ""
    assert user.current.result is None and not review.accept_button.enabled
    user.click(review.reject_button)
    assert review.scan_id == "sub-a"
    assert user.get_column("mL")[1] == f"{float(before['sub-a']['gm_ml']):.1f}"

    layer = user.current.layer
    layer.paint([size // 2 for size in layer.data.shape], 1)
    user.click(review.accept_button)
    assert "You have changed this scan" in user.message
    assert user.questions == []
    user.click(review.next_button)
    assert review.scan_id == "sub-a"
    assert "Classes: painted" in user.questions.pop()
    user.mock_directory_dialog(tmp_path / "copy")
    user.click(user.widget.segment.save_button)  # A copy elsewhere corrects nothing in the batch.
    user.click(review.accept_button)
    assert "You have changed this scan" in user.message
    user.click(review.correct_button)
    corrected = user.current.result.volumes_ml[0]
    user.click(review.next_button)
    user.click(review.accept_button)

    after = read_volumes(out)
    assert [after[f"sub-{name}"]["review"] for name in files] == [
        "corrected",
        "accepted",
        "rejected",
    ]
    assert float(after["sub-a"]["csf_ml"]) == pytest.approx(corrected, abs=0.05)
    assert corrected > float(before["sub-a"]["csf_ml"]) + 0.5
    assert (
        user.layer_names == ["sub-b T1", "Brain mask", "Classes", "Regions"]
        and user.questions == []
    )

    user.click(review.back_button, wait=False)
    user.current.layer.paint([size // 2 for size in user.current.layer.data.shape], 1)
    user.wait()  # That was painted while the next scan was being read.
    assert review.scan_id == "sub-b" and "Classes: painted" in user.questions.pop()

    user.select_item(user.widget.segment.selectors.scans["t1"], "—")
    user.run("t2", "mask")  # Another scan's result is no correction of this one.
    assert not review.correct_button.enabled


def test_view_command_accepts_batch_source(user, batch, tmp_path):
    (tmp_path / "other.csv").write_text("subject,t1\nq,q.nii\n")
    open_widget(user.viewer, [batch / "out"], tmp_path / "other.csv")
    user.wait()
    assert "holds none of this batch's scans" in user.message
    open_widget(user.viewer, [batch / "out"], batch / "list.csv")
    user.wait()
    user.click(user.widget.review.next_button)
    assert user.current.display.paths == {"t1": str(batch / "a.nii")}


def test_review_displays_source_scans_on_different_grids(user, head, batch):
    review, viewer = user.widget.review, user.viewer
    user.open_directory(batch / "out")
    user.click(review.next_button)
    assert "without its skull" in review.warnings.toPlainText()
    user.mock_open_dialog(batch / "list.csv")
    review.source_button.native.menu().actions()[0].trigger()
    user.wait()

    def move_cursor_to_corners(*_):
        for corner in product(*viewer.layers.extent.world.T):
            viewer.cursor.position = corner

    user.current.changed.connect(move_cursor_to_corners)  # Before the data probe has been updated.
    viewer.layers.events.connect(lambda event: event.type == "data" and move_cursor_to_corners())
    for step, name in ((None, "a"), (review.next_button, "b"), (review.back_button, "a")):
        if step:
            user.click(step)
        scan, frame = viewer.layers[f"sub-{name} T1"], user.current.display.frame
        assert np.array_equal(frame.to_file(scan.data), nib.load(batch / f"{name}.nii").dataobj)
        assert np.array_equal(scan.extent.world, user.current.layer.extent.world)
        saved = load(batch / f"out/sub-{name}/anat")
        assert np.array_equal(frame.to_file(user.current.layer.data), saved.labels)
        assert scan.visible and user.current.layer.visible and user.questions == []
