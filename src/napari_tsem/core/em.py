"""The EM loop, with its E-step and M-step."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .bias import Homogeneity, correct_bias
from .model import Model
from .parameters import Parameters
from .robust_mean import estimate_robust_mean
from .spatial import clip_log_weights
from .sweep import INLIER, MAX_LOGIT, NEAREST, SUM_EXP, Arrays, Sweep, compute_map_labels, run_sweep
from .threads import unlocked_cached_property
from .voxels import Voxels

MIN_ITERATIONS = 4  # The context and the bias field lag the means by this many.
MAX_CHANGE_DECAY = 4  # A change that shrinks by a larger factor is a mean reversing its direction.
FIELD_PERIOD = 2  # A field update costs as much as the rest of an iteration, and changes little.
FIELD_STRIDE = 37  # The voxel stride for measuring its change. A prime cannot alias with rows.


@dataclass(frozen=True, eq=False)
class Expectation:
    """The result of an E-step under `parameters`."""

    voxels: Voxels
    model: Model
    parameters: Parameters
    values: np.ndarray  # (C, voxels), corrected for bias
    context: np.ndarray  # (K, voxels), or no rows
    sweep: Sweep

    @property
    def posterior(self) -> np.ndarray:
        """(K, voxels), read out by `Layout.affinity`."""
        return self.sweep.maps[: self.parameters.mixture.classes]

    @unlocked_cached_property
    def prior_sweep(self) -> Sweep:
        """The same sweep without intensities."""
        log_prior = self.model.spatial.compute_log_prior(self.parameters, with_context=True)
        zeros = np.zeros((len(log_prior), 1))
        weights = zeros, log_prior, zeros.T[:0]
        prior = self.voxels.get_spatial_prior(self.parameters.mixture.layout)
        return run_sweep(self.values[:0], self.context, weights, prior, self.voxels.complete)

    @unlocked_cached_property
    def labels(self) -> np.ndarray:
        """(voxels,), from 0."""
        return compute_map_labels(self.posterior) - 1

    @property
    def homogeneity(self) -> Homogeneity:
        context = self.context if len(self.context) else self.posterior
        pure = self.sweep.maps[len(self.posterior) :]
        inlier = self.sweep.statistics[INLIER] + ~self.voxels.complete
        return Homogeneity(self.voxels, self.values, pure, context, inlier)

    @unlocked_cached_property
    def map_criterion(self) -> float:
        """TS-EM equation 11 (terms 12 and 13) per voxel, at the MAP labels. Lower is better."""
        return self._compute_criterion(self.sweep.statistics[MAX_LOGIT])

    @unlocked_cached_property
    def marginal_criterion(self) -> float:
        """The same, summed over all labels and the outliers: the negative log pseudolikelihood."""
        statistics = self.sweep.statistics
        log_joint = statistics[MAX_LOGIT] + np.log(statistics[SUM_EXP])
        if self.model.outliers:
            floor = np.float32(np.log(self.model.outliers.get_density(len(self.values))))
            log_joint += np.maximum(floor - statistics[NEAREST], 0)
        return self._compute_criterion(log_joint)

    @property
    def criterion(self) -> float:
        """The papers' model is scored at its MAP labels, as in TS-EM equation 11."""
        return self.marginal_criterion if self.model.outliers else self.map_criterion

    def _compute_criterion(self, log_joint: np.ndarray) -> float:
        prior = self.prior_sweep.statistics
        log_normalizer = prior[MAX_LOGIT] + np.log(prior[SUM_EXP])
        return float((log_normalizer - log_joint).mean(dtype=float, where=self.voxels.complete))


@dataclass(frozen=True, eq=False)
class Iteration:
    expectation: Expectation
    parameters: Parameters  # After the M-step.
    change: float  # Of the means and the bias field, in standard deviations of the image.


def iterate_em(
    voxels: Voxels, model: Model, parameters: Parameters, tol: float, max_iter: int
) -> Iterator[Iteration]:
    """Yield EM iterations until the change is below `tol`, or `max_iter` is reached."""
    values = correct_bias(voxels, parameters.field)
    posterior = compute_posteriors(voxels, values, values[:0], model, parameters).maps
    momentum, mean_change = Momentum(model.momentum), 0.0
    field_change = np.inf if model.bias else 0.0
    for n_iter in range(1, max_iter + 1):
        expectation = e_step(voxels, values, model, parameters, posterior)
        old, posterior = parameters, expectation.posterior
        parameters = momentum.apply(old, m_step(expectation))
        if model.bias and n_iter % FIELD_PERIOD == 0:
            field = model.bias.update_coefficients(parameters, expectation.homogeneity)
            parameters, values = replace(parameters, field=field), correct_bias(voxels, field)
            differences = values[:, ::FIELD_STRIDE] - expectation.values[:, ::FIELD_STRIDE]
            field_change = float(np.abs(differences).mean()) / FIELD_PERIOD
        shift = np.abs(parameters.mixture.means - old.mixture.means)[: old.mixture.classes].max()
        mean_change = max(float(shift), mean_change / MAX_CHANGE_DECAY)
        change = max(mean_change, field_change)
        yield Iteration(expectation, parameters, change)
        if change < tol and n_iter >= MIN_ITERATIONS:
            return


