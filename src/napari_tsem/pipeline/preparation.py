"""Stages that read the scans, find the mask, and bring all channels onto one grid."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np
from nibabel.affines import voxel_sizes

from ..core.packing import find_bounding_box
from ..core.progress import Job, Progress
from ..core.threads import map_parallel
from ..errors import InputError
from ..image.resampling import is_same_grid, resample_to_grid
from ..inputs import NO_DETECTION, Inputs, compute_fingerprint, read_channels
from ..io.grid import Grid, format_sizes
from ..io.limits import check_head_size
from ..io.masks import binarize_mask
from ..io.read import Scan, Source, read_scan
from ..masking.detection import find_mask
from ..masking.kind import MaskKind
from ..masking.skull import reject_ct
from ..notices import Notice
from ..provenance import iter_provenance_notices
from ..registration.motion import Motion, estimate_motion
from .state import InputState

MIN_COVERAGE = 0.2  # Of the mask. Less is too little to estimate a channel's classes from.
NO_BRAIN = Notice("no-brain", "No head or brain was found, so the whole image is segmented.")
DUAL_ECHO = Notice("dual-echo", "The series' two echoes were read as PD and T2.")


def read_sources(state: InputState) -> Job[None]:
    if state.mask is None:
        raise InputError(
            'mask=None is unclear. Give "auto" to find the brain, or "none" to use every voxel.'
        )
    yield Progress("Reading", 0)
    state.scans = read_channels(state.sources, state.spacing)
    if _get_keyword(state.mask) != "none":  # Without a mask, it may be no head at all.
        for channel, scan in state.scans.items():
            check_head_size(scan.grid, scan.name or channel)
            with _prefix_errors(scan.name or channel):
                reject_ct(scan.data)


def build_masks(state: InputState) -> Job[None]:
    """Creates `state.inputs`, so far with the reference as its only channel."""
    yield Progress("Finding the mask", 0)
    scans, reference, channel = state.scans, state.reference, next(iter(state.scans))
    files, grid = {name: scan.name for name, scan in scans.items()}, reference.grid
    if _get_keyword(state.mask) == "none":
        brain, kind = np.ones_like(reference.data, bool), MaskKind.NONE
    elif _get_keyword(state.mask) == "auto":
        with _prefix_errors(reference.name or channel):
            brain, kind = find_mask(reference.data, grid.affine if grid.has_spacing else None)
    else:
        (brain, files["mask"]), kind = _read_mask(state.mask, "mask", reference), MaskKind.GIVEN
    mask, exclusion = brain, None
    if state.exclude is not None:
        exclusion, files["exclude"] = _read_mask(state.exclude, "exclude", reference)
        mask = brain & ~exclusion
    if not mask.any():
        raise InputError("The mask is empty on this scan. Check that it belongs to it.")
    notices = [*iter_provenance_notices(scans), *[NO_BRAIN] * (kind is MaskKind.WHOLE)]
    paths = {name: scan.path for name, scan in scans.items() if scan.path and scan.path.is_file()}
    state.inputs = Inputs(
        channels={channel: reference.data},
        grid=grid,
        brain=brain,
        mask=mask,
        mask_kind=kind,
        files=files,
        notices=(*notices, *[DUAL_ECHO] * (len(scans) > len(state.sources))),
        coarseness={name: _measure_coarseness(scan.grid, grid) for name, scan in scans.items()},
        fingerprints={name: compute_fingerprint(scan) for name, scan in scans.items()},
        exclusion=exclusion,
        file_sizes={name: path.stat().st_size for name, path in paths.items()},
    )


def align_channels(state: InputState) -> Job[None]:
    inputs, notices, motions = state.inputs, [], {}
    channels = dict(inputs.channels)
    for channel, scan in state.scans.items():
        if scan.grid.ignores_sform:
            size = format_sizes(scan.grid.spacing)
            text = (
                f"{channel.upper()}'s sform rescales it. The scanner's {size} mm voxels were used."
            )
            notices.append(Notice("scanner-size", text))
        if channel == inputs.reference:
            continue
        yield Progress(f"Aligning {channel.upper()}", 0)
        with _prefix_errors(
            f"{scan.name or channel} and {state.reference.name or inputs.reference}"
        ):
            channels[channel], motions[channel] = _align_scan(scan, inputs, state.align)
        if (motion := motions[channel]).has_moved:
            distance = f"{motion.translation_mm:.1f} mm and {motion.rotation_degrees:.1f}°"
            text = f"{channel.upper()} had moved by {distance}, and was aligned."
            notices.append(Notice("aligned", text))
    notices = [*inputs.notices, *notices]
    state.inputs = replace(inputs, channels=channels, motions=motions, notices=tuple(notices))


def mask_missing_values(state: InputState) -> None:
    """Counts each channel's missing values, and drops the voxels that have a value in none."""
    inputs, mask, notices = state.inputs, state.inputs.mask, []
    box, size = find_bounding_box(mask), np.count_nonzero(mask)
    missing = map_parallel(
        lambda data: mask[box] & ~np.isfinite(data[box]), inputs.channels.values()
    )
    for channel, count in zip(inputs.channels, map(np.count_nonzero, missing), strict=True):
        if count > (1 - MIN_COVERAGE) * size:
            name, reference = (inputs.files[c] or c for c in (channel, inputs.reference))
            raise InputError(
                f"{name} has values for only {1 - count / size:.0%} of the mask on {reference}. "
                "Check that they overlap, or leave that scan out."
            )
        if count:
            text = f"{channel.upper()} has no value for {count:,} of the mask's voxels."
            notices.append(Notice("missing-values", text))
    if len(notices) == len(missing) and (missing_in_all := np.logical_and.reduce(missing)).any():
        mask = mask.copy(order="K")
        mask[box] &= ~missing_in_all
        text = f"Voxels with no value in any scan are left out: {missing_in_all.sum():,}."
        notices.append(Notice("missing-values", text))
    state.inputs = replace(inputs, mask=mask, notices=(*notices, *inputs.notices))


