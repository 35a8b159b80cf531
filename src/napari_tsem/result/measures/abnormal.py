"""Abnormal tissue: brain that was left out of the fit, and the regions that it affects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ...atlas.labels import Label, LabelTable
from ...notices import Notice
from ..base import Arrays, BaseResult, Measure, ResultT, Rows
from ..layout import ABNORMAL, ABNORMAL_TABLE
from .parcellation import Parcellation

NOTICE_CODE = "abnormal-tissue"


@dataclass(frozen=True, eq=False)
class AbnormalTissue(Measure):
    """Its voxels are among `result.excluded`. One that is painted with a class is not abnormal."""

    KEY = "abnormal"
    COLUMNS: ClassVar = {
        "abnormal_ml": "Abnormal tissue. It is in the intracranial volume, but in no tissue's."
    }

    voxels: np.ndarray  # (3, n): indices on the grid.
    codes: np.ndarray | None = None  # (n,): the parcel that the atlas expects at each of them.

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        return cls(np.array(np.nonzero(mask) if mask.any() else [[], [], []], np.int32))

    @classmethod
    def load(cls, fields: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(arrays["abnormal_voxels"], arrays.get("abnormal_parcels"))

    def serialize(self) -> tuple[dict[str, Any], Arrays]:
        codes = {} if self.codes is None else {"abnormal_parcels": self.codes}
        return {}, {"abnormal_voxels": self.voxels, **codes}

    def summarize(self, result: BaseResult) -> dict[str, Any]:
        volumes = {row["name"]: row["volume_ml"] for row in self.list_rows(result)}
        return {"abnormal_ml": self.measure_ml(result), "abnormal_regions_ml": volumes}

    def tabulate(self, result: BaseResult) -> dict[str, Rows]:
        return {ABNORMAL_TABLE: rows} if (rows := self.list_rows(result)) else {}

    def list_images(self, result: BaseResult) -> dict[str, Callable[[], np.ndarray]]:
        return {ABNORMAL: lambda: self.build_image(result)}

    def build_image(self, result: BaseResult, region_name: str | None = None) -> np.ndarray:
        """All of it, or the part in the region that a row of its table names."""
        image, is_member = (
            np.zeros(result.grid.shape, bool, order="F"),
            self._find_unlabelled(result),
        )
        if region_name is not None:
            parcellation = result.get_measure(Parcellation)
            assert parcellation is not None and self.codes is not None
            label = next(x for x in parcellation.list_labels(result) if x.name == region_name)
            is_member &= _select_codes(parcellation.table, label)[self.codes]
        image[tuple(self.voxels)] = is_member
        return result.grid.to_input_shape(image)

    def count_voxels(self, result: BaseResult) -> int:
        return int(np.count_nonzero(self._find_unlabelled(result)))

    def measure_ml(self, result: BaseResult) -> float | None:
        voxel_ml = result.grid.voxel_ml
        return None if voxel_ml is None else self.count_voxels(result) * voxel_ml

    def list_rows(self, result: BaseResult) -> Rows:
        """The affected regions and then the affected lobes, each with the largest volume first."""
        parcellation = result.get_measure(Parcellation)
        if parcellation is None or self.codes is None or not self.count_voxels(result):
            return []
        numbers, rows = parcellation.table.numbers, []
        counts = np.bincount(self.codes[self._find_unlabelled(result)], minlength=len(numbers))
        pairs = zip(parcellation.list_labels(result), parcellation.list_rows(result), strict=True)
        for label, region in pairs:
            if count := counts[_select_codes(parcellation.table, label)].sum():
                volume, intact = float(count * result.grid.voxel_ml), region["volume_ml"]
                percent = None if intact is None else 100 * volume / (volume + intact)
                row = {key: region[key] for key in ("index", "name", "side", "tissue", "lobe")}
                rows.append(row | {"volume_ml": volume, "percent_of_region": percent})
        return sorted(rows, key=lambda row: (bool(row["lobe"]), -row["volume_ml"]))

    def _find_unlabelled(self, result: BaseResult) -> np.ndarray:
        """(n,), bool"""
        if not self.voxels.size:  # Unpacking the labels would slow a healthy head's fit.
            return np.zeros(0, bool)
        return np.asarray(result.labels.reshape(result.grid.shape)[tuple(self.voxels)] == 0)


def _select_codes(table: LabelTable, label: Label) -> np.ndarray:
    """(codes,), bool: a lobe's own code, or all those of a region."""
    codes = np.arange(len(table.numbers))
    return np.asarray(codes == label.code if label.lobe else table.numbers == label.number)


def update_abnormal_notice(result: ResultT) -> ResultT:
    """The notice quotes the volume, which painting can change."""
    notices = [notice for notice in result.notices if notice.code != NOTICE_CODE]
    if (abnormal := result.get_measure(AbnormalTissue)) and abnormal.count_voxels(result):
        volume = abnormal.measure_ml(result)
        size = f"{abnormal.count_voxels(result):,} voxels" if volume is None else f"{volume:.1f} mL"
        text = f"Abnormal tissue ({size}) is left out of the tissues' and the regions' volumes."
        notices.insert(0, Notice(NOTICE_CODE, f"{text} Check its outline."))
    return replace(result, notices=tuple(notices))
