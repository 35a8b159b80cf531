"""What the pipeline needs of an atlas."""

from dataclasses import dataclass

import numpy as np

from .components import ComponentTable
from .labels import LabelTable

BRAIN_LABEL_COUNT = 5  # The first labels of `Atlas.head_points` lie in the brain.


@dataclass(frozen=True, eq=False)
class Atlas:
    """A template that is symmetric about x = 0, with its priors and labels.

    Lookup tables have shape (x, y, z, columns), in 1 mm voxels from the midline outward.
    """

    space: str
    components: ComponentTable
    labels: LabelTable
    affine: np.ndarray  # From the voxels of `t1_fine` to RAS millimetres.
    # Synthetic T1s of both sides, in voxels of 1, 2 and 4 mm.
    t1_fine: np.ndarray
    t1_medium: np.ndarray
    t1_coarse: np.ndarray
    frequency_costs: np.ndarray  # Lookup: each component's cost, from its frequency there.
    prior_costs: np.ndarray  # Lookup: the same, but flat wherever the image should decide.
    parcels: np.ndarray  # Lookup: the code of a CSF, a GM and a WM voxel.
    wm_probability: np.ndarray  # Lookup, from 0 to 255: where lesions are searched for.
    hyperintensity_probability: np.ndarray  # Lookup, from 0 to 255: bright on a healthy FLAIR.
    outline_distances: np.ndarray  # Lookup: mm outside the brain's outline; negative inside.
    tissue_frequencies: np.ndarray  # Lookup, from 0 to 255: of CSF, GM and WM inside the skull.
    head_points: np.ndarray  # (points, 4): RAS millimetres and a label, in and round the brain.
    brain_points: np.ndarray  # (points, 4): a voxel of `t1_fine` and its code, on a sparse grid.
