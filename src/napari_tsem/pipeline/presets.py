"""From settings and scans to the parts of a fit. A method is a preset of the one EM loop."""

from functools import partial

import numpy as np

from ..core.bias import PolynomialField
from ..core.fit import Order, Problem, sort_by_first_channel
from ..core.initialization import AdaptiveTree, EvenlySpaced, Initializer, KMeans, Tree
from ..core.intensity import FreeGaussians, TiedShapeGaussians
from ..core.lattice import Lattice
from ..core.model import Model, Outliers
from ..core.packing import Packing
from ..core.spatial import AdaptivePotts, DiffusedPrior, Diffusion, Potts, SpatialTerm
from ..core.threads import map_parallel
from ..core.voxels import Voxels
from ..errors import InputError
from ..inputs import Inputs
from ..settings import Settings
from ..tissues import TISSUES, get_expected_order

MIN_VOXELS = 8  # Four for each of two classes.
MOMENTUM = 0.7  # A parameter that keeps its direction ends up going about three times as fast.
PLAIN_EM_ITERATIONS = 150  # Enough for plain EM to converge from evenly spaced means.
MAX_UNPENALIZED_COARSENESS = 1.5  # In the reference's voxels.


def build_model(settings: Settings, extra_variance: tuple[float, ...] = ()) -> Model:
    beta = None if settings.smoothing == "auto" else settings.smoothing
    is_dem = settings.method == "dem"
    if settings.as_published:
        published = Diffusion(beta or 1.0) if is_dem else Potts(beta)
        return Model(FreeGaussians(), SpatialTerm() if beta == 0 else published)
    adaptive = DiffusedPrior(beta) if is_dem else AdaptivePotts(beta)
    return Model(
        TiedShapeGaussians(extra_variance=extra_variance),
        SpatialTerm() if beta == 0 else adaptive,
        Outliers(),
        PolynomialField() if settings.bias else None,
        MOMENTUM,
    )


def build_initializer(settings: Settings, reference: str = "") -> Initializer:
    if settings.start == "spread":
        return EvenlySpaced(
            0 if settings.as_published and settings.method == "dem" else PLAIN_EM_ITERATIONS
        )
    if settings.start != "tree":
        return KMeans(settings.seed, plus_plus=settings.start == "kmeans")
    # On real scans, CSF varies so much on the other contrasts that it would take two classes.
    trunk_channels = 1 if reference in ("t1", "t2") else None
    return Tree() if settings.as_published else AdaptiveTree(primary_channels=trunk_channels)


def build_problem(inputs: Inputs, settings: Settings) -> Problem:
    if (count := np.count_nonzero(inputs.mask)) < MIN_VOXELS:
        raise InputError(
            f"The mask is empty or has only a few voxels ({count}). Give a larger one."
        )
    # In the mask's own box, a brain whose pole is excluded would seem truncated.
    packing = Packing.from_mask(inputs.brain, inputs.reference_image)
    packing = packing.with_mask(inputs.mask) if inputs.has_exclusions else packing
    extra_variance: tuple[float, ...] = ()
    if is_tissue_fit(inputs, settings):
        # Thick slices put borders at wrong positions, so they get less weight than a sharper scan.
        spans = (inputs.coarseness.get(name, 1) for name in inputs.channels)
        extra_variance = tuple(max(span - MAX_UNPENALIZED_COARSENESS, 0) ** 2 for span in spans)
    voxels = _build_voxels(inputs, settings, packing)
    model = build_model(settings, extra_variance)
    return Problem(packing, voxels, model, get_label_order(inputs, settings))


def _build_voxels(inputs: Inputs, settings: Settings, packing: Packing) -> Voxels:
    lattice = Lattice(packing.mask, inputs.grid.spacing[list(packing.axes)])
    channels = map_parallel(packing.pack, inputs.channels.values())
    voxels = Voxels.from_channels(lattice, channels)
    has_several = len(inputs.channels) > 1 and inputs.reference == "t1"
    if has_several and inputs.mask_kind.is_brain and not settings.as_published:
        # The brain's edge mixes with bone, which only T1 shows as dark as CSF.
        voxels.observed[1:] &= ~(lattice.find_boundary() & voxels.observed[0])
        for observed, channel in zip(voxels.observed[1:], channels[1:], strict=True):
            observed &= ~(_find_zero_fill(lattice, channel) & voxels.observed[0])
    return voxels


def _find_zero_fill(lattice: Lattice, channel: np.ndarray) -> np.ndarray:
    """(voxels,): where a scan was stripped or padded with zeros, with the interpolated edge."""

    def dilate_voxels(is_set: np.ndarray) -> np.ndarray:
        return is_set | (lattice.average_neighbours(is_set[None].astype(np.float32))[0] > 0)

    is_zero = channel == 0
    return dilate_voxels(dilate_voxels(~dilate_voxels(~is_zero))) if is_zero.any() else is_zero


def get_label_order(inputs: Inputs, settings: Settings) -> Order:
    if is_tissue_fit(inputs, settings):
        return partial(get_expected_order, contrast=inputs.reference)
    return sort_by_first_channel


def is_tissue_fit(inputs: Inputs, settings: Settings) -> bool:
    return inputs.mask_kind.is_brain and settings.classes == len(TISSUES)


def needs_atlas(inputs: Inputs, settings: Settings) -> bool:
    return settings.anatomy and is_tissue_fit(inputs, settings) and not settings.as_published
