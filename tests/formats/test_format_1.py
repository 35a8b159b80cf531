"""Results of release 0.1.0 load completely, and its studies resume with their reviews."""

import json
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from outputs import read_column, read_rows, read_voxels, run_batch_command

from napari_tsem import Settings, load
from napari_tsem.cohort.review import Review

REVIEWS = {
    "sub-01": "accepted",
    "sub-02": "rejected",
    "sub-03": "corrected",
    "sub-04_run-02": "accepted",
    "sub-05_echo-1": "accepted",
    "sub-05_echo-2": "n/a",
}
ARCHIVE = "format-1.tar.xz"
pytestmark = pytest.mark.usefixtures("in_process_without_pictures")


def test_result_loads_and_round_trips():
    old, prefix = load("result"), "result/sub-04_run-02"
    old.save("again")
    for result in (old, load("again")):
        assert result.settings == Settings(method="dem", smoothing=0.5, anatomy=False)
        assert result.has_tissues and result.colors[0] == "#123456" and not result.edits
        assert [notice.code for notice in result.notices] == ["aligned"]
        assert result.made_by == "napari-tsem 0.1.0"
        assert result.regions is None and result.grid.is_oriented
        np.testing.assert_array_equal(result.labels, read_voxels(f"{prefix}_dseg.nii.gz"))
        np.testing.assert_array_equal(
            result.fraction(1), read_voxels(f"{prefix}_label-GM_probseg.nii.gz")
        )
        corrected = read_voxels(f"{prefix}_desc-biascorrected_T2w.nii.gz")
        np.testing.assert_array_equal(result.corrected("t2"), corrected)
        for row, saved in zip(
            result.table(), read_rows(f"{prefix}_volumes.tsv", "name").values(), strict=True
        ):
            numbers = {key: float(saved[key]) for key in saved if key != "name"}
            assert {key: row[key] for key in numbers} == pytest.approx(numbers, rel=1e-5)


def test_label_swap_with_equal_counts_is_detected():
    before, path = load("result"), "result/sub-04_run-02_dseg.nii.gz"
    labels = before.labels.copy()
    gm_index, wm_index = (
        np.unravel_index(before.fraction(k).argmax(), labels.shape) for k in (1, 2)
    )
    labels[gm_index], labels[wm_index] = 3, 2
    nib.save(nib.Nifti1Image(labels, before.grid.affine), path)
    assert load("result").fractions[gm_index].tolist() == [0, 0, 1]


def test_study_opens_with_reviews_and_correction():
    review = Review.open("study")
    assert {entry.name: entry.review or "n/a" for entry in review.entries} == REVIEWS
    assert not any("aligned" in text for text in review["sub-04_run-02"].doubts)
    assert not review.load("sub-03").labels[:12].any() and review.load("sub-01").labels[:12].any()
    review.accept("sub-05_echo-2")
    assert run_batch_command() == 0
    assert read_column("review") == REVIEWS | {"sub-05_echo-2": "accepted"}


def test_resume_changes_nothing(capsys):
    before = read_column("gm_ml")
    table = Path("study/sub-01/anat/sub-01_volumes.tsv")
    table.write_text(re.sub(r"\.\d+", "", table.read_text()))  # As a spreadsheet may round it.
    for _ in range(2):
        assert run_batch_command() == 0 and "Already done: 5" in capsys.readouterr().out
        assert read_column("review") == REVIEWS
        after = read_column("gm_ml")
        assert float(after.pop("sub-01")) == pytest.approx(float(before["sub-01"]))
        assert after.items() <= before.items()
    report = Path("study/sub-02/anat/sub-02_report.html").read_text(encoding="utf-8")
    assert report.count("<b>Rejected</b>") == 1


def test_enabling_anatomy_keeps_rejection_and_correction():
    corrected = read_column("gm_ml")["sub-03"]
    run_batch_command("--anatomy", "--participant-label", "01", "02", "03")
    assert read_column("review") == REVIEWS | {"sub-01": "n/a"}
    assert read_column("gm_ml")["sub-03"] == corrected
    assert "was kept" in read_column("doubts")["sub-03"]
    assert load("study/sub-01/anat").settings.anatomy


def test_same_size_edit_before_migration_is_imported():
    path = Path("study/sub-01/anat/sub-01_dseg.nii.gz")
    state_path = path.with_name("sub-01_batch.json")
    labels = read_voxels(path).clip(0, 2)
    nib.save(nib.Nifti1Image(labels, nib.load(path).affine), path)
    content = json.loads(state_path.read_text())
    content["sizes"]["_dseg.nii.gz"] = path.stat().st_size
    state_path.write_text(json.dumps(content))
    run_batch_command()
    assert read_column("review")["sub-01"] == "corrected"
    np.testing.assert_array_equal(load(path).labels, labels)


def test_saved_settings_imply_no_anatomy():
    run_batch_command(
        "--settings",
        "result/sub-04_run-02_dseg.json",
        "--participant-label",
        "01",
        output_directory="new",
    )
    assert load("new/sub-01/anat").settings == Settings(method="dem", smoothing=0.5, anatomy=False)
