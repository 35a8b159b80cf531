"""Real scans against their references, beside the peers' saved labels.

python benchmarks/real.py DATA
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np

from napari_tsem import segment

STRUCTURES = {
    "Ventricles": (4, 5, 43, 44),
    "Thalamus": (10, 49),
    "Caudate": (11, 50),
    "Putamen": (12, 51),
    "Pallidum": (13, 52),
    "Hippocampus": (17, 53),
    "Amygdala": (18, 54),
    "Brain stem": (16,),
    "Cerebellar cortex": (8, 47),
    "Cerebellar WM": (7, 46),
}
PEERS = "fast", "spm12", "samseg"
REAL_DIRECTORY = Path(sys.argv[1], "real")


def read_labels(directory: Path, name: str) -> np.ndarray:
    return np.asarray(nib.load(directory / f"{name}.nii.gz").dataobj).squeeze()


def compute_dice(a: np.ndarray, b: np.ndarray) -> float:
    return 2 * np.sum(a & b) / max(a.sum() + b.sum(), 1)


def compute_scores(
    directory: Path, labels: np.ndarray, regions: np.ndarray | None
) -> dict[str, float]:
    truth = read_labels(directory, "labels")
    row = {
        name: compute_dice((labels == k) & (truth > 0), truth == k)
        for name, k in (("GM", 2), ("WM", 3))
    }
    if regions is not None:
        true_regions = read_labels(directory, "regions")
        structure_scores = {
            name: compute_dice(np.isin(regions, n), np.isin(true_regions, n))
            for name, n in STRUCTURES.items()
        }
        row |= {"Structures": np.mean(list(structure_scores.values()))} | structure_scores
    return row


def format_means(rows: list[dict[str, float]]) -> str:
    return ", ".join(f"{name} {np.mean([row[name] for row in rows]):.3f}" for name in rows[0])


for group in ("experts", "heads"):
    tsem_scores, atlas_free_scores = {}, []
    for directory in sorted((REAL_DIRECTORY / group).iterdir()):
        result = segment(directory / "t1.nii.gz")
        tsem_scores[directory] = compute_scores(directory, result.labels, result.regions)
        atlas_free_scores.append(
            compute_scores(directory, segment(directory / "t1.nii.gz", anatomy=False).labels, None)
        )
    print(f"{group}: {format_means(list(tsem_scores.values()))}")
    min_wm_dice = min(row["WM"] for row in tsem_scores.values())
    print(f"  worst WM {min_wm_dice:.3f}; no anatomy: {format_means(atlas_free_scores)}")
    for peer in PEERS:
        peer_scores, paired_scores = [], []
        for directory in (f for f in tsem_scores if (f / f"{peer}.nii.gz").exists()):
            regions = read_labels(directory, "samseg_regions") if peer == "samseg" else None
            peer_scores.append(compute_scores(directory, read_labels(directory, peer), regions))
            paired_scores.append({name: tsem_scores[directory][name] for name in peer_scores[-1]})
        if peer_scores:
            print(f"  {peer} on {len(peer_scores)}: {format_means(peer_scores)}")
            print(f"    ours: {format_means(paired_scores)}", flush=True)

for directory in sorted((REAL_DIRECTORY / "lesions").iterdir()):
    result = segment(directory / "t1.nii.gz", flair=directory / "flair.nii.gz")
    true_lesions = read_labels(directory, "lesions") > 0
    true_ml = true_lesions.sum() * result.grid.voxel_ml
    volumes = f"{result.lesion_ml:.1f} mL against {true_ml:.1f}"
    print(
        f"{directory.name}: {volumes}, Dice {compute_dice(result.lesions, true_lesions):.2f}",
        flush=True,
    )
