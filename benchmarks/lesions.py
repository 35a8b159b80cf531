"""White-matter lesions against the raters' masks, and under alterations of the FLAIR.

python benchmarks/lesions.py DATA [accuracy] [alterations]
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from napari_tsem import segment

SLICE_MM = 5
END_SLICES_MM, END_SLICE_GAIN = 15, 1.6


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.sum(first & second) / max(first.sum() + second.sum(), 1)


def average_slices(scan: nib.Nifti1Image) -> nib.Nifti1Image:
    """Of a scan with axial slices of 1 mm."""
    data = ndimage.uniform_filter1d(scan.get_fdata(), SLICE_MM, axis=2)[..., ::SLICE_MM]
    return nib.Nifti1Image(data.round(3), scan.affine @ from_matvec(np.diag([1, 1, SLICE_MM])))


def scale_end_slices(scan: nib.Nifti1Image) -> nib.Nifti1Image:
    data = scan.get_fdata().copy()
    lowest = np.flatnonzero(data.any(axis=(0, 1)))[0]
    data[..., : lowest + END_SLICES_MM] *= END_SLICE_GAIN
    return nib.Nifti1Image(data, scan.affine)


def report_accuracy(directories: list[Path]) -> None:
    """The raters drew on the FLAIR, so a T1 that moves it lowers the Dice, but not the volume."""
    scores = []
    for directory in directories:
        truth = nib.load(directory / "lesions.nii.gz").get_fdata() > 0
        flair, t1 = directory / "flair.nii.gz", directory / "t1.nii.gz"
        alone = segment(flair=flair)
        scores.append(compute_dice(alone.lesions, truth))
        line = f"{directory.name}: raters {truth.sum() * alone.grid.voxel_ml:.1f} mL"
        line += f"; FLAIR {alone.lesion_ml:.1f} mL, Dice {scores[-1]:.2f}"
        if t1.exists():
            both = segment(t1, flair=flair)
            line += (
                f"; with T1 {both.lesion_ml:.1f} mL, Dice {compute_dice(both.lesions, truth):.2f}"
            )
        print(line, flush=True)
    print(f"Dice from FLAIR alone: mean {np.mean(scores):.2f}, minimum {min(scores):.2f}")


def report_alterations(directories: list[Path]) -> None:
    for directory in directories:
        scan = nib.load(directory / "flair.nii.gz")
        scans = scan, average_slices(scan), scale_end_slices(scan)
        original, thick, bright = (segment(flair=each).lesion_ml for each in scans)
        print(
            f"{directory.name}: {original:.1f} mL; {SLICE_MM} mm slices {thick:.1f} mL; "
            f"bright end slices {bright:.1f} mL",
            flush=True,
        )


if __name__ == "__main__":
    reports = {"accuracy": report_accuracy, "alterations": report_alterations}
    root = Path(sys.argv[1], "real")
    cases = [path for group in ("flair", "lesions") for path in sorted((root / group).iterdir())]
    for name in sys.argv[2:] or reports:
        reports[name](cases)
