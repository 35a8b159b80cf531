"""A failed scan's stale result is archived without loss, and restored when it is valid again."""

import errno
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from napari_tsem.cohort.review import Review

pytestmark = pytest.mark.usefixtures("in_process_without_pictures")


@pytest.fixture
def scan_path(study):
    path = study.add_scan("1")
    study.run()
    return path


@pytest.fixture
def anat_directory(study):
    return study.output / "sub-1/anat"


def read_result_files(directory):
    """Contents by original file name, without the job state. A report varies with the status."""
    return {
        path.name.removesuffix(".bak"): None if "_report" in path.name else path.read_bytes()
        for path in directory.iterdir()
        if path.is_file() and "_batch" not in path.name
    }


def erase_slices(path, count=20):
    image = nib.load(path)
    data = np.asarray(image.dataobj).copy()
    data[:count] = 0
    nib.save(nib.Nifti1Image(data, image.affine), path)


def test_each_stale_result_is_archived_with_its_edits(study, scan_path, anat_directory):
    (anat_directory / "sub-1_volumes.tsv").write_text("edited")
    erase_slices(anat_directory / "sub-1_desc-biascorrected_T1w.nii.gz")
    expected_archives = []
    for scale in (1.05, 1.1):
        expected_archives.append(read_result_files(anat_directory))
        scan_path.write_bytes(b"")
        for _ in range(2):
            assert study.run().entries[0].status == "failed"
        assert read_result_files(anat_directory) == {}
        assert not [*study.output.rglob("*_volumes.tsv"), *study.output.rglob("*.nii.gz")]
        study.add_scan("1", scale=scale)
        assert study.run().entries[0].status == "ok"
    archives = sorted(anat_directory.glob("*.bak"))
    assert [path.name for path in archives] == ["sub-1_stale-1.bak", "sub-1_stale-2.bak"]
    assert list(map(read_result_files, archives)) == expected_archives

    (anat_directory / "sub-1_dseg.json").unlink()
    assert study.run().task_count == 1
    assert list(map(read_result_files, archives)) == expected_archives


def test_archive_excludes_other_files_and_needs_no_record(study, scan_path, anat_directory):
    shutil.copy(scan_path, scan_path.with_name("sub-1_rec-norm_T1w.nii.gz"))
    study.run()
    (anat_directory / "sub-1_notes.txt").touch()
    expected_names = {"sub-1_notes.txt", *(p.name for p in anat_directory.glob("*_rec-norm_*"))}
    (anat_directory / "sub-1_dseg.json").unlink()
    scan_path.write_bytes(b"")
    assert [entry.status for entry in study.run().entries] == ["failed", "ok"]
    expected_names.remove("sub-1_rec-norm_batch.json")
    assert read_result_files(anat_directory).keys() == expected_names


def test_transient_failure_restores_result_and_review(study, scan_path, anat_directory, tmp_path):
    Review.open(study.output).accept("sub-1")
    expected_files, expected_table = read_result_files(anat_directory), study.read_table()
    scan_path.rename(tmp_path / "unmounted")
    study.run(participants=["1"])
    assert read_result_files(anat_directory) == {}
    (tmp_path / "unmounted").rename(scan_path)
    assert study.run().task_count == 0 and study.read_table() == expected_table
    assert read_result_files(anat_directory) == expected_files
    assert not list(anat_directory.glob("*.bak"))


def test_resolved_edit_restores_tables(study, scan_path, anat_directory):
    expected_files = read_result_files(anat_directory)
    erase_slices(edited_path := anat_directory / "sub-1_label-GM_probseg.nii.gz")
    assert study.run().entries[0].status == "failed" and not list(
        study.output.rglob("*_volumes.tsv")
    )
    edited_path.write_bytes(expected_files[edited_path.name])
    assert study.run().task_count == 0 and read_result_files(anat_directory) == expected_files


def test_correction_is_not_archived(study, scan_path, anat_directory):
    erase_slices(anat_directory / "sub-1_dseg.nii.gz")
    scan_path.write_bytes(b"")
    (entry,) = study.run().entries
    assert (entry.status, entry.review) == ("ok", "corrected")
    assert not list(anat_directory.glob("*.bak"))


def test_edited_mask_is_checked_against_archived_record(study, scan_path, anat_directory):
    erase_slices(anat_directory / "sub-1_desc-brain_mask.nii.gz", count=7)
    study.run()
    study.add_scan("1", image=1.1 * nib.load(scan_path).get_fdata())  # The mask still fits.
    for _ in range(2):
        assert "replaced after its mask was edited" in study.run().entries[0].cause
    assert list(read_result_files(anat_directory)) == ["sub-1_desc-edited_mask.nii.gz"]
    (anat_directory / "sub-1_stale-1.bak/sub-1_dseg.json.bak").unlink()
    (entry,) = study.run().entries
    assert (entry.status, entry.review) == ("ok", "corrected")


def test_interrupted_archiving_is_completed_later(study, scan_path, anat_directory, monkeypatch):
    expected_files, rename = read_result_files(anat_directory), Path.rename

    def rename_except_labels(source, target):
        if source.name == "sub-1_dseg.nii.gz":
            raise OSError(errno.EACCES, "Permission denied")
        return rename(source, target)

    scan_path.write_bytes(b"")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_except_labels)
        assert study.run().entries[0].status == "failed"
    study.run()
    (archive,) = anat_directory.glob("*.bak")
    assert read_result_files(archive).keys() == expected_files.keys()
    assert read_result_files(anat_directory) == {}