def read_abnormal(inputs: Inputs, abnormal: Source) -> Inputs:
    """`inputs` has no abnormal tissue yet. It is not changed, so that it can be used again."""
    if abnormal is None:
        raise InputError(
            'abnormal=None is unclear. Give "auto" to detect abnormal tissue, "none", or a mask.'
        )
    if _get_keyword(abnormal) == "auto":
        return inputs
    if _get_keyword(abnormal) == NO_DETECTION:
        return inputs.without_detection()
    reference = Scan(inputs.reference_image, inputs.grid, inputs.files[inputs.reference])
    mask, name = _read_mask(abnormal, "abnormal", reference)
    inputs = replace(inputs.with_abnormal(mask), files=inputs.files | {"abnormal": name})
    advice = "Give a mask of the abnormal tissue alone, drawn on this scan."
    if not inputs.mask.any():
        raise InputError(f"{name or 'abnormal'} covers the whole brain. {advice}")
    if mask.any() and not (mask & inputs.brain).any():
        raise InputError(f"{name or 'abnormal'} lies wholly outside the brain. {advice}")
    return inputs


def _get_keyword(mask: Source) -> str | None:
    return mask if isinstance(mask, str) else None


@contextmanager
def _prefix_errors(scan_name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{scan_name}: {error}") from None


def _read_mask(source: Source, role: str, reference: Scan) -> tuple[np.ndarray, str]:
    """The mask on the reference's grid, and its file name."""
    grid = reference.grid
    if isinstance(source, np.ndarray) and source.dtype == bool and source.shape == grid.shape:
        return source.copy(order="K"), ""
    scan = read_scan(source, role=role)
    mask = binarize_mask(scan.data)
    with _prefix_errors(scan.name or role):
        if _is_on_grid(scan.grid, grid):
            return mask, scan.name
    names = f"{scan.name or role} and {reference.name or 'the scan'}"
    advice = "Give a mask that was drawn on this scan."
    if scan.grid.is_oriented != grid.is_oriented:
        raise InputError(
            f"{names} are on different grids, and only one of them has an orientation. {advice}"
        )
    values = resample_to_grid(mask.astype(np.float32), scan.grid.affine, grid.shape, grid.affine)
    if not (resampled := values >= 0.5).any() and mask.any():
        raise InputError(f"{names} do not overlap in space. {advice}")
    return resampled, scan.name


def _is_on_grid(grid: Grid, reference: Grid) -> bool:
    if not (grid.has_affine and reference.has_affine):
        if grid.shape != reference.shape:
            raise InputError(
                f"the shapes {grid.shape} and {reference.shape} differ, and an array has no "
                "geometry to align by. Give files or nibabel images."
            )
        return True
    if not (grid.is_oriented and reference.is_oriented):
        return grid.shape == reference.shape and np.allclose(grid.spacing, reference.spacing, 1e-3)
    # A mask may have been saved with the sform alone, where the scan is positioned by its qform.
    affines = product(
        (grid.affine, grid.header_affine), (reference.affine, reference.header_affine)
    )
    return any(is_same_grid(grid.shape, a, reference.shape, b) for a, b in affines)


def _align_scan(scan: Scan, inputs: Inputs, align: bool) -> tuple[np.ndarray, Motion]:
    grid, motion = inputs.grid, Motion.create_identity()
    is_on_grid = _is_on_grid(scan.grid, grid)
    affine = grid.affine if is_on_grid else scan.grid.affine
    if align and scan.grid.has_affine and grid.has_affine:
        motion = estimate_motion(
            scan.data, affine, inputs.reference_image, grid.affine, inputs.brain
        )
    if is_on_grid and not motion.has_moved:
        return scan.data, motion
    return resample_to_grid(scan.data, motion.matrix @ affine, grid.shape, grid.affine), motion


def _measure_coarseness(grid: Grid, reference: Grid) -> float:
    if not (grid.has_affine and reference.has_affine):
        return 1.0
    return float(voxel_sizes(np.linalg.solve(reference.affine, grid.affine)).max())
