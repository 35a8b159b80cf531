import nibabel as nib
import numpy as np
import pytest

from napari_tsem import InputError, Settings, segment
from napari_tsem.cohort.review import Review
from napari_tsem.steering import merge

pytestmark = pytest.mark.usefixtures("in_process_without_pictures")


def test_decisions_are_tabulated_and_persist(study):
    for subject in "12":
        study.add_scan(subject)
    study.add_scan("3").write_bytes(b"")
    study.run()
    review = Review.open(study.output)
    assert [entry.name for entry in review.entries] == ["sub-3", "sub-1", "sub-2"]
    with pytest.raises(InputError, match="no result"):
        review.accept("sub-3")
    review.accept("sub-1")
    review.reject("sub-2")
    review.reject("sub-3")
    assert [entry.review for entry in review.entries] == ["rejected", "accepted", "rejected"]
    assert "<td>accepted</td>" in (study.output / "index.html").read_text()
    study.run()
    assert [row["review"] for row in study.read_table().values()] == [
        "accepted",
        "rejected",
        "rejected",
    ]
    assert study.read_table()["sub-2"]["gm_ml"] == "n/a"

    study.run(Settings(smoothing=0.5))  # The accepted labels are replaced.
    assert [row["review"] for row in study.read_table().values()] == ["n/a", "rejected", "rejected"]
    assert review.reset("sub-2").volumes == review["sub-1"].volumes != {}


@pytest.mark.parametrize("bias", [True, False])
def test_correction_updates_volumes_and_persists(study, bias):
    scan = study.add_scan("1")
    before = study.run(Settings(bias=bias)).entries[0].volumes
    review = Review.open(study.output, source=study.source)
    assert review.inputs("sub-1") == {"t1": scan}
    result = review.load("sub-1")
    brain_image = nib.load(review["sub-1"].images["t1"]).get_fdata()
    np.testing.assert_array_equal(brain_image != 0, result.mask)

    labels = result.labels.copy()
    labels[:20] = 0
    erased_ml = result.fraction(1)[:20].sum() * 0.064
    after = review.correct("sub-1", labels).volumes
    assert erased_ml > 10 and after["gm_ml"] == pytest.approx(before["gm_ml"] - erased_ml, abs=0.01)
    report = review["sub-1"].report.read_text()
    assert "Edited by hand" in report and f"{after['gm_ml']:.1f}" in report

    assert study.run(Settings(bias=bias)).task_count == 0
    assert study.read_table()["sub-1"]["doubts"] == "n/a"
    assert study.run(Settings(method="dem")).task_count == 0
    row = study.read_table()["sub-1"]
    assert row["review"] == "corrected" and float(row["gm_ml"]) == pytest.approx(after["gm_ml"])
    assert "correction was kept" in row["doubts"]
    np.testing.assert_array_equal(Review.open(study.output).load("sub-1").labels, labels)


def test_correction_accepts_result_only_on_same_grid(study):
    scan, other = study.add_scan("1"), study.add_scan("2", scale=1.1)
    study.run(participants=["1"])
    review = Review.open(study.output)
    with pytest.raises(InputError, match="not on the grid"):
        review.correct("sub-1", segment(t1=other))
    refitted = segment(t1=scan, method="dem")
    assert review.correct("sub-1", refitted).volumes["wm_ml"] == pytest.approx(
        refitted.volumes_ml[2]
    )
    assert review["sub-1"].review == "corrected"
    assert "csf_ml" not in review.correct("sub-1", merge(refitted, 1, 2)).volumes


def test_source_is_inferred_from_derivatives_directory(study):
    scan, study.output = study.add_scan("1"), study.source / "derivatives/tsem"
    study.run()
    study.add_scan("1", "t2")  # It is not an input of the result.
    assert Review.open(study.output).inputs("sub-1") == {"t1": scan.resolve()}


def test_open_rejects_other_directories(tmp_path):
    with pytest.raises(InputError, match="not the output of tsem batch"):
        Review.open(tmp_path)
    (tmp_path / "dataset_description.json").write_text('{"Authors": ["A",]}')
    with pytest.raises(InputError, match="not valid JSON"):
        Review.open(tmp_path)
