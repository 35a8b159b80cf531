"""Regression tests for headers and masks that gave wrong volumes without a notice."""

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from spheres import MASK, TRUTH, simulate_scan, to_nifti

from napari_tsem import InputError, segment
from napari_tsem.core.progress import finish
from napari_tsem.inputs import compute_fingerprint
from napari_tsem.io.masks import binarize_mask
from napari_tsem.io.nrrd import read_segments, renumber_segments, write_segments
from napari_tsem.io.read import read_scan
from napari_tsem.io.write import write_nifti
from napari_tsem.pipeline import prepare_inputs

QFORM, SCALED_SFORM = np.diag([2.0, 2, 2, 1]), np.diag([2.2, 2.2, 2.2, 1])
VOLUME = np.arange(6 * 7 * 8, dtype=np.int16).reshape(6, 7, 8)


def save_with_xforms(path, qform_code, sform_code):
    image = nib.Nifti1Image(simulate_scan(), None)
    image.header.set_qform(QFORM, qform_code)
    image.header.set_sform(SCALED_SFORM, sform_code)
    nib.save(image, path)
    return path


@pytest.mark.parametrize(
    ("codes", "expected_mm"), [((1, 2), 2), ((1, 4), 2), ((0, 1), 2.2), ((2, 1), 2.2)]
)
def test_xform_with_scanner_code_determines_voxel_size(tmp_path, codes, expected_mm):
    path = save_with_xforms(tmp_path / "a.nii", *codes)
    inputs = finish(
        prepare_inputs({"t1": path}, mask=to_nifti(MASK.astype(np.uint8), SCALED_SFORM))
    )
    assert inputs.grid.voxel_ml == pytest.approx(expected_mm**3 / 1000)
    np.testing.assert_array_equal(inputs.mask, MASK)
    assert [notice.code for notice in inputs.notices] == ["scanner-size"] * (expected_mm == 2)


@pytest.mark.parametrize("codes", [(1, 1), (2, 2), (0, 2)])
def test_ambiguous_voxel_size_is_rejected(tmp_path, codes):
    with pytest.raises(InputError, match=r"2.2 × 2.2 × 2.2, but .* 2 × 2 × 2"):
        read_scan(save_with_xforms(tmp_path / "a.nii", *codes))


@pytest.mark.parametrize(("unit", "size"), [("meter", "1000"), ("micron", "0.001")])
@pytest.mark.parametrize("role", ["t1", "t2"])
def test_implausible_head_size_is_rejected(unit, size, role):
    scans = {"t1": to_nifti(simulate_scan()), "t2": to_nifti(simulate_scan("t2"))}
    scans[role].header.set_xyzt_units(unit)
    with pytest.raises(InputError, match=f"{role}: a voxel size of {size} ×"):
        segment(**scans)


@pytest.mark.parametrize(
    ("unit", "expected_mm"), [("mm", 2), ("cm", 20), ("microns", 0.002), ("m", 2000)]
)
def test_nrrd_units_convert_to_mm(tmp_path, unit, expected_mm):
    fields = {"space": "RAS", "space directions": 2 * np.eye(3), "space units": [unit] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), VOLUME, fields | {"space origin": [2, 2, 2]})
    grid = read_scan(tmp_path / "a.nrrd").grid
    np.testing.assert_allclose(
        grid.affine[:3], np.column_stack([expected_mm * np.eye(3), [expected_mm] * 3])
    )
    assert grid.is_oriented


