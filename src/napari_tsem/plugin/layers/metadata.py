"""What is known about a layer: the plugin's metadata, a snapshot, and what its name implies."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels

from .display_result import DisplayResult
from .frames import Frame, get_transform

INFO_KEY = "tsem"  # Of the `LayerInfo` in `layer.metadata`.
LABEL_ROLES = ("truth", "lesions", "abnormal", "mask", "labels")
# In order of precedence: "t2_flair" is a FLAIR, and "t1_mask" a mask.
_ROLE_PATTERNS = {
    "truth": "truth|labels",
    "lesions": "lesions?",
    "abnormal": "label-abnormal",
    "mask": "(brain)?mask",
    "labels": "label|[ad]?seg|segmentation",
    "flair": "(t2)?flair",
    "t1": "t1w?|unit1|mprage|spgr",
    "t2": "t2w?",
    "pd": "pdw?",
}
Classes = Mapping[int, tuple[str, str]]  # Each label's name and colour.


@dataclass(frozen=True, eq=False)
class LayerInfo:
    """The metadata of a layer that this plugin created."""

    frame: Frame
    name: str = ""  # As a result records it.
    path: Path | None = None
    classes: Classes = field(default_factory=dict)
    # For a scan or a mask:
    dicom_files: frozenset[Path] = frozenset()
    scan_id: str = ""  # Its scan's name in a batch.
    sample_defaults: Mapping[str, Any] = field(default_factory=dict)  # A sample's classes and mask.
    is_saved_copy: bool = False  # It was saved with a result, and is not the original scan.
    # A scan displayed aligned or corrected: the displayed array, and the scan that a run uses.
    original: "tuple[np.ndarray, Snapshot] | None" = None
    # A mask created for painting: its initial array, and the mask option that produced it.
    mask_origin: "tuple[np.ndarray, Snapshot | str] | None" = None
    # For a layer drawn from a result:
    is_derived: bool = False  # It is not selectable as an input.
    display: DisplayResult | None = None  # Set on the classes, regions and lesions layers.
    role: str = ""  # Which of those three it is, or that of the abnormal tissue.
    unsaved_edits: tuple[str, ...] = ()

    def __deepcopy__(self, memo: object) -> "LayerInfo":
        return self  # napari copies metadata along with a layer.


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A layer's state, for a worker to read while the user continues."""

    name: str
    data: Any
    info: LayerInfo | None
    path: Path | None
    transform: Mapping[str, Any]
    affine: np.ndarray  # From voxels to napari's world.
    rgb: bool = False
    is_edited: bool = False  # Painted since it was read or created.

    @classmethod
    def from_layer(cls, layer: Any, use_original: bool = True) -> "Snapshot":
        """A scan displayed aligned or corrected gives its original, until its data is replaced."""
        info = get_info(layer)
        if use_original and info and info.original and layer.data is info.original[0]:
            return replace(info.original[1], name=layer.name)
        data = layer.data[0] if layer.multiscale else layer.data
        data = np.array(data) if isinstance(layer, Labels) else data
        path = info.path if info else layer.source.path and Path(layer.source.path)
        affine, rgb = np.eye(layer.ndim + 1), getattr(layer, "rgb", False)
        affine[:-1, -1] = origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
        affine[:-1, :-1] = (list(map(layer.data_to_world, np.eye(layer.ndim))) - origin).T
        return cls(layer.name, data, info, path, get_transform(layer), affine, rgb)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape[: -1 if self.rgb else None])


def get_info(layer: Any) -> LayerInfo | None:
    """Also None if the layer's data has been replaced by an array of another shape."""
    info = layer.metadata.get(INFO_KEY)
    return info if info and info.frame.shape == getattr(layer.data, "shape", None) else None


def parse_roles(name: str) -> list[str]:
    if echo := re.match(r"(T2|PD): ", name):  # The description of a dual-echo series names both.
        return [echo[1].lower()]
    token, patterns = "(?<![a-z])({})(?![a-z0-9*])", _ROLE_PATTERNS.items()
    return [role for role, pattern in patterns if re.search(token.format(pattern), name.lower())]