def run_em(voxels: Voxels, model: Model, start: Parameters, tol: float, max_iter: int) -> Iteration:
    """The last iteration of `iterate_em`."""
    return deque(iterate_em(voxels, model, start, tol, max_iter), maxlen=1).pop()


def e_step(
    voxels: Voxels, values: np.ndarray, model: Model, parameters: Parameters, posterior: np.ndarray
) -> Expectation:
    """TS-EM equation 6 or DEM equation 2, with the context from the previous `posterior`."""
    lattice, layout = voxels.lattice, parameters.mixture.layout
    context = model.spatial.compute_context(lattice, posterior, np.empty_like(posterior))
    strength = model.spatial.estimate_strength(lattice, parameters.mixture, posterior, context)
    parameters, readout = replace(parameters, strength=strength), layout.affinity.T
    if model.bias or any(g not in model.frozen_means for g, _ in layout.thin):
        readout = np.vstack([readout, np.eye(len(layout.class_indices), readout.shape[1])])
    sweep = compute_posteriors(voxels, values, context, model, parameters, readout, with_sums=True)
    return Expectation(voxels, model, parameters, values, context, sweep)


def m_step(expectation: Expectation) -> Parameters:
    """TS-EM equations 7 and 8 or DEM equation 4, under the model's intensity constraints."""
    model, old = expectation.model, expectation.parameters.mixture
    mixture = model.intensity.maximize(old, expectation.sweep.sums)
    for g, broad in mixture.layout.thin:
        if g not in model.frozen_means:
            mixture.means[g] = estimate_robust_mean(expectation.homogeneity, old, g, broad)
    mixture.means[list(model.frozen_means)] = old.means[list(model.frozen_means)]
    parameters, context = replace(expectation.parameters, mixture=mixture), expectation.context
    return model.spatial.maximize(parameters, context, lambda: expectation.prior_sweep.sums[:, 0])


def compute_posteriors(
    voxels: Voxels,
    values: np.ndarray,
    context: np.ndarray,
    model: Model,
    parameters: Parameters,
    readout: np.ndarray | None = None,
    *,
    with_sums: bool = False,
    out: np.ndarray | None = None,
) -> Sweep:
    """One sweep. A voxel that lacks a channel is classified by the others, and enters no sum.

    A `context` with no rows omits the spatial term. `readout` defaults to `Layout.affinity`.
    """
    mixture, layout = parameters.mixture, parameters.mixture.layout
    log_prior = model.spatial.compute_log_prior(parameters, with_context=len(context) > 0)

    def compute_weights(channels: np.ndarray | slice) -> Arrays:
        quadratic, log_peaks = mixture.compute_log_densities(channels)
        linear = log_prior.copy()
        linear[:, 0] += log_peaks
        return quadratic, linear, layout.affinity.T if readout is None else readout

    weights, prior = compute_weights(slice(None)), voxels.get_spatial_prior(layout)
    sum_mask = voxels.complete if with_sums else None
    outlier_density = model.outliers.get_density(len(values)) if model.outliers else 0
    sweep = run_sweep(values, context, weights, prior, sum_mask, outlier_density, out)
    for channels, indices in voxels.missing_patterns:
        subset = values.take(indices, axis=1)[channels], context.take(indices, axis=1)
        prior = voxels.get_spatial_prior(layout, indices)
        sweep.maps[:, indices] = run_sweep(*subset, compute_weights(channels), prior).maps
    return sweep


@dataclass
class Momentum:
    """EM is slow where classes overlap, so a parameter accelerates while it keeps its direction."""

    coefficient: float
    mean_velocity: np.ndarray | float = 0.0
    weight_velocity: np.ndarray | float = 0.0

    def apply(self, old: Parameters, new: Parameters) -> Parameters:
        if not self.coefficient:
            return new
        means = old.mixture.means
        self.mean_velocity = self._add_step(self.mean_velocity, new.mixture.means - means)
        new = replace(new, mixture=replace(new.mixture, means=means + self.mean_velocity))
        if old.log_weights is None or new.log_weights is None or new.is_separated:
            return new
        weights = clip_log_weights(old)
        self.weight_velocity = self._add_step(self.weight_velocity, clip_log_weights(new) - weights)
        return replace(new, log_weights=weights + self.weight_velocity)

    def _add_step(self, velocity: np.ndarray | float, step: np.ndarray) -> np.ndarray:
        return step + self.coefficient * velocity * (step * velocity > 0)
