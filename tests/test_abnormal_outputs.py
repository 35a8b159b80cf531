"""A mask of abnormal tissue is measured, saved, reported and kept consistent through edits."""

import json
import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from outputs import read_rows, read_voxels
from spheres import to_nifti

from napari_tsem import InputError, Settings, load, samples, segment, steering
from napari_tsem.cli import app
from napari_tsem.comparison import Experiment, Variant
from napari_tsem.core.progress import finish
from napari_tsem.pipeline import prepare_inputs
from napari_tsem.report.pages import render_scan_page
from napari_tsem.result.citation import format_command_line, format_methods_paragraph

VOXEL_MM = 3
VOXEL_ML = VOXEL_MM**3 / 1000
LEFT_PUTAMEN, LEFT_PALLIDUM, OUTER_CSF = 12, 13, 24


@pytest.fixture(scope="module")
def head():
    return samples.head(VOXEL_MM)


@pytest.fixture(scope="module")
def points(head):
    grid = head.truth.grid
    return apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))


@pytest.fixture(scope="module")
def ball(points):
    """It covers the left putamen and pallidum."""
    return np.linalg.norm(points - [-27, 0, 0], axis=-1) < 25


@pytest.fixture(scope="module")
def segment_head(head):
    return lambda **options: segment(head.scans["t1"], mask=head.truth, **options)


@pytest.fixture(scope="module")
def healthy(segment_head):
    return segment_head(abnormal="none")


@pytest.fixture(scope="module")
def exclusion(points):
    """It overlaps `ball`."""
    return np.linalg.norm(points - [-27, -25, 10], axis=-1) < 12


@pytest.fixture(scope="module")
def result(segment_head, ball, exclusion):
    return segment_head(abnormal=ball, exclude=exclusion)


def list_notices(result, code="abnormal-tissue"):
    return [notice for notice in result.notices if notice.code == code]


def test_abnormal_tissue_is_only_in_the_intracranial_volume(result, healthy, ball, exclusion):
    expected = ball & healthy.mask & ~exclusion
    np.testing.assert_array_equal(result.abnormal, expected)
    assert not result.labels[expected].any()
    assert result.abnormal_ml == pytest.approx(expected.sum() * VOXEL_ML)
    assert result.excluded_ml == pytest.approx((exclusion & healthy.mask).sum() * VOXEL_ML)
    total_ml = result.volumes_ml.sum() + result.abnormal_ml + result.excluded_ml
    assert result.intracranial_ml == healthy.intracranial_ml == pytest.approx(total_ml, rel=1e-4)
    (notice,) = list_notices(result)
    assert f"{result.abnormal_ml:.1f} mL" in notice and not notice.routine


def test_table_matches_the_regions_of_the_healthy_head(result, healthy):
    rows = {row["index"]: row for row in result.abnormal_table() if not row["lobe"]}
    volumes = [row["volume_ml"] for row in rows.values()]
    assert volumes == sorted(volumes, reverse=True)
    assert sum(volumes) == pytest.approx(result.abnormal_ml)
    del rows[OUTER_CSF]  # The template's sulci are blurred.
    for index, row in rows.items():
        expected_ml = np.count_nonzero(healthy.regions[result.abnormal] == index) * VOXEL_ML
        assert row["volume_ml"] == pytest.approx(expected_ml, rel=0.35, abs=0.7), row["name"]
    assert min(rows[index]["percent_of_region"] for index in (LEFT_PUTAMEN, LEFT_PALLIDUM)) > 90
    assert 3 < rows[2]["percent_of_region"] < 20


def test_abnormal_frontal_poles_do_not_truncate_the_brain(segment_head, healthy, points):
    is_anterior = points[..., 1] > points[healthy.mask][:, 1].max() - 25
    result = segment_head(abnormal=is_anterior)
    assert [notice.code for notice in result.notices] == ["abnormal-tissue"]
    volumes = {row["index"]: row["volume_ml"] for row in result.abnormal_table()}
    expected_ml = np.count_nonzero(healthy.regions[is_anterior] == 3) * VOXEL_ML
    assert volumes[3] == pytest.approx(expected_ml, rel=0.25)


def test_not_measured_differs_from_empty(segment_head, healthy, ball):
    assert (healthy.abnormal, healthy.abnormal_ml, healthy.abnormal_table()) == (None, None, [])
    assert "--abnormal none" in format_command_line(healthy)
    assert healthy.get_masked_inputs().abnormal is not None
    assert segment_head(anatomy=False).abnormal is None
    empty = segment_head(abnormal=ball & False)
    assert (empty.abnormal_ml, empty.abnormal.any(), list_notices(empty)) == (0, False, [])
    np.testing.assert_array_equal(empty.labels, healthy.labels)


def test_bad_masks_are_refused(head, points):
    cases = {
        "abnormal=None is unclear": None,
        "covers the whole brain": head.truth,
        "outside the brain": points[..., 0] < -85,
        "shapes": np.ones((9, 9, 9), bool),
    }
    for message, abnormal in cases.items():
        with pytest.raises(InputError, match=message):
            finish(prepare_inputs({"t1": head.scans["t1"]}, head.truth, abnormal=abnormal))


