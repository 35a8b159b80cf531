import nibabel as nib
import numpy as np
import pytest

from napari_tsem import InputError
from napari_tsem.cohort.listing import list_study

CSV_TEXT = "participant_id,t1,t2\n007,a.nii,scans/b c.nii\n10,d.nii,\n"


def list_from_csv(directory, text, **options):
    (directory / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return list_study(directory / "list.csv", **options)


def create_dataset(directory, *names):
    for name in names:
        parents = [part for part in name.split("_") if part[:4] in ("sub-", "ses-")]
        directory.joinpath(*parents, "anat").mkdir(parents=True, exist_ok=True)
        directory.joinpath(*parents, "anat", name).touch()
    return directory


def get_file_names(study):
    return {case.name: [path.name for path in case.files.values()] for case in study.cases}


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        CSV_TEXT.replace(",", ";"),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", " , "),
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        "My study; second wave, 2024\n\n" + CSV_TEXT.replace("\n", "\n,,\n\n"),
        CSV_TEXT.replace("participant_id,t1,t2", "Subject ID,T1w,T2 File"),
        CSV_TEXT.replace("007", '"sub-007"').replace("d.nii,", "d.nii,n/a").replace("s/b", "s\\b"),
        "age,T2,id,T1\n61,scans/b c.nii,007,a.nii\n48,,10,d.nii",
        CSV_TEXT + "Total,2,1\n",
        CSV_TEXT + ",Total:,\n",
        CSV_TEXT.replace("10,", "participant_id,t1,t2\n10,"),
    ],
)
def test_list_formatting_variants_are_equivalent(tmp_path, text):
    cases = list_from_csv(tmp_path, text).cases
    assert [(case.name, list(case.files.items())) for case in cases] == [
        ("sub-007", [("t1", tmp_path / "a.nii"), ("t2", tmp_path / "scans/b c.nii")]),
        ("sub-10", [("t1", tmp_path / "d.nii")]),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("id,t1\n", "no scans"),
        (CSV_TEXT.encode("utf-16"), "UTF-8"),
        ("id,t1\n7.0,a.nii\n", "line 2: '7.0'"),
        ("id,t1\n../x,a.nii\n", "line 2: '../x'"),
        ("id,t1\n,a.nii\n", "line 2: it names no participant"),
        ("id,t1\n1,a,b.nii\n", "line 2: its cells do not fit"),
        ('id,t1\n1,"a.nii\n2,b.nii\n', "its cells do not fit"),
        ("id,t1\na-1,a.nii\nA1,b.nii\n", "lines 2 and 3 are both"),
        ("id,t1,T1w\n1,a.nii,b.nii\n", "mean the same"),
        ("id,t1,t2star\n1,a.nii,b.nii\n", "'t2star' holds a scan"),
    ],
)
def test_invalid_list_raises_with_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        list_from_csv(tmp_path, text)


def test_list_supports_sessions_masks_and_notes(tmp_path):
    text = "id,session,mask,t2,t1,age\nP_1,1.0,m.nii,b.nii,a.nii,3\nP_1,2.0,,,a.nii,4\n2,,,b.nii\n"
    study = list_from_csv(tmp_path, text, contrasts=["t1"])
    expected = {"sub-2": [], "sub-P1_ses-1": ["a.nii", "m.nii"], "sub-P1_ses-2": ["a.nii"]}
    assert get_file_names(study) == expected and "no scan" in study.cases[0].error
    for note, word in zip(study.notes, ["age", "P_1 is sub-P1", "a.nii"], strict=True):
        assert word in note


def test_bids_runs_are_paired_within_their_session(tmp_path):
    first, second = "sub-01_ses-a_run-1", "sub-01_ses-a_run-2"
    expected = {
        first: [f"{first}_T1w.nii", f"{first}_T2w.nii", "sub-01_ses-a_FLAIR.nii.gz"],
        second: [f"{second}_T1w.nii", f"{second}_T2w.nii", "sub-01_ses-a_FLAIR.nii.gz"],
        "sub-01_ses-b_part-mag": ["sub-01_ses-b_part-mag_T1w.nii"],
        "sub-02": ["sub-02_T2w.nii.gz", "sub-02_PDw.nii.gz"],
    }
    ignored = ["sub-01_ses-b_part-phase_T1w.nii", "sub-02_T2w.json", "sub-02_T2starw.nii"]
    create_dataset(tmp_path, *ignored, *(name for files in expected.values() for name in files))
    assert get_file_names(list_study(tmp_path)) == expected
    assert list(get_file_names(list_study(tmp_path, ["sub-02"]))) == ["sub-02"]
    assert get_file_names(list_study(tmp_path, ["02"], ["pd"])) == {"sub-02": ["sub-02_PDw.nii.gz"]}
    with pytest.raises(InputError, match="has no sub-2"):
        list_study(tmp_path, ["2"])


