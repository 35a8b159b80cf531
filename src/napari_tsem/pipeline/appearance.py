"""How well the atlas and the other hemisphere explain the appearance of each part of a brain.

A voxel's appearance is its intensity and whether it lies on an edge, so any contrast will do. Its
local histograms are compared in the atlas's space, where the hemispheres are mirror images.
"""

from dataclasses import dataclass, replace
from operator import call

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage, sparse

from ..atlas.base import Atlas
from ..atlas.sampling import AtlasSampler, sample_atlas
from ..core.bias import correct_bias
from ..core.lattice import Lattice
from ..core.parameters import Parameters
from ..core.sweep import COST_UNIT
from ..core.threads import map_parallel
from ..core.voxels import Voxels
from ..image.morphology import resize_volume
from ..image.packed import unpack_voxels
from ..tissues import CSF, GM, TISSUES, WM

VOXEL_MM = 2.0
CELL_MM, SIGMA = 5, 1.2  # The second is in cells.
MIN_CONTRAST = 0.5  # Of the brightest tissue's signal. On a PD the tissues differ by less.
# Intensity is 0 for the darkest tissue and 1 for the brightest. A histogram interpolates linearly
# between these knots, so a residual bias changes it little.
INTENSITY_KNOTS = np.arange(-1, 5) / 3
GRADIENT_KNOTS = np.array([0.0375, 0.1125])  # Per mm: flat, and an edge.
INTENSITY_STEPS, GRADIENT_STEPS = 21, 5  # Of the quantization that precedes the interpolation.
CSF_ALLOWANCE = 0.5  # Sulci widen. It multiplies the atlas's frequency of CSF.
# Deep WM has lesions of its own: a factor and an exponent for its frequency. A FLAIR shows more.
WM_ALLOWANCE, FLAIR_WM_ALLOWANCE = (0.25, 4), (0.5, 2)
WM_DISCOUNT = 0.5  # Of an excess that looks like normal WM, as a thick gyrus or a shift gives.
# The dural sinuses meet here, in the atlas. They are large, of any intensity, and seldom symmetric.
CONFLUENCE_MM, CONFLUENCE_SIGMA_MM, SINUS_ALLOWANCE = np.array([0, -96, -10]), 20, 0.3
MAX_GM_FRACTION = 1 / 3  # Of a voxel that counts as a ventricle's CSF.
# The other hemisphere explains no more than this, or a lesion on the midline would explain itself.
MAX_SYMMETRIC_FRACTION = 0.4
EPSILON = 1e-3  # In voxels.


def _build_interpolation(knots: np.ndarray, step_count: int) -> np.ndarray:
    steps = np.linspace(knots[0], knots[-1], step_count)
    return np.transpose([np.interp(steps, knots, row) for row in np.eye(len(knots))])


# (codes, bins)
BIN_WEIGHTS = np.kron(
    _build_interpolation(INTENSITY_KNOTS, INTENSITY_STEPS),
    _build_interpolation(GRADIENT_KNOTS, GRADIENT_STEPS),
).astype(np.float32)


