"""Each kernel against a slow reference implementation."""

import numpy as np
import pytest
from numpy.polynomial.legendre import legval3d
from scipy import ndimage, optimize, special, stats
from scipy.spatial.distance import mahalanobis

from napari_tsem.core import bias, diffusion, gaussians, spatial
from napari_tsem.core.initialization.kmeans import assign_nearest, run_kmeans
from napari_tsem.core.intensity import estimate_from_labels
from napari_tsem.core.lattice import Lattice
from napari_tsem.core.mixture import Layout, Mixture, compute_moments
from napari_tsem.core.sweep import (
    COST_UNIT,
    INFINITE_COST,
    INLIER,
    MAX_LOGIT,
    NO_SPATIAL_PRIOR,
    SUM_EXP,
    compute_map_labels,
    fast_exp,
    run_sweep,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[(30, 41, 53), (1, 37, 45)], ids=["3d", "2d"])
def lattice(request, rng):
    return Lattice(rng.random(request.param) < 0.8, np.array([3.0, 1.0, 1.5]))


def to_volume(lattice, packed):
    volume = np.zeros(lattice.mask.shape)
    volume[lattice.mask] = packed
    return volume


def shift_volume(volume, offset):
    return ndimage.shift(volume, -offset, order=0, mode="grid-constant")


def test_fast_exp():
    x = np.linspace(-30, 1, 500, dtype=np.float32)
    np.testing.assert_allclose([fast_exp(v) for v in x[x > -12]], np.exp(x[x > -12]), rtol=5e-5)
    assert all(0 < fast_exp(v) < 1e-5 for v in [*x[x <= -12], np.float32(-1e30)])


def test_conductance_matches_capped_paper_formula():
    x = np.linspace(-4, 4, 400, dtype=np.float32)
    expected = np.minimum(1, np.abs(x) ** (-9 / 5))
    np.testing.assert_allclose([diffusion.compute_conductance(v) for v in x], expected, rtol=3e-3)


def test_neighbour_count_and_inverse_square_weights(lattice):
    assert len(lattice.offsets) - 1 == (8 if lattice.mask.shape[0] == 1 else 6)
    weight = dict(zip(map(tuple, lattice.offsets), lattice.weights, strict=True))
    assert weight[0, 1, 0] / weight[0, 0, 1] == pytest.approx(1.5**2)


def test_neighbour_mean(lattice, rng):
    field = rng.random((2, lattice.size), np.float32)
    pairs = list(zip(lattice.weights, lattice.offsets, strict=True))
    coverage = sum(w * shift_volume(lattice.mask * 1.0, o) for w, o in pairs)
    total = sum(w * shift_volume(to_volume(lattice, field[1]), o) for w, o in pairs)
    expected = (total / coverage.clip(1e-6))[lattice.mask]
    np.testing.assert_allclose(lattice.average_neighbours(field)[1], expected, atol=1e-5)


def test_diffusion(lattice, rng):
    posterior = rng.dirichlet([0.3] * 3, lattice.size).T.astype(np.float32, order="C")
    h = np.array([to_volume(lattice, row) for row in posterior])
    for _ in range(10):
        flow = np.zeros_like(h)
        for weight, offset in zip(lattice.weights[1:], lattice.offsets[1:], strict=True):
            has_neighbour = shift_volume(lattice.mask, offset)
            gradient = (shift_volume(h, np.append(0, offset)) - h) * has_neighbour
            g = np.maximum(np.abs(gradient) / diffusion.EDGE_THRESHOLD, 1) ** (-9 / 5)
            flow += weight / lattice.weights.max() * g * gradient
        h = (h + 0.1 * flow) * lattice.mask
        h /= h.sum(axis=0).clip(1e-9)
    actual = diffusion.diffuse_posterior(lattice, posterior, np.empty_like(posterior))
    np.testing.assert_allclose(actual, h[:, lattice.mask], atol=3e-3)


