"""A batch's output directory: a BIDS derivatives dataset that several processes may write to."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from ..errors import InputError
from ..io.write import STAGING_PREFIX, check_writable, format_json, save_text

TOOL = "napari-tsem"
DESCRIPTION, INDEX_PAGE = "dataset_description.json", "index.html"
VOLUMES_TABLE, REGIONS_TABLE = "volumes.tsv", "regions.tsv"
_README = (
    f"Tissue segmentations made by {TOOL}.\n\n{VOLUMES_TABLE} and {REGIONS_TABLE} have a row for "
    f"each scan, and volumes.json and regions.json explain their columns. {INDEX_PAGE} plots the "
    "volumes and links to a report on each scan. Each *_dseg.json records the settings that were "
    "used.\n"
)
_BIDSIGNORE_PATTERNS = (  # Files that BIDS does not specify.
    *("*.html", "*volumes.tsv", "volumes.json", "*regions.tsv", "regions.json"),
    *("*_batch.json", "*_state.npz", "*.bak", "*_other[0-9]*", "*_lesions.tsv", "*_abnormal.tsv"),
)


def read_release(root: Path) -> str | None:
    """The release that created this output directory. None if `tsem batch` did not."""
    try:
        program = json.loads((root / DESCRIPTION).read_bytes())["GeneratedBy"][0]
        return str(program.get("Version")) if program["Name"] == TOOL else None
    except ValueError as error:  # Users edit it to add authors.
        raise InputError(f"{root / DESCRIPTION} is not valid JSON ({error}). Fix it.") from None
    except (OSError, LookupError, TypeError):
        return None


def prepare_output(root: Path) -> None:
    """Makes `root` a derivatives dataset, unless it holds another program's files."""
    reserved = DESCRIPTION, VOLUMES_TABLE, INDEX_PAGE, "volumes.json", "regions.*", "README"
    conflicts = [path for name in (*reserved, ".bidsignore", "sub-*") for path in root.glob(name)]
    if conflicts and read_release(root) is None:
        raise InputError(f"{conflicts[0]} is not from tsem batch. Choose a new output directory.")
    # Release 0.1.0 wrote no such table, so its users may have created one.
    if (table := root / REGIONS_TABLE).exists() and not (root / "regions.json").exists():
        raise InputError(f"{table} is not from tsem batch, which would overwrite it. Move it.")
    description = {
        "Name": "Tissue segmentations",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": TOOL, "Version": version(TOOL)}],
    }
    with lock_directory(root, root):
        for name, text in (DESCRIPTION, format_json(description)), ("README", _README):
            if not (root / name).exists():  # Users add authors to these.
                save_text(root / name, text)
        path = root / ".bidsignore"
        lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
        if missing := [pattern for pattern in _BIDSIGNORE_PATTERNS if pattern not in lines]:
            save_text(path, "\n".join([*lines, *missing, ""]))


@contextmanager
def lock_directory(root: Path, directory: Path) -> Iterator[None]:
    """The lock is exclusive, so any staging directory is from a crashed writer, and is removed."""
    check_writable(root / ".locks")
    lock = FileLock(root / ".locks" / "_".join([*directory.relative_to(root).parts, "lock"]))
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except OSError as error:
            message = f"{root} cannot be locked ({error.strerror}). Use another file system."
            raise InputError(message, "cannot-write") from error
        for path in list_staging_directories(directory):
            shutil.rmtree(path, ignore_errors=True)
        yield


def list_staging_directories(directory: Path) -> list[Path]:
    return list(directory.glob(STAGING_PREFIX + "*"))