@pytest.mark.parametrize("name", ["a.hdr", "a.nii", "a.nrrd", "bare.nrrd"])
def test_unoriented_input_gives_unoriented_aligned_outputs(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".nrrd":
        nrrd.write(str(path), VOLUME, {"spacings": [1, 2, 3]} if name == "a.nrrd" else {})
    else:
        image = (nib.AnalyzeImage if name == "a.hdr" else nib.Nifti1Image)(VOLUME, None)
        image.header.set_zooms([1, 2, 3])
        image.to_filename(path)
    grid = read_scan(path).grid
    assert not grid.is_oriented
    assert grid.voxel_ml == (None if name == "bare.nrrd" else pytest.approx(0.006))
    write_nifti(tmp_path / "out.nii", VOLUME, grid)
    write_segments(tmp_path / "out.seg.nrrd", VOLUME, grid, {1: ("a", "#000000")})
    assert not read_scan(tmp_path / "out.nii").grid.is_oriented
    for output in ("out.nii", "out.seg.nrrd"):
        assert sitk.ReadImage(path).IsSameImageGeometryAs(sitk.ReadImage(tmp_path / output))


def test_unoriented_mask_is_applied_by_voxel_index(tmp_path):
    asymmetric = MASK & (np.arange(48) < 30)[:, None, None]
    nib.AnalyzeImage(asymmetric.astype(np.uint8), np.eye(4)).to_filename(tmp_path / "mask.hdr")
    inputs = finish(prepare_inputs({"t1": to_nifti(simulate_scan())}, mask=tmp_path / "mask.hdr"))
    np.testing.assert_array_equal(inputs.mask, asymmetric)


@pytest.mark.parametrize("interpolator", [sitk.sitkLanczosWindowedSinc, sitk.sitkBSpline])
@pytest.mark.parametrize(
    ("full_scale", "dtype"), [(1, np.float32), (255, np.float32), (255, np.uint8)]
)
def test_resampled_mask_preserves_volume(interpolator, full_scale, dtype):
    image = sitk.GetImageFromArray((full_scale * (TRUTH > 1)).astype(dtype))
    rotation = sitk.Euler3DTransform((24, 24, 24), 0.1, 0.05, 0)
    resampled = sitk.GetArrayFromImage(sitk.Resample(image, rotation, interpolator)).astype(
        np.float32
    )
    assert binarize_mask(resampled).sum() == pytest.approx((TRUTH > 1).sum(), rel=0.01)


def test_label_image_and_stripped_scan_binarize_at_zero():
    label_image = np.where(TRUTH > 1, 40, MASK * (1 + np.arange(48) % 30))
    for image in (
        TRUTH,
        label_image,
        np.abs(simulate_scan()),
        ndimage.gaussian_filter(simulate_scan(noise=0), 1) * MASK,
    ):
        np.testing.assert_array_equal(binarize_mask(image.astype(np.float32)), MASK)


def test_mask_of_none_is_rejected():
    with pytest.raises(InputError, match=r'"auto".*"none"'):
        segment(simulate_scan(), mask=None)


def test_fingerprint_is_invariant_to_storage_order():
    image = to_nifti(simulate_scan())
    reoriented = image.as_reoriented([[2, -1], [0, -1], [1, 1]])
    fingerprints = [
        compute_fingerprint(read_scan(each))
        for each in (image, reoriented, to_nifti(simulate_scan(seed=1)))
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def round_trip_slicer_segments(path, layers, *segments):
    """Write as Slicer does, then read and renumber. A segment is (ID, name, layer, value)."""
    fields = {"space": "LPS", "space directions": np.eye(3), "kinds": ["domain"] * 3}
    if layers.ndim == 4:
        fields["space directions"] = np.vstack([[np.nan] * 3, np.eye(3)])
        fields["kinds"].insert(0, "list")
    for index, values in enumerate(segments):
        attributes = zip(("ID", "Name", "Layer", "LabelValue"), map(str, values), strict=True)
        fields |= {
            f"Segment{index}_{key}": value for key, value in [*attributes, ("Color", "1 0 0")]
        }
    nrrd.write(str(path), layers.astype(np.uint8), fields)
    return renumber_segments(read_scan(path).data, path, ["CSF", "GM", "WM"])


def test_segments_match_by_name_or_id_across_values_and_layers(tmp_path):
    path, swapped = tmp_path / "a.seg.nrrd", np.array([0, 1, 3, 2])[TRUTH]
    segments = ("Segment_1", "Fluid", 0, 1), ("Segment_3", "WM", 0, 2), ("x", "GM", 0, 3)
    np.testing.assert_array_equal(round_trip_slicer_segments(path, swapped, *segments), TRUTH)
    layered = ("a", "CSF", 0, 1), ("b", "GM", 0, 2), ("c", "WM", 1, 1)
    layers = np.array([TRUTH.clip(0, 2), TRUTH == 3])
    np.testing.assert_array_equal(round_trip_slicer_segments(path, layers, *layered), TRUTH)
    with pytest.raises(InputError, match="'Tumour' is none of"):
        round_trip_slicer_segments(path, swapped, *segments[:2], ("x", "Tumour", 0, 3))


def test_labels_above_255_round_trip(tmp_path):
    path, labels = tmp_path / "a.seg.nrrd", 1003 * MASK.astype(np.int32)
    write_segments(
        path, labels, read_scan(to_nifti(simulate_scan())).grid, {1003: ("Gyrus", "#ff0000")}
    )
    np.testing.assert_array_equal(read_scan(path).data, labels)
    assert read_segments(path) == {1003: ("Gyrus", "#ff0000")}
