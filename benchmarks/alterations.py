"""Changes to a scan and its mask that keep its anatomy, artefacts, and enlarged ventricles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec, voxel_sizes
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

TAPER_MM, CAVITY_COUNT = 20, 1000
VESSEL_THRESHOLD, GM_ENHANCEMENT = 0.4, 0.04  # Vessels fill 18% of the CSF.


@dataclass(frozen=True)
class Scan:
    """Its axes are in RAS order."""

    image: np.ndarray
    mask: np.ndarray
    affine: np.ndarray

    def to_nifti(self) -> nib.Nifti1Image:
        return nib.Nifti1Image(self.image.astype(np.float32), self.affine)


def pad_scan(scan: Scan) -> Scan:
    widths = (7, 2), (3, 12), (5, 0)
    affine = scan.affine @ from_matvec(np.eye(3), [-before for before, _ in widths])
    return Scan(np.pad(scan.image, widths), np.pad(scan.mask, widths), affine)


def mirror_scan(scan: Scan) -> Scan:
    return Scan(scan.image[::-1], scan.mask[::-1], scan.affine)


def tilt_header(scan: Scan) -> Scan:
    rotation = Rotation.from_euler("x", 10, degrees=True).as_matrix()
    return replace(scan, affine=from_matvec(rotation) @ scan.affine)


def perturb_mask(scan: Scan) -> Scan:
    """Adds a tenth of the adjacent voxels on one side, as another brain extraction might."""
    adjacent = np.roll(scan.mask, (-1, 1, 1), (0, 1, 2)) & ndimage.binary_dilation(scan.mask)
    is_added = np.random.default_rng(0).random(adjacent.shape) < 0.1
    return replace(scan, mask=scan.mask | (adjacent & is_added))


def shift_fourier(scan: Scan) -> Scan:
    """By half a voxel along each axis, as is `shift_cubic`."""
    image = fft.ifftn(ndimage.fourier_shift(fft.fftn(scan.image), 0.5)).real
    return Scan(image, _shift_mask(scan.mask), scan.affine)


def shift_cubic(scan: Scan) -> Scan:
    return Scan(ndimage.shift(scan.image, 0.5), _shift_mask(scan.mask), scan.affine)


def upsample_scan(scan: Scan) -> Scan:
    image = ndimage.zoom(scan.image, 2, mode="reflect", grid_mode=True)
    affine = scan.affine @ from_matvec(np.eye(3) / 2, np.full(3, -0.25))
    return Scan(image, scan.mask.repeat(2, 0).repeat(2, 1).repeat(2, 2), affine)


def strip_scan(scan: Scan) -> Scan:
    return replace(scan, image=scan.image * scan.mask)


def add_medians(scan: Scan) -> Scan:
    return replace(scan, image=scan.image + 5 * np.median(scan.image[scan.mask]) * scan.mask)


def rotate_scan(scan: Scan, interpolator: int) -> Scan:
    """By 5° and 7° about two axes, with one of SimpleITK's interpolators."""

    def rotate_volume(volume: np.ndarray, interpolator: int) -> np.ndarray:
        image = sitk.GetImageFromArray(np.pad(volume, 8).astype(np.float32).T)
        image.SetSpacing(voxel_sizes(scan.affine).tolist())
        centre = image.TransformContinuousIndexToPhysicalPoint(np.divide(image.GetSize(), 2))
        rotation = sitk.Euler3DTransform(centre, np.radians(5), 0, np.radians(7))
        return sitk.GetArrayFromImage(sitk.Resample(image, rotation, interpolator)).T

    mask = rotate_volume(scan.mask, sitk.sitkLinear) > 0.5
    return Scan(rotate_volume(scan.image, interpolator), mask, scan.affine)


