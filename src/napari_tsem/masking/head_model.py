"""The mixture that explains a whole head, and its spatial priors."""

from dataclasses import replace

import numpy as np
from scipy import special

from ..atlas.components import PRIOR_EXPONENT, Border, Component, ComponentTable, to_costs
from ..atlas.sampling import AtlasSampler, sample_atlas
from ..core import bias
from ..core.em import compute_posteriors, run_em
from ..core.gaussians import MIN_VARIANCE
from ..core.intensity import TiedShapeGaussians
from ..core.mixture import Mixture
from ..core.model import Model, Outliers
from ..core.parameters import Parameters
from ..core.spatial import AdaptivePotts
from ..core.sweep import INFINITE_COST
from ..core.voxels import Voxels
from ..image.geodesic import compute_geodesic_distance
from ..tissues import CSF, GM, WM

EXTRACRANIAL = BONE = 3  # A class, and its main Gaussian.
COMPONENTS = ComponentTable(
    rows=(
        Component("csf", CSF, is_uneven=True),
        Component("gm", GM, is_uneven=True),
        Component("wm", WM),
        Component("bone", EXTRACRANIAL, is_uneven=True),  # With air.
        Component("muscle", EXTRACRANIAL, is_broad=True),  # With dura and vessels.
        Component("fat", EXTRACRANIAL, is_broad=True),  # With marrow.
    ),
    borders=(Border("csf", "gm"), Border("gm", "wm")),
)
# CSF and bone are thin, and would drift toward their neighbours. So their means are quantiles.
MODEL = Model(
    TiedShapeGaussians(),
    AdaptivePotts(),
    Outliers(),
    bias.PolynomialField(),
    momentum=0.5,
    frozen_means=(CSF, BONE),
)
EXTRACRANIAL_WEIGHTS = 0.5, 0.35, 0.15  # Of bone, muscle and fat.
EXTRACRANIAL_QUANTILES = 0.1, 0.55, 0.95  # Their initial means, among the voxels outside the brain.
CSF_QUANTILE = 0.01  # Of the brain's interior, from the end at which CSF lies.
BROAD_VARIANCE = 0.1  # The initial one, relative to the image's.
SAMPLE_VOXELS, ITERATIONS, TOLERANCE = 40_000, 12, 3e-3
PRIOR_FLOOR = 0.03
OUTLINE_MM = 1.0  # The brain's prior is a half this far outside the atlas's, and falls this fast.
# Logistic functions of the distance from the brain's envelope: their midpoints and their scales.
TISSUE_MM, CSF_MM, SKULL_MM = (0, 0.7), (2, 1.2), (0, 0.4)
TISSUE_FLOOR = 0.15
BONE_QUANTILE, BONE_SEARCH_MM = 0.3, 8  # Of the voxels within this distance of the envelope.


def fit_with_atlas_prior(
    voxels: Voxels, sampler: AtlasSampler, initial: Parameters | None
) -> Parameters:
    sample, atlas = voxels.sample(SAMPLE_VOXELS), sampler.atlas
    indices = sampler.compute_indices(sample.lattice)
    frequencies = sample_atlas(atlas.tissue_frequencies, indices) / np.float32(255)
    inside = _decay(sample_atlas(atlas.outline_distances, indices)[0], OUTLINE_MM, OUTLINE_MM)
    sample = _add_prior(sample, (frequencies + PRIOR_FLOOR) * inside, 1 - inside)
    assert sample.costs is not None
    is_interior = (sample.costs[BONE] == INFINITE_COST) & sample.complete
    values = (bias.correct_bias(sample, initial.field) if initial else sample.values)[0]
    outside = np.quantile(values[inside < 0.5], EXTRACRANIAL_QUANTILES)
    parameters = initial or _initialize(values[is_interior], frequencies[:, is_interior], outside)
    mixture = parameters.mixture
    is_csf_dark = mixture.means[CSF, 0] < mixture.means[WM, 0]
    csf = np.quantile(values[is_interior], CSF_QUANTILE if is_csf_dark else 1 - CSF_QUANTILE)
    mixture = mixture.with_mean(CSF, csf).with_mean(BONE, outside[0])
    parameters = replace(parameters, mixture=mixture)
    return run_em(sample, MODEL, parameters, TOLERANCE, ITERATIONS).parameters


