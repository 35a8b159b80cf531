"""A fit that is wrong in some lobes carries a notice that names them."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from spheres import to_nifti

from napari_tsem import segment


@pytest.fixture(scope="module")
def scan(data):
    t1, labels = (
        nib.as_closest_canonical(nib.squeeze_image(nib.load(data / "real/ageing/IXI056" / name)))
        for name in ("t1.nii.gz", "labels.nii.gz")
    )
    return t1.get_fdata(), labels.get_fdata() > 0, t1.affine


def list_poor_fits(image, mask, affine):
    notices = segment(to_nifti(image, affine), mask=mask).notices
    return [notice for notice in notices if notice.code == "poor-fit"]


def test_healthy_head_has_no_notice(scan):
    assert list_poor_fits(*scan) == []


def test_mask_that_cuts_one_side_names_that_side(scan):
    image, mask, affine = scan
    is_left = np.arange(len(mask))[:, None, None] < ndimage.center_of_mass(mask)[0] - 3
    mask = np.where(is_left, ndimage.binary_erosion(mask, iterations=3), mask)
    (notice,) = list_poor_fits(image, mask, affine)
    assert "left parietal lobe" in notice
    assert "right" not in notice
    assert "mask" in notice


def test_saturated_scan_has_too_much_wm(scan):
    image, mask, affine = scan
    notices = list_poor_fits(image.clip(max=np.quantile(image[mask], 0.65)), mask, affine)
    assert any("more WM" in notice for notice in notices)


def test_neck_in_the_mask_is_reported(data):
    directory = data / "real/flair/P3"
    notices = segment(directory / "t1.nii.gz", flair=directory / "flair.nii.gz").notices
    assert any(each.code == "poor-fit" and "outside the brain" in each for each in notices)
