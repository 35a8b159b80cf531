"""A segmentation as BIDS derivatives."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.write import Writer, write_files, write_json, write_nifti, write_table
from ..tissues import TISSUES
from . import layout
from .base import BaseResult, Rows
from .lesion_filling import can_fill_lesions, fill_brain
from .lesion_table import list_lesion_rows
from .measures import MEASURES, Parcellation
from .privacy import deface_result
from .record import FORMAT_VERSION, Record, compute_digest, list_saved_files
from .state import write_state

BIDS_INDEX = {"GM": 1, "WM": 2, "CSF": 3}  # The standard's own numbers, which differ from FAST's.
Images = dict[str, Callable[[], Any]]  # By suffix. Each is built only while it is written.


def save_result(
    result: BaseResult,
    directory: Path,
    overwrite: bool,
    prefix: str | None,
    bias_files: bool,
    fast_names: bool,
    slicer: bool,
) -> list[Path]:
    prefix = prefix or result.saved_as or layout.derive_prefix(result.files[result.channels[0]])
    layout.check_prefix(prefix)
    result = deface_result(result)
    images, tables = _list_images(result, bias_files), {"_dseg.tsv": _list_class_rows(result)}
    for measure in result.measures:
        images |= measure.list_images(result)
        tables |= measure.tabulate(result)
    if lesion_rows := list_lesion_rows(result):
        tables[layout.LESION_TABLE] = lesion_rows
    images |= _list_fast_images(result) if fast_names else {}
    # The state takes longest, so it starts first.
    writers: dict[str, Writer] = {layout.STATE: partial(write_state, result=result)}
    writers |= {suffix: partial(_write_image, result, image) for suffix, image in images.items()}
    writers |= {suffix: partial(write_table, rows=rows) for suffix, rows in tables.items()}
    writers |= _list_slicer_writers(result) if slicer else {}
    digests = dict.fromkeys(writers, "")

    def write_and_hash(suffix: str, path: Path) -> None:
        writers[suffix](path)
        digests[suffix] = compute_digest(path)

    files: dict[str, Writer] = {prefix + s: partial(write_and_hash, s) for s in writers}
    files[prefix + layout.RECORD] = lambda path: write_json(
        path, _build_record(result, prefix, digests)
    )
    # Neither an earlier result's report nor its maps of other classes may pass for this one's.
    stale = [*list_saved_files(directory / (prefix + layout.RECORD)), prefix + layout.REPORT]
    return write_files(directory, files, overwrite, stale=stale if overwrite else ())


def _write_image(result: BaseResult, build_image: Callable[[], Any], path: Path) -> None:
    write_nifti(path, build_image(), result.grid)


def _list_images(result: BaseResult, bias_files: bool) -> Images:
    images: Images = {layout.LABELS: lambda: result.labels, layout.MASK: lambda: result.brain}
    for k, suffix in enumerate(layout.list_fraction_suffixes(result.names)):
        images[suffix] = partial(result.fraction, k)
    if can_fill_lesions(result):
        images[layout.FILLED_T1] = partial(fill_brain, result)
    if bias_files and result.correction is not None:
        for kind, image in ("biasfield", result.bias_field), ("biascorrected", result.corrected):
            for channel in result.channels:
                images[layout.get_scan_suffix(channel, kind)] = partial(image, channel)
    return images


def _list_fast_images(result: BaseResult) -> Images:
    tissues = tuple(each.tissue for each in result.classes)
    if len(tissues) == len(TISSUES) and tissues != TISSUES:
        raise InputError(
            f"FAST's names stand for CSF, GM and WM, but the classes {result.names} are not known "
            "to be those. Check the mask and the contrasts, or save without fast_names."
        )
    images: Images = {"_seg": lambda: result.labels}
    images |= {f"_pve_{k}": partial(result.fraction, k) for k in range(len(tissues))}
    if result.correction is not None:
        images |= {"_restore": result.corrected, "_bias": result.bias_field}
    return {f"{name}.nii.gz": image for name, image in images.items()}


def _list_class_rows(result: BaseResult) -> Rows:
    pairs = zip(result.classes, layout.list_abbreviations(result.names), strict=True)
    return [
        {
            "index": index,
            "name": each.name,
            "abbreviation": abbreviation,
            "color": each.color,
            "mapping": BIDS_INDEX.get(each.tissue or ""),
        }
        for index, (each, abbreviation) in enumerate(pairs, 1)
    ]


def _list_slicer_writers(result: BaseResult) -> dict[str, Writer]:
    from ..io.nrrd import write_segments  # SimpleITK is slow to import.

    write = partial(write_segments, grid=result.grid)
    classes = {k: (each.name, each.color) for k, each in enumerate(result.classes, 1)}
    writers: dict[str, Writer] = {
        ".seg.nrrd": partial(write, labels=result.labels, segments=classes)
    }
    if (parcellation := result.get_measure(Parcellation)) and parcellation.has_sides:
        regions = dict(
            sorted((r.number, (r.name, r.color)) for r in parcellation.list_regions(result))
        )
        labels = parcellation.build_image(result)
        writers["_desc-aseg.seg.nrrd"] = partial(write, labels=labels, segments=regions)
    return writers


def _build_record(result: BaseResult, prefix: str, digests: dict[str, str]) -> Record:
    fields: Record = {kind.KEY: None for kind in MEASURES}
    values: Record = {column: None for kind in MEASURES for column in kind.COLUMNS}
    for measure in result.measures:
        fields[measure.KEY] = measure.serialize()[0]
        values |= measure.summarize(result)
    return {
        "format_version": FORMAT_VERSION,
        "generated_by": result.made_by,
        "inputs": layout.anonymize_names(result.files, prefix),
        "fingerprints": result.fingerprints,
        "input_bytes": result.file_sizes,
        "outputs": list(digests),
        "digests": digests,
        "settings": result.settings.to_record(),
        "mask": result.mask_kind,
        "geometry": result.grid.to_record(),
        "channels": result.channels,
        "names": result.names,
        "colors": result.colors,
        "tissues": [each.tissue for each in result.classes],
        "voxels": result.voxel_counts.tolist(),
        "measures": values,
        **fields,
        "means": result.means.tolist(),
        "covariances": result.covariances.tolist(),
        "bias_offsets": result.bias_offsets,
        "converged": result.converged,
        "history": result.history,
        "quality": result.quality,
        "seconds": result.seconds,
        "notices": result.notices,
        "notice_codes": [notice.code for notice in result.notices],
        "edits": result.edits,
        **layout.build_bids_fields(
            prefix, result.grid, "Labels, which the .tsv beside them names."
        ),
    }
