"""The default atlas."""

from functools import cache

import numpy as np

from . import aseg
from .base import Atlas
from .cache import list_cache_sources, load_or_build
from .components import COMPONENTS

SPACE = "MNI152NLin2009aSym"


@cache
def load_default_atlas() -> Atlas:
    return Atlas(
        SPACE, COMPONENTS, aseg.LABELS, **load_or_build(list_cache_sources(), _build_arrays)
    )


def _build_arrays() -> dict[str, np.ndarray]:
    from .head import build_head_arrays  # Their imports take longer than a fit.
    from .priors import Hemisphere, build_atlas_arrays

    half = Hemisphere.from_template()
    return build_atlas_arrays(half) | build_head_arrays(half)
