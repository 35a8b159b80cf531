"""Built-in samples: a simulated head with its ground truth, one slice of it, and the template's T1.

The simulated head is made from the template, so it is no evidence of how well the template fits
real heads.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..atlas.aseg import LESION
from ..atlas.template import read_template
from ..image.morphology import resize_volume
from ..io.grid import Grid
from ..io.read import Scan
from .anatomy import Points, compute_fractions, label_regions

CORNER_MM = np.array([-90.0, -120.0, -84.0])
FIELD_OF_VIEW_MM = np.array([180.0, 210.0, 180.0])
COARSEST_DRAWING_MM = 2.0  # Sulci vanish on a coarser grid, so larger voxels average smaller ones.
CONTRASTS = ("t1", "t2", "pd", "flair")
SIGNALS = {
    "csf": (30, 200, 150, 20),
    "cortex": (80, 100, 128, 115),
    "nuclei": (92, 88, 121, 106),
    "wm": (120, 70, 104, 88),
    "lesion": (84, 145, 142, 185),
    "bone": (10, 10, 14, 8),
    "fat": (185, 105, 140, 140),
    "muscle": (62, 42, 85, 50),
    "eye": (28, 205, 150, 20),
}
TISSUES = (("csf",), ("cortex", "nuclei"), ("wm", "lesion"))
NOISE = 3.5  # About 3% of white matter's signal on the T1.
BIAS_PER_MM = 0.001  # About 15% across the brain.

# The TS-EM paper's image: background, CSF, GM, WM and scalp.
SLICE_MEANS = np.array([20.0, 80.0, 100.0, 120.0, 160.0])
SLICE_BACKGROUND_SIGMA = 3.5
FIGURE_SIGMA = 20.0  # In the head, as the paper's text gives it for Figure 1.
SLICE_PIXELS, SLICE_PIXEL_MM, SLICE_CENTRE_MM = 256, 0.85, (0, -15, 11)


@dataclass(frozen=True, eq=False)
class Sample:
    """Simulated scans and their ground truth, all on one grid.

    Attributes
    ----------
    scans : dict of str to Scan
        By contrast.
    truth : Scan
        Each voxel's class.
    regions : Scan or None
        FreeSurfer's aseg numbers.
    lesions : Scan or None
        1 in the white matter lesions.
    """

    scans: dict[str, Scan]
    truth: Scan
    regions: Scan | None = None
    lesions: Scan | None = None


def head(voxel_mm: float = 1.5) -> Sample:
    """Simulate a whole head with five white matter lesions.

    Parameters
    ----------
    voxel_mm : float
        The width of the cubic voxels.

    Returns
    -------
    Sample
        Its scans are "t1", "t2", "pd" and "flair", with noise and a bias field. Its truth holds
        1 CSF, 2 GM and 3 WM, and the lesions count as WM.
    """
    shape = np.round(FIELD_OF_VIEW_MM / voxel_mm).astype(int)
    factor = math.ceil(voxel_mm / COARSEST_DRAWING_MM)  # Of supersampling.
    fine_mm = voxel_mm / factor
    fine = compute_fractions(_compute_centres(shape * factor, fine_mm), fine_mm)
    fractions = {name: resize_volume(fraction, shape) for name, fraction in fine.items()}
    points = _compute_centres(shape, voxel_mm)

    tissues = np.array([sum(fractions[name] for name in names) for names in TISSUES])
    labels = (tissues.argmax(axis=0) + 1) * (tissues.sum(axis=0) > 0.5)
    lesions = (labels == len(TISSUES)) & (fractions["lesion"] > fractions["wm"])
    regions = np.where(lesions, LESION, label_regions(points, labels))

    affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    affine[:3, 3] = CORNER_MM + voxel_mm / 2
    grid, rng = Grid.from_affine(labels.shape, affine), np.random.default_rng(0)

    def to_scan(name: str, values: np.ndarray) -> Scan:
        return Scan(values.astype(np.float32), grid, f"sample_{name}")

    means = np.array([SIGNALS[name] for name in fractions], np.float32).T
    signals = zip(CONTRASTS, np.tensordot(means, list(fractions.values()), 1), strict=True)
    scans = {name: to_scan(name, _simulate_scan(signal, points, rng)) for name, signal in signals}
    truth = to_scan("truth", labels), to_scan("regions", regions), to_scan("lesions", lesions)
    return Sample(scans, *truth)


def five_class_slice(sigma: float = 10.0) -> Sample:
    """Simulate an image like the TS-EM paper's. Segment it with five classes and no mask.

    Parameters
    ----------
    sigma : float
        The standard deviation of the noise in the head. The tissues' means are 20 apart.

    Returns
    -------
    Sample
        One 256 x 256 scan, "t1". Its truth holds 1 background, 2 CSF, 3 GM, 4 WM and 5 scalp.
    """
    offsets = (np.arange(SLICE_PIXELS, dtype=np.float32) - SLICE_PIXELS / 2) * SLICE_PIXEL_MM
    x, y, z = SLICE_CENTRE_MM
    points = x + offsets[None, :, None], y - offsets[:, None, None], np.full((1, 1, 1), z, "f4")
    fractions = compute_fractions(points, SLICE_PIXEL_MM)
    classes = [sum(fractions[name] for name in names) for names in (*TISSUES, ("fat", "muscle"))]
    labels = np.array([1 - sum(classes), *classes]).argmax(axis=0) + 1
    image, grid = simulate_slice(labels, sigma), Grid.from_spacing(labels.shape[:2], spacing=1)
    truth = Scan(labels.astype(np.float32), grid, "slice_truth")
    return Sample({"t1": Scan(image, grid, "slice_t1")}, truth)


def simulate_slice(labels: np.ndarray, sigma: float, seed: int = 0) -> np.ndarray:
    """Give five classes the means and the Gaussian noise of the TS-EM paper's image.

    Parameters
    ----------
    labels : ndarray of int
        From 1, the background, to 5.
    sigma : float
        The standard deviation of the noise outside the background.
    seed : int
        Of the noise.

    Returns
    -------
    ndarray
        The image, shaped as `labels`.
    """
    sigmas = np.where(labels == 1, SLICE_BACKGROUND_SIGMA, sigma)
    return np.random.default_rng(seed).normal(SLICE_MEANS[labels - 1], sigmas).astype(np.float32)


def template() -> Scan:
    """Read the ICBM152 2009a template's T1.

    Returns
    -------
    Scan
        The skull-stripped average of 152 adults' real scans, in 1 mm voxels.
    """
    t1, _, _, affine = read_template()
    return Scan(t1, Grid.from_affine(t1.shape, affine), "icbm152_t1")


def _compute_centres(shape: np.ndarray, spacing_mm: float) -> Points:
    x, y, z = (
        (corner + (np.arange(count) + 0.5) * spacing_mm).astype(np.float32)
        for corner, count in zip(CORNER_MM, shape, strict=True)
    )
    return x[:, None, None], y[None, :, None], z[None, None, :]


def _simulate_scan(signal: np.ndarray, points: Points, rng: np.random.Generator) -> np.ndarray:
    """Applies a bias field with a gradient in a random direction, and Rician noise."""
    gradient = rng.standard_normal(3, dtype=np.float32)
    gradient *= BIAS_PER_MM / np.linalg.norm(gradient)
    field = np.exp(sum(per_mm * mm for per_mm, mm in zip(gradient, points, strict=True)))
    real, imaginary = NOISE * rng.standard_normal((2, *signal.shape), dtype=np.float32)
    return np.sqrt((signal * field + real) ** 2 + imaginary**2)
