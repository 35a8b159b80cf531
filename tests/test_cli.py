import csv
import json
import os
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import nibabel as nib
import numpy as np
import phantom
import pytest
import SimpleITK as sitk

from napari_tsem import Settings, compare, load, samples, segment
from napari_tsem.cli import main, options
from napari_tsem.cohort.batch import BatchResult, Resources


@pytest.fixture(scope="module")
def sample():
    return phantom.create_sample(voxel_mm=4)


@pytest.fixture
def tsem(monkeypatch, capsys, tmp_path, sample):
    """Runs a command line in a directory with head.nii. Returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "load_sample", lambda: sample)
    brain = sample.scans["t1"].data * (sample.truth.data > 0)
    nib.save(nib.Nifti1Image(brain, sample.truth.grid.affine), "head.nii")

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["tsem", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def read_row_list(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def test_help_imports_no_slow_modules():
    code = "import sys, napari_tsem.cli; print({'numba', 'napari', 'matplotlib'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_dicom_imports_after_configure_process():
    code = "import sys, napari_tsem.startup as s; s.configure_process()"
    code += "; print('pydicom' in sys.modules); import napari_tsem.io.dicom"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_help_supports_cp1252_pipe():
    line = [sys.executable, "-c", "from napari_tsem.cli import main; main()", "segment", "--help"]
    output = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"--no-anatomy" in output


@pytest.mark.parametrize("line", ["--version", "batch --version"])
def test_version(tsem, line):
    assert tsem(line)[:2] == (0, f"napari-tsem {version('napari-tsem')}\n")


@pytest.mark.parametrize("allocate", [np.empty, lambda size: sitk.Image(size, sitk.sitkUInt8)])
def test_out_of_memory_prints_message(tsem, monkeypatch, allocate):
    monkeypatch.setattr("napari_tsem.io.read.load_image", lambda _: allocate([2**19] * 3))
    status, _, errors = tsem("segment --t1 head.nii -o out")
    assert status == 2 and "too little free memory" in errors


def test_segment_output_matches_library(tsem, tmp_path):
    status, output, _ = tsem("segment --t1 head.nii -o out --method dem --smoothing 0.5 --report")
    expected = segment(t1="head.nii", method="dem", smoothing=0.5)
    assert status == 0 and f"{expected.volumes_ml[1]:.5g}" in output
    np.testing.assert_array_equal(load("out").labels, expected.labels)
    read_report = partial((tmp_path / "out/head_report.html").read_text, encoding="utf-8")
    assert f">{expected.volumes_ml[1]:.1f}<" in read_report()

    status, _, errors = tsem("segment --t1 head.nii -o out --no-anatomy")
    assert status == 2 and "--overwrite" in errors and load("out").settings.method == "dem"
    assert tsem("segment --t1 head.nii -o out --overwrite")[0] == 0
    assert "method ts-em" in read_report()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment -o out", "Give scans"),
        ("segment --t1 gone.nii -o out", "gone.nii: no such file"),
        ("segment --sample -m 1 -o out", "classes must be"),
        ("segment --sample --smoothing lots -o out", "smoothing must be"),
        ("segment --sample -o head.nii", "Cannot write to head.nii"),
        ("compare a -o out", "either two saved results"),
        ("compare a b --method dem -o out", "either two saved results"),
        ("compare head.nii head.nii -o out", "head.nii: not a label image"),
        ("compare --sample --init kmeans -o out", "another --init"),
        ("batch gone.csv out", "gone.csv: No such file"),
        ("batch head.nii out", "not a list"),
        ("batch . out", "no scans were found"),
        ("batch . out group", "only level is participant"),
        ("batch . out --participant-label 01 group", "only level is participant"),
        ("batch . out --participant-label", "requires an argument"),
        ("batch . out --mem_mb 2000 --mem_gb 2", "Give only one"),
        ("batch . out --contrasts t3", "Unknown contrast 't3'"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(tsem, tmp_path, line, cause):
    status, _, errors = tsem(line)
    assert status == 2 and cause in errors
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_view_without_display_suggests_segment(tsem, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    status, _, errors = tsem("view")
    assert status == 2 and "no screen" in errors and "tsem segment --sample -o out" in errors


def test_compare_scores_sample_against_truth(tsem, sample, tmp_path):
    status, output, _ = tsem("compare --sample --seeds 2 -o out")
    assert status == 0 and "of 2 K-means seeds" in output
    tree, kmeans, *_ = read_row_list(tmp_path / "out/comparison.tsv")
    assert (tree["labelling"], kmeans["labelling"]) == ("TS-EM", "EM from K-means (seed 0)")
    truth = sample.truth.data
    correct = 100 * (segment(**sample.scans, anatomy=False).labels == truth)[truth > 0].mean()
    assert float(tree["percent_correct"]) == pytest.approx(correct)
    assert len(read_row_list(tmp_path / "out/comparison_seeds.tsv")) == 3
    means = read_row_list(tmp_path / "out/comparison_means.tsv")[2]
    assert float(means["truth"]) == pytest.approx(sample.scans["t1"].data[truth == 3].mean())
    assert "Mean of 2 K-means seeds" in output and "To get the best fit" not in output
    note = read_row_list(tmp_path / "out/comparison_volumes.tsv")[0]["note"]
    assert "tsem segment have it on by default" in note and note in output
    assert tsem("compare --sample -o out")[0] == 2


def test_compare_reports_two_heads_as_different_scans(tsem, tmp_path):
    image = nib.load("head.nii")
    segment(t1=image, anatomy=False).save("a")
    shifted = nib.Nifti1Image(np.roll(image.get_fdata(), 3, axis=1), image.affine)
    segment(t1=shifted, anatomy=False).save("b")
    status, output, _ = tsem("compare a b -o out")
    assert status == 0 and "results of different scans" in output and "%" not in output
    assert {row["mutual_dice"] for row in read_row_list(tmp_path / "out/comparison.tsv")} == {"n/a"}


def test_compare_gives_options_that_reproduce_best_fit(tsem, tmp_path):
    sample = samples.five_class_slice(sigma=10)
    for name, scan in (("slice", sample.scans["t1"]), ("truth", sample.truth)):
        nib.save(nib.Nifti1Image(scan.data[::2, ::2], np.eye(4)), f"{name}.nii")
    options = "--t1 slice.nii --mask none -m 5 --init random"
    _, output, _ = tsem(f"compare {options} --truth truth.nii --seeds 2 -o out")
    assert tsem(f"segment {options} {output.rpartition(', and ')[2]} -o best")[0] == 0
    rows = read_row_list(tmp_path / "out/comparison_accuracy.tsv")
    percent = compare("best", "best", truth="truth.nii").scores[0].percent_correct
    assert percent == pytest.approx(max(float(row["percent_correct"]) for row in rows), abs=0.2)


def test_compare_accepts_two_saved_results(tsem, tmp_path):
    first, second = (
        segment(t1="head.nii", method=method, anatomy=False) for method in ("ts-em", "dem")
    )
    first.save("a")
    second.save("b")
    assert tsem("compare a b -o out")[0] == 0
    first_wm, second_wm = first.labels == 3, second.labels == 3
    dice = 2 * (first_wm & second_wm).sum() / (first_wm.sum() + second_wm.sum())
    assert float(
        read_row_list(tmp_path / "out/comparison.tsv")[-1]["mutual_dice"]
    ) == pytest.approx(dice)


@pytest.mark.parametrize(
    ("line", "expected_resources"),
    [
        ("--jobs 1 bids out_dir participant --participant-label 01 02", Resources(jobs=1)),
        ("bids out_dir participant --participant_label=01 02", Resources()),
        ("bids out_dir participant --participant_label 01 02 --skip_bids_validator", Resources()),
        ("--skip-bids-validation bids out_dir --participant-label 01 02 participant", Resources()),
        ("--participant-label 01 sub-02 bids out_dir participant", Resources()),
        ("--participant-label 01 02 -m 3 bids out_dir", Resources()),
        ("--participant-label 01 02 -- bids out_dir", Resources()),
        ("bids --participant-label 01 --participant-label 02 out_dir", Resources()),
        (
            "bids out_dir --participant_label 01 02 --n_cpus 2 --mem_mb 1500",
            Resources(None, 2, 1.5),
        ),
        ("--nprocs=2 --mem_gb=3 bids out_dir --participant-label 01 02", Resources(None, 2, 3)),
    ],
)
def test_batch_accepts_bids_app_syntax(tsem, tmp_path, monkeypatch, line, expected_resources):
    for subject in ("01", "02", "03"):
        (tmp_path / f"bids/sub-{subject}").mkdir(parents=True)
    calls = []

    def mock_run_batch(study, output_directory, settings, mask, resources, on_failure):
        calls.append(([case.name for case in study.cases], str(output_directory), resources))
        yield from ()
        return BatchResult([], 0, [])

    monkeypatch.setattr("napari_tsem.cohort.batch.run_batch", mock_run_batch)
    assert tsem(f"batch {line}")[0] == 0
    assert calls == [(["sub-01", "sub-02"], "out_dir", expected_resources)]


def test_batch_reuses_saved_settings(tsem, tmp_path):
    (tmp_path / "list.csv").write_text("id,t1\n007,head.nii\n008,gone.nii\n009,head.nii\n")
    tsem("segment --t1 head.nii -o tuned --method dem --smoothing 0.5 --no-bias --no-anatomy")
    line = "batch list.csv out participant --participant_label 007 sub-008 --seed 4 --n_cpus 1"
    status, output, errors = tsem(line + " --settings tuned/head_dseg.json")
    assert status == 1 and "1 failed, 1 ok" in output and "gone.nii: no such file" in errors
    rows = read_row_list(tmp_path / "out/volumes.tsv")
    assert [row["participant_id"] for row in rows] == ["sub-007", "sub-008"]
    repeated = load("out/sub-007/anat")
    assert repeated.settings == Settings(
        method="dem", smoothing=0.5, bias=False, seed=4, anatomy=False
    )
    np.testing.assert_array_equal(repeated.labels, load("tuned").labels)

    record = json.loads((tmp_path / "tuned/head_dseg.json").read_text())
    del record["settings"]["method"]
    (tmp_path / "short.JSON").write_text(json.dumps(record))
    status, _, errors = tsem(line + " --settings short.JSON")
    assert status == 2 and "incomplete ('method')" in errors
