"""Spatial terms: how a voxel's neighbours affect its class.

A term turns the previous posterior into a context (K, voxels). Each component's log prior is then
linear in that context: an intercept, which holds its weight, and a slope for each class.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .diffusion import diffuse_posterior
from .gaussians import EPSILON
from .lattice import Lattice
from .mixture import Mixture
from .parameters import Parameters

Counts = Callable[[], np.ndarray]  # Each component's expected count under the prior alone.

MAX_STRENGTH = 24.0  # The pseudolikelihood has no maximum when labels are perfectly smooth.
PSEUDOLIKELIHOOD_VOXELS = 8192  # Enough to estimate one scalar.
# The strength for a separation of 1 in 1 mm voxels, and the exponent of the voxel size.
UNIT_STRENGTH, SIZE_EXPONENT = 38.0, 0.75
SIZE_BOUNDS_MM = 0.5, 3  # Beyond these, the voxel size has no further effect.
MIN_STRENGTH, MAX_STRENGTH_2D, MAX_STRENGTH_3D = 3.0, 5.0, 7.0  # Beyond these, noise forms regions.
MIN_ALPHA = 1e-3  # So that a class can recover where its posterior has reached 0.
MIN_SEPARATION = 1.5  # With a lower separation, two classes would divide one region by chance.
CONSTRAINED_SEPARATION = 1.1 * MIN_SEPARATION  # A class that ends below this was constrained.
MAX_SEPARATION_FACTOR = 2  # The growth of a separation in one iteration.
SWEEPS, OVERLAP_SWEEPS = 3, 9  # Evidence must propagate further where classes overlap.
MAX_STABLE_CLASSES = 3  # With more, one may lie on a ramp between two others, and never converge.
LABELING_STRENGTH_RATIO = 1.2  # The strength for labeling over that for fitting.
DISTINCT_SEPARATION = 3.0  # With a lower separation, a learned weight has positive feedback.
SHRINKAGE_SEPARATIONS = 2.5, 4.5  # Learned weights are discarded below these, and kept above.
INITIAL_PV_LOG_WEIGHT, PV_LOG_WEIGHT_BOUNDS = -2.0, (-20.0, -1.0)  # Of partial-volume components.
MAX_LOG_WEIGHT = 0.25  # Of a class, in absolute value.
MAX_STEP, MAX_TIED_STEP = 2.0, 1.0  # Of a log weight, and of the tied one for partial volume.
NEWTON_ITERATIONS, NEWTON_TOLERANCE = 30, 1e-2


@dataclass(frozen=True)
class SpatialTerm:
    """No spatial term: a component's prior is its proportion, as in plain EM."""

    def compute_context(self, lattice: Lattice, maps: np.ndarray, out: np.ndarray) -> np.ndarray:
        """`maps` (K, voxels) is the previous posterior."""
        return out[:0]

    def estimate_strength(
        self, lattice: Lattice, mixture: Mixture, posterior: np.ndarray, context: np.ndarray
    ) -> float:
        return 0.0

    def compute_log_prior(self, parameters: Parameters, with_context: bool) -> np.ndarray:
        """(J, 1 + K), or (J, 1) with no context."""
        if parameters.mixture.layout.has_spatial_prior:
            return clip_log_weights(parameters)[:, None]
        return np.log(parameters.mixture.proportions)[:, None]

    def maximize(self, parameters: Parameters, context: np.ndarray, counts: Counts) -> Parameters:
        """This term's part of the M-step."""
        return parameters

    def report_means(self, fit: Parameters, context: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The class means (K, C) for the result."""
        return fit.mixture.summarize_classes()[0]

    def adjust_for_labeling(self, parameters: Parameters) -> Parameters:
        return parameters

    def count_sweeps(self, lattice: Lattice, mixture: Mixture) -> int:
        """The sweeps over the whole image with fixed parameters, before the final one."""
        return 0


@dataclass(frozen=True)
class Diffusion(SpatialTerm):
    """The DEM paper's term. The diffused posterior is each voxel's α in the next E-step.

    The paper passes it to the M-step instead, where it widens the classes until they merge.
    """

    exponent: float = 1.0  # Of that prior.

    def compute_context(self, lattice: Lattice, maps: np.ndarray, out: np.ndarray) -> np.ndarray:
        return np.log(diffuse_posterior(lattice, maps, out) + np.float32(MIN_ALPHA), out=out)

    def compute_log_prior(self, parameters: Parameters, with_context: bool) -> np.ndarray:
        if not with_context:
            return super().compute_log_prior(parameters, with_context)
        return self.exponent * np.eye(parameters.mixture.classes, 1 + parameters.mixture.classes, 1)

    def maximize(self, parameters: Parameters, context: np.ndarray, counts: Counts) -> Parameters:
        """α by DEM equation 4."""
        alpha = np.exp(context).mean(axis=1, dtype=float)
        mixture = replace(parameters.mixture, proportions=alpha / alpha.sum())
        return replace(parameters, mixture=mixture)

    def count_sweeps(self, lattice: Lattice, mixture: Mixture) -> int:
        return SWEEPS


@dataclass(frozen=True)
class Potts(SpatialTerm):
    """The TS-EM paper's MRF (equation 1), with neighbours' posteriors in place of their labels."""

    beta: float | None = None  # Per neighbour. None estimates it, as in step 4.

    def compute_context(self, lattice: Lattice, maps: np.ndarray, out: np.ndarray) -> np.ndarray:
        return lattice.average_neighbours(maps, out)

    def estimate_strength(
        self, lattice: Lattice, mixture: Mixture, posterior: np.ndarray, context: np.ndarray
    ) -> float:
        if self.beta is None:
            return maximize_pseudolikelihood(posterior, context)
        return self.beta * lattice.neighbour_count

    def compute_log_prior(self, parameters: Parameters, with_context: bool) -> np.ndarray:
        proportions, layout = parameters.mixture.proportions, parameters.mixture.layout
        if with_context:
            # Together: -strength / 2 times the squared distance from the context.
            slopes = parameters.strength * layout.affinity
            intercepts = clip_log_weights(parameters) - (slopes * layout.affinity).sum(axis=1) / 2
            return np.concatenate([intercepts[:, None], slopes], axis=1)
        if layout.has_spatial_prior:
            return super().compute_log_prior(parameters, with_context)
        # Classes start with equal priors. A thin class that lost its voxels would not regain them.
        return np.log(proportions / (layout.majority @ (proportions @ layout.majority)))[:, None]

    def count_sweeps(self, lattice: Lattice, mixture: Mixture) -> int:
        # With more classes in a volume, further sweeps are costly and gain no accuracy.
        has_many_classes = len(lattice.edge_lengths) == 3 and mixture.classes > MAX_STABLE_CLASSES
        is_distinct = mixture.separations.min() > DISTINCT_SEPARATION
        return SWEEPS if is_distinct or has_many_classes else OVERLAP_SWEEPS


@dataclass(frozen=True)
class AdaptivePotts(Potts):
    """β follows the noise, since the pseudolikelihood oversmooths brains. Weights are learned."""

    strength_factor: ClassVar[float] = 1.0

    def estimate_strength(
        self, lattice: Lattice, mixture: Mixture, posterior: np.ndarray, context: np.ndarray
    ) -> float:
        if self.beta is not None:
            return super().estimate_strength(lattice, mixture, posterior, context)
        size = float(np.clip(min(lattice.edge_lengths), *SIZE_BOUNDS_MM)) ** SIZE_EXPONENT
        strength = UNIT_STRENGTH / size / max(float(mixture.separations.min()), 1e-3)
        max_strength = MAX_STRENGTH_3D if len(lattice.edge_lengths) == 3 else MAX_STRENGTH_2D
        if mixture.layout.has_spatial_prior:
            # In large voxels a sheet of tissue is one voxel thick. A strong MRF assigns it to the
            # adjacent class, whose mean follows, until that class has much of the tissue. Only
            # with a spatial prior can the MRF be weakened at no cost.
            max_strength /= max(size, 1)
        return self.strength_factor * max(min(strength, max_strength), MIN_STRENGTH)

    def maximize(self, parameters: Parameters, context: np.ndarray, counts: Counts) -> Parameters:
        """Iterative scaling: the prior's expected proportions should equal the observed ones."""
        mixture, layout = parameters.mixture, parameters.mixture.layout
        weights, observed = clip_log_weights(parameters), mixture.proportions
        pure, mixed = slice(len(mixture.means)), slice(len(mixture.means), None)
        is_separated = parameters.is_separated or bool(
            mixture.separations.min() > DISTINCT_SEPARATION
        )
        if is_separated:
            expected = layout.to_proportions(counts())
            ratios = observed / expected
            # A class's Gaussians have one weight. The spatial prior distinguishes them.
            same_class = np.equal.outer(layout.class_indices, layout.class_indices)
            ratios[pure] = (same_class @ observed[pure]) / (same_class @ expected[pure])
            weights += np.log(ratios).clip(-MAX_STEP, MAX_STEP)
            weights -= weights[: mixture.classes].mean()
        else:
            # Equal class weights, and one for all partial volume, which the clearest borders set.
            if layout.pairs:
                ratio = observed[mixed].sum() / layout.to_proportions(counts())[mixed].sum()
                step = np.log(ratio).clip(-MAX_TIED_STEP, MAX_TIED_STEP)
                weights[mixed] = weights[mixed].mean() + step
            weights[pure] = 0
        mixture = _ensure_separation(mixture, parameters.newest_class)
        return replace(parameters, mixture=mixture, log_weights=weights, is_separated=is_separated)

    def report_means(self, fit: Parameters, context: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A constrained mean is re-estimated from the voxels whose neighbours are of its class."""
        means, k = super().report_means(fit, context, values), fit.newest_class
        is_constrained = fit.mixture.separations[k].min() < CONSTRAINED_SEPARATION
        if is_constrained and not fit.mixture.layout.has_spatial_prior:
            means[k] = np.average(values, axis=1, weights=context[k] ** 2 + EPSILON)
        return means

    def adjust_for_labeling(self, parameters: Parameters) -> Parameters:
        """Overlapping classes tolerate more smoothing once it can no longer bias their means."""
        if self.beta is not None or parameters.is_separated:
            return parameters
        return replace(parameters, strength=LABELING_STRENGTH_RATIO * parameters.strength)


@dataclass(frozen=True)
class DiffusedPrior(AdaptivePotts):
    """The default DEM: the context is the diffused posterior, so it enters the next E-step."""

    strength_factor = 0.65  # The context includes the voxel's evidence, which must not count twice.

    def compute_context(self, lattice: Lattice, maps: np.ndarray, out: np.ndarray) -> np.ndarray:
        return diffuse_posterior(lattice, maps, out)

    def count_sweeps(self, lattice: Lattice, mixture: Mixture) -> int:
        # Diffusion propagates evidence that much further.
        return super().count_sweeps(lattice, mixture) // SWEEPS


def _ensure_separation(mixture: Mixture, k: int) -> Mixture:
    """Move class `k` to the tail of a class that it nearly equals."""
    means, nearest = mixture.means, mixture.separations[k].argmin()
    factor = min(MIN_SEPARATION / max(mixture.separations[k, nearest], 1e-9), MAX_SEPARATION_FACTOR)
    if factor <= 1 or mixture.layout.has_spatial_prior:  # A spatial prior separates classes itself.
        return mixture
    return mixture.with_mean(k, means[nearest] + factor * (means[k] - means[nearest]))


def clip_log_weights(parameters: Parameters) -> np.ndarray:
    """(J,). Unbounded, they explain a tissue's variance as partial volume, and its mean drifts."""
    weights, mixture = parameters.log_weights, parameters.mixture
    is_pure = np.arange(len(mixture.proportions)) < len(mixture.means)
    if weights is None:
        return np.where(is_pure, 0, INITIAL_PV_LOG_WEIGHT)
    pure = weights.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)
    return np.where(is_pure, pure, weights.clip(*PV_LOG_WEIGHT_BOUNDS))


def shrink_log_weights(parameters: Parameters) -> Parameters:
    """Moves learned weights toward their initial values, by as much as the classes overlap.

    In noise they explain a middle class's tails as partial volume, which shrinks its volume.
    """
    separation = parameters.mixture.separations.min()
    factor = np.interp(separation, SHRINKAGE_SEPARATIONS, (0, 1))
    initial = clip_log_weights(replace(parameters, log_weights=None))
    return replace(
        parameters, log_weights=initial + factor * (clip_log_weights(parameters) - initial)
    )


def maximize_pseudolikelihood(posterior: np.ndarray, context: np.ndarray) -> float:
    """TS-EM step 4: the argmax of Σ posterior · ln softmax(strength × context), by Newton."""
    stride = 1 + posterior.shape[1] // PSEUDOLIKELIHOOD_VOXELS
    context = context[:, ::stride].astype(float)
    observed, strength = (posterior[:, ::stride] * context).sum(), 0.0
    for _ in range(NEWTON_ITERATIONS):
        prior = np.exp(strength * context)
        prior /= prior.sum(axis=0)
        expected = (prior * context).sum(axis=0)
        curvature = (prior * context**2).sum() - (expected**2).sum()
        step = (observed - expected.sum()) / (curvature + 1e-9)
        strength = float(np.clip(strength + step, 0, MAX_STRENGTH))
        if abs(step) < NEWTON_TOLERANCE or strength in (0, MAX_STRENGTH):
            break
    return strength
