"""How well the model explains the scan: as a whole, and then lobe by lobe."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..atlas.aseg import LOBES
from ..atlas.labels import Label
from ..atlas.sampling import sample_atlas, sample_parcels
from ..core.threads import map_parallel
from ..notices import Notice
from ..registration.deformable import CORTEX_INTENSITY
from ..result.measures import Parcellation
from ..tissues import CSF, GM, WM
from .artefacts import check_artefacts
from .missing_anatomy import format_regions
from .state import FitState

CHECKED_LOBES = LOBES[:4]  # The others are too small for stable statistics.
SAMPLE_VOXELS, SAMPLE_STRIDE, MIN_LOBE_VOXELS = 100_000, 7, 500
# Healthy lobes reach a correlation of 0.7, an error of 0.15 in old age, and an exposure of 0.1.
MIN_LOBE_CORRELATION, MAX_WM_ERROR, MAX_WM_EXPOSURE = 0.62, 0.18, 0.17
OUTSIDE_MM, MAX_OUTSIDE_FRACTION = 7, 0.03  # Beyond the warped atlas's outline, and of the mask.


@dataclass(frozen=True)
class LobeFit:
    label: Label
    correlation: float  # Of the fitted tissues and the warped atlas's, as synthetic T1s.
    wm_error: float  # WM's fraction of the tissue, less the atlas's.
    wm_exposure: float  # WM's fraction of the mask's outline. Cortex should cover it.

    @property
    def fault(self) -> str | None:
        if self.wm_exposure > MAX_WM_EXPOSURE:
            return "WM lies at the mask's edge, so the mask may cut off cortex or take in fat"
        if abs(self.wm_error) > MAX_WM_ERROR:
            return f"there is far {'more' if self.wm_error > 0 else 'less'} WM than expected"
        if self.correlation < MIN_LOBE_CORRELATION:
            return "the tissues do not lie as in the template"
        return None


def check_fit(state: FitState) -> None:
    tasks: list[Callable] = [measure_lobes, *[check_artefacts] * (state.inputs.reference == "t1")]
    lobes = map_parallel(lambda task: task(state), tasks)[0]
    _check_outline(state)
    _check_lobes(state, lobes)


def _check_outline(state: FitState) -> None:
    distances = sample_atlas(
        state.atlas.outline_distances, state.atlas_indices[::SAMPLE_STRIDE].copy()
    )
    if (fraction := np.mean(distances > OUTSIDE_MM)) > MAX_OUTSIDE_FRACTION:
        text = (
            f"{fraction:.0%} of the mask lies well outside the brain, as the neck does. "
            "It inflates CSF. Give a tighter mask."
        )
        state.notices.append(Notice("poor-fit", text))


def _check_lobes(state: FitState, lobes: list[LobeFit]) -> None:
    if lobes:
        state.quality["min_lobe_correlation"] = min(lobe.correlation for lobe in lobes)
    for fault in dict.fromkeys(filter(None, (lobe.fault for lobe in lobes))):
        labels = [lobe.label for lobe in lobes if lobe.fault == fault]
        names = format_regions(labels, state.inputs.grid.is_oriented)
        text = f"The model fits poorly in the {names}: {fault}. Check the labels there."
        state.notices.append(Notice("poor-fit", text))


def measure_lobes(state: FitState) -> list[LobeFit]:
    """A lobe that the scan partly lacks is left out, since it has a notice and no volume."""
    atlas, fractions, means = state.atlas, state.maps.fractions, state.estimate.means[:, 0]
    stride = 1 + fractions.shape[1] // SAMPLE_VOXELS
    indices, fitted = state.atlas_indices[::stride].copy(), fractions[:, ::stride]
    codes, expected = (
        sample_parcels(atlas, indices)[WM],
        sample_atlas(atlas.tissue_frequencies, indices),
    )
    # On other contrasts, bone and dura at the outline can look like WM.
    is_outline = state.find_outline()[::stride] & (means[CSF] < means[GM] < means[WM])
    parcellation = next(each for each in state.measures if isinstance(each, Parcellation))
    lobes = []
    for label in atlas.labels.rows:
        is_member = codes == label.code if label.lobe in CHECKED_LOBES else False
        code = label.code if parcellation.has_sides else atlas.labels.left_codes[label.code]
        if np.count_nonzero(is_member) < MIN_LOBE_VOXELS or code in parcellation.truncated_codes:
            continue
        pair = fitted[:, is_member], expected[:, is_member]
        images = [CORTEX_INTENSITY * tissues[GM] + tissues[WM] for tissues in pair]
        first, second = (tissues[WM].sum() / tissues[GM:].sum() for tissues in pair)
        outline = fitted[WM, is_member & is_outline]
        figures = np.corrcoef(images)[0, 1], first - second, outline.sum() / max(len(outline), 1)
        lobes.append(LobeFit(label, *map(float, figures)))
    return lobes
