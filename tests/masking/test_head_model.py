"""Whole heads of unusual contrast or position, and tissue that looks like brain but is not."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from napari_tsem import InputError, samples, segment
from napari_tsem.image.morphology import close_mask, dilate_mask
from napari_tsem.masking.detection import find_mask

MM = 2.0


def compute_dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def head():
    return samples.head(MM)


@pytest.fixture(scope="module")
def scan(head):
    return head.scans["t1"].data, head.truth.data, head.truth.grid.affine


def convert_contrast(t1, truth, contrast):
    relative, rng = t1 / np.median(t1[truth == 3]), np.random.default_rng(0)
    has_signal = (relative > 0.17) | (truth > 0)
    if contrast == "T1 map":
        return np.where(has_signal, 1 / (relative + 0.15), rng.uniform(0, 3, t1.shape))
    return np.where(has_signal, relative - 0.55, rng.normal(0, 0.04, t1.shape))


@pytest.mark.parametrize("contrast", ["T1 map", "signed inversion recovery"])
def test_brain_is_extracted_for_unusual_contrast(scan, contrast):
    t1, truth, affine = scan
    mask, kind = find_mask(convert_contrast(t1, truth, contrast).astype(np.float32), affine)
    assert kind == "head"
    assert compute_dice(mask, truth > 0) > 0.96


def test_brain_is_extracted_with_wrong_header_axes(scan):
    t1, truth = (volume.transpose(2, 0, 1)[::-1] for volume in scan[:2])
    assert compute_dice(find_mask(t1, scan[2])[0], truth > 0) > 0.96


def test_oversized_head_is_rejected(scan):
    with pytest.raises(InputError, match="voxel size may be wrong"):
        find_mask(scan[0], np.diag([1.4 * MM] * 3 + [1]))


def test_muscle_that_touches_cortex_is_not_brain(scan):
    t1, truth, affine = scan
    x, y, z = (np.indices(t1.shape).T - np.argwhere(truth).mean(axis=0)).T
    is_lateral = (x > 0) & (np.hypot(y, z) * MM < 30)
    muscle = is_lateral & dilate_mask(truth > 0, 12 / MM) & ~dilate_mask(truth > 0, 2 / MM)
    bridge = (x > 0) & (np.hypot(y, z) * MM < 4) & dilate_mask(truth > 0, 4 / MM) & (truth < 2)
    image = np.where(muscle | bridge, np.median(t1[truth == 2]), t1)
    assert find_mask(image.astype(np.float32), affine)[0][muscle].mean() < 0.1


def test_dura_inside_a_given_mask_is_not_cortex(scan):
    t1, truth, affine = scan
    envelope = close_mask(truth > 1, 12 / MM)
    is_upper = np.arange(t1.shape[2]) > np.argwhere(truth)[:, 2].mean()
    mask = (truth > 0) | (dilate_mask(envelope, 6 / MM) & is_upper)
    dura = mask & ~dilate_mask(envelope, 3.6 / MM) & is_upper
    dura &= ndimage.gaussian_filter(np.random.default_rng(0).normal(size=t1.shape), 3) > 0.005
    image = np.where(dura, np.median(t1[truth == 2]), np.where(mask & (truth == 0), 30, t1))
    result = segment(nib.Nifti1Image(image.astype(np.float32), affine), mask=mask)
    np.testing.assert_array_equal(result.mask, mask)
    assert np.mean(result.labels[dura] > 1) < 0.15
    assert np.mean(result.labels[truth == 2] > 1) > 0.9


@pytest.mark.parametrize("name", ["mp2rage_uni", "spin_echo_t1"])
def test_unusual_real_heads_are_segmented(data, name):
    result = segment(data / f"real/unusual/{name}.nii.gz")
    assert result.mask_kind == "head"
    assert result.regions is not None
    assert 1100 < sum(result.volumes_ml[1:]) < 1400


def test_rescan_gives_the_same_volumes(data):
    first, second = (segment(data / f"real/rescans/934/visit{n}_t1.nii.gz") for n in (1, 2))
    assert first.volumes_ml[1] == pytest.approx(second.volumes_ml[1], rel=0.01)
    assert first.intracranial_ml == pytest.approx(second.intracranial_ml, rel=0.006)


def test_wide_ventricles_keep_the_intracranial_volume(data):
    directory = data / "real/heads/IXI039"
    t1, regions = (
        nib.squeeze_image(nib.load(directory / f"{n}.nii.gz")) for n in ("t1", "regions")
    )
    image, ventricles = t1.get_fdata(dtype=np.float32), np.isin(regions.get_fdata(), (4, 43))
    enlarged = np.where(dilate_mask(ventricles, 5), np.quantile(image[ventricles], 0.2), image)
    expected, actual = (find_mask(each, t1.affine)[0].sum() for each in (image, enlarged))
    assert actual == pytest.approx(expected, rel=0.02)
