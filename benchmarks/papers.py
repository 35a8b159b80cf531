"""The papers' experiments: TS-EM's Tables I and II and Figure 1, and DEM's Figure 1.

    python benchmarks/papers.py [DATA] [--trials 50] [--out out]

Without DATA, the built-in five-class slice replaces the BrainWeb one.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import skimage.data
from matplotlib.figure import Figure

from napari_tsem import compare, segment
from napari_tsem.samples import SLICE_MEANS, five_class_slice, simulate_slice

SIGMAS = (10, 15, 20, 25)
INITS = ("tree", "kmeans", "random")


def run_trial(
    truth: np.ndarray, sigma: float, seed: int, **settings
) -> tuple[np.ndarray, np.ndarray]:
    """Labels and means, with classes optimally assigned to the ground truth's."""
    result = segment(
        simulate_slice(truth, sigma, seed), mask="none", classes=5, seed=seed, **settings
    )
    return compare(truth, result).second.labels, result.means[:, 0]


def print_tables(truth: np.ndarray, trial_count: int) -> None:
    print("| Model | Start | Means at σ = 10 | " + " | ".join(f"σ = {s}" for s in SIGMAS) + " |")
    print("|---" * 7 + "|")
    for published in (False, True):
        for init in INITS:
            cells = []
            for sigma in SIGMAS:
                runs = [
                    run_trial(truth, sigma, seed, init=init, as_published=published)
                    for seed in range(trial_count)
                ]
                if sigma == 10:
                    cells.append(" ".join(f"{m:.1f}" for m in np.mean([r[1] for r in runs], 0)))
                cells.append(f"{100 * np.mean([r[0] == truth for r in runs]):.1f}")
            model = "as published" if published else "default"
            print(f"| {model} | {init} | {' | '.join(cells)} |", flush=True)


def save_panels(rows: list[dict[str, np.ndarray]], path: Path) -> None:
    figure = Figure((3 * len(rows[0]), 3.2 * len(rows)), layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), len(rows[0])), rows, strict=True):
        for axis, (title, image) in zip(axes, row.items(), strict=True):
            axis.imshow(image, cmap="gray")
            axis.set_title(title, fontsize=9)
            axis.set_axis_off()
    figure.savefig(path, dpi=110)


def save_figures(truth: np.ndarray, output_directory: Path) -> None:
    photograph, tree_rows, dem_rows = skimage.data.camera(), [], []
    for published, model in ((True, "as published"), (False, "default")):
        row = {"Noiseless": SLICE_MEANS[truth - 1], "σ = 10": simulate_slice(truth, 10, 0)}
        for init in INITS:
            labels = run_trial(truth, 10, 0, init=init, as_published=published)[0]
            row |= {f"{init}, {model}": labels, f"{init}: errors": labels != truth}
        tree_rows.append(row)
        row = {"Photograph": photograph}
        for name, smoothing in (("EM", 0), ("DEM", "auto")):
            settings = {"method": "dem", "smoothing": smoothing, "as_published": published}
            result = segment(other=[photograph], mask="none", classes=4, bias=False, **settings)
            row[f"{name}, {model}"] = result.mean_image()
        dem_rows.append(row)
    output_directory.mkdir(parents=True, exist_ok=True)
    save_panels(tree_rows, output_directory / "ts-em-figure-1.png")
    save_panels(dem_rows, output_directory / "dem-figure-1.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    if arguments.data:
        truth = np.asarray(nib.load(arguments.data / "paper-phantom.nii.gz").dataobj, int)
    else:
        truth = five_class_slice().truth.data[..., 0].astype(int)
    save_figures(truth, arguments.out)
    print_tables(truth, arguments.trials)


if __name__ == "__main__":
    main()