def test_sample_indices_match_its_coordinates(rng):
    lattice = Lattice(rng.random((40, 41, 53)) < 0.8, np.ones(3))
    sample, indices = lattice.sample(5000)
    np.testing.assert_array_equal(sample.get_coordinates(), np.argwhere(lattice.mask)[indices].T)
    assert sample.size == pytest.approx(5000, rel=0.2)


@pytest.mark.parametrize("has_spatial_prior", [False, True])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_sweep(channel_count, has_spatial_prior, rng):
    size = 40_000  # More than one chunk, and not a multiple of the block size.
    covariances = create_covariances(rng, 3, channel_count)
    means = rng.normal(size=(3, channel_count))
    mixture = Mixture(Layout.from_class_count(3), means, covariances, np.ones(3) / 3, covariances)
    mixture = mixture.with_pairs(((0, 2),))
    values = rng.normal(0, 2, (channel_count, size)).astype(np.float32)
    context, sum_mask = rng.random((3, size), np.float32), rng.random(size) < 0.9
    prior, readout = rng.normal(size=(7, 4)), rng.random((2, 7))

    gaussians = [
        stats.multivariate_normal(f @ mixture.means, np.tensordot(f, covariances, 1))
        for f in mixture.layout.fractions
    ]
    densities = np.array([g.logpdf(values.T) for g in gaussians])
    logits = densities + prior[:, :1] + prior[:, 1:] @ context
    costs = rng.integers(100, size=(3, size), dtype=np.uint8)
    costs[2, 1024:2048] = INFINITE_COST  # Whole blocks, which the kernel skips.
    if has_spatial_prior:
        penalties = np.where(costs == INFINITE_COST, 1e4, COST_UNIT * costs)
        penalties = (mixture.layout.composition > 0) @ penalties
        logits, densities = logits - penalties, densities - penalties
    posterior = special.softmax(logits, axis=0)
    relative_density = np.exp(densities - [[g.logpdf(g.mean)] for g in gaussians]).max(axis=0)
    inlier = sum_mask * relative_density / (relative_density + 0.01)

    quadratic, log_peaks = mixture.compute_log_densities(np.arange(channel_count))
    prior[:, 0] += log_peaks - channel_count / 2 * np.log(2 * np.pi)
    spatial_prior = (costs, mixture.layout.cost_rows) if has_spatial_prior else NO_SPATIAL_PRIOR
    weights = quadratic, prior, readout
    actual = run_sweep(values, context, weights, spatial_prior, sum_mask, outlier_density=0.01)
    np.testing.assert_allclose(actual.maps, readout @ posterior, atol=1e-4)
    np.testing.assert_allclose(actual.statistics[INLIER], inlier, atol=1e-4)
    np.testing.assert_allclose(
        actual.sums, posterior * inlier @ compute_moments(values).T, 1e-3, 0.05
    )
    log_evidence = actual.statistics[MAX_LOGIT] + np.log(actual.statistics[SUM_EXP])
    np.testing.assert_allclose(log_evidence, special.logsumexp(logits, axis=0), atol=1e-3)


def test_m_step_gives_each_class_its_mean_and_covariance(rng):
    labels = rng.integers(2, size=5000)
    values = rng.normal(size=(2, 2)) @ rng.normal(size=(2, 5000)) * (1 + labels) + 3 * labels
    mixture = estimate_from_labels(values, labels, 2)
    for k in range(2):
        np.testing.assert_allclose(mixture.means[k], values[:, labels == k].mean(axis=1), 1e-6)
        expected = np.cov(values[:, labels == k], bias=True)
        np.testing.assert_allclose(mixture.covariances[k], expected, atol=2e-4)


def create_covariances(rng, count, channel_count):
    roots = rng.normal(size=(count, channel_count, channel_count))
    return roots @ roots.transpose(0, 2, 1) + 0.2 * np.eye(channel_count)


