"""Channels and a mask on one grid, and the reading of their sources."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import nibabel as nib
import numpy as np

from .core.threads import map_parallel
from .errors import InputError
from .image.morphology import STRIDE_3
from .io.grid import Grid
from .io.read import Scan, Source, read_scans
from .masking.detection import contains_skull
from .masking.kind import MaskKind
from .notices import Notice
from .registration.motion import Motion
from .settings import CONTRASTS

MAX_CHANNELS = 12  # A sweep's work grows with the square of their number.
NO_DETECTION = "none"  # The value of `abnormal` that turns detection off. `files` records it.


@dataclass(frozen=True, eq=False)
class Inputs:
    """Arrays are 3D and on the reference's grid. The reference is the first channel."""

    channels: dict[str, np.ndarray]  # "t1", "t2", "pd", "flair", "other1", ...; NaN if unknown
    grid: Grid
    brain: np.ndarray  # The mask before anything is excluded.
    mask: np.ndarray  # The voxels to fit.
    mask_kind: MaskKind
    # By channel, "mask", "exclude" and "abnormal".
    files: dict[str, str] = field(default_factory=dict)
    motions: dict[str, Motion] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    # How many of the reference's voxels a channel's own voxel spans, where that is longest.
    coarseness: dict[str, float] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # Of the scans as read.
    exclusion: np.ndarray | None = None  # All that the user excluded, inside the brain or not.
    # Abnormal tissue: in `brain`, and not in `mask`. With None, a fit with the atlas detects it.
    abnormal: np.ndarray | None = None
    file_sizes: dict[str, int] = field(default_factory=dict)  # In bytes, by channel.
    is_masked: bool = False  # The channels are a result's saved copies, 0 outside its mask.

    @property
    def reference(self) -> str:
        return next(iter(self.channels))

    @property
    def reference_image(self) -> np.ndarray:
        return self.channels[self.reference]

    @property
    def has_exclusions(self) -> bool:
        """Whether some of the brain may be excluded, or have no values."""
        return self.mask is not self.brain

    @property
    def ignores_abnormal(self) -> bool:
        """`abnormal` is empty because detection is off, and not because there is none."""
        return self.files.get("abnormal") == NO_DETECTION

    def with_abnormal(self, abnormal: np.ndarray) -> Self:
        """Moves the voxels of `mask` that are in `abnormal` (3D, bool) to `self.abnormal`."""
        if not abnormal.any():
            return replace(self, abnormal=abnormal)
        return replace(self, mask=self.mask & ~abnormal, abnormal=self.mask & abnormal)

    def without_detection(self) -> Self:
        """Every fit of these inputs has the same `mask`."""
        if self.abnormal is not None:
            return self
        files = self.files | {"abnormal": NO_DETECTION}
        return replace(self, abnormal=np.zeros(self.grid.shape, bool), files=files)

    @cached_property
    def has_skull(self) -> bool:
        """Whether a mask that was given takes in the skull. An extracted one does not."""
        is_given = self.mask_kind is MaskKind.GIVEN and self.grid.has_spacing
        return is_given and contains_skull(self.reference_image, self.brain, self.grid.affine)


def name_sources(
    t1: Source | None = None,
    t2: Source | None = None,
    pd: Source | None = None,
    flair: Source | None = None,
    other: Source | Sequence[Source] | None = (),
) -> dict[str, Source]:
    others = other if isinstance(other, Sequence) and not isinstance(other, str) else [other]
    sources = {"t1": t1, "t2": t2, "pd": pd, "flair": flair}
    sources |= {f"other{n}": source for n, source in enumerate(others, 1)}
    return {name: source for name, source in sources.items() if source is not None}


def read_channels(sources: Mapping[str, Source], spacing: object = None) -> dict[str, Scan]:
    """A dual-echo series gives both T2 and PD, unless another source is given as one of them."""
    if not 1 <= len(sources) <= MAX_CHANNELS:
        raise InputError(
            f"Give 1 to {MAX_CHANNELS} scans, as t1, t2, pd, flair or other, not {len(sources)}."
        )
    read = map_parallel(lambda name: read_scans(sources[name], spacing, name), sources)
    scans: dict[str, Scan] = {}
    for name, echoes in zip(sources, read, strict=True):
        if "" in echoes:
            scans[name] = echoes[""]
        elif name in echoes:
            scans |= {role: s for role, s in echoes.items() if role == name or role not in sources}
        else:
            raise InputError(
                f"The scan given as {name.upper()} holds a PD and a T2. Give it as one of those."
            )
    if len(scans) > len(sources):
        return {name: scans[name] for name in (*CONTRASTS, *scans) if name in scans}
    return scans


def compute_fingerprint(scan: Scan) -> str:
    """Tells this scan from any other, in whatever format and axis order it is stored."""
    canonical = nib.apply_orientation(scan.data, nib.io_orientation(scan.grid.affine))
    # A sample identifies it as well as all the voxels. Adding 0 turns -0 into 0.
    sample = np.ascontiguousarray(np.nan_to_num(canonical[STRIDE_3]) + np.float32(0))
    return hashlib.sha256(repr(canonical.shape).encode() + sample.tobytes()).hexdigest()[:32]
