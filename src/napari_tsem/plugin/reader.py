"""napari's reader contribution: files as upright layers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import napari
import numpy as np

from ..errors import InputError
from ..image.resampling import resample_to_grid
from ..io.dicom_signature import is_dicom
from ..io.read import SUFFIXES, Scan, is_dicom_source, read_scan, read_scans, strip_suffix
from ..result.layout import RECORD
from ..result.loading import load
from ..result.record import find_record
from .layers.display_result import CLASSES, DisplayResult
from .layers.frames import Frame
from .layers.metadata import INFO_KEY, LABEL_ROLES, LayerInfo, parse_roles
from .layers.result_layers import build_result_spec
from .layers.specs import Spec, build_image, build_labels

_RESULT_SUFFIXES = ("_dseg.nii.gz", "_seg.nii.gz", ".seg.nrrd")
_NO_LAYERS = [(None,)]  # napari's sentinel for a successful read with nothing to add.
_MAX_PROBED_FILES = 20  # Per directory, to detect DICOM quickly.


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    paths = [Path(name) for name in ([path] if isinstance(path, str) else path)]

    def read_paths(_: object) -> list[Any]:
        # napari passes the files of a drop one by one, and adds each one's layers.
        viewer, specs = napari.current_viewer(), list[Spec]()
        metadata = [layer.metadata for layer in viewer.layers] if viewer else []
        for path in paths:
            specs += read_layers(path, [*metadata, *(spec.options["metadata"] for spec in specs)])
        return [tuple(spec) for spec in specs] or _NO_LAYERS

    return read_paths if all(map(is_supported, paths)) else None


def is_supported(path: Path) -> bool:
    if not path.is_dir():
        return path.name.lower().endswith((*SUFFIXES, RECORD)) or is_dicom(path)
    is_output = any(path.glob("*" + RECORD)) or has_bids_description(path)
    return is_output or any(map(is_dicom, islice(path.iterdir(), _MAX_PROBED_FILES)))


def has_bids_description(directory: Path) -> bool:
    """A batch's output directory has one."""
    return (directory / "dataset_description.json").is_file()


def read_layers(path: Path, open_metadata: Iterable[Mapping[str, Any]] = ()) -> list[Spec]:
    """Empty for a file of a DICOM series that is in `open_metadata` already."""
    infos = (metadata[INFO_KEY] for metadata in open_metadata if INFO_KEY in metadata)
    if any(path.absolute() in info.dicom_files for info in infos):
        return []
    if (record_path := _find_record_path(path)) is not None:
        return [_read_result(record_path, path)]
    return [_build_spec(path.absolute(), scan, echo) for echo, scan in read_scans(path).items()]


def _build_spec(path: Path, scan: Scan, echo: str) -> Spec:
    name, info = strip_suffix(scan.name), LayerInfo(Frame.from_grid(scan.grid), scan.name, path)
    if path.name.lower().endswith(".seg.nrrd"):
        from ..io.nrrd import read_segments

        info = replace(info, classes=read_segments(path))
    elif is_dicom_source(path):
        from ..io.dicom import select_series

        series = select_series(path)
        name, files = series.description, frozenset(map(Path, series.files))
        info = replace(info, dicom_files=files)
    if info.classes or _is_label_map(scan.data, name):
        return build_labels(name, scan.data, info)
    return build_image(f"{echo.upper()}: {name}" if echo else name, scan.data, info)


def _find_record_path(path: Path) -> Path | None:
    if "_desc-aseg" in path.name:  # The regions alone open as plain labels.
        return None
    if path.name.endswith(RECORD) or (path.is_dir() and any(path.glob("*" + RECORD))):
        return find_record(path)
    try:
        return find_record(path) if path.name.endswith(_RESULT_SUFFIXES) else None
    except InputError:  # Another program's labels.
        return None


def _read_result(record_path: Path, path: Path) -> Spec:
    """Only the classes layer. The widget then finds the scans, and adds the other layers."""
    result, name = load(record_path), record_path.name.removesuffix(RECORD)
    frame = Frame.from_grid(result.grid)
    display = DisplayResult.from_result(result, frame, record_path=record_path)
    spec = build_result_spec(CLASSES, display, f"{name} classes")
    spec = spec._replace(data=spec.data.copy())
    if path.name.endswith(".seg.nrrd"):  # It may have been edited in 3D Slicer.
        from ..io.nrrd import get_segmentation_affine, renumber_segments

        scan, affine = read_scan(path), get_segmentation_affine(result.grid)
        labels = renumber_segments(scan.data, path, result.names)
        labels = resample_to_grid(labels, scan.grid.affine, result.grid.shape, affine, nearest=True)
        spec.data[...] = frame.to_layer(np.nan_to_num(labels))
    return spec


def _is_label_map(data: np.ndarray, name: str) -> bool:
    """Non-negative integers, and either binary or named as labels."""
    maximum, has_label_name = data.max(), any(role in LABEL_ROLES for role in parse_roles(name))
    is_in_range = maximum == 1 or (has_label_name and maximum <= np.iinfo(np.uint16).max)
    return bool(is_in_range and data.min() >= 0 and (data == np.rint(data)).all())
