"""The generative model of a fit, as parts that vary independently."""

from dataclasses import dataclass

from .bias import PolynomialField
from .intensity import FreeGaussians
from .spatial import SpatialTerm

OUTLIER_DENSITY, OUTLIER_DECAY = 1e-3, 0.1  # About one voxel in 50,000 of a Gaussian is below it.


@dataclass(frozen=True)
class Outliers:
    """A uniform density beside the Gaussians. The voxels that it explains skip the M-step."""

    def get_density(self, channel_count: int) -> float:
        """Relative to a Gaussian's peak."""
        return OUTLIER_DENSITY * OUTLIER_DECAY**channel_count


@dataclass(frozen=True)
class Model:
    intensity: FreeGaussians
    spatial: SpatialTerm
    outliers: Outliers | None = None
    bias: PolynomialField | None = None
    momentum: float = 0.0  # The fraction of its velocity that a parameter keeps, until it reverses.
    frozen_means: tuple[int, ...] = ()  # These Gaussians keep their means.
