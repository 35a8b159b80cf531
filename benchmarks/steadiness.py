"""The percent change in volumes when one head is acquired or preprocessed differently.

python benchmarks/steadiness.py DATA [--tables heads ...] [--heads IXI012 ...] [--give-mask]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import alterations
import nibabel as nib
import numpy as np
import SimpleITK as sitk
from alterations import Scan
from scipy import ndimage

from napari_tsem import InputError, segment

HEADS = "IXI012", "IXI033", "IXI039", "IXI161", "IXI485", "IXI538"
HEAD_ALTERATIONS = {
    "Padded": alterations.pad_scan,
    "Mirrored": alterations.mirror_scan,
    "Header tilted 10°": alterations.tilt_header,
    "Mask perturbed": alterations.perturb_mask,
    "Half a voxel, Fourier": alterations.shift_fourier,
    "Half a voxel, cubic": alterations.shift_cubic,
    "Upsampled twofold": alterations.upsample_scan,
}
STRIP_ALTERATIONS = {
    "Strip, five medians added": alterations.add_medians,
    "Strip turned, B-spline": partial(alterations.rotate_scan, interpolator=sitk.sitkBSpline),
    "Strip turned, Lanczos": partial(
        alterations.rotate_scan, interpolator=sitk.sitkLanczosWindowedSinc
    ),
}
VENTRICLES, INFLATED_ML = (4, 43), 150
STRUCTURES = {  # FreeSurfer's numbers. Both sides are summed, so that mirroring changes nothing.
    "Thalamus": (10, 49),
    "Caudate": (11, 50),
    "Putamen": (12, 51),
    "Pallidum": (13, 52),
    "Hippocampus": (17, 53),
    "Amygdala": (18, 54),
    "Accumbens": (26, 58),
}
COLUMNS = "GM", "WM", *STRUCTURES, "Intracranial"
STRIPPED = "real/experts/1006", "real/experts/1116", "real/lesions/patient07"
CHANNELS = {
    "clinical-raw": ("t1 t2 flair", "t2"),
    "sri24": ("t1 t2 pd", "t2", "pd"),
    "brainweb-1mm": ("t1 t2 pd", "t2", "pd"),
    "real/lesions/P14": ("t1 flair",),
    "real/lesions/patient07": ("t1 flair",),
    "real/lesions/patient19": ("t1 flair",),
}
RESCANS = {
    "1023 against 1003": ("real/experts/1023/", "real/experts/1003/"),
    "1024 against 1004": ("real/experts/1024/", "real/experts/1004/"),
    "934, second against first": ("real/rescans/934/visit2_", "real/rescans/934/visit1_"),
    "Prone against supine": ("field/sagittal_prone_", "field/sagittal_supine_"),
}


def format_change(result, baseline) -> str:
    if not result.has_tissues:
        return "unnamed"
    return ", ".join(f"{v:+.1f}" for v in 100 * (result.volumes_ml / baseline.volumes_ml - 1)[1:])


def downsample_slices(image: np.ndarray, affine: np.ndarray, mm: int) -> nib.Nifti1Image:
    averaged = ndimage.uniform_filter1d(image, mm, axis=2)[..., ::mm]
    return nib.Nifti1Image(averaged * (np.abs(averaged) > 1e-3), affine @ np.diag([1, 1, mm, 1]))


def create_variants(image: np.ndarray, affine: np.ndarray) -> dict[str, nib.Nifti1Image]:
    mask, points = image != 0, np.argwhere(image != 0)
    coordinates = np.ogrid[tuple(slice(n) for n in image.shape)]
    axes = zip(coordinates, points.mean(axis=0), points.std(axis=0), strict=True)
    squares = sum((coordinate - mean) ** 2 / (5 * std**2) for coordinate, mean, std in axes)
    arrays = {
        "Turned 5°, linear": ndimage.rotate(image, 5, reshape=False, order=1),
        "Turned 5°, B-spline": ndimage.rotate(image, 5, reshape=False, order=3),
        "The median added": image + mask * np.median(image[mask]),
        "Ten medians added": image + mask * 10 * np.median(image[mask]),
        "Centre twice as bright": image * (1 + np.exp(-3 * squares)),
    }
    thick = {f"{mm} mm slices": downsample_slices(image, affine, mm) for mm in (3, 6)}
    return {name: nib.Nifti1Image(array, affine) for name, array in arrays.items()} | thick


def measure_volumes(scan: Scan, give_mask: bool = False) -> np.ndarray:
    """In mL, by `COLUMNS`. A volume that is not measured is NaN."""
    try:
        result = segment(scan.to_nifti(), mask=scan.mask if give_mask else "auto")
    except InputError:
        result = None
    if result is None or result.regions is None:
        return np.full(len(COLUMNS), np.nan)
    volumes = {row["index"]: row["volume_ml"] or np.nan for row in result.region_table()}
    structures = [sum(volumes[number] for number in numbers) for numbers in STRUCTURES.values()]
    return np.array([*result.volumes_ml[1:], *structures, result.intracranial_ml or np.nan])


def measure_changes(directory: Path, give_mask: bool) -> dict[str, np.ndarray]:
    """By alteration. The mask is the reference's, and so is the strip."""
    t1, labels, regions = (
        nib.as_closest_canonical(nib.squeeze_image(nib.load(directory / f"{name}.nii.gz")))
        for name in ("t1", "labels", "regions")
    )
    head = Scan(t1.get_fdata(dtype=np.float32), labels.get_fdata() > 0, t1.affine)
    strip, ventricles = alterations.strip_scan(head), np.isin(regions.get_fdata(), VENTRICLES)
    scans = {
        name: alter(head)
        for name, alter in HEAD_ALTERATIONS.items()
        if give_mask or alter is not alterations.perturb_mask
    }
    inflated = alterations.inflate_ventricles(head, ventricles, INFLATED_ML)
    scans[f"Ventricles of {INFLATED_ML} mL"] = inflated
    baseline = measure_volumes(head, give_mask)
    ratios = {name: measure_volumes(scan, give_mask) / baseline for name, scan in scans.items()}
    baseline = measure_volumes(strip)
    for name, alter in STRIP_ALTERATIONS.items():
        ratios[name] = measure_volumes(alter(strip)) / baseline
    return {name: 100 * (ratio - 1) for name, ratio in ratios.items()}


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print(f"\n| {' | '.join(cells)} |\n" + "|---" * len(cells) + "|")


