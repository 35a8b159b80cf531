"""Synthetic heads whose tissues are known exactly, for tests and benchmarks.

They are independent of the template, unlike the built-in sample.

Each structure is a depth map: the distance in mm to its surface, positive inside. The minimum of
two is their intersection, and a depth near zero gives the structure's volume fraction in a voxel.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage

from napari_tsem.io.grid import Grid
from napari_tsem.io.read import Scan
from napari_tsem.samples import Sample

Points = tuple[np.ndarray, np.ndarray, np.ndarray]
Triple = tuple[float, float, float]

_CORNER_MM = np.array([-90.0, -111.0, -87.0])
_FIELD_OF_VIEW_MM = np.array([180.0, 222.0, 180.0])
_MAX_DRAWING_STEP_MM = 2.0  # Sulci vanish on a coarser grid, so larger voxels average smaller ones.
_CORTEX_MM = 2.8
_CONTRASTS = ("t1", "t2", "pd", "flair")
_SIGNAL = {
    "csf": (30, 200, 150, 20),
    "gm": (80, 100, 128, 115),
    "wm": (120, 70, 104, 88),
    "bone": (10, 10, 14, 8),
    "fat": (185, 105, 140, 140),
    "muscle": (62, 42, 85, 50),
    "eye": (28, 205, 150, 20),
}
_LESION_SIGNAL = 85, 130, 138, 160  # As dark as GM on a T1.
# Centres and radii, in mm. The first touches a ventricle.
_LESIONS = ((-20, -22, 25), 6), ((22, 14, 27), 5), ((-21, 24, 20), 4), ((26, -34, 20), 4)
_BRAIN_TISSUES = ("csf", "gm", "wm")


@dataclass(frozen=True)
class Phantom:
    """Scans of one head and their ground truth, all on one grid."""

    images: dict[str, np.ndarray]  # "t1", "t2", "pd" and "flair"
    labels: np.ndarray  # 0 outside, 1 CSF, 2 GM, 3 WM
    fractions: np.ndarray  # (x, y, z, 3): CSF, GM and WM, summing to 1 in the mask, 0 outside it
    affine: np.ndarray
    regions: np.ndarray  # FreeSurfer's numbers, for the few structures that are drawn
    lesions: np.ndarray  # The lesion fraction of each voxel. Lesions count as WM.

    @property
    def mask(self) -> np.ndarray:
        return self.labels > 0


def create_head(
    seed: int = 0,
    voxel_mm: float = 1.5,
    noise: float = 3.0,
    bias: float = 20.0,
    ventricles: float = 1.0,
    thinning_mm: float = 0.0,
    lesions: bool = False,
) -> Phantom:
    """A whole head, with skull and scalp. Each seed gives a different cortical folding.

    `noise` is the Rician sigma in percent of the brightest brain tissue, `bias` the range of the
    field across the brain in percent, and `ventricles` multiplies the volume of the ventricles.
    The cerebral cortex loses `thinning_mm` from its outer surface.
    """
    rng = np.random.default_rng(seed)
    shape = np.round(_FIELD_OF_VIEW_MM / voxel_mm).astype(int)
    factor = math.ceil(voxel_mm / _MAX_DRAWING_STEP_MM)
    step, points = voxel_mm / factor, _create_grid(shape, voxel_mm)
    fine = _draw_tissues(_create_grid(shape * factor, step), step, ventricles, rng, thinning_mm)
    tissue_maps = {name: _average_blocks(fraction, factor) for name, fraction in fine.items()}

    fractions = np.stack([tissue_maps[name] for name in _BRAIN_TISSUES], axis=-1)
    total = sum(tissue_maps[name] for name in _BRAIN_TISSUES)
    mask = np.asarray(total > 0.5)
    labels = ((fractions.argmax(axis=-1) + 1) * mask).astype(np.uint8)
    fractions *= (mask / np.maximum(total, 0.5))[..., None]

    lesion_map = np.zeros(shape, np.float32)
    for centre, radius in _LESIONS if lesions else ():
        sphere = np.clip(_draw_ellipsoid(points, centre, (radius,) * 3) / voxel_mm + 0.5, 0, 1)
        lesion_map += sphere * tissue_maps["wm"]

    images = {}
    for column, contrast in enumerate(_CONTRASTS):
        signal = sum(fraction * _SIGNAL[name][column] for name, fraction in tissue_maps.items())
        signal = signal + lesion_map * (_LESION_SIGNAL[column] - _SIGNAL["wm"][column])
        signal = signal * _simulate_bias_field(points, mask, bias, rng)
        sigma = noise / 100 * max(_SIGNAL[name][column] for name in _BRAIN_TISSUES)
        real, imaginary = float(sigma) * rng.standard_normal((2, *shape), dtype=np.float32)
        images[contrast] = np.sqrt((signal + real) ** 2 + imaginary**2).astype(np.float32)

    affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    affine[:3, 3] = _CORNER_MM + voxel_mm / 2
    return Phantom(
        images, labels, fractions, affine, _label_regions(points, labels, ventricles), lesion_map
    )


def create_sample(voxel_mm: float = 1.5) -> Sample:
    """The T1, T2 and PD of a head, in the form of the built-in sample."""
    head = create_head(voxel_mm=voxel_mm)
    grid = Grid.from_affine(head.labels.shape, head.affine)
    scans = {name: Scan(head.images[name], grid, f"sample_{name}") for name in ("t1", "t2", "pd")}
    return Sample(scans, Scan(head.labels.astype(np.float32), grid, "sample_truth"))


def create_five_class_slice(sigma: float = 10.0, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A 256 x 256 image and its labels, after the experiment in the TS-EM paper.

    Labels 1 to 5 are background, CSF, GM, WM and scalp. The seed changes only the noise.
    """
    step = 0.85
    axis = (np.arange(256, dtype=np.float32) - 127.5) * step
    points = (axis[None, :, None], -axis[:, None, None], np.full((1, 1, 1), 16, np.float32))
    tissue_maps = _draw_tissues(points, step, 1.5, np.random.default_rng(0))
    scalp = tissue_maps["fat"] + tissue_maps["muscle"]
    classes = [*(tissue_maps[name] for name in _BRAIN_TISSUES), scalp]
    index = np.stack([1 - np.sum(classes, axis=0), *classes]).argmax(axis=0)[..., 0]
    means = np.array([20.0, 80.0, 100.0, 120.0, 160.0])
    image = np.random.default_rng(seed).normal(means[index], np.where(index == 0, 3.5, sigma))
    return image.astype(np.float32), (index + 1).astype(np.uint8)


