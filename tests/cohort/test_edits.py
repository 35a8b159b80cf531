"""Edits that other programs make to a study's files are imported or preserved."""

import os
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from napari_tsem import InputError, Settings, load, segment
from napari_tsem.cohort.review import Review
from napari_tsem.result.painting import painted

pytestmark = pytest.mark.usefixtures("in_process_without_pictures")
OTHER_SETTINGS = Settings(smoothing=0.5)


@pytest.fixture
def get_path(study):
    """Runs a study of one scan, and returns a function from a suffix to its path."""
    study.add_scan("1")
    study.run()
    return lambda suffix: study.output / f"sub-1/anat/sub-1_{suffix}"


def edit_image(path, transform):
    """Preserves the file's size and mtime, where possible."""
    image, stat = nib.load(path), path.stat()
    data = transform(np.asarray(image.dataobj).copy())
    nib.save(nib.Nifti1Image(data, image.affine), path)
    path.write_bytes(path.read_bytes().ljust(stat.st_size, b"\0"))
    if os.name == "posix":  # Only there does ctime reveal a change with the same mtime.
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return data


def erase_side(data):
    data[:20] = 0
    return data


def erase_edge(data):
    """Removes too little of a mask for the brain to count as truncated."""
    assert data[:7].any()
    data[:7] = 0
    return data


def read_status(study):
    row = study.read_table()["sub-1"]
    return row["status"], row["review"]


def test_edited_labels_become_correction(study, get_path):
    before, size = load(get_path("dseg.json")), get_path("dseg.nii.gz").stat().st_size
    labels = edit_image(get_path("dseg.nii.gz"), lambda data: data.clip(0, 2))
    assert get_path("dseg.nii.gz").stat().st_size == size
    assert Review.open(study.output)["sub-1"].volumes == {}
    assert study.run(OTHER_SETTINGS).task_count == 0 and read_status(study) == ("ok", "corrected")
    assert float(study.read_table()["sub-1"]["gm_ml"]) == pytest.approx(
        painted(before, labels).volumes_ml[1]
    )

    labels = edit_image(get_path("dseg.nii.gz"), erase_side)  # An edit of the correction.
    (entry,) = study.run(OTHER_SETTINGS).entries
    assert entry.volumes["total_ml"] == pytest.approx(0.064 * np.count_nonzero(labels), rel=1e-4)
    np.testing.assert_array_equal(load(get_path("dseg.json")).labels, labels)


def test_edited_mask_becomes_input_mask(study, get_path):
    mask = edit_image(get_path("desc-brain_mask.nii.gz"), erase_edge)
    for run, task_count in ((study.run, 1), (study.run, 0), (lambda: study.run(OTHER_SETTINGS), 1)):
        assert run().task_count == task_count and read_status(study) == ("ok", "corrected")
        np.testing.assert_array_equal(load(get_path("dseg.json")).brain, mask)


@pytest.mark.parametrize(
    ("suffixes", "cause"),
    [
        (["label-GM_probseg.nii.gz"], "probseg.nii.gz was changed"),
        (["desc-biascorrected_T1w.nii.gz"], "would be replaced"),
        (["dseg.nii.gz", "desc-brain_mask.nii.gz"], "they disagree"),
    ],
)
def test_conflicting_edits_fail_and_are_preserved(study, get_path, suffixes, cause):
    for suffix, step in zip(suffixes, (1, -1), strict=False):  # Opposite sides.
        edit_image(get_path(suffix), lambda data, step=step: erase_side(data[::step])[::step])
    contents = [get_path(suffix).read_bytes() for suffix in suffixes]
    (entry,) = study.run(OTHER_SETTINGS).entries
    assert entry.status == "failed" and cause in entry.cause
    assert [get_path(suffix).read_bytes() for suffix in suffixes] == contents
    assert not list(study.output.rglob("*_volumes.tsv"))
    assert cause in study.run(OTHER_SETTINGS).entries[0].cause
    assert "<b>Failed.</b>" in get_path("report.html").read_text(encoding="utf-8")


