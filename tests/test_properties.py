"""Invariants that must hold for any input."""

import subprocess
import sys

import numpy as np
import phantom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from napari_tsem import InputError, segment
from napari_tsem.core.fit import MIN_VOXELS_PER_CLASS
from napari_tsem.pipeline.preparation import MIN_COVERAGE
from napari_tsem.settings import INITS, METHODS, MIN_CLASSES

DETERMINISTIC = settings(derandomize=True, deadline=None, database=None)
HEAD = phantom.create_head(voxel_mm=3, noise=6)
T1, SPACING = np.rint(HEAD.images["t1"]), np.array([3.0, 3.2, 3.5])


@pytest.fixture(scope="module")
def baseline():
    return segment(T1, mask=HEAD.mask, spacing=SPACING)


@settings(DETERMINISTIC, max_examples=8)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.integers(0, 5))
def test_result_is_invariant_to_axis_order_flips_and_padding(baseline, axes, flips, padding):
    def reorient_volume(volume):
        return np.pad(np.flip(volume, tuple(flips)).transpose(axes), (padding, 2 * padding))

    result = segment(reorient_volume(T1), mask=reorient_volume(HEAD.mask), spacing=SPACING[axes])
    np.testing.assert_array_equal(result.labels, reorient_volume(baseline.labels))
    np.testing.assert_allclose(result.volumes_ml, baseline.volumes_ml, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, ">i4", np.float64])
def test_labels_are_invariant_to_dtype(baseline, dtype):
    result = segment(T1.astype(dtype), mask=HEAD.mask, spacing=SPACING)
    np.testing.assert_array_equal(result.labels, baseline.labels)


@pytest.mark.parametrize("factor", [1e-9, 0.37, 1e12])
def test_intensity_scale_changes_only_the_units(baseline, factor):
    result = segment(T1 * factor, mask=HEAD.mask, spacing=SPACING)
    assert np.count_nonzero(result.labels != baseline.labels) <= 2  # Rounding can break a tie.
    np.testing.assert_allclose(result.means, baseline.means * factor, rtol=1e-4)


VALUES = st.one_of(st.integers(0, 9).map(float), st.floats(width=32))


def list_valid_errors(channels, classes):
    """The codes or phrases of the errors that this input justifies. The mask has every voxel."""
    if channels[0].ndim == 1:
        return ["not-a-scan"]
    if channels[0].shape[3:] > (1,):
        return ["several-volumes"]
    values = np.float32(channels).reshape(len(channels), -1).astype(float)
    is_finite = np.isfinite(values)
    complete = values[:, is_finite.all(axis=0)]
    # Differences far below the intensity range are lost when values are standardized in float32.
    resolution = 1e-6 * np.abs(values[is_finite]).max(initial=1e-45)
    conditions = {
        "has values for only": is_finite.mean() < MIN_COVERAGE,
        "mask is empty": is_finite.any(axis=0).sum() < MIN_VOXELS_PER_CLASS * MIN_CLASSES,
        "constant or empty": len(np.unique(values[is_finite])) < 2,
        "Too few voxels": complete.shape[1] < MIN_VOXELS_PER_CLASS * classes,
        "different values": np.unique(np.rint(complete / resolution), axis=1).shape[1] < classes,
    }
    return [phrase for phrase, is_met in conditions.items() if is_met]


@settings(DETERMINISTIC, max_examples=150)
@given(
    arrays(np.float32, array_shapes(min_dims=1, max_dims=4, max_side=9), elements=VALUES),
    st.sampled_from([0, 0, 1, 30]),
    st.fixed_dictionaries(
        {
            "classes": st.integers(2, 6),
            "method": st.sampled_from(METHODS),
            "init": st.sampled_from(INITS),
            "as_published": st.booleans(),
            "mask": st.sampled_from(["auto", "none"]),
        }
    ),
    st.booleans(),
)
def test_small_array_gives_valid_result_or_justified_error(array, noise, options, two_channels):
    with np.errstate(all="ignore"):
        array = array + noise * np.random.default_rng(0).random(array.shape)
    channels = [array, np.flip(array)] if two_channels else [array]
    if sorted([*array.shape[:3], 1, 1])[-2] >= 8:  # "auto" would then mask part of the array.
        options = options | {"mask": "none"}
    try:
        result = segment(*channels, **options)
    except InputError as error:
        valid_errors = list_valid_errors(channels, options["classes"])
        assert any(key == error.code or key in str(error) for key in valid_errors), error
        return
    assert result.labels.max() <= options["classes"]
    np.testing.assert_allclose(result.fractions.sum(axis=-1), result.mask, atol=1e-4)
    np.testing.assert_allclose(result.probabilities.sum(axis=-1), result.mask, atol=1e-4)
    assert np.isfinite([*result.means.flat, *result.covariances.flat, result.criterion]).all()
    assert np.isfinite(list(result.quality.values())).all()


def test_image_that_is_all_halo_is_refused():
    image = np.zeros((1, 8, 9), np.float32)
    image[0, -1, -4:] = 2, 5, 0, -8.301657e37
    with pytest.raises(InputError, match="mask is empty"):
        segment(image, classes=2)


def test_library_imports_no_gui():
    script = "import sys, napari_tsem.cli, napari_tsem.pipeline; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numba" in modules
    assert not {"napari", "qtpy", "magicgui"} & set(modules)
