"""The input of a fit: packed, standardized intensities."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from .lattice import Lattice
from .mixture import Layout
from .sweep import NO_SPATIAL_PRIOR, Arrays
from .threads import compile_kernel, map_parallel

TAIL_FRACTION = 0.001  # Of the voxels at each end of the range, which may be outliers.
MAX_NEGATIVE_FRACTION = 0.02  # With more negative voxels a scan has an offset, as after z-scoring.
ZERO_OFFSET = 0.2  # Its zero then lies this fraction of its range below that quantile.
SCALE_VOXELS, MIN_SCALE_VOXELS = 30_000, 100  # With fewer values in the sample, all are used.


@dataclass(frozen=True)
class Scale:
    """input = mean + std * value. Each field has an entry per channel."""

    mean: np.ndarray
    std: np.ndarray
    zero: np.ndarray  # The value of no signal, which a bias field does not change.
    # Values are clipped to these, which keeps a hot voxel an outlier but bounds its influence.
    lower_bound: np.ndarray
    upper_bound: np.ndarray

    @property
    def zeros(self) -> np.ndarray:
        """No signal, in the input's units."""
        return self.to_input_units(self.zero)

    def to_input_units(self, values: np.ndarray) -> np.ndarray:
        """Values (..., C) in the input's units."""
        return self.mean + self.std * values

    def to_input_covariances(self, covariances: np.ndarray) -> np.ndarray:
        return np.outer(self.std, self.std) * covariances


@dataclass(frozen=True, eq=False)
class Voxels:
    lattice: Lattice
    values: np.ndarray  # (C, voxels), float32; arbitrary, but finite, where missing
    observed: np.ndarray  # (C, voxels), bool
    scale: Scale
    costs: np.ndarray | None = None  # (G, voxels), uint8: each Gaussian's spatial prior
    held_out: np.ndarray | None = None  # (voxels,), bool: labeled, but excluded from the M-step

    @classmethod
    def from_channels(
        cls, lattice: Lattice, channels: Sequence[np.ndarray], scale: Scale | None = None
    ) -> "Voxels":
        """From packed channels, which are NaN where missing."""
        scale = scale or Scale(*np.transpose(map_parallel(_estimate_scale, channels)))
        values = np.empty((len(channels), lattice.size), np.float32)
        observed = np.empty(values.shape, bool)
        table = np.array([scale.mean, scale.std, scale.lower_bound, scale.upper_bound], np.float32)
        rows = zip(channels, map(tuple, table.T), values, observed, strict=True)
        map_parallel(lambda row: _normalize_channel(*row), rows)
        return cls(lattice, values, observed, scale)

    def sample(self, size: int) -> "Voxels":
        """About `size` voxels."""
        lattice, indices = self.lattice.sample(size)
        return self if lattice is self.lattice else self._take_voxels(lattice, indices)

    def select(self, is_selected: np.ndarray) -> "Voxels":
        """is_selected: (voxels,), bool."""
        mask = np.zeros_like(self.lattice.mask)
        mask[self.lattice.mask] = is_selected
        return self._take_voxels(*self.lattice.select(mask))

    def _take_voxels(self, lattice: Lattice, indices: np.ndarray) -> "Voxels":
        values, observed = self.values.take(indices, axis=1), self.observed.take(indices, axis=1)
        costs = None if self.costs is None else self.costs.take(indices, axis=1)
        held_out = None if self.held_out is None else self.held_out[indices]
        return Voxels(lattice, values, observed, self.scale, costs, held_out)

    def take_channels(self, count: int) -> "Voxels":
        scale = Scale(*(getattr(self.scale, field.name)[:count] for field in fields(Scale)))
        return replace(
            self, values=self.values[:count], observed=self.observed[:count], scale=scale
        )

    def get_spatial_prior(self, layout: Layout, indices: np.ndarray | None = None) -> Arrays:
        if self.costs is None:
            return NO_SPATIAL_PRIOR
        return self.costs if indices is None else self.costs.take(indices, axis=1), layout.cost_rows

    @cached_property
    def complete(self) -> np.ndarray:
        """The voxels that enter the M-step."""
        complete = np.asarray(self.observed.all(axis=0))
        return complete if self.held_out is None else complete & ~self.held_out

    @cached_property
    def missing_patterns(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each pattern of missing values: the observed channels, and the voxels' indices."""
        indices = np.flatnonzero(~self.observed.all(axis=0))
        bits = 1 << np.arange(len(self.observed))
        patterns = bits @ self.observed[:, indices]
        return [(np.flatnonzero(p & bits), indices[patterns == p]) for p in np.unique(patterns)]


def _estimate_scale(channel: np.ndarray) -> tuple[float, ...]:
    sample = channel[:: 1 + len(channel) // SCALE_VOXELS].astype(float)
    sample, tails = sample[np.isfinite(sample)], [TAIL_FRACTION, 1 - TAIL_FRACTION]
    if len(sample) < MIN_SCALE_VOXELS or np.ptp(np.quantile(sample, tails)) == 0:
        sample = channel[np.isfinite(channel)].astype(float)
    if len(sample) == 0 or sample.min() == sample.max():
        detail = f"every value is {sample[0]:g}" if len(sample) else "no value is finite"
        raise InputError(f"A scan is constant or empty inside the mask: {detail}. Check both.")
    low, high, dark = np.quantile(sample, [*tails, MAX_NEGATIVE_FRACTION])
    if low == high:
        low, high = sample.min(), sample.max()
    bounds = np.array([low - (high - low) / 2, high + (high - low) / 2])
    sample = sample.clip(*bounds)
    mean, std = sample.mean(), sample.std()
    zero = 0.0 if dark >= 0 else dark - ZERO_OFFSET * (high - dark)
    return mean, std, *(np.append(zero, bounds) - mean) / std


@compile_kernel
def _normalize_channel(
    data: np.ndarray, scale: tuple, out: np.ndarray, observed: np.ndarray
) -> None:
    mean, std, lower_bound, upper_bound = scale
    for i in range(len(data)):
        observed[i] = np.isfinite(data[i])
        value = min(max((data[i] - mean) / std, lower_bound), upper_bound)
        out[i] = value if observed[i] else 0
