"""The size and the location of a difference between two labellings, in words."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ..core.packing import find_bounding_box
from ..io.grid import Grid
from .labelling import UNITS, Labelling
from .titles import parse_tissue

SURFACE_DEPTH_MM = 10  # It takes in the outer CSF and the crowns of the gyri.
SAMPLE_SPACING_MM = 3  # Of the subsampled brain, in which depths are measured.
DIRECTIONS = ("left", "right"), ("posterior", "anterior"), ("inferior", "superior")  # Along RAS.
MIN_THIRD_FRACTION = 0.42  # Of the differing voxels. An even spread puts 0.33 in each third.


def describe_voxels(first: Labelling, second: Labelling, confusion: np.ndarray) -> str:
    """How many voxels differ, between which classes, and where. The labellings are matched."""
    unequal = confusion - np.diag(confusion.diagonal())
    if not (count := int(unequal.sum())):
        return "No voxel differs."
    size = f"{100 * count / confusion.sum():.2g}%".replace("1e+02", "100")
    if first.grid.voxel_ml is not None:
        size = f"{_format_amount(count * first.grid.voxel_ml)} mL, {size}"
    borders = np.triu(unequal + unequal.T)
    labels = np.unravel_index(borders.argmax(), borders.shape)
    names = " and ".join(_get_name(first, second, int(label)) for label in labels)
    phrases = [f"{borders.max() / count:.0%} between {names}"]
    if first.is_brain and first.grid.has_spacing and min(first.grid.shape) > 1:
        phrases += _locate_voxels(first.labels != second.labels, first.labels > 0, first.grid)
    subject = "1 voxel differs" if count == 1 else f"{count:,} voxels differ"
    return f"{subject} ({size}): {', '.join(phrases)}."


def describe_volumes(first: Labelling, second: Labelling, column: str) -> str:
    """The matched class whose volume, in this column of `UNITS`, differs most. Empty if none."""
    labels = [label for label in first.classes if label in second.classes]
    changes = {k: second.classes[k][column] - first.classes[k][column] for k in labels}
    if not any(changes.values()):
        return ""
    label = max(labels, key=lambda label: abs(changes[label]))
    amount = f"{_format_amount(abs(changes[label]))} {UNITS[column].partition(',')[0]}"
    change = f"{amount} {'more' if changes[label] > 0 else 'less'}"
    first_tissue, tissue = (parse_tissue(side.classes[label]["name"]) for side in (first, second))
    if first_tissue and tissue and tissue != first_tissue:
        change += f" for its nearest class, which is {tissue}"
    name = _get_name(first, second, label)
    return f"The volume of {name} differs most: {second.title} gives {change}."


def _locate_voxels(is_marked: np.ndarray, brain: np.ndarray, grid: Grid) -> list[str]:
    """Their depth, and the third of the brain's volume along any axis that holds most of them."""
    box = find_bounding_box(brain)
    strides = np.rint(SAMPLE_SPACING_MM / grid.spacing).clip(1).astype(int)
    sample = np.pad(brain[box][:: strides[0], :: strides[1], :: strides[2]], 1)
    # Unlabelled ventricles or lesions are not the surface.
    depths = ndimage.distance_transform_edt(
        ndimage.binary_fill_holes(sample), strides * grid.spacing
    )
    indices = np.unravel_index(np.flatnonzero(is_marked.ravel("F")), grid.shape, "F")
    points = (np.transpose(indices) - [side.start for side in box]) / strides + 1  # In `sample`.
    nearest = np.rint(points).astype(int).clip(0, np.array(sample.shape) - 1)
    outer = np.mean(depths[tuple(nearest.T)] <= SURFACE_DEPTH_MM)
    depth = f"{outer:.0%} within" if outer >= 0.5 else f"{1 - outer:.0%} deeper than"
    phrases = [f"{depth} {SURFACE_DEPTH_MM} mm {'of' if outer >= 0.5 else 'below'} the surface"]
    if not grid.is_oriented:
        return phrases
    to_world = grid.affine @ np.diag([*strides, 1])
    limits = np.quantile(apply_affine(to_world, np.argwhere(sample)), [1 / 3, 2 / 3], axis=0)
    positions = apply_affine(to_world, points)
    thirds = np.transpose([(positions < limits[0]).mean(0), (positions > limits[1]).mean(0)])
    if thirds.max() < MIN_THIRD_FRACTION:
        return [*phrases, "with no excess on any side of the brain"]
    direction = np.ravel(DIRECTIONS)[thirds.argmax()]
    return [*phrases, f"{thirds.max():.0%} in the brain's {direction} third"]


def _get_name(first: Labelling, second: Labelling, label: int) -> str:
    """A percentage in a title is kept only if it is needed to tell two classes apart."""
    if label == 0:
        return "the outside of one mask"
    name = (second.classes | first.classes)[label]["name"]
    tissue = parse_tissue(name)
    if tissue and all(list(map(parse_tissue, x.names)).count(tissue) <= 1 for x in (first, second)):
        return tissue
    return f'"{name}"' if tissue else str(name)


def _format_amount(value: float) -> str:
    """As in the table: to one decimal, or to two significant figures if that is more."""
    if value < 1:
        return np.format_float_positional(value, precision=2, fractional=False, trim="-")
    return f"{value:,.1f}".removesuffix(".0")
