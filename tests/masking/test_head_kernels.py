"""Each fast part of the head model, against a slow and obvious one."""

from unittest.mock import Mock

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, sparse, stats
from scipy.spatial.distance import cdist

from napari_tsem.core.lattice import Lattice
from napari_tsem.image.geodesic import compute_geodesic_distance
from napari_tsem.masking import connectivity, head_metric


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_joint_histograms(rng):
    features = rng.uniform(0, head_metric.BIN_COUNT - 1.001, (2, 9, 10, 11)).astype(np.float32)
    points, labels = rng.normal(0, 4, (500, 3)).astype(np.float32), rng.integers(0, 4, 500)
    matrix = from_matvec(np.eye(3) + rng.normal(0, 0.1, (3, 3)), [4, 5, 5]).astype(np.float32)
    actual = head_metric.compute_joint_histograms(features, matrix, points, labels.astype("u1"))
    for feature, joint in zip(features, actual, strict=True):
        values = ndimage.map_coordinates(feature, apply_affine(matrix, points).T, order=1, cval=-9)
        weights = (1 - np.abs(values[:, None] - np.arange(head_metric.BIN_COUNT))).clip(0)
        np.testing.assert_allclose(joint, np.eye(4)[labels].T @ weights, atol=1e-3)


def test_mutual_information(rng):
    joint = rng.integers(0, 9, (5, 7)).astype(float)
    entropies = [stats.entropy(p) for p in (joint.sum(axis=0), joint.sum(axis=1), joint.ravel())]
    expected = joint.sum() * (entropies[0] + entropies[1] - entropies[2])
    assert head_metric.compute_information(joint) == pytest.approx(expected)


def test_geodesic_distance(rng):
    lattice = Lattice(rng.random((7, 8, 9)) < 0.9, np.array([1, 1.5, 2]))
    points, cost = lattice.get_coordinates().T, rng.uniform(0.5, 2, lattice.size)
    initial = np.where(rng.random(lattice.size) < 0.05, rng.integers(0, 2, lattice.size), np.inf)
    lengths = cdist(points * lattice.spacing, points * lattice.spacing)
    weights = lengths * (cost + cost[:, None]) / 2 * (cdist(points, points, "chebyshev") == 1)
    expected = (initial + sparse.csgraph.dijkstra(sparse.csr_array(weights))).min(axis=1)
    np.testing.assert_allclose(compute_geodesic_distance(lattice, initial, cost), expected, 1e-5)


def test_random_walker_matches_direct_solution(rng):
    lattice = Lattice(np.ones((14, 5, 5), bool), np.full(3, 2.0))
    points, conductance = lattice.get_coordinates().T, rng.uniform(0.2, 1, lattice.size)
    distances = 2 * points[:, 0] - 13.0
    is_neighbour = cdist(points, points) == 1
    weights = np.outer(conductance, conductance) * is_neighbour / is_neighbour.sum(1, keepdims=True)
    errors = np.abs(distances) / connectivity.REGISTRATION_ERROR_MM
    absorption = connectivity.ABSORPTION * errors**4 * conductance
    laplacian = np.diag(weights.sum(axis=1) + absorption) - weights
    expected = np.linalg.solve(laplacian, absorption * (distances < 0))
    arrays = conductance.astype(np.float32), distances.astype(np.float32)
    actual = connectivity.compute_brain_probability(lattice, *arrays)
    np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("gap_mm", [-5, 5])
def test_random_walker_follows_a_perforated_gap_off_the_outline(gap_mm):
    lattice = Lattice(np.ones((20, 15, 15), bool), np.full(3, 2.0))
    x, y, z = lattice.get_coordinates()
    distances = (2 * x - 19).astype(np.float32)
    is_gap = (distances == gap_mm) & ((y != 7) | (z != 7))
    values = np.where(is_gap, 0.2, 0.7).astype(np.float32)
    parameters = Mock(mixture=Mock(means=np.array([[0.2], [0.7], [1]])))
    conductance = connectivity.compute_conductance(values, 0 * values, parameters, Mock(zero=[0]))
    probability = connectivity.compute_brain_probability(lattice, conductance, distances)
    assert probability[distances < gap_mm].min() > 0.65 > probability[distances > gap_mm].max()