def compute_intracranial_probability(
    voxels: Voxels, sampler: AtlasSampler, parameters: Parameters, envelope: np.ndarray
) -> np.ndarray:
    """(voxels,), by a fit whose prior has CSF and then bone round the volume `envelope`."""
    lattice = voxels.lattice
    initial = np.where(envelope[lattice.mask], 0, np.inf)
    distances = compute_geodesic_distance(lattice, initial, np.ones_like(initial))
    distances -= float(lattice.spacing.mean()) / 2  # From the envelope's surface.
    frequencies = sample_atlas(sampler.atlas.tissue_frequencies, sampler.compute_indices(lattice))
    prior = (frequencies / np.float32(255) + TISSUE_FLOOR) * _decay(distances, *TISSUE_MM)
    prior[CSF] = _decay(distances, *CSF_MM)
    voxels = _add_prior(voxels, prior, (1 - prior[CSF]) * (1 - _decay(distances, *SKULL_MM)))

    # Where CSF is nulled, bone may be no darker. Then the prior alone divides them.
    values, mixture = bias.correct_bias(voxels, parameters.field), parameters.mixture
    bone = np.quantile(values[0, (distances > 0) & (distances < BONE_SEARCH_MM)], BONE_QUANTILE)
    mixture = mixture.with_mean(BONE, min(bone, mixture.means[CSF, 0]))
    covariances = mixture.covariances.copy()
    covariances[[CSF, BONE]] = covariances[WM]
    parameters = replace(parameters, mixture=replace(mixture, covariances=covariances))
    sample, model = voxels.sample(SAMPLE_VOXELS), replace(MODEL, bias=None)
    parameters = run_em(sample, model, parameters, TOLERANCE, ITERATIONS).parameters
    posterior = compute_posteriors(voxels, values, values[:0], model, parameters).maps
    context = lattice.average_neighbours(posterior)
    return np.asarray(1 - compute_posteriors(voxels, values, context, model, parameters).maps[-1])


def _decay(distances: np.ndarray, midpoint: float, scale: float) -> np.ndarray:
    return np.asarray(special.expit((midpoint - distances) / scale))


def _add_prior(voxels: Voxels, tissues: np.ndarray, extracranial: np.ndarray) -> Voxels:
    """tissues (3, voxels) and extracranial (voxels,) are unnormalized probabilities."""
    prior = np.vstack([tissues, np.outer(np.array(EXTRACRANIAL_WEIGHTS, np.float32), extracranial)])
    return replace(voxels, costs=to_costs(prior / prior.max(axis=0)))


def _initialize(values: np.ndarray, frequencies: np.ndarray, outside: np.ndarray) -> Parameters:
    """The tissues' means come from the atlas, so any contrast will do."""
    weights = frequencies**PRIOR_EXPONENT
    # Wide ventricles lie where the atlas has WM, and would reverse the order of GM and WM.
    csf = np.quantile(values, 0.5, weights=weights[CSF], method="inverted_cdf")
    weights[[GM, WM]] *= np.abs(values - np.median(values)) <= np.abs(values - csf)
    means = (weights * values).sum(axis=1) / weights.sum(axis=1)
    variance = np.average((values - means[WM]) ** 2, weights=weights[WM]) / 2
    layout = COMPONENTS.layout
    covariances = np.full((len(COMPONENTS.rows), 1, 1), variance + MIN_VARIANCE)
    covariances[list(layout.broad)] += BROAD_VARIANCE
    means = np.append(means, outside)[:, None].astype(float)
    unmixed, proportions = replace(layout, pairs=(), prior_rows=()), np.ones(len(means))
    mixture = Mixture(unmixed, means, covariances, proportions, covariances)
    mixture = mixture.with_pairs(layout.pairs, layout.prior_rows)
    return Parameters(mixture, bias.create_zero_coefficients(1), is_separated=True)
