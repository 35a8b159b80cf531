"""Intensity models: from the E-step's sufficient statistics to new means and covariances."""

from dataclasses import dataclass, replace

import numpy as np

from .gaussians import MIN_VARIANCE, estimate_covariances, estimate_means
from .mixture import Layout, Mixture, compute_moments

POOLING_BANDWIDTH = 0.2  # Variances whose logarithms differ by about this much are pooled.


@dataclass(frozen=True)
class FreeGaussians:
    """Both papers' model: each class has its own mean and full covariance."""

    partial_volume: bool = False

    def maximize(self, mixture: Mixture, sums: np.ndarray) -> Mixture:
        """TS-EM equations 7 and 8, or DEM equation 4, from posterior-weighted moments (J, F)."""
        layout = mixture.layout
        means = estimate_means(layout.composition, mixture.means, mixture.covariances, sums)
        covariances = estimate_covariances(layout.composition, means, sums)
        return Mixture(layout, means, covariances, layout.to_proportions(sums[:, 0]), covariances)


@dataclass(frozen=True)
class TiedShapeGaussians(FreeGaussians):
    """One covariance shape for all classes, and one scale for those whose scales nearly agree.

    A free covariance grows toward a neighbouring class until it absorbs it.
    """

    partial_volume: bool = True
    extra_variance: tuple[float, ...] = ()  # By channel. It lowers that channel's weight.

    def maximize(self, mixture: Mixture, sums: np.ndarray) -> Mixture:
        free = super().maximize(mixture, sums)
        layout, identity = mixture.layout, np.eye(free.means.shape[1])
        sizes = free.proportions @ layout.composition
        sizes[list(layout.broad)] = 0
        sizes /= sizes.sum()
        covariances = free.covariances + identity * (self.extra_variance[: len(identity)] or 0)
        shape = np.einsum("g,gab->ab", sizes, covariances)
        scales = np.einsum("ab,gba->g", np.linalg.inv(shape), covariances) / len(shape)

        class_weights = np.eye(layout.classes)[:, layout.class_indices] * sizes
        sizes = class_weights.sum(axis=1)
        scales = class_weights @ scales / sizes
        weights = np.exp(-((np.log(scales[:, None] / scales) / POOLING_BANDWIDTH) ** 2) / 2) * sizes
        scales = (weights @ scales / weights.sum(axis=1))[list(layout.class_indices)]
        tied = shape * scales[:, None, None] + MIN_VARIANCE * identity
        tied[list(layout.broad)] += covariances[list(layout.broad)]
        return replace(free, covariances=tied)


def estimate_from_sums(layout: Layout, sums: np.ndarray, channel_count: int) -> Mixture:
    identity = np.tile(np.eye(channel_count), (len(layout.class_indices), 1, 1))
    standard = Mixture(layout, np.zeros(identity.shape[:2]), identity, np.ones(len(sums)), identity)
    return FreeGaussians().maximize(standard, np.ascontiguousarray(sums))


def estimate_from_labels(values: np.ndarray, labels: np.ndarray, classes: int) -> Mixture:
    """The Gaussians of a hard partition. Labels count from 0."""
    sums = np.transpose([np.bincount(labels, row, classes) for row in compute_moments(values)])
    return estimate_from_sums(Layout.from_class_count(classes), sums, len(values))