def _draw_tissues(
    points: Points, step: float, ventricles: float, rng: np.random.Generator, thinning_mm: float = 0
) -> dict[str, np.ndarray]:
    """Each tissue's volume fraction in each voxel."""

    def to_fraction(depth: np.ndarray) -> np.ndarray:
        return np.clip(depth / float(step) + 0.5, 0, 1)

    half = _, y, z = _map_to_half_space(points)
    cerebrum = _blend_shapes(
        _draw_ellipsoid(half, (0, 0, 16), (65, 84, 53)),
        _draw_ellipsoid(half, (38, -2, -14), (23, 44, 24)),
        width=10,
    )
    cerebellum = _draw_cerebellum(half)
    peduncles = _draw_ellipsoid(half, (13, -22, -40), (7, 18, 7))
    stem = np.maximum(_draw_brainstem(half), peduncles)
    cavity = _blend_shapes(_blend_shapes(cerebrum, cerebellum, width=14), stem, width=14) + 2.5

    pia, white = _draw_hemispheres(points, half, np.minimum(cerebrum, -cerebellum - 2), rng)
    folia = np.sin(np.hypot(y + 22, z + 34) * 0.95 + half[0] * 0.08)
    pia = np.maximum(np.maximum(pia - thinning_mm, cerebellum - 0.6 + 0.6 * folia), stem)
    white = np.maximum(np.maximum(white, cerebellum - 11 + 5.5 * folia), stem - 0.5)
    ventricle_depth = reduce(np.maximum, _draw_ventricles(half, ventricles))
    tissue = to_fraction(np.minimum(pia, -ventricle_depth))
    wm = np.minimum(to_fraction(np.minimum(white, -reduce(np.maximum, _draw_nuclei(half)))), tissue)

    face = np.maximum(
        _draw_ellipsoid(half, (0, 42, -52), (54, 50, 62)),
        _draw_ellipsoid(half, (0, -18, -85), (52, 60, 80)),
    )
    skin = _blend_shapes(cavity + 13, face, width=16)
    eye = _draw_ellipsoid(half, (30, 71, -38), (11, 11, 11))
    inside, skull, soft_tissue = to_fraction(cavity), to_fraction(cavity + 6), to_fraction(skin)
    fat = to_fraction(np.maximum(np.minimum(skin - 2, 7 - skin), eye + 3))
    outside, eyes = np.maximum(soft_tissue - skull, 0), to_fraction(eye)
    return {
        "csf": np.maximum(inside - tissue, 0),
        "gm": tissue - wm,
        "wm": wm,
        "bone": skull - inside,
        "fat": outside * (fat - eyes),
        "muscle": outside * (1 - fat),
        "eye": outside * eyes,
    }


