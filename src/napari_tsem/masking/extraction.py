"""Brain extraction: fits the whole head under the atlas, and keeps what is inside the skull."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from ..atlas.coverage import Coverage, find_cutting_planes
from ..atlas.icbm152 import load_default_atlas
from ..atlas.registrar import AtlasRegistrar, Registration
from ..atlas.sampling import AtlasSampler, sample_atlas
from ..core.bias import correct_bias
from ..core.lattice import Lattice
from ..core.parameters import Parameters
from ..image.morphology import close_mask, dilate_mask, erode_mask, keep_largest_component
from ..image.packed import unpack_voxels
from ..registration.deformable import CORTEX_INTENSITY
from ..tissues import MAX_BRAIN_ML, MIN_BRAIN_ML, TISSUES
from .connectivity import compute_brain_probability, compute_conductance, estimate_tissue_fraction
from .head_image import SPACING, VOXEL_MM, HeadImage
from .head_model import compute_intracranial_probability, fit_with_atlas_prior

MIN_EXTENT_MM = 70
BRAIN_PROBABILITY, BRAIN_PROBABILITY_SCALE = 0.65, 0.05  # A soft threshold of the random walker's.
MIN_TISSUE_FRACTION = 0.6
INTERIOR_MM = 6  # Deeper in the atlas's brain, even a cavity is inside the skull.
CAVITY_RADIUS_MM = 7
CLOSING_MM = 12  # It spans the sulci and the cisterns.
SKULL_SIGMA_MM = 3
ENVELOPE_PROBABILITY = 0.75  # After smoothing. It keeps the brain inside a mask that is upsampled.
FORAMEN_MAGNUM_MM = -74  # In the atlas. The spinal cord begins below it.


@dataclass(frozen=True)
class ExtractionFailure:
    reason: str  # A clause for an error message.


@dataclass(frozen=True, eq=False)
class HeadFit:
    """Each array is (voxels,)."""

    parameters: Parameters
    values: np.ndarray  # Corrected for bias.
    outline_distances: np.ndarray
    brain: np.ndarray  # The probability of being connected to the brain.
    tissue: np.ndarray  # The fraction that is neither CSF nor bone.

    @classmethod
    def from_atlas(
        cls, head: HeadImage, sampler: AtlasSampler, initial: Parameters | None = None
    ) -> "HeadFit":
        voxels = head.voxels
        parameters = fit_with_atlas_prior(voxels, sampler, initial)
        values = correct_bias(voxels, parameters.field)[0]
        indices = sampler.compute_indices(voxels.lattice)
        distances = sample_atlas(sampler.atlas.outline_distances, indices)[0]
        conductance = compute_conductance(values, head.spread, parameters, voxels.scale)
        probability = compute_brain_probability(voxels.lattice, conductance, distances)
        brain = special.expit((probability - BRAIN_PROBABILITY) / BRAIN_PROBABILITY_SCALE)
        tissue = estimate_tissue_fraction(values, 0, parameters, voxels.scale)
        return cls(parameters, values, distances, brain, tissue)

    def find_cavities(self, lattice: Lattice) -> np.ndarray:
        """A volume: cysts, resections and wide ventricles, within the atlas's outline."""
        is_fluid = (self.tissue < MIN_TISSUE_FRACTION) & (self.outline_distances < 0)
        radius = CAVITY_RADIUS_MM / VOXEL_MM
        return dilate_mask(erode_mask(unpack_voxels(lattice, is_fluid), radius), radius)

    def synthesize_t1(self) -> np.ndarray:
        """The brain alone, with the template's contrast."""
        means = self.parameters.mixture.means[: len(TISSUES), 0]
        order, levels = np.argsort(means), np.array([0, CORTEX_INTENSITY, 1])
        return np.asarray(self.brain * np.interp(self.values, means[order], levels[order]))


def extract_brain(
    image: np.ndarray, signal: np.ndarray, spacing: np.ndarray
) -> np.ndarray | ExtractionFailure:
    """The mask of the brain and its CSF. `signal` excludes a constant background."""
    if (extent_mm := (spacing * image.shape).min()) <= MIN_EXTENT_MM:
        reason = f"the scan spans only about {extent_mm:.0f} mm of the head"
        return ExtractionFailure(f"{reason}, and over {MIN_EXTENT_MM} mm is needed")
    if (head := HeadImage.from_image(image, signal, spacing, load_default_atlas())) is None:
        return ExtractionFailure("it does not match a human head, so the voxel size may be wrong")
    fit = HeadFit.from_atlas(head, head.sampler)
    registration = _register_atlas(head, fit)
    fit = HeadFit.from_atlas(head, registration.sampler, fit.parameters)

    envelope, lattice = _find_envelope(head, fit), head.voxels.lattice
    inside = compute_intracranial_probability(
        head.voxels, registration.sampler, fit.parameters, envelope
    )
    inside = np.maximum(unpack_voxels(lattice, inside), envelope)
    inside = ndimage.gaussian_filter(inside, SKULL_SIGMA_MM / VOXEL_MM, mode="nearest")
    inside = np.maximum(inside, np.float32(ENVELOPE_PROBABILITY) * envelope)
    inside *= unpack_voxels(lattice, head.voxels.complete) * _taper_spinal_cord(
        registration, inside.shape
    )
    volume_ml = np.count_nonzero(inside > 0.5) * VOXEL_MM**3 / 1000
    if not MIN_BRAIN_ML < volume_ml < MAX_BRAIN_ML:
        reason = f"its volume is {volume_ml:.0f} mL, not {MIN_BRAIN_ML} to {MAX_BRAIN_ML} mL"
        return ExtractionFailure(f"{reason}, so the voxel size may be wrong")
    return head.uncrop(inside, image.shape) > 0.5


def _register_atlas(head: HeadImage, fit: HeadFit) -> Registration:
    lattice, atlas = head.voxels.lattice, head.sampler.atlas
    has_signal = unpack_voxels(lattice, head.voxels.complete)
    brain = unpack_voxels(lattice, fit.brain > 0.5) & has_signal
    coverage = Coverage(find_cutting_planes(brain, has_signal, SPACING))
    registrar = AtlasRegistrar(atlas, lattice, np.eye(4), coverage, fit.find_cavities(lattice))
    return registrar.register_coarse(fit.synthesize_t1(), head.sampler.transform.affine)


def _find_envelope(head: HeadImage, fit: HeadFit) -> np.ndarray:
    """The brain's tissue, with its sulci and cavities filled."""
    lattice, is_interior = head.voxels.lattice, fit.outline_distances < -INTERIOR_MM
    brain = unpack_voxels(lattice, (fit.brain * fit.tissue > MIN_TISSUE_FRACTION) | is_interior)
    brain = (brain | fit.find_cavities(lattice)) & unpack_voxels(lattice, head.voxels.complete)
    return close_mask(keep_largest_component(brain), CLOSING_MM / VOXEL_MM)


def _taper_spinal_cord(registration: Registration, shape: tuple[int, ...]) -> np.ndarray:
    """From 1 above the foramen magnum to 0 below it."""
    (a, b, c, d), (i, j, k) = (
        registration.sampler.transform.affine[2],
        np.indices(shape, sparse=True),
    )
    heights = a * i + b * j + c * k + d - FORAMEN_MAGNUM_MM
    return np.asarray((0.5 + heights / (2 * VOXEL_MM)).clip(0, 1))
