"""A long job is a generator of progress records, so that a caller can monitor or cancel it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from .threads import map_parallel

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float  # From 0 to 1, over the whole job.
    preview: Callable[[], np.ndarray] | None = None  # Computes the current labels.


Job = Generator[Progress, None, Result]


def finish(job: Job[Result], callback: Callable[[Progress], object] = lambda _: None) -> Result:
    while True:
        try:
            progress = next(job)
        except StopIteration as end:
            return end.value
        callback(progress)


def run_concurrently(jobs: list[Job[Result]]) -> Job[list[Result]]:
    """Advances all `jobs` in parallel, and yields the progress of the first unfinished one."""
    results: dict[Job[Result], Result] = {}

    def advance_job(job: Job[Result]) -> Progress | None:
        try:
            return next(job)
        except StopIteration as end:
            results[job] = end.value
            return None

    while steps := map_parallel(advance_job, [job for job in jobs if job not in results]):
        yield from islice(filter(None, steps), 1)
    return [results[job] for job in jobs]
