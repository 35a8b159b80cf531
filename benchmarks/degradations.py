"""Faults of acquisition and of preprocessing. Each takes a severity from 0 to 1."""

from dataclasses import replace

import numpy as np
from alterations import Scan
from nibabel.affines import voxel_sizes
from scipy import ndimage


def compute_bump(scan: Scan, offset_mm: tuple[float, ...], sigma_mm: float) -> np.ndarray:
    spacing = voxel_sizes(scan.affine)
    centre = ndimage.center_of_mass(scan.mask) + offset_mm / spacing
    axes = zip(np.indices(scan.mask.shape, sparse=True), centre, spacing, strict=True)
    return np.exp(-sum(((i - c) * mm) ** 2 for i, c, mm in axes) / (2 * sigma_mm**2))


def add_dropout(scan: Scan, severity: float) -> Scan:
    bump = compute_bump(scan, (25, 45, 5), 18)
    return replace(scan, image=scan.image * (1 - 0.7 * severity * bump))


def add_hot_spot(scan: Scan, severity: float) -> Scan:
    bump = compute_bump(scan, (-55, -45, 15), 20)
    return replace(scan, image=scan.image * (1 + 2 * severity * bump))


def add_slab_step(scan: Scan, severity: float) -> Scan:
    is_upper = np.arange(scan.mask.shape[2]) > ndimage.center_of_mass(scan.mask)[2]
    return replace(scan, image=scan.image * (1 + 0.4 * severity * is_upper))


def add_slice_banding(scan: Scan, severity: float) -> Scan:
    is_odd = np.arange(scan.mask.shape[2]) % 2
    return replace(scan, image=scan.image * (1 + 0.3 * severity * is_odd))


def add_noise(scan: Scan, severity: float) -> Scan:
    sigma = 0.2 * severity * np.median(scan.image[scan.mask])
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *scan.mask.shape))
    return replace(scan, image=np.hypot(scan.image + real, imaginary))


def blur_scan(scan: Scan, severity: float) -> Scan:
    sigma = 2.5 * severity / voxel_sizes(scan.affine)
    return replace(scan, image=ndimage.gaussian_filter(scan.image, sigma))


def clip_intensities(scan: Scan, severity: float) -> Scan:
    limit = np.quantile(scan.image[scan.mask], 1 - 0.35 * severity)
    return replace(scan, image=scan.image.clip(max=limit))


def erode_brain_mask(scan: Scan, severity: float) -> Scan:
    depths = ndimage.distance_transform_edt(scan.mask, voxel_sizes(scan.affine))
    return replace(scan, mask=depths > 7 * severity)


def dilate_brain_mask(scan: Scan, severity: float) -> Scan:
    distances = ndimage.distance_transform_edt(~scan.mask, voxel_sizes(scan.affine))
    return replace(scan, mask=distances <= 9 * severity)


def shift_brain_mask(scan: Scan, severity: float) -> Scan:
    shift = round(12 * severity / voxel_sizes(scan.affine)[1])
    return replace(scan, mask=np.roll(scan.mask, shift, axis=1))


DEGRADATIONS = {
    "Signal dropout": add_dropout,
    "Coil hot spot": add_hot_spot,
    "Step between slabs": add_slab_step,
    "Slice banding": add_slice_banding,
    "Noise": add_noise,
    "Blur": blur_scan,
    "Clipped intensities": clip_intensities,
    "Mask too tight": erode_brain_mask,
    "Mask too wide": dilate_brain_mask,
    "Mask shifted": shift_brain_mask,
}
