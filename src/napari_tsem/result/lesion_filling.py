"""A T1 whose lesions look like the normal white matter around them, for other programs."""

import numpy as np
from scipy import ndimage, special

from ..image.morphology import erode_mask, resize_volume
from ..tissues import CSF, WM
from .base import BaseResult
from .lesion_table import find_solid_gm, iter_neighbours
from .measures import LesionMap
from .measures.lesions import NO_LESION

MIN_WM_FRACTION = 0.9  # Of normal WM.
CELL_MM = 3.0  # Of the grid on which WM is averaged.
# Each Gaussian's sigma in mm, and its weight. A wider one counts only far from any normal WM.
KERNELS = {4.0: 1.0, 16.0: 1e-2, 64.0: 1e-5}
CORRELATION_BOUNDS = 0.01, 0.9  # Of the noise in adjacent voxels.
SEED = 0


def can_fill_lesions(result: BaseResult) -> bool:
    has_scan = result.inputs is not None or result.correction is not None
    return has_scan and "t1" in result.channels and result.get_measure(LesionMap) is not None


def fill_lesions(result: BaseResult) -> np.ndarray:
    """Only for a result that `can_fill_lesions`."""
    lesion_map, tissues = result.get_measure(LesionMap), result.tissue_maps
    assert lesion_map is not None and tissues is not None
    filled, packing = np.array(_get_t1(result), np.float32), result.maps.packing
    image = packing.crop_and_reorient(filled)  # A view.
    spacing = result.grid.spacing[list(packing.axes)]
    lesions = result.maps.to_box(lesion_map.find_voxels(result))
    is_near = np.zeros_like(lesions)
    for indices in iter_neighbours(np.argwhere(lesions), lesions.shape, spacing):
        is_near.put(indices, True)
    # The rim has partial volume with the lesion. Beside CSF or GM it stays, and so do their edges.
    is_white = result.maps.to_box(tissues.labels != CSF + 1) & ~find_solid_gm(result)
    target = lesions | (is_near & erode_mask(is_white, 1))
    is_normal = (tissues.fractions[WM] > MIN_WM_FRACTION) & (lesion_map.thresholds == NO_LESION)
    is_normal = result.maps.to_box(is_normal) & ~is_near & np.isfinite(image)
    if target.any() and is_normal.any():
        means = _average_locally(image, is_normal, spacing)
        noise = _simulate_noise(np.where(is_normal, image - means, np.nan))
        image[target] = means[target] + noise[target]
    return filled


def fill_brain(result: BaseResult) -> np.ndarray:
    """The copy to save. Like the corrected scan, it is 0 outside the brain, and so has no face."""
    return np.where(result.brain, np.nan_to_num(fill_lesions(result), posinf=0, neginf=0), 0)


def _get_t1(result: BaseResult) -> np.ndarray | None:
    """With its bias: the original if it is open, or else the saved copy of its brain."""
    inputs = result.inputs
    if inputs is None or (inputs.is_masked and result.correction is not None):
        return result.restore_bias("t1")
    return inputs.channels["t1"]


def _average_locally(image: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The normalized convolution of the voxels in `mask`. It follows the bias field."""
    shape = np.ceil(spacing * image.shape / CELL_MM).astype(int)

    def smooth_volume(volume: np.ndarray) -> np.ndarray:
        cells = resize_volume(volume.astype(np.float32), shape)
        blurred = (w * ndimage.gaussian_filter(cells, mm / CELL_MM) for mm, w in KERNELS.items())
        return np.asarray(sum(blurred))

    return resize_volume(smooth_volume(np.where(mask, image, 0)) / smooth_volume(mask), image.shape)


def _simulate_noise(residuals: np.ndarray) -> np.ndarray:
    """Gaussian noise with the spread and autocorrelation of the `residuals` that are not NaN."""
    deviation = _estimate_deviation(residuals)
    if not deviation:
        return np.zeros_like(residuals)
    steps = np.array([_estimate_deviation(np.diff(residuals, axis=axis)) for axis in range(3)])
    correlations = np.clip(1 - (steps / deviation) ** 2 / 2, *CORRELATION_BOUNDS)
    noise = np.random.default_rng(SEED).standard_normal(residuals.shape, np.float32)
    noise = ndimage.gaussian_filter(noise, np.sqrt(-0.25 / np.log(correlations)))
    return np.asarray(noise * (deviation / noise.std()))


def _estimate_deviation(values: np.ndarray) -> float:
    """A robust standard deviation about 0, without the NaNs."""
    known = np.abs(values[~np.isnan(values)])
    return float(np.median(known) / special.ndtri(0.75)) if known.size else 0.0
