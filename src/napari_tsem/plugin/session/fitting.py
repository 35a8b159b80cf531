"""A run: from the selected layers to a result that is ready to draw."""

from collections.abc import Callable
from typing import Any

from ... import steering
from ...comparison.titles import TissueReference
from ...core.progress import Job, Progress
from ...pipeline import fit_inputs
from ...result.segmentation import Segmentation
from ...settings import Settings
from ...tissues import TISSUES
from ..layers.conversion import Selection
from ..layers.display_result import DisplayResult
from ..layers.frames import Frame


def fit_selection(
    selection: Selection, settings: Settings, on_frame: Callable
) -> Job[DisplayResult]:
    """`on_frame` receives the frame of the previews, before the first of them."""
    inputs, frame = yield from selection.prepare(settings.align)
    on_frame(frame)
    yield Progress("Starting the fit", 0)
    result = yield from fit_inputs(selection.apply_abnormal(inputs, frame), settings)
    scan_id = info.scan_id if (info := selection.reference.info) else ""
    fields = {"paths": selection.list_paths(), "scan_id": scan_id, "cached_inputs": inputs}
    return (yield from build_display(result, frame, **fields))


def build_display(result: Segmentation, frame: Frame, **fields: Any) -> Job[DisplayResult]:
    """With more than three classes, each gets a title and a shade of its tissue's colour."""
    tissues = None
    if len(result.classes) > len(TISSUES):
        tissues = yield from TissueReference.fit(result.get_masked_inputs())
    if tissues is not None and not result.edits:
        for label, title in tissues.compute_result_titles(result).items():
            result = steering.recolor(result, label - 1, title.color)
    return DisplayResult.from_result(result, frame, tissues, **fields)
