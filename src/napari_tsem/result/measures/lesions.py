"""White-matter lesions, at a sensitivity that can be changed without a new fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import ndimage

from ...tissues import WM
from ..base import Arrays, BaseResult, Measure
from ..layout import LESIONS

DEFAULT_SENSITIVITY = 50  # From 0 to 100.
NO_LESION = 255  # The threshold of a voxel that is a lesion at no sensitivity.


@dataclass(frozen=True, eq=False)
class LesionMap(Measure):
    KEY = "lesions"
    COLUMNS: ClassVar = {
        "lesion_ml": "White-matter lesions, which need a FLAIR. They are part of wm_ml.",
        "lesion_count": "How many separate lesions there are.",
    }

    thresholds: np.ndarray  # (voxels,), uint8: the sensitivity from which a WM voxel is a lesion.
    sensitivity: int = DEFAULT_SENSITIVITY

    @classmethod
    def load(cls, fields: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(arrays["anatomy_lesion_levels"], fields["sensitivity"])

    def serialize(self) -> tuple[dict[str, Any], Arrays]:
        return {"sensitivity": self.sensitivity}, {"anatomy_lesion_levels": self.thresholds}

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, thresholds=self.thresholds[indices])

    def summarize(self, result: BaseResult) -> dict[str, Any]:
        return {"lesion_ml": self.measure_ml(result), "lesion_count": self.count_lesions(result)}

    def list_images(self, result: BaseResult) -> dict[str, Callable[[], np.ndarray]]:
        return {LESIONS: lambda: result.unpack(self.find_voxels(result))}

    def find_voxels(self, result: BaseResult) -> np.ndarray:
        """(voxels,), bool"""
        assert result.tissue_maps is not None
        return (self.thresholds <= self.sensitivity) & (result.tissue_maps.labels == WM + 1)

    def measure_ml(self, result: BaseResult) -> float:
        return np.count_nonzero(self.find_voxels(result)) * (result.grid.voxel_ml or 0.0)

    def count_lesions(self, result: BaseResult) -> int:
        return int(self.label_components(result).max())

    def label_components(self, result: BaseResult) -> np.ndarray:
        """In the packing's box: each lesion's number, from 1."""
        volume = result.maps.to_box(self.find_voxels(result))
        return np.asarray(ndimage.label(volume, np.ones((3, 3, 3)))[0])
