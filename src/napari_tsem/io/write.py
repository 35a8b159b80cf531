"""Atomic writing of images and tables: no file is left partially written."""

import csv
import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from ..core.threads import map_parallel
from ..errors import InputError
from .grid import Grid

Writer = Callable[[Path], object]
STAGING_PREFIX = ".tsem-partial-"


class ExistingFileError(InputError):
    """An output file exists. The viewer catches this and offers to overwrite."""


def write_files(
    directory: Path, writers: Mapping[str, Writer], overwrite: bool, stale: Iterable[str] = ()
) -> list[Path]:
    """Write to a staging directory, then rename. Overwriting also deletes the `stale` names.

    The last name is a commit marker: it is written last, deleted first and renamed last.
    """
    *data_names, marker_name = writers
    stale = [name for name in stale if name not in writers]
    check_writable(directory, [] if overwrite else writers)
    # Not `mkdtemp`: on Windows, files keep its owner-only permissions when they are moved out.
    staging = directory / (STAGING_PREFIX + uuid.uuid4().hex[:12])
    try:
        staging.mkdir()
        map_parallel(lambda name: writers[name](staging / name), data_names)
        writers[marker_name](staging / marker_name)
        if not overwrite:
            _reserve_names(directory, list(writers))
        elif data_names or stale:
            for name in (marker_name, *stale):
                (directory / name).unlink(missing_ok=True)
        return [(staging / name).replace(directory / name) for name in writers]
    except OSError as error:
        raise _create_write_error(directory, error) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def save_text(path: Path, text: str, overwrite: bool = True) -> Path:
    """Write one file atomically: it is never absent or incomplete while it is replaced."""
    writers = {path.name: lambda staged: staged.write_bytes(text.encode())}
    return write_files(path.parent, writers, overwrite)[0]


def _reserve_names(directory: Path, names: list[str]) -> None:
    """Create the files exclusively, so that only one of two concurrent runs succeeds."""
    for index, name in enumerate(names):
        try:
            (directory / name).touch(exist_ok=False)
        except FileExistsError:
            for reserved in names[:index]:
                (directory / reserved).unlink()
            raise _create_exists_error(directory / name) from None


def check_writable(directory: Path, new_names: Iterable[str] = ()) -> None:
    """Create `directory`. Raise if it is not writable or contains any of `new_names`."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise _create_write_error(directory, error) from error
    for name in new_names:
        if (directory / name).exists():
            raise _create_exists_error(directory / name)


def _create_exists_error(path: Path) -> ExistingFileError:
    advice = "Choose another directory, or allow overwriting (--overwrite, or overwrite=True)."
    return ExistingFileError(f"{path} exists. {advice}", "cannot-write")


def _create_write_error(directory: Path, error: OSError) -> InputError:
    message = f"Cannot write to {directory}: {error.strerror or error}."
    return InputError(f"{message} Choose another directory, or free disk space.", "cannot-write")


def write_nifti(path: Path, volume: np.ndarray, grid: Grid) -> None:
    image_class = nib.Nifti2Image if isinstance(grid.header, nib.Nifti2Header) else nib.Nifti1Image
    volume = volume.astype(np.uint8) if volume.dtype == bool else volume
    # With no affine, nibabel keeps the header's qform and sform as they are.
    image = image_class(grid.to_input_shape(volume.reshape(grid.shape)), None, grid.header)
    image.set_data_dtype(volume.dtype)
    image.header["pixdim"] = grid.header["pixdim"]
    if grid.has_spacing and not grid.header["xyzt_units"]:  # An unset unit was read as mm.
        image.header.set_xyzt_units("mm")
    if not path.name.lower().endswith(".nii.gz"):
        nib.save(image, path)
        return
    # ISA-L has the compression ratio of zlib's fastest level, at nine times its speed.
    # With no name or time in the gzip header, the same image always gives the same bytes.
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        image.to_stream(stream)


def write_json(path: Path, content: object) -> None:
    path.write_bytes(format_json(content).encode())


def format_json(content: object) -> str:
    return json.dumps(content, indent=2) + "\n"


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write a TSV file, with a column for each key that any row has."""
    columns = list_columns(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(map(format_cell, columns))
        writer.writerows([format_cell(row.get(column)) for column in columns] for row in rows)


def list_columns(rows: Sequence[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def format_cell(value: object) -> str:
    """Format as in BIDS. Text that a spreadsheet would evaluate is escaped with an apostrophe."""
    if isinstance(value, str):
        text = " ".join(value.split())
        return "'" + text if text.startswith(("=", "+", "-", "@")) else text or "n/a"
    if isinstance(value, float | np.floating):
        return f"{value:.7g}" if np.isfinite(value) else "n/a"
    return "n/a" if value is None else str(value)
