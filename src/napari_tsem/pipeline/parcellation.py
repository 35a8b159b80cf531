"""The stage that assigns the atlas's regions, with their sides and their truncation."""

import numpy as np

from ..atlas.aseg import LIMBIC_STRUCTURES, SOLID_STRUCTURES
from ..atlas.loss import BrainLoss, measure_brain_loss
from ..atlas.sampling import sample_parcels
from ..image.morphology import STRIDE_3
from ..image.packed import unpack_voxels
from ..masking.kind import MaskKind
from ..notices import Notice
from ..result.measures import LesionMap, Parcellation
from ..result.measures.lesions import NO_LESION
from ..tissues import CSF, GM, WM, list_contrast_notices
from .missing_anatomy import list_missing_notices
from .state import FitState
from .structures import diffuse_codes, remove_islands

MAX_ROTATION_DEGREES = 60  # No head lies further from the orientation in its header.
MIN_CSF_BOUNDARY = 0.7  # A mask reaches the skull if this fraction of its boundary is CSF.
MIN_EXTRACRANIAL_RATIO = 0.3  # A whole head has this much other tissue, relative to its brain.
# Tissue lies between these quantiles of the brain, or is brighter by up to this ratio, as fat is.
TISSUE_QUANTILES, FAT_RATIO = (0.05, 0.95), 2

NO_ORIENTATION = Notice(
    "no-orientation",
    "The scan does not tell left from right, so each region's two sides are measured together.",
)
WRONG_AXES = Notice(
    "wrong-axes",
    "The head does not lie as the header says. Left and right follow the header's handedness: "
    "check them before you compare sides.",
)


def parcellate_brain(state: FitState) -> None:
    sampler, table, maps = state.registration.sampler, state.atlas.labels, state.maps
    codes, has_sides = _assign_codes(state), state.inputs.grid.is_oriented
    loss = _measure_loss(state, codes)
    truncated = loss.truncated_codes
    if not has_sides:
        codes, truncated = table.left_codes[codes], np.unique(table.left_codes[truncated])
    for measure in state.measures:
        if isinstance(measure, LesionMap):
            # A possible lesion is wholly WM, so that its two volumes agree at any sensitivity.
            maps.make_pure((measure.thresholds != NO_LESION) & (maps.labels == WM + 1), WM)
    reaches_skull = _is_intracranial_mask(state)
    parcellation = Parcellation(
        table, codes, has_sides, reaches_skull, loss.fraction, tuple(truncated.tolist())
    )
    state.measures.append(parcellation)
    state.has_tissues = True
    state.notices += list_contrast_notices(state.estimate.means, list(state.inputs.channels))
    state.notices += _list_geometry_notices(sampler.transform.affine[:3, :3], has_sides)
    state.notices += list_missing_notices(parcellation, loss.cut_fraction)


def _assign_codes(state: FitState) -> np.ndarray:
    """(3, voxels): each voxel's parcel as CSF, as GM and as WM."""
    table, maps, lattice = state.atlas.labels, state.maps, state.problem.voxels.lattice
    codes = sample_parcels(state.atlas, state.atlas_indices)
    for side in ("left", "right"):  # Apart, each voxel has half as many regions to vote on.
        limbic = table.find_codes(LIMBIC_STRUCTURES, side)
        diffuse_codes(lattice, codes[GM], maps.fractions[GM], limbic, table.numbers)
    remove_islands(lattice, codes, maps.labels, table.find_codes(SOLID_STRUCTURES))
    return codes


def _measure_loss(state: FitState, codes: np.ndarray) -> BrainLoss:
    registration, coverage = state.registration, state.registrar.coverage
    if registration.missing is None and not coverage.is_truncated:
        return BrainLoss(0.0, 0.0, np.zeros(0, int))
    tissue_codes = np.choose(state.maps.labels - 1, [0, codes[GM], codes[WM]])
    image = unpack_voxels(state.problem.voxels.lattice, tissue_codes)
    return measure_brain_loss(registration, coverage, image)


def _list_geometry_notices(to_atlas: np.ndarray, has_sides: bool) -> list[Notice]:
    if not has_sides:
        return [NO_ORIENTATION]
    cosines = np.diagonal(to_atlas) / np.linalg.norm(to_atlas, axis=1)
    return [WRONG_AXES] if cosines[1:].min() < np.cos(np.radians(MAX_ROTATION_DEGREES)) else []


def _is_intracranial_mask(state: FitState) -> bool:
    """A given mask is if it ends in CSF, and the scan has tissue round it."""
    inputs = state.inputs
    if inputs.mask_kind is not MaskKind.GIVEN:
        return inputs.mask_kind is MaskKind.HEAD
    scan, brain = inputs.reference_image[STRIDE_3], inputs.brain[STRIDE_3]
    low, high = np.nanquantile(scan[brain], TISSUE_QUANTILES)
    outside_count = np.count_nonzero(~brain & (scan > low) & (scan < FAT_RATIO * high))
    boundary = state.maps.labels[state.find_outline()]
    ends_in_csf = np.count_nonzero(boundary == CSF + 1) > MIN_CSF_BOUNDARY * len(boundary)
    return bool(ends_in_csf and outside_count > MIN_EXTRACRANIAL_RATIO * np.count_nonzero(brain))
