"""The fitted parameters of a model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .mixture import Layout, Mixture

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Parameters:
    """They apply to any voxels of the same image."""

    mixture: Mixture
    field: np.ndarray  # (C, terms): the bias field's coefficients.
    strength: float = 0.0  # Of the spatial term: β times the number of neighbours.
    log_weights: np.ndarray | None = None  # (J,), given the neighbours. None until learned.
    is_separated: bool = False  # The classes have been well separated in some iteration.
    newest_class: int = -1  # The class that the last split created.

    def reorder(self, order: np.ndarray) -> "Parameters":
        """Class `order[k]` becomes class k. Each class must have one Gaussian."""
        old, rank = self.mixture, np.argsort(order)
        if (order == np.arange(old.classes)).all():
            return self
        pairs = tuple((int(rank[a]), int(rank[b])) for a, b in old.layout.pairs)
        components = np.append(order, np.arange(old.classes, len(old.proportions)))
        layout = Layout.from_class_count(old.classes, pairs)
        gaussians = old.means[order], old.covariances[order], old.proportions[components]
        mixture = Mixture(layout, *gaussians, old.empirical_covariances[order])
        weights = None if self.log_weights is None else self.log_weights[components]
        newest_class = int(rank[self.newest_class])
        return replace(self, mixture=mixture, log_weights=weights, newest_class=newest_class)


def remove_duplicates(
    items: Iterable[Item], key: Callable[[Item], Parameters], tolerance: float
) -> list[Item]:
    """Drops an item if its means match an earlier one's within `tolerance`, in any class order."""

    def measure_distance(first: Item, second: Item) -> float:
        distances = np.abs(key(first).mixture.means[:, None] - key(second).mixture.means).max(
            axis=2
        )
        return float(max(distances.min(axis=0).max(), distances.min(axis=1).max()))

    unique: list[Item] = []
    for item in items:
        if all(measure_distance(item, other) >= tolerance for other in unique):
            unique.append(item)
    return unique
