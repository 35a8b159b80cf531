"""A result's data, and the interface of the measures that are derived from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from ..core.fit import Stage
from ..core.packing import Packing
from ..errors import InputError
from ..inputs import Inputs
from ..io.grid import Grid
from ..masking.kind import MaskKind
from ..notices import Notice
from ..registration.transform import Transform
from ..settings import Settings
from ..tissues import TISSUES, Class

Arrays = Mapping[str, np.ndarray]
Rows = list[dict[str, Any]]
MeasureT = TypeVar("MeasureT", bound="Measure")
ResultT = TypeVar("ResultT", bound="BaseResult")
# Okabe and Ito's colours, then Paul Tol's: both sets are made for colour-blind readers.
PALETTE = (
    *("#56b4e9", "#009e73", "#f0e442", "#d55e00", "#cc79a7", "#0072b2"),
    *("#e69f00", "#882255", "#dddddd", "#332288", "#999933", "#44aa99"),
)


@dataclass(frozen=True, eq=False)
class Maps:
    """Per-voxel results for the mask alone, so that memory does not follow the field of view."""

    packing: Packing
    labels: np.ndarray  # (voxels,)
    probabilities: np.ndarray  # (classes, voxels)
    fractions: np.ndarray  # (classes, voxels)

    def to_box(self, values: np.ndarray) -> np.ndarray:
        """From (voxels,) to the packing's box, which is smaller than the grid."""
        box = np.zeros(self.packing.mask.shape, values.dtype)
        box[self.packing.mask] = values
        return box

    def make_pure(self, voxels: np.ndarray, k: int) -> None:
        """Fills these voxels with class k alone. Only for maps that no result holds yet."""
        self.fractions[:, np.flatnonzero(voxels)] = np.eye(len(self.fractions))[:, [k]]


@dataclass(frozen=True, eq=False)
class TissueMaps:
    """CSF, GM and WM, kept apart from the classes so that they outlast splits and merges."""

    labels: np.ndarray  # (voxels,), uint8, from 1
    fractions: np.ndarray  # (3, voxels)


