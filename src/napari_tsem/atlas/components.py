"""A table of the Gaussians that make up each tissue, and of those that share borders."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.intensity import estimate_from_sums
from ..core.mixture import Layout, Mixture, compute_moments
from ..core.sweep import COST_UNIT, INFINITE_COST
from ..core.voxels import Voxels
from ..tissues import CSF, GM, WM

MIN_PRIOR = 0.001  # Below it, a cost is infinite.
PRIOR_EXPONENT = 3  # A voxel's weight in the initial means is its prior to this power.
BROAD_VARIANCE_RATIO = 9  # A broad Gaussian's initial variance, relative to the tissues'.


@dataclass(frozen=True)
class Component:
    name: str
    tissue: int | None  # None for a row of the prior that has no Gaussian.
    is_broad: bool = False  # It is no uniform tissue, so it has a wide covariance of its own.
    is_uneven: bool = False  # It varies across the brain, so it says less about the bias field.
    initial_mean_from: str | None = None
    # It lies mostly in thin sheets, so its mean is robust, and avoids this component's locations.
    thin_beside: str | None = None


@dataclass(frozen=True)
class Border:
    """Two components that share partial volume."""

    first: str
    second: str
    first_prior: str | None = None  # The row of the prior to use in place of `first`'s.


@dataclass(frozen=True)
class ComponentTable:
    """The rows of an atlas's prior: CSF, cortex and WM, the other Gaussians, then the rest.

    The pipeline expects a row named "lesion".
    """

    rows: tuple[Component, ...]
    borders: tuple[Border, ...]

    def index(self, name: str) -> int:
        return [row.name for row in self.rows].index(name)

    @cached_property
    def layout(self) -> Layout:
        index, rows = self.index, list(enumerate(self.rows))
        return Layout(
            class_indices=tuple(row.tissue for row in self.rows if row.tissue is not None),
            pairs=tuple((index(b.first), index(b.second)) for b in self.borders),
            broad=tuple(g for g, row in rows if row.is_broad),
            thin=tuple((g, index(row.thin_beside)) for g, row in rows if row.thin_beside),
            prior_rows=tuple(
                (index(b.first_prior or b.first), index(b.second)) for b in self.borders
            ),
            uneven=tuple(g for g, row in rows if row.is_uneven),
        )

    def initialize_mixture(self, voxels: Voxels, noise: np.ndarray) -> Mixture:
        """Each Gaussian's mean from the voxels that the prior assigns to it, for any contrast.

        noise (C, C) is the initial covariance, since the prior also assigns wrong voxels.
        """
        assert voxels.costs is not None
        layout = self.layout
        costs = voxels.costs[: len(layout.class_indices)].astype(np.float32)
        weights = np.exp(-PRIOR_EXPONENT * COST_UNIT * costs) * voxels.complete
        sums = np.einsum("gn,fn->gf", weights, compute_moments(voxels.values))
        unmixed = replace(layout, pairs=(), prior_rows=())
        mixture = estimate_from_sums(unmixed, sums, len(voxels.values))
        for g, row in enumerate(self.rows):
            if row.initial_mean_from:
                mixture.means[g] = mixture.means[self.index(row.initial_mean_from)]
        mixture.covariances[:] = noise
        mixture.covariances[list(layout.broad)] *= BROAD_VARIANCE_RATIO
        return mixture.with_pairs(layout.pairs, layout.prior_rows)


def to_costs(prior: np.ndarray) -> np.ndarray:
    """From probabilities to `Voxels.costs`."""
    costs = np.rint(np.log(prior.clip(MIN_PRIOR, 1)) / -COST_UNIT).astype(np.uint8)
    return np.where(prior < MIN_PRIOR, np.uint8(INFINITE_COST), costs)


def reduce_to_tissues(mixture: Mixture) -> Mixture:
    """CSF, cortex, WM and their partial volumes, which span the intensity of any tissue."""
    layout = Layout.from_class_count(3, ((CSF, GM), (GM, WM)))
    weights = np.where(np.arange(len(layout.composition)) < layout.classes, 2, 1)
    means, covariances = mixture.means[: layout.classes], mixture.covariances[: layout.classes]
    return Mixture(layout, means, covariances, weights / weights.sum(), covariances)


COMPONENTS = ComponentTable(
    rows=(
        Component("csf", CSF, thin_beside="meninges"),
        Component("cortex", GM, is_uneven=True),
        Component("wm", WM),
        # It is narrow, so a misplaced prior would start its mean in the WM.
        Component("caudate", GM, initial_mean_from="cortex"),
        Component("putamen", GM),
        Component("thalamus", GM),
        Component("pallidum", GM),
        Component("limbic", GM),  # The hippocampus and the amygdala.
        Component("cerebellar_cortex", GM),
        Component("cerebellar_wm", WM),
        Component("stem", WM),
        Component("lesion", WM, is_broad=True, initial_mean_from="cortex"),
        Component("meninges", CSF, is_broad=True),  # With sinuses and vessels.
        Component("ventricle_wall", None),
    ),
    borders=(
        Border("csf", "cortex"),
        Border("cortex", "wm"),
        Border("csf", "caudate"),
        Border("csf", "thalamus"),
        Border("caudate", "wm"),
        Border("csf", "limbic"),
        Border("limbic", "wm"),
        Border("csf", "cerebellar_cortex"),
        Border("cerebellar_cortex", "cerebellar_wm"),
        Border("csf", "stem"),
        Border("csf", "wm", first_prior="ventricle_wall"),
    ),
)
