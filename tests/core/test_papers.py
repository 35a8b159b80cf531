"""Each published algorithm, end to end, against a reference implementation of its paper.

The references include only the deviations that docs/methods.md lists.
"""

import itertools

import numpy as np
import pytest
from scipy import ndimage, optimize, special, stats
from sklearn.mixture import GaussianMixture

from napari_tsem import segment

OFFSETS = [o for o in itertools.product((-1, 0, 1), repeat=2) if any(o)]
WEIGHTS = [1 / (a * a + b * b) for a, b in OFFSETS]


@pytest.fixture(scope="module")
def image():
    rng = np.random.default_rng(5)
    blobs = ndimage.gaussian_filter(rng.normal(size=(48, 56)), 3)
    truth = np.digitize(blobs, np.quantile(blobs, [0.15, 0.4, 0.8]))
    return rng.normal(np.take([40, 85, 110, 150], truth), np.take([7, 12, 10, 14], truth))


def shift_planes(planes, offset):
    return ndimage.shift(planes, (0, *offset), order=0, mode="grid-constant")


def compute_log_density(y, means, variances):
    """TS-EM equation 3, without its constant."""
    stds = np.sqrt(variances)[:, None, None]
    return stats.norm.logpdf(y, means[:, None, None], stds) + np.log(2 * np.pi) / 2


def m_step(y, phi):
    """TS-EM equations 7 and 8."""
    means = np.array([np.average(y, weights=p) for p in phi])
    variances = [np.average((y - mean) ** 2, weights=p) for mean, p in zip(means, phi, strict=True)]
    return means, np.array(variances) + 1e-4


def sum_neighbours(phi):
    def sum_shifted(planes):
        return sum(w * shift_planes(planes, o) for w, o in zip(WEIGHTS, OFFSETS, strict=True))

    return 8 * sum_shifted(phi) / sum_shifted(np.ones_like(phi))


def estimate_beta(phi, context):
    def compute_cost(beta):
        return -(phi * special.log_softmax(beta * context, axis=0)).sum()

    return optimize.minimize_scalar(compute_cost, bounds=(0, 3), options={"xatol": 1e-7}).x


def run_mrf_em(y, means, variances, tol, max_iter):
    """Step 4. Gives the means, the variances, β and equation 11."""
    phi = special.softmax(compute_log_density(y, means, variances), axis=0)
    for n_iter in range(1, max_iter + 1):
        context = sum_neighbours(phi)
        beta = estimate_beta(phi, context)
        joint = compute_log_density(y, means, variances) + special.log_softmax(
            beta * context, axis=0
        )
        phi, old = special.softmax(joint, axis=0), means  # Equation 6.
        means, variances = m_step(y, phi)
        if n_iter >= 4 and np.abs(means - old).max() < tol:
            break
    return means, variances, beta, -joint.max(axis=0).mean()


def split_class(y, means, variances, parent):
    """Steps 1 to 3."""
    epsilon = 0.1 * np.sqrt(variances[parent])
    centres, labels = np.append(means, means[parent] + epsilon), -1
    centres[parent] -= epsilon
    while True:
        old, labels = labels, np.abs(y - centres[:, None, None]).argmin(axis=0)
        members = [labels == k for k in range(len(centres))]
        if np.count_nonzero(labels != old) <= y.size // 1000:
            return m_step(y, members)
        centres = m_step(y, members)[0]


def test_ts_em_matches_reference(image):
    y = (image - image.mean()) / image.std()
    stages = [run_mrf_em(y, *m_step(y, [np.ones_like(y)]), 2e-3, 30)]
    for count in range(1, 4):  # Step 5.
        starts = [split_class(y, *stages[-1][:2], parent) for parent in range(count)]
        stages.append(min((run_mrf_em(y, *s, 2e-3, 30) for s in starts), key=lambda s: s[3]))
    last = stages[-1]
    for _ in ("search", "refine"):
        last = run_mrf_em(y, *last[:2], 5e-4 * (4 / 3) ** 3.5, 100)
    means, variances, beta, criterion = last
    densities = compute_log_density(y, means, variances)[np.argsort(means)]
    phi = special.softmax(densities, axis=0)
    for _ in range(9):
        phi = special.softmax(densities + beta * sum_neighbours(phi), axis=0)

    result = segment(image, mask="none", classes=4, as_published=True)
    for stage, (expected, _, _, cost) in zip(result.stages, stages, strict=True):
        expected = np.sort(expected) * image.std() + image.mean()
        np.testing.assert_allclose(stage.means[:, 0], expected, atol=0.002)
        assert stage.criterion == pytest.approx(cost, abs=2e-4)
    assert result.quality["beta"] == pytest.approx(beta, abs=1e-3)
    assert result.criterion == pytest.approx(criterion, abs=2e-4)
    np.testing.assert_allclose(np.moveaxis(result.probabilities, -1, 0), phi, atol=0.005)


def diffuse_posterior(h):
    """DEM equation 3, ten times."""
    for _ in range(10):
        flow = 0
        for weight, offset in zip(WEIGHTS, OFFSETS, strict=True):
            gradient = (shift_planes(h, offset) - h) * shift_planes(np.ones_like(h), offset)
            flow += weight * gradient * np.maximum(np.abs(gradient) / 0.4, 1) ** (-9 / 5)
        h = h + 0.1 * flow
        h /= h.sum(axis=0)
    return h


def test_dem_matches_reference(image):
    y = (image - image.mean()) / image.std()
    low, high = np.quantile(y, [0.01, 0.99])
    means, variances = (
        np.linspace(low, high, 3),
        np.linspace((high - low) / 255, high - low, 3) ** 2,
    )
    alpha = np.linspace(255, 1, 3)

    def e_step(prior):  # Equation 2.
        return special.softmax(np.log(prior) + compute_log_density(y, means, variances), axis=0)

    for _ in ("search", "refine"):
        h = e_step(alpha[:, None, None])
        for n_iter in range(1, 101):
            prior = diffuse_posterior(h) + 1e-3
            h, old = e_step(prior), means
            (means, variances), alpha = m_step(y, h), prior.mean(axis=(1, 2))  # Equation 4.
            if n_iter >= 4 and np.abs(means - old).max() < 5e-4:
                break
    h = e_step(alpha[:, None, None])
    for _ in range(3):
        h = e_step(diffuse_posterior(h) + 1e-3)

    result = segment(image, mask="none", method="dem", as_published=True)
    expected = np.sort(means) * image.std() + image.mean()
    np.testing.assert_allclose(result.means[:, 0], expected, atol=0.03)
    actual = np.moveaxis(result.probabilities, -1, 0)
    np.testing.assert_allclose(actual, h[np.argsort(means)], atol=0.01)


@pytest.mark.parametrize("as_published", [False, True])
def test_zero_smoothing_matches_scikit_learn(as_published):
    rng = np.random.default_rng(0)
    image = rng.normal(100 + 30 * (rng.random((30, 30, 30)) < 0.1), 9)
    options = {"smoothing": 0, "bias": False, "as_published": as_published}
    result = segment(image, mask="none", classes=2, **options)
    covariance_type = "full" if as_published else "tied"
    reference = GaussianMixture(2, covariance_type=covariance_type, tol=1e-7, random_state=0).fit(
        image.reshape(-1, 1)
    )
    order = reference.means_[:, 0].argsort()
    np.testing.assert_allclose(result.means, reference.means_[order], rtol=0.003)
    np.testing.assert_allclose(
        result.fractions.mean((0, 1, 2)), reference.weights_[order], rtol=0.01
    )
