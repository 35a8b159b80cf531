"""Files that a batch adds to a result: masked scans for review, and BIDS sidecars."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..io.read import strip_suffix
from ..io.write import Writer, write_files, write_json, write_nifti
from ..result import layout
from ..result.lesion_filling import can_fill_lesions
from ..result.segmentation import Segmentation
from .case import list_parent_names

_SCAN_DESCRIPTIONS = {
    "biasfield": "The bias field that was fitted, which is 1 outside the mask.",
    "biascorrected": "The scan inside the mask, without its bias field.",
    "masked": "The scan inside the mask.",
}


def save_extras(result: Segmentation, directory: Path, prefix: str) -> list[Path]:
    writers: dict[str, Writer] = {}
    if result.correction is None and result.inputs is not None:
        for channel, data in result.inputs.channels.items():
            volume = np.where(result.brain.reshape(data.shape), data, 0)
            write = partial(write_nifti, volume=volume, grid=result.grid)
            writers[prefix + layout.get_scan_suffix(channel, "masked")] = write
    for suffix, content in _build_sidecars(result, prefix).items():
        writers[f"{prefix}{strip_suffix(suffix)}.json"] = partial(write_json, content=content)
    return write_files(directory, writers, overwrite=True)


def _build_sidecars(result: Segmentation, prefix: str) -> dict[str, dict[str, Any]]:
    """By the suffix of their image. The labels' sidecar is the record."""
    describe = partial(layout.build_bids_fields, prefix, result.grid)
    # The output records no input paths, so a mask's source is a file within the output.
    labels = "bids::" + "/".join([*list_parent_names(prefix), "anat", prefix + layout.LABELS])
    brain = describe("The brain, with any excluded voxels in it.")
    sidecars = {layout.MASK: brain | {"Type": "Brain", "Sources": [labels]}}
    if result.lesion_ml is not None:
        lesions = describe("White-matter lesions, which are part of the labels' WM.")
        sidecars[layout.LESIONS] = lesions | {"Type": "Lesion", "Sources": [labels]}
    if can_fill_lesions(result):
        filled = describe("The T1's brain, with its lesions filled as normal white matter.")
        sidecars[layout.FILLED_T1] = filled | {"SkullStripped": True}
    if result.abnormal is not None:
        abnormal = describe("Abnormal tissue, which has no label.")
        sidecars[layout.ABNORMAL] = abnormal | {"Type": "ROI", "Sources": [labels]}
    for name, suffix in zip(result.names, layout.list_fraction_suffixes(result.names), strict=True):
        sidecars[suffix] = describe(f"How much of each voxel {name} fills.")
    for kind in ("biasfield", "biascorrected") if result.correction else ("masked",):
        is_stripped = kind != "biasfield" and result.mask_kind.is_brain
        for channel in result.channels:
            suffix = layout.get_scan_suffix(channel, kind)
            sidecars[suffix] = describe(_SCAN_DESCRIPTIONS[kind]) | {"SkullStripped": is_stripped}
    return sidecars
