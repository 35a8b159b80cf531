"""A whole fit: initialize on a small sample, refine on a large one, then label every voxel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from ..errors import InputError
from .bias import correct_bias
from .convergence import MAX_ITERATIONS, get_tolerance, iter_best_runs
from .em import compute_posteriors, e_step, iterate_em
from .initialization.base import InitialEstimate, Initializer
from .initialization.kmeans import assign_nearest
from .model import Model
from .packing import Packing
from .parameters import Parameters, remove_duplicates
from .partial_volume import add_partial_volume, prune_partial_volume
from .progress import Job, Progress, finish, run_concurrently
from .robust_mean import estimate_robust_mean
from .sweep import INFINITE_COST, compute_map_labels
from .threads import map_parallel
from .voxels import Voxels

Order = Callable[[np.ndarray], np.ndarray]  # From class means to the order of their labels.

# A pixel's neighbours give less evidence than a voxel's, so a slice's sample is larger.
SEARCH_VOXELS, SEARCH_PIXELS, REFINE_VOXELS = 20_000, 50_000, 120_000
DUPLICATE_DISTANCE = 0.01  # Fits whose standardized means all lie this close are duplicates.
ROBUST_MEAN_ITERATIONS = 3  # Each removes most of the dependence on the initial mean.
MIN_VOXELS_PER_CLASS = 4
SAMPLE_STRIDE = 101  # A sample with this stride nearly always has enough distinct values.
# The completed fraction of a fit when each of its phases begins.
PROGRESS_FITTING, PROGRESS_REFINING, PROGRESS_LABELING, PROGRESS_MEASURING = 0.4, 0.6, 0.8, 0.95
FITTING_RANGE = PROGRESS_FITTING, PROGRESS_REFINING


def sort_by_first_channel(means: np.ndarray) -> np.ndarray:
    return np.argsort(means[:, 0], kind="stable")


@dataclass(frozen=True, eq=False)
class Stage:
    """The tree with one, two, ... classes."""

    means: np.ndarray  # (classes, channels), in the input's units
    parents: tuple[int, ...]  # Each class's index in the previous stage.
    criterion: float
    labels: Callable[[], np.ndarray]  # Computed on demand, with no further fitting.

    def reorder(self, order: np.ndarray) -> "Stage":
        lookup = np.append(0, np.argsort(order) + 1).astype(np.uint8)
        parents = tuple(self.parents[k] for k in order)
        return Stage(self.means[order], parents, self.criterion, lambda: lookup[self.labels()])


@dataclass(frozen=True, eq=False)
class Estimate:
    parameters: Parameters
    means: np.ndarray  # (classes, channels), in the input's units
    covariances: np.ndarray  # (classes, channels, channels)
    stages: tuple[Stage, ...] = ()
    history: tuple[float, ...] = ()  # The criterion after each iteration on the large sample.
    converged: bool = False

    def reorder(self, order: np.ndarray) -> "Estimate":
        """Class `order[k]` becomes class k, in the tree's last stage too."""
        stages = (*self.stages[:-1], *(last.reorder(order) for last in self.stages[-1:]))
        classes = self.parameters.reorder(order), self.means[order], self.covariances[order]
        return Estimate(*classes, stages, self.history, self.converged)


