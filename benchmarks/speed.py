"""Wall time and peak memory, through the API and the command line.

python benchmarks/speed.py DATA
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

from cases import CASES
from scipy import ndimage
from synthetic import phantom

from napari_tsem import segment

DATA = Path(sys.argv[1])


def measure_api(title: str, **arguments) -> None:
    def time_segment() -> float:
        start_time = time.perf_counter()
        result = segment(**arguments)
        _ = result.labels, result.fractions, result.volumes_ml, result.regions
        return time.perf_counter() - start_time

    seconds = statistics.median([time_segment() for _ in range(6)][1:])
    tracemalloc.start()
    time_segment()
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(f"| `segment()`: {title} | {seconds:.2f} | {peak:.0f} |", flush=True)


def measure_process(title: str, *command: object, **environment: str) -> None:
    start_time = time.perf_counter()
    # A small intermediate process, because a child's peak memory starts from its parent's.
    script = (
        "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    argv = [sys.executable, "-c", script, *map(str, command)]
    peak = subprocess.check_output(argv, env=os.environ | environment, text=True).strip()
    print(f"| {title} | {time.perf_counter() - start_time:.1f} | {peak} |", flush=True)


def measure_command(title: str, directory: str, **files: str) -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        flags = [f"--{role}={DATA / directory / name}.nii.gz" for role, name in files.items()]
        measure_process(
            f"`tsem segment`: {title}", "tsem", "segment", *flags, "-o", output_directory
        )


print("| Job | Seconds | Peak MB |\n|---|---|---|")
case = CASES["brainweb-three"](DATA)
measure_t1 = partial(measure_api, t1=case.images["t1"], mask=case.mask, spacing=1)
measure_t1("T1, 1 mm")
measure_t1("T1, `dem`", method="dem")
measure_t1("T1, no anatomy", anatomy=False)
measure_t1("T1, 6 classes", classes=6)
measure_t1("T1, as published", as_published=True)
measure_t1("T1, T2 and PD", t2=case.images["t2"], pd=case.images["pd"])
upsample = partial(ndimage.zoom, zoom=10 ** (1 / 3), order=0)
measure_t1(
    "T1, ten times the voxels",
    t1=upsample(case.images["t1"]),
    mask=upsample(case.mask),
    spacing=0.46,
)
measure_api(
    "256 × 256 slice, 5 classes", t1=phantom.create_five_class_slice()[0], mask="none", classes=5
)

contrasts = {"t1": "t1", "t2": "t2", "pd": "pd"}
measure_command("T1, T2, PD and mask, 1 mm", "brainweb-1mm", **contrasts, mask="mask")
measure_command("the same with no mask given", "brainweb-1mm", **contrasts)
measure_command("raw clinical T1, T2 and FLAIR", "clinical-raw", t1="t1", t2="t2", flair="flair")
measure_command("1 mm head", "real/heads/aomic-0001", t1="t1")
measure_command("2 mm head", "ixi", t1="t1")
measure_command("0.7 mm head, 40 M voxels", "heads", t1="studyforrest_t1")
measure_process("`tsem --help`", "tsem", "--help")
with tempfile.TemporaryDirectory() as cache:
    warm_up = "from napari_tsem.pipeline import warm_up; warm_up()"
    measure_process(
        "The first run's preparation",
        sys.executable,
        "-c",
        warm_up,
        NUMBA_CACHE_DIR=cache,
        TSEM_CACHE_DIR=cache,
    )
