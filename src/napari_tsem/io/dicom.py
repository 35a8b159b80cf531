"""DICOM series. Classic and enhanced series are both parsed to a list of frames, then validated."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from nibabel.affines import from_matvec
from pydicom import uid

from ..core.threads import map_parallel
from ..errors import InputError, get_error_cause, is_out_of_memory
from ..registration.transform import RAS_TO_LPS
from .dicom_signature import is_dicom
from .grid import Grid
from .limits import check_shape

# Rounding in headers stays well within these three tolerances.
SLICE_STEP_RTOL = 0.05
POSITION_ATOL_MM = 0.01
PIXEL_STEP_ATOL_MM = 0.001  # Between the pixel steps of two slices of one stack.
MAX_PD_ECHO_MS, MIN_T2_ECHO_MS = 45, 50
MIN_REFORMAT_FRAMES = 3
# Values of ImageType, FrameType and ComplexImageComponent.
_NON_ANATOMICAL = {"LOCALIZER", "MOSAIC", "P", "PHASE", "PHASE MAP"}
_NON_MAGNITUDE = {"R", "REAL", "I", "IMAGINARY"}  # Used only if alone, as in phase-sensitive IR.
_PROJECTION = "PROJECTION IMAGE"  # Philips: reformats, but also MIPs and reference images.
# Image SOP classes whose names do not contain "Image Storage".
_OTHER_IMAGE_CLASSES = {uid.ParametricMapStorage, uid.SegmentationStorage}
_SYNTAX_BY_ENCODING: dict[Any, uid.UID] = {  # Keyed by (is implicit VR, is little-endian).
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_PIXEL_KEYWORDS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated", "BitsStored"),
    *("HighBit", "PixelRepresentation", "PixelData"),
)

# pydicom warns of every non-conforming text value, and none of them is used here.
warnings.filterwarnings("ignore", category=UserWarning, module="pydicom")


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice. Lengths are in mm, and directions in DICOM's LPS."""

    file: Path
    index: int  # Within `file`.
    size: tuple[int, int]  # Columns and rows.
    position: np.ndarray | None
    pixel_steps: np.ndarray | None  # (2, 3): to the next column, and to the next row.
    thickness: float
    echo_ms: float
    slope: float
    intercept: float
    image_type: frozenset[str]
    is_secondary_capture: bool

    def has_pixel_steps(self, expected: np.ndarray) -> bool:
        steps = self.pixel_steps
        return steps is not None and np.allclose(steps, expected, 0, PIXEL_STEP_ATOL_MM)


@dataclass
class Series:
    frames: list[Frame] = field(default_factory=list)
    title: str = ""
    errors: dict[Path, InputError] = field(default_factory=dict)  # By invalid file.

    @property
    def files(self) -> tuple[str, ...]:
        """`read_scan` reads the whole series from any one of these paths."""
        return tuple(dict.fromkeys(str(frame.file) for frame in self.frames))

    @property
    def description(self) -> str:
        return f"series {self.title} ({len(self.files)} files)"

    @property
    def anatomical_frames(self) -> list[Frame]:
        frames = [frame for frame in self.frames if not frame.image_type & _NON_ANATOMICAL]
        frames = [frame for frame in frames if not frame.is_secondary_capture] or frames
        acquired = [frame for frame in frames if _PROJECTION not in frame.image_type]
        frames = acquired or _select_reformat_frames(frames)
        return [frame for frame in frames if not frame.image_type & _NON_MAGNITUDE] or frames

    @property
    def is_reformat(self) -> bool:
        return all(_PROJECTION in frame.image_type for frame in self.anatomical_frames)


def _select_reformat_frames(frames: list[Frame]) -> list[Frame]:
    """Return the parallel majority of `frames`. A rotating MIP or a 3-plane survey has none."""
    steps = [frame.pixel_steps for frame in frames if frame.pixel_steps is not None]
    if not steps:
        return []
    median = np.median(steps, axis=0)
    parallel = [frame for frame in frames if frame.has_pixel_steps(median)]
    is_stack = len(parallel) >= MIN_REFORMAT_FRAMES and 2 * len(parallel) > len(frames)
    return parallel if is_stack else []


