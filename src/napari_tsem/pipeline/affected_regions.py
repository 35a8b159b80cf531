"""The regions that the warped atlas expects where the tissue is abnormal."""

from dataclasses import replace

import numpy as np

from ..atlas.sampling import AtlasSampler, sample_atlas, sample_parcels
from ..core.lattice import Lattice
from ..result.measures import AbnormalTissue
from .state import FitState


def measure_abnormal_tissue(state: FitState) -> AbnormalTissue | None:
    """None if no mask was given and none was looked for."""
    inputs = state.inputs
    if inputs.abnormal is None or inputs.ignores_abnormal:
        return None
    abnormal = AbnormalTissue.from_mask(inputs.abnormal)
    if not (state.uses_atlas and abnormal.voxels.size):
        return abnormal
    packing = state.problem.packing.with_mask(inputs.abnormal)
    lattice = Lattice(packing.mask, state.problem.voxels.lattice.spacing)
    codes = _find_expected_codes(state.registration.sampler, lattice)
    codes = codes if inputs.grid.is_oriented else state.atlas.labels.left_codes[codes]
    return replace(abnormal, codes=packing.unpack(codes)[tuple(abnormal.voxels)])


def _find_expected_codes(sampler: AtlasSampler, lattice: Lattice) -> np.ndarray:
    """(voxels,): the parcel that goes with the tissue of the most frequent component."""
    atlas, indices = sampler.atlas, sampler.compute_indices(lattice)
    tissues = np.array(atlas.components.layout.class_indices)
    components = sample_atlas(atlas.frequency_costs, indices)[: len(tissues)].argmin(axis=0)
    return np.asarray(np.choose(tissues[components], sample_parcels(atlas, indices)))
