"""The default tree: it splits on local means, and scores its later splits under the full model."""

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product
from operator import attrgetter

import numpy as np

from ..bias import reset_suppressed_fields
from ..channels import extend_channels
from ..em import MIN_ITERATIONS, Iteration, iterate_em, run_em
from ..model import Model
from ..parameters import Parameters, remove_duplicates
from ..partial_volume import add_partial_volume
from ..threads import map_parallel
from ..voxels import Voxels
from .base import Estimates, InitialEstimate
from .kmeans import compute_principal_axis
from .splits import ALL_SPLITS, apply_split, bisect_class, restart_partition
from .tree import TOLERANCE, estimate_single_class, perturb_means

INITIAL_STAGES = 3  # These are fitted without partial volume.
TIE_TOLERANCE = 0.01  # Criteria closer than this count as a tie.
MIN_SPATIAL_STRUCTURE = 3.0  # A class with a lower z-score holds only noise.
MAX_ITERATIONS = 10  # To rank splits without partial volume.
SCREENING_ITERATIONS, SHORTLIST_ITERATIONS = 6, 10  # With it: for all splits, then for the best.
SHORTLIST_SIZE = 3  # One fewer where there is only one split method.
# Splits, and restarts, whose standardized means all lie this close are duplicates.
DUPLICATE_DISTANCE, RESTART_DISTANCE = 0.1, 0.03


@dataclass(frozen=True, eq=False)
class Branch:
    iteration: Iteration
    parents: tuple[int, ...]  # Each class's index in the previous stage.
    criterion: float
    alternatives: tuple[InitialEstimate, ...] = ()

    @classmethod
    def from_iteration(cls, iteration: Iteration, parents: tuple[int, ...]) -> "Branch":
        return cls(iteration, parents, iteration.expectation.marginal_criterion)

    def to_estimate(self) -> InitialEstimate:
        parameters = self.iteration.parameters
        parameters = replace(parameters, field=reset_suppressed_fields(parameters.field))
        return InitialEstimate(parameters, self.parents, self.criterion, self.alternatives)


@dataclass(frozen=True)
class AdaptiveTree:
    primary_channels: int | None = None  # The number of channels that the initial stages use.

    def iter_estimates(self, voxels: Voxels, model: Model, classes: int) -> Estimates:
        previous = None
        for branch in self.iter_branches(voxels, model, classes):
            if previous and branch and len(branch.parents) == classes:
                restarts = _list_restarts(previous, branch)
                branch = replace(branch, alternatives=(*branch.alternatives, *restarts))
            previous = branch or previous
            yield branch.to_estimate() if branch else None

    def iter_branches(self, voxels: Voxels, model: Model, classes: int) -> Iterator[Branch | None]:
        branches = self._fit_initial_stages(voxels, model, min(classes, INITIAL_STAGES))
        yield from branches
        best = branches[-1]
        for count in range(len(branches), classes):
            splittable = _rank_splittable_classes(best.iteration)
            if len(splittable) == count:  # Every class is structured, as real tissue is.
                best = yield from _select_best_split(model, best.iteration, splittable)
            else:  # Some classes are only noise, so structure breaks a tie.
                candidates = map_parallel(
                    partial(_fit_bisection, model, best.iteration), splittable
                )
                threshold = min(candidate.criterion for candidate in candidates) + TIE_TOLERANCE
                best = min(candidates, key=lambda candidate: candidate.criterion > threshold)
            yield best

    def _fit_initial_stages(self, voxels: Voxels, model: Model, classes: int) -> list[Branch]:
        """Here a bias field is both most needed and most likely to mislead.

        Strong bias hides the classes until it is corrected, but with too few classes the field
        absorbs anatomy. So one run fits it only at its last stage, and another from the first.
        """
        primary = voxels
        if self.primary_channels and self.primary_channels < len(voxels.values):
            primary = voxels.take_channels(self.primary_channels)
        first_counts = (classes, 1) if model.bias else (classes,)
        trees = map_parallel(partial(_grow_tree, primary, model, classes), first_counts)
        late, early = trees[0], trees[-1]
        stages = early if early[-1][0].criterion < late[-1][0].criterion - TIE_TOLERANCE else late
        branches = [candidates[0] for candidates in stages]
        if classes == INITIAL_STAGES and model.intensity.partial_volume and len(stages[-1]) > 1:
            criteria = map_parallel(partial(_score_with_partial_volume, model), stages[-1])
            branches[-1] = stages[-1][np.argmin(criteria)]
        if primary is not voxels:
            for n, branch in enumerate(branches):
                start = extend_channels(branch.iteration, voxels, model)
                branches[n] = _fit_branch(voxels, model, start, branch.parents, max_iter=1)
        return branches


def _grow_tree(voxels: Voxels, model: Model, classes: int, bias_from: int) -> list[list[Branch]]:
    """Each stage's candidates, best first. The field is fitted from `bias_from` classes on."""
    models = [model if n >= bias_from else replace(model, bias=None) for n in range(1, classes + 1)]
    max_iter = MIN_ITERATIONS if models[0].bias else 1
    stages = [[_fit_branch(voxels, models[0], estimate_single_class(voxels), (0,), max_iter)]]
    for model in models[1:]:
        last = stages[-1][0].iteration
        splits = map_parallel(partial(_fit_bisection, model, last), _rank_splittable_classes(last))
        stages.append(_rank_branches(splits))
    return stages