def test_rewritten_files_are_not_edits(study, get_path):
    Review.open(study.output).accept("sub-1")
    before = study.read_table()
    for suffix in ("dseg.nii.gz", "desc-brain_mask.nii.gz", "label-GM_probseg.nii.gz"):
        edit_image(get_path(suffix), lambda data: data.astype(np.float64))
    get_path("volumes.tsv").write_text(
        table := get_path("volumes.tsv").read_text().replace("\t", ";")
    )
    get_path("dseg.json").with_name("._sub-1_dseg.json").write_bytes(b"\0\5\26\7")
    assert study.run().task_count == 0 and study.read_table() == before
    assert not load(get_path("dseg.json").parent).edits
    study.run(OTHER_SETTINGS)
    assert read_status(study) == ("ok", "n/a") and get_path("volumes.tsv.bak").read_text() == table


@pytest.mark.parametrize("paint", [False, True])
def test_result_saved_over_output_becomes_correction(study, get_path, paint):
    external = segment(study.source / "sub-1/anat/sub-1_T1w.nii.gz", method="dem")
    external = painted(external, external.labels.clip(0, 2)) if paint else external
    external.save(get_path("dseg.json").parent, overwrite=True)
    for _ in range(2):
        (entry,) = study.run(OTHER_SETTINGS).entries
        assert entry.review == "corrected"
        assert entry.volumes["gm_ml"] == pytest.approx(external.volumes_ml[1])
    assert f"{external.volumes_ml[1]:.1f}" in entry.report.read_text(encoding="utf-8")


def test_concurrent_review_cannot_overwrite_correction(study, get_path):
    first, second = Review.open(study.output), Review.open(study.output)
    result = second.load("sub-1")
    first.correct("sub-1", labels := erase_side(result.labels.copy()))
    for submit_review in (second.accept, lambda name: second.correct(name, replace(result))):
        with pytest.raises(InputError, match="changed by someone else"):
            submit_review("sub-1")
    np.testing.assert_array_equal(second.load("sub-1").labels, labels)
    assert second.correct("sub-1", labels.clip(0, 2)).review == "corrected"


def test_acceptance_persists_while_labels_are_unchanged(study, get_path):
    Review.open(study.output).accept("sub-1")
    os.utime(study.source / "sub-1/anat/sub-1_T1w.nii.gz", (0, 0))
    assert study.run().task_count == 1 and read_status(study) == ("ok", "accepted")


def test_edited_mask_is_rejected_for_replaced_scan(study, get_path):
    edit_image(get_path("desc-brain_mask.nii.gz"), erase_edge)
    study.run()
    study.add_scan("1", image=np.roll(study.head.images["t1"] * (study.head.labels > 0), 3, axis=1))
    (entry,) = study.run().entries
    assert entry.status == "failed" and "replaced after its mask was edited" in entry.cause


def test_corrupt_record_or_job_state_preserves_review(study, get_path):
    review = Review.open(study.output)
    review.correct("sub-1", erase_side(review.load("sub-1").labels.copy()))
    labels = get_path("dseg.nii.gz").read_bytes()
    get_path("dseg.json").write_text(get_path("dseg.json").read_text()[:-9])
    (entry,) = study.run().entries
    assert "Nothing was replaced" in entry.cause and get_path("dseg.nii.gz").read_bytes() == labels

    get_path("dseg.json").unlink()  # This discards the correction.
    assert study.run().task_count == 1 and read_status(study) == ("ok", "n/a")
    Review.open(study.output).reject("sub-1")
    job_state = get_path("batch.json").read_text()
    for damaged in job_state[:-9], job_state.replace("rejected", "Rejected"):
        get_path("batch.json").write_text(damaged)
        with pytest.raises(InputError, match="holds that scan's review"):
            study.run()
    assert read_status(study) == ("rejected", "rejected")
