"""The fits that measure the effect of initialization: K-means, EM from it, TS-EM and DEM."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Literal, Self

import numpy as np

from ..core.fit import Problem
from ..core.initialization import KMeans
from ..core.progress import Job, Progress
from ..inputs import Inputs
from ..masking.kind import MaskKind
from ..pipeline import fit_inputs
from ..pipeline.presets import build_problem, needs_atlas
from ..result.segmentation import Segmentation
from ..settings import Settings
from ..tissues import TISSUES
from .labelling import Labelling, format_title
from .pair import compare
from .panels import PanelComparison
from .spread import Spread, compute_cost, summarize_fit
from .titles import TissueReference

Kind = Literal["kmeans", "kmeans-em", "ts-em", "dem"]
KINDS: dict[Kind, str] = {
    "kmeans": "K-means start",
    "kmeans-em": "EM from K-means",
    "ts-em": "TS-EM",
    "dem": "DEM",
}
CACHE_SIZE = 6  # Fits, of about 45 MB each at 1 mm: four panels, and two typical seeds.
PROBLEM_CACHE_SIZE = 2  # One for each method.


@dataclass(frozen=True)
class Variant:
    kind: Kind
    classes: int
    seed: int = 0  # Used only by "kmeans" and "kmeans-em".


class Experiment:
    """Fits of one head that share their scans, mask and all settings but the initialization."""

    def __init__(self, inputs: Inputs, settings: Settings) -> None:
        self.inputs, self.settings = inputs, settings
        self._run: Segmentation | None = None  # The ordinary run, whose mask it uses.
        self._tissues: TissueReference | None = None
        self._cache: dict[Variant, Labelling] = {}
        self._start_keys: dict[Variant, Hashable] = {}
        self._build_problem = lru_cache(PROBLEM_CACHE_SIZE)(partial(build_problem, inputs))

    @classmethod
    def from_result(
        cls, result: Segmentation, anatomy: bool = False, tissues: TissueReference | None = None
    ) -> Self:
        """For other fits of the result's scans, within its mask. `tissues` saves fitting them."""
        experiment = cls(result.get_masked_inputs(), replace(result.settings, anatomy=anatomy))
        experiment._run, experiment._tissues = result, tissues
        return experiment

    def variants(self, seed: int) -> list[Variant]:
        return [Variant(kind, self.settings.classes, seed) for kind in KINDS]

    def compared(
        self, panels: Sequence[Variant | Labelling], truth: Labelling | None = None
    ) -> Job[PanelComparison]:
        """The reference panel is the fit by `settings.method`, or else the first but K-means."""
        labellings = []
        for panel in panels:
            fit = (yield from self._fit_cached(panel)) if isinstance(panel, Variant) else panel
            labellings.append(fit)
        note = self._describe_anatomy([p for p in panels if isinstance(p, Variant)])
        if max(len(labelling.classes) for labelling in labellings) > len(TISSUES):
            self._tissues = self._tissues or (yield from TissueReference.fit(self.inputs))
            if (tissues := self._tissues) is not None:
                labellings = [x.name_by_tissue(tissues, self.inputs) for x in labellings]
        kinds = [getattr(panel, "kind", None) for panel in panels]
        ranks = [(kind != self.settings.method, kind == "kmeans") for kind in kinds]
        yield Progress("Comparing", 0.95)
        return PanelComparison.from_panels(labellings, ranks.index(min(ranks)), truth, note)

    def extend_spread(
        self, spread: Spread, variant: Variant, truth: Labelling | None = None
    ) -> Job[Spread]:
        """Adds `variant`, against the same method with its default initialization."""
        baseline = yield from self._fit_cached(Variant(self.settings.method, variant.classes))
        key = self._get_start_key(variant)
        for row in spread.seed_rows:  # Many seeds give one partition, which is fitted only once.
            if key == self._get_start_key(replace(variant, seed=row["seed"])):
                title = format_title(self._get_settings(variant))
                return spread.with_duplicate(row, variant.seed, title)
        seeded = self._cache.get(variant) or (yield from self._fit_labelling(variant))
        spread = spread.with_comparison(compare(baseline, seeded, truth), variant.seed)
        if spread.median_row["seed"] == variant.seed:  # A panel may show it.
            self._store(variant, seeded)
        return spread

    def fit_result(self, variant: Variant) -> Job[Segmentation]:
        """A panel's or a seed's whole result, which can be saved and steered."""
        result = yield from self._fit_variant(variant)
        if (run := self._run) is None or run.inputs is None:
            return result
        if np.array_equal(run.inputs.mask, self.inputs.mask):
            return result
        # The run's mask was painted, so only the saved mask reproduces this fit. It has no file.
        inputs = replace(self.inputs, mask_kind=MaskKind.GIVEN, files=result.files | {"mask": ""})
        return replace(result, inputs=inputs, mask_kind=inputs.mask_kind, files=inputs.files)

    def _describe_anatomy(self, variants: Sequence[Variant]) -> str:
        """What the fits have in common, and why an ordinary run gives other volumes."""
        if not variants or not self.inputs.mask_kind.is_brain:
            return ""
        fits = [replace(self.settings, classes=v.classes, anatomy=True) for v in variants]
        has_prior = any(needs_atlas(self.inputs, settings) for settings in fits)
        if self.settings.anatomy and has_prior:
            return "All fits share one mask, and the anatomy is on for those with 3 classes."
        text = "All fits share one mask, and the anatomy is off."
        run = self._run
        if run and run.parcellation and run.volumes_ml is not None and not run.lacks_anatomy:
            volumes = zip(run.names, run.volumes_ml, strict=True)
            listed = ", ".join(f"{name} {ml:.1f}" for name, ml in volumes)
            return f"{text} Run had it on, so its volumes differ: {listed} mL."
        if has_prior:
            return f"{text} Run and tsem segment have it on by default, so their volumes differ."
        return text

    def _fit_cached(self, variant: Variant) -> Job[Labelling]:
        variant = variant if variant.kind in ("kmeans", "kmeans-em") else replace(variant, seed=0)
        labelling = self._cache.get(variant) or (yield from self._fit_labelling(variant))
        self._store(variant, labelling)
        return labelling

    def _store(self, variant: Variant, labelling: Labelling) -> None:
        self._cache.pop(variant, None)
        self._cache[variant] = labelling
        for stale in list(self._cache)[:-CACHE_SIZE]:
            self._cache.pop(stale, None)

    def _fit_labelling(self, variant: Variant) -> Job[Labelling]:
        yield Progress(KINDS[variant.kind], 0)
        if variant.kind == "kmeans":
            problem = self._get_problem(self._get_settings(variant))
            return Labelling.kmeans(self.inputs, variant.classes, variant.seed, problem)
        result = yield from self._fit_variant(variant)
        # Drop the posteriors, stages and bias fields, which are over half of its memory.
        fractions = result.maps.fractions.copy()  # They share one buffer with the posteriors.
        maps = replace(result.maps, probabilities=fractions, fractions=fractions)
        result = replace(result, maps=maps, has_posteriors=False)
        result = replace(result, stages=(), correction=None)
        return Labelling.from_source(result)

    def _fit_variant(self, variant: Variant) -> Job[Segmentation]:
        assert variant.kind != "kmeans", "K-means alone gives labels, and no result."
        settings = self._get_settings(variant)
        if needs_atlas(self.inputs, settings):  # Criteria compare only on one set of voxels.
            return (yield from fit_inputs(self.inputs.without_detection(), settings))
        return (yield from fit_inputs(self.inputs, settings, problem=self._get_problem(settings)))

    def _get_settings(self, variant: Variant) -> Settings:
        settings = replace(self.settings, classes=variant.classes)
        if variant.kind in ("kmeans", "kmeans-em"):
            return replace(settings, init="kmeans", seed=variant.seed)
        init = None if settings.init == "kmeans" else settings.init
        return replace(settings, method=variant.kind, init=init)

    def _get_start_key(self, variant: Variant) -> Hashable:
        """Equal for variants that start EM from the same classes."""
        settings = self._get_settings(variant)
        if variant.kind != "kmeans-em" or needs_atlas(self.inputs, settings):
            return variant
        if variant not in self._start_keys:
            sample = self._get_problem(settings).small_sample
            means = KMeans(variant.seed).estimate_mixture(sample, variant.classes).means.tolist()
            # EM ignores the order, except that it may hold the last class apart from the others.
            self._start_keys[variant] = frozenset(map(tuple, means)), tuple(means[-1])
        return self._start_keys[variant]

    def _get_problem(self, settings: Settings) -> Problem:
        return self._build_problem(replace(settings, init=None, seed=0))  # Every start shares it.


def find_better_panel(
    panels: Sequence[Variant | Labelling], comparison: PanelComparison, spread: Spread
) -> Variant | Labelling | None:
    """The best of the results in `panels` and the seeds in `spread` that beat the reference."""
    others = [panel for n, panel in enumerate(panels) if n != comparison.reference_index]
    rows = {
        panel: summarize_fit(pair, 1)
        for panel, pair in zip(others, comparison.pairs, strict=True)
        if pair.winner is pair.second and pair.second.result is not None
    }
    if seeded := find_seeded_variant(panels):
        better = (row for row in spread.seed_rows if row["outcome"] == "better")
        rows |= {replace(seeded, seed=row["seed"]): row for row in better}
    costs = {panel: compute_cost(row) for panel, row in rows.items()}
    # Of those that tie for the best, the first is one that is on view.
    return next((panel for panel in costs if costs[panel] <= min(costs.values()) + 1), None)


def find_seeded_variant(panels: Sequence[object]) -> Variant | None:
    """The first panel of EM from K-means, whose other seeds make the spread."""
    return next((p for p in panels if isinstance(p, Variant) and p.kind == "kmeans-em"), None)
