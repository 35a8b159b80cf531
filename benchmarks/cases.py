"""The scans that the benchmarks run on, with their ground truth."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage
from synthetic import phantom

# By BrainWeb label: air, CSF, GM, WM, fat, muscle, skin, skull, vessel, connective, dura, marrow.
INTENSITIES = {
    "t1": (0, 41, 97, 135, 205, 83, 40, 7, 60, 123, 70, 150),
    "t2": (0, 209, 88, 64, 72, 39, 182, 17, 40, 57, 50, 60),
    "pd": (0, 220, 191, 167, 199, 154, 199, 20, 120, 152, 140, 160),
}
T1_T2_PD = ("t1", "t2", "pd")


@dataclass(frozen=True)
class Case:
    images: dict[str, np.ndarray]
    mask: np.ndarray
    labels: np.ndarray
    spacing: tuple[float, ...]
    volumes: np.ndarray | None = None  # True CSF, GM and WM, in voxels.


def load_case(directory: Path, contrasts: tuple[str, ...]) -> Case:
    def read_image(name: str) -> np.ndarray:
        return nib.load(directory / f"{name}.nii.gz").get_fdata(dtype=np.float32)

    spacing = tuple(map(float, nib.load(directory / "mask.nii.gz").header.get_zooms()))
    return Case(
        {c: read_image(c) for c in contrasts}, read_image("mask") > 0, read_image("labels"), spacing
    )


def load_fine_labels(anatomy: Path) -> np.ndarray:
    return np.asarray(nib.load(anatomy).dataobj, np.uint8)


def simulate_case(
    anatomy: Path | np.ndarray,
    contrasts: tuple[str, ...],
    noise: float,
    bias: float,
    slice_mm: int,
    seed: int,
) -> Case:
    """From 0.5 mm labels, with blur, texture, a field that is not polynomial, and Rician noise."""
    fine = load_fine_labels(anatomy) if isinstance(anatomy, Path) else anatomy
    rng = np.random.default_rng(seed)
    block = (2, 2, 2 * slice_mm)

    def downsample_volume(volume: np.ndarray) -> np.ndarray:
        shape = [n // b for n, b in zip(volume.shape, block, strict=True)]
        cropped = volume[tuple(slice(n * b) for n, b in zip(shape, block, strict=True))]
        return cropped.reshape(np.ravel([shape, block], "F")).mean((1, 3, 5), dtype=np.float32)

    fractions = np.array([downsample_volume(fine == label) for label in (1, 2, 3)])
    mask = fractions.sum(axis=0) > 0.5
    tie_broken = fractions + ndimage.uniform_filter(fractions, (1, 3, 3, 3)) / 100
    texture = ndimage.gaussian_filter(
        rng.standard_normal(mask.shape, np.float32), (4, 4, 4 / slice_mm)
    )
    texture *= 0.1 * fractions[1:].sum(axis=0) / texture.std()
    coordinates, images = np.ix_(*(np.linspace(-1, 1, n) for n in mask.shape)), {}
    for contrast in contrasts:
        intensities = np.float32(INTENSITIES[contrast])
        signal = downsample_volume(ndimage.gaussian_filter(intensities[fine], 0.6))
        signal += texture * (intensities[3] - intensities[2])
        coils = rng.uniform(-1, 1, (3, 3))
        field = sum(
            np.exp(-sum((p - c) ** 2 for p, c in zip(coordinates, coil, strict=True)))
            for coil in coils
        )
        signal *= 1 + bias / 100 * ((field - field[mask].min()) / np.ptp(field[mask]) - 0.5)
        complex_noise = rng.normal(0, noise / 100 * intensities[1:4].max(), (2, *mask.shape))
        images[contrast] = np.hypot(signal + complex_noise[0], complex_noise[1]).astype(np.float32)
    gm, wm = fractions[1:, mask].sum(axis=1, dtype=float)
    volumes = np.array([mask.sum() - gm - wm, gm, wm])
    return Case(images, mask, (tie_broken.argmax(axis=0) + 1) * mask, (1.0, 1.0, slice_mm), volumes)


def create_phantom_case(ventricles: float, seed: int) -> Case:
    head = phantom.create_head(seed, voxel_mm=1.0, noise=4, bias=30, ventricles=ventricles)
    volumes = head.fractions.sum(axis=(0, 1, 2), dtype=float)
    return Case({"t1": head.images["t1"]}, head.mask, head.labels, (1.0, 1.0, 1.0), volumes)


CASES = {
    "brainweb-t1": lambda data: load_case(data / "brainweb-1mm", ("t1",)),
    "brainweb-t2": lambda data: load_case(data / "brainweb-1mm", ("t2",)),
    "brainweb-three": lambda data: load_case(data / "brainweb-1mm", T1_T2_PD),
    "brainweb-2mm": lambda data: load_case(data / "brainweb-2mm", ("t1",)),
    "ixi": lambda data: load_case(data / "ixi", ("t1",)),
    "noisy": lambda data: simulate_case(data / "anatomies/subject05.nii.gz", ("t1",), 9, 20, 1, 1),
    "biased": lambda data: simulate_case(data / "anatomies/subject06.nii.gz", ("t1",), 3, 60, 1, 2),
    "thick": lambda data: simulate_case(data / "anatomies/subject04.nii.gz", T1_T2_PD, 5, 40, 3, 3),
    "atrophied": lambda data: create_phantom_case(ventricles=5, seed=4),
}
