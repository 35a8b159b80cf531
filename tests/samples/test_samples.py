import numpy as np
import pytest
from scipy import ndimage

from napari_tsem import samples


@pytest.fixture(scope="module")
def head():
    return samples.head(voxel_mm=3)


def test_head_has_adult_tissue_volumes(head):
    volumes = np.bincount(head.truth.data.astype(int).ravel())[1:] * 3**3 / 1000
    np.testing.assert_allclose(volumes, [300, 750, 530], rtol=0.15)


@pytest.mark.parametrize(
    ("contrast", "dark_to_bright"),
    [("t1", [1, 2, 3]), ("t2", [3, 2, 1]), ("pd", [3, 2, 1]), ("flair", [1, 3, 2])],
)
def test_contrasts_order_tissue_means(head, contrast, dark_to_bright):
    means = ndimage.mean(head.scans[contrast].data, head.truth.data, dark_to_bright)
    assert np.all(np.diff(means) > 0)


def test_lesions_are_wm_and_bright_on_flair(head):
    lesions, flair = head.lesions.data > 0, head.scans["flair"].data
    assert ndimage.label(lesions)[1] == 5
    assert np.all(head.truth.data[lesions] == 3)
    assert flair[lesions].mean() > 1.3 * flair[head.truth.data == 2].mean()
    np.testing.assert_array_equal(head.regions.data == 77, lesions)


def test_regions_cover_brain_with_correct_laterality(head):
    regions = head.regions.data
    np.testing.assert_array_equal(regions > 0, head.truth.data > 0)
    left, right = (np.argwhere(regions == code)[:, 0].mean() for code in (10, 49))
    assert head.regions.grid.affine[0, 0] * (right - left) > 15


def test_five_class_slice_has_published_statistics():
    sample = samples.five_class_slice(sigma=10)
    classes = [sample.scans["t1"].data[sample.truth.data == k] for k in range(1, 6)]
    np.testing.assert_allclose([c.mean() for c in classes], [20, 80, 100, 120, 160], atol=0.7)
    np.testing.assert_allclose([c.std() for c in classes], [3.5, 10, 10, 10, 10], rtol=0.05)


def test_template_is_skull_stripped():
    scan = samples.template()
    volume_ml = np.count_nonzero(scan.data) * scan.grid.voxel_ml
    assert 1700 < volume_ml < 2100  # The template's brain is large, but a head is over 3,000 mL.
