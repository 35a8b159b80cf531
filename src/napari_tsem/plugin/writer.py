"""napari's writer contribution: one layer to a file, on the grid of its scan."""

from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image

from ..errors import InputError
from ..io.write import write_files, write_nifti
from ..result.base import PALETTE
from .layers.conversion import infer_frame
from .layers.frames import Frame
from .layers.metadata import INFO_KEY, Classes, LayerInfo, Snapshot


def write_layers(path: str, layers: list[tuple[Any, dict[str, Any], str]]) -> list[str]:
    """Overwrites, because napari has already asked for confirmation.

    It takes a list because napari ranks single-layer writers first, and NIfTI should not become
    the default format for every image.
    """
    try:
        if len(layers) != 1:
            raise InputError(f"This format holds one layer. Select one, not {len(layers)}.")
        return _write_layer(Path(path), *layers[0][:2])
    except InputError as error:
        raise OSError(str(error)) from None  # napari suppresses a ValueError and its message.


def _write_layer(path: Path, data: Any, attributes: dict[str, Any]) -> list[str]:
    info = attributes["metadata"].get(INFO_KEY)
    if info is None or info.frame.shape != data.shape:
        info = LayerInfo(_find_scan_frame(data, attributes))
    volume = info.frame.to_file(data)
    if volume.dtype.kind in "iu" and volume.min() >= 0 and volume.max() <= np.iinfo(np.uint8).max:
        volume = volume.astype(np.uint8)
    writer = partial(write_nifti, volume=volume, grid=info.frame.grid)
    if path.name.lower().endswith(".nrrd"):
        from ..io.nrrd import write_segments

        segments = _list_segments(volume, info.classes)
        writer = partial(write_segments, labels=volume, grid=info.frame.grid, segments=segments)
    return list(map(str, write_files(path.parent, {path.name: writer}, overwrite=True)))


def _find_scan_frame(data: Any, attributes: dict[str, Any]) -> Frame:
    """A layer that the user added has no file geometry, so use that of the scan under it."""
    transform = {key: attributes[key] for key in ("scale", "translate", "units")}
    viewer, position = napari.current_viewer(), (attributes["scale"], attributes["translate"])
    scans = [layer for layer in (viewer.layers if viewer else []) if isinstance(layer, Image)]
    for scan in scans:
        if scan.data.shape == data.shape and np.allclose((scan.scale, scan.translate), position):
            return infer_frame(Snapshot.from_layer(scan, use_original=False))
    if any(INFO_KEY in scan.metadata for scan in scans):
        raise InputError(
            f"{attributes['name']} is not on the grid of any open scan, so its geometry is "
            "unknown. Select one scan before you add a labels layer, or use Edit mask."
        )
    return infer_frame(Snapshot.from_layer(Image(data, **transform)))


def _list_segments(labels: np.ndarray, classes: Classes) -> Classes:
    if labels.dtype.kind not in "iu" or labels.min() < 0:
        raise InputError("Only labels can be saved for Slicer. Save an image as .nii.gz.")
    return {
        label: classes.get(label, (f"Class {label}", PALETTE[(label - 1) % len(PALETTE)]))
        for label in sorted({*np.unique(labels).tolist(), *classes} - {0}) or [1]
    }
