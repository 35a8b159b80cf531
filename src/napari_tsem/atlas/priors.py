"""From the template and its drawn regions to the tables that a fit looks up.

The template is symmetric, so the tables hold one half, from the midline outward.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..tissues import GM, WM
from . import aseg
from .components import COMPONENTS, MIN_PRIOR, to_costs
from .drawing import CEREBRUM, draw_regions, mirror_half
from .template import read_template

MARGIN_MM = 10
TEMPLATE_BLUR_MM = 0.5, 1.5, 3.5  # For each level of the registration.
POINT_SPACING_MM = 3
CSF_INTENSITY = 0.26  # The T1 value of pure CSF.
VENTRICLES = aseg.LATERAL_VENTRICLE, aseg.TEMPORAL_HORN, aseg.THIRD_VENTRICLE, aseg.FOURTH_VENTRICLE
LIMBIC = aseg.HIPPOCAMPUS, aseg.AMYGDALA
STEM = aseg.BRAIN_STEM, aseg.VENTRAL_DC
NUCLEI = {
    "caudate": (aseg.CAUDATE, aseg.ACCUMBENS),
    "putamen": (aseg.PUTAMEN,),
    "thalamus": (aseg.THALAMUS,),
    "pallidum": (aseg.PALLIDUM,),
}
PURE_FRACTION, SULCUS_FRACTION = 0.9, 0.6  # Averaging has half filled the template's sulci.
MENINGES_MM = 2  # They reach this far inside the brain's outline.
LINING_MM = 3  # So near a ventricle, the template's "GM" is a mix of CSF and WM.

# The registration's error: for the deep structures, the cortex and the ventricles' walls.
DEEP_MM, CORTEX_MM, WALLS_MM = 1.0, 1.5, 2.5
SATURATION = 0.1  # Where the template has this much of a tissue, the image alone decides.
LOW_PRIOR, RARE_PRIOR = 0.03, 0.003
PRIOR_FLOOR = 0.01  # Added to the frequencies of the three main tissues, which may occur anywhere.
LESION_PRIOR, MENINGES_PRIOR = 0.3, 0.3  # Deep in the WM and in the outer CSF.
PERIVENTRICULAR_MM = 6  # So near a ventricle, lesions are common right up to its wall.
SEPTUM_MM = 6  # So near the midline, a ventricle's lining is truly GM.
CAP_DEPTH_MM, CAP_SIGMA_MM = 3, 7  # Of a frontal horn's tip, and of the bright cap round it.
CAP_WEIGHT = 2 / 3  # Of the caps and the septum, relative to the rest of the ventricles' lining.
ARTEFACT_DEPTH_MM, INFLOW_HEIGHT_MM = 4, -54  # Inside the outline; in the template's space.
TRACT_FRACTION = 0.4  # The stem's fibres run among nuclei, so it has little pure WM.


@dataclass(frozen=True)
class Hemisphere:
    t1: np.ndarray
    gm: np.ndarray
    wm: np.ndarray
    structures: np.ndarray
    lobes: np.ndarray
    signed_distance: np.ndarray  # In mm outside the brain's outline; negative inside.
    lining: np.ndarray
    affine: np.ndarray  # Of both sides together.

    @classmethod
    def from_template(cls) -> "Hemisphere":
        t1, gm, wm, affine = read_template()
        whole = t1, gm, wm, *draw_regions(t1, gm, wm, affine)
        box = ndimage.find_objects((t1 > 0).astype(np.uint8))[0]
        midline = int(-affine[0, 3]) - box[0].start + MARGIN_MM
        t1, gm, wm, structures, lobes = (np.pad(v[box], MARGIN_MM)[midline:] for v in whole)
        lining = _compute_distance(np.isin(structures, VENTRICLES)) <= LINING_MM
        # The collateral sulcus brings true cortex this near the temporal horn.
        near_limbic = _compute_distance(np.isin(structures, LIMBIC)) < LINING_MM
        lining &= ~(near_limbic & ndimage.binary_dilation(_find_cortex(gm, structures)))
        affine = affine.copy()
        affine[:3, 3] += [side.start - MARGIN_MM for side in box]
        affine[0, 3] = 1 - len(t1)
        return cls(
            t1,
            gm,
            wm,
            structures,
            lobes,
            _compute_distance(t1 > 0) - _compute_distance(t1 == 0),
            lining,
            affine,
        )

    def select_structures(self, *numbers: int) -> np.ndarray:
        return np.isin(self.structures, numbers)


def build_atlas_arrays(half: Hemisphere) -> dict[str, np.ndarray]:
    """The arrays of an `Atlas`."""
    white = np.median(half.t1[half.wm > PURE_FRACTION])
    synthetic_t1 = ((half.t1 - CSF_INTENSITY) / (white - CSF_INTENSITY)).clip(0, 1)
    pyramid = (
        mirror_half(_blur_volume(synthetic_t1, mm))[:: 2**n, :: 2**n, :: 2**n].copy()
        for n, mm in enumerate(TEMPLATE_BLUR_MM)
    )
    fractions, parcels = _compute_fractions(half), _assign_parcels(half)
    frequencies = _compute_frequencies(half, fractions)
    return {
        **dict(zip(("t1_fine", "t1_medium", "t1_coarse"), pyramid, strict=True)),
        "affine": half.affine,
        "frequency_costs": _stack_costs(frequencies),
        "prior_costs": _stack_costs(frequencies | _compute_clipped_prior(half, fractions)),
        "parcels": parcels,
        "wm_probability": _to_lookup(_compute_wm_probability(half, fractions)),
        "hyperintensity_probability": _to_lookup(_compute_hyperintensity(half, frequencies)),
        "brain_points": _sample_brain_points(half, parcels),
    }


def _find_cortex(gm: np.ndarray, structures: np.ndarray) -> np.ndarray:
    """The GM that is as thick as cortex. A thinner rim round a structure is partial volume."""
    return ndimage.binary_opening((gm > 0.5) & (structures == CEREBRUM))


def _compute_fractions(half: Hemisphere) -> dict[str, np.ndarray]:
    """The template's own maps call much of the nuclei WM, so the drawn regions overrule them."""
    cerebrum, cerebellum = (
        half.select_structures(CEREBRUM),
        half.select_structures(aseg.CEREBELLAR_CORTEX),
    )
    fractions = {row: half.select_structures(*numbers) for row, numbers in NUCLEI.items()} | {
        "limbic": half.select_structures(*LIMBIC),
        "cortex": half.gm * (cerebrum & ~half.lining),
        "wm": (half.wm + half.gm * half.lining) * cerebrum,
        "cerebellar_cortex": half.gm * cerebellum,
        "cerebellar_wm": half.wm * cerebellum,
        "stem": half.select_structures(*STEM),
    }
    return fractions | {"csf": (1 - np.sum(list(fractions.values()), axis=0)).clip(0)}


