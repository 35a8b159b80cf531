"""How many wrong results carry a notice, and how many right ones.

python benchmarks/fit_check.py DATA [--heads heads/IXI012 ...] [--unaltered]

A result is wrong if an alteration moved its GM or WM by over 5%, or a lobe's by over 15%, or left
it without those volumes. `--unaltered` lists the notices of the healthy scans as they are.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import alterations
import nibabel as nib
import numpy as np
import pathology
from alterations import Scan
from degradations import DEGRADATIONS
from nibabel.affines import voxel_sizes

from napari_tsem import InputError, Segmentation, segment

HEADS = "heads/IXI012", "heads/IXI161", "ageing/IXI385"
SEVERITIES = 0.3, 0.6, 0.9
LOBES = "frontal", "parietal", "temporal", "occipital"
MAX_TOTAL_CHANGE, MAX_LOBE_CHANGE = 0.05, 0.15
HEALTHY_PATTERNS = (
    "ageing/*/t1",
    "experts/*/t1",
    "heads/IXI*/t1",
    "freesurfer/*/t1",
    "rescans/*/*_t1",
)


def list_doubts(result: Segmentation) -> list[str]:
    return [notice.code for notice in result.notices if not notice.routine]


def get_volumes(result: Segmentation) -> tuple[np.ndarray, np.ndarray]:
    lobes = [row["volume_ml"] for row in result.region_table() if row["lobe"] in LOBES]
    return result.volumes_ml[1:], np.array(lobes or np.nan, float)


def iter_altered_scans(scan: Scan, labels: np.ndarray, index: int) -> Iterator[tuple[str, Scan]]:
    """Successive heads get each degradation at another severity."""
    for n, (name, degrade) in enumerate(DEGRADATIONS.items()):
        yield name, degrade(scan, SEVERITIES[(n + index) % len(SEVERITIES)])
    head = pathology.Head(scan.image, labels, voxel_sizes(scan.affine))
    for name, add_pathology in pathology.PATHOLOGIES.items():
        yield name, replace(scan, image=add_pathology(head, (-1) ** index)[0])
    yield "Mirrored", alterations.mirror_scan(scan)
    yield "Half a voxel, cubic", alterations.shift_cubic(scan)
    yield "Stripped", alterations.strip_scan(scan)


def check_altered_scans(directories: list[Path]) -> None:
    counts: Counter[tuple[bool, bool]] = Counter()
    for index, directory in enumerate(directories):
        t1, labels = (
            nib.as_closest_canonical(nib.squeeze_image(nib.load(directory / f"{name}.nii.gz")))
            for name in ("t1", "labels")
        )
        scan = Scan(t1.get_fdata(dtype=np.float32), labels.get_fdata() > 0, t1.affine)
        expected = get_volumes(segment(scan.to_nifti(), mask=scan.mask))
        for name, altered in iter_altered_scans(scan, labels.get_fdata(), index):
            try:
                result = segment(altered.to_nifti(), mask=altered.mask)
            except InputError:
                doubts, total, lobe = ["refused"], np.nan, np.nan
            else:
                pairs = zip(get_volumes(result), expected, strict=True)
                doubts, (total, lobe) = (
                    list_doubts(result),
                    (abs(a / b - 1).max() for a, b in pairs),
                )
            is_wrong = not (total <= MAX_TOTAL_CHANGE and lobe <= MAX_LOBE_CHANGE)
            counts[is_wrong, bool(doubts)] += 1
            verdict = "wrong" if is_wrong else "right"
            print(directory.name, name, f"{total:.0%} {lobe:.0%}", verdict, *doubts, flush=True)
    for is_wrong, name in ((True, "Wrong"), (False, "Right")):
        flagged = counts[is_wrong, True]
        print(f"{name} results with a notice: {flagged} of {flagged + counts[is_wrong, False]}")


def check_healthy_scans(root: Path) -> None:
    for path in sorted(path for each in HEALTHY_PATTERNS for path in root.glob(f"{each}.nii.gz")):
        print(path.relative_to(root), *list_doubts(segment(path)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--heads", nargs="+", default=HEADS)
    parser.add_argument("--unaltered", action="store_true")
    options = parser.parse_args()
    if options.unaltered:
        check_healthy_scans(options.data / "real")
    else:
        check_altered_scans([options.data / "real" / name for name in options.heads])
