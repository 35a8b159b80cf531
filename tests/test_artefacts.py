"""A contrast agent, motion and noise give notices, and enhancement does not count as WM."""

import numpy as np
import pytest
from scipy import fft, ndimage
from spheres import to_nifti

from napari_tsem import samples, segment
from napari_tsem.pipeline.artefacts import measure_artefacts

VOXEL_MM, WM_SIGNAL, VESSEL_SIGNAL = 2, 120, 210
THALAMI = 10, 49


@pytest.fixture(scope="module")
def head():
    return samples.head(VOXEL_MM)


@pytest.fixture(scope="module")
def baseline(head):
    return segment_image(head, head.scans["t1"].data)


def segment_image(head, image):
    return segment(to_nifti(image, head.truth.grid.affine), mask=head.truth.data > 0)


def list_codes(result):
    return [notice.code for notice in result.notices if not notice.routine]


def measure_volumes(result):
    """WM, then the thalami."""
    rows = (row for row in result.region_table() if row["index"] in THALAMI)
    return [result.volumes_ml[2], sum(row["volume_ml"] for row in rows)]


def draw_vessels(head):
    """About a fifth of the CSF."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=head.truth.data.shape), 1)
    return (head.truth.data == 1) & (field > np.quantile(field, 0.8))


def test_clean_scan_has_metrics_and_no_notice(baseline):
    assert list_codes(baseline) == []
    assert baseline.quality["wm_noise_percent"] == pytest.approx(100 * 3.5 / 40, rel=0.2)
    assert baseline.quality["ringing_percent"] < 5


def test_enhanced_vessels_are_csf(head, baseline):
    is_vessel = draw_vessels(head)
    result = segment_image(head, np.where(is_vessel, VESSEL_SIGNAL, head.scans["t1"].data))
    assert list_codes(result) == ["contrast-agent"]
    assert np.mean(result.labels[is_vessel] == 1) > 0.9
    np.testing.assert_allclose(measure_volumes(result), measure_volumes(baseline), rtol=0.03)
    assert np.median(result.corrected()[is_vessel]) > 1.5 * WM_SIGNAL


def test_bright_arteries_and_marrow_are_no_contrast_agent(head):
    is_deep = ndimage.binary_erosion(head.truth.data > 0, iterations=5)
    is_bright = draw_vessels(head) & ~is_deep
    result = segment_image(head, np.where(is_bright, VESSEL_SIGNAL, head.scans["t1"].data))
    assert list_codes(result) == []


def test_t2_given_as_t1_has_no_artefact_notice(head):
    codes = list_codes(segment_image(head, head.scans["t2"].data))
    assert not {"contrast-agent", "motion", "noise"} & set(codes)


@pytest.mark.parametrize(("shift_mm", "expected"), [(0.3, []), (4, ["motion"])])
def test_motion_notice_follows_its_amplitude(head, shift_mm, expected):
    image = head.scans["t1"].data
    frequencies = fft.fftfreq(image.shape[1])[:, None]
    is_moved = (np.abs(frequencies) > 0.12) & (np.abs(frequencies) < 0.2)
    phases = np.exp(-2j * np.pi * frequencies * is_moved * shift_mm / VOXEL_MM)
    moved = np.abs(fft.ifft(fft.fft(image, axis=1) * phases, axis=1)).astype(np.float32)
    assert list_codes(segment_image(head, moved)) == expected


@pytest.mark.parametrize(("std", "expected"), [(6, []), (14, ["noise"])])
def test_noise_notice_follows_its_amplitude(head, std, expected):
    image = head.scans["t1"].data
    noise = std * np.random.default_rng(0).standard_normal(image.shape, np.float32)
    assert list_codes(segment_image(head, np.abs(image + noise))) == expected


@pytest.fixture
def noisy_cube():
    return np.pad(np.random.default_rng(0).normal(0, 0.1, (40,) * 3), 5, constant_values=np.nan)


@pytest.mark.parametrize("axis", range(3))
def test_ringing_is_measured_apart_from_noise(noisy_cube, axis):
    noise, ringing = measure_artefacts(noisy_cube, np.ones(3))
    assert noise == pytest.approx(0.1, rel=0.1) and ringing < 0.04
    wave = np.moveaxis(0.1 * np.sin(0.8 * np.arange(50))[:, None, None], 0, axis)
    noise, ringing = measure_artefacts(noisy_cube + wave, np.ones(3))
    assert noise == pytest.approx(0.1, rel=0.1) and ringing > 0.09


def test_dark_lesions_are_no_ringing(noisy_cube):
    field = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=noisy_cube.shape), 2.5)
    lesions = np.exp(0.7 * field / field.std()) / 2
    assert measure_artefacts(noisy_cube - lesions, np.ones(3))[1] < 0.04


def test_alternating_thick_slices_are_no_ringing(noisy_cube):
    volume = noisy_cube + 0.2 * (np.arange(50) % 2)
    assert measure_artefacts(volume, np.array([1.0, 1, 3]))[1] < 0.04


def test_too_little_tissue_is_not_measured(noisy_cube):
    assert measure_artefacts(noisy_cube[:10, :10, :10].copy(), np.ones(3)) is None


def test_real_enhanced_scan_agrees_with_unenhanced(data):
    enhanced = segment(data / "real/unusual/patient07_t1gd.nii.gz")
    unenhanced = segment(data / "real/lesions/patient07/t1.nii.gz")
    assert list_codes(enhanced) == ["contrast-agent"] and list_codes(unenhanced) == []
    changes = np.divide(measure_volumes(enhanced), measure_volumes(unenhanced)) - 1
    assert (np.abs(changes) < 0.03).all()
