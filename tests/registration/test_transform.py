import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_tsem import InputError
from napari_tsem.registration.transform import Transform

SHAPE = 30, 34, 26


@pytest.fixture(scope="module")
def transform():
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(3, *SHAPE)), 5, axes=(1, 2, 3))
    rotation = Rotation.from_euler("xyz", [20, -10, 100], degrees=True).as_matrix()
    to_source = from_matvec(rotation @ np.diag([-2, 2.1, 1.9]), [10, -30, 5])
    to_target = from_matvec(np.diag([-2.2, 2, 2.4]) + rng.normal(0, 0.1, (3, 3)), [40, -50, -20])
    return Transform("scan", "atlas", to_source, to_target, (0.8 * field / field.std()).astype("f"))


@pytest.fixture(scope="module")
def points(transform):
    indices = np.random.default_rng(1).uniform(1, np.subtract(SHAPE, 2), (200, 3))
    return apply_affine(transform.grid_to_source, indices)


def test_inverse_maps_points_back(transform, points):
    inverse = transform.invert()
    assert (inverse.source, inverse.target) == ("atlas", "scan")
    assert np.abs(apply_affine(inverse.affine, transform.apply(points)) - points).max() > 2
    np.testing.assert_allclose(inverse.apply(transform.apply(points)), points, atol=0.1)


def test_jacobian_matches_finite_differences(transform, points):
    columns = [
        transform.apply(points + step) - transform.apply(points - step) for step in np.eye(3)
    ]
    expected = np.linalg.det(np.stack(columns, axis=-1) / 2)
    assert expected.std() > 0.1
    np.testing.assert_allclose(transform.compute_jacobian(points), expected, atol=0.04)


def test_itk_applies_the_saved_file(transform, points, tmp_path):
    transform.save(tmp_path / "xfm.h5")
    saved, flip = sitk.ReadTransform(tmp_path / "xfm.h5"), np.array([-1, -1, 1])
    actual = [saved.TransformPoint(point) for point in points * flip]
    np.testing.assert_allclose(actual * flip, transform.apply(points), atol=1e-3)
    with pytest.raises(InputError, match="new file"):
        transform.save(tmp_path / "xfm.h5")
