"""NRRD images, and 3D Slicer's segmentations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from ..errors import InputError, get_error_cause
from ..image.itk import to_itk_image
from ..registration.transform import RAS_TO_LPS
from .grid import Grid
from .limits import check_shape

DEFAULT_COLOR = "0.5 0.5 0.5"  # Slicer's, for a segment that has none.
_SEGMENT_ID = "Segment_{}"  # Formatted with the label.
_MM_PER_UNIT = {
    r"|mm|millimet(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1000.0,
    r"um|microns?|micromet(er|re)s?": 0.001,
}
# By the space that ITK reports. It converts 3D RAS and LAS to LPS, but not their 4D forms.
_ANATOMICAL_SPACE_TO_RAS = {
    "left-posterior-superior": RAS_TO_LPS,
    "left-posterior-superior-time": RAS_TO_LPS,
    "left-anterior-superior-time": np.diag([-1.0, 1.0, 1.0, 1.0]),
    "right-anterior-superior-time": np.eye(4),
}
_GEOMETRY_FIELD = re.compile(r"(space ?units|space ?directions|spacings): (.*)", re.IGNORECASE)


class Segment(NamedTuple):
    id: str
    name: str
    color: str
    layer: int  # Slicer stores overlapping segments on separate layers.
    value: int  # The label value on that layer.


def read_nrrd(path: Path) -> tuple[np.ndarray, Grid]:
    """A segmentation's layers are merged into one image, with the labels of `read_segments`."""
    reader = _read_header(path)
    segments = _parse_segments(reader) if path.name.lower().endswith(".seg.nrrd") else {}
    size, layer_count = reader.GetSize(), reader.GetNumberOfComponents()
    check_shape((*size, *(1,) * (3 - len(size)), 1 if segments else layer_count))
    check_shape((int(np.prod(size)), layer_count))  # The limit applies to all layers together.
    data = sitk.GetArrayFromImage(reader.Execute()).T
    if layer_count > 1:
        layers, data = data, np.zeros(size, np.float32)
        for label, segment in segments.items():  # A later segment overwrites, as in Slicer.
            data[layers[segment.layer] == segment.value] = label
    return data, _build_grid(data.shape, reader)


def _build_grid(shape: tuple[int, ...], reader: sitk.ImageFileReader) -> Grid:
    fields = _find_geometry_fields(Path(reader.GetFileName()))
    file_ndim = reader.GetDimension()
    ndim = min(file_ndim, 3)
    units = re.findall(r'"(.*?)"', fields.get("spaceunits", ""))[:ndim]
    units = units or [_get_metadata(reader, f"NRRD_units[{axis}]") for axis in range(ndim)]
    mm_per_unit = np.array([_parse_unit(unit) for unit in units])
    spacing = np.array(reader.GetSpacing()[:ndim])
    if "spacedirections" not in fields:
        if re.search(r"\d", fields.get("spacings", "")):  # Unknown spacings are "nan".
            return Grid.from_zooms(shape, spacing * mm_per_unit)
        return Grid.from_spacing(shape)

    direction = np.reshape(reader.GetDirection(), (file_ndim, file_ndim))[:ndim, :ndim]
    affine = np.eye(4)
    affine[:ndim, :ndim], affine[:ndim, 3] = direction * spacing, reader.GetOrigin()[:ndim]
    affine[:ndim] *= mm_per_unit[:, None]
    space = _get_metadata(reader, "NRRD_space")
    grid = Grid.from_affine(shape, _ANATOMICAL_SPACE_TO_RAS.get(space, RAS_TO_LPS) @ affine)
    if space in _ANATOMICAL_SPACE_TO_RAS:
        return grid
    # The affine still aligns other images in this space, but a qform or sform would assert RAS.
    return replace(grid, header=Grid.from_zooms(shape, grid.spacing).header, is_oriented=False)


def _find_geometry_fields(path: Path) -> dict[str, str]:
    """Return the raw text of the geometry fields, by lower-case name without spaces.

    ITK discards `space units`, and does not report whether spacing and direction are defaults.
    """
    with path.open(encoding="latin-1") as file:
        matches = map(_GEOMETRY_FIELD.match, takewhile(str.strip, file))
        return {match[1].lower().replace(" ", ""): match[2] for match in matches if match}


def _parse_unit(unit: str) -> float:
    for pattern, mm_per_unit in _MM_PER_UNIT.items():
        if re.fullmatch(pattern, unit.lower()):
            return mm_per_unit
    raise InputError(f"the length unit {unit!r} is unknown. Save the image in mm.", "geometry")


