"""Brain MRI segmentation into tissues, regions and lesions, with no training."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .settings import Settings

if TYPE_CHECKING:
    from .comparison import compare
    from .pipeline import segment
    from .result.loading import load
    from .result.segmentation import Segmentation

__all__ = ["InputError", "Segmentation", "Settings", "compare", "load", "segment"]

# numba takes a second to import, which `tsem --help` and napari's start-up should not pay.
_HOMES = {
    "compare": "comparison",
    "segment": "pipeline",
    "load": "result.loading",
    "Segmentation": "result.segmentation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
