"""What the stages of the pipeline read and write. A field without a default is set by a stage."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..atlas.base import Atlas
from ..atlas.icbm152 import load_default_atlas
from ..atlas.registrar import AtlasRegistrar, Registration
from ..core.em import Iteration
from ..core.fit import Estimate, Problem
from ..core.initialization.base import InitialEstimate
from ..core.lattice import Lattice
from ..inputs import Inputs
from ..io.read import Scan, Source
from ..notices import Notice
from ..result.base import Maps, Measure
from ..result.segmentation import Segmentation
from ..settings import Settings
from .presets import needs_atlas


@dataclass(eq=False)
class InputState:
    sources: Mapping[str, Source]  # By channel, with the reference first.
    mask: Source
    exclude: Source | None
    spacing: object
    align: bool
    scans: dict[str, Scan] = field(init=False)
    inputs: Inputs = field(init=False)

    @property
    def reference(self) -> Scan:
        return next(iter(self.scans.values()))


@dataclass(frozen=True)
class AtlasFailure:
    reason: str
    rules_out_tissues: bool = False  # An atlas-free fit could not identify the tissues either.


@dataclass(eq=False)
class FitState:
    inputs: Inputs
    settings: Settings
    custom_atlas: Atlas | None = None
    start_time: float = field(default_factory=time.perf_counter)

    problem: Problem = field(init=False)  # Of all channels.
    estimate: Estimate = field(init=False)
    maps: Maps = field(init=False)
    has_tissues: bool = False  # The classes are known to be CSF, GM and WM.
    measures: list[Measure] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    quality: dict[str, float] = field(default_factory=dict)  # Metrics that stages measure.
    result: Segmentation = field(init=False)

    # Of a fit with an atlas.
    atlas_failure: AtlasFailure | None = None
    initialization: tuple[Problem, list[InitialEstimate]] | None = None  # If a fallback can use it.
    primary_problem: Problem = field(init=False)  # Of the channels that drive the registration.
    primary_iteration: Iteration = field(init=False)  # The last one on those channels.
    registrar: AtlasRegistrar = field(init=False)
    registration: Registration = field(init=False)
    atlas_indices: np.ndarray = field(init=False)  # Of the voxels of `problem`.

    def find_outline(self) -> np.ndarray:
        """(voxels,), bool: the brain's boundary. The edge of an excluded part is not on it."""
        packing, lattice = self.problem.packing, self.problem.voxels.lattice
        if not self.inputs.has_exclusions:
            return lattice.find_boundary()
        lattice = Lattice(packing.with_mask(self.inputs.brain).mask, lattice.spacing)
        return np.asarray(lattice.find_boundary()[packing.mask[lattice.mask]])

    @property
    def atlas(self) -> Atlas:
        return self.custom_atlas or load_default_atlas()

    @property
    def is_registered(self) -> bool:
        """Whether the atlas was warped, even if it then did not fit."""
        return hasattr(self, "registration")

    @property
    def uses_atlas(self) -> bool:
        return self.atlas_failure is None and needs_atlas(self.inputs, self.settings)
