"""Accuracy and time of brain extraction and alignment: python benchmarks/preprocess.py DATA"""

import argparse
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from napari_tsem.image.morphology import dilate_mask
from napari_tsem.image.resampling import resample_to_grid
from napari_tsem.masking.detection import find_mask
from napari_tsem.registration.motion import estimate_motion

IXI = ("012", "013", "033", "039", "048", "161", "485", "538")
# Scan, reference mask and true labels.
HEADS = [
    *(
        (f"brainweb-1mm/{c}", "brainweb-1mm/mask", "brainweb-1mm/labels")
        for c in ("t1", "t2", "pd")
    ),
    ("brainweb-2mm/t1", "brainweb-2mm/mask", "brainweb-2mm/labels"),
    ("heads/robex_atlas", "heads/robex_atlas_mask", None),
    *((f"real/heads/IXI{n}/t1", f"real/heads/IXI{n}/labels", None) for n in IXI),
    ("real/heads/aomic-0001/t1", None, "real/heads/aomic-0001/labels"),
    *((f"field/sagittal_{position}_t1", None, None) for position in ("supine", "prone")),
    ("heads/studyforrest_t1", None, None),
    *((f"clinical-raw/{c}", None, None) for c in ("t1", "t2", "flair")),
    ("sri24/t1", None, None),
]
PAIRS = {
    "brainweb-1mm": ("t2", "pd"),
    "sri24": ("t2", "pd"),
    "clinical-coregistered": ("t2", "flair"),
    "clinical-raw": ("t2", "flair"),
}
MOTIONS = [(1, 0), (0, 1), (8, 8), (60, 25)]  # mm and degrees


def read_scan(data, name):
    scan = nib.load(data / f"{name}.nii.gz")
    return scan.get_fdata(dtype=np.float32).reshape(scan.shape[:3]), scan.affine


def time_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def report_mask(name, image, affine, truth=None, tissue=None):
    (mask, kind), seconds = time_call(find_mask, image, affine)
    dice = "-" if truth is None else f"{2 * np.sum(mask & truth) / (mask.sum() + truth.sum()):.3f}"
    excluded = "-" if tissue is None else f"{np.mean(~mask[tissue]):.2%}"
    volume = mask.sum() * abs(np.linalg.det(affine)) / 1000
    print(f"{name:40}{kind:10}{volume:6.0f}{dice:>8}{excluded:>12}{seconds:7.2f}", flush=True)


def report_masks(data):
    print(f"{'scan':40}{'kind':10}{'mL':>6}{'Dice':>8}{'GM+WM lost':>12}{'s':>7}")
    for name, reference, labels in HEADS:
        truth = read_scan(data, reference)[0] > 0 if reference else None
        report_mask(
            name, *read_scan(data, name), truth, read_scan(data, labels)[0] > 1 if labels else None
        )


def rotate_volume(values, interpolator):
    """By 5 degrees, about an oblique axis."""
    image = sitk.GetImageFromArray(values.astype(np.float32))
    rotation = sitk.Euler3DTransform([size / 2 for size in image.GetSize()], 0.05, 0.05, 0.05)
    return sitk.GetArrayFromImage(sitk.Resample(image, rotation, interpolator))


def report_altered_masks(data):
    """BrainWeb's head, altered in ways that real scans are."""
    t1, affine = read_scan(data, "brainweb-1mm/t1")
    t2, labels = (read_scan(data, f"brainweb-1mm/{name}")[0] for name in ("t2", "labels"))
    brain, (x, y, z) = labels > 0, np.indices(labels.shape, sparse=True)
    cavity = brain & ((x - 128) ** 2 + (y - 105) ** 2 + (z - 102) ** 2 < 29**2)
    air_and_bone = np.isin(read_scan(data, "brainweb-1mm/labels_head")[0], (0, 7))
    ceiling = 1.2 * np.median(t1[labels == 3])
    noise = np.random.default_rng(0).uniform(0, ceiling, t1.shape)
    stroke = np.where(cavity, np.median(t2[labels == 1]), t2)
    cases = {
        "T1, stripped, B-spline halo": (
            rotate_volume(t1 * brain, sitk.sitkBSpline),
            rotate_volume(labels, sitk.sitkNearestNeighbor),
        ),
        "T1, stripped 2 mm wide": (t1 * dilate_mask(brain, 2), labels),
        "T1, stripped 6 mm wide": (t1 * dilate_mask(brain, 6), labels),
        "T2, stripped 6 mm wide, 100 mL stroke": (stroke * dilate_mask(brain, 6), labels),
        "T2, dimmed to 40% at the base": (t2 * np.interp(z, [20, 85], [0.4, 1]), labels),
        "T1, 100 mL dark cavity": (np.where(cavity, np.median(t1[labels == 1]), t1), labels),
        "T1, noise for air and bone": (np.where(air_and_bone, noise, t1.clip(0, ceiling)), labels),
        "T1, without the top 30%": (t1[..., :108], labels[..., :108]),
    }
    print()
    for name, (image, truth) in cases.items():
        report_mask(name, image.astype(np.float32), affine, truth > 0, truth > 1)


def report_real_motion(data):
    print(f"\n{'scan against its T1':30}{'moved':7}{'mm':>6}{'degrees':>9}{'s':>7}")
    for directory, contrasts in PAIRS.items():
        reference = read_scan(data, f"{directory}/t1")
        mask, _ = find_mask(*reference)
        for name in (f"{directory}/{contrast}" for contrast in contrasts):
            motion, seconds = time_call(estimate_motion, *read_scan(data, name), *reference, mask)
            size = f"{motion.translation_mm:6.2f}{motion.rotation_degrees:9.2f}"
            print(f"{name:30}{motion.has_moved!s:7}{size}{seconds:7.2f}")


def report_simulated_motion(data):
    """The head moves in the scanner, and then a T2 is taken in 3 mm slices."""
    print(f"\n{'mm':>4}{'degrees':>9}{'mean error':>12}{'worst':>7}{'s':>7}")
    t1, affine = read_scan(data, "brainweb-1mm/t1")
    t2 = read_scan(data, "brainweb-1mm/t2")[0]
    mask, _ = find_mask(t1, affine)
    points = apply_affine(affine, np.argwhere(mask)[::50])
    centre = points.mean(axis=0)
    for mm, degrees in MOTIONS:
        rotation = Rotation.from_rotvec(
            np.array([2, -1, 2]) / 3 * degrees, degrees=True
        ).as_matrix()
        shift = np.array([1, 2, -2]) / 3 * mm
        movement = from_matvec(rotation, centre - rotation @ centre + shift)
        grid = from_matvec(np.eye(3), np.round(shift, -1)) @ affine
        fine = np.nan_to_num(resample_to_grid(t2, movement @ affine, t2.shape, grid))
        thick = fine.reshape(*fine.shape[:2], -1, 3).mean(axis=-1)
        thick_affine = grid @ from_matvec(np.diag([1, 1, 3]), [0, 0, 1])
        motion, seconds = time_call(estimate_motion, thick, thick_affine, t1, affine, mask)
        error = np.linalg.norm(apply_affine(motion.matrix @ movement, points) - points, axis=1)
        print(f"{mm:4}{degrees:9}{error.mean():12.2f}{error.max():7.2f}{seconds:7.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    report_masks(data_directory)
    report_altered_masks(data_directory)
    report_real_motion(data_directory)
    report_simulated_motion(data_directory)
