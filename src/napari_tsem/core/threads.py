"""Compiled kernels and the pool that runs them.

numba's own `parallel=True` aborts the process when napari draws labels at the same moment,
so kernels release the GIL and run on a plain thread pool instead.
"""

import os
import pickle
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import cache, cached_property
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from .limits import get_cpu_limit

Item = TypeVar("Item")
Result = TypeVar("Result")

# Sums may be reordered so that loops vectorize. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
}


class _VerifiedCacheFile(IndexDataCacheFile):
    """numba's cache files, where damage counts as a cache miss and so is overwritten."""

    def _load_index(self) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise any exception.
            return super()._load_index()
        return {}

    def load(self, key: Any) -> Any:
        # Damaged machine code may still unpickle, and a damaged index may name another entry.
        with suppress(Exception):
            checksum, payload = super().load(key)
            stored_key, data = pickle.loads(payload) if zlib.crc32(payload) == checksum else ((), 0)
            if stored_key == key:
                return data
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        super().save(key, (zlib.crc32(payload), payload))


class _OptionalCache(FunctionCache):
    """What `cache=True` installs, except that a full or damaged directory only costs time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _VerifiedCacheFile

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No directory is writable, so each process compiles its own.
        compiled._cache = _OptionalCache(function)
    return compiled


class unlocked_cached_property(cached_property[Result]):
    """In Python 3.11, all instances share one lock, which would serialize parallel fits."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def get_thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS` where that is set."""
    return int(os.getenv("NUMBA_NUM_THREADS") or _get_default_thread_count())


@cache
def _get_default_thread_count() -> int:
    # numba's default follows the CPU affinity, but not cgroup quotas or SLURM allocations.
    return int(min(vars(numba.config)["NUMBA_DEFAULT_NUM_THREADS"], get_cpu_limit()))


@cache
def _get_pool(thread_count: int, pid: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(thread_count, thread_name_prefix="tsem-pool")


def map_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Results in the order of `items`, or the first of their errors.

    The caller runs any item that the pool has not started, so it never blocks on other callers'
    items. Calls can therefore nest, or hold a lock, with no deadlock.
    """
    items, worker_count = list(items), get_thread_count() - 1
    if len(items) < 2 or not worker_count:
        return [function(item) for item in items]
    pool = _get_pool(worker_count, os.getpid())
    futures = [pool.submit(function, item) for item in items]
    for n, item in enumerate(items):
        if futures[n].cancel():
            futures[n] = Future()
            try:
                futures[n].set_result(function(item))
            except Exception as error:
                futures[n].set_exception(error)
    wait(futures)
    return [future.result() for future in futures]
