"""The brain's regions and lobes, and the intracranial volume."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ...atlas import aseg
from ...atlas.labels import Label, LabelTable
from ...atlas.loss import MAX_MISSING_FRACTION
from ...core.threads import compile_kernel, map_parallel
from ...tissues import CSF, WM
from ..base import Arrays, BaseResult, Measure, Rows
from ..layout import REGIONS
from .lesions import LesionMap

# The stored order of a label's fields.
_LABEL_FIELDS = "code", "number", "structure", "side", "tissue", "color", "right_code", "lobe"


@dataclass(frozen=True, eq=False)
class Parcellation(Measure):
    KEY = "anatomy"
    COLUMNS: ClassVar = {
        "intracranial_ml": "All that the skull holds. A skull-stripped scan has none."
    }

    table: LabelTable
    codes: np.ndarray  # (3, voxels): each voxel's parcel as CSF, as GM and as WM
    has_sides: bool  # False where the header does not tell left from right. All is then "left".
    reaches_skull: bool  # The mask is the inside of the skull.
    missing_fraction: float = 0.0  # Of the brain, outside the scan.
    truncated_codes: tuple[int, ...] = ()  # Parcels with too much outside the scan to be measured.

    @classmethod
    def load(cls, fields: Mapping[str, Any], arrays: Arrays) -> Self:
        table = aseg.LEGACY_LABELS
        if "labels" in fields:
            rows = (Label(**dict(zip(_LABEL_FIELDS, row, strict=True))) for row in fields["labels"])
            table = LabelTable(tuple(rows), fields["lesion_code"])
        flags, truncated = (fields["sided"], fields["reaches_skull"]), tuple(fields["cut_parcels"])
        return cls(table, arrays["anatomy_parcels"], *flags, fields["missing"], truncated)

    def serialize(self) -> tuple[dict[str, Any], Arrays]:
        fields: dict[str, Any] = {
            "sided": self.has_sides,
            "reaches_skull": self.reaches_skull,
            "missing": self.missing_fraction,
            "cut_parcels": self.truncated_codes,
        }
        if self.table != aseg.LEGACY_LABELS:
            rows = [[getattr(row, name) for name in _LABEL_FIELDS] for row in self.table.rows]
            fields |= {"labels": rows, "lesion_code": self.table.lesion_code}
        return fields, {"anatomy_parcels": self.codes}

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, codes=self.codes.take(indices, axis=1))

    def summarize(self, result: BaseResult) -> dict[str, Any]:
        volumes = {row["name"]: row["volume_ml"] for row in self.list_rows(result)}
        return {"intracranial_ml": self.measure_intracranial_ml(result), "regions_ml": volumes}

    def tabulate(self, result: BaseResult) -> dict[str, Rows]:
        tables = {"_regions.tsv": self.list_rows(result)}
        if self.has_sides:
            regions = sorted(self.list_regions(result), key=lambda region: region.number)
            lookup = [{"index": r.number, "name": r.name, "color": r.color} for r in regions]
            tables["_desc-aseg_dseg.tsv"] = lookup
        return tables

    def list_images(self, result: BaseResult) -> dict[str, Callable[[], np.ndarray]]:
        """Without sides, the left's numbers would pass for the left's regions."""
        return {REGIONS: lambda: self.build_image(result)} if self.has_sides else {}

    def list_labels(self, result: BaseResult) -> list[Label]:
        """The regions and lobes that this result can have, in the order of its table."""
        has_lesions = result.get_measure(LesionMap) is not None
        rows = [row for row in self.table.rows if has_lesions or row.code != self.table.lesion_code]
        if self.has_sides:
            return rows
        return [replace(row, side=None) for row in rows if row.side != "right"]

    def list_regions(self, result: BaseResult) -> list[Label]:
        return [label for label in self.list_labels(result) if not label.lobe]

    def compute_codes(self, result: BaseResult) -> np.ndarray:
        """(voxels,): the parcel that goes with each voxel's tissue."""
        assert result.tissue_maps is not None
        labels, (csf, gm, wm) = result.tissue_maps.labels, self._overlay_lesions(result)
        return np.where(labels == WM + 1, wm, np.where(labels == CSF + 1, csf, gm))

    def build_image(self, result: BaseResult) -> np.ndarray:
        return result.unpack(self.table.numbers[self.compute_codes(result)])

    def measure_intracranial_ml(self, result: BaseResult) -> float | None:
        # A result of format 2 has `missing_fraction`, but not the notice behind `lacks_anatomy`.
        is_partial = result.lacks_anatomy or self.missing_fraction > MAX_MISSING_FRACTION
        if is_partial or not self.reaches_skull:
            return None
        return result.brain_voxel_count * (result.grid.voxel_ml or 0)

    def list_rows(self, result: BaseResult) -> Rows:
        assert result.tissue_maps is not None
        numbers, intracranial_ml = self.table.numbers, self.measure_intracranial_ml(result)
        pairs = zip(self._overlay_lesions(result), result.tissue_maps.fractions, strict=True)
        sizes = np.sum(map_parallel(lambda pair: _sum_by_code(*pair, len(numbers)), pairs), axis=0)
        rows = []
        for label in self.list_labels(result):
            codes = [label.code] if label.lobe else np.flatnonzero(numbers == label.number).tolist()
            volume = float(sizes[codes].sum() * result.grid.voxel_ml)
            is_whole = set(codes).isdisjoint(self.truncated_codes)
            percent = 100 * volume / intracranial_ml if is_whole and intracranial_ml else None
            row = {"index": None if label.lobe else label.number, "name": label.name}
            row |= {"side": label.side, "tissue": label.tissue, "lobe": label.lobe}
            volumes = {
                "volume_ml": volume if is_whole else None,
                "percent_of_intracranial": percent,
            }
            rows.append(row | volumes)
        return rows

    def _overlay_lesions(self, result: BaseResult) -> list[np.ndarray]:
        csf, gm, wm = self.codes
        if lesions := result.get_measure(LesionMap):
            wm = np.where(lesions.find_voxels(result), wm.dtype.type(self.table.lesion_code), wm)
        return [csf, gm, wm]


@compile_kernel
def _sum_by_code(codes: np.ndarray, fractions: np.ndarray, code_count: int) -> np.ndarray:
    """`np.bincount`, without its copies in wider types."""
    sums = np.zeros(code_count)
    for i in range(len(codes)):
        if fractions[i] > 1e-6 and codes[i] < code_count:
            sums[codes[i]] += fractions[i]
    return sums
