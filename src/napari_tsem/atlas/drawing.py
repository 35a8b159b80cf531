"""Draws the ICBM152 2009a template's structures and lobes from `drawing.toml`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline
from skimage.measure import points_in_poly
from skimage.segmentation import watershed

OUTLINES = Path(__file__).with_suffix(".toml")
CEREBRUM = 3
FRONTAL = 1
NORMAL_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
MAX_CSF_RATIO = 0.85  # Of the cortex's T1 value: between the CSF's edge on GM and its edge on WM.
PURE_FRACTION = 0.9  # A voxel with this fraction of a tissue shows that tissue's T1 value.
SULCUS_SEARCH_MM = 3  # How far a lobe's outline may lie from the sulcus that it follows.


def draw_regions(
    t1: np.ndarray, gm: np.ndarray, wm: np.ndarray, affine: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the template's regions, the same on both sides.

    Parameters
    ----------
    t1, gm, wm, affine : ndarray
        As `read_template` returns them.

    Returns
    -------
    structures : ndarray of uint8, shaped like `t1`
        FreeSurfer's left-side numbers, with 3 for the cerebrum's cortex, white matter and sulci,
        8 for the whole cerebellum, and 0 outside the brain and in the basal cisterns.
    lobes : ndarray of uint8, shaped like `t1`
        Where `structures` is 3: 1 frontal, 2 parietal, 3 temporal, 4 occipital, 5 insula and
        6 cingulate.
    """
    outlines = tomllib.loads(OUTLINES.read_text(encoding="utf-8"))
    midline = len(t1) // 2
    x, y, z = (affine[axis, 3] + np.arange(size) for axis, size in enumerate(t1.shape))
    axes = [x[midline:], y, z]
    right = t1[midline:]

    gray, white = np.median(t1[gm > PURE_FRACTION]), np.median(t1[wm > PURE_FRACTION])
    csf = right < MAX_CSF_RATIO * gray
    keep_masks = {"fluid": csf, "tissue": ~csf, None: True}
    structures = np.full(right.shape, CEREBRUM, np.uint8)
    for shape in outlines["structures"].values():
        structures[_rasterize_shape(shape, axes) & keep_masks[shape.get("keep")]] = shape["label"]
    structures[right == 0] = 0
    structures = _remove_islands(structures)

    lobes = np.full(right.shape, FRONTAL, np.uint8)
    for shape in outlines["lobes"].values():
        lobes[_rasterize_shape(shape, axes)] = shape["label"]
    # White matter is clipped, so that a border stays where it was drawn there.
    lobes = _snap_to_sulci(lobes, np.minimum(right, (gray + white) / 2))
    lobes[structures != CEREBRUM] = 0
    return mirror_half(structures), mirror_half(lobes)


def _rasterize_shape(shape: Mapping[str, Any], axes: list[np.ndarray]) -> np.ndarray:
    """The voxels inside a stack of outlines, by interpolating their signed distances."""
    normal_axis = NORMAL_AXES[shape["plane"]]
    outlines = {
        int(key): np.array([corner.split(",") for corner in corners.split()], float)
        for key, corners in shape.items()
        if key.lstrip("-").isdigit()
    }
    positions = sorted(outlines)
    corners = np.concatenate(list(outlines.values()))
    limits = list(zip(corners.min(axis=0), corners.max(axis=0), strict=True))
    limits.insert(normal_axis, (positions[0], positions[-1]))
    box = [(low <= mm) & (mm <= high) for mm, (low, high) in zip(axes, limits, strict=True)]
    spans = [mm[within] for mm, within in zip(axes, box, strict=True)]
    slices = spans.pop(normal_axis)
    points = np.stack(np.meshgrid(*spans, indexing="ij"), axis=-1)
    distances = np.stack(
        [_compute_signed_distance(points, outlines[position]) for position in positions],
        axis=normal_axis,
    )
    filled = np.zeros([len(mm) for mm in axes], bool)
    filled[np.ix_(*box)] = (
        make_interp_spline(positions, distances, k=1, axis=normal_axis)(slices) >= 0
    )
    return filled


def _compute_signed_distance(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Each point's distance from a polygon's edge: positive inside, negative outside."""
    flat = points.reshape(-1, 2)
    edges = np.roll(corners, -1, axis=0) - corners
    offsets = flat[:, None] - corners
    along = np.clip((offsets * edges).sum(axis=-1) / (edges**2).sum(axis=-1), 0, 1)
    distance = np.linalg.norm(offsets - along[..., None] * edges, axis=-1).min(axis=1)
    return np.where(points_in_poly(flat, corners), distance, -distance).reshape(points.shape[:-1])


def _remove_islands(structures: np.ndarray) -> np.ndarray:
    """Assign each island of "cerebrum" that the shapes cut off to the nearest structure."""
    components, _ = ndimage.label(structures == CEREBRUM)
    islands = (components > 0) & (components != np.bincount(components[components > 0]).argmax())
    nearest = ndimage.distance_transform_edt(islands, return_distances=False, return_indices=True)
    return structures[tuple(nearest)]


def _snap_to_sulci(lobes: np.ndarray, t1: np.ndarray) -> np.ndarray:
    """Regrow the lobes across their borders, brightest voxels first, so they meet in the CSF."""
    width = 2 * SULCUS_SEARCH_MM + 1
    border = ndimage.maximum_filter(lobes, width) != ndimage.minimum_filter(lobes, width)
    regrown = watershed(-t1, lobes * ~border, mask=ndimage.binary_dilation(border) & (t1 > 0))
    return np.where(regrown > 0, regrown, lobes).astype(np.uint8)


def mirror_half(right: np.ndarray) -> np.ndarray:
    return np.concatenate([right[:0:-1], right])
