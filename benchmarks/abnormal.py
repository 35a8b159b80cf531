"""Abnormal tissue in real patients, and simulated in healthy heads.

python benchmarks/abnormal.py DATA [--heads IXI012 ...]
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import pathology
from nibabel.affines import voxel_sizes

from napari_tsem import Segmentation, segment

HEADS = "IXI033", "IXI538"
NUCLEI = 10, 49, 11, 50, 12, 51, 17, 53  # The thalamus, caudate, putamen and hippocampus.


def load_image(path: Path) -> nib.Nifti1Image:
    return nib.as_closest_canonical(nib.squeeze_image(nib.load(path)))


def print_scores(name: str, result: Segmentation, truth: np.ndarray, note: str = "") -> None:
    dice = 2 * np.sum(result.abnormal & truth) / (result.abnormal.sum() + truth.sum())
    sizes = f"{truth.sum() * result.grid.voxel_ml:.0f} | {result.abnormal_ml:.0f}"
    tissue = np.mean(result.labels[truth] > 1)
    print(f"| {name} | {sizes} | {dice:.2f} | {tissue:.0%} | {note} |", flush=True)


def measure_untouched_change(
    result: Segmentation, baseline: Segmentation, truth: np.ndarray
) -> float:
    touched = np.unique(baseline.regions[truth | result.abnormal])
    rows = zip(result.region_table(), baseline.region_table(), strict=True)
    pairs = ((a, b) for a, b in rows if a["index"] in NUCLEI and a["index"] not in touched)
    return max(abs((a["volume_ml"] or np.nan) / b["volume_ml"] - 1) for a, b in pairs)


def score_patients(root: Path) -> None:
    cases = [(directory, "lesion") for directory in sorted((root / "strokes").iterdir())]
    for directory, mask_name in [*cases, (root / "unusual/glioma", "tumour")]:
        paths = {channel: directory / f"{channel}.nii.gz" for channel in ("t1", "flair")}
        result = segment(**{channel: load_image(p) for channel, p in paths.items() if p.exists()})
        truth = load_image(directory / f"{mask_name}.nii.gz").get_fdata() > 0
        print_scores(directory.name, result, truth)


def score_simulations(directory: Path, side: int) -> None:
    t1, labels = (load_image(directory / f"{name}.nii.gz") for name in ("t1", "labels"))
    head = pathology.Head(
        t1.get_fdata(dtype=np.float32), labels.get_fdata(), voxel_sizes(t1.affine)
    )
    baseline = segment(t1)
    for name, add_pathology in pathology.PATHOLOGIES.items():
        image, truth = add_pathology(head, side)
        result = segment(nib.Nifti1Image(image, t1.affine))
        change = measure_untouched_change(result, baseline, truth)
        print_scores(f"{directory.name}: {name.lower()}", result, truth, f"{change:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--heads", nargs="+", default=HEADS)
    options = parser.parse_args()
    print("| Scan | True mL | Abnormal mL | Dice | Called GM or WM | Untouched nuclei move by |")
    print("|---" * 6 + "|")
    score_patients(options.data / "real")
    for index, head_name in enumerate(options.heads):
        score_simulations(options.data / "real/heads" / head_name, (-1) ** index)
