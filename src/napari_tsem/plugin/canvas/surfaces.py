"""Surface meshes of a result's classes and regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from napari.utils.colormaps.standardize_color import transform_color
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage

from ...atlas import aseg
from ...atlas.labels import Label
from ...core.packing import find_bounding_box
from ...tissues import Class
from ..layers.display_result import CLASSES, REGIONS, DisplayResult
from ..layers.result_layers import ABNORMAL_COLOR, LESION_COLOR
from ..layers.specs import Spec

_LEFT_CODES = [aseg.LATERAL_VENTRICLE, aseg.THIRD_VENTRICLE, aseg.FOURTH_VENTRICLE, aseg.THALAMUS]
_LEFT_CODES += [aseg.CAUDATE, aseg.PUTAMEN, aseg.PALLIDUM, aseg.ACCUMBENS]
_LEFT_CODES += [aseg.HIPPOCAMPUS, aseg.AMYGDALA, aseg.TEMPORAL_HORN]
_DEEP_CODES = {*_LEFT_CODES, *aseg.LABELS.right_codes[_LEFT_CODES].tolist()}
DEEP_LABELS = [label for label in aseg.LABELS.rows if label.code in _DEEP_CODES]
MAX_SAMPLES, SHELL_SAMPLES = 150_000, 50_000  # Per mask. napari shades finer meshes too slowly.
MAX_SEARCH_VOXELS = 200_000  # For the distance transform that finds a region's deepest voxel.
MIN_SAMPLE_SPACING_MM = 1.2  # Finer samples would show each voxel's corners.
SMOOTHING_SIGMA = 0.6  # In samples. It removes the staircase between them.
VENTRICLE_DEPTH_MM = 22  # Without regions, CSF this far inside the mask counts as ventricle.
DEPTH_SPACING_MM = 2.75  # That depth is measured on a coarser grid, for speed.
SHELL_COLOR, SHELL_OPACITY = "#d8c8b8", 0.25
SLAB_SLICES = 12  # Marching cubes holds the GIL, so it runs on a few slices at a time.
VERTEX_RESOLUTION = 1000  # Steps per voxel. Vertices that round to the same step are merged.
Mesh = tuple[np.ndarray, np.ndarray]  # Vertices and faces.
ColoredMasks = list[tuple[np.ndarray, str]]


@dataclass(frozen=True)
class Structure:
    """A class, or a row of the region table. By default, the ventricles and deep nuclei."""

    class_index: int | None = None
    row: int | None = None


def build_surfaces(display: DisplayResult, structure: Structure) -> tuple[str, list[Spec]]:
    """A title, and layers for the structure and for the cortex around it."""
    abnormal, classes = display.abnormal, display.images[CLASSES]
    # Most of a scan is not brain.
    box = find_bounding_box(classes if abnormal is None else classes | abnormal)
    result, labels = display.result, classes[box]
    affine = display.frame.affine @ from_matvec(np.eye(3), [side.start for side in box])
    if (k := structure.class_index) is not None and k < len(result.classes):
        return result.names[k], _build_layer([(labels == k + 1, result.colors[k])], affine)
    if REGIONS not in display.images:
        title, masks, brain = _estimate_ventricles(labels, result.classes, voxel_sizes(affine))
    else:
        regions = display.images[REGIONS][box]
        brain = (regions > 0) & (regions != aseg.OUTER_CSF)
        if structure.row is not None and structure.row < len(display.region_rows):
            label = list_region_labels(display)[structure.row]
            title, masks = label.name, [(compute_region_mask(display, label)[box], label.color)]
        else:
            title = "ventricles and deep nuclei"
            masks = [(regions == label.number, label.color) for label in DEEP_LABELS]
            masks.append((regions == aseg.LESION, LESION_COLOR))
            masks += [] if abnormal is None else [(abnormal[box] > 0, ABNORMAL_COLOR)]
    shell = _build_layer([(brain, SHELL_COLOR)], affine, SHELL_SAMPLES, SHELL_OPACITY)
    return title, _build_layer(masks, affine) + shell


def list_region_labels(display: DisplayResult) -> list[Label]:
    """One per row of the region table, including the lobes."""
    parcellation = display.result.parcellation
    return parcellation.list_labels(display.result) if parcellation else []


def compute_region_mask(display: DisplayResult, label: Label) -> np.ndarray:
    if label.lobe is None or (parcellation := display.result.parcellation) is None:
        return np.asarray(display.images[REGIONS] == label.number)
    is_inside = parcellation.compute_codes(display.result) == label.code
    return display.frame.to_layer(display.result.unpack(is_inside))


def find_deepest_point(mask: np.ndarray, affine: np.ndarray) -> np.ndarray | None:
    """In world coordinates. A region's centre of mass may lie outside it."""
    if not mask.any():
        return None
    box = find_bounding_box(mask)
    mask = mask[box]
    step = max(1, round((mask.size / MAX_SEARCH_VOXELS) ** (1 / 3)))
    step = step if mask[::step, ::step, ::step].any() else 1
    coarse = np.pad(mask[::step, ::step, ::step], 1)
    depth = ndimage.distance_transform_edt(coarse, voxel_sizes(affine))
    index = step * (np.array(np.unravel_index(depth.argmax(), depth.shape)) - 1)
    return np.asarray(apply_affine(affine, index + [side.start for side in box]))


