import numpy as np
import pytest
from phantom import create_five_class_slice, create_head


@pytest.fixture(scope="module")
def phantom():
    return create_head(voxel_mm=3)


def test_fractions_and_labels_agree(phantom):
    np.testing.assert_allclose(phantom.fractions.sum(axis=-1), phantom.mask, atol=1e-5)
    assert phantom.fractions.min() >= 0
    majority_labels = phantom.fractions.argmax(axis=-1) + 1
    assert np.mean(majority_labels[phantom.mask] == phantom.labels[phantom.mask]) > 0.999
    assert np.mean(phantom.fractions.max(axis=-1)[phantom.mask] < 0.9) > 0.2


def test_volumes_are_plausible_at_any_voxel_size(phantom):
    volumes = phantom.fractions.sum(axis=(0, 1, 2)) * 3**3 / 1000
    np.testing.assert_allclose(volumes, [330, 700, 550], rtol=0.2)
    coarse = create_head(voxel_mm=4).fractions.sum(axis=(0, 1, 2)) * 4**3 / 1000
    np.testing.assert_allclose(coarse, volumes, rtol=0.06)


@pytest.mark.parametrize(
    ("contrast", "dark_to_bright"),
    [("t1", [1, 2, 3]), ("t2", [3, 2, 1]), ("pd", [3, 2, 1]), ("flair", [1, 3, 2])],
)
def test_contrasts_order_the_tissues(phantom, contrast, dark_to_bright):
    image = phantom.images[contrast]
    assert image.dtype == np.float32
    assert np.all(np.diff([image[phantom.labels == k].mean() for k in dark_to_bright]) > 0)


def test_same_seed_gives_identical_head(phantom):
    np.testing.assert_array_equal(create_head(voxel_mm=3).images["t1"], phantom.images["t1"])


def test_bias_and_ventricles_follow_their_parameters(phantom):
    other = create_head(voxel_mm=3, noise=0, bias=40, ventricles=3)
    wm_gains = other.images["t1"][other.fractions[..., 2] == 1] / 120
    assert 0.8 <= wm_gains.min() < wm_gains.max() - 0.2 < 1
    assert (other.labels == 1).sum() * 27 > (phantom.labels == 1).sum() * 27 + 15_000


def test_five_class_slice_has_the_stated_statistics():
    image, labels = create_five_class_slice(sigma=10)
    assert image.shape == labels.shape == (256, 256)
    classes = [image[labels == k] for k in range(1, 6)]
    np.testing.assert_allclose([c.mean() for c in classes], [20, 80, 100, 120, 160], atol=0.5)
    np.testing.assert_allclose([c.std() for c in classes], [3.5, 10, 10, 10, 10], rtol=0.05)
