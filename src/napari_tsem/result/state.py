"""`*_state.npz`: what a result holds beyond its images, for the voxels of its mask alone.

It keeps the labels as they were saved, too, so any later painting of them is known exactly.
The quoted names in this file are the stored format. They stay when attributes are renamed.
"""

import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from ..core.packing import Packing
from ..registration.transform import Transform
from .base import Arrays, BaseResult, Maps, ResultT, TissueMaps
from .measures import MEASURES, Parcellation

POSTERIOR_SCALE = np.float32(2**15)  # Posteriors are stored as multiples of its reciprocal.
DISPLACEMENT_SCALE = np.float32(2**8)  # The same for displacements, which are in voxels.


def write_state(path: Path, result: BaseResult) -> None:
    maps, packing = result.maps, result.maps.packing
    arrays: dict[str, Any] = {
        "corner": [side.start for side in packing.box],
        "axes": packing.axes,
        "flips": np.array(packing.flips, int),
        "mask": packing.mask,
        "labels": maps.labels,
        "fractions_digest": hash_fractions(maps.fractions),
        "excluded": _to_sparse(result.excluded),
        "strokes": _to_sparse(result.strokes),
    }
    if result.has_posteriors:
        arrays["posteriors"] = (maps.probabilities * POSTERIOR_SCALE + 0.5).astype(np.uint16)
    if tissues := result.tissue_maps:  # They equal the classes, unless those were split or merged.
        if not np.array_equal(tissues.labels, maps.labels):
            arrays["anatomy_labels"] = tissues.labels
        if not np.array_equal(tissues.fractions, maps.fractions):
            arrays["anatomy_fractions"] = tissues.fractions
    if transform := result.transform:
        arrays["transform_spaces"] = transform.source, transform.target
        arrays["transform_grids"] = transform.grid_to_source, transform.grid_to_target
        arrays["transform_field"] = np.rint(transform.displacement * DISPLACEMENT_SCALE).astype(
            "i2"
        )
    for measure in result.measures:
        arrays |= measure.serialize()[1]
    # As `np.savez_compressed`, with ISA-L's deflate. zipfile has no public way to choose that.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    vars(file)["_compressor"] = isal_zlib.compressobj(1, wbits=-15)
                    np.save(file, array, allow_pickle=False)


def read_state(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def hash_fractions(fractions: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(fractions, "<f4").data).hexdigest()


def restore_packing(state: Arrays, shape: tuple[int, ...]) -> Packing:
    axes, flips = tuple(state["axes"].tolist()), tuple(state["flips"].tolist())
    ends = state["corner"] + np.take(state["mask"].shape, np.argsort(axes))
    box = tuple(map(slice, state["corner"].tolist(), ends.tolist()))
    return Packing(shape=shape, box=box, axes=axes, flips=flips, mask=state["mask"])


def restore_state(result: ResultT, state: Arrays, record: Mapping[str, Any]) -> ResultT:
    """Completes a result that has only its labels and fractions."""
    maps, shape, transform = result.maps, result.grid.shape, None
    if "posteriors" in state:
        maps = Maps(
            maps.packing, maps.labels, state["posteriors"] / POSTERIOR_SCALE, maps.fractions
        )
    if "transform_field" in state:
        (source, target), grids = state["transform_spaces"].tolist(), state["transform_grids"]
        field = state["transform_field"] / DISPLACEMENT_SCALE
        transform = Transform(source, target, grids[0], grids[1], field)
    tissues = (
        state.get("anatomy_labels", maps.labels),
        state.get("anatomy_fractions", maps.fractions),
    )
    kinds = (kind for kind in MEASURES if record.get(kind.KEY) is not None)
    return replace(
        result,
        maps=maps,
        has_posteriors="posteriors" in state,
        transform=transform,
        tissue_maps=TissueMaps(*tissues) if record[Parcellation.KEY] else None,
        measures=tuple(kind.load(record[kind.KEY], state) for kind in kinds),
        excluded=_from_sparse(state.get("excluded"), shape, bool),
        strokes=_from_sparse(state.get("strokes"), shape, np.uint8),
    )


def _to_sparse(image: np.ndarray | None) -> np.ndarray | None:
    """(4, n): the three indices and the value of each voxel that is not 0."""
    if image is None:
        return None
    indices = np.nonzero(image)
    return np.array([*indices, image[indices]], np.int32)


def _from_sparse(rows: np.ndarray | None, shape: tuple[int, ...], dtype: type) -> np.ndarray | None:
    if rows is None:
        return None
    image: np.ndarray = np.zeros(shape, dtype)
    image[tuple(rows[:-1])] = rows[-1]
    return image