@dataclass(frozen=True, eq=False)
class CellGrid:
    """Coarse cells in the atlas's space. The first axis runs from left to right."""

    indices: np.ndarray  # (voxels,): each voxel's cell.
    shape: tuple[int, ...]
    centres: np.ndarray  # (cells, 3), in the atlas's millimetres.

    @classmethod
    def from_atlas_indices(cls, atlas: Atlas, atlas_indices: np.ndarray) -> "CellGrid":
        table_shape = atlas.parcels.shape[:3]
        row, z = np.divmod(atlas_indices >> 1, table_shape[2])
        x, y, z = (axis // CELL_MM for axis in (*np.divmod(row, table_shape[1]), z))
        half, *others = (size // CELL_MM + 1 for size in table_shape)
        x, shape = np.where(atlas_indices & 1, half + x, half - 1 - x), (2 * half, *others)
        corner = -half * CELL_MM, *atlas.affine[1:3, 3]
        centres = corner + CELL_MM * (np.indices(shape).reshape(3, -1).T + 0.5)
        return cls(np.ravel_multi_index((x, y, z), shape), shape, centres)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def sum_locally(self, values: np.ndarray) -> np.ndarray:
        """(n, voxels) to (cells, n)."""
        return self.smooth(np.transpose([np.bincount(self.indices, v, self.size) for v in values]))

    def smooth(self, cells: np.ndarray) -> np.ndarray:
        volumes = np.ascontiguousarray(cells, np.float32).reshape(*self.shape, -1)
        volumes = ndimage.gaussian_filter(volumes, SIGMA, mode="constant", radius=2, axes=(0, 1, 2))
        return volumes.reshape(cells.shape)

    def mirror(self, cells: np.ndarray) -> np.ndarray:
        return cells.reshape(self.shape[0], -1)[::-1].reshape(cells.shape)


@dataclass(frozen=True, eq=False)
class LocalHistograms:
    counts: np.ndarray  # (cells, bins)
    totals: np.ndarray  # (cells, 1)
    tissues: np.ndarray  # (groups, bins): each of the atlas's groups, by regression over the brain.
    frequencies: np.ndarray  # (cells, groups), in voxels.


@dataclass(frozen=True, eq=False)
class Appearance:
    """A scan in voxels of about `VOXEL_MM`, on a lattice that spans the same box as its own."""

    lattice: Lattice
    cells: CellGrid
    codes: np.ndarray  # (channels, voxels): rows of `BIN_WEIGHTS`.
    weights: np.ndarray  # (channels, voxels): 0 in the ventricles, and where a value is missing.
    frequencies: np.ndarray  # (groups, voxels): CSF, cortex, cerebral WM, other GM and other WM.
    has_flair: bool

    @classmethod
    def from_fit(
        cls, voxels: Voxels, parameters: Parameters, sampler: AtlasSampler, has_flair: bool
    ) -> "Appearance":
        source, atlas = voxels.lattice, sampler.atlas
        shape = np.rint(source.spacing * source.mask.shape / VOXEL_MM).astype(int).clip(1)
        ratios = source.mask.shape / shape
        corrected = correct_bias(voxels, parameters.field) * voxels.observed
        rows = np.ones(source.size, bool), *voxels.observed, *corrected
        inside, *volumes = map_parallel(
            lambda v: resize_volume(unpack_voxels(source, v), shape), rows
        )
        lattice = Lattice(inside > 0.5, source.spacing * ratios)
        coverage, values = np.split(np.array([volume[lattice.mask] for volume in volumes]), 2)
        values /= coverage.clip(EPSILON)
        to_world = sampler.lattice_to_world @ from_matvec(np.diag(ratios), (ratios - 1) / 2)
        sampler = replace(sampler, lattice_to_world=to_world)
        means = parameters.mixture.means[: len(TISSUES)].T
        channels = zip(values, means, voxels.scale.zero, strict=True)
        codes = np.array([_encode_channel(lattice, *channel) for channel in channels])

        # Ventricles vary widely, and only the warp follows them.
        walls = sample_atlas(atlas.frequency_costs, sampler.compute_indices(lattice))
        is_csf = (values[0] - means[0, CSF]) / (means[0, GM] - means[0, CSF]) < MAX_GM_FRACTION
        is_ventricle = is_csf & (walls[atlas.components.index("ventricle_wall")] == 0)
        # The warp compresses a lesion out of the atlas's brain, so the rest is by the affine alone.
        affine = replace(sampler.transform, displacement=0 * sampler.transform.displacement)
        indices = replace(sampler, transform=affine).compute_indices(lattice)
        weights = ((coverage > 0.5) & ~is_ventricle).astype(np.float32)
        cells = CellGrid.from_atlas_indices(atlas, indices)
        return cls(lattice, cells, codes, weights, _sample_frequencies(atlas, indices), has_flair)

    def compute_histograms(self, channel: int, weights: np.ndarray) -> LocalHistograms:
        cells = self.cells
        entries, shape = (cells.indices, self.codes[channel]), (cells.size, len(BIN_WEIGHTS))
        counts, frequencies = map_parallel(
            call,
            [
                lambda: cells.smooth(sparse.coo_array((weights, entries), shape) @ BIN_WEIGHTS),
                lambda: cells.sum_locally(self.frequencies * weights),
            ],
        )
        gram, products = (np.einsum("cg,cb->gb", frequencies, v) for v in (frequencies, counts))
        tissues = np.linalg.lstsq(gram, products)[0]
        return LocalHistograms(counts, counts.sum(1, keepdims=True) + EPSILON, tissues, frequencies)

    def measure_unexplained(self) -> np.ndarray:
        """(cells,): the fraction of the voxels nearby that neither source explains."""
        squares = np.sum((self.cells.centres - CONFLUENCE_MM) ** 2, axis=1)
        sinuses = SINUS_ALLOWANCE * np.exp(-squares / (2 * CONFLUENCE_SIGMA_MM**2))
        return np.max([self._measure_channel(c) for c in range(len(self.codes))], axis=0) - sinuses

    def _measure_channel(self, channel: int) -> np.ndarray:
        local = self.compute_histograms(channel, self.weights[channel])
        observed, frequencies = local.counts / local.totals, local.frequencies / local.totals
        expected = np.einsum("cg,gb->cb", frequencies, local.tissues).clip(0)
        allowance = CSF_ALLOWANCE * frequencies[:, [CSF]] * local.tissues[CSF].clip(0)
        weights = 1 - WM_DISCOUNT * local.tissues[WM].clip(0) / local.tissues[WM].max()
        by_atlas, by_both = (
            np.einsum("cb,b->c", (observed - explanation - allowance).clip(0), weights)
            for explanation in (expected, np.maximum(expected, self.cells.mirror(observed)))
        )
        factor, exponent = FLAIR_WM_ALLOWANCE if self.has_flair else WM_ALLOWANCE
        lesions = factor * frequencies[:, WM] ** exponent
        unexplained = np.maximum(by_both, by_atlas - lesions - MAX_SYMMETRIC_FRACTION) - lesions
        # At the brain's outline, a histogram has fewer voxels.
        totals = local.totals[:, 0]
        return np.asarray(
            unexplained * np.sqrt((totals / np.median(totals[self.cells.indices])).clip(0, 1))
        )


def _encode_channel(
    lattice: Lattice, values: np.ndarray, means: np.ndarray, zero: float
) -> np.ndarray:
    contrast = max(np.ptp(means), MIN_CONTRAST * (means.max() - zero))
    intensities = (values - float(means.min())) / float(contrast)
    differences = np.gradient(np.pad(unpack_voxels(lattice, intensities), 1))
    gradients = np.sqrt(sum(np.square(differences)))[1:-1, 1:-1, 1:-1][lattice.mask] / VOXEL_MM
    rows = _quantize_values(intensities, INTENSITY_KNOTS, INTENSITY_STEPS)
    return GRADIENT_STEPS * rows + _quantize_values(gradients, GRADIENT_KNOTS, GRADIENT_STEPS)


def _quantize_values(values: np.ndarray, knots: np.ndarray, step_count: int) -> np.ndarray:
    positions = ((values - float(knots[0])) / float(np.ptp(knots))).clip(0, 1)
    return np.rint(positions * (step_count - 1)).astype(np.int32)


def _sample_frequencies(atlas: Atlas, atlas_indices: np.ndarray) -> np.ndarray:
    """The nuclei and the hindbrain have fewer edges than the cortex, so they are groups apart."""
    costs = sample_atlas(atlas.frequency_costs, atlas_indices)
    frequencies = np.zeros((2 * len(TISSUES) - 1, len(atlas_indices)), np.float32)
    for g, row in enumerate(atlas.components.rows):
        if row.tissue is not None and not row.is_broad:
            group = g if g < len(TISSUES) else WM + row.tissue
            frequencies[group] += np.exp(np.float32(-COST_UNIT) * costs[g])
    return frequencies / frequencies.sum(axis=0)
