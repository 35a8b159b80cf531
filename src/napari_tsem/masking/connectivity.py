"""Separates the brain from the tissue round it, by the random walker algorithm (Grady 2006).

A walk's outcome depends on a connection's whole cross section. So nerves, vessels and gaps in the
skull, through which a flood fill would leak, have little effect.
"""

import math

import numpy as np
from scipy import special
from scipy.sparse.linalg import LinearOperator, cg

from ..core.lattice import Lattice
from ..core.parameters import Parameters
from ..core.voxels import Scale
from ..tissues import GM, TISSUES, WM

ABSORPTION = 0.02  # Per step, at `REGISTRATION_ERROR_MM` from the atlas's outline.
REGISTRATION_ERROR_MM = 9
ITERATIONS = 40
MIN_CONDUCTANCE = 0.01
SPREAD_FACTOR = 1.5  # A voxel's darkest or most CSF-like part lies this many deviations off.
MIN_CSF_CONTRAST = 0.45  # Of the tissue's signal. With less, as on PD, bias could pass for CSF.


def estimate_tissue_fraction(
    values: np.ndarray, deviations: np.ndarray | float, parameters: Parameters, scale: Scale
) -> np.ndarray:
    """The fraction that is neither CSF nor bone, after a shift of `deviations` toward each."""
    (csf, gm, wm), zero = parameters.mixture.means[: len(TISSUES), 0].tolist(), float(scale.zero[0])
    nearest, darkest = min(gm, wm, key=lambda mean: abs(mean - csf)), min(gm, wm)
    contrast = max(abs(csf - nearest), MIN_CSF_CONTRAST * (nearest - zero))
    csf_fraction = ((values - nearest) * math.copysign(1, csf - nearest) + deviations) / contrast
    bone_fraction = (darkest - values + deviations) / (darkest - zero)
    return np.asarray(1 - np.maximum(csf_fraction, bone_fraction).clip(0, 1))


def compute_conductance(
    values: np.ndarray, spread: np.ndarray, parameters: Parameters, scale: Scale
) -> np.ndarray:
    """CSF and bone insulate, even if they are thinner than a voxel. WM conducts best."""
    tissue = estimate_tissue_fraction(values, SPREAD_FACTOR * spread, parameters, scale)
    gm, wm = parameters.mixture.means[[GM, WM], 0].tolist()
    wm_fraction = ((values - gm) / (wm - gm)).clip(0, 1)
    return np.asarray(MIN_CONDUCTANCE + np.square(np.square(tissue)) * (1 + wm_fraction))


def compute_brain_probability(
    lattice: Lattice, conductance: np.ndarray, outline_distances: np.ndarray
) -> np.ndarray:
    """The probability that a walk from each voxel is absorbed inside the atlas's outline.

    Each array is (voxels,). An edge's weight is the product of its voxels' `conductance`.
    """
    errors = np.abs(outline_distances) / np.float32(REGISTRATION_ERROR_MM)
    absorption = np.float32(ABSORPTION) * np.square(np.square(errors.clip(0, 2))) * conductance

    def sum_neighbours(values: np.ndarray) -> np.ndarray:
        return conductance * lattice.average_neighbours((conductance * values)[None])[0]

    diagonal, shape = sum_neighbours(np.ones_like(conductance)) + absorption, (lattice.size,) * 2
    laplacian = LinearOperator(shape, lambda x: diagonal * x - sum_neighbours(x), dtype=np.float32)
    jacobi = LinearOperator(shape, lambda x: x / diagonal, dtype=np.float32)
    initial = special.expit(-3 * outline_distances / np.float32(REGISTRATION_ERROR_MM))
    sources = absorption * (outline_distances < 0)
    return np.asarray(cg(laplacian, sources, initial, maxiter=ITERATIONS, M=jacobi)[0])
