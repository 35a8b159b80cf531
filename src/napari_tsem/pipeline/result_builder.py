"""Stages that label every voxel and assemble the result."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.bias import BiasField
from ..core.lattice import Lattice
from ..core.packing import Packing
from ..core.progress import Job
from ..core.sweep import compute_map_labels
from ..inputs import Inputs
from ..notices import Notice
from ..result.base import Maps, TissueMaps, create_classes, list_generic_names
from ..result.measures import MEASURES
from ..result.measures.abnormal import update_abnormal_notice
from ..result.privacy import list_face_notices
from ..result.segmentation import Segmentation
from ..settings import CONTRASTS
from ..tissues import CSF, TISSUES, WM
from .affected_regions import measure_abnormal_tissue
from .state import FitState

NOT_CONVERGED = Notice(
    "unsettled",
    "The fit had not converged when it stopped. Check the labels: "
    "the contrast may be too low for so many classes.",
)
EMPTY_CLASS = Notice("empty-class", "A class has no voxels. Try fewer classes, or another start.")
NO_T1 = Notice(
    "no-t1",
    "Without a T1, the volume of WM can be a fifth too large. "
    "Compare these volumes only with others from the same kind of scan.",
)


def label_voxels(state: FitState) -> Job[None]:
    maps = yield from state.problem.compute_maps(state.estimate.parameters)
    posteriors, fractions = np.split(maps, 2)
    state.maps = Maps(state.problem.packing, compute_map_labels(posteriors), posteriors, fractions)


def build_result(state: FitState) -> None:
    inputs, estimate, maps, voxels = state.inputs, state.estimate, state.maps, state.problem.voxels
    excluded = inputs.brain & ~inputs.mask if inputs.has_exclusions else None
    field = BiasField(estimate.parameters.field, voxels.lattice)
    correction = partial(_compute_correction, maps.packing, field, voxels.scale.zeros, inputs)
    names = TISSUES if state.has_tissues else list_generic_names(state.settings.classes)
    result = Segmentation(
        maps=maps,
        grid=inputs.grid,
        classes=create_classes(names),
        channels=tuple(inputs.channels),
        means=estimate.means,
        covariances=estimate.covariances,
        converged=estimate.converged,
        settings=state.settings,
        files=inputs.files,
        mask_kind=inputs.mask_kind,
        notices=(*inputs.notices, *_list_fit_notices(state), *state.notices),
        quality=_measure_quality(state) | state.quality,
        history=estimate.history,
        stages=estimate.stages,
        inputs=inputs,
        correction=correction if estimate.parameters.field.any() else None,
        bias_offsets=dict(zip(inputs.channels, voxels.scale.zeros.tolist(), strict=True)),
        excluded=excluded,
        transform=state.registration.sampler.transform if state.uses_atlas else None,
        tissue_maps=TissueMaps(maps.labels, maps.fractions) if state.uses_atlas else None,
        measures=tuple(state.measures),
        fingerprints=inputs.fingerprints,
        file_sizes=inputs.file_sizes,
    )
    measures = measure_abnormal_tissue(state), *(kind.from_result(result) for kind in MEASURES)
    result = replace(result, measures=(*result.measures, *filter(None, measures)))
    result = update_abnormal_notice(result)
    state.result = replace(
        result,
        notices=(*result.notices, *list_face_notices(result)),
        seconds=time.perf_counter() - state.start_time,
    )


def _list_fit_notices(state: FitState) -> list[Notice]:
    means, reference = state.estimate.means, state.inputs.reference
    labels = range(1, state.settings.classes + 1)
    # A channel of unknown contrast may be a T1, unless CSF is brighter than WM on it.
    is_csf_bright = state.has_tissues and (means[CSF] > means[WM]).all()
    conditions = {
        NOT_CONVERGED: not state.estimate.converged,
        EMPTY_CLASS: not all((state.maps.labels == label).any() for label in labels),
        NO_T1: reference != "t1" if reference in CONTRASTS else is_csf_bright,
    }
    return [notice for notice, applies in conditions.items() if applies]


def _compute_correction(
    packing: Packing,
    field: BiasField,
    zeros: np.ndarray,
    inputs: Inputs,
    channel: str,
    is_scan: bool,
) -> np.ndarray:
    c = list(inputs.channels).index(channel)
    gains, zero = field.evaluate(c), np.float32(zeros[c])
    if inputs.abnormal is not None and inputs.abnormal.any():
        packing = packing.with_mask(inputs.mask | inputs.abnormal)
        field = replace(field, lattice=Lattice(packing.mask, field.lattice.spacing))
        # No data constrain the polynomial there, so it is clipped to its fitted range.
        gains = field.evaluate(c).clip(gains.min(), gains.max())
    if not is_scan:
        return packing.unpack(gains, outside=1)
    corrected = zero + (packing.pack(inputs.channels[channel]) - zero) / gains
    corrected[~np.isfinite(corrected)] = 0
    return packing.unpack(corrected)


def _measure_quality(state: FitState) -> dict[str, float]:
    """Noise and bias are the reference's, in percent of its brightest class."""
    estimate, sample = state.estimate, state.problem.large_sample
    parameters, motions = estimate.parameters, state.inputs.motions.values()
    brightest = np.abs(estimate.means[:, 0] - sample.scale.zeros[0]).max()
    noise = np.sqrt(np.median(estimate.covariances[:, 0, 0]))
    gains = BiasField(parameters.field, sample.lattice).evaluate(0)
    return {
        "noise_percent": float(100 * noise / brightest),
        "contrast_to_noise": float(parameters.mixture.separations.min()),
        "bias_range_percent": float(100 * np.ptp(gains)),
        "motion_mm": float(max((motion.translation_mm for motion in motions), default=0)),
        "motion_degrees": float(max((motion.rotation_degrees for motion in motions), default=0)),
        "beta": parameters.strength / sample.lattice.neighbour_count,
    }
