"""Resolving ambiguous BIDS metadata inheritance between scans in one directory.

A sidecar applies to every file with its suffix and a superset of its entities, so both
`sub-01_dseg.json` and `sub-01_rec-norm_dseg.json` apply to `sub-01_rec-norm_desc-aseg_dseg.nii.gz`.
The validator accepts several candidates only if one matches exactly. Every other image has such a
sidecar. The regions get one only where it is needed, because it also matches `*_dseg.json` globs.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from ..io.write import as_json, save_text
from ..provenance import parse_entities
from ..result.layout import REGIONS, REGIONS_SIDECAR
from .scan_files import ScanFiles

_INHERITED_FIELDS = ("SpatialReference", "Resolution")


def add_region_sidecars(scans: Sequence[ScanFiles]) -> None:
    """Writes one for each scan whose entities are a superset of another scan's."""
    scans_by_directory: dict[Path, list[ScanFiles]] = defaultdict(list)
    for files in scans:
        scans_by_directory[files.folder].append(files)
    for siblings in scans_by_directory.values():
        for files, sibling in permutations(siblings, 2):
            is_superset = parse_entities(files.name).items() >= parse_entities(sibling.name).items()
            if is_superset and _needs_sidecar(files):
                with files.locked():
                    _write_sidecar(files)


def _needs_sidecar(files: ScanFiles) -> bool:
    return files.path(REGIONS).exists() and not files.path(REGIONS_SIDECAR).exists()


def _write_sidecar(files: ScanFiles) -> None:
    inspection = files.inspect()
    if inspection.record is None or not _needs_sidecar(files):
        return
    content = {"Description": "Regions with FreeSurfer's aseg indices, which the .tsv names."}
    content |= {key: value for key, value in inspection.record.items() if key in _INHERITED_FIELDS}
    save_text(files.path(REGIONS_SIDECAR), as_json(content))
    # As an extra, it is removed when the result is replaced.
    files.update_stamp(extras=sorted({*inspection.stamp.extras, REGIONS_SIDECAR}))