@pytest.mark.parametrize(
    ("expected", "ignored"),
    [
        (["run-02_T1w", "run-2_T2w"], ["run-1_T2w", "T2w"]),
        (["T1w", "space-T1w_FLAIR"], ["space-MNI_T2w"]),
        (["space-MNI_T1w"], ["T2w"]),
        (["T1w", "acq-space_T2w"], ["acq-hippo_T2w"]),
        (["run-1_T1w"], ["acq-hippo_run-1_T2w"]),
        (["echo-1_T1w", "echo-2_T2w"], ["echo-2_T1w", "echo-10_T1w", "echo-1_T2w"]),
        (["UNIT1", "PDT2", "PDT2"], ["inv-1_MP2RAGE"]),
        (["T1w", "FLAIR"], ["UNIT1", "ce-gad_T1w", "ce-gad_FLAIR"]),
    ],
)
def test_bids_scans_are_paired_by_entities(tmp_path, expected, ignored):
    create_dataset(tmp_path, *(f"sub-1_{name}.nii" for name in expected + ignored))
    (case,) = list_study(tmp_path).cases
    assert [path.name for path in case.files.values()] == [f"sub-1_{n}.nii" for n in expected]
    assert not case.notices and not case.error


def test_slab_is_detected_from_header(tmp_path):
    create_dataset(tmp_path, "sub-1_T1w.nii")
    for name, slices in (("T2w", 10), ("acq-x_T2w", 30)):
        image = nib.Nifti1Image(np.zeros((40, 40, slices)), np.diag([5, 5, 5, 1]))
        nib.save(image, tmp_path / f"sub-1/anat/sub-1_{name}.nii")
    assert list_study(tmp_path).cases[0].files["t2"].name == "sub-1_acq-x_T2w.nii"


def test_contrast_agent_scan_and_empty_session_get_cases(tmp_path):
    create_dataset(tmp_path, "sub-1_ses-1_ce-gad_T1w.nii", "sub-1_ses-2_T2starw.nii")
    enhanced, empty = list_study(tmp_path).cases
    assert enhanced.name == "sub-1_ses-1_ce-gad" and list(enhanced.files) == ["t1"]
    assert empty.name == "sub-1_ses-2" and "No T1w" in empty.error


def test_dicom_fingerprint_ignores_other_files(tmp_path):
    (tmp_path / "series").mkdir()
    (tmp_path / "series/1").write_bytes(bytes(128) + b"DICM")
    (case,) = list_from_csv(tmp_path, "id,t1\n1,series").cases
    before = case.compute_fingerprint(tmp_path, ())
    (tmp_path / "series/.DS_Store").write_bytes(bytes(200))
    assert case.compute_fingerprint(tmp_path, ()) == before
    (tmp_path / "series/2").write_bytes(bytes(128) + b"DICM")
    assert case.compute_fingerprint(tmp_path, ()) != before


def test_bids_errors_affect_only_their_case(tmp_path):
    ties = "sub-1_T1w.nii", "sub-1_run-1_T2w.nii", "sub-1_run-2_T2w.nii"
    create_dataset(
        tmp_path, *ties, "sub-2_T1w.nii", "sub-2_T1w.nii.gz", "sub-3_T1w.json", "sub-4_T1w.nii"
    )
    (tmp_path / "sub-4/anat/sub-4_T1w.nii").rename(tmp_path / "sub-4/anat/sub-1_T1w.nii")
    tied, duplicate, empty, misplaced = list_study(tmp_path).cases
    assert "sub-1_run-1_T2w.nii was used" in tied.notices[0] and not tied.error
    assert "Two files" in duplicate.error
    assert "No T1w" in empty.error
    assert "lies in the folder of sub-4" in misplaced.error