@dataclass(frozen=True, eq=False)
class Problem:
    """One image, ready to be fitted under one model."""

    packing: Packing
    voxels: Voxels
    model: Model
    order: Order = sort_by_first_channel
    large_sample_size: int = REFINE_VOXELS

    @cached_property
    def _samples(self) -> list[Voxels]:
        search_size = SEARCH_VOXELS if len(self.voxels.lattice.edge_lengths) == 3 else SEARCH_PIXELS
        return map_parallel(self.voxels.sample, (search_size, self.large_sample_size))

    @property
    def small_sample(self) -> Voxels:
        return self._samples[0]

    @property
    def large_sample(self) -> Voxels:
        return self._samples[1]

    def update_estimate(self, parameters: Parameters, estimate: Estimate) -> Estimate:
        """`estimate` with new `parameters`, and their class means and covariances."""
        means, covariances = self._summarize_classes(parameters)
        return replace(estimate, parameters=parameters, means=means, covariances=covariances)

    def take_channels(self, count: int) -> "Problem":
        if count == len(self.voxels.values):
            return self
        return replace(self, voxels=self.voxels.take_channels(count))

    def with_zero(self, channel: int, zero: float) -> "Problem":
        """`zero` is the channel's standardized value of no signal."""
        zeros = self.voxels.scale.zero.copy()
        zeros[channel] = zero
        scale = replace(self.voxels.scale, zero=zeros)
        return replace(self, voxels=replace(self.voxels, scale=scale))

    def with_costs(self, costs: np.ndarray) -> "Problem":
        return replace(self, voxels=replace(self.voxels, costs=costs))

    def initialize(self, initializer: Initializer, classes: int) -> Job[list[InitialEstimate]]:
        """The last estimate has `classes` classes. Any others are the tree's earlier stages."""
        self._check_class_count(classes)
        estimates: list[InitialEstimate] = []
        for estimate in initializer.iter_estimates(self.small_sample, self.model, classes):
            estimates += [estimate] if estimate else []
            preview = partial(self._predict_sorted, estimate.parameters) if estimate else None
            yield Progress("Starting", PROGRESS_FITTING * len(estimates) / classes, preview)
        return estimates

    def fit(
        self, estimates: list[InitialEstimate], max_iter: int = MAX_ITERATIONS
    ) -> Job[Estimate]:
        """EM to convergence from the last estimate and from its alternatives. The best is returned.

        The small sample misranks close candidates, so they are compared on the large one.
        """
        *earlier, last = estimates
        jobs = [
            self.fit_sample([*earlier, start], max_iter) for start in (last, *last.alternatives)
        ]
        candidates = yield from run_concurrently(jobs)
        candidates = remove_duplicates(candidates, attrgetter("parameters"), DUPLICATE_DISTANCE)
        return (yield from self.refine(*candidates, max_iter=max_iter))

    def fit_sample(
        self, estimates: list[InitialEstimate], max_iter: int = MAX_ITERATIONS
    ) -> Job[Estimate]:
        """EM on the small sample. The result's classes are in label order."""
        *earlier, last = estimates
        sample, start, tol = self.small_sample, last.parameters, get_tolerance(last.parameters)
        if self.model.intensity.partial_volume and not start.mixture.layout.pairs:
            start = add_partial_volume(sample, self.model, start)
        for n, iteration in enumerate(iterate_em(sample, self.model, start, tol, max_iter)):
            preview = partial(self._predict_sorted, iteration.parameters)
            yield Progress("Fitting", _estimate_progress(n, *FITTING_RANGE), preview)
        if last.parents and np.isnan(last.criterion):
            criterion = iteration.expectation.criterion
            last = last._replace(parameters=iteration.parameters, criterion=criterion)
        parameters = self._sort_classes(prune_partial_volume(iteration, tol, max_iter))
        stages = self._build_stages(*earlier, last)
        return Estimate(parameters, *self._summarize_classes(parameters), stages)

    def _build_stages(self, *estimates: InitialEstimate) -> tuple[Stage, ...]:
        stages, rank = [], np.zeros(1, int)
        for parameters, parents, criterion, _ in (e for e in estimates if e.parents):
            means = self.compute_means(parameters)
            order, labels = self.order(means), partial(self._predict_sorted, parameters, 1)
            parents = tuple(rank[list(parents)][order].tolist())
            stages.append(Stage(means[order], parents, criterion, labels))
            rank = np.argsort(order)
        return tuple(stages)

    def refine(
        self, *candidates: Estimate, max_iter: int = MAX_ITERATIONS, sample: Voxels | None = None
    ) -> Job[Estimate]:
        """EM to convergence on `sample`, or on the large one. The best candidate is returned."""
        starts, sample = [each.parameters for each in candidates], sample or self.large_sample
        for n, run in enumerate(iter_best_runs(sample, self.model, starts, max_iter), 1):
            parameters, expectation = run.iteration.parameters, run.iteration.expectation
            fraction = _estimate_progress(n, PROGRESS_REFINING, PROGRESS_LABELING)
            yield Progress("Refining", fraction, partial(self.predict_labels, parameters))
        means = self.model.spatial.report_means(parameters, expectation.context, expectation.values)
        means = self.voxels.scale.to_input_units(means)
        estimate = self.update_estimate(parameters, candidates[run.index])
        return replace(
            estimate, means=means, history=tuple(run.history), converged=run.has_converged
        )

    def estimate_thin_means(self, parameters: Parameters) -> Parameters:
        """From the whole image, since a sample has too few interior voxels for a stable mean."""
        voxels, mixture = self.voxels, parameters.mixture
        assert voxels.costs is not None
        centres = mixture.means[: mixture.classes].astype(np.float32)
        labels = assign_nearest(correct_bias(voxels, parameters.field), centres)
        for gaussian, broad in mixture.layout.thin:
            is_member = (labels == gaussian) & (voxels.costs[broad] == INFINITE_COST)
            is_near = voxels.lattice.average_neighbours(is_member[None].astype(np.float32))[0] > 0
            subset = voxels.select(is_near) if is_near.any() else self.large_sample
            values = correct_bias(subset, parameters.field)
            posterior = compute_posteriors(subset, values, values[:0], self.model, parameters).maps
            for _ in range(ROBUST_MEAN_ITERATIONS):
                expectation = e_step(subset, values, self.model, parameters, posterior)
                mean = estimate_robust_mean(expectation.homogeneity, mixture, gaussian, broad)
                mixture, posterior = mixture.with_mean(gaussian, mean), expectation.posterior
                parameters = replace(parameters, mixture=mixture)
        return parameters

    def compute_maps(self, parameters: Parameters, sweeps: int | None = None) -> Job[np.ndarray]:
        """(2K, voxels): the posteriors, then the fractions, of every voxel, by fixed parameters."""
        voxels, model, layout = self.voxels, self.model, parameters.mixture.layout
        if sweeps is None:
            sweeps = model.spatial.count_sweeps(voxels.lattice, parameters.mixture)
        values = correct_bias(voxels, parameters.field)
        parameters = model.spatial.adjust_for_labeling(parameters)
        maps = np.empty((2 * layout.classes, voxels.lattice.size), np.float32)
        posterior, buffer = maps[: layout.classes], np.empty_like(maps[: layout.classes])
        context = buffer[:0]
        *fractions, last = np.linspace(PROGRESS_LABELING, PROGRESS_MEASURING, sweeps + 1).tolist()
        for fraction in fractions:
            compute_posteriors(voxels, values, context, model, parameters, out=posterior)
            context = model.spatial.compute_context(voxels.lattice, posterior, buffer)
            yield Progress("Labelling", fraction)
        readout = np.vstack([layout.majority.T, layout.fractions.T])
        compute_posteriors(voxels, values, context, model, parameters, readout, out=maps)
        yield Progress("Labelling", last)
        return maps

    def predict_labels(self, parameters: Parameters, sweeps: int = 0) -> np.ndarray:
        """Labels on the input's grid. With `sweeps=0` they omit the spatial term, which is fast."""
        maps = finish(self.compute_maps(parameters, sweeps))
        return self.packing.unpack(compute_map_labels(maps[: parameters.mixture.classes]))

    def compute_means(self, parameters: Parameters) -> np.ndarray:
        """(K, C), in the input's units."""
        return self._summarize_classes(parameters)[0]

    def _summarize_classes(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        scale, (means, covariances) = self.voxels.scale, parameters.mixture.summarize_classes()
        return scale.to_input_units(means), scale.to_input_covariances(covariances)

    def _sort_classes(self, parameters: Parameters) -> Parameters:
        return parameters.reorder(self.order(self.compute_means(parameters)))

    def _predict_sorted(self, parameters: Parameters, sweeps: int = 0) -> np.ndarray:
        return self.predict_labels(self._sort_classes(parameters), sweeps)

    def _check_class_count(self, classes: int) -> None:
        count = np.count_nonzero(self.small_sample.complete)
        if count < MIN_VOXELS_PER_CLASS * classes:
            raise InputError(
                f"Too few voxels of the mask have a value in every scan: classes={classes} needs "
                f"{MIN_VOXELS_PER_CLASS * classes}, but the sample has {count}. "
                "Give a larger mask, or ask for fewer classes."
            )
        for voxels, stride in ((self.small_sample, SAMPLE_STRIDE), (self.voxels, 1)):
            values = voxels.values[:, ::stride][:, voxels.complete[::stride]]
            if (count := np.unique(values, axis=1).shape[1]) >= classes:
                return
        raise InputError(
            f"The image has only {count} different values inside the mask, "
            f"too few for classes={classes}. Ask for fewer classes."
        )


def _estimate_progress(n_iter: int, start: float, end: float) -> float:
    """The progress of a phase of unknown length. Each iteration covers a tenth of the remainder."""
    return end - (end - start) * 0.9**n_iter