@dataclass(frozen=True, eq=False)
class Measure:
    """Something that a result measures. To add one, subclass this and list it in `MEASURES`."""

    KEY: ClassVar[str]  # Of its fields in the record.
    COLUMNS: ClassVar[dict[str, str]] = {}  # Scalars for a study's table, with their descriptions.

    @classmethod
    def from_result(cls, result: "BaseResult") -> Self | None:
        """None if it does not apply, or if a stage of the pipeline creates it."""
        return None

    @classmethod
    def load(cls, fields: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls()

    def serialize(self) -> tuple[dict[str, Any], Arrays]:
        """Fields for the record, and arrays for the state file. Their keys are stored data."""
        return {}, {}

    def take(self, indices: np.ndarray) -> Self:
        """The measure for these packed voxels, after the mask was edited."""
        return self

    def summarize(self, result: "BaseResult") -> dict[str, Any]:
        """Its values in the record: those of `COLUMNS`, and any others."""
        return {}

    def tabulate(self, result: "BaseResult") -> dict[str, Rows]:
        """Tables to save, by file suffix."""
        return {}

    def list_images(self, result: "BaseResult") -> dict[str, Callable[[], np.ndarray]]:
        """Images to save, by file suffix. Each is built only while it is written."""
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class BaseResult:
    """The part of a `Segmentation` that depends on no particular measure or file format."""

    maps: Maps
    grid: Grid
    classes: tuple[Class, ...]
    channels: tuple[str, ...]
    means: np.ndarray
    covariances: np.ndarray
    converged: bool
    settings: Settings
    files: dict[str, str]  # Input names by role, without their directories.
    mask_kind: MaskKind
    notices: tuple[Notice, ...] = ()
    edits: tuple[str, ...] = ()
    quality: dict[str, float] = field(default_factory=dict)
    history: tuple[float, ...] = ()
    seconds: float | None = None
    stages: tuple[Stage, ...] = ()
    inputs: Inputs | None = None  # None once saved and loaded.
    # Computes a channel's bias field or, given True, its corrected image.
    correction: Callable[[str, bool], np.ndarray] | None = None
    bias_offsets: dict[str, float] = field(default_factory=dict)  # The field scales from these.
    excluded: np.ndarray | None = None  # 3D, bool: brain left out of the fit, abnormal or not.
    transform: Transform | None = None
    tissue_maps: TissueMaps | None = None  # Only of a fit with an atlas prior.
    measures: tuple[Measure, ...] = ()
    strokes: np.ndarray | None = None  # 3D, uint8: those that taught this fit.
    saved_as: str = ""  # The prefix of the files that it was loaded from.
    fingerprints: dict[str, str] = field(default_factory=dict)  # Of the scans, by channel.
    file_sizes: dict[str, int] = field(default_factory=dict)  # In bytes, by channel.
    has_posteriors: bool = True  # If not, `probabilities` holds the fractions.
    made_by: str = field(default_factory=lambda: f"napari-tsem {version('napari-tsem')}")

    def get_measure(self, kind: type[MeasureT]) -> MeasureT | None:
        return next((measure for measure in self.measures if isinstance(measure, kind)), None)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.classes)

    @property
    def colors(self) -> tuple[str, ...]:
        return tuple(each.color for each in self.classes)

    @cached_property
    def labels(self) -> np.ndarray:
        """(x, y, z), uint8: 0 outside the mask. For a brain, 1 CSF, 2 GM and 3 WM."""
        return self.unpack(self.maps.labels)

    @property
    def mask(self) -> np.ndarray:
        """(x, y, z), bool: the voxels that were segmented."""
        return self.labels > 0

    @property
    def brain(self) -> np.ndarray:
        """The mask, with excluded voxels and abnormal tissue still in it."""
        return (
            self.mask
            if self.excluded is None
            else self.mask | self.grid.to_input_shape(self.excluded)
        )

    @cached_property
    def brain_voxel_count(self) -> int:
        return len(self.maps.labels) if self.excluded is None else int(np.count_nonzero(self.brain))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(x, y, z, classes): each class's posterior probability."""
        return self.unpack(self.maps.probabilities)

    @cached_property
    def fractions(self) -> np.ndarray:
        """(x, y, z, classes): how much of each voxel each class fills."""
        return self.unpack(self.maps.fractions)

    def fraction(self, k: int) -> np.ndarray:
        """One class's fractions, without building all the others."""
        return self.unpack(self.maps.fractions[k])

    def uncertainty(self) -> np.ndarray:
        """The chance, by the model, that a voxel's label is wrong."""
        if not self.has_posteriors:
            raise InputError(
                "This result has no posterior probabilities, so its uncertainty is unknown. "
                "Formats 1 and 2 did not save them. Segment the scan again."
            )
        return self.unpack((1 - self.maps.probabilities.max(axis=0)).clip(0))

    def mean_image(self, channel: int = 0) -> np.ndarray:
        """Each voxel painted with its class's mean."""
        return self.unpack(self.means[:, channel].astype(np.float32)[self.maps.labels - 1])

    def scan(self) -> np.ndarray | None:
        """The reference, to draw under the labels. A loaded result has it corrected, if at all."""
        if self.inputs is None:
            return self.corrected()
        return self.grid.to_input_shape(self.inputs.channels[self.channels[0]])

    def bias_field(self, channel: str | None = None) -> np.ndarray | None:
        """1 where `corrected` is masked. None if none was fitted. By default the reference's."""
        return self._get_correction(channel, is_scan=False)

    def corrected(self, channel: str | None = None) -> np.ndarray | None:
        """The scan without its bias, and 0 outside the mask and the abnormal tissue."""
        return self._get_correction(channel, is_scan=True)

    def restore_bias(self, channel: str) -> np.ndarray | None:
        """`corrected` with its bias again, which needs only the saved files."""
        corrected, bias = self.corrected(channel), self.bias_field(channel)
        if corrected is None or bias is None:
            return None
        offset = np.float32(self.bias_offsets.get(channel, 0))
        return np.where(corrected == 0, corrected, offset + (corrected - offset) * bias)

    @cached_property
    def voxel_counts(self) -> np.ndarray:
        labels = range(1, len(self.names) + 1)
        return np.array([np.count_nonzero(self.maps.labels == label) for label in labels])

    @cached_property
    def fraction_sums(self) -> np.ndarray:
        return self.maps.fractions.sum(axis=1).astype(float)

    @property
    def lacks_anatomy(self) -> bool:
        """Whether the scan lacks part of the brain, so that its totals have no value."""
        return any(notice.code == "missing-anatomy" for notice in self.notices)

    @property
    def volumes_ml(self) -> np.ndarray | None:
        """(classes,): sums of the fractions. None without a voxel size; NaN if `lacks_anatomy`."""
        return self._to_total_ml(self.fraction_sums)

    @property
    def voxel_volumes_ml(self) -> np.ndarray | None:
        """(classes,): from counting labels."""
        return self._to_total_ml(self.voxel_counts)

    @property
    def deviations(self) -> np.ndarray:
        """(classes, channels): the standard deviations about `means`."""
        return np.sqrt(np.einsum("kaa->ka", self.covariances))

    @property
    def criterion(self) -> float | None:
        """Minus the log pseudolikelihood per voxel. Lower is better, under one model and image."""
        return self.history[-1] if self.history else None

    @property
    def has_tissues(self) -> bool:
        """Whether CSF, GM and WM are each one class."""
        tissues = [each.tissue for each in self.classes]
        return all(tissues.count(tissue) == 1 for tissue in TISSUES)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """An image from one value, or one row of values, for each voxel of the mask."""
        return self.grid.to_input_shape(self.maps.packing.unpack(packed))

    def _to_total_ml(self, counts: np.ndarray) -> np.ndarray | None:
        if self.grid.voxel_ml is None:
            return None
        return counts * (np.nan if self.lacks_anatomy else self.grid.voxel_ml)

    def _get_correction(self, channel: str | None, is_scan: bool) -> np.ndarray | None:
        if channel not in (None, *self.channels):
            raise InputError(f"channel must be one of {self.channels}, not {channel!r}.")
        if self.correction is None:
            return None
        return self.grid.to_input_shape(self.correction(channel or self.channels[0], is_scan))


def list_generic_names(class_count: int) -> tuple[str, ...]:
    return tuple(f"Class {k}" for k in range(1, class_count + 1))


def create_classes(names: Sequence[str], colors: Sequence[str] = PALETTE) -> tuple[Class, ...]:
    """A class that has a tissue's name is that tissue."""
    pairs = zip(names, colors, strict=False)
    return tuple(Class(name, color, name if name in TISSUES else None) for name, color in pairs)
