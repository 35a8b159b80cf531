"""Helpers shared by `split` and `teach`."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..inputs import Inputs
from ..result.base import PALETTE
from ..result.segmentation import Segmentation
from ..settings import MAX_CLASSES
from ..tissues import Class


def build_corrected_inputs(result: Segmentation, mask: np.ndarray) -> Inputs:
    """The result's inputs with `mask`, and with each channel bias corrected where it was fitted."""
    if result.inputs is None:
        raise InputError("This result was loaded without its scans. Open them and run again.")
    channels = {name: result.inputs.channels[name] for name in result.channels}
    for name, raw in channels.items():
        if (image := result.corrected(name)) is not None:
            image = image.reshape(raw.shape)
            channels[name] = np.where((image != 0) & np.isfinite(raw), image, raw)
    mask = mask.reshape(result.grid.shape)
    return replace(result.inputs, channels=channels, brain=mask, mask=mask)


def create_class(result: Segmentation, name: str, tissue: str | None = None) -> Class:
    """An additional class for `result`, with an unused name and colour."""
    if len(result.names) == MAX_CLASSES:
        raise InputError(f"There can be at most {MAX_CLASSES} classes. Merge two first.")
    color = next(color for color in PALETTE if color not in result.colors)
    return Class(make_unique(name, result.names), color, tissue)


def make_unique(name: str, names: tuple[str, ...]) -> str:
    return make_unique(name + "'", names) if name in names else name
