"""Notices about the input scans, through every interface."""

import nibabel as nib
import pytest
import spheres
from batches import in_process_without_pictures, in_process_workers  # noqa: F401

from napari_tsem import Settings, segment
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.core.progress import finish


@pytest.mark.parametrize(
    ("name", "xform_code", "expected"),
    [
        ("sub-1_space-MNI152_T1w", "scanner", {"other-space"}),
        ("sub-1_ce-gad_T1w", "scanner", {"contrast-agent"}),
        ("SURNAME_ce-gad", "scanner", {"contrast-agent"}),
        ("sub-1_T1w", "mni", {"other-space"}),
        ("sub-1_T1w", "talairach", {"other-space"}),
        ("sub-1_space-orig_T1w", "aligned", set()),
    ],
)
@pytest.mark.usefixtures("in_process_without_pictures")
def test_provenance_notices_are_the_same_in_every_interface(tmp_path, name, xform_code, expected):
    image = spheres.to_nifti(spheres.simulate_scan())
    image.set_sform(image.affine, xform_code)
    path = tmp_path / f"bids/sub-1/anat/{name}.nii"
    path.parent.mkdir(parents=True)
    nib.save(image, path)
    (tmp_path / "list.csv").write_text(f"id,t1\n2,{path}\n")
    for source in (path, nib.load(path)):
        notices = segment(source, anatomy=False).notices
        assert {notice.code for notice in notices if not notice.routine} == expected
    for source in ["list.csv", "bids"] if name.startswith("sub") else ["list.csv"]:
        job = run_batch(list_study(tmp_path / source), tmp_path / "out", Settings(anatomy=False))
        entry = finish(job).entries[0]
        assert entry.record["notices"] == list(notices) and set(notices) <= set(entry.doubts)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"t2": spheres.simulate_scan("t2")}, True),
        ({"pd": spheres.simulate_scan("pd"), "anatomy": False}, True),
        ({"flair": spheres.simulate_scan("flair"), "classes": 4}, True),
        ({"other": [spheres.simulate_scan("t2")]}, True),
        ({"other": [spheres.simulate_scan("t1")]}, False),
        ({"t1": spheres.simulate_scan("t1"), "t2": spheres.simulate_scan("t2")}, False),
    ],
)
def test_missing_t1_is_never_routine(arguments, expected):
    notices = segment(**arguments).notices
    assert any(notice.code == "no-t1" and not notice.routine for notice in notices) == expected