def print_heads_table(options: argparse.Namespace) -> None:
    """Each cell is the largest change among the heads."""
    directories = (options.data / "real/heads" / name for name in options.heads)
    heads = [measure_changes(directory, options.give_mask) for directory in directories]
    print_header("Alteration", *COLUMNS)
    for name in heads[0]:
        columns = np.transpose([changes[name] for changes in heads])
        largest = (column[np.abs(column).argmax()] for column in columns)
        print_row(name, *("none" if np.isnan(value) else f"{value:+.1f}" for value in largest))


def print_stripped_table(options: argparse.Namespace) -> None:
    rows: dict[str, list[str]] = {}
    for directory in STRIPPED:
        scan = nib.as_closest_canonical(nib.load(options.data / directory / "t1.nii.gz"))
        baseline, image = segment(scan), scan.get_fdata(dtype=np.float32).squeeze()
        for name, variant in create_variants(image, scan.affine).items():
            rows.setdefault(name, []).append(format_change(segment(variant), baseline))
    print_header("T1", *STRIPPED)
    for name, cells in rows.items():
        print_row(name, *cells)


def print_channels_table(options: argparse.Namespace) -> None:
    def segment_case(directory: str, contrasts: str):
        return segment(**{c: options.data / directory / f"{c}.nii.gz" for c in contrasts.split()})

    print_header("Scans", "Channels", "Against the T1 alone")
    for directory, choices in CHANNELS.items():
        baseline = segment_case(directory, "t1")
        for contrasts in choices:
            change = format_change(segment_case(directory, contrasts), baseline)
            print_row(directory, contrasts, change)


def print_rescans_table(options: argparse.Namespace) -> None:
    print_header("Rescan", "GM, WM")
    for name, prefixes in RESCANS.items():
        results = []
        for prefix in prefixes:
            mask = options.data / f"{prefix}mask.nii.gz"
            mask = mask if options.give_mask and mask.exists() else "auto"
            results.append(segment(options.data / f"{prefix}t1.nii.gz", mask=mask))
        print_row(name, format_change(*results))


TABLES: dict[str, Callable[[argparse.Namespace], None]] = {
    "heads": print_heads_table,
    "stripped": print_stripped_table,
    "channels": print_channels_table,
    "rescans": print_rescans_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--heads", nargs="+", default=HEADS)
    parser.add_argument("--give-mask", action="store_true", help="skip the brain extraction")
    options = parser.parse_args()
    for table in options.tables:
        TABLES[table](options)
