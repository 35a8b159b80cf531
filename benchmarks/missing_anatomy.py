"""Whether missing anatomy is reported, and whether the regions that remain keep their volumes.

python benchmarks/missing_anatomy.py DATA [tuning | held-out | whole]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

from napari_tsem import InputError, Segmentation, segment

SUBJECTS = {
    "tuning": ("experts/1003", "experts/1128", "heads/IXI012", "ageing/IXI610"),
    "held-out": ("experts/1006", "experts/1116", "ageing/IXI443"),
}
WHOLE_SCANS = (
    *(f"{group}/*/t1.nii.gz" for group in ("experts", "heads", "ageing", "freesurfer")),
    *("rescans/*/*_t1.nii.gz", "lesions/*/t1.nii.gz", "strokes/*/t1.nii.gz"),
    *("flair/*/flair.nii.gz", "flair/*/t1.nii.gz"),
)
LEFT_CEREBELLUM, RIGHT_CEREBELLUM, STEM = (7, 8), (46, 47), (15, 16)
CODES = "missing-anatomy", "cut-off", "clipped", "no-template"
MIN_REGION_ML = 1.0  # Smaller regions are left out of the changes.
MIN_LOST_FRACTION, MAX_INTACT_FRACTION = 0.1, 0.005


def iter_alterations(
    image: np.ndarray, regions: np.ndarray, whole: Segmentation
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A title, the altered image, and the mask of what it lacks. The axes are in RAS order."""
    spacing, tissue = voxel_sizes(whole.grid.affine), whole.labels > 1
    x, y, z = (n * mm for n, mm in zip(np.indices(image.shape, sparse=True), spacing, strict=True))
    hindbrain = np.isin(regions, LEFT_CEREBELLUM + RIGHT_CEREBELLUM + STEM)
    others = np.isin(regions, (0, 24), invert=True) & ~hindbrain
    with_csf = (ndimage.distance_transform_edt(~hindbrain, spacing) < 8) & ~others
    template = np.zeros((3, *image.shape), np.float32)
    points = apply_affine(whole.grid.affine, np.argwhere(whole.mask))
    template[:, whole.mask] = apply_affine(whole.transform.affine, points).T
    u, v, w = template
    temporal = (u < -20) & (v > -40) & (v < 25) & (w < -8 - 0.2 * v) & ~hindbrain
    strips = {
        "No cerebellum or stem": hindbrain,
        "The same, nor their CSF": with_csf,
        "No right cerebellum": np.isin(regions, RIGHT_CEREBELLUM),
        "No left temporal lobe": temporal,
        "A hole in the right vertex": (u - 40) ** 2 + (v + 35) ** 2 + (w - 65) ** 2 < 28**2,
    }
    for title, lost in strips.items():
        yield title, image * (whole.mask & ~lost), lost
    for title, height in (
        ("Defaced by 15 mm", y),
        ("The same, oblique", 0.9 * y - 0.42 * z + 0.12 * x),
    ):
        height = np.broadcast_to(height, image.shape)
        lost = height > height[tissue].max() - 15
        yield title, image * ~lost, lost
    count = np.flatnonzero(tissue.any(axis=(0, 2)))[0] + round(12 / spacing[1])
    lost = np.broadcast_to(y < count * spacing[1], image.shape)
    yield "The back 12 mm wrapped", np.roll(image, -count, axis=1), lost
    lost = np.broadcast_to(np.abs(z - spacing[2] * np.nonzero(tissue)[2].mean()) > 40, image.shape)
    yield "A slab of 80 mm", image * ~lost, lost


def get_region_volumes(result: Segmentation) -> dict[str, float | None]:
    return {row["name"]: row["volume_ml"] for row in result.region_table()}


def format_notice_codes(result: Segmentation) -> str:
    return ", ".join(notice.code for notice in result.notices if notice.code in CODES) or "none"


