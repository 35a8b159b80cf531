"""Manual edits of a result. Each function returns a new result, so undo is a stack.

`k` counts classes from 0. Images are on the reference's grid. A function that fits returns a
generator of progress records, which `napari_tsem.core.progress.finish` runs to completion.
"""

from ..result.painting import painted, painted_lesions, with_sensitivity
from .classes import merge, recolor, rename, split
from .model_selection import Suggestion, preview_slice, suggest_classes
from .teaching import teach

__all__ = [
    "Suggestion",
    "merge",
    "painted",
    "painted_lesions",
    "preview_slice",
    "recolor",
    "rename",
    "split",
    "suggest_classes",
    "teach",
    "with_sensitivity",
]
