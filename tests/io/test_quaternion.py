"""A 180° qform quaternion whose rounded components have a norm above 1."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from spheres import simulate_scan

from napari_tsem import InputError, load, segment
from napari_tsem.io.read import read_scan
from napari_tsem.io.write import write_nifti

AFFINE = np.array([[-1, 0, 0, 5], [0, 0, 2, 6], [0, 1.5, 0, 7], [0, 0, 0, 1]])
VOLUME = np.arange(6 * 7 * 8, dtype=np.float32).reshape(6, 7, 8)


def create_image(component=0.707107, volume=VOLUME, image_class=nib.Nifti1Image):
    image = image_class(volume, None)
    image.header.set_qform(AFFINE, "scanner")
    image.header["quatern_b"] = 0
    image.header["quatern_c"] = image.header["quatern_d"] = component
    return image


@pytest.mark.parametrize("component", [0.707107, 0.70711, 0.71])
@pytest.mark.parametrize(
    ("image_class", "name"),
    [
        (nib.Nifti1Image, "a.nii"),
        (nib.Nifti1Image, "a.nii.gz"),
        (nib.Nifti1Pair, "a.img"),
        (nib.Nifti2Image, "a.nii.gz"),
        (nib.Nifti2Pair, "a.hdr"),
    ],
)
def test_rounded_quaternion_is_normalized(tmp_path, image_class, name, component):
    create_image(component, image_class=image_class).to_filename(tmp_path / name)
    actual = read_scan(tmp_path / name)
    np.testing.assert_array_equal(actual.data, VOLUME)
    np.testing.assert_allclose(actual.grid.affine, AFFINE, atol=1e-6)
    write_nifti(tmp_path / "out.nii", VOLUME, actual.grid)
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii").affine, AFFINE, atol=1e-6)


def test_outputs_reopen_with_input_geometry(tmp_path):
    create_image(volume=simulate_scan()).to_filename(path := tmp_path / "a.nii.gz")
    result = segment(path, anatomy=False)
    result.save(tmp_path / "out", slicer=True)
    reopened = load(tmp_path / "out")
    np.testing.assert_array_equal(reopened.labels, result.labels)
    np.testing.assert_allclose(reopened.grid.affine, AFFINE, atol=1e-6)
    for name in ("a_dseg.nii.gz", "a.seg.nrrd"):
        assert sitk.ReadImage(path).IsSameImageGeometryAs(sitk.ReadImage(tmp_path / "out" / name))


def test_rounded_quaternion_is_used_when_sform_is_scaled(tmp_path):
    image = create_image()
    image.header.set_sform(np.diag([1.1, 1.1, 1.1, 1]) @ AFFINE, "mni")
    image.to_filename(tmp_path / "a.nii")
    for source in (tmp_path / "a.nii", nib.load(tmp_path / "a.nii")):
        np.testing.assert_allclose(read_scan(source).grid.affine, AFFINE, atol=1e-6)


def test_invalid_quaternion_is_rejected_unless_sform_replaces_it(tmp_path):
    image = create_image(component=1)
    image.to_filename(tmp_path / "a.nii")
    with pytest.raises(InputError, match=r"quaternion .* has norm 1\.414"):
        read_scan(tmp_path / "a.nii")
    image.header.set_sform(AFFINE, "scanner")
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(read_scan(tmp_path / "a.nii").grid.affine, AFFINE)