def _label_regions(points: Points, labels: np.ndarray, ventricles: float) -> np.ndarray:
    half, regions = _map_to_half_space(points), np.zeros(labels.shape, np.uint8)
    thalamus, caudate, putamen = _draw_nuclei(half)
    for left, right, depth, tissue in (
        (4, 43, _draw_ventricles(half, ventricles)[0], 1),
        (8, 47, _draw_cerebellum(half), 2),
        (10, 49, thalamus, 2),
        (11, 50, caudate, 2),
        (12, 51, putamen, 2),
        (16, 16, _draw_brainstem(half), 3),
    ):
        numbers = np.where(points[0] < 0, left, right).astype(np.uint8)
        regions = np.where((depth > 0) & (labels == tissue), numbers, regions)
    return regions


def _map_to_half_space(points: Points) -> Points:
    """Mirrors x, so both halves are drawn at once. The head narrows towards the forehead."""
    x, y, z = points
    return np.abs(x) * (1 + y / 900), y, z


def _draw_cerebellum(half: Points) -> np.ndarray:
    return _draw_ellipsoid(half, (15, -44, -38), (33, 29, 21))


def _draw_brainstem(half: Points) -> np.ndarray:
    pons = _draw_ellipsoid(half, (0, -4, -40), (14, 13, 14))
    return np.maximum(_draw_ellipsoid(half, (0, -10, -34), (10, 10, 38)), pons)


