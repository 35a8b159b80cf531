"""Batches whose processes are killed, interrupted or unable to write."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from napari_tsem import InputError, Settings, load, segment
from napari_tsem.cohort.entries import read_entries
from napari_tsem.cohort.workers import run_locally, run_on_dask

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
TIMEOUT_S = 240


@pytest.fixture
def spawn():
    """Starts Python with these arguments, and kills its process group after the test."""

    def kill_group(process):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def spawn_python(*arguments, **options):
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(command, start_new_session=True, text=True, **options)
            stack.callback(kill_group, process)
            return process

        yield spawn_python


def add_scans(study, **options):
    """Adds six equal scans, and returns their expected segmentation."""
    scans = [study.add_scan(subject) for subject in "123456"]
    return segment(t1=scans[0], **options)


def build_command(study, *options, preamble=""):
    # A shell's background jobs inherit SIG_IGN for SIGINT.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += f"{preamble}\nfrom napari_tsem.cli import main; main()"
    return "-c", code, "batch", study.source, study.output, *options


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def list_completed(study):
    return {entry.name for entry in read_entries(study.output) if entry.status == "ok"}


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def assert_complete(study, expected):
    assert len(study.read_table()) == 6
    for name, row in study.read_table().items():
        assert float(row["gm_ml"]) == pytest.approx(expected.volumes_ml[1], rel=1e-6)
        np.testing.assert_array_equal(load(study.output / name / "anat").labels, expected.labels)
    assert not list(study.output.rglob(".tsem-partial*"))


def test_resume_after_sigkill_during_write_and_after_sigint(study, spawn):
    expected = add_scans(study)
    process = spawn(*build_command(study, "--jobs", 1))
    # The labels are written before the report.
    wait_until(lambda: next(study.output.glob("sub-2/anat/*_dseg.nii.gz"), None))
    workers = psutil.Process(process.pid).children()
    process.kill()
    wait_until(lambda: all(map(has_exited, workers)))
    completed_at_kill = list_completed(study)
    assert "sub-1" in completed_at_kill and "sub-6" not in completed_at_kill
    mtime_ns = (study.output / "sub-1/anat/sub-1_dseg.nii.gz").stat().st_mtime_ns

    process = spawn(*build_command(study, "--jobs", 1), stderr=subprocess.PIPE)
    wait_until(lambda: list_completed(study) > completed_at_kill)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert study.read_table()["sub-6"]["status"] == "pending"
    completed_at_interrupt = list_completed(study)
    measured = {name for name, row in study.read_table().items() if row["gm_ml"] != "n/a"}
    assert measured == completed_at_interrupt

    process = spawn(*build_command(study, "--jobs", 2), stdout=subprocess.PIPE)
    assert f"Already done: {len(measured)}" in process.communicate()[0] and process.returncode == 0
    assert (study.output / "sub-1/anat/sub-1_dseg.nii.gz").stat().st_mtime_ns == mtime_ns
    assert_complete(study, expected)


def test_staging_directory_is_removed_on_resume(study, in_process_without_pictures):
    study.add_scan("1")
    study.run()
    (staging := study.output / "sub-1/anat/.tsem-partial-left").mkdir()
    assert study.run().task_count == 0 and not staging.exists()


def test_resume_after_write_errors(study, spawn, in_process_without_pictures):
    """A limit on the size of files simulates a full disk."""
    expected = add_scans(study, anatomy=False)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))"
    assert spawn(*build_command(study, "--no-anatomy", "--jobs", 1, preamble=limit)).wait() == 1
    causes = [row["cause"] for row in study.read_table().values()]
    assert all("Cannot write to the output directory" in cause for cause in causes)
    assert not list(study.output.rglob("*.nii.gz"))
    study.run(Settings(anatomy=False))
    assert_complete(study, expected)


def test_worker_crash_fails_only_its_item():
    items = ["pass", "import os; os.kill(os.getpid(), 9)", "1 / 0", "x = 1", "y = 1"]
    errors = dict(
        run_locally(exec, items, job_count=2, thread_count=1, get_memory_fraction=lambda _: 0.1)
    )
    assert [errors[item] is None for item in items] == [True, False, False, True, True]
    assert "died" in str(errors[items[1]]) and isinstance(errors["1 / 0"], ZeroDivisionError)


def test_items_exceeding_memory_together_run_serially(tmp_path):
    lock = str(tmp_path / "lock")
    item = f"import os, time; os.mkdir({lock!r}); time.sleep(0.2); os.rmdir({lock!r})"
    outcomes = run_locally(
        exec, [item] * 3, job_count=3, thread_count=1, get_memory_fraction=lambda _: 0.6
    )
    assert [error for _, error in outcomes] == [None] * 3


def test_dask_completes_after_worker_is_killed(study, spawn, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = add_scans(study, anatomy=False)
    scheduler_file = tmp_path / "scheduler.json"
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    spawn("-m", "dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", scheduler_file)
    text = wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text())
    address = json.loads(text)["address"]
    worker_options = "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path
    workers = [spawn("-m", "dask", "worker", address, *loopback, *worker_options) for _ in range(2)]
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=TIMEOUT_S)
        pids = client.run(os.getpid)
        process = spawn(*build_command(study, "--no-anatomy", "--scheduler", address))
        wait_until(lambda: next(study.output.glob("sub-*/anat/*_dseg.nii.gz"), None))
        busy_pid = next(pids[worker] for worker, tasks in client.processing().items() if tasks)
        next(worker for worker in workers if worker.pid == busy_pid).kill()
        assert len(list_completed(study)) < 6
    assert process.wait(TIMEOUT_S) == 0
    assert_complete(study, expected)


def test_dask_worker_death_repeats_only_unfinished_items(tmp_path):
    distributed = pytest.importorskip("distributed")
    log_path, trigger_path = tmp_path / "log", tmp_path / "trigger"
    append_to_log = f"with open({str(log_path)!r}, 'a') as log: log.write('x')"
    kill_worker = "import os; os.kill(os.getpid(), 9)"
    kill_worker_once = (
        f"import pathlib, time; trigger = pathlib.Path({str(trigger_path)!r})\n"
        "while not trigger.exists(): time.sleep(0.01)\n"
        f"if not trigger.read_text(): trigger.write_text('killed'); {kill_worker}"
    )
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
        scheduler_kwargs={"allowed_failures": 1, "dashboard": False},
    ) as cluster:
        outcomes = run_on_dask(exec, [append_to_log, kill_worker_once], cluster.scheduler_address)
        assert next(outcomes) == (append_to_log, None)
        wait_until(lambda: len(cluster.scheduler.tasks) == 1)  # Or else Dask would recompute it.
        trigger_path.touch()
        assert list(outcomes) == [(kill_worker_once, None)]
        assert log_path.read_text() == "x"

        ((_, error),) = run_on_dask(exec, [kill_worker], cluster.scheduler_address)
        assert isinstance(error, InputError) and "memory limit" in str(error)
        cluster.wait_for_workers(1)  # Dask fails to close a cluster whose worker is restarting.
