"""The names of a saved result's files. Each is the result's prefix and one of these suffixes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..inputs import NO_DETECTION
from ..io.grid import Grid, format_sizes
from ..io.read import DICOM_NAME, strip_suffix

RECORD, STATE = "_dseg.json", "_state.npz"
VOLUMES, REPORT = "_volumes.tsv", "_report.html"
LABELS, MASK = "_dseg.nii.gz", "_desc-brain_mask.nii.gz"
REGIONS, LESIONS = "_desc-aseg_dseg.nii.gz", "_label-lesion_mask.nii.gz"
LESION_TABLE, FILLED_T1 = "_lesions.tsv", "_desc-lesionfilled_T1w.nii.gz"
ABNORMAL, ABNORMAL_TABLE = "_label-abnormal_mask.nii.gz", "_abnormal.tsv"
REGIONS_SIDECAR = "_desc-aseg_dseg.json"  # It ends like RECORD, but is not a record.
BIDS_SUFFIX = {"t1": "T1w", "t2": "T2w", "pd": "PDw", "flair": "FLAIR"}
SCAN_SUFFIXES = (*BIDS_SUFFIX.values(), "UNIT1", "PDT2")
EDITED_MASK = "edited mask"  # The input name that is recorded for a manually edited mask.
_PLACEHOLDERS = ("", DICOM_NAME, EDITED_MASK, NO_DETECTION)  # Input names that are not files.
MAX_LABEL_LENGTH = 32  # Of a class's name within a file name, whose length is limited.


def derive_prefix(reference_name: str) -> str:
    """`sub-01_desc-preproc_T1w.nii.gz` gives `sub-01`, and `head.nii` gives `head`."""
    name = strip_suffix(reference_name) or "image"
    if not name.startswith("sub-"):
        return name
    # A BIDS name has one desc at most, and some of our suffixes bring their own.
    return re.sub(rf"_desc-[^_]*|_({'|'.join(SCAN_SUFFIXES)})$", "", name)


def check_prefix(prefix: str) -> None:
    if Path(prefix).name != prefix:
        raise InputError(f"prefix must be a plain name with no directory, not {prefix!r}.")


def get_result_path(directory: Path, prefix: str, suffix: str) -> Path:
    """Suffixes are also read from files, and must not lead out of `directory`."""
    return directory / Path(prefix + suffix).name


def anonymize_names(files: Mapping[str, str], prefix: str) -> dict[str, str]:
    """A file's name may be a patient's, so it is recorded only if the prefix already reveals it.

    That holds for the name that gives this prefix, and for BIDS names of the prefix's subject.
    """
    subject, suffixes = re.escape(prefix.partition("_")[0]), "|".join([*SCAN_SUFFIXES, "mask"])
    bids = re.compile(rf"(?=sub-){subject}(_[a-z]+-[^_.]+)*_({suffixes})")
    public = {name for name in files.values() if bids.fullmatch(strip_suffix(name))}
    public.update(_PLACEHOLDERS, (name for name in files.values() if derive_prefix(name) == prefix))
    return {role: name if name in public else role.upper() for role, name in files.items()}


def list_abbreviations(names: Sequence[str]) -> list[str]:
    """Letters and digits, as BIDS labels must be, and distinct whatever their case."""
    labels = [re.sub(r"[^A-Za-z0-9]", "", name)[:MAX_LABEL_LENGTH] for name in names]
    folded = [label.lower() for label in labels]
    if all(folded) and len(set(folded)) == len(folded):
        return labels
    return [f"{label}Class{k}" for k, label in enumerate(labels, 1)]


def list_fraction_suffixes(names: Sequence[str]) -> list[str]:
    return [f"_label-{label}_probseg.nii.gz" for label in list_abbreviations(names)]


def get_scan_suffix(channel: str, kind: str) -> str:
    """kind: "biasfield", "biascorrected", or "masked" for a batch that fits no field."""
    return f"_desc-{kind}_{BIDS_SUFFIX.get(channel, channel)}.nii.gz"


def build_bids_fields(prefix: str, grid: Grid, description: str) -> dict[str, Any]:
    """The fields that BIDS requires of a derived image. All images are on the input's grid."""
    fields = {"Description": description, "SpatialReference": "orig"}
    if "_res-" in prefix:
        fields["Resolution"] = f"{format_sizes(grid.spacing)} mm"
    return fields