def _compute_frequencies(
    half: Hemisphere, fractions: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    frequencies = {row: _blur_volume(fraction, DEEP_MM) for row, fraction in fractions.items()}
    for row in ("csf", "cortex", "wm"):
        frequencies[row] += PRIOR_FLOOR
    deep = _blur_volume(fractions["wm"], 2 * DEEP_MM)
    periventricular = (
        _compute_distance(half.select_structures(aseg.LATERAL_VENTRICLE)) < PERIVENTRICULAR_MM
    )
    periventricular = periventricular & (
        _compute_distance(half.select_structures(*LIMBIC)) > PERIVENTRICULAR_MM
    )
    return frequencies | {
        "lesion": LESION_PRIOR
        * np.maximum(deep**4 * (deep > 0.5), np.minimum(2 * deep, 1) * periventricular),
        "meninges": MENINGES_PRIOR
        * frequencies["csf"]
        * _blur_volume(half.signed_distance > -MENINGES_MM, CORTEX_MM),
        "ventricle_wall": _blur_volume(half.select_structures(*VENTRICLES), WALLS_MM) / SATURATION,
    }


def _compute_clipped_prior(
    half: Hemisphere, fractions: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The rows that replace the frequencies. CSF may be anywhere, so any cavity is measured."""

    def clip_prior(row: str, minimum: float) -> np.ndarray:
        return (_blur_volume(fractions[row], CORTEX_MM) / SATURATION).clip(minimum, 1)

    stem = _blur_volume(fractions["stem"], DEEP_MM)
    nuclei = _blur_volume(np.sum([fractions[row] for row in NUCLEI], axis=0), DEEP_MM)
    free = (1 - nuclei - stem).clip(0)
    inside = np.exp(-((half.signed_distance.clip(0) / CORTEX_MM) ** 2) / 2).clip(PRIOR_FLOOR)
    # What looks like WM at the brain's very outline is fat, or on T2 and PD dura and bone.
    covered = _blur_volume(half.signed_distance < -CORTEX_MM, CORTEX_MM).clip(RARE_PRIOR)
    nearest = _fill_from_nearest(half.structures, half.structures > 0)
    hindbrain = _blur_volume(nearest == aseg.CEREBELLAR_CORTEX, DEEP_MM)
    forebrain, hindbrain = inside * (1 - hindbrain), inside * hindbrain
    # Ageing WM darkens toward GM, so where WM is the commoner tissue, cortex needs more evidence.
    gm, wm = (_blur_volume(fractions[row], CORTEX_MM) for row in ("cortex", "wm"))
    cortex = clip_prior("cortex", RARE_PRIOR)
    cortex = np.minimum(cortex, (2 * gm / (gm + wm + MIN_PRIOR)).clip(RARE_PRIOR))
    return {
        "csf": np.ones_like(free),
        "cortex": forebrain * (free * cortex + LOW_PRIOR * stem),
        "wm": forebrain * free * covered,
        # Unlike the nuclei it excludes no WM, so the thin sheet between it and the cortex is found.
        "limbic": (_blur_volume(fractions["limbic"], DEEP_MM) / SATURATION).clip(0, 1),
        "cerebellar_cortex": hindbrain * clip_prior("cerebellar_cortex", LOW_PRIOR),
        "cerebellar_wm": hindbrain * clip_prior("cerebellar_wm", LOW_PRIOR),
    }


def _compute_wm_probability(half: Hemisphere, fractions: dict[str, np.ndarray]) -> np.ndarray:
    """Where lesions are looked for.

    The septum, the hypothalamus and the stem's central grey may be labelled WM, but are bright on
    a healthy FLAIR.
    """
    cerebral = fractions["wm"].copy()
    cerebral[:SEPTUM_MM] = (half.wm * half.select_structures(CEREBRUM))[:SEPTUM_MM]
    tracts = fractions["stem"] & (half.wm > TRACT_FRACTION)
    return _blur_volume(cerebral + fractions["cerebellar_wm"] + tracts, DEEP_MM)


def _compute_hyperintensity(half: Hemisphere, frequencies: dict[str, np.ndarray]) -> np.ndarray:
    """From 0 to 1: where a healthy FLAIR may be bright.

    So are the ventricles' lining, the septum, the frontal horns' caps, and fat and flowing CSF at
    the brain's outline and round the lower medulla.
    """
    lining, tip = frequencies["ventricle_wall"].clip(0, 1), np.zeros(half.t1.shape, bool)
    ventricle = half.select_structures(aseg.LATERAL_VENTRICLE)
    front = np.s_[:, np.nonzero(ventricle)[1].max() - CAP_DEPTH_MM :]
    tip[front] = ventricle[front]
    caps = np.exp(-((_compute_distance(tip) / CAP_SIGMA_MM) ** 2))
    caps[:SEPTUM_MM] = lining[:SEPTUM_MM]
    inner = (lining + frequencies["csf"].clip(0, 1) + CAP_WEIGHT * caps) / (2 + CAP_WEIGHT)
    heights = half.affine[2, 3] + np.arange(half.t1.shape[2])
    is_outer = (half.signed_distance > -ARTEFACT_DEPTH_MM) | (heights < INFLOW_HEIGHT_MM)
    return np.maximum(inner, _blur_volume(is_outer, CORTEX_MM))


def _to_lookup(probability: np.ndarray) -> np.ndarray:
    return np.rint(255 * probability).astype(np.uint8)[..., None]


def _stack_costs(priors: dict[str, np.ndarray]) -> np.ndarray:
    stacked = np.stack([priors[row.name] for row in COMPONENTS.rows], axis=-1, dtype=np.float32)
    return to_costs(stacked)


def _assign_parcels(half: Hemisphere) -> np.ndarray:
    """A voxel takes the nearest parcel that can hold its tissue."""
    structures, ventricles = half.structures, half.select_structures(*VENTRICLES)
    cerebrum, lobes = (
        half.select_structures(CEREBRUM),
        _fill_from_nearest(half.lobes, half.lobes > 0),
    )
    tissue, walls = (structures > 0) & ~ventricles, _compute_distance(ventricles) <= LINING_MM
    folded = (half.gm > 0.5) & half.select_structures(CEREBRUM, aseg.CEREBELLAR_CORTEX)
    sulci = ~walls & ((half.gm + half.wm < SULCUS_FRACTION) | folded) | (structures == 0)
    cortex = _find_cortex(half.gm, structures) & ~half.lining
    spaces = np.where(ventricles, structures, aseg.OUTER_CSF)
    csf = _fill_from_nearest(spaces, ventricles | sulci | cortex)

    grey = _fill_from_nearest(structures, cortex | tissue & ~cerebrum)
    grey = np.where(grey == CEREBRUM, aseg.LOBE_CODES[aseg.CORTEX] + lobes, grey)

    nearest = _fill_from_nearest(structures, tissue)
    white = np.where(np.isin(nearest, STEM), nearest, aseg.LOBE_CODES[aseg.CEREBRAL_WM] + lobes)
    white[nearest == aseg.CEREBELLAR_CORTEX] = aseg.CEREBELLAR_WM
    return np.stack([csf, grey, white], axis=-1).astype(np.uint8)


def _sample_brain_points(half: Hemisphere, parcels: np.ndarray) -> np.ndarray:
    codes = np.where(half.wm > half.gm, parcels[..., WM], parcels[..., GM])
    sparse = mirror_half(codes * (half.gm + half.wm > 0.5))[
        ::POINT_SPACING_MM, ::POINT_SPACING_MM, ::POINT_SPACING_MM
    ]
    return np.column_stack([POINT_SPACING_MM * np.argwhere(sparse), sparse[sparse > 0]])


def _blur_volume(volume: np.ndarray, mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(volume.astype(np.float32), mm, mode="mirror", truncate=3.5)


def _compute_distance(mask: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask).astype(np.float32)


def _fill_from_nearest(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    indices = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return labels[tuple(indices)]
