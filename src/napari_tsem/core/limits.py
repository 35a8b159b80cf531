"""The memory and CPU limits that cgroups and SLURM impose on this process.

psutil reports the host's totals, and joblib and Dask ignore the limits of ancestor cgroups.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

PROC_DIRECTORY = Path("/proc/self")
BYTES_PER_MIB = 2**20  # The unit of SLURM_MEM_PER_NODE and SLURM_MEM_PER_CPU.
# Each limit file with its usage file: two for cgroup v2, one for v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def get_available_memory() -> float:
    """Bytes that can be allocated within the host's, every cgroup's and SLURM's limit."""
    slurm_bytes = _get_slurm_memory_limit() - psutil.Process().memory_info().rss
    return max(0, min(psutil.virtual_memory().available, slurm_bytes, *_iter_cgroup_free_memory()))


def get_cpu_limit() -> float:
    """The smallest cgroup quota or SLURM allocation in whole CPUs, or infinity if there is none."""
    return min([_get_slurm_cpu_count() or math.inf, *_iter_cgroup_cpu_quotas()])


def _get_slurm_memory_limit() -> float:
    per_node = _read_slurm_integer("SLURM_MEM_PER_NODE")
    per_cpu = _read_slurm_integer("SLURM_MEM_PER_CPU") * (_get_slurm_cpu_count() or 1)
    return BYTES_PER_MIB * min(per_node or math.inf, per_cpu or math.inf)


def _get_slurm_cpu_count() -> int:
    return _read_slurm_integer("SLURM_CPUS_PER_TASK") or _read_slurm_integer("SLURM_CPUS_ON_NODE")


def _read_slurm_integer(variable: str) -> int:
    """0 means no limit, as in `sbatch --mem=0`."""
    value = os.getenv(variable, "")
    return int(value) if value.isdecimal() else 0


def _iter_cgroup_free_memory() -> Iterator[int]:
    for directory in _list_cgroup_directories("memory"):
        for limit_name, usage_name in _MEMORY_FILES:
            for limit in _read_integers(directory / limit_name):
                usage = sum(_read_integers(directory / usage_name))
                yield limit - max(0, usage - _read_page_cache_size(directory))


def _read_page_cache_size(directory: Path) -> int:
    """Usage includes the page cache, which the kernel reclaims before it enforces a limit."""
    statistics = dict(line.split() for line in _read_lines(directory / "memory.stat"))
    # In v1, only the `total_` keys include descendant cgroups.
    prefix = "total_" if "total_active_file" in statistics else ""
    return sum(int(statistics.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))


def _iter_cgroup_cpu_quotas() -> Iterator[int]:
    for directory in _list_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [value for name in names for value in _read_integers(directory / name)]:
                case [quota, period]:
                    yield math.ceil(quota / period)


def _list_cgroup_directories(controller: str) -> list[Path]:
    """This process's cgroup and its visible ancestors, whose limits all apply."""
    cgroup_paths = {}  # By file system type.
    for line in _read_lines(PROC_DIRECTORY / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path)

    directories = []
    for line in _read_lines(PROC_DIRECTORY / "mountinfo"):
        fields = line.split(" ")
        mount_root, mount_point, file_system, options = fields[3], fields[4], fields[-3], fields[-1]
        if file_system == "cgroup" and controller not in options.split(","):
            continue
        # A container may mount only its subtree, so the path is relative to the mount's root.
        if file_system in cgroup_paths and cgroup_paths[file_system].is_relative_to(mount_root):
            leaf = cgroup_paths[file_system].relative_to(mount_root)
            directories += [mount_point / relative for relative in (leaf, *leaf.parents)]
    return directories


def _read_integers(path: Path) -> list[int]:
    """Omits "max" and -1, which mean no limit."""
    return [int(word) for line in _read_lines(path) for word in line.split() if word.isdecimal()]


def _read_lines(path: Path) -> list[str]:
    """Empty if the platform, the cgroup version or the controller has no such file."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()).splitlines()
    return []
