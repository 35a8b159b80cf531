"""A synthetic head: the template's brain, warped and sharpened, inside a skull.

Surfaces are represented as signed distances in mm, positive inside.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..atlas import aseg, drawing
from ..atlas.cache import list_cache_sources, load_or_build
from ..atlas.template import read_template
from ..image.morphology import close_mask

Points = tuple[np.ndarray, np.ndarray, np.ndarray]  # x, y and z in mm, which broadcast together
Ellipsoid = tuple[tuple[float, ...], tuple[float, ...]]  # Centre and radii, in the template's mm.

SCALE = 0.93  # Of the template in each direction, as that is larger than most heads.
WARP_MM, WARP_WAVELENGTH_MM = 2.0, 150.0
UNSHARP_MM, UNSHARP_GAIN = 1.5, 1.5  # Averaging 152 brains blurred the sulci. This restores them.
EDGE_GRADIENT = 0.3  # Of a sharpened tissue map, approximately, per mm across an edge.
DISTANCE_UNIT_MM = 0.1
CSF_THRESHOLD = 0.3  # The CSF fraction in the sharpened maps at which the cortex ends.

HULL_VOXEL_MM, HULL_MARGIN_MM, HULL_RADIUS_MM = 3, 30, 24
SUBARACHNOID_MM, SKULL_MM, SCALP_MM = 1.0, 6.0, 7.0
FAT_MM = (2.0, 6.0)  # Its depth below the skin.
FACE, NECK = ((0, 36, -62), (56, 48, 62)), ((0, -34, -95), (56, 62, 80))
EYE = ((33, 60, -44), (12, 12, 12))  # Like FACE and NECK, it is mirrored about the midline.
ORBITAL_FAT_MM, BLEND_MM = 3.0, 16.0
LESIONS = (  # In the white matter, where small vessel disease and multiple sclerosis cause them.
    ((-24, -14, 31), (4.5, 8, 5)),
    ((26, -42, 28), (5, 6, 5)),
    ((22, 30, 14), (4, 5, 5)),
    ((-34, -58, 12), (3.5, 5, 4.5)),
    ((25, 2, 35), (3, 4, 4)),
)
NUCLEI = (aseg.THALAMUS, aseg.PUTAMEN, aseg.PALLIDUM)  # Myelin makes them paler than the cortex.
OTHER_GM = (aseg.CAUDATE, aseg.ACCUMBENS, aseg.HIPPOCAMPUS, aseg.AMYGDALA)
PURE_WM = (aseg.BRAIN_STEM, aseg.VENTRAL_DC)
VENTRICLES = aseg.LATERAL_VENTRICLE, aseg.TEMPORAL_HORN, aseg.THIRD_VENTRICLE, aseg.FOURTH_VENTRICLE


@dataclass(frozen=True)
class _Model:
    csf: np.ndarray  # Signed distances in units of `DISTANCE_UNIT_MM`, on the template's grid.
    wm: np.ndarray
    structures: np.ndarray
    origin: np.ndarray  # The first voxel's position in mm.
    cavity: np.ndarray  # The signed distance to the inner skull, on a coarser and larger grid.


def compute_fractions(points: Points, spacing_mm: float) -> dict[str, np.ndarray]:
    """The volume fraction of each material in voxels `spacing_mm` wide, centred at `points`."""

    def to_fraction(distance: np.ndarray) -> np.ndarray:
        return np.clip(distance / np.float32(spacing_mm) + 0.5, 0, 1)

    model, position = _load_model(), _warp_to_template(points)
    index = position - model.origin
    cavity = _interpolate(model.cavity, (index + HULL_MARGIN_MM) / HULL_VOXEL_MM)
    inside, skull = to_fraction(cavity), to_fraction(cavity + SKULL_MM)
    tissue = np.minimum(to_fraction(-DISTANCE_UNIT_MM * _interpolate(model.csf, index)), inside)
    wm = np.minimum(to_fraction(DISTANCE_UNIT_MM * _interpolate(model.wm, index)), tissue)
    nuclei = (tissue - wm) * np.isin(_interpolate(model.structures, index, order=0), NUCLEI)
    lesion = wm * to_fraction(_measure_distance(position, *LESIONS))

    position[0] = np.abs(position[0])
    skin = _blend_union(cavity + SKULL_MM + SCALP_MM, _measure_distance(position, FACE, NECK))
    eye = _measure_distance(position, EYE)
    soft_tissue, eyes = np.maximum(to_fraction(skin) - skull, 0), to_fraction(eye)
    subcutaneous = np.minimum(skin - FAT_MM[0], FAT_MM[1] - skin)
    fat = to_fraction(np.maximum(subcutaneous, eye + ORBITAL_FAT_MM))
    return {
        "csf": inside - tissue,
        "cortex": tissue - wm - nuclei,
        "nuclei": nuclei,
        "wm": wm - lesion,
        "lesion": lesion,
        "bone": skull - inside,
        "fat": soft_tissue * (fat - eyes),
        "muscle": soft_tissue * (1 - fat),
        "eye": soft_tissue * eyes,
    }


def label_regions(points: Points, labels: np.ndarray) -> np.ndarray:
    """FreeSurfer's aseg codes at `points`, whose `labels` are 1 CSF, 2 GM and 3 WM."""
    codes = np.zeros((4, 256), np.uint8)  # By label and structure.
    codes[1:] = [[aseg.OUTER_CSF], [aseg.CORTEX], [aseg.CEREBRAL_WM]]
    codes[2:, aseg.CEREBELLAR_CORTEX] = aseg.CEREBELLAR_CORTEX, aseg.CEREBELLAR_WM
    codes[1, VENTRICLES] = VENTRICLES
    codes[2, NUCLEI + OTHER_GM] = NUCLEI + OTHER_GM
    codes[2:, PURE_WM] = PURE_WM
    model, position = _load_model(), _warp_to_template(points)
    left = codes[labels, _interpolate(model.structures, position - model.origin, order=0)]
    return np.where(position[0] > 0, aseg.LABELS.right_codes[left], left)


