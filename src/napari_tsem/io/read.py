"""Scans from files, nibabel images and arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.fileholders import FileHolder
from nibabel.spatialimages import SpatialImage

from ..errors import InputError, get_error_cause, is_out_of_memory
from .dicom_signature import is_dicom
from .grid import Grid
from .limits import check_shape
from .nifti import load_image

NRRD_SUFFIXES = (".seg.nrrd", ".nrrd", ".nhdr")
SUFFIXES = (".nii.gz", ".nii", ".mgz", ".mgh", ".hdr", ".img", ".img.gz", *NRRD_SUFFIXES)
DUAL_ECHO_SUFFIX = "_PDT2"  # BIDS's suffix for a file of two volumes: the PD, then the T2.
DICOM_NAME = "dicom"  # Replaces a series' file or directory name, which is often the patient's.
CHUNK_BYTES = 2**18  # Decompressed per read. It fits in the CPU cache.


@dataclass(frozen=True, eq=False)
class Scan:
    data: np.ndarray  # 3D float32, in the file's axis order.
    grid: Grid
    name: str = ""  # The file name, without its directory. Empty for an in-memory image.
    path: Path | None = None  # Of the source file. Outputs never record it.


Source = str | os.PathLike[str] | SpatialImage | np.ndarray | Scan


def read_scans(source: Source, spacing: object = None, role: str = "scan") -> dict[str, Scan]:
    """Read a dual-echo series under the keys "t2" and "pd", and any other source under "".

    `spacing` applies to arrays. `role` identifies a source without a file name in errors.
    """
    if isinstance(source, Scan):
        return {"": source}
    if isinstance(source, str | os.PathLike):
        with _wrap_read_errors(os.fspath(source)):
            path = Path(source).expanduser()
            return {key: replace(scan, path=path) for key, scan in _read_path(path).items()}
    with _wrap_read_errors(role):
        if isinstance(source, SpatialImage):
            return _convert_nibabel_image(source, spacing)
        shape = np.shape(source)
        check_shape(shape)
        return {"": Scan(_to_volume(np.asarray(source)), Grid.from_spacing(shape, spacing))}


def read_scan(source: Source, spacing: object = None, role: str = "scan") -> Scan:
    """Like `read_scans`, for one image. `role` selects the echo of a dual-echo series."""
    scans = read_scans(source, spacing, role)
    if "" not in scans and role not in scans:
        message = f"{source}: it contains a PD and a T2, so give it as pd or t2, not as {role}."
        raise InputError(message, "several-volumes")
    return scans.get("") or scans[role]


def read_saved_image(path: Path) -> Scan:
    """Read an image of a saved result. Its record, not its header, resolves an ambiguous grid."""
    with _wrap_read_errors(str(path)):
        _check_file(path)
        with _open_image(path) as image:
            check_shape(image.shape)
            grid = Grid.from_nifti(image.shape, image.header)
            return Scan(_to_volume(np.asanyarray(image.dataobj)), grid, path.name)


def strip_suffix(name: str) -> str:
    """Return the file name without its image suffix."""
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def is_dicom_source(path: Path) -> bool:
    """Whether `path` is read as a DICOM series. A file's content overrides its suffix."""
    if os.path.isdir(path) or not path.name.lower().endswith(SUFFIXES):  # noqa: PTH112 (never raises)
        return True
    # An Analyze .img is raw voxels, which can match the first tag of a DICOM file with no magic.
    with suppress(OSError):  # Reading the file reports the error.
        has_header = any(path.with_suffix(suffix).exists() for suffix in (".hdr", ".HDR"))
        return is_dicom(path, require_magic=has_header)
    return False


def list_source_files(path: Path) -> list[Path]:
    """Return every file that reading `path` may use."""
    if is_dicom_source(path):
        return list(filter(is_dicom, (path if path.is_dir() else path.parent).iterdir()))
    if path.name.lower().endswith((".hdr", ".img", ".img.gz", ".nhdr")):
        prefix = strip_suffix(path.name) + "."
        return [file for file in path.parent.iterdir() if file.name.startswith(prefix)]
    return [path]


