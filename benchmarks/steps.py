"""The seconds that each step takes, for small and large heads: python benchmarks/steps.py DATA

Each run is a new process, so its steps include loading the libraries and kernels that they need.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

# By a word in the stage that a progress record names. Any other stage is part of the fit.
STEP_BY_KEYWORD = {
    "read": "read",
    "mask": "mask",
    "align": "align",
    "warp": "warp",
    "lesion": "lesions",
}
API_STEPS = "start-up", "read", "mask", "align", "fit", "warp", "lesions"
API_STEPS += "save", "report", "reopen", "compare"
COMMANDS = {"`tsem segment`": (), "with `--report`": ("--report",)}


def prepare_scans(data, temporary_directory):
    import nibabel as nib
    from dicom_series import write_classic, write_enhanced

    image = nib.load(data / "heads/colin27_ch2.nii.gz")
    return {
        "2 mm": {"t1": data / "ixi/t1.nii.gz"},
        "1 mm": {"t1": data / "real/heads/aomic-0001/t1.nii.gz"},
        "0.7 mm": {"t1": data / "heads/studyforrest_t1.nii.gz"},
        "T1, T2, FLAIR": {c: data / f"clinical-raw/{c}.nii.gz" for c in ("t1", "t2", "flair")},
        "DICOM": {"t1": write_classic(image, temporary_directory / "classic")},
        "Enhanced DICOM": {"t1": write_enhanced(image, temporary_directory / "enhanced")},
    }


def time_api_steps(scans, output_directory):
    """Runs in a separate process."""
    seconds = Counter()

    @contextmanager
    def time_step(step):
        start_time = time.perf_counter()
        yield
        seconds[step] += time.perf_counter() - start_time

    def time_stages(job, step):
        while True:
            with time_step(step):
                try:
                    stage = next(job).stage.lower()
                except StopIteration as end:
                    return end.value
            step = next((name for word, name in STEP_BY_KEYWORD.items() if word in stage), "fit")

    with time_step("start-up"):
        import napari_tsem
        from napari_tsem.pipeline import fit_inputs, prepare_inputs
    result = time_stages(
        fit_inputs(time_stages(prepare_inputs(scans), "read"), napari_tsem.Settings()), "fit"
    )
    with time_step("save"):
        result.save(output_directory)
    with time_step("report"):
        from napari_tsem.report.pages import save_report

        save_report(result, Path(output_directory, "head_report.html"))
    with time_step("reopen"):
        napari_tsem.load(output_directory).region_table()
    with time_step("compare"):
        napari_tsem.compare(result)
    return seconds


def time_all_steps(scans):
    scans = {role: str(path) for role, path in scans.items()}
    with tempfile.TemporaryDirectory() as output_directory:
        job = json.dumps([scans, output_directory])
        seconds = json.loads(subprocess.check_output([sys.executable, __file__, "--api", job]))
    for title, options in COMMANDS.items():
        with tempfile.TemporaryDirectory() as output_directory:
            flags = [f"--{role}={path}" for role, path in scans.items()]
            start_time = time.perf_counter()
            command = ["tsem", "segment", *flags, "-o", output_directory, *options]
            subprocess.run(command, check=True, capture_output=True)
            seconds[title] = time.perf_counter() - start_time
    return seconds


def print_table(runs):
    print("| Seconds |", " | ".join(runs), "|\n|" + "---|" * (len(runs) + 1))
    for step in (*API_STEPS, *COMMANDS):
        cells = (
            f"{median(run[step] for run in repeats):.2f}" if step in repeats[0] else ""
            for repeats in runs.values()
        )
        print(f"| {step} |", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="the median is printed")
    parser.add_argument("--only", nargs="+", help='some of the columns, as in "2 mm" DICOM')
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        scans = prepare_scans(arguments.data, Path(temporary_directory))
        time_all_steps(scans["2 mm"])  # Compiling happens once for each install.
        columns = arguments.only or scans
        repeats = range(arguments.repeats)
        print_table({name: [time_all_steps(scans[name]) for _ in repeats] for name in columns})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--api"]:
        print(json.dumps(time_api_steps(*json.loads(sys.argv[2]))))
    else:
        main()
