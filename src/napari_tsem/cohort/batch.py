"""Segmenting the scans of a study whose results are missing or stale."""

import math
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ..core.limits import get_available_memory
from ..core.progress import Job, Progress
from ..core.threads import get_thread_count
from ..errors import InputError
from ..settings import Settings
from .archive import archive_stale_result
from .dataset import prepare_output
from .entries import Entry
from .failures import format_full_message, format_public_cause
from .listing import Study
from .scan_files import ScanFiles
from .summary import update_summary
from .task import PROCESS_BYTES, Task, plan_task, run_task
from .workers import Outcomes, run_locally, run_on_dask

MEMORY_FRACTION = 0.8  # Of available memory. The rest covers estimation error and other programs.


@dataclass(frozen=True)
class BatchResult:
    entries: list[Entry]  # This study's, worst first.
    task_count: int  # How many of those this run processed.
    unlisted_entries: list[Entry]  # In the table from earlier runs, but not in this study.


@dataclass(frozen=True)
class Resources:
    """Where scans are segmented, and within what limits. None stands for this machine's limit."""

    jobs: int | None = None  # Concurrent scans.
    cpu_count: int | None = None
    memory_gb: float | None = None
    scheduler: str | None = None  # Dask's address.

    def run(self, tasks: list[Task]) -> Outcomes[Task]:
        if not tasks:
            return
        if self.scheduler:
            yield from run_on_dask(run_task, tasks, self.scheduler)
            return
        memory = 1e9 * (self.memory_gb or 0) or MEMORY_FRACTION * get_available_memory()
        memory = max(memory, PROCESS_BYTES)  # With none available, scans run one at a time.
        cpu_count = self.cpu_count or get_thread_count()
        jobs = min(self.jobs or cpu_count, self.cpu_count or math.inf)
        jobs = max(1, int(min(jobs, len(tasks), memory / PROCESS_BYTES)))
        # Where memory holds fewer scans than there are cores, threads use the rest.
        concurrency = max(1, min(jobs, int(memory / tasks[0].memory_bytes)))
        threads = max(1, cpu_count // concurrency)
        yield from run_locally(run_task, tasks, jobs, threads, lambda t: t.memory_bytes / memory)


def run_batch(
    study: Study,
    output_directory: str | os.PathLike[str],
    settings: Settings = Settings(),  # noqa: B008
    mask: str = "auto",
    resources: Resources = Resources(),
    on_failure: Callable[[str, str], object] = lambda name, message: None,
) -> Job[BatchResult]:
    """Segments the scans whose results are missing or stale, and writes the tables and the page.

    mask: "auto" or "none", for the scans that list no mask file.
    on_failure: receives each failed scan's name and full message. The table's has no paths.
    """
    if mask not in ("auto", "none"):
        raise InputError(f"mask must be auto or none, not {mask!r}. List files in a mask column.")
    output_directory = Path(output_directory).expanduser().absolute()
    prepare_output(output_directory)

    def record_failure(files: ScanFiles, error: BaseException) -> None:
        message = format_full_message(error)
        with files.lock():
            files.update_state(failure=format_public_cause(error))
            try:
                if archive_directory := archive_stale_result(files, error):
                    message += f" Its stale files were moved to {archive_directory}."
            except InputError as archive_error:  # It must not stop the other scans.
                message += f" Its stale files could not be archived. {archive_error}"
        on_failure(files.name, message)

    tasks: list[Task] = []
    for case in study.cases:
        yield Progress("Checking what is done", 0)
        files = ScanFiles(output_directory, case.name)
        try:
            if task := plan_task(case, files, study.root, settings, mask):
                tasks.append(task)
        except InputError as planning_error:
            record_failure(files, planning_error)
    # From here on, the table has no stale volumes even if the process is killed.
    entries = update_summary(output_directory)
    try:
        with closing(resources.run(tasks)) as outcomes:
            yield Progress(f"0 of {len(tasks)} scans", 0)
            for count, (task, error) in enumerate(outcomes, 1):
                if error is not None:
                    record_failure(task.files, error)
                yield Progress(f"{count} of {len(tasks)} scans", count / len(tasks))
    finally:
        if tasks:
            entries = update_summary(output_directory)
    names = {case.name for case in study.cases}
    unlisted = [entry for entry in entries if entry.name not in names]
    return BatchResult([entry for entry in entries if entry.name in names], len(tasks), unlisted)
