"""Results of release 0.2.0 load completely, and its studies resume with their reviews."""

import json
from pathlib import Path

import numpy as np
import pytest
from outputs import read_column, read_rows, read_voxels, run_batch_command

from napari_tsem import InputError, Settings, load, steering
from napari_tsem.cohort.job_state import read_job_state
from napari_tsem.cohort.review import Review

REVIEWS = {"sub-01": "accepted", "sub-02": "rejected", "sub-03": "corrected", "sub-04": "corrected"}
ARCHIVE = "format-2.tar.xz"
pytestmark = pytest.mark.usefixtures("in_process_without_pictures")


def assert_same_table(table, path):
    for row, saved in zip(table, read_rows(path, "name").values(), strict=True):
        numbers = {key: value for key, value in row.items() if isinstance(value, float)}
        assert row["name"] == saved["name"] and "volume_ml" in numbers
        assert numbers == pytest.approx({key: float(saved[key]) for key in numbers}, rel=1e-5)


@pytest.mark.parametrize("directory", ["result", "merged"])
def test_result_loads_and_round_trips(directory):
    prefix = f"{directory}/sub-01"
    load(directory).save("again")
    for result in (load(directory), load("again")):
        assert result.settings == Settings() and result.edits[0] == "taught by strokes"
        assert result.edits[-1] != "painted in another program"
        assert [notice.code for notice in result.notices] == ["aligned"]
        np.testing.assert_array_equal(result.labels, read_voxels(f"{prefix}_dseg.nii.gz"))
        np.testing.assert_array_equal(result.brain, read_voxels(f"{prefix}_desc-brain_mask.nii.gz"))
        np.testing.assert_array_equal(
            result.regions, read_voxels(f"{prefix}_desc-aseg_dseg.nii.gz")
        )
        np.testing.assert_array_equal(
            result.lesions, read_voxels(f"{prefix}_label-lesion_mask.nii.gz")
        )
        assert_same_table(result.table(), f"{prefix}_volumes.tsv")
        assert_same_table(result.region_table(), f"{prefix}_regions.tsv")
        measures = result.intracranial_ml, result.excluded_ml, result.lesion_ml, result.lesion_count
        assert measures == pytest.approx((1535.76, 1.728, 13.824, 12))


def test_uncertainty_raises_even_after_round_trip():
    load("result").save("again")
    for directory in ("result", "again"):
        with pytest.raises(InputError, match="Formats 1 and 2 did not save"):
            load(directory).uncertainty()


def test_strokes_and_lesion_sensitivity_are_restored():
    result = load("result")
    assert np.argwhere(result.strokes == 2).tolist() == [[20, 18, 18], [20, 18, 19], [20, 18, 20]]
    assert steering.with_sensitivity(result, 70).lesion_ml == result.lesion_ml
    assert steering.with_sensitivity(result, 50).lesion_ml == pytest.approx(4.104)


def test_stored_keys_are_unchanged():
    """A release that stores anything under other names needs a new format version."""
    load("merged").save("again")
    old, new = (np.load(f"{directory}/sub-01_state.npz") for directory in ("merged", "again"))
    with old, new:
        np.testing.assert_equal(dict(new), dict(old))
    old, new = (json.loads(Path(f"{f}/sub-01_dseg.json").read_text()) for f in ("merged", "again"))
    # Format 3 moved `sensitivity` from `anatomy` to `lesions`.
    assert new["anatomy"] | new["lesions"] == old["anatomy"] and new.keys() >= old.keys()


def test_job_state_serializes_to_its_stored_form():
    paths = list(Path("study").rglob("*_batch.json"))
    assert len(paths) == len(REVIEWS)
    for path in paths:
        assert json.dumps(read_job_state(path).serialize(), indent=2) + "\n" == path.read_text()


def test_resume_changes_nothing(capsys):
    before = {name: read_rows(f"study/{name}.tsv", "scan") for name in ("volumes", "regions")}
    assert run_batch_command() == 0 and "Already done: 4" in capsys.readouterr().out
    assert read_column("review") == REVIEWS
    for name, table in before.items():
        resumed_table = read_rows(f"study/{name}.tsv", "scan")
        assert resumed_table.keys() == table.keys()
        # A later release may add columns, but must keep every saved cell.
        assert all(row.items() <= resumed_table[scan].items() for scan, row in table.items())
    review = Review.open("study")
    assert not review.load("sub-03").labels[:12].any() and review.load("sub-01").labels[:12].any()
    report = Path("study/sub-02/anat/sub-02_report.html").read_text(encoding="utf-8")
    assert report.count("<b>Rejected</b>") == 1


def test_other_settings_keep_correction_and_edited_mask():
    corrected = read_column("gm_ml")["sub-03"]
    run_batch_command("--no-anatomy", "--participant-label", "03", "04")
    assert read_column("gm_ml")["sub-03"] == corrected and read_column("review") == REVIEWS
    edited = read_voxels("study/sub-04/anat/sub-04_desc-edited_mask.nii.gz")
    result = load("study/sub-04/anat")
    assert not result.settings.anatomy and np.array_equal(result.brain, edited)
