"""Conversion of layers, from any source, to scans and to the pipeline's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count, permutations, product
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from isal import isal_zlib
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation
from pint import get_application_registry

from ...core.progress import Job, Progress
from ...core.threads import map_parallel
from ...errors import InputError
from ...image.resampling import is_same_grid, resample_to_grid
from ...inputs import Inputs
from ...io.grid import Grid
from ...io.limits import check_shape
from ...io.read import Scan, read_scan
from ...notices import Notice
from ...pipeline import prepare_inputs
from ...pipeline.preparation import read_abnormal
from ...result.layout import EDITED_MASK
from .display_result import DisplayResult
from .frames import IDENTITY_ORIENTATION, Frame
from .metadata import INFO_KEY, Snapshot, get_info
from .specs import build_image, update_data

SCREENING_STRIDE = 5  # Comparing every fifth voxel rules out most orientations.
# While a result references its inputs, a rerun on the same scans skips masking and alignment.
_INPUT_CACHE = WeakValueDictionary[tuple[object, ...], Inputs]()


@dataclass(frozen=True, eq=False)
class Selection:
    """The layers selected for segmentation. The first channel is the reference."""

    channels: Mapping[str, Snapshot]
    mask: Snapshot | str
    exclude: Snapshot | None
    abnormal: Snapshot | str = "auto"

    @property
    def reference(self) -> Snapshot:
        return next(iter(self.channels.values()))

    def split_channels(self) -> dict[str, Snapshot]:
        """By the result's channel names. An RGB image gives three."""
        channels, other_names = {}, (f"other{number}" for number in count(1))
        for role, layer in self.channels.items():
            if layer.rgb:
                for data in (layer.data[..., index] for index in range(3)):
                    channels[next(other_names)] = replace(layer, data=data, rgb=False, path=None)
            else:
                channels[next(other_names) if role.startswith("other") else role] = layer
        return channels

    def list_paths(self) -> dict[str, str]:
        masks = {"mask": self.mask, "exclude": self.exclude, "abnormal": self.abnormal}
        sources = {**self.split_channels(), **masks}
        layers = {role: s for role, s in sources.items() if isinstance(s, Snapshot)}
        return {role: str(s.path) for role, s in layers.items() if s.path and not s.is_edited}

    def prepare(self, align: bool) -> Job[tuple[Inputs, Frame]]:
        """Without `abnormal`, so that painting it repeats neither masking nor alignment."""
        yield Progress("Reading", 0)
        reference, frame = self.reference, infer_frame(self.reference)
        scans = {name: to_scan(s, reference, frame) for name, s in self.split_channels().items()}
        mask, exclude = (
            to_scan(layer, reference, frame, nearest=True) if isinstance(layer, Snapshot) else layer
            for layer in (self.mask, self.exclude)
        )
        notices = _list_spacing_notices(frame.grid)
        key = (*scans, *map_parallel(_hash_scan, (*scans.values(), mask, exclude)), *notices, align)
        if (inputs := _INPUT_CACHE.get(key)) is None:
            inputs = yield from prepare_inputs(scans, mask or "auto", exclude, align=align)
            inputs = _INPUT_CACHE[key] = replace(inputs, notices=(*notices, *inputs.notices))
        return inputs, frame

    def apply_abnormal(self, inputs: Inputs, frame: Frame) -> Inputs:
        if isinstance(self.abnormal, str):
            return read_abnormal(inputs, self.abnormal)
        return read_abnormal(inputs, to_scan(self.abnormal, self.reference, frame, nearest=True))


def infer_frame(layer: Snapshot) -> Frame:
    """The frame in which a result overlays `layer` exactly."""
    if (frame := _find_file_frame(layer)) is not None:
        return replace(frame, transform=layer.transform)
    axes = [axis for axis, size in enumerate(layer.shape) if size > 1 or len(layer.shape) <= 3]
    try:
        check_shape(shape := tuple(layer.shape[axis] for axis in axes))
    except InputError as error:
        raise InputError(f"{layer.name}: {error}") from None
    spacing = _infer_spacing(layer)
    grid = Grid.from_spacing(shape, None if spacing is None else spacing[axes])
    return Frame(grid, IDENTITY_ORIENTATION, layer.shape, layer.transform)


def to_scan(layer: Snapshot, reference: Snapshot, frame: Frame, nearest: bool = False) -> Scan:
    """A layer without file geometry is positioned as it is displayed over `reference`."""
    source = frame if layer is reference else _find_file_frame(layer)
    data, name = np.asarray(layer.data), _get_recorded_name(layer)
    if data.dtype.kind not in "biuf":
        raise InputError(f"{layer.name}: its data type is {data.dtype}, but must be a real number.")
    data = data.astype(np.float32)  # A copy, so that a result never changes with the layer.
    if source and (source is frame or (source.grid.has_affine and frame.grid.has_affine)):
        return Scan(source.to_file(data), source.grid, name, layer.path)
    if data.shape != frame.shape or frame.grid.has_affine or source is not None:
        data = _resample_as_displayed(data, layer, reference, nearest)
    return Scan(frame.to_file(data), frame.grid, name, layer.path)


