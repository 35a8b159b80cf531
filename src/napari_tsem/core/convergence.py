"""Runs EM to convergence from several candidates at once, and drops those that fall behind."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

import numpy as np

from .em import MIN_ITERATIONS, Iteration, iterate_em
from .model import Model
from .parameters import Parameters
from .spatial import MAX_STABLE_CLASSES
from .threads import map_parallel
from .voxels import Voxels

MAX_ITERATIONS = 100
TOLERANCE = 5e-4  # Of `Iteration.change`, for up to `MAX_STABLE_CLASSES`.
TOLERANCE_EXPONENT = 3.5  # The tolerance grows as this power of the class count, up to double.
STALL_ITERATIONS, STALL_TOLERANCE = 10, 3e-4  # A smaller gain in the criterion is convergence.
MAX_DRIFT = 2e-3  # Of `Iteration.change`, for stable classes to stall.
MAX_DEFICIT = 0.025  # A run whose criterion is further behind the best one's rarely overtakes it.


def get_tolerance(parameters: Parameters) -> float:
    ratio = parameters.mixture.classes / MAX_STABLE_CLASSES
    return TOLERANCE * float(np.clip(ratio, 1, 2)) ** TOLERANCE_EXPONENT


class Run:
    """EM from one candidate."""

    iteration: Iteration  # The latest.

    def __init__(self, index: int, iterations: Iterator[Iteration]) -> None:
        self.index, self._iterations = index, iterations
        self.history: list[float] = []  # The criterion after each iteration.

    def advance(self) -> None:
        self.iteration = next(self._iterations)
        self.history.append(self.iteration.expectation.criterion)

    @property
    def criterion(self) -> float:
        return self.history[-1]

    @property
    def has_converged(self) -> bool:
        """The parameters have stopped, or they drift with no gain in the criterion."""
        parameters, change, history = self.iteration.parameters, self.iteration.change, self.history
        if parameters.mixture.classes <= MAX_STABLE_CLASSES:
            # The first iterations' criteria are skipped, since the context has not yet adapted.
            history = history[STALL_ITERATIONS:] if change < MAX_DRIFT else []
        earlier = min(history[:-STALL_ITERATIONS], default=np.inf)
        recent = min(history[-STALL_ITERATIONS:], default=np.inf)
        return bool(change < get_tolerance(parameters) or recent > earlier - STALL_TOLERANCE)


def iter_best_runs(
    voxels: Voxels, model: Model, starts: Sequence[Parameters], max_iter: int
) -> Iterator[Run]:
    """The best run after each iteration. The last is a converged one, if any remains."""
    iterators = (iterate_em(voxels, model, start, 0, max_iter) for start in starts)
    runs = active = [Run(*pair) for pair in enumerate(iterators)]
    for n_iter in range(1, max_iter + 1):
        map_parallel(Run.advance, active)
        best = min(runs, key=attrgetter("criterion"))
        if n_iter >= MIN_ITERATIONS:
            runs = [run for run in runs if not run.criterion > best.criterion + MAX_DEFICIT]
        if not (active := [run for run in runs if not run.has_converged]):
            break
        yield best
    yield min(runs, key=lambda run: (not run.has_converged, run.criterion))
