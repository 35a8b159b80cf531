"""Warnings that come from comparing a scan with the rest of its study."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mode

import numpy as np

from ..masking.kind import MaskKind
from ..result.record import Record

MIN_SCAN_COUNT = 5  # With fewer, the median and the MAD are unreliable.
MAX_Z_SCORE = 3.5  # In robust standard deviations from the median: Iglewicz and Hoaglin's rule.
MAD_TO_SIGMA = 1.4826  # For a Gaussian.
MIN_RELATIVE_SIGMA = 0.05  # Of the median, so that a homogeneous study flags no trivial difference.
MAX_INTRACRANIAL_RATIO = 1.03  # Between two scans of one adult. Rescans agree within 2%.
NOISE_METRIC = "Noise", "%"  # One-sided: only high noise is an outlier.
# The CSF within a mask depends on the extraction method. A given mask is the user's choice.
MASK_DESCRIPTIONS = {
    MaskKind.HEAD: "found in the skull",
    MaskKind.LOOSE: "found in the skull",
    MaskKind.STRIPPED: "stripped beforehand",
}
Metrics = Mapping[tuple[str, str], float]  # By name and unit.


def find_inconsistencies(records: Sequence[Record]) -> list[list[str]]:
    """Each scan's warnings about properties that should be equal throughout a study."""
    if not records:
        return []
    settings = [record["settings"] for record in records]
    # Naming only the settings that vary keeps the warning short.
    varying = sorted(key for key in settings[0] if len({each[key] for each in settings}) > 1)
    properties = {
        "channels differ": ["+".join(record["channels"]).upper() for record in records],
        "mask differs": [MASK_DESCRIPTIONS.get(record["mask"], "") for record in records],
        "settings differ": [", ".join(f"{k} {each[k]}" for k in varying) for each in settings],
        "release differs": [record["generated_by"].split()[-1] for record in records],
    }
    warnings: list[list[str]] = [[] for _ in records]
    for phrase, values in properties.items():
        modal_value = mode([value for value in values if value] or [""])
        for index, value in enumerate(values):
            if value and value != modal_value:
                warnings[index].append(
                    f"Its {phrase} from other scans' ({value}, against {modal_value}), "
                    "so volumes may not compare."
                )
    return warnings


def find_outliers(metrics: Sequence[Metrics]) -> tuple[list[list[str]], list[float]]:
    """Each scan's warnings, and its maximum absolute robust z-score."""
    warnings: list[list[str]] = [[] for _ in metrics]
    max_scores = np.zeros(len(metrics))
    for name, unit in dict.fromkeys(key for each in metrics for key in each):
        values = np.array([each.get((name, unit), np.nan) for each in metrics])
        if np.isfinite(values).sum() < MIN_SCAN_COUNT:
            continue
        median = np.nanmedian(values)
        sigma = MAD_TO_SIGMA * np.nanmedian(np.abs(values - median))
        sigma = max(sigma, MIN_RELATIVE_SIGMA * abs(median), np.finfo(np.float32).eps)
        scores = np.nan_to_num((values - median) / sigma)
        scores = scores.clip(0) if (name, unit) == NOISE_METRIC else scores
        max_scores = np.maximum(max_scores, np.abs(scores))
        for index in np.flatnonzero(np.abs(scores) > MAX_Z_SCORE).tolist():
            warnings[index].append(
                f"{name} is {'high' if scores[index] > 0 else 'low'} for this study: "
                f"{values[index]:.1f}{unit}, against a median of {median:.1f}{unit}."
            )
    return warnings, max_scores.tolist()


def find_intracranial_changes(
    subjects: Sequence[str], volumes_ml: Sequence[float | None]
) -> list[list[str]]:
    """Each scan's warning, unless its intracranial volume agrees with most of its subject's."""
    by_subject: dict[str, list[float]] = defaultdict(list)
    for subject, volume in zip(subjects, volumes_ml, strict=True):
        by_subject[subject] += [volume] if volume else []
    warnings: list[list[str]] = [[] for _ in subjects]
    for index, volume in enumerate(volumes_ml):
        if not volume:
            continue
        volumes = np.array(by_subject[subjects[index]])
        differs = np.abs(np.log(volumes / volume)) > np.log(MAX_INTRACRANIAL_RATIO)
        if 2 * differs.sum() >= len(volumes):
            warnings[index].append(
                f"The intracranial volume changes within this subject: {volume:.0f} mL, "
                f"against {np.median(volumes[differs]):.0f} mL in other scans. Check the masks."
            )
    return warnings
