"""The volume and the intensity of each class."""

from typing import Any, ClassVar, Self

from ..base import BaseResult, Measure, Rows
from ..layout import VOLUMES
from .abnormal import AbnormalTissue


class Volumes(Measure):
    KEY = "volumes"
    COLUMNS: ClassVar = {
        "excluded_ml": "Brain that an exclusion mask left out of the other volumes."
    }

    @classmethod
    def from_result(cls, result: BaseResult) -> Self:
        return cls()

    def summarize(self, result: BaseResult) -> dict[str, Any]:
        totals = None if result.lacks_anatomy else result.volumes_ml
        volumes = None if totals is None else totals.tolist()
        return {"volumes_ml": volumes, "excluded_ml": self.measure_excluded_ml(result)}

    def tabulate(self, result: BaseResult) -> dict[str, Rows]:
        return {VOLUMES: self.list_rows(result)}

    @staticmethod
    def measure_excluded_ml(result: BaseResult) -> float | None:
        if result.grid.voxel_ml is None:
            return None
        abnormal = result.get_measure(AbnormalTissue)
        measured_count = len(result.maps.labels) + (
            abnormal.count_voxels(result) if abnormal else 0
        )
        return (result.brain_voxel_count - measured_count) * result.grid.voxel_ml

    @staticmethod
    def list_rows(result: BaseResult) -> Rows:
        volumes, voxel_volumes, rows = result.volumes_ml, result.voxel_volumes_ml, []
        if result.lacks_anatomy:
            volumes = voxel_volumes = None
        for k, name in enumerate(result.names):
            row = {
                "index": k + 1,
                "name": name,
                "volume_ml": None if volumes is None else float(volumes[k]),
                "percent_of_mask": float(100 * result.fraction_sums[k] / len(result.maps.labels)),
                "voxels": int(result.voxel_counts[k]),
                "voxel_volume_ml": None if voxel_volumes is None else float(voxel_volumes[k]),
            }
            for c, channel in enumerate(result.channels):
                row[f"mean_{channel}"] = float(result.means[k, c])
                row[f"sd_{channel}"] = float(result.deviations[k, c])
            rows.append(row)
        return rows
