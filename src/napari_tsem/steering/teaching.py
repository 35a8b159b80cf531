"""Relabelling from strokes: voxels of similar intensity take their label, and no others change."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..core.bias import create_zero_coefficients
from ..core.fit import Problem
from ..core.gaussians import MIN_VARIANCE
from ..core.mixture import Layout, Mixture
from ..core.parameters import Parameters
from ..core.progress import Job
from ..core.sweep import COST_UNIT, INFINITE_COST, compute_map_labels
from ..errors import InputError
from ..pipeline.presets import build_problem
from ..result.base import Maps
from ..result.painting import painted, validate_labels
from ..result.segmentation import Segmentation
from ..settings import Settings
from .common import build_corrected_inputs, create_class

MIN_DISAGREEMENT = 0.25  # A stroke is corrective if this fraction of it has another label.
DISTANCE_SCALE_MM = 10.0  # A corrective label's log prior is -(distance / DISTANCE_SCALE_MM) ** 2.
MRF_STRENGTH = 4.0
REGULARIZATION = 0.1  # Of the classes' covariance, added to a stroke's, which has few samples.
MAX_SAMPLES = 100_000  # Voxels, for a class's mean and covariance.


def teach(result: Segmentation, strokes: np.ndarray) -> Job[Segmentation]:
    """Relabel the voxels whose intensities are similar to those under the strokes.

    Parameters
    ----------
    result : Segmentation
        With its scans, as `segment` returns it.
    strokes : ndarray of int, shaped like `result.labels`
        0 where unlabelled. Strokes keep their labels. One that corrects a class acts on similar
        voxels nearby. The label after the last creates a class, from similar voxels anywhere.
    """
    inputs, class_count = build_corrected_inputs(result, result.mask), len(result.classes)
    strokes = validate_labels(result, strokes, class_count + 1)
    labels, max_label = result.labels.reshape(strokes.shape), strokes.max()
    if not inputs.mask[strokes == max_label].any():
        raise InputError(f"strokes of label {max_label} lie outside the mask. Paint inside it.")
    strokes = strokes * inputs.mask
    problem = build_problem(inputs, Settings(class_count, bias=False))
    corrective_labels = problem.packing.pack(_select_corrective_labels(strokes, labels))
    predicted = yield from _predict_labels(problem, problem.packing.pack(labels), corrective_labels)
    labels = np.where(strokes > 0, strokes, problem.packing.unpack(predicted))
    if max_label > class_count:
        result = _add_empty_class(result, problem, problem.packing.pack(labels) > class_count)
    edits = (*result.edits, "taught by strokes")
    return replace(painted(result, labels), edits=edits, strokes=strokes)


def _select_corrective_labels(strokes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`strokes` without the connected components that only confirm `labels`."""
    corrective_labels = np.zeros_like(strokes)
    for label, box in enumerate(ndimage.find_objects(strokes), 1):
        if box is not None:
            components, _ = ndimage.label(strokes[box] == label, np.ones((3, 3, 3)))
            mismatches = np.bincount(components.ravel(), (labels[box] != label).ravel())
            is_corrective = mismatches >= MIN_DISAGREEMENT * np.bincount(components.ravel())
            corrective_labels[box][is_corrective[components] & (components > 0)] = label
    return corrective_labels


def _predict_labels(
    problem: Problem, labels: np.ndarray, corrective_labels: np.ndarray
) -> Job[np.ndarray]:
    """All are packed. Each corrective label adds a component that competes with a voxel's class."""
    corrections, classes = np.unique(corrective_labels[corrective_labels > 0]), np.unique(labels)
    if len(corrections) == 0:
        return labels
    gaussians = [_estimate_gaussian(problem, labels == label) for label in classes]
    noise = np.mean([covariance for _, covariance in gaussians], axis=0)
    costs = [np.where(labels == label, 0, np.inf) for label in classes]
    for label in corrections:
        members, is_new = corrective_labels == label, label not in classes
        gaussians.append(_estimate_gaussian(problem, members, noise))
        costs.append(np.zeros(len(labels)) if is_new else _compute_distance_cost(problem, members))
    means, covariances = map(np.array, zip(*gaussians, strict=True))
    weights = np.full(len(means), 1 / len(means))
    mixture = Mixture(Layout.from_class_count(len(means)), means, covariances, weights, covariances)
    quantized = np.minimum(np.divide(costs, COST_UNIT, dtype=np.float32), INFINITE_COST)
    bias = create_zero_coefficients(len(problem.voxels.values))
    parameters = Parameters(mixture, bias, MRF_STRENGTH, is_separated=True)
    problem = problem.with_costs(quantized.astype(np.uint8))
    maps = yield from problem.compute_maps(parameters, sweeps=3)
    return np.append(classes, corrections)[compute_map_labels(maps[: len(means)]) - 1]


def _estimate_gaussian(
    problem: Problem, members: np.ndarray, noise: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    indices = np.flatnonzero(members)
    if problem.voxels.complete[indices].any():
        indices = indices[problem.voxels.complete[indices]]
    values = problem.voxels.values[:, indices[:: 1 + len(indices) // MAX_SAMPLES]].astype(float)
    covariance = np.atleast_2d(np.cov(values, bias=True)) + MIN_VARIANCE * np.eye(len(values))
    if noise is not None:
        covariance = covariance + noise * (REGULARIZATION + 1 / len(indices))
    return values.mean(axis=1), covariance


def _compute_distance_cost(problem: Problem, members: np.ndarray) -> np.ndarray:
    lattice = problem.voxels.lattice
    points, cutoff = lattice.get_coordinates().T * lattice.spacing, 3 * DISTANCE_SCALE_MM
    tree = KDTree(points[members])
    is_near = ((points > tree.mins - cutoff) & (points < tree.maxes + cutoff)).all(axis=1)
    distances = np.full(lattice.size, np.inf)
    distances[is_near] = tree.query(points[is_near], distance_upper_bound=cutoff)[0]
    return (distances / DISTANCE_SCALE_MM) ** 2


def _add_empty_class(result: Segmentation, problem: Problem, members: np.ndarray) -> Segmentation:
    """The class has the mean and covariance of `members`, but no voxels yet."""
    classes = (*result.classes, create_class(result, f"Class {len(result.classes) + 1}"))
    mean, covariance = _estimate_gaussian(problem, members)
    maps, scale = result.maps, problem.voxels.scale
    padded = (np.pad(rows, [(0, 1), (0, 0)]) for rows in (maps.probabilities, maps.fractions))
    maps = Maps(maps.packing, maps.labels, *padded)
    means = np.vstack([result.means, scale.to_input_units(mean)])
    covariances = np.vstack([result.covariances, [scale.to_input_covariances(covariance)]])
    result = replace(result, maps=maps, means=means, covariances=covariances)
    return replace(result, classes=classes, stages=())
