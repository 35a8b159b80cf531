"""A result prepared for display. A worker builds it, so that the GUI thread does not block."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...comparison.titles import TissueReference
from ...inputs import Inputs
from ...io.read import strip_suffix
from ...result.segmentation import Segmentation
from ...tissues import TISSUES
from .frames import Frame

CLASSES, REGIONS, LESIONS = "Classes", "Regions", "Lesions"  # Layer roles, and default names.
ABNORMAL = "Abnormal tissue"
PAINTED, PAINTED_LESIONS = "painted", "painted lesions"  # As in `Segmentation.edits`.


@dataclass(frozen=True, eq=False)
class DisplayResult:
    result: Segmentation
    frame: Frame
    images: Mapping[str, np.ndarray]  # By role, in the frame's orientation. Never painted on.
    region_rows: list[dict[str, Any]]
    abnormal: np.ndarray | None = None  # Like `images`. None if there is none.
    paths: Mapping[str, str] = field(default_factory=dict)  # The input files, by role.
    record_path: Path | None = None  # The file that it was loaded from.
    scan_id: str = ""  # Its scan's name in a batch.
    cached_inputs: Inputs | None = None  # Referenced so that a rerun skips masking and alignment.
    tissues: TissueReference | None = None  # For the titles of more than three classes.
    titles: Mapping[int, str] = field(default_factory=dict)  # By label, such as "WM, 91%".
    unsaved_edits: tuple[str, ...] = ()  # Those that neither a file nor a rerun would restore.
    # The state before the latest painting, so that a voxel painted back regains its fractions.
    unpainted: "DisplayResult | None" = None

    @classmethod
    def from_result(
        cls,
        result: Segmentation,
        frame: Frame,
        tissues: TissueReference | None = None,
        **fields: Any,
    ) -> Self:
        volumes = {CLASSES: result.labels, REGIONS: result.regions, LESIONS: result.lesions}
        images = {
            role: np.ascontiguousarray(frame.to_layer(volume), np.result_type(volume, np.uint8))
            for role, volume in volumes.items()
            if volume is not None
        }
        if result.abnormal is not None and result.abnormal.any():
            fields["abnormal"] = np.ascontiguousarray(frame.to_layer(result.abnormal), np.uint8)
        _ = result.table(), result.lesion_count, result.excluded_ml  # Cached for the footer.
        if tissues is not None and len(result.classes) > len(TISSUES):
            titles = tissues.compute_result_titles(result)
            fields["titles"] = {label: title.text for label, title in titles.items()}
        return cls(result, frame, images, result.region_table(), tissues=tissues, **fields)

    @property
    def scan_name(self) -> str:
        reference = self.result.channels[0]
        return self.scan_id or strip_suffix(self.result.files[reference]) or reference

    def with_edit(self, result: Segmentation, edit: str, unpainted: Self | None = None) -> Self:
        edited = self.from_result(result, self.frame, self.tissues)
        return replace(
            self,
            result=result,
            images=edited.images,
            region_rows=edited.region_rows,
            abnormal=edited.abnormal,
            titles=edited.titles,
            unsaved_edits=tuple(dict.fromkeys([*self.unsaved_edits, edit])),
            unpainted=unpainted,
        )
