"""Warnings about regions whose size or asymmetry is unlike the rest of their study's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ..atlas.aseg import LABELS
from .outliers import MAD_TO_SIGMA, MIN_SCAN_COUNT

FALSE_POSITIVE_RATE = 0.02  # For one scan, over all its tests.
MAD_EFFICIENCY = 0.37  # The degrees of freedom that each subject adds to the MAD.
PRIOR_DEGREES_OF_FREEDOM = 20  # The minimum sigma is worth so many more.
# The minimum sigma of a log ratio, as in healthy adults. That of a small tissue region is larger.
SIZE_SIGMA, ASYMMETRY_SIGMA, CSF_SIGMA = 0.065, 0.035, 0.35
ONE_ML_SIGMA = 0.08  # It scales as the ratio of surface to volume.
MIN_VOLUME_ML = 0.001  # Replaces 0, which has no logarithm.
MAX_WARNING_COUNT = 3  # One fault often moves many regions.
Volumes = Mapping[str, float | None]  # In mL, by region name.


class Statistic(NamedTuple):
    log_ratio: float
    min_sigma: float


def find_region_outliers(
    regions: Sequence[Volumes], totals_ml: Sequence[float], subjects: Sequence[str]
) -> list[list[str]]:
    """Each scan's warnings, worst first, from robust t-tests with Bonferroni's correction."""
    scans = [dict(_iter_statistics(*each)) for each in zip(regions, totals_ml, strict=True)]
    scored: list[list[tuple[float, str]]] = [[] for _ in scans]
    for title in dict.fromkeys(title for scan in scans for title in scan):
        indices = [index for index, scan in enumerate(scans) if title in scan]
        if (subject_count := len({subjects[index] for index in indices})) < MIN_SCAN_COUNT:
            continue
        values, min_sigmas = np.transpose([scans[index][title] for index in indices])
        deviations = values - np.median(values)
        sigma = max(MAD_TO_SIGMA * np.median(np.abs(deviations)), np.median(min_sigmas))
        sigma *= np.sqrt(1 + np.pi / 2 / subject_count)  # The median has an error too.
        degrees = PRIOR_DEGREES_OF_FREEDOM + MAD_EFFICIENCY * subject_count
        p_values = 2 * special.stdtr(degrees, -np.abs(deviations) / sigma)
        for index, deviation, p_value in zip(indices, deviations, p_values, strict=True):
            if p_value * len(scans[index]) < FALSE_POSITIVE_RATE:
                text = (
                    f"{title} is {'high' if deviation > 0 else 'low'} for this study: "
                    f"{np.exp(deviation):.2f} times the median."
                )
                scored[index].append((p_value, text))
    return [[text for _, text in sorted(each)[:MAX_WARNING_COUNT]] for each in scored]


def _iter_statistics(regions: Volumes, total_ml: float) -> Iterator[tuple[str, Statistic]]:
    """By title: each region's share of `total_ml` with both its sides, and the sides' ratio."""
    for label in LABELS.rows:
        if label.side == "right" or label.code == LABELS.lesion_code:
            continue
        names = [replace(label, side=side).name for side in ("left", "right", None)]
        sides = [regions.get(name) for name in (names[:2] if names[0] in regions else names[2:])]
        volumes = np.array(sides, float).clip(MIN_VOLUME_ML)
        if np.isnan(volumes).any():  # It is truncated, or was not measured.
            continue
        name = label.structure + (f" ({label.lobe})" if label.lobe else "")
        sigma = CSF_SIGMA if label.tissue == "CSF" else ONE_ML_SIGMA / np.cbrt(volumes.mean())
        if total_ml > 0:
            size = Statistic(np.log(volumes.sum() / total_ml), max(sigma, SIZE_SIGMA))
            yield f"The relative size of the {name}", size
        if len(volumes) == 2:
            asymmetry = Statistic(np.log(volumes[0] / volumes[1]), max(sigma, ASYMMETRY_SIGMA))
            yield f"The left-right ratio of the {name}", asymmetry