def test_corrected_scan_shows_the_abnormal_tissue(result, healthy, exclusion):
    actual, expected = (each.corrected()[result.abnormal] for each in (result, healthy))
    np.testing.assert_allclose(actual, expected, rtol=0.04)
    assert not result.corrected()[exclusion | ~result.brain].any()


def test_result_reopens_whole(result, tmp_path):
    result.save(tmp_path, prefix="a")
    reopened = load(tmp_path)
    mask = read_voxels(tmp_path / "a_label-abnormal_mask.nii.gz")
    np.testing.assert_array_equal(mask, result.abnormal)
    np.testing.assert_array_equal(reopened.abnormal, result.abnormal)
    for name in ("abnormal_ml", "excluded_ml", "intracranial_ml", "notices"):
        assert getattr(reopened, name) == getattr(result, name)
    assert reopened.abnormal_table() == result.abnormal_table()
    names = [row["name"] for row in result.abnormal_table()]
    assert list(read_rows(tmp_path / "a_abnormal.tsv", "name")) == names
    measures = json.loads((tmp_path / "a_dseg.json").read_text())["measures"]
    assert measures["abnormal_ml"] == result.abnormal_ml
    page = render_scan_page(reopened, "a")
    assert 'alt="Abnormal tissue"' in page and f"tissue: {result.abnormal_ml:.1f} mL" in page
    assert re.search(r'(?s)<table id="abnormal">.*?<tr><td>(.*?)<', page)[1] == names[0]
    assert "abnormal tissue was given as a mask" in format_methods_paragraph(reopened)

    nib.save(to_nifti(0 * mask, result.grid.affine), tmp_path / "a_label-abnormal_mask.nii.gz")
    assert list_notices(load(tmp_path), "edited-elsewhere")
    nib.save(to_nifti(mask, result.grid.affine), tmp_path / "a_label-abnormal_mask.nii.gz")
    (tmp_path / "a_state.npz").unlink()
    stateless = load(tmp_path)
    assert stateless.abnormal_ml == result.abnormal_ml
    assert stateless.excluded_ml == result.excluded_ml


def test_painted_voxels_are_no_longer_abnormal(result, points):
    is_painted = result.abnormal & (points[..., 1] > 0)
    painted = steering.painted(result, np.where(is_painted, 3, result.labels))
    np.testing.assert_array_equal(painted.abnormal, result.abnormal & ~is_painted)
    assert painted.intracranial_ml == result.intracranial_ml
    assert painted.excluded_ml == result.excluded_ml
    assert f"{painted.abnormal_ml:.1f} mL" in list_notices(painted)[0]
    volumes = [row["volume_ml"] for row in painted.abnormal_table() if not row["lobe"]]
    assert sum(volumes) == pytest.approx(painted.abnormal_ml)
    np.testing.assert_array_equal(painted.get_masked_inputs().abnormal, painted.abnormal)
    cleared = steering.painted(result, np.where(result.abnormal, 3, result.labels))
    assert (cleared.abnormal_ml, cleared.abnormal_table(), list_notices(cleared)) == (0, [], [])


def test_split_and_teach_keep_the_abnormal_tissue(result, points):
    strokes = 3 * (np.linalg.norm(points - [-27, 25, 0], axis=-1) < 8).astype(np.uint8)
    assert strokes[result.abnormal].any()
    for job in (steering.split(result, 1), steering.teach(result, strokes)):
        np.testing.assert_array_equal(finish(job).abnormal, result.abnormal)


def test_compared_fits_share_one_mask(result, healthy):
    variant = Variant("ts-em", 3)
    refit = finish(Experiment.from_result(result).fit_result(variant))
    np.testing.assert_array_equal(refit.abnormal, result.abnormal)
    inputs = replace(healthy.inputs, abnormal=None, files={"t1": ""})
    assert finish(Experiment(inputs, Settings()).fit_result(variant)).inputs.ignores_abnormal


def test_command_line_resamples_the_mask(head, ball, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    affine, brain = head.truth.grid.affine, head.truth.data > 0
    nib.save(to_nifti(head.scans["t1"].data * brain, affine), "t1.nii")
    flipped = to_nifti(ball.astype(np.uint8), affine).as_reoriented([[0, -1], [2, 1], [1, 1]])
    nib.save(flipped, "Jane Doe.nii")
    options = ["--t1", "t1.nii", "--abnormal", "Jane Doe.nii", "--no-anatomy", "-o", "out"]
    with pytest.raises(SystemExit, match="0"):
        app(["segment", *options])
    reopened = load("out")
    np.testing.assert_array_equal(reopened.abnormal, ball & reopened.brain)
    assert f"Abnormal tissue: {reopened.abnormal_ml:.1f} mL" in capsys.readouterr().out
    assert "Doe" not in (tmp_path / "out/t1_dseg.json").read_text()
