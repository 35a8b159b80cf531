"""A disk cache for arrays that take seconds to build."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from isal import isal_zlib
from platformdirs import user_cache_path

from .template import list_template_files

Arrays = dict[str, np.ndarray]
MANIFEST = "checksums.json"
CHUNK_BYTES = 2**18


def list_cache_sources() -> list[Path]:
    """The template's images, and all the code that prepares them."""
    root = Path(__file__).parents[1]
    patterns = "atlas/*.py", "atlas/*.toml", "core/**/*.py", "image/*.py", "tissues.py"
    return [*list_template_files(), *sorted(p for pattern in patterns for p in root.glob(pattern))]


def load_or_build(sources: Iterable[Path], build: Callable[[], Arrays]) -> Arrays:
    """The result of `build`, cached for as long as the files in `sources` are unchanged.

    A cache that fails its checksums is rebuilt. Arrays are memory-mapped, so processes share them.
    """
    key = hashlib.sha256(repr([_compute_checksum(path) for path in sources]).encode()).hexdigest()
    root = Path(os.getenv("TSEM_CACHE_DIR") or user_cache_path("napari-tsem", appauthor=False))
    directory = root / f"template-{key[:16]}"
    with suppress(OSError, ValueError):
        return _read_cache(directory)
    arrays = build()
    with suppress(OSError):  # Without a writable directory, each process builds its own.
        _write_cache(directory, arrays)
    return arrays


def _read_cache(directory: Path) -> Arrays:
    paths = sorted(directory.glob("*.npy"))
    if not paths or json.loads((directory / MANIFEST).read_bytes()) != _list_checksums(paths):
        raise ValueError(f"The files in {directory} do not match {MANIFEST}.")
    return {path.stem: np.asarray(np.load(path, mmap_mode="c")) for path in paths}


def _write_cache(directory: Path, arrays: Arrays) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as staging:
        paths = [Path(staging, f"{name}.npy") for name in arrays]
        for path, array in zip(paths, arrays.values(), strict=True):
            np.save(path, array)
        Path(staging, MANIFEST).write_text(json.dumps(_list_checksums(paths)), encoding="utf-8")
        for path in (*paths, Path(staging, MANIFEST)):
            path.replace(directory / path.name)


def _list_checksums(paths: list[Path]) -> dict[str, int]:
    return {path.name: _compute_checksum(path) for path in paths}


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum = isal_zlib.crc32(chunk, checksum)
    return checksum
