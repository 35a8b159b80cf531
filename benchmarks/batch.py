"""Time and memory from file to files, for a study: python benchmarks/batch.py DATA"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from napari_tsem import segment
from napari_tsem.cohort.listing import list_study

HEADS = "brainweb-1mm/t1.nii.gz", "heads/colin27_ch2.nii.gz"  # Whole heads at 1 mm.


def create_scan_path(bids, number):
    subject = f"sub-{number:05}"
    (bids / subject / "anat").mkdir(parents=True)
    return bids / subject / "anat" / f"{subject}_T1w.nii.gz"


def measure_command(*arguments):
    """The command's seconds, and the memory of all its processes every 50 ms, in MB."""
    start_time, memory = time.perf_counter(), []
    command = [sys.executable, "-c", "from napari_tsem.cli import main; main()", *arguments]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [process, *process.children(recursive=True)]
            memory.append(sum(child.memory_info().rss for child in processes) / 1e6)
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"tsem {arguments[0]} failed with exit code {process.returncode}.")
    return time.perf_counter() - start_time, memory


def measure_study(data, scan_count, directory):
    for number in range(scan_count):
        shutil.copy(data / HEADS[number % len(HEADS)], create_scan_path(directory / "bids", number))
    seconds, memory = measure_command("batch", directory / "bids", directory / "out")
    half = len(memory) // 2
    print(f"{scan_count} scans, with reports: {seconds:.1f} s, {seconds / scan_count:.2f} s each")
    print(f"Peak MB: {max(memory[:half]):.0f} in the first half, {max(memory[half:]):.0f} after")
    seconds, _ = measure_command("batch", directory / "bids", directory / "out")
    print(f"Again, with nothing to do: {seconds:.1f} s")


def measure_listing(subject_count, directory):
    paths = [create_scan_path(directory / "large", number) for number in range(subject_count)]
    for path in paths:
        path.touch()
    rows = [f"{number},{path.relative_to(directory)}\n" for number, path in enumerate(paths)]
    (directory / "large.csv").write_text("subject,t1\n" + "".join(rows))
    for kind, source in (("BIDS", "large"), ("CSV", "large.csv")):
        start_time = time.perf_counter()
        cases = list_study(directory / source).cases
        print(
            f"Listing {len(cases):,} subjects from {kind}: {time.perf_counter() - start_time:.1f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scans", type=int, default=30)
    parser.add_argument("--subjects", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        segment(arguments.data / HEADS[0])  # Compiling happens once for each install.
        measure_study(arguments.data, arguments.scans, Path(temporary_directory))
        measure_listing(arguments.subjects, Path(temporary_directory))
