"""The notices that a contrast agent, motion and noise give, beside the change in volumes.

python benchmarks/artefacts.py DATA [--tables pairs ...] [--heads real/heads/IXI012 ...]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from alterations import Scan, add_motion, add_noise, enhance_scan
from steadiness import print_header, print_row

from napari_tsem import Segmentation, segment

HEADS = "real/heads/IXI033", "real/ageing/IXI385", "real/experts/1110"
PAIRS = {  # Enhanced, then unenhanced. Only the first pair has one sequence and one session.
    "real/unusual/patient07_t1gd": "real/lesions/patient07/t1",
    "real/unusual/glioma/t1gd": "real/unusual/glioma/t1",
    "real/visits/patient01/visit2_t1": "real/visits/patient01/visit1_t1",
}
MOTIONS = {  # The axis, the bands of k-space, and the shift in mm.
    "0.12 to 0.2 in y, 1 mm": (1, [(0.12, 0.2), (-0.2, -0.12)], (0, 1, 0)),
    "0.12 to 0.2 in y, 3 mm": (1, [(0.12, 0.2), (-0.2, -0.12)], (0, 3, 0)),
    "0.08 to 0.16 in x, one side, 4 mm": (0, [(0.08, 0.16)], (4, 0, 0)),
    "Beyond 0.1 in z, one side, 3 mm obliquely": (2, [(0.1, 0.5)], (0, 2, 2)),
}
NOISE_PERCENTS = 3, 7, 13
CODES = "contrast-agent", "motion", "noise"
COLUMNS = "Notices", "Noise", "Ringing", "GM", "WM", "Thalami", "Hippocampi", "Worst lobe"


def measure_volumes(result: Segmentation) -> np.ndarray:
    """GM, WM, the thalami, the hippocampi, and then each lobe's cortex."""
    rows = result.region_table()
    volumes = {row["index"]: row["volume_ml"] for row in rows}
    lobes = [row["volume_ml"] for row in rows if row["lobe"] and row["tissue"] == "GM"]
    structures = volumes[10] + volumes[49], volumes[17] + volumes[53]
    return np.array([*result.volumes_ml[1:], *structures, *lobes], float)


def format_cells(result: Segmentation, baseline: Segmentation) -> list[str]:
    if result.regions is None:
        return ["unnamed", *[""] * (len(COLUMNS) - 1)]
    changes = 100 * (measure_volumes(result) / measure_volumes(baseline) - 1)
    worst = changes[4:][np.nanargmax(np.abs(changes[4:]))]
    return [
        ", ".join(notice.code for notice in result.notices if notice.code in CODES),
        *(f"{result.quality[name]:.0f}" for name in ("wm_noise_percent", "ringing_percent")),
        *(f"{change:+.1f}" for change in (*changes[:4], worst)),
    ]


def print_pairs_table(options: argparse.Namespace) -> None:
    print_header("Enhanced scan", *COLUMNS)
    for pair in PAIRS.items():
        print_row(pair[0], *format_cells(*(segment(options.data / f"{p}.nii.gz") for p in pair)))


def print_simulated_table(options: argparse.Namespace) -> None:
    """Each altered scan has the mask of the original."""
    print_header("Head", "Alteration", *COLUMNS)
    for name in options.heads:
        image = nib.as_closest_canonical(nib.load(options.data / name / "t1.nii.gz"))
        baseline = segment(image)
        head = Scan(image.get_fdata(dtype=np.float32), baseline.mask, image.affine)
        scans = {
            "Contrast agent": partial(enhance_scan, head, baseline.labels, baseline.regions),
            **{title: partial(add_motion, head, *motion) for title, motion in MOTIONS.items()},
            **{
                f"{percent}% noise": partial(add_noise, head, percent) for percent in NOISE_PERCENTS
            },
        }
        print_row(name, "None", *format_cells(baseline, baseline))
        for title, create_scan in scans.items():
            result = segment(create_scan().to_nifti(), mask=head.mask)
            print_row(name, title, *format_cells(result, baseline))


TABLES: dict[str, Callable[[argparse.Namespace], None]] = {
    "pairs": print_pairs_table,
    "simulated": print_simulated_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--heads", nargs="+", default=HEADS)
    options = parser.parse_args()
    for table in options.tables:
        TABLES[table](options)
