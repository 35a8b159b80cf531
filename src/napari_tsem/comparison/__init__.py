"""Comparison of labellings of one head."""

from .experiment import Experiment, Variant, find_better_panel
from .labelling import Labelling
from .pair import Comparison, compare
from .panels import FILES, PanelComparison
from .spread import Spread, seed_spread

__all__ = [
    "FILES",
    "Comparison",
    "Experiment",
    "Labelling",
    "PanelComparison",
    "Spread",
    "Variant",
    "compare",
    "find_better_panel",
    "seed_spread",
]
