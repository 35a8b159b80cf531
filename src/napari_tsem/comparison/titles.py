"""Titles such as "WM, 91%" and shades of the tissues' colours, for more than three classes."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, cycle
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.fit import PROGRESS_MEASURING
from ..core.progress import Job, Progress, finish
from ..inputs import Inputs
from ..io.grid import Grid
from ..pipeline import fit_inputs
from ..report.slices import parse_color
from ..result.base import PALETTE
from ..result.segmentation import Segmentation
from ..settings import Settings
from ..tissues import TISSUES
from .overlap import count_label_pairs

OTHER = "Other"  # A class whose means are those of no tissue, and of no mixture of two.
MIXTURES = tuple(map("/".join, combinations(TISSUES, 2)))
MAX_DEVIATIONS = 4  # From a tissue's mean, on a side where no other tissue lies.
MIXTURE_WEIGHTS = np.linspace([1, 0], [0, 1], 101)  # The fractions of two tissues that are tried.
# Between the shades of one tissue. The limits keep a shade distinct from black and white.
LIGHTNESS_STEP, MIN_LIGHTNESS, MAX_LIGHTNESS = 0.24, 0.18, 0.88


class Title(NamedTuple):
    text: str  # A tissue and its percentage of the class's voxels, one of `MIXTURES`, or `OTHER`.
    color: str


@dataclass(frozen=True, eq=False)
class TissueReference:
    """CSF, GM and WM of one head, by which every labelling of it gets its titles."""

    labels: np.ndarray
    grid: Grid
    channels: tuple[str, ...]
    means: np.ndarray  # (3, channels)
    deviations: np.ndarray  # (3, channels)

    @classmethod
    def fit(cls, inputs: Inputs) -> Job[Self | None]:
        """The settings are fixed, so that titles depend only on the scans and the mask."""
        if not inputs.mask_kind.is_brain:
            return None
        yield Progress("Naming the classes", PROGRESS_MEASURING)  # Without this fit's previews.
        fit = finish(fit_inputs(inputs, Settings(len(TISSUES), anatomy=False)))
        fields = fit.labels, fit.grid, fit.channels, fit.means, fit.deviations
        return cls(*fields) if fit.has_tissues else None

    def compute_titles(
        self, labels: np.ndarray, classes: Mapping[int, Mapping[str, Any]]
    ) -> dict[int, Title]:
        """By label, for each class that overlaps the tissues. Its row has `mean_t1` and so on."""
        size = 1 + max(*classes, len(TISSUES))
        counts = count_label_pairs(labels, self.labels, size)[:, 1 : len(TISSUES) + 1]
        fractions = {k: counts[k] / counts[k].sum() for k in classes if counts[k].any()}
        texts = {}
        for label in fractions:
            means = np.array([classes[label].get(f"mean_{c}") for c in self.channels], float)
            texts[label] = self._select_text(means, fractions[label])
        others = [label for label in texts if texts[label] == OTHER]
        colors = dict(zip(others, cycle(PALETTE[len(TISSUES) :])))
        for tissue in range(len(TISSUES)):
            members = [k for k in texts if k not in others and fractions[k].argmax() == tissue]
            members.sort(key=lambda label: fractions[label] @ range(len(TISSUES)))
            colors |= zip(members, _list_shades(PALETTE[tissue], len(members)), strict=True)
        return {label: Title(text, colors[label]) for label, text in texts.items()}

    def compute_result_titles(self, result: Segmentation) -> dict[int, Title]:
        return self.compute_titles(result.labels, {row["index"]: row for row in result.table()})

    def _select_text(self, means: np.ndarray, fractions: np.ndarray) -> str:
        """Overlap alone would not do: a tissue's wide Gaussian also takes outliers."""
        majority, *others = np.argsort(-fractions, kind="stable")
        if self._is_tissue(means, majority):
            return f"{TISSUES[majority]}, {fractions[majority]:.0%}"
        for pair in (sorted([majority, other]) for other in others):
            if self._is_mixture(means, pair):
                return "/".join(TISSUES[tissue] for tissue in pair)
        return OTHER

    def _is_mixture(self, means: np.ndarray, pair: list[int]) -> bool:
        """Whether one ratio of the two tissues gives every mean to within a standard deviation."""
        errors = np.abs(means - MIXTURE_WEIGHTS @ self.means[pair])
        return not (errors > MIXTURE_WEIGHTS @ self.deviations[pair]).any(axis=1).all()

    def _is_tissue(self, means: np.ndarray, tissue: int) -> bool:
        """Whether each mean is nearer to this tissue's than to any that is distinct from it.

        So, on every channel, titled classes are in the order of their tissues. NaN is ignored.
        """
        offsets, steps = means - self.means[tissue], self.means - self.means[tissue]
        is_distinct = np.abs(steps) > (self.deviations + self.deviations[tissue]) / 2
        is_towards = is_distinct & (offsets * steps > 0)
        limits = np.where(is_towards, np.abs(steps) / 2, np.inf).min(axis=0)
        limits = np.where(is_towards.any(axis=0), limits, MAX_DEVIATIONS * self.deviations[tissue])
        return not (np.abs(offsets) > limits).any()


def parse_tissue(class_name: str) -> str:
    """The part of a name such as "WM", "WM, 91%" or "CSF/GM" before its percentage, or else ""."""
    tissue = class_name.partition(",")[0]
    return tissue if tissue in (*TISSUES, *MIXTURES, OTHER) else ""


def _list_shades(color: str, count: int) -> list[str]:
    """From dark to light, centred on `color`."""
    if count <= 1:
        return [color] * count
    hue, lightness, saturation = colorsys.rgb_to_hls(*(n / 255 for n in parse_color(color)))
    span = min(LIGHTNESS_STEP * (count - 1), MAX_LIGHTNESS - MIN_LIGHTNESS)
    start = np.clip(lightness - span / 2, MIN_LIGHTNESS, MAX_LIGHTNESS - span)
    shades = (colorsys.hls_to_rgb(hue, x, saturation) for x in start + np.linspace(0, span, count))
    return ["#" + bytes(round(255 * channel) for channel in shade).hex() for shade in shades]
