"""Whether a known loss of cortex, or growth of the ventricles, is measured at its true size.

python benchmarks/atrophy.py DATA
"""

import sys
from pathlib import Path

import numpy as np
from cases import T1_T2_PD, load_fine_labels, simulate_case
from scipy import ndimage

from napari_tsem import segment

# Arrays have no orientation, so both hemispheres have the left's labels.
CORTEX, VENTRICLES = (3,), (4, 5)
FINE_ML = 0.5**3 / 1000
CONTRASTS = ("t1",), ("t2",), ("pd",), T1_T2_PD


def simulate_and_segment(labels: np.ndarray) -> list:
    case = simulate_case(labels, T1_T2_PD, noise=3, bias=20, slice_mm=1, seed=0)
    images = [{name: case.images[name] for name in names} for names in CONTRASTS]
    return [segment(**scans, mask=case.mask, spacing=1) for scans in images]


def get_region_volume(result, region: tuple[int, ...]) -> float:
    return sum(row["volume_ml"] for row in result.region_table() if row["index"] in region)


def relabel_as_csf(labels: np.ndarray, priority: np.ndarray, count: int) -> np.ndarray:
    changed, candidates = labels.copy(), np.flatnonzero(priority > 0)
    changed.flat[candidates[np.argsort(-priority.flat[candidates])[:count]]] = 1
    return changed


def iter_changes(labels: np.ndarray, regions: np.ndarray):
    """A title, the region, the changed labels, and the true change in voxels."""
    fine = np.pad(regions, [(0, 1)] * 3)[np.ix_(*(np.arange(n) // 2 for n in labels.shape))]
    cortex = np.isin(fine, CORTEX) & (labels == 2)
    ventricles = np.isin(fine, VENTRICLES) & (labels == 1)
    csf_contact = ndimage.gaussian_filter((labels == 1).astype(np.float32), 1.5) * cortex
    for fraction in (0.02, 0.05):
        count = round(fraction * cortex.sum())
        yield (
            f"{fraction:.0%} of the cortex lost",
            CORTEX,
            relabel_as_csf(labels, csf_contact, count),
            -count,
        )
    box = tuple(slice(s.start - 20, s.stop + 20) for s in ndimage.find_objects(1 * ventricles)[0])
    proximity = np.zeros(labels.shape, np.float32)
    proximity[box] = 1 / (1 + ndimage.distance_transform_edt(~ventricles[box]))
    for factor in (1.2, 3):
        count = round((factor - 1) * ventricles.sum())
        grown = relabel_as_csf(labels, proximity * np.isin(labels, (2, 3)), count)
        yield f"Ventricles × {factor}", VENTRICLES, grown, count


def main() -> None:
    labels = load_fine_labels(Path(sys.argv[1], "anatomies/subject05.nii.gz"))
    baseline = simulate_and_segment(labels)
    print("| Measured, in % of the true change | T1 | T2 | PD | All three |\n" + "|---" * 5 + "|")
    for title, region, changed, true_change in iter_changes(labels, baseline[0].regions):
        pairs = zip(simulate_and_segment(changed), baseline, strict=True)
        measured = [
            (get_region_volume(new, region) - get_region_volume(old, region)) / FINE_ML
            for new, old in pairs
        ]
        print(
            f"| {title} | {' | '.join(f'{100 * n / true_change:.0f}' for n in measured)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