def _estimate_ventricles(
    labels: np.ndarray, classes: Sequence[Class], spacing: np.ndarray
) -> tuple[str, ColoredMasks, np.ndarray]:
    """A title, the deep CSF (or else the last class), and the brain's mask."""
    if not (indices := [k for k, entry in enumerate(classes) if entry.tissue == "CSF"]):
        return classes[-1].name, [(labels == len(classes), classes[-1].color)], labels > 0
    csf = np.isin(labels, np.add(indices, 1))
    step = np.maximum(1, np.round(DEPTH_SPACING_MM / spacing)).astype(int)
    coarse = np.pad(labels[:: step[0], :: step[1], :: step[2]] > 0, 1)
    deep = ndimage.distance_transform_edt(coarse, spacing * step) > VENTRICLE_DEPTH_MM
    deep = deep[np.ix_(*(1 + np.arange(n) // s for n, s in zip(labels.shape, step, strict=True)))]
    return "deep CSF", [(csf & deep, classes[indices[0]].color)], (labels > 0) & (deep | ~csf)


def _build_layer(
    masks: ColoredMasks, affine: np.ndarray, max_samples: int = MAX_SAMPLES, opacity: float = 1.0
) -> list[Spec]:
    """One layer for all `masks`, or none if they are empty."""
    pairs = [(mesh, c) for mask, c in masks if (mesh := extract_mesh(mask, affine, max_samples))]
    if not pairs:
        return []
    meshes, colors = map(list, zip(*pairs, strict=True))
    vertex_colors = np.repeat(transform_color(colors), [len(mesh[0]) for mesh in meshes], axis=0)
    options = {"vertex_colors": vertex_colors, "shading": "smooth", "opacity": opacity}
    options["blending"] = "opaque" if opacity == 1 else "translucent"
    return [Spec(_merge_meshes(meshes), options, "surface")]


def extract_mesh(mask: np.ndarray, affine: np.ndarray, max_samples: int) -> Mesh | None:
    if not (voxel_count := np.count_nonzero(mask)):
        return None
    box, spacing = find_bounding_box(mask), voxel_sizes(affine)
    sample_mm = max(MIN_SAMPLE_SPACING_MM, (voxel_count * spacing.prod() / max_samples) ** (1 / 3))
    # Two voxels per sample are enough, and are several times faster to smooth than all.
    strides = np.maximum(1, sample_mm / spacing // 2).astype(int)
    steps = np.maximum(1, sample_mm / (spacing * strides))
    margin = int(np.ceil(2 * steps.max()))
    padded = np.pad(mask[box][:: strides[0], :: strides[1], :: strides[2]], margin)
    smoothed = ndimage.gaussian_filter(padded.astype(np.float32), SMOOTHING_SIGMA * steps)
    shape = tuple(np.ceil(np.array(smoothed.shape) / steps).astype(int))
    coarse = ndimage.affine_transform(smoothed, np.diag(steps), output_shape=shape, order=1)
    # The isovalue preserves the volume, because smoothing would erode a thin structure.
    rank = min(max(1, round(voxel_count / (steps * strides).prod())), coarse.size - 1)
    level = float(np.partition(coarse.ravel(), -rank - 1)[-rank - 1])
    if not 0 < level < coarse.max():
        return None
    vertices, faces = _run_marching_cubes(coarse, level)
    indices = (vertices * steps - margin) * strides + [side.start for side in box]
    return apply_affine(affine, indices), faces


def _run_marching_cubes(volume: np.ndarray, level: float) -> Mesh:
    from skimage.measure import marching_cubes

    meshes = []
    for start in range(0, len(volume) - 1, SLAB_SLICES):
        if (slab := volume[start : start + SLAB_SLICES + 1]).max() > level:
            vertices, faces, *_ = marching_cubes(slab, level)
            meshes.append((vertices + np.array([start, 0, 0]), faces))
    vertices, faces = _merge_meshes(meshes)
    # Duplicate vertices between slabs are merged, or the shading would show the seams.
    quantized = np.rint(VERTEX_RESOLUTION * vertices).astype(int).T
    keys = np.ravel_multi_index(quantized, np.multiply(volume.shape, VERTEX_RESOLUTION))
    _, unique_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return vertices[unique_indices], inverse[faces]


def _merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    offsets = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    faces = [faces + offset for (_, faces), offset in zip(meshes, offsets, strict=False)]
    return np.concatenate([vertices for vertices, _ in meshes]), np.concatenate(faces)