def get_segmentation_affine(grid: Grid) -> np.ndarray:
    """Return the voxel-to-RAS affine of a `.seg.nrrd` that overlays `grid`'s scan in Slicer."""
    header_grid = Grid.from_nifti(grid.shape, grid.header)
    is_default_affine = not grid.has_affine or np.allclose(grid.affine, header_grid.affine)
    if is_default_affine and not header_grid.is_oriented:
        return RAS_TO_LPS @ np.diag([*grid.spacing, 1])  # ITK's default differs from nibabel's.
    return grid.affine


def write_segments(
    path: Path, labels: np.ndarray, grid: Grid, segments: Mapping[int, tuple[str, str]]
) -> None:
    """`segments` maps each label to its name and colour."""
    dtype = np.min_scalar_type(max(int(labels.max()), *segments))
    volume = labels.reshape(grid.shape).astype(dtype)
    image = to_itk_image(volume, RAS_TO_LPS @ get_segmentation_affine(grid))
    if not grid.is_oriented:
        image.SetMetaData("NRRD_space", "3D-right-handed")  # A non-anatomical space.
    image.SetMetaData("Segmentation_MasterRepresentation", "Binary labelmap")
    image.SetMetaData("Segmentation_ContainedRepresentationNames", "Binary labelmap|")
    image.SetMetaData("Segmentation_ReferenceImageExtentOffset", "0 0 0")
    for index, (label, (name, color)) in enumerate(segments.items()):
        fields = {
            "ID": _SEGMENT_ID.format(label),
            "Name": name,
            "NameAutoGenerated": "0",
            "Color": " ".join(f"{byte / 255:.6f}" for byte in bytes.fromhex(color[1:])),
            "ColorAutoGenerated": "0",
            "LabelValue": str(label),
            "Layer": "0",
            "Extent": " ".join(f"0 {size - 1}" for size in grid.shape),
        }
        for key, value in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:  # For example, the disk is full.
        raise OSError(get_error_cause(error)) from error


def read_segments(path: Path) -> dict[int, tuple[str, str]]:
    """Return each label's name and colour. `read_scan` reads the label image."""
    segments = sorted(_parse_segments(_read_header(path)).items())
    return {label: (segment.name, segment.color) for label, segment in segments}


def renumber_segments(labels: np.ndarray, path: Path, names: Sequence[str]) -> np.ndarray:
    """Map the `labels` of the segmentation at `path` to 1, 2, ... in the order of `names`.

    Slicer renumbers segments when it saves, so they are matched by name or, if renamed, by ID.
    """
    by_id = {_SEGMENT_ID.format(label): label for label in range(1, len(names) + 1)}
    output = np.zeros(labels.shape, np.float32)
    for label, segment in _parse_segments(_read_header(path)).items():
        target = names.index(segment.name) + 1 if segment.name in names else by_id.get(segment.id)
        if target is None and (labels == label).any():
            raise InputError(
                f"{path.name}: the segment {segment.name!r} is none of this result's classes "
                f"({', '.join(names)}). Give it one of their names, or open a copy of the file."
            )
        output[labels == label] = target or 0
    return output


def _parse_segments(reader: sitk.ImageFileReader) -> dict[int, Segment]:
    """Key each segment by its value, or by an unused label if another layer has that value."""
    segments: list[Segment] = []
    while reader.HasMetaDataKey((prefix := f"Segment{len(segments)}_") + "ID"):
        keys = "ID", "Name", "Color", "Layer", "LabelValue"
        id_, name, color, layer, value = (_get_metadata(reader, prefix + key) for key in keys)
        rgb = bytes(round(255 * float(part)) for part in (color or DEFAULT_COLOR).split())
        layer_index = int(layer or len(segments))  # Before Slicer 4.11: one layer per segment.
        segments.append(Segment(id_, name, f"#{rgb.hex()}", layer_index, int(value or 1)))
    by_label: dict[int, Segment] = {}
    for segment in segments:
        unused_label = 1 + max([*by_label, *(each.value for each in segments)])
        by_label[unused_label if segment.value in by_label else segment.value] = segment
    return by_label


def _read_header(path: Path) -> sitk.ImageFileReader:
    """Return a reader that has read the header but not the voxels."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _get_metadata(reader: sitk.ImageFileReader, key: str) -> str:
    text = reader.GetMetaData(key).strip() if reader.HasMetaDataKey(key) else ""
    return text.encode(errors="replace").decode()
