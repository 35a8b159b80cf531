import threading

import pytest
from numba.core.caching import IndexDataCacheFile

from napari_tsem.core.threads import compile_kernel, map_parallel


@pytest.fixture(autouse=True)
def _use_three_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")


def test_kernel_runs_with_unwritable_cache(monkeypatch):
    attempts = []

    def raise_disk_full(*arguments):
        attempts.append(arguments)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert compile_kernel(lambda x: 2 * x)(21) == 42 and attempts


def test_nested_calls_keep_their_order():
    table = map_parallel(lambda a: map_parallel(lambda b: 10 * a + b, range(10)), range(10))
    assert [value for row in table for value in row] == list(range(100))


def test_first_error_is_raised():
    with pytest.raises(ValueError, match="'b'"):
        map_parallel(int, ["1", "b", "c", "d"])


def test_caller_proceeds_while_pool_is_blocked_on_its_lock():
    """As when two fits meet in a `cached_property`, which Python 3.11 locks for all instances."""
    lock, waiting = threading.Lock(), threading.Semaphore(0)

    def wait_for_lock(_):
        waiting.release()
        if lock.acquire(timeout=20):
            lock.release()

    with lock:
        thread = threading.Thread(target=map_parallel, args=(wait_for_lock, range(3)))
        thread.start()
        for _ in range(3):
            waiting.acquire()
        assert map_parallel(lambda _: threading.get_ident(), "ab") == [threading.get_ident()] * 2
    thread.join()
