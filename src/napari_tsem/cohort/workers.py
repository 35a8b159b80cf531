"""Mapping a function over items, locally or on a cluster, so that a crash fails only one item.

A worker imports this module before NumPy, while its thread counts can still be set.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from ..errors import InputError
from ..startup import configure_process

Item = TypeVar("Item")
Outcomes = Generator[tuple[Item, BaseException | None], None, None]  # In completion order.

_THREAD_VARS = "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"
_CRASHED = "The worker process died, perhaps for lack of memory. Run again with fewer --jobs."
_KILLED_WORKER = (
    "Dask workers died repeatedly while this scan was assigned to them. Check their logs, raise "
    "their memory limit or lower their thread count, and run again."
)


def run_locally(
    function: Callable[[Item], object],
    items: Sequence[Item],
    job_count: int,
    thread_count: int,
    get_memory_fraction: Callable[[Item], float],
) -> Outcomes[Item]:
    """Concurrent items' memory fractions sum to at most 1. A larger item runs alone."""
    context = multiprocessing.get_context("spawn")
    child_end, parent_end = context.Pipe(duplex=False)
    create_pool = partial(ProcessPoolExecutor, 1, context, _init_worker, (thread_count, child_end))
    pending, idle = deque(items), list[ProcessPoolExecutor]()
    running: dict[Future[Any], tuple[Item, float, ProcessPoolExecutor]] = {}
    with ExitStack() as stack, child_end, parent_end:
        while pending or running:
            while pending and len(running) < job_count:
                fraction = get_memory_fraction(pending[0])
                if running and fraction + sum(used for _, used, _ in running.values()) > 1:
                    break
                # A pool for each process, because a crash breaks every future of its pool.
                pool = idle.pop() if idle else stack.enter_context(create_pool())
                with suppress(BrokenProcessPool):  # It died while idle, so take another.
                    future = pool.submit(function, pending[0])
                    running[future] = pending.popleft(), fraction, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (item, _, pool), error = running.pop(future), future.exception()
                idle.append(pool)
                yield item, InputError(_CRASHED) if isinstance(error, BrokenProcessPool) else error


def _init_worker(thread_count: int, connection: Connection) -> None:
    """The worker exits as soon as the parent closes its end of `connection`, or is killed."""

    def watch_parent() -> None:
        with suppress(EOFError, OSError):
            connection.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(dict.fromkeys(_THREAD_VARS, str(thread_count)))
    threading.Thread(target=watch_parent, daemon=True).start()
    configure_process()


def run_on_dask(
    function: Callable[[Item], object], items: Sequence[Item], scheduler: str
) -> Outcomes[Item]:
    """Dask reassigns the item of a worker that dies."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError('--scheduler needs Dask: install "napari-tsem[cluster]".') from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"Cannot reach --scheduler {scheduler} ({error}). Start it, or check the address."
        raise InputError(message) from error
    with client:
        futures = dict(zip(client.map(function, items, key="tsem", pure=False), items, strict=True))
        for future in as_completed(futures, loop=client.loop):
            if future.cancelled():
                raise InputError(f"--scheduler {scheduler} disconnected. Run again to finish.")
            item, failure = futures.pop(future), future.exception()
            # While a finished future is held, Dask recomputes it if its worker dies.
            future.release()
            yield item, InputError(_KILLED_WORKER) if isinstance(failure, KilledWorker) else failure
