"""Renaming, recolouring, merging and splitting a result's classes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.fit import Estimate
from ..core.initialization.kmeans import assign_nearest
from ..core.progress import Job
from ..errors import InputError
from ..inputs import Inputs
from ..masking.kind import MaskKind
from ..pipeline.presets import build_initializer, build_problem
from ..result.base import Maps
from ..result.segmentation import Segmentation
from ..settings import MIN_CLASSES, Settings
from ..tissues import TISSUES, Class
from .common import build_corrected_inputs, create_class, make_unique


def rename(result: Segmentation, k: int, name: str) -> Segmentation:
    _check_indices(result, k)
    name = " ".join(name.split())
    if not name or name in result.names[:k] + result.names[k + 1 :]:
        raise InputError(f"name {name!r} is empty or belongs to another class. Choose another.")
    tissue = name if name in TISSUES else result.classes[k].tissue
    classes = _update_class(result, k, name=name, tissue=tissue)
    return replace(result, classes=classes, edits=(*result.edits, f"renamed class {k + 1}"))


def recolor(result: Segmentation, k: int, color: str) -> Segmentation:
    _check_indices(result, k)
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", color):
        raise InputError(f"color must be written as #rrggbb, not {color!r}.")
    return replace(result, classes=_update_class(result, k, color=color.lower()))


def merge(result: Segmentation, a: int, b: int) -> Segmentation:
    """Adds the two classes' fractions under the lower label. Higher labels are decremented."""
    _check_indices(result, a, b)
    maps, count, (a, b) = result.maps, len(result.names), sorted((a, b))
    if a == b or count <= MIN_CLASSES:
        raise InputError(
            f"Cannot merge a={a} and b={b} of {count} classes. "
            f"Choose two different classes, of a result that has more than {MIN_CLASSES}."
        )

    def merge_rows(rows: np.ndarray) -> np.ndarray:
        merged = np.delete(rows, b, axis=0)
        merged[a] += rows[b]
        return merged

    weights = maps.fractions[[a, b]].sum(axis=1, dtype=float) + 1e-9
    mean = np.average(result.means[[a, b]], axis=0, weights=weights)
    offsets = result.means[[a, b]] - mean
    moments = result.covariances[[a, b]] + offsets[:, :, None] * offsets[:, None]
    means, covariances = np.delete(result.means, b, 0), np.delete(result.covariances, b, 0)
    means[a], covariances[a] = mean, np.average(moments, axis=0, weights=weights)
    labels = np.insert(np.arange(count, dtype=np.uint8), b + 1, a + 1)[maps.labels]
    maps = Maps(maps.packing, labels, merge_rows(maps.probabilities), merge_rows(maps.fractions))

    first, second = result.classes[a], result.classes[b]
    stem = first.name[:-2]  # Merging the two parts of a split restores the original name.
    is_split = {first.name, second.name} == {stem + " a", stem + " b"}
    name = make_unique(stem if is_split else f"{first.name} + {second.name}", result.names)
    tissue = first.tissue if first.tissue == second.tissue else None
    classes = _update_class(result, a, name=name, tissue=tissue)
    result = replace(result, maps=maps, means=means, covariances=covariances)
    edit = f"merged classes {a + 1} and {b + 1}"
    return _record_edit(result, classes[:b] + classes[b + 1 :], edit)


def split(result: Segmentation, k: int) -> Job[Segmentation]:
    """Fits two classes to one class's voxels. Every other class stays exactly as it is."""
    _check_indices(result, k)
    maps, name = result.maps, result.names[k]
    inputs = build_corrected_inputs(result, result.labels == k + 1)
    new_class = create_class(result, name + " b", result.classes[k].tissue)
    estimate, posterior = yield from _fit_two_classes(inputs, result.settings)

    # Outside the class's voxels, its fraction goes to the part with the nearer mean.
    scale, members = np.sqrt(np.diagonal(result.covariances[k])), maps.labels == k + 1
    values = np.nan_to_num(list(map(maps.packing.pack, inputs.channels.values()))) / scale[:, None]
    nearest = assign_nearest(values.astype(np.float32), (estimate.means / scale).astype(np.float32))
    weight = np.where(members, maps.packing.pack(posterior).clip(0, 1), nearest.astype(np.float32))

    def split_row(rows: np.ndarray) -> np.ndarray:
        rows = np.vstack([rows, rows[k] * weight])
        rows[k] -= rows[-1]
        return rows

    labels = np.where(members & (weight > 0.5), np.uint8(len(result.names) + 1), maps.labels)
    maps = Maps(maps.packing, labels, split_row(maps.probabilities), split_row(maps.fractions))
    means = np.vstack([result.means, estimate.means[1:]])
    covariances = np.vstack([result.covariances, estimate.covariances[1:]])
    means[k], covariances[k] = estimate.means[0], estimate.covariances[0]
    classes = _update_class(result, k, name=make_unique(name + " a", result.names))
    result = replace(result, maps=maps, means=means, covariances=covariances)
    return _record_edit(result, (*classes, new_class), f"split class {k + 1}")


def _fit_two_classes(inputs: Inputs, settings: Settings) -> Job[tuple[Estimate, np.ndarray]]:
    """The estimate inside `inputs.mask`, and the second class's posterior on the grid."""
    settings = replace(settings, classes=2, bias=False, init="tree")
    problem = build_problem(replace(inputs, mask_kind=MaskKind.NONE), settings)
    intensity = replace(problem.model.intensity, partial_volume=False)
    problem = replace(problem, model=replace(problem.model, intensity=intensity))
    estimates = yield from problem.initialize(build_initializer(settings), 2)
    estimate = yield from problem.fit(estimates)
    maps = yield from problem.compute_maps(estimate.parameters)
    return estimate, problem.packing.unpack(maps[1])


def _check_indices(result: Segmentation, *indices: int) -> None:
    count = len(result.names)
    for k in indices:
        if k not in range(count):
            raise InputError(f"There is no class {k}. Give a class index from 0 to {count - 1}.")


def _update_class(result: Segmentation, k: int, **changes: Any) -> tuple[Class, ...]:
    return (*result.classes[:k], replace(result.classes[k], **changes), *result.classes[k + 1 :])


def _record_edit(result: Segmentation, classes: tuple[Class, ...], edit: str) -> Segmentation:
    """A change in the class count invalidates the tree's stages and the strokes."""
    return replace(result, classes=classes, stages=(), strokes=None, edits=(*result.edits, edit))