def compare_regions(result: Segmentation, whole: Segmentation, lost: np.ndarray) -> list[str]:
    """Damaged regions with a volume, intact ones without, and the changes of the intact ones."""
    if result.parcellation is None:
        return ["", "All", ""]
    codes = whole.unpack(whole.parcellation.compute_codes(whole))
    lost_counts, counts = (
        np.bincount(each, minlength=256) for each in (codes[lost], codes.ravel())
    )
    before, after = get_region_volumes(whole), get_region_volumes(result)
    missed, withheld, changes = [], [], {}
    for row in whole.parcellation.table.rows:
        if not counts[row.code] or row.structure == "outer CSF":
            continue
        fraction, volume = lost_counts[row.code] / counts[row.code], after.get(row.name)
        if fraction > MIN_LOST_FRACTION and volume is not None:
            missed.append(row.name)
        elif fraction < MAX_INTACT_FRACTION and volume is None:
            withheld.append(row.name)
        elif fraction < MAX_INTACT_FRACTION and before[row.name] > MIN_REGION_ML:
            changes[row.name] = 100 * abs(volume / before[row.name] - 1)
    worst = max(changes, key=changes.get, default=None)
    change = (
        f"{np.median([*changes.values()]):.1f}; {changes[worst]:.1f} ({worst})" if worst else ""
    )
    return ["; ".join(missed), "; ".join(withheld), change]


def print_altered_table(directory: Path, subjects: tuple[str, ...]) -> None:
    print(
        "| Scan | Alteration | Notices | Lost; reported, % | Damaged, with a volume "
        "| Intact, with none | Change of the intact: median; worst, % |\n" + "|---" * 7 + "|"
    )
    for subject in subjects:
        scan, regions = (
            nib.as_closest_canonical(nib.load(directory / subject / f"{name}.nii.gz"))
            for name in ("t1", "regions")
        )
        image, whole = scan.get_fdata(dtype=np.float32), segment(scan)
        for title, altered, lost in iter_alterations(image, np.asarray(regions.dataobj), whole):
            try:
                result = segment(nib.Nifti1Image(altered, scan.affine))
            except InputError as error:
                print(f"| {subject} | {title} | Refused: {error} |", flush=True)
                continue
            reported = result.parcellation.missing_fraction if result.parcellation else np.nan
            cells = [subject, title, format_notice_codes(result)]
            cells.append(f"{100 * lost[whole.labels > 1].mean():.1f}; {100 * reported:.1f}")
            print(f"| {' | '.join(cells + compare_regions(result, whole, lost))} |", flush=True)


def print_whole_table(directory: Path) -> None:
    print("| Scan | Notices |\n|---|---|")
    for path in (path for pattern in WHOLE_SCANS for path in sorted(directory.glob(pattern))):
        result = segment(**{"flair" if path.name.startswith("flair") else "t1": path})
        print(f"| {path.relative_to(directory)} | {format_notice_codes(result)} |", flush=True)


def print_cavity_table(directory: Path) -> None:
    """Strokes whose CSF was stripped away, below a fraction of the healthy tissue's median."""
    print("| Scan | Threshold | Zeroed, mL | Notices |\n" + "|---" * 4 + "|")
    for path in sorted(directory.glob("strokes/*/t1.nii.gz")):
        scan, lesion = nib.load(path), nib.load(path.with_name("lesion.nii.gz")).get_fdata() > 0
        image = scan.get_fdata(dtype=np.float32)
        for fraction in (0.3, 0.5):
            csf = lesion & (image < fraction * np.median(image[(image > 0) & ~lesion]))
            result = segment(nib.Nifti1Image(image * ~csf, scan.affine))
            cells = (
                path.parent.name,
                fraction,
                round(csf.sum() * result.grid.voxel_ml),
                format_notice_codes(result),
            )
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    directory = Path(sys.argv[1], "real")
    for group in sys.argv[2:] or [*SUBJECTS, "whole"]:
        if group == "whole":
            print_whole_table(directory)
            print_cavity_table(directory)
        else:
            print_altered_table(directory, SUBJECTS[group])


if __name__ == "__main__":
    main()