def list_series(directory: Path) -> list[Series]:
    """Return the series that have anatomical frames. Subdirectories are not searched."""
    return [series for series in _index_directory(directory) if series.anatomical_frames]


def _index_directory(directory: Path) -> list[Series]:
    """Group the image files by series. An invalid file is an error of its own series only."""
    by_uid = defaultdict[str | None, Series](Series)
    for file in filter(is_dicom, sorted(directory.iterdir())):
        series_uid = None  # Stays None if the header is too damaged to identify the series.
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            series_uid = str(header.get("SeriesInstanceUID") or "")
            if _is_image(file, header):
                by_uid[series_uid].frames += list(_parse_frames(file, header))
                parts = (header.get(key) or "" for key in ("SeriesNumber", "SeriesDescription"))
                by_uid[series_uid].title = " ".join(map(str, parts)).strip()
        except Exception as error:  # pydicom raises many types for a damaged header.
            by_uid[series_uid].errors[file] = _wrap_file_error(file, error)
    return list(by_uid.values())


def _get_sop_class(header: pydicom.FileDataset) -> uid.UID:
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(sop_class or "")


def _is_image(file: Path, header: pydicom.FileDataset) -> bool:
    """Decide by SOP class: raw data and spectroscopy objects have Rows and Columns too."""
    if "Rows" not in header:
        return False
    sop_class = _get_sop_class(header)
    if sop_class.type == "SOP Class":
        return "Image Storage" in sop_class.name or sop_class in _OTHER_IMAGE_CLASSES
    # A private or absent SOP class does not identify the content.
    return "PixelData" in pydicom.dcmread(file, defer_size=0, force=True)


def _wrap_file_error(file: Path, error: Exception) -> InputError:
    """Name `file`, which need not be the path that the user gave. Re-raise a memory error."""
    if is_out_of_memory(error):
        raise error
    if isinstance(error, InputError):
        return InputError(f"file {file.name}: {error}", error.code)
    message = f"file {file.name} is damaged or truncated ({get_error_cause(error)})."
    return InputError(f"{message} Copy or export it again.", "damaged")


def _create_series_error(reason: str, code: str) -> InputError:
    return InputError(f"{reason}. Export the one volume again, or convert it with dcm2niix.", code)


def read_dicom(path: Path) -> dict[str, tuple[np.ndarray, Grid]]:
    """Read `select_series(path)`. The keys are "t2" and "pd" for two echoes, and "" for one."""
    frames = select_series(path).anatomical_frames
    echo_times = sorted({frame.echo_ms for frame in frames})
    if len(echo_times) == 1:
        return {"": _stack_frames(frames)}
    if len(echo_times) > 2 or echo_times[0] > MAX_PD_ECHO_MS or echo_times[1] < MIN_T2_ECHO_MS:
        times = ", ".join(f"{time:g}" for time in echo_times)
        reason = f"the series has several echoes ({times} ms) that are not a PD and a T2"
        raise _create_series_error(reason, "several-volumes")
    pd, t2 = ([frame for frame in frames if frame.echo_ms == time] for time in echo_times)
    return {"t2": _stack_frames(t2), "pd": _stack_frames(pd)}


def select_series(path: Path) -> Series:
    """Return the series that contains the file `path`, or the only one in the directory `path`."""
    if path.is_dir():
        indexed = _index_directory(path)
    else:
        indexed = _index_directory(path.parent) if is_dicom(path) else []
        indexed = [each for each in indexed if str(path) in each.files or path in each.errors]
    candidates = [series for series in indexed if series.anatomical_frames]
    # Reformats are usually exported beside the series that they were computed from.
    candidates = [series for series in candidates if not series.is_reformat] or candidates
    if len(candidates) > 1:
        choices = "".join(f"\n  {series.files[0]}: {series.description}" for series in candidates)
        message = f"the directory has several series. Select one by giving its file:{choices}"
        raise InputError(message, "several-series")
    if errors := [error for series in candidates or indexed for error in series.errors.values()]:
        raise errors[0]
    if not candidates:
        raise InputError(
            "this is not a scan that can be read. Give a NIfTI, MGZ, Analyze or NRRD file, or the "
            "directory with the files of a DICOM series other than a localiser or phase images.",
            "not-a-scan",
        )
    return candidates[0]