def show_aligned(layer: Any, channel: str, display: DisplayResult) -> None:
    """Displays a scan as it was fitted. `LayerInfo.original` keeps it as read, for a rerun.

    napari draws a scan in its acquired planes, so one that is tilted or moved relative to the
    reference would be up to 10 mm off the labels.
    """
    inputs, info = display.result.inputs, get_info(layer)
    if not (inputs and info and info.frame.grid.has_affine and inputs.grid.has_affine):
        return
    original, motion, target = Snapshot.from_layer(layer), inputs.motions.get(channel), inputs.grid
    assert original.info is not None
    grids = info.frame.grid, original.info.frame.grid
    is_on_grid = all(is_same_grid(g.shape, g.affine, target.shape, target.affine) for g in grids)
    if not is_on_grid or (motion is not None and motion.has_moved):
        info = replace(info, frame=display.frame)
        spec = build_image("", inputs.channels[channel], info, contrast_limits=None)
        update_data(layer, spec)
        layer.metadata[INFO_KEY] = replace(info, original=(spec.data, original))


def _resample_as_displayed(data: Any, layer: Snapshot, target: Snapshot, is_labels: bool) -> Any:
    if layer.shape == target.shape and np.allclose(layer.affine, target.affine, atol=1e-3):
        return data
    if not (is_labels and _get_units(layer) == _get_units(target)):
        raise InputError(
            f"{layer.name} and {target.name} are not on one grid, and one of them has no "
            "geometry to align by. Open both from their files, with Open."
        )
    if data.ndim != 3 or len(target.shape) != 3:
        shapes = f"{layer.name} has shape {layer.shape}, but {target.name} has {target.shape}"
        raise InputError(f"{shapes}. Redraw it.")
    data = resample_to_grid(data, layer.affine, target.shape, target.affine, nearest=True)
    return np.nan_to_num(data)


def _find_file_frame(layer: Snapshot) -> Frame | None:
    if layer.info is None:
        return None if layer.path is None or layer.rgb else _match_orientation(layer, layer.path)
    frame, scale = layer.info.frame, layer.transform.get("scale", 1)
    if frame.grid.has_affine and not np.allclose(scale, frame.transform["scale"]):
        raise InputError(
            f"{layer.name} was rescaled in the viewer to {np.round(scale, 3)}, which is not its "
            "file's voxel size. Correct the file's header and open it again."
        )
    return frame if frame.grid.has_affine else None


def _match_orientation(layer: Snapshot, path: Path) -> Frame | None:
    """Other readers drop or mirror the geometry, so compare the layer with all 48 orientations."""
    try:
        scan = read_scan(path)
    except InputError:
        return None
    data = np.squeeze(np.asarray(layer.data))
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        orientation = np.column_stack([axes, signs])
        reoriented = np.squeeze(apply_orientation(scan.data, orientation))
        if reoriented.shape == data.shape and all(
            np.allclose(reoriented[index], data[index], equal_nan=True)
            for index in ((slice(None, None, SCREENING_STRIDE),) * data.ndim, ...)
        ):
            return Frame(scan.grid, orientation, layer.shape, layer.transform)
    return None


def _get_units(layer: Snapshot) -> list[Any]:
    units = layer.transform.get("units") or ["pixel"] * len(layer.shape)
    return [get_application_registry().Unit(unit) for unit in units]


def _infer_spacing(layer: Snapshot) -> np.ndarray | None:
    sizes, units = voxel_sizes(layer.affine), _get_units(layer)
    if all(unit.is_compatible_with("mm") for unit in units):
        return sizes * [(1 * unit).m_as("mm") for unit in units]
    return None if np.allclose(sizes, 1) else sizes


def _get_recorded_name(layer: Snapshot) -> str:
    if layer.is_edited:
        return EDITED_MASK
    if layer.info is not None and layer.info.name:
        return layer.info.name
    return (layer.path or Path(layer.name.replace("\\", "/"))).name


def _hash_scan(scan: Scan | str | None) -> object:
    """By value, because a layer's array can change in place without an event."""
    if not isinstance(scan, Scan):
        return scan
    grid, checksum = scan.grid, isal_zlib.crc32(scan.data.ravel(order="K").data)
    geometry = grid.affine.tobytes(), grid.header.binaryblock, grid.has_spacing, grid.has_affine
    return scan.name, scan.path, checksum, scan.data.strides, grid.ndim, geometry


def _list_spacing_notices(grid: Grid) -> list[Notice]:
    if grid.has_affine:
        return []
    if not grid.has_spacing:
        text = "The scan has no voxel size, so there are no mL. Set the layer's scale."
        return [Notice("no-voxel-size", text)]
    size = " × ".join(f"{side:.3g}" for side in grid.spacing[: grid.ndim])
    return [Notice("assumed-size", f"Voxels are assumed to be {size} mm, from the layer's scale.")]
