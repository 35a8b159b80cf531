"""Volumes from the packed voxels of a lattice."""

import numpy as np

from ..core.lattice import Lattice


def unpack_voxels(lattice: Lattice, values: np.ndarray) -> np.ndarray:
    """(voxels,) to the lattice's box, with 0 outside its mask."""
    volume = np.zeros(lattice.mask.shape, values.dtype)
    volume[lattice.mask] = values
    return volume
