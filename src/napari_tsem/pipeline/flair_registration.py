"""Registration of the atlas by a FLAIR's one reliable contrast: CSF against tissue.

GM and WM may be nearly equal on it, and lesions are brighter than both. A map of tissue is the same
whatever their intensities.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import ndimage

from ..atlas.base import Atlas
from ..atlas.coverage import find_cutting_planes
from ..atlas.registrar import AtlasRegistrar
from ..core.bias import correct_bias
from ..image.packed import unpack_voxels
from ..registration.deformable import CORTEX_INTENSITY
from .state import FitState

SAMPLE_STRIDE = 7
CSF_QUANTILE, TISSUE_QUANTILE = 0.02, 0.75  # Of a brain's voxels, even with wide ventricles.
SATURATION = 0.85  # From CSF to the median tissue. WM and the bias field's troughs lie above it.
PYRAMID_SIGMA = 1.5  # In voxels, before each halving.


def is_registered_by_flair(state: FitState) -> bool:
    return state.registrar.atlas is not state.atlas


def build_flair_registrar(state: FitState) -> AtlasRegistrar:
    """`state.registrar` for maps of tissue, within the FLAIR's own field of view."""
    registrar, inputs = state.registrar, state.inputs
    if inputs.reference != "flair":
        lattice, flair = registrar.lattice, get_flair(state)
        brain = unpack_voxels(lattice, np.isfinite(flair))
        if registrar.excluded is not None:
            brain |= registrar.excluded
        planes = find_cutting_planes(brain, brain, lattice.spacing)
        registrar = replace(registrar, coverage=replace(registrar.coverage, planes=planes))
    return replace(registrar, atlas=build_tissue_atlas(state.atlas))


def get_flair(state: FitState, fields: np.ndarray | None = None) -> np.ndarray:
    """(voxels,): the signal above zero, NaN where missing. `fields` has a row for each channel."""
    voxels, channel = state.problem.voxels, list(state.inputs.channels).index("flair")
    values = voxels.values if fields is None else correct_bias(voxels, fields)
    signal = values[channel] - np.float32(voxels.scale.zero[channel])
    return np.where(voxels.observed[channel], signal, np.float32(np.nan))


def estimate_tissue_fraction(flair: np.ndarray) -> np.ndarray:
    """(voxels,): 0 for CSF and where `flair` is NaN, and 1 for GM, WM and lesions."""
    sample = flair[::SAMPLE_STRIDE]
    csf, tissue = np.nanquantile(sample, [CSF_QUANTILE, TISSUE_QUANTILE])
    tissue = np.median(sample[sample >= (csf + tissue) / 2])
    contrast = max(SATURATION * (tissue - csf), np.finfo(np.float32).eps)
    return np.nan_to_num((flair - np.float32(csf)) / np.float32(contrast)).clip(0, 1)


@lru_cache(maxsize=1)
def build_tissue_atlas(atlas: Atlas) -> Atlas:
    """`atlas`, with templates that have the contrast of `estimate_tissue_fraction`."""
    fine = (atlas.t1_fine / np.float32(CORTEX_INTENSITY)).clip(0, 1)
    medium = _downsample_volume(fine)
    return replace(atlas, t1_fine=fine, t1_medium=medium, t1_coarse=_downsample_volume(medium))


def _downsample_volume(volume: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(volume.shape):
        blurred = ndimage.gaussian_filter1d(volume, PYRAMID_SIGMA, axis)
        volume = blurred.take(range(0, side, 2), axis)
    return volume