def _score_with_partial_volume(model: Model, branch: Branch) -> float:
    """Without it, a class on the border of GM and WM can outscore the scant CSF of a tight mask."""
    voxels = branch.iteration.expectation.voxels
    start = add_partial_volume(voxels, model, branch.iteration.parameters)
    return _fit_branch(voxels, replace(model, bias=None), start, (), MAX_ITERATIONS).criterion


def _rank_splittable_classes(iteration: Iteration) -> list[int]:
    """Most structured first. Pure noise can score well by chance, so it is only a fallback."""
    classes = range(iteration.parameters.mixture.classes)
    if len(classes) == 1:
        return [0]
    scores = [measure_spatial_structure(iteration, k) for k in classes]
    splittable = [k for k in classes if scores[k] >= min(MIN_SPATIAL_STRUCTURE, max(scores))]
    return sorted(splittable, key=lambda k: -scores[k])


def measure_spatial_structure(iteration: Iteration, k: int) -> float:
    """The spatial autocorrelation of the residuals within class `k`, as a z-score."""
    expectation, voxels = iteration.expectation, iteration.expectation.voxels
    mask = (expectation.labels == k) & voxels.complete
    axis = compute_principal_axis(iteration.parameters.mixture.covariances[k])
    scores = np.einsum("c,cn->n", axis, expectation.values)
    residual = (mask * (scores - scores[mask].sum() / max(mask.sum(), 1))).astype(np.float32)
    products = (residual * voxels.lattice.average_neighbours(residual[None])[0]).astype(float)
    return float(products.sum() / np.sqrt(2 * (products**2).sum() + 1e-30))


def _select_best_split(
    model: Model, iteration: Iteration, splittable: list[int]
) -> Generator[None, None, Branch]:
    """The next stage, for real tissue: screen every split, then continue with a shortlist.

    Both use partial volume, without which a class on a border would always score best.
    """
    voxels, runs = iteration.expectation.voxels, {}

    def screen_split(start: InitialEstimate) -> Branch:
        parameters = start.parameters
        if model.intensity.partial_volume:
            parameters = add_partial_volume(voxels, model, parameters)
        run = iterate_em(voxels, model, parameters, 0, SCREENING_ITERATIONS + SHORTLIST_ITERATIONS)
        branch = Branch.from_iteration(
            next(islice(run, SCREENING_ITERATIONS - 1, None)), start.parents
        )
        runs[branch] = run
        return branch

    def continue_branch(branch: Branch) -> Branch:
        return Branch.from_iteration(deque(runs[branch], maxlen=1).pop(), branch.parents)

    # With several channels, a class can split in more ways than along its principal axis.
    splits = ALL_SPLITS if len(voxels.values) > 1 else [bisect_class]
    starts = map_parallel(lambda pair: apply_split(iteration, *pair), product(splittable, splits))
    yield None
    starts = remove_duplicates(starts, attrgetter("parameters"), DUPLICATE_DISTANCE)
    shortlist = _rank_branches(map_parallel(screen_split, starts))
    yield None
    shortlist = shortlist[: SHORTLIST_SIZE - (len(splits) == 1)]
    best, *others = _rank_branches(map_parallel(continue_branch, shortlist))
    return replace(best, alternatives=tuple(other.to_estimate() for other in others))


def _list_restarts(previous: Branch, last: Branch) -> list[InitialEstimate]:
    """The last stage again, with no field. One from fewer classes or channels can mislead EM."""
    voxels, starts = last.iteration.expectation.voxels, []
    if len(voxels.values) > 1:  # The paper's split of each class, in all channels.
        mixture = previous.iteration.parameters.mixture
        for k in _rank_splittable_classes(previous.iteration):
            centres = perturb_means(mixture.means, mixture.empirical_covariances[k], k)
            starts.append((centres, (*last.parents[:-1], k)))
    elif len(last.parents) <= INITIAL_STAGES:  # These were already grown with a late field.
        return []
    starts.append((last.iteration.parameters.mixture.means, last.parents))
    restarts = map_parallel(lambda start: restart_partition(voxels, *start), starts)
    return remove_duplicates(restarts, attrgetter("parameters"), RESTART_DISTANCE)


def _rank_branches(branches: list[Branch]) -> list[Branch]:
    """Best first, without duplicates."""
    ranked = sorted(branches, key=attrgetter("criterion"))
    return remove_duplicates(ranked, attrgetter("iteration.parameters"), DUPLICATE_DISTANCE)


def _fit_bisection(model: Model, iteration: Iteration, parent: int) -> Branch:
    start, voxels = apply_split(iteration, parent, bisect_class), iteration.expectation.voxels
    return _fit_branch(voxels, model, start.parameters, start.parents, MAX_ITERATIONS)


def _fit_branch(
    voxels: Voxels, model: Model, start: Parameters, parents: tuple[int, ...], max_iter: int
) -> Branch:
    return Branch.from_iteration(run_em(voxels, model, start, TOLERANCE, max_iter), parents)
