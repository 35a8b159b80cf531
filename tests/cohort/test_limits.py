"""Worker and thread counts under cgroup and SLURM limits, read from a mock /proc and /sys."""

import os
from types import SimpleNamespace

import numba
import psutil
import pytest

from napari_tsem.cohort import batch
from napari_tsem.core import limits, threads

GIB = 2**30
HOST_MEMORY, HOST_CPU_COUNT = 256 * GIB, 64
V1_UNLIMITED = 9223372036854771712
# Lines of /proc/self/cgroup, and the root, file system type and options of the mount.
V2 = "0::/job/step", "/", "cgroup2 cgroup2 rw"
V2_CONTAINER = "0::/", "/", "cgroup2 cgroup2 rw"
V1 = "5:cpuset:/other\n4:cpu,memory:/job/step\n0::/", "/", "cgroup cgroup rw,cpu,memory"
V1_CONTAINER = "4:cpu,memory:/docker/1f", "/docker/1f", "cgroup cgroup rw,cpu,memory"


@pytest.fixture(autouse=True)
def mock_host(monkeypatch, tmp_path):
    for variable in [name for name in os.environ if name.startswith(("SLURM_", "NUMBA_NUM_"))]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr(limits, "PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_MEMORY))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=0))
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", HOST_CPU_COUNT)
    threads._get_default_thread_count.cache_clear()
    yield
    threads._get_default_thread_count.cache_clear()


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A relative mount point needs no escaping in mountinfo.

    def write_files(hierarchy, files):
        membership, mount_root, file_system = hierarchy
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:9 {mount_root} sys rw - {file_system}\n"
        )
        for name, content in files.items():
            (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "sys" / name).write_text(f"{content}\n")

    return write_files


def get_schedule(monkeypatch, **options):
    """The concurrent scan count and the threads per scan, for scans of 1 GiB."""
    monkeypatch.setattr(batch, "run_locally", lambda *arguments: [arguments])
    tasks = [SimpleNamespace(memory_bytes=GIB)] * 100
    ((_, _, job_count, thread_count, get_fraction),) = batch.Resources(**options).run(tasks)
    return min(job_count, max(1, int(1 / get_fraction(tasks[0])))), thread_count


@pytest.mark.parametrize(
    ("hierarchy", "files", "expected_gib"),
    [
        (V2, {"job/step/memory.max": "max"}, 256),
        (V2, {"job/step/memory.max": 4 * GIB, "job/memory.max": 8 * GIB}, 4),
        (V2, {"job/step/memory.max": "max", "job/memory.max": 8 * GIB}, 8),
        (V2, {"job/memory.high": 6 * GIB, "job/memory.max": 8 * GIB}, 6),
        (V2, {"job/memory.max": 8 * GIB, "job/memory.current": 9 * GIB}, 0),
        (
            V2_CONTAINER,
            {
                "memory.max": 8 * GIB,
                "memory.current": 7 * GIB,
                "memory.stat": f"active_file {GIB}\ninactive_file {3 * GIB}",
            },
            5,
        ),
        (V1, {"memory.limit_in_bytes": V1_UNLIMITED, "other/memory.limit_in_bytes": GIB}, 256),
        (
            V1,
            {
                "job/step/memory.limit_in_bytes": V1_UNLIMITED,
                "job/memory.limit_in_bytes": 8 * GIB,
                "job/memory.usage_in_bytes": 3 * GIB,
                "job/memory.stat": f"active_file 0\ntotal_active_file {GIB}",
            },
            6,
        ),
        (V1_CONTAINER, {"memory.limit_in_bytes": 2 * GIB}, 2),
    ],
)
def test_cgroup_memory_limit(write_cgroup, hierarchy, files, expected_gib):
    write_cgroup(hierarchy, files)
    assert limits.get_available_memory() == expected_gib * GIB


@pytest.mark.parametrize(
    ("hierarchy", "files", "expected_count"),
    [
        (V2, {"job/step/cpu.max": "max 100000"}, 64),
        (V2, {"job/step/cpu.max": "800000 100000", "job/cpu.max": "250000 100000"}, 3),
        (V2_CONTAINER, {"cpu.max": "10000 100000"}, 1),
        (V1, {"job/cpu.cfs_quota_us": -1, "job/cpu.cfs_period_us": 100000}, 64),
        (V1, {"job/cpu.cfs_quota_us": 200000, "job/cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_cgroup_cpu_quota(write_cgroup, hierarchy, files, expected_count):
    write_cgroup(hierarchy, files)
    assert threads.get_thread_count() == expected_count


@pytest.mark.parametrize(
    ("variables", "expected_gib", "expected_count"),
    [
        ({}, 256, 64),
        ({"MEM_PER_NODE": 0, "CPUS_ON_NODE": 128}, 256, 64),
        ({"MEM_PER_NODE": 4096, "CPUS_ON_NODE": 8}, 4, 8),
        ({"MEM_PER_CPU": 2048, "CPUS_ON_NODE": 8}, 16, 8),
        ({"MEM_PER_CPU": 2048, "CPUS_ON_NODE": 8, "CPUS_PER_TASK": 2}, 4, 2),
        ({"MEM_PER_CPU": 2048}, 2, 64),
    ],
)
def test_slurm_limits(monkeypatch, variables, expected_gib, expected_count):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert limits.get_available_memory() == expected_gib * GIB
    assert threads.get_thread_count() == expected_count


def test_batch_schedule_respects_limits_unless_overridden(monkeypatch, write_cgroup):
    write_cgroup(V2, {"job/memory.max": 3 * GIB})
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert get_schedule(monkeypatch) == (2, 4)
    assert get_schedule(monkeypatch, memory_gb=100) == (8, 1)
    assert get_schedule(monkeypatch, memory_gb=100, cpu_count=16) == (16, 1)
    write_cgroup(V2, {"job/memory.current": 3 * GIB})
    assert get_schedule(monkeypatch) == (1, 8)
