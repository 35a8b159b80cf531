"""Quality warnings for one scan, independent of the rest of its study."""

from collections.abc import Iterable, Mapping, Sized
from math import inf
from typing import Any

from ..notices import Notice
from ..tissues import TYPICAL_BRAIN_ML

# The minimum, the maximum and the warning for each metric. The limits are heuristic.
LIMITS = {
    "total_ml": (*TYPICAL_BRAIN_ML, "The mask holds {:.0f} mL, which is unusual for an adult."),
    "contrast_to_noise": (2.5, inf, "Contrast is only {:.1f} times the noise."),
    "bias_range_percent": (0, 100, "The bias field spans {:.0f}%."),
    "motion_mm": (0, 10, "The head moved {:.0f} mm between scans."),
    "motion_degrees": (0, 10, "The head turned {:.0f}° between scans."),
}


def filter_measured_quality(
    quality: Mapping[str, float], settings: Mapping[str, Any], channels: Sized, has_affine: bool
) -> dict[str, float]:
    """Removes the placeholder zeros of metrics that were not measured."""
    unmeasured = set()
    if len(channels) < 2 or not (settings["align"] and has_affine):
        unmeasured |= {"motion_mm", "motion_degrees"}
    if settings["as_published"] or not settings["bias"]:
        unmeasured.add("bias_range_percent")
    return {name: value for name, value in quality.items() if name not in unmeasured}


def list_warnings(notices: Iterable[Notice], metrics: Mapping[str, float | None]) -> list[str]:
    warnings = [str(notice) for notice in notices if not notice.routine]
    for name, (minimum, maximum, message) in LIMITS.items():
        value = metrics.get(name)
        if value is not None and not minimum <= value <= maximum:
            warnings.append(message.format(value))
    return warnings