def _parse_frames(file: Path, header: pydicom.FileDataset) -> Iterator[Frame]:
    if not (header.get("Rows") and header.get("Columns")):
        raise ValueError(f"Rows is {header.get('Rows')} and Columns is {header.get('Columns')}")
    per_frame_groups = header.get("PerFrameFunctionalGroupsSequence")
    if not per_frame_groups:
        frame_count = int(header.get("NumberOfFrames") or 1)
        check_shape((header.Columns, header.Rows, frame_count))
        per_frame_groups = [{}] * frame_count
    shared_group = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    for index, frame_group in enumerate(per_frame_groups):
        yield _parse_frame(file, index, header, [frame_group, shared_group])


def _parse_frame(file: Path, index: int, header: pydicom.FileDataset, groups: list[Any]) -> Frame:
    def get_value(sequence: str, *keywords: str) -> Any:
        """Search the functional `groups` of an enhanced file, then the top-level dataset."""
        datasets = [*(group.get(sequence)[0] for group in groups if group.get(sequence)), header]
        values = (dataset.get(keyword) for dataset in datasets for keyword in keywords)
        return next((value for value in values if value not in (None, "")), None)

    position = get_value("PlanePositionSequence", "ImagePositionPatient")
    orientation = get_value("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = get_value("PixelMeasuresSequence", "PixelSpacing")
    origin = pixel_steps = None
    if position and orientation and spacing:
        origin = _parse_vector(position, "ImagePositionPatient", 3)
        directions = _parse_vector(orientation, "ImageOrientationPatient", 6).reshape(2, 3)
        pixel_steps = directions * _parse_vector(spacing, "PixelSpacing", 2)[::-1, None]
    types = get_value("MRImageFrameTypeSequence", "FrameType", "ImageType") or ()
    component = get_value("MRImageFrameTypeSequence", "ComplexImageComponent")
    return Frame(
        file,
        index,
        (header.Columns, header.Rows),
        origin,
        pixel_steps,
        thickness=float(get_value("PixelMeasuresSequence", "SliceThickness") or 1),
        echo_ms=round(float(get_value("MREchoSequence", "EffectiveEchoTime", "EchoTime") or 0), 1),
        slope=float(get_value("PixelValueTransformationSequence", "RescaleSlope") or 1),
        intercept=float(get_value("PixelValueTransformationSequence", "RescaleIntercept") or 0),
        image_type=frozenset([*([types] if isinstance(types, str) else types), component or ""]),
        is_secondary_capture="Secondary Capture" in _get_sop_class(header).name,
    )


def _parse_vector(value: Any, keyword: str, length: int) -> np.ndarray:
    vector = np.array(value, float)
    if vector.shape != (length,) or not np.isfinite(vector).all():
        raise ValueError(f"{keyword} must be {length} finite numbers, but is {value}")
    return vector


def _stack_frames(frames: list[Frame]) -> tuple[np.ndarray, Grid]:
    size, pixel_steps, thickness = frames[0].size, frames[0].pixel_steps, frames[0].thickness
    if pixel_steps is None and len(frames) == 1:
        return _read_frames(frames)[:, :, 0], Grid.from_spacing(size)
    if pixel_steps is None:
        reason = "the slices lack ImagePositionPatient, ImageOrientationPatient or PixelSpacing"
        raise _create_series_error(reason, "geometry")
    if not all(frame.has_pixel_steps(pixel_steps) and frame.size == size for frame in frames):
        reason = "the slices differ in Rows, Columns, ImageOrientationPatient or PixelSpacing"
        raise _create_series_error(reason, "uneven")
    check_shape((*size, len(frames)))
    normal = np.cross(*pixel_steps)
    if not np.linalg.norm(normal) > 0:
        reason = f"ImageOrientationPatient × PixelSpacing, {pixel_steps.tolist()}, spans no plane"
        raise _create_series_error(reason, "geometry")
    normal /= np.linalg.norm(normal)
    frames = sorted(frames, key=lambda frame: normal @ np.asarray(frame.position))
    positions = np.array([frame.position for frame in frames])
    data, positions = _drop_duplicates(_read_frames(frames), positions)

    slice_steps = np.diff(positions, axis=0) if len(positions) > 1 else thickness * normal[None]
    step = slice_steps.mean(axis=0)  # Also correct with gantry tilt.
    if (deviation := np.abs(slice_steps - step).max()) >= SLICE_STEP_RTOL * np.linalg.norm(step):
        reason = f"the slices are not evenly spaced (by {deviation:.3g} mm), so some are missing"
        raise _create_series_error(reason, "uneven")
    affine = from_matvec(np.column_stack([*pixel_steps, step]), positions[0])
    return data, Grid.from_affine(data.shape, RAS_TO_LPS @ affine)


def _drop_duplicates(data: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exports often repeat a slice. Two different slices at one position are two volumes."""
    distances = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    duplicates = np.flatnonzero(distances < POSITION_ATOL_MM) + 1
    if not len(duplicates):
        return data, positions
    if any(not np.array_equal(data[:, :, index], data[:, :, index - 1]) for index in duplicates):
        reason = "the series has several volumes, as a time series does"
        raise _create_series_error(reason, "several-volumes")
    return np.delete(data, duplicates, axis=2), np.delete(positions, duplicates, axis=0)


def _read_frames(frames: list[Frame]) -> np.ndarray:
    """Return (columns, rows, frames), with each frame's rescale slope and intercept applied."""
    files = list(dict.fromkeys(frame.file for frame in frames))
    stored_values = dict(zip(files, map_parallel(_read_pixel_data, files), strict=True))
    data = np.empty((*frames[0].size, len(frames)), np.float32, order="F")
    for index, frame in enumerate(frames):
        values = stored_values[frame.file][frame.index].T
        data[:, :, index] = values * np.float32(frame.slope) + np.float32(frame.intercept)
    return data


def _read_pixel_data(file: Path) -> np.ndarray:
    """Return the stored values, of shape (frames, rows, columns)."""
    try:
        dataset = pydicom.dcmread(file, force=True)
        photometric = dataset.get("PhotometricInterpretation", "MONOCHROME")
        if not photometric.startswith("MONOCHROME"):
            message = f"the image is in colour ({photometric}). Give one greyscale channel."
            raise InputError(message, "not-numbers")
        if "PixelData" not in dataset:
            raise EOFError("PixelData is missing")
        if dataset.file_meta.get("TransferSyntaxUID") is None:  # The oldest files omit it.
            dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[dataset.original_encoding]
        syntax = dataset.file_meta.TransferSyntaxUID
        needs_itk = syntax.is_compressed and syntax != uid.RLELossless
        values = _decode_with_itk(dataset) if needs_itk else dataset.pixel_array
        return values.reshape(-1, dataset.Rows, dataset.Columns)
    except Exception as error:  # The codecs raise many types for damaged data.
        raise _wrap_file_error(file, error) from error


def _decode_with_itk(source: pydicom.Dataset) -> np.ndarray:
    """Decode JPEG, JPEG-LS or JPEG 2000, for which pydicom has no codec.

    ITK gets only the pixel attributes, or it would rescale, invert and validate the geometry.
    """
    import SimpleITK as sitk  # It is slow to import.

    elements = (source[keyword] for keyword in _PIXEL_KEYWORDS if keyword in source)
    dataset = pydicom.Dataset({element.tag: element for element in elements})
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = source.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pixels.dcm")
        dataset.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
