"""A Gaussian mixture, with partial-volume components for the voxels that hold two Gaussians."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from .gaussians import EPSILON, compute_log_densities, compute_separations
from .threads import unlocked_cached_property

Pairs = tuple[tuple[int, int], ...]

PV_FRACTIONS = np.array([0.2, 0.4, 0.6, 0.8])  # Of the second Gaussian, in a pair's components.
INITIAL_PV_PROPORTION = 0.05  # Of the rarer Gaussian's voxels, for each such component.


@dataclass(frozen=True)
class Layout:
    """K classes have G Gaussians. The J components are those, then each pair's partial volumes."""

    class_indices: tuple[int, ...]  # Each Gaussian's class. The first K are the classes' main ones.
    pairs: Pairs = ()
    broad: tuple[int, ...] = ()  # Gaussians for heterogeneous tissue. They are never pooled.
    thin: Pairs = ()  # Gaussians with a robust mean, each with a broad one whose support it avoids.
    prior_rows: Pairs = ()  # Each pair's two rows of the spatial prior. By default, its Gaussians'.
    uneven: tuple[int, ...] = ()  # Gaussians that vary anatomically, so weigh less in a bias field.

    @staticmethod
    @cache
    def from_class_count(classes: int, pairs: Pairs = ()) -> "Layout":
        """One Gaussian per class."""
        return Layout(tuple(range(classes)), pairs)

    @cached_property
    def classes(self) -> int:
        return max(self.class_indices) + 1

    @property
    def has_spatial_prior(self) -> bool:
        """Several Gaussians per class need a spatial prior, which then holds their proportions."""
        return len(self.class_indices) > self.classes

    @cached_property
    def composition(self) -> np.ndarray:
        """(J, G): each Gaussian's fraction in a component."""
        pure, second = np.eye(len(self.class_indices)), PV_FRACTIONS
        mixed = [np.outer(1 - second, pure[a]) + np.outer(second, pure[b]) for a, b in self.pairs]
        return np.vstack([pure, *mixed])

    @cached_property
    def fractions(self) -> np.ndarray:
        """(J, K): each class's fraction in a component."""
        return self.composition @ np.eye(self.classes)[list(self.class_indices)]

    @cached_property
    def majority(self) -> np.ndarray:
        """(J, K): each component's label, one-hot."""
        return np.eye(self.classes)[self.fractions.argmax(axis=1)]

    @cached_property
    def affinity(self) -> np.ndarray:
        """(J, K): a component's weights in the context. Fractions alone blur; majorities block."""
        return (self.fractions + self.majority) / 2

    @cached_property
    def cost_rows(self) -> np.ndarray:
        """(J, 2): each component's rows of the spatial prior. Row g belongs to Gaussian g."""
        pure = np.arange(len(self.class_indices)).repeat(2).reshape(-1, 2)
        pairs = np.array(self.prior_rows or self.pairs, np.int64).reshape(-1, 2)
        return np.vstack([pure, pairs.repeat(len(PV_FRACTIONS), axis=0)])

    def to_proportions(self, counts: np.ndarray) -> np.ndarray:
        """(J,). A pair's are tied, since a border's position within a voxel is uniform."""
        pure_count, per_pair = len(self.class_indices), len(PV_FRACTIONS)
        mixed = counts[pure_count:].reshape(-1, per_pair).sum(axis=1) / per_pair
        counts = np.concatenate([counts[:pure_count], mixed.repeat(per_pair)]) + EPSILON
        return counts / counts.sum()


@dataclass(frozen=True, eq=False)
class Mixture:
    """The parameters of a layout, over C channels."""

    layout: Layout
    means: np.ndarray  # (G, C)
    covariances: np.ndarray  # (G, C, C)
    proportions: np.ndarray  # (J,), of all voxels
    empirical_covariances: np.ndarray  # (G, C, C), before tying and before any extra variance

    @property
    def classes(self) -> int:
        return self.layout.classes

    @unlocked_cached_property
    def separations(self) -> np.ndarray:
        """(K, K): the Mahalanobis distances between the classes' main means."""
        return compute_separations(self.means[: self.classes], self.covariances[: self.classes])

    def compute_log_densities(self, channels: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """TS-EM equation 3 over `channels`, for each component, as two terms.

        -½ Mahalanobis² as weights (J, F) on a voxel's moments, and -½ ln|Σ| (J,).
        """
        means, covariances = self.means[:, channels], self.covariances[:, channels][:, :, channels]
        return compute_log_densities(self.layout.composition, means.copy(), covariances.copy())

    def with_mean(self, gaussian: int, mean: np.ndarray) -> "Mixture":
        means = self.means.copy()
        means[gaussian] = mean
        return replace(self, means=means)

    def with_pairs(self, pairs: Pairs, prior_rows: Pairs = ()) -> "Mixture":
        """The same Gaussians, with a small proportion of partial volume for each of `pairs`."""
        pure = self.proportions @ np.eye(len(self.means))[self.layout.composition.argmax(axis=1)]
        mixed = [INITIAL_PV_PROPORTION * min(pure[a], pure[b]) for a, b in pairs]
        weights = np.append(pure, np.repeat(mixed, len(PV_FRACTIONS)))
        layout = replace(self.layout, pairs=pairs, prior_rows=prior_rows)
        return replace(self, layout=layout, proportions=weights / weights.sum())

    def summarize_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Means (K, C) and empirical covariances (K, C, C), weighted over a class's Gaussians."""
        membership = np.eye(self.classes)[:, self.layout.class_indices]
        weights = membership * self.proportions[: len(self.means)]
        weights[:, self.layout.broad] = 0
        weights /= weights.sum(axis=1, keepdims=True)
        return weights @ self.means, np.einsum("kg,gab->kab", weights, self.empirical_covariances)


def compute_moments(values: np.ndarray) -> np.ndarray:
    """(C, voxels) to (F, voxels): 1, then y[a], then y[a] y[b] for b up to a."""
    (a, b), values = np.tril_indices(len(values)), values.astype(float)
    return np.vstack([np.ones(values.shape[1]), values, values[a] * values[b]])