@pytest.mark.parametrize("channel_count", [1, 4])
def test_inverse_and_separations(channel_count, rng):
    means = rng.normal(size=(3, channel_count))
    covariances = create_covariances(rng, 3, channel_count)
    inverse = covariances[0].copy()
    log_determinant = gaussians.invert_in_place(inverse)
    np.testing.assert_allclose(inverse, np.linalg.inv(covariances[0]))
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariances[0])[1])
    separations = gaussians.compute_separations(means, covariances)
    for g, h in np.ndindex(3, 3):
        precision = np.linalg.inv((covariances[g] + covariances[h]) / 2)
        expected = np.inf if g == h else mahalanobis(means[g], means[h], precision)
        assert separations[g, h] == pytest.approx(expected)


def test_m_step_with_partial_volume_is_weighted_least_squares(rng):
    composition = Layout.from_class_count(3, ((0, 2), (1, 2))).composition
    values, components = rng.normal(size=(2, 900)), rng.integers(len(composition), size=900)
    sums = np.eye(len(composition))[components].T @ compute_moments(values).T
    covariances, design = create_covariances(rng, 3, 2), composition[components]
    weights = (design @ np.einsum("gaa->g", covariances))[:, None] ** -0.5
    means = gaussians.estimate_means(composition, np.zeros((3, 2)), covariances, sums)
    expected = np.linalg.lstsq(weights * design, weights * values.T)[0]
    np.testing.assert_allclose(means, expected, atol=1e-6)
    residuals = values.T - design @ means
    for g, actual in enumerate(gaussians.estimate_covariances(composition, means, sums)):
        scatter = residuals.T * design[:, g] @ residuals / design[:, g].sum()
        np.testing.assert_allclose(actual, scatter + gaussians.MIN_VARIANCE * np.eye(2), 1e-6)


def test_pseudolikelihood_maximum_matches_scipy(rng):
    context = rng.dirichlet([0.5] * 3, 4000).T
    posterior = special.softmax(3 * context + rng.normal(size=context.shape), axis=0)
    optimum = optimize.minimize_scalar(
        lambda b: -(posterior * special.log_softmax(b * context, axis=0)).sum()
    )
    assert spatial.maximize_pseudolikelihood(posterior, context) == pytest.approx(
        optimum.x, abs=0.01
    )


def test_bias_field(rng):
    lattice = Lattice(rng.random((20, 22, 24)) < 0.7, np.ones(3))
    coefficients, cube = rng.normal(0, 0.03, (1, len(bias.TERMS))), np.zeros((7, 7, 7))
    cube[tuple(bias.TERMS.T)] = coefficients[0]
    points = 2 * np.argwhere(lattice.mask) / (np.array(lattice.mask.shape) - 1) - 1
    actual = bias.BiasField(coefficients, lattice).evaluate(0)
    np.testing.assert_allclose(actual, np.exp(legval3d(*points.T, cube)), rtol=1e-4)


def test_bias_sums(rng):
    values, pure, context = rng.random((3, 2, 500), np.float32)
    known, inlier = rng.random((2, 500)) < 0.9, rng.random(500, np.float32)
    cells, sums = rng.integers(4, size=100).repeat(5), np.zeros((2, 2, 2, 4))
    factors = pure, np.arange(2), context, inlier, known
    bias._sum_cells(values, factors, cells, np.arange(0, 501, 5), sums)
    weights = inlier * pure[0] * context[0] ** 4 * known[1]
    expected = [np.bincount(cells, weights), np.bincount(cells, weights * values[1])]
    np.testing.assert_allclose(sums[1, 0], expected, atol=0.02)
    basis, weights = rng.random((5, 30)), rng.random((1, 30))
    np.testing.assert_allclose(
        bias._compute_gram_matrices(basis, weights)[0], basis * weights @ basis.T
    )


def test_nearest_centre_kmeans_and_map_labels(rng):
    values, centres = rng.random((3, 999), np.float32), rng.random((5, 3), np.float32)
    distances = np.linalg.norm(values - centres[..., None], axis=1)
    np.testing.assert_array_equal(assign_nearest(values, centres), distances.argmin(axis=0))
    labels = run_kmeans(values, centres)
    means = np.array([values[:, labels == k].mean(axis=1) for k in range(5)])
    np.testing.assert_array_equal(labels, assign_nearest(values, means))
    np.testing.assert_array_equal(compute_map_labels(values), values.argmax(axis=0) + 1)
