import errno
import json
import os
import shutil
import sys

import nibabel as nib
import numpy as np
import pytest

from napari_tsem import InputError, Settings, load, samples, segment
from napari_tsem.cohort.review import Review
from napari_tsem.result.record import compute_digest

pytestmark = pytest.mark.usefixtures("in_process_without_pictures")
NO_ATLAS = Settings(anatomy=False)  # For tests in which the fit is irrelevant.
TISSUE_COLUMNS = "csf_ml", "gm_ml", "wm_ml"


def test_table_has_true_volumes_and_failures_are_isolated(study, head):
    study.add_scan("001").write_bytes(b"not a scan")
    expected = segment(t1=study.add_scan("007"), t2=study.add_scan("007", "t2"))
    noise = np.random.default_rng(0).normal(100, 10, head.labels.shape).astype(np.float32)
    study.add_scan("008", image=noise * (head.labels > 0))
    study.run()
    corrupt, valid, unnamed = study.read_table().values()

    assert (valid["participant_id"], valid["status"], valid["channels"]) == (
        "sub-007",
        "ok",
        "t1+t2",
    )
    volumes = [float(valid[column]) for column in TISSUE_COLUMNS]
    assert volumes == pytest.approx(expected.volumes_ml, rel=1e-6)
    assert volumes[1:] == pytest.approx(head.fractions.sum((0, 1, 2))[1:] * 0.064, rel=0.1)
    np.testing.assert_array_equal(load(study.output / "sub-007/anat").labels, expected.labels)
    assert load(study.output / "sub-007/anat").regions is not None
    assert "cannot be read" in corrupt["cause"] and "not named as tissues" in unnamed["cause"]
    for row in (corrupt, unnamed):
        assert row["status"] == "failed" and {row[column] for column in TISSUE_COLUMNS} == {"n/a"}
    assert list(json.loads((study.output / "volumes.json").read_text())) == list(valid)
    description = json.loads((study.output / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    sidecar = study.output / "sub-007/anat/sub-007_desc-biascorrected_T2w.json"
    assert json.loads(sidecar.read_text())["SkullStripped"] is True
    sidecar = sidecar.with_name("sub-007_desc-brain_mask.json")
    (source,) = json.loads(sidecar.read_text())["Sources"]
    assert (study.output / source.removeprefix("bids::")).is_file()


def test_resume_segments_only_missing_or_stale_results(study, tmp_path):
    for subject in "1234":
        study.add_scan(subject)
    assert study.run().task_count == 4
    before = study.read_table()
    study.source, study.output = (
        study.source.rename(tmp_path / "moved"),
        study.output.rename(tmp_path / "results"),
    )
    assert study.run().task_count == 0

    study.add_scan("1", scale=1.05)
    (study.output / "sub-2/anat/sub-2_label-GM_probseg.nii.gz").unlink()
    truncated = study.output / "sub-3/anat/sub-3_dseg.nii.gz"
    truncated.write_bytes(truncated.read_bytes()[:500])
    (study.output / "sub-4/anat/sub-4_dseg.json").write_text('{"format_version": 2, "edits": []}')
    assert study.run().task_count == 4
    after = study.read_table()
    volume_ratio = float(after.pop("sub-1")["total_ml"]) / float(before.pop("sub-1")["total_ml"])
    assert volume_ratio == pytest.approx(1.05**3, rel=0.03) and after == before

    assert (
        study.run(Settings(classes=2, bias=False, anatomy=False), participants=["4"]).task_count
        == 1
    )
    row = study.read_table()["sub-4"]
    assert row["gm_ml"] == "n/a" and float(row["class2_ml"]) > 0
    assert "settings differ" in row["doubts"]
    assert not list(study.output.glob("sub-4/anat/*bias*"))


def test_later_failure_removes_volumes(study):
    scan = study.add_scan("1")
    study.run()
    scan.write_bytes(b"")
    study.run()
    assert [study.read_table()["sub-1"][key] for key in ("status", "gm_ml")] == ["failed", "n/a"]
    assert not list(study.output.rglob("*_report.html"))


def test_outliers_are_sorted_first(study):
    for subject in "12345":
        study.add_scan(subject, scale=0.88 if subject == "4" else 1)
    first, *rest = study.run(NO_ATLAS).entries
    assert first.name == "sub-4"
    assert first.doubts[0].startswith("Total volume is low for this study")
    assert not any(entry.doubts for entry in rest)


def test_regions_table_has_status_columns_of_volumes_table(study):
    (
        study.add_scan("1"),
        study.add_scan("2"),
        study.add_scan("2", "t2"),
        study.add_scan("3").write_bytes(b""),
    )
    study.run()
    Review.open(study.output).accept("sub-1")
    volume_rows, region_rows = study.read_table(), study.read_table("regions.tsv")
    for column in ("status", "channels", "review", "cause", "doubts"):
        expected = [row[column] for row in volume_rows.values()]
        assert [row[column] for row in region_rows.values()] == expected
        assert len(set(expected)) > 1
    assert list(json.loads((study.output / "regions.json").read_text())) == list(
        region_rows["sub-1"]
    )


def test_whole_head_among_stripped_scans_gets_warning(study):
    study.add_scan("1"), study.add_scan("2"), study.add_scan("3", image=study.head.images["t1"])
    warnings = {entry.name: " ".join(entry.doubts) for entry in study.run(NO_ATLAS).entries}
    assert [name for name in warnings if "mask differs" in warnings[name]] == ["sub-3"]


def test_output_has_no_paths_or_patient_names(study, tmp_path):
    private = tmp_path / "Private Ward"
    private.mkdir()
    shutil.copy(study.add_scan("1"), private / "Surname_T1.nii.gz")
    (private / "Surname broken.nii.gz").write_bytes(b"broken")
    rows = ["id,t1,t2,name", f"1,{private}/Surname_T1.nii.gz,,Surname", "2,Surname broken.nii.gz"]
    (private / "O'Surname").mkdir()
    nib.AnalyzeImage(np.ones((4, 4, 4)), None).to_filename(private / "O'Surname/t1.hdr")
    (private / "O'Surname/t1.img").unlink()
    shutil.copy(study.add_scan("1", image=np.zeros((9, 9, 9))), private / "Surname blank.nii.gz")
    rows += ["3,Surname_T1.nii.gz,../Surname/x.nii", "4,O'Surname/t1.hdr", "5,Surname blank.nii.gz"]
    (private / "list.csv").write_text("\n".join(rows))
    study.run(source=private / "list.csv")
    assert [row["status"] for row in study.read_table().values()] == ["ok", *["failed"] * 4]
    assert study.read_table()["sub-3"]["cause"].startswith("T2: no such file")
    for path in filter(lambda path: path.is_file(), study.output.rglob("*")):
        content = path.name.encode() + path.read_bytes()
        assert not any(word.encode() in content for word in ("Surname", "Private", tmp_path.name))


def test_measures_are_tabulated_unless_brain_is_truncated(study):
    sample = samples.head(voxel_mm=3)
    affine, brain = sample.truth.grid.affine, sample.truth.data > 0
    top = round(np.quantile(np.nonzero(brain)[2], 0.8))
    images = {name: sample.scans[name].data for name in ("t1", "flair")}
    images |= {"cut": images["t1"][:, :, :top], "hole": np.zeros(brain.shape, np.uint8)}
    images["hole"][tuple(slice(n // 2, n // 2 + 3) for n in brain.shape)] = 1
    study.source.mkdir()
    for name, image in images.items():
        nib.save(nib.Nifti1Image(image, affine), study.source / f"{name}.nii")
    list_path = study.source / "list.csv"
    list_path.write_text("id,t1,flair,exclude\n1,t1.nii,flair.nii,hole.nii\n2,cut.nii")
    study.run(source=list_path)

    (complete, truncated), saved = study.read_table().values(), load(study.output / "sub-1/anat")
    assert float(complete["intracranial_ml"]) == pytest.approx(0.027 * brain.sum(), rel=0.05)
    assert float(complete["lesion_ml"]) == pytest.approx(saved.lesion_ml) and saved.lesion_ml > 0
    assert float(complete["excluded_ml"]) == pytest.approx(27 * 0.027)
    assert (truncated["status"], truncated["gm_ml"]) == (
        "failed",
        "n/a",
    ) and "outside" in truncated["cause"]
    complete, truncated = study.read_table("regions.tsv").values()
    volumes = {row["name"]: row["volume_ml"] for row in saved.region_table()}
    assert float(complete["left_thalamus_ml"]) == pytest.approx(volumes["Left thalamus"])
    assert truncated["left_thalamus_ml"] == "n/a"


def test_listed_abnormal_mask_is_measured(study):
    sample = samples.head(voxel_mm=3)
    mask = np.zeros(sample.truth.data.shape, np.uint8)
    mask[tuple(slice(n // 2, n // 2 + 3) for n in mask.shape)] = 1
    study.source.mkdir()
    for name, image in (("t1", sample.scans["t1"].data), ("drawn", mask)):
        nib.save(nib.Nifti1Image(image, sample.truth.grid.affine), study.source / f"{name}.nii")
    list_path = study.source / "list.csv"
    list_path.write_text("id,t1,abnormal,Abnormal mask\n1,t1.nii,yes,drawn.nii")
    study.run(source=list_path)
    (row,) = study.read_table().values()
    assert float(row["abnormal_ml"]) == pytest.approx(27 * 0.027)
    assert "Abnormal tissue" in row["doubts"]


def test_derivative_input_gets_required_bids_fields(study):
    path = study.add_scan("1")
    path.rename(path.with_name("sub-1_space-own_res-4_desc-preproc_T1w.nii.gz"))
    study.run(NO_ATLAS)
    images = list(study.output.rglob("*.nii.gz"))
    assert len(images) == 7
    for image in images:
        fields = json.loads(image.with_suffix("").with_suffix(".json").read_text())
        assert (fields["Resolution"], fields["SpatialReference"]) == ("4 × 4 × 4 mm", "orig")
        assert image.name.count("desc-") <= 1


def test_pdt2_file_gives_two_channels(study, head):
    echoes = np.stack([head.images[name] * (head.labels > 0) for name in ("pd", "t2")], axis=-1)
    path = study.add_scan("1", image=echoes)
    path = path.rename(path.with_name("sub-1_PDT2.nii.gz"))
    (entry,) = study.run().entries
    expected = segment(t2=study.add_scan("2", "t2"), pd=study.add_scan("2", "pd"))
    assert entry.channels == "t2+pd" and entry.volumes["gm_ml"] == expected.volumes_ml[1]
    assert ["Without a T1" in text for text in entry.doubts] == [True]
    assert Review.open(study.output, study.source).inputs("sub-1") == {"t2": path, "pd": path}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows locks files in another way")
def test_file_system_without_locks_raises_input_error(study, monkeypatch):
    def raise_no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", raise_no_locks)
    study.add_scan("1")
    with pytest.raises(InputError, match="cannot be locked"):
        study.run()


def test_foreign_output_directory_is_rejected(study):
    study.add_scan("1")
    study.output = study.source
    with pytest.raises(InputError, match="not from tsem batch"):
        study.run()
    assert [path.name for path in study.source.iterdir()] == ["sub-1"]


def test_real_scan_has_no_warnings(study, data, tmp_path):
    (tmp_path / "list.csv").write_text(f"id,t1\n1,{data}/ixi/t1.nii.gz")
    (entry,) = study.run(source=tmp_path / "list.csv").entries
    assert entry.status == "ok" and not entry.doubts


def test_resume_reads_no_unchanged_output(study, monkeypatch):
    study.add_scan("1")
    study.run()
    hashed_names = []

    def record_and_hash(path):
        hashed_names.append(path.name)
        return compute_digest(path)

    monkeypatch.setattr("napari_tsem.result.saved_result.compute_digest", record_and_hash)
    assert study.run().task_count == 0 and hashed_names == []
    os.utime(study.output / "sub-1/anat/sub-1_dseg.nii.gz", (0, 0))
    assert study.run().task_count == 0 and set(hashed_names) == {"sub-1_dseg.nii.gz"}
    hashed_names.clear()
    assert study.run().task_count == 0 and hashed_names == []