@contextmanager
def _wrap_read_errors(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}", error.code or "damaged") from None
    except PermissionError as error:
        # It can be another file in a DICOM directory, or the other file of an Analyze pair.
        message = f"{error.filename or source}: permission denied. Check its read permissions."
        raise InputError(message, "no-permission") from None
    except Exception as error:  # The format libraries raise many types for a damaged file.
        if is_out_of_memory(error):
            raise
        reason = f"cannot be read; it may be damaged or truncated ({get_error_cause(error)})"
        raise InputError(f"{source}: {reason}. Copy or convert it again.", "damaged") from error


class _GzipFile(igzip.IGzipFile):
    """Three times as fast as the gzip that nibabel would use, with no second copy in memory."""

    def readinto(self, buffer: Any) -> int:
        view, offset = memoryview(buffer).cast("B"), 0
        while chunk := self.read(min(CHUNK_BYTES, len(view) - offset)):
            view[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        return offset


@contextmanager
def _open_image(path: Path) -> Iterator[Any]:
    name = path.name.lower()
    if not name.endswith((".nii.gz", ".mgz")):
        yield load_image(path)
        return
    # nibabel detects the NIfTI version from the header alone, but would decompress a whole MGZ.
    image_class: Any = nib.MGHImage if name.endswith(".mgz") else type(load_image(path))
    with _GzipFile(path) as file:
        yield image_class.from_file_map({"image": FileHolder(str(path), file)}, mmap=False)
        file.seek(0, os.SEEK_END)  # The checksum is verified only at the end of the stream.


def _check_file(path: Path) -> None:
    if not path.exists():
        raise InputError("no such file. Check the path.", "missing")
    if not os.access(path, os.R_OK):  # Some libraries would report an unknown format instead.
        raise PermissionError
    if path.is_file() and path.stat().st_size == 0:
        raise InputError("the file is empty. Copy or convert it again.", "damaged")


def _read_path(path: Path) -> dict[str, Scan]:
    _check_file(path)
    # The DICOM and NRRD libraries are slow to import.
    if is_dicom_source(path):
        from .dicom import read_dicom

        echoes = read_dicom(path).items()
        return {role: Scan(_to_volume(data), grid, DICOM_NAME) for role, (data, grid) in echoes}
    if path.name.lower().endswith(NRRD_SUFFIXES):
        from .nrrd import read_nrrd

        data, grid = read_nrrd(path)
        return {"": Scan(_to_volume(data), grid, path.name)}
    with _open_image(path) as image:
        return _convert_nibabel_image(image)


def _convert_nibabel_image(image: Any, spacing: object = None) -> dict[str, Scan]:
    name = Path(image.get_filename() or "").name
    is_dual_echo = strip_suffix(name).endswith(DUAL_ECHO_SUFFIX) and image.shape[3:] == (2,)
    check_shape(image.shape[:3] if is_dual_echo else image.shape)
    grid, data = _build_grid(image, spacing), np.asanyarray(image.dataobj)
    volumes = {"t2": data[..., 1], "pd": data[..., 0]} if is_dual_echo else {"": data}
    path = Path(image.get_filename()) if name else None
    return {role: Scan(_to_volume(volume), grid, name, path) for role, volume in volumes.items()}


def _build_grid(image: Any, spacing: object) -> Grid:
    header = image.header
    if image.affine is None:
        return Grid.from_spacing(image.shape, spacing)
    if isinstance(header, nib.Nifti1Header):
        image.update_header()  # An in-memory image's affine may be newer than its header.
        return Grid.from_nifti(image.shape, header).with_scanner_spacing()
    # Analyze has no orientation, unless SPM stored one in a .mat sidecar.
    is_analyze = isinstance(header, nib.AnalyzeHeader)
    if is_analyze and np.allclose(image.affine, header.get_best_affine()):
        return Grid.from_zooms(image.shape, nib.affines.voxel_sizes(image.affine))
    return Grid.from_affine(image.shape, image.affine)


def _to_volume(data: np.ndarray) -> np.ndarray:
    if data.dtype.kind not in "biuf":
        message = f"the voxel dtype is {data.dtype}, not a real scalar. Give one greyscale channel."
        raise InputError(message, "not-numbers")
    with np.errstate(over="ignore"):  # Overflow gives inf, which is later counted as missing.
        return np.asarray(data, np.float32).reshape((*data.shape, 1)[:3])
