"""Which class is which tissue, with no template. Contrast and layout must agree on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..notices import Notice
from ..tissues import CSF, GM, MAX_BRAIN_ML, RANKS, WM, get_expected_order, list_contrast_notices
from .checks import SKULL_IN_MASK

# A mask of one or two tissues also splits in three, but into closer classes than these.
MIN_CONTRAST = {"t1": 0.46, "pd": 0.12}  # Between CSF and WM, relative to the brighter.
DEFAULT_MIN_CONTRAST = 0.3
HIGH_SEPARATION = 16  # Of CSF and WM, in deviations. It suffices where a constant was added.
MIN_CSF_CONTRAST_RATIO = 0.55  # From CSF to the next tissue, relative to that between GM and WM.
MIN_SEPARATION = 1.65  # Between any two tissues, in deviations of their noise.

SIDE_3D, SIDE_2D = 48, 256  # Voxels across the subsampled labels.
SHELL_DEPTH = 0.2  # The outer part of a brain, relative to its maximum depth.
MIN_CSF_FRACTION, MIN_TISSUE_FRACTION = 0.002, 0.04  # Of the mask. A tight one has little CSF.
MAX_OUTER_WM_RATIO = 0.7  # The fraction of WM that lies in the shell, relative to the other two's.
MIN_INNER_BONE, MAX_OUTER_BONE = 0.4, 0.7  # The fractions of the shell's halves that bone fills.
MIN_CSF_INCREASE = 1.25  # CSF's fraction grows by this ratio from the inner half to the outer.
MAX_VESSEL_FRACTION = 0.12  # A T1's brightest class with less of the mask is not white matter.

ADVICE = "If this is a brain, check the mask and the contrasts given, or add another contrast."
ENHANCED = (
    "A few very bright voxels took a class, so GM and WM share one. A contrast agent is the "
    "likely cause: give the T1 from before it."
)


@dataclass(frozen=True)
class Naming:
    order: tuple[int, ...] | None  # The classes that are CSF, GM and WM; None if unknown.
    notices: tuple[Notice, ...] = ()


def identify_tissues(
    labels: np.ndarray,
    spacing: np.ndarray,
    signals: np.ndarray,
    separations: np.ndarray,
    contrasts: Sequence[str],
    volume_ml: float,
) -> Naming:
    """labels: 1 to 3, 0 outside the brain. signals: (3, channels), means above no signal."""
    layout = _SpatialLayout.from_labels(labels, spacing)
    if layout is None:
        return reject_naming(
            "the mask has no outside, so there is no anatomy to check them against"
        )
    declared = contrasts[0]
    is_enhanced = (
        declared == "t1" and layout.proportions[signals[:, 0].argmax()] < MAX_VESSEL_FRACTION
    )
    hint = ENHANCED if is_enhanced else ADVICE
    # FLAIR's order also matches many failed fits, so it never overrides a declared contrast.
    for contrast in (declared, "t1", "t2") if declared in RANKS else ("t1", "t2", "flair"):
        order = get_expected_order(signals, contrast)
        if layout.matches_tissues(order):
            break
    else:
        return reject_naming(
            "the classes do not lie like CSF round grey matter round white matter", hint
        )
    if layout.has_skull(order[CSF]) or volume_ml > MAX_BRAIN_ML:
        return reject_naming(SKULL_IN_MASK.reason)
    if not _has_tissue_contrast(
        signals[order], separations[np.ix_(order, order)], contrast, contrasts
    ):
        return reject_naming(
            "the classes differ too little, against the noise, to be three tissues", hint
        )
    notices = list_contrast_notices(signals[order], contrasts)
    if declared in RANKS and RANKS[contrast] != RANKS[declared] and not notices:
        return reject_naming(f"the classes do not lie as tissues do on a {declared.upper()} scan")
    return Naming(tuple(order.tolist()), tuple(notices))


def reject_naming(reason: str, advice: str = ADVICE) -> Naming:
    notice = Notice("unnamed", f"The classes are not named as tissues: {reason}. {advice}")
    return Naming(None, (notice,))


def _has_tissue_contrast(
    signals: np.ndarray, separations: np.ndarray, contrast: str, contrasts: Sequence[str]
) -> bool:
    steps = np.abs(signals[CSF] - signals[WM]) / np.abs(signals).max(axis=0)
    minima = [MIN_CONTRAST.get(name, DEFAULT_MIN_CONTRAST) for name in (contrast, *contrasts[1:])]
    has_contrast = (steps > minima).any() or separations[CSF, WM] > HIGH_SEPARATION
    ordered = signals[:, 0] if contrast != "flair" else signals[[CSF, WM, GM], 0]
    csf_step, tissue_step = np.abs(np.diff(ordered))
    is_csf_distinct = csf_step > MIN_CSF_CONTRAST_RATIO * tissue_step or contrasts[0] == "pd"
    return bool(has_contrast and is_csf_distinct and separations.min() > MIN_SEPARATION)


@dataclass(frozen=True)
class _SpatialLayout:
    """How three classes lie, from the outside of a mask inward."""

    proportions: np.ndarray  # (3,), of the mask
    outer: np.ndarray  # (3,): how much of each class lies in the shell
    contact: np.ndarray  # (3, 3): how often two classes are neighbours
    halves: np.ndarray  # (2, 3): the classes' shares of the shell's outer and inner halves

    @classmethod
    def from_labels(cls, labels: np.ndarray, spacing: np.ndarray) -> "_SpatialLayout | None":
        side = SIDE_3D if min(labels.shape) > 1 else SIDE_2D
        strides = np.rint((spacing * labels.shape).max() / side / spacing).clip(1).astype(int)
        coarse = labels[:: strides[0], :: strides[1], :: strides[2]]
        if coarse.all() or not coarse.any():
            return None
        depth = ndimage.distance_transform_edt(coarse, spacing * strides)
        outermost = np.isclose(depth, depth[coarse > 0].min(), rtol=0.01)
        shell, outer_half = (
            outermost | (depth <= SHELL_DEPTH * depth.max()),
            depth <= SHELL_DEPTH * depth.max() / 2,
        )
        sizes, halves = (
            _count_labels(coarse),
            np.array([_count_labels(coarse[h]) for h in (outer_half, shell & ~outer_half)]),
        )
        return cls(
            proportions=sizes / sizes.sum(),
            outer=_count_labels(coarse[shell]) / sizes.clip(1),
            contact=_count_contacts(labels, spacing, strides.max()),
            halves=halves / halves.sum(axis=1, keepdims=True).clip(1),
        )

    def has_skull(self, csf: int) -> bool:
        """Bone is as dark as CSF, but lies under the scalp, whereas CSF peaks at the boundary."""
        outer, inner = self.halves[:, csf]
        is_under_scalp = 0 < outer < min(MAX_OUTER_BONE, MIN_CSF_INCREASE * inner)
        return bool(is_under_scalp and inner > MIN_INNER_BONE)

    def matches_tissues(self, order: np.ndarray) -> bool:
        """Whether these classes lie as CSF, GM and WM do."""
        fractions, outer = self.proportions[order], self.outer[order]
        contact = self.contact[np.ix_(order, order)]
        if fractions[CSF] <= MIN_CSF_FRACTION or fractions[GM:].min() <= MIN_TISSUE_FRACTION:
            return False
        return bool(
            outer[WM] < MAX_OUTER_WM_RATIO * np.average(outer[:WM], weights=fractions[:WM])
            and outer[WM] <= outer[:WM].min()
            and contact[GM, WM] > contact[CSF, WM]
        )


def _count_labels(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=4)[1:]


def _count_contacts(labels: np.ndarray, spacing: np.ndarray, stride: int) -> np.ndarray:
    """Counted on every `stride`th line along the sharpest axis."""
    sharpest = np.argmin(np.where(np.array(labels.shape) > 1, spacing, np.inf))
    lines = np.moveaxis(labels, sharpest, 0)[:, ::stride, ::stride]
    pairs = np.bincount((4 * lines[1:] + lines[:-1]).ravel(), minlength=16).reshape(4, 4)
    return (pairs + pairs.T)[1:, 1:]