def inflate_ventricles(scan: Scan, ventricles: np.ndarray, volume_ml: float) -> Scan:
    """Enlarges the mask `ventricles` to about `volume_ml`.

    Many small cavities open in the ventricles. Each displaces the tissue round it with no change in
    volume, except within `TAPER_MM` of the mask's edge, which stays fixed.
    """
    rng, spacing = np.random.default_rng(0), voxel_sizes(scan.affine)[:, None]
    added_mm3 = 1000 * volume_ml - np.count_nonzero(ventricles) * spacing.prod()
    radius_cubed = np.float32(added_mm3 / CAVITY_COUNT * 3 / (4 * np.pi))

    def displace_points(points: np.ndarray, centre: np.ndarray, sign: int) -> np.ndarray:
        offsets = points - centre[:, None]
        squares = np.einsum("an,an->n", offsets, offsets) + 1e-6
        ratios = 1 + sign * radius_cubed / (squares * np.sqrt(squares))
        return centre[:, None] + offsets * np.cbrt(ratios.clip(0))

    depths = ndimage.distance_transform_edt(ventricles, spacing[:, 0])[ventricles]
    centres = rng.choice(np.argwhere(ventricles), CAVITY_COUNT, p=depths / depths.sum()).T
    centres = (spacing * (centres + rng.uniform(-0.2, 0.2, centres.shape))).astype(np.float32)
    for n in range(CAVITY_COUNT):
        centres[:, n + 1 :] = displace_points(centres[:, n + 1 :], centres[:, n], 1)
    origins = points = (spacing * np.nonzero(scan.mask)).astype(np.float32)
    for centre in centres.T[::-1]:
        origins = displace_points(origins, centre, -1)
    depths = ndimage.distance_transform_edt(scan.mask, spacing[:, 0])[scan.mask]
    coordinates = (points + (depths / TAPER_MM).clip(0, 1) * (origins - points)) / spacing

    def deform_volume(volume: np.ndarray, order: int = 1) -> np.ndarray:
        deformed = volume.astype(np.float32)
        deformed[scan.mask] = ndimage.map_coordinates(deformed, coordinates, order=order)
        return deformed

    # A cavity has one voxel's value, so it is redrawn from the darker half of the ventricles.
    image, csf = deform_volume(scan.image, 3), np.sort(scan.image[ventricles])
    interior = ndimage.binary_erosion(deform_volume(ventricles) > 0.5)
    image[interior] = rng.choice(csf[: len(csf) // 2], np.count_nonzero(interior))
    return replace(scan, image=image)


def enhance_scan(scan: Scan, labels: np.ndarray, regions: np.ndarray, level: float = 1.8) -> Scan:
    """Simulates a contrast agent. Vessels, dura and plexus get `level` times WM's intensity.

    `labels` holds 1 CSF, 2 GM and 3 WM, and `regions` FreeSurfer's numbers.
    """
    rng, spacing = np.random.default_rng(0), voxel_sizes(scan.affine)
    # Two random fields are both near zero along curves, which serve as vessels.
    fields = (ndimage.gaussian_filter(rng.normal(size=labels.shape), 3 / spacing) for _ in "ab")
    is_vessel = sum((field / field.std()) ** 2 for field in fields) < VESSEL_THRESHOLD
    is_dura = ndimage.distance_transform_edt(scan.mask, spacing) <= max(spacing.min(), 1)
    is_outer = ~np.isin(regions, (4, 43))
    fractions = (labels == 1) * np.maximum(is_vessel * np.where(is_outer, 1, 0.7), is_dura / 3)
    fractions = ndimage.gaussian_filter(fractions, 0.5 / spacing)
    wm = np.median(scan.image[labels == 3])
    image = scan.image * (1 + GM_ENHANCEMENT * ndimage.gaussian_filter(1.0 * (labels == 2), 0.5))
    return replace(scan, image=image + fractions * (level * wm - image))


def add_motion(
    scan: Scan, axis: int, bands: Sequence[tuple[float, float]], shift_mm: Sequence[float]
) -> Scan:
    """Shifts the head while `bands` of k-space, in signed cycles a voxel on `axis`, are read."""
    frequencies = fft.fftfreq(scan.image.shape[axis])
    is_moved = np.any([(frequencies >= low) & (frequencies < high) for low, high in bands], axis=0)
    spectrum = fft.fftn(scan.image)
    shifted = ndimage.fourier_shift(spectrum, shift_mm / voxel_sizes(scan.affine))
    np.moveaxis(spectrum, axis, 0)[is_moved] = np.moveaxis(shifted, axis, 0)[is_moved]
    return replace(scan, image=np.abs(fft.ifftn(spectrum)))


def add_noise(scan: Scan, percent: float) -> Scan:
    """Rician noise, in percent of WM's intensity, which is about the mask's ninth decile."""
    std = percent / 100 * np.quantile(scan.image[scan.mask], 0.9)
    real, imaginary = std * np.random.default_rng(0).standard_normal((2, *scan.image.shape), "f")
    return replace(scan, image=np.hypot(scan.image + real, imaginary))


def _shift_mask(mask: np.ndarray) -> np.ndarray:
    """It keeps its volume."""
    shifted = ndimage.shift(mask.astype(np.float32), 0.5)
    return shifted > np.quantile(shifted, 1 - mask.mean())