@cache
def _load_model() -> _Model:
    return _Model(**load_or_build([Path(__file__), *list_cache_sources()], _build_model))


def _build_model() -> dict[str, np.ndarray]:
    t1, gm, wm, affine = read_template()
    structures, _ = drawing.draw_regions(t1, gm, wm, affine)
    csf = _sharpen_map(np.where(t1 > 0, 1 - gm - wm, 1)) - CSF_THRESHOLD
    wm = _sharpen_map(wm) - 0.5
    csf[t1 == 0] = csf[np.isin(structures, VENTRICLES)] = 0.5
    wm[np.isin(structures, NUCLEI + OTHER_GM)] = -0.5
    wm[np.isin(structures, PURE_WM)] = 0.5

    brain = np.pad(t1 > 0, HULL_MARGIN_MM)[::HULL_VOXEL_MM, ::HULL_VOXEL_MM, ::HULL_VOXEL_MM]
    hull = close_mask(brain, HULL_RADIUS_MM / HULL_VOXEL_MM)
    depth = ndimage.distance_transform_edt(hull) - ndimage.distance_transform_edt(~hull)
    cavity = ndimage.gaussian_filter(depth, 1, output=np.float32) * HULL_VOXEL_MM + SUBARACHNOID_MM
    origin = affine[:3, 3].astype(np.float32).reshape(3, 1, 1, 1)
    csf, wm = (np.rint(x / EDGE_GRADIENT / DISTANCE_UNIT_MM).astype(np.int8) for x in (csf, wm))
    return vars(_Model(csf, wm, structures, origin, cavity))


def _sharpen_map(image: np.ndarray) -> np.ndarray:
    return image + UNSHARP_GAIN * (image - ndimage.gaussian_filter(image, UNSHARP_MM, truncate=2))


def _warp_to_template(points: Points) -> np.ndarray:
    """(3, ...): each coordinate is displaced by sinusoids of the other two, to break symmetry."""
    x, y, z = (mm * np.float32(2 * np.pi / WARP_WAVELENGTH_MM) for mm in points)
    waves = np.sin(y + 1) * np.cos(z) / 2, np.sin(x) * np.cos(z + 1), np.sin(x + 2) * np.cos(y)
    return np.stack([mm / SCALE + WARP_MM * wave for mm, wave in zip(points, waves, strict=True)])


def _interpolate(volume: np.ndarray, index: np.ndarray, order: int = 1) -> np.ndarray:
    dtype = np.float32 if order else None
    return ndimage.map_coordinates(volume, index, dtype, order, mode="nearest")


def _measure_distance(position: np.ndarray, *ellipsoids: Ellipsoid) -> np.ndarray:
    """To their union: exact along each one's shortest axis, and slightly low along the others."""
    distances = []
    for centre, radii in ellipsoids:
        squares = (((mm - c) / r) ** 2 for mm, c, r in zip(position, centre, radii, strict=True))
        distances.append((1 - np.sqrt(sum(squares))) * min(radii))
    return np.maximum.reduce(distances)


def _blend_union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smooth maximum of two signed distances."""
    overlap = np.maximum(BLEND_MM - np.abs(first - second), 0)
    return np.maximum(first, second) + overlap**2 / (4 * BLEND_MM)
