"""The non-hierarchical initializers, which give one estimate."""

from dataclasses import dataclass

import numpy as np

from ..em import iterate_em
from ..intensity import FreeGaussians, estimate_from_labels
from ..mixture import Layout, Mixture
from ..model import Model
from ..spatial import SpatialTerm
from ..voxels import Voxels
from .base import Estimates, InitialEstimate, create_parameters
from .kmeans import initialize_centres, run_kmeans

GREY_LEVELS = 255  # The DEM paper's unit, one grey level, is the range divided by this.
RANGE_QUANTILES = 0.01, 0.99  # A class initialized at the minimum would keep that one voxel.
TOLERANCE = 5e-4  # Small, since the means converge slowly.


@dataclass(frozen=True)
class KMeans:
    seed: int
    plus_plus: bool = True

    def estimate_mixture(self, voxels: Voxels, classes: int) -> Mixture:
        values = voxels.values[:, voxels.complete]
        centres = initialize_centres(values, classes, self.seed, self.plus_plus)
        return estimate_from_labels(values, run_kmeans(values, centres), classes)

    def iter_estimates(self, voxels: Voxels, model: Model, classes: int) -> Estimates:
        yield InitialEstimate(create_parameters(self.estimate_mixture(voxels, classes)))


@dataclass(frozen=True)
class EvenlySpaced:
    """The DEM paper's initialization: evenly spaced μ, σ and α."""

    max_iter: int = 0  # Of plain EM first. An MRF would empty such poor classes before they move.

    def iter_estimates(self, voxels: Voxels, model: Model, classes: int) -> Estimates:
        values = voxels.values[:, voxels.complete]
        low, high = np.quantile(values, RANGE_QUANTILES, axis=1)
        high = np.maximum(high, low + 1)
        # A channel that is anticorrelated with the first (T2 against T1) gets descending means.
        ascends = (values * values[0]).sum(axis=1) >= 0
        means = np.linspace(np.where(ascends, low, high), np.where(ascends, high, low), classes)
        stds = np.linspace((high - low) / GREY_LEVELS, high - low, classes)
        covariances = stds[..., None] ** 2 * np.eye(len(values))
        layout, alpha = Layout.from_class_count(classes), np.linspace(GREY_LEVELS, 1, classes)
        mixture = Mixture(layout, means, covariances, alpha / alpha.sum(), covariances)
        parameters, plain_em = create_parameters(mixture), Model(FreeGaussians(), SpatialTerm())
        for iteration in iterate_em(voxels, plain_em, parameters, TOLERANCE, self.max_iter):
            parameters = iteration.parameters
            yield None
        yield InitialEstimate(parameters)