def _draw_hemispheres(
    points: Points, half: Points, outline: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Depth below the pial surface and below the white matter's surface."""
    side, y, z = half
    callosum = _draw_ellipsoid(half, (0, 0, 6), (60, 38, 25))
    surface = np.minimum(outline, np.maximum(side - 1.0, callosum + _CORTEX_MM))

    # Sulci follow the zero set of a band-limited field. Sampling it nearer the surface than the
    # voxel itself stretches them inwards.
    x, height = points[0], z - 10
    radius = np.sqrt(x**2 + y**2 + height**2) + 1
    stretch = 0.35 + 0.65 * 62 / np.maximum(radius, 30)
    distance = _draw_sulcal_field((x * stretch, y * stretch, height * stretch), rng)
    floor = np.minimum(outline - 18, np.maximum(side - 10, callosum + 8))
    sulci = np.hypot(np.abs(distance), np.maximum(floor, 0)) - 0.65
    pia = -_blend_shapes(-surface, -sulci, width=4)
    return pia, pia - _CORTEX_MM


def _draw_sulcal_field(points: Points, rng: np.random.Generator) -> np.ndarray:
    """The approximate signed distance in mm to random surfaces, one gyrus apart."""
    size, step, wavelength = 80, 2.0, 28.0
    frequency = np.fft.fftfreq(size, step)
    fx, fy, fz = np.meshgrid(frequency, frequency, np.fft.rfftfreq(size, step), sparse=True)
    band = np.exp(-(((np.sqrt(fx**2 + fy**2 + fz**2) * wavelength - 1) / 0.2) ** 2))
    spectrum = np.fft.rfftn(rng.standard_normal((size,) * 3)) * band
    field = np.fft.irfftn(spectrum, (size,) * 3, axes=(0, 1, 2))
    slope_squared = sum(slope**2 for slope in np.gradient(field, step))
    field /= np.sqrt(slope_squared + (field * 2 * np.pi / wavelength * 0.7) ** 2)
    indices = np.array(np.broadcast_arrays(*points)) / step + size / 2
    return ndimage.map_coordinates(field, indices, np.float32, order=1, mode="nearest")


def _draw_ventricles(half: Points, volume: float) -> tuple[np.ndarray, ...]:
    side, y, z = half
    radial_scale = math.sqrt(volume)
    # The lateral ventricles arch over the thalamus and splay at both ends.
    warped = (side - (y - 8) ** 2 / 170, y, z + (y + 2) ** 2 / 130)
    lateral = _draw_ellipsoid(
        warped, (1.5 + 5 * radial_scale, -7, 20), (5.5 * radial_scale, 40, 6.5 * radial_scale)
    )
    third = _draw_ellipsoid(half, (0, -2, 0), (1.8 * radial_scale, 14, 9))
    fourth = _draw_ellipsoid(half, (0, -22, -37), (6, 4, 8))
    return lateral, third, fourth


def _draw_nuclei(half: Points) -> tuple[np.ndarray, ...]:
    side, y, z = half
    thalamus = _draw_ellipsoid((side + y / 4, y, z), (8, -11, 4), (9, 15, 9))
    caudate = _draw_ellipsoid(half, (14, 20, 9), (5.5, 10, 9))
    putamen = _draw_ellipsoid((side + y / 4, y, z), (27, 6, 4), (6, 17, 11))
    return thalamus, caudate, putamen


def _draw_ellipsoid(points: Points, centre: Triple, radii: Triple) -> np.ndarray:
    """Depth to first order, which is accurate enough near the surface."""
    u, v, w = (((p - c) / r) ** 2 + 1e-9 for p, c, r in zip(points, centre, radii, strict=True))
    level = np.sqrt(u + v + w)
    return level * (1 - level) / np.sqrt(u / radii[0] ** 2 + v / radii[1] ** 2 + w / radii[2] ** 2)


def _blend_shapes(first: np.ndarray, second: np.ndarray, width: float) -> np.ndarray:
    """A union whose seam is rounded over `width` mm."""
    overlap = np.maximum(width - np.abs(first - second), 0)
    return np.maximum(first, second) + overlap**2 / (4 * width)


def _simulate_bias_field(
    points: Points, mask: np.ndarray, percent: float, rng: np.random.Generator
) -> np.ndarray:
    x, y, z = (axis / 100 for axis in points)
    terms = (x, y, z, x * y, y * z, x * z, x * x / 2, y * y / 2, z * z / 2)
    field = sum(float(rng.normal()) * term for term in terms) * np.ones(mask.shape, np.float32)
    normalized = (field - field[mask].min()) / np.ptp(field[mask])
    low, high = 1 - percent / 200, 1 + percent / 200
    return low * np.exp(normalized * math.log(high / low))


def _create_grid(shape: np.ndarray, step: float) -> Points:
    axes = (
        corner + (np.arange(n) + 0.5) * step for corner, n in zip(_CORNER_MM, shape, strict=True)
    )
    x, y, z = np.meshgrid(*(axis.astype(np.float32) for axis in axes), indexing="ij", sparse=True)
    return x, y, z


def _average_blocks(volume: np.ndarray, size: int) -> np.ndarray:
    blocks = (volume[i::size, j::size, k::size] for i, j, k in np.ndindex(size, size, size))
    return np.asarray(sum(blocks) / size**3)
