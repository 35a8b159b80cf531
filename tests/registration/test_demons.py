"""The registration's kernels, each against a slow reference implementation."""

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from napari_tsem.atlas.icbm152 import load_default_atlas
from napari_tsem.atlas.sampling import AtlasSampler, sample_atlas, sample_parcels
from napari_tsem.core.lattice import Lattice
from napari_tsem.registration import demons
from napari_tsem.registration.transform import Transform

SHAPE = 44, 40, 36  # More than one slab.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def create_smooth_field(rng, *leading):
    field = ndimage.gaussian_filter(rng.normal(size=(*leading, *SHAPE)), 3, axes=(-3, -2, -1))
    return (field / field.std()).astype(np.float32)


def compute_determinant(field):
    gradients = np.array([np.gradient(axis) for axis in field])
    return np.linalg.det(np.moveaxis(gradients, (0, 1), (-2, -1)) + np.eye(3))


@pytest.mark.parametrize("is_stiff", [False, True])
def test_demons_matches_reference(rng, is_stiff):
    fixed, moving, field = (create_smooth_field(rng, *leading) for leading in ((), (), (3,)))
    weights = rng.random(SHAPE, np.float32)
    affine = from_matvec(0.7 * np.eye(3) + rng.normal(0, 0.02, (3, 3)), [6, 6, 6])
    stiffness, previous = rng.random(SHAPE, np.float32) if is_stiff else None, field
    actual = demons.run_demons(fixed, weights, moving, affine, field, 2, stiffness)
    for _ in range(2):
        points = apply_affine(affine, np.moveaxis(np.indices(SHAPE) + field, 0, -1))
        warped = ndimage.map_coordinates(moving, np.moveaxis(points, -1, 0), order=1)
        gradient, residual = np.array(np.gradient((fixed + warped) / 2)), fixed - warped
        norm = (gradient**2).sum(axis=0) + residual**2 + demons.GRADIENT_EPSILON
        if is_stiff:
            pressure = stiffness * (compute_determinant(field) - 1).clip(-1, 1)
            step = demons.MOMENTUM * (field - previous) + np.array(np.gradient(pressure))
            previous, field = field, field + step
        field = field + 2 * weights * residual * gradient / norm
        field = ndimage.gaussian_filter(field, demons.FIELD_SIGMA, radius=2, axes=(1, 2, 3))
    interior = np.s_[:, 9:-9, 9:-9, 9:-9]
    np.testing.assert_allclose(actual[interior], field[interior], atol=2e-3)


@pytest.mark.parametrize("x_sign", [1, -1])
def test_atlas_sampling_matches_the_transform(rng, x_sign):
    atlas, lattice = load_default_atlas(), Lattice(rng.random((50, 50, 50)) < 0.3, np.ones(3))
    to_atlas = from_matvec(2.4 * np.eye(3) + rng.normal(0, 0.1, (3, 3)), [-40, -70, -40])
    to_atlas, field = np.diag([x_sign, 1, 1, 1]) @ to_atlas, create_smooth_field(rng, 3)
    transform = Transform("a", "b", np.diag([2.0, 2, 2, 1]), to_atlas, field)
    to_world = from_matvec(np.diag([1.1, 1.3, 0.9]), [5, 4, 6])
    indices = AtlasSampler(atlas, transform, to_world).compute_indices(lattice)

    points = transform.apply(apply_affine(to_world, lattice.get_coordinates().T))
    _, y, z = apply_affine(np.linalg.inv(atlas.affine), points).T
    expected = atlas.prior_costs[tuple(np.rint([abs(points[:, 0]), y, z]).astype(int))].T
    assert np.mean(sample_atlas(atlas.prior_costs, indices) == expected) > 0.999
    left = sample_atlas(atlas.parcels, indices)
    expected = np.where(points[:, 0] > 0, atlas.labels.right_codes[left], left)
    assert np.mean(sample_parcels(atlas, indices) == expected) > 0.999
