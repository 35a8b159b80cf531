"""napari-tsem against other tools, on the same arrays and the true mask.

    pip install ".[peers]"
    python benchmarks/peers.py DATA [--cases brainweb-t1 ...] [--methods ts-em nipy ...]

Without DATA, only the case simulated from the built-in phantom runs. Each run has its own process.
"""

import argparse
import pickle
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from cases import CASES, Case
from scipy.optimize import linear_sum_assignment


def run_tsem(case: Case, **settings):
    from napari_tsem import segment

    result = segment(**case.images, mask=case.mask, spacing=case.spacing, **settings)
    assert result.fractions is not None  # Computed lazily, so it is accessed to be timed.
    _ = result.regions, result.region_table()
    return result.labels, result.volumes_ml / result.grid.voxel_ml


def run_atropos(case: Case, n4: bool):
    import ants

    def to_ants_image(array):
        return ants.from_numpy(array.astype(np.float32), spacing=case.spacing)

    mask, images = (
        to_ants_image(case.mask),
        [to_ants_image(array) for array in case.images.values()],
    )
    if n4:
        images = [ants.n4_bias_field_correction(scan, mask) for scan in images]
    output = ants.atropos(a=images, x=mask, i="Kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")
    return output["segmentation"].numpy(), [p.numpy().sum() for p in output["probabilityimages"]]


def run_nipy(case: Case):
    from nipy.algorithms.segmentation import BrainT1Segmentation

    output = BrainT1Segmentation(case.images["t1"].astype(float), mask=case.mask)
    return output.label, output.ppm[case.mask].sum(axis=0)


def run_dipy(case: Case):
    from dipy.segment.tissue import TissueClassifierHMRF

    _, labels, maps = TissueClassifierHMRF(verbose=False).classify(
        case.images["t1"] * case.mask, 3, 0.1
    )
    return labels, maps[case.mask].sum(axis=0)


def run_kmeans(case: Case):
    from sklearn.cluster import KMeans

    values = np.column_stack([image[case.mask] for image in case.images.values()])
    labels = np.zeros(case.mask.shape, np.uint8)
    labels[case.mask] = KMeans(3, random_state=0).fit_predict(values / values.std(axis=0)) + 1
    return labels, np.bincount(labels[case.mask])[1:]


METHODS = {
    "default": run_tsem,
    "ts-em": partial(run_tsem, anatomy=False),
    "dem": partial(run_tsem, method="dem", anatomy=False),
    "n4+atropos": partial(run_atropos, n4=True),
    "atropos": partial(run_atropos, n4=False),
    "nipy": run_nipy,
    "dipy": run_dipy,
    "k-means": run_kmeans,
}
TSEM_METHODS = "default", "ts-em", "dem"
T1_ONLY = ("nipy", "dipy")
LIBRARIES = {"n4+atropos": "ants", "atropos": "ants", "k-means": "sklearn.cluster"}


def measure_method(method: str, case_path: Path) -> str:
    case = pickle.loads(case_path.read_bytes())
    __import__(LIBRARIES.get(method, "numpy"))
    seconds = []
    # Quick methods are repeated, and their first run, which loads code, is discarded.
    while len(seconds) < 6 and sum(seconds[1:]) < 8 and not (seconds and seconds[0] > 8):
        start_time = time.perf_counter()
        labels, volumes = METHODS[method](case)
        seconds.append(time.perf_counter() - start_time)
    status = Path("/proc/self/status").read_text()
    peak_mb = int(status.split("VmHWM:")[1].split()[0]) / 1024

    has_truth = case.labels > 0
    pairs = 4 * labels[has_truth].astype(int) + case.labels[has_truth].astype(int)
    counts = np.bincount(pairs, minlength=16).reshape(4, 4)[1:, 1:]
    # Peers get the best match of their classes to tissues. napari-tsem must name its own.
    order = np.arange(3) if method in TSEM_METHODS else linear_sum_assignment(-counts.T)[1]
    counts = counts[order]
    error_percent = 100 * (1 - counts.trace() / has_truth.sum())
    dice = 2 * counts.diagonal() / (counts.sum(axis=0) + counts.sum(axis=1))
    volume_errors = (
        [] if case.volumes is None else 100 * (np.array(volumes)[order] / case.volumes - 1)
    )
    return (
        f"{error_percent:.2f} | {' '.join(f'{d:.3f}' for d in dice)}"
        f" | {' '.join(f'{v:+.1f}' for v in volume_errors)}"
        f" | {statistics.median(seconds[1:] or seconds):.2f} | {peak_mb:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments = parser.parse_args()
    print("| Case | Method | % wrong | Dice: CSF GM WM | Volume error % | Seconds | Peak MB |")
    print("|---" * 7 + "|")
    for name in arguments.cases or (CASES if arguments.data else ["atrophied"]):
        case = CASES[name](arguments.data)
        with tempfile.TemporaryDirectory() as directory:
            case_path = Path(directory, "case")
            case_path.write_bytes(pickle.dumps(case))
            for method in arguments.methods:
                if method not in T1_ONLY or list(case.images) == ["t1"]:
                    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                        row = executor.submit(measure_method, method, case_path).result()
                    print(f"| {name} | {method} | {row} |", flush=True)


if __name__ == "__main__":
    main()
