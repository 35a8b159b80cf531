"""The three tissues, how each contrast orders them, and the volume of a brain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .notices import Notice

TISSUES = ("CSF", "GM", "WM")
CSF, GM, WM = range(3)
# The intensity ranks of CSF, GM and WM, from dark to bright.
RANKS = {"t1": (0, 1, 2), "t2": (2, 1, 0), "pd": (2, 1, 0), "flair": (0, 2, 1)}
MIN_BRAIN_ML, MAX_BRAIN_ML = 500, 2700  # Outside this range, a mask is not a whole human brain.
TYPICAL_BRAIN_ML = 900, 2200  # Outside this range, an adult's mask gets a warning.


@dataclass(frozen=True)
class Class:
    """One class of a result. Its tissue is kept through renaming, splitting and merging back."""

    name: str
    color: str
    tissue: str | None = None  # "CSF", "GM" or "WM", if known.


def get_expected_order(means: np.ndarray, contrast: str) -> np.ndarray:
    """The classes that are CSF, GM and WM if the first channel has `contrast`; else ascending."""
    ascending = np.argsort(means[:, 0], kind="stable")
    if len(means) == len(TISSUES) and contrast in RANKS:
        return ascending[list(RANKS[contrast])]
    return ascending


def list_contrast_notices(means: np.ndarray, contrasts: Sequence[str]) -> list[Notice]:
    """Reports channels that lack their declared contrast. means: (CSF, GM, WM) × channels."""
    is_csf_bright = means[CSF] > means[WM]
    # CSF is not bright on every PD, so only a PD that is the reference is checked.
    checked = [c for c, name in enumerate(contrasts) if name in RANKS and (c == 0 or name != "pd")]
    mismatches = [
        f"The scan given as {contrasts[c].upper()} does not have that contrast."
        for c in checked
        if is_csf_bright[c] != (RANKS[contrasts[c]][CSF] > RANKS[contrasts[c]][WM])
    ]
    text = " ".join([*mismatches, "Tissues are named by anatomy. Check the inputs."])
    return [Notice("wrong-contrast", text)] if mismatches else []
