"""The voxels of a mask, packed into one dimension, and their neighbourhoods.

Voxels are stored as runs along the last axis. The overlap of two neighbouring runs is a link, so
every spatial kernel is a loop over consecutive indices, which vectorizes.
"""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numba import uint64

from .threads import compile_kernel, map_parallel

CHUNK_VOXELS = 1 << 15  # Chunks are fixed, so results do not depend on the thread count.
MAX_BOUNDARY_FRACTION = 1 / 3  # A mask with more boundary voxels is a sheet, and has no interior.
WEIGHT_TOLERANCE = 1e-3  # The rounding error of a sum of weights.
MIN_COVERAGE = 1e-6  # Replaces 0 in a voxel with no neighbours.
MIN_SAMPLING_RATIO = 1.5  # A lattice below this multiple of the sample size is used whole.
# A sample's blocks. Larger ones keep more neighbours, but fewer of them cover the image unevenly.
BLOCK_3D, BLOCK_2D = (3, 3, 8), (1, 8, 32)
LOW_DISCREPANCY_STEPS = 1.2207440846 ** -np.arange(1.0, 4)  # The golden ratio's 3D counterpart.


class Lattice:
    def __init__(self, mask: np.ndarray, spacing: np.ndarray, density: float = 1.0) -> None:
        self.mask, self.spacing = np.ascontiguousarray(mask), np.asarray(spacing, float)
        self.density = density  # The sampled fraction of the voxels.
        self.runs, self._row_starts = _find_runs(self.mask)  # runs: z, y, x, start, stop
        self.size = int(self.runs[-1, 4])
        bounds = np.searchsorted(self.runs[:, 3], np.arange(0, self.size, CHUNK_VOXELS))
        self._chunks = np.split(self.runs, np.setdiff1d(bounds, [0, len(self.runs)]))
        self.offsets, self.weights = _build_neighbourhood(self.mask.shape, self.spacing)
        self._samples: dict[int, tuple[Lattice, np.ndarray]] = {}
        self.neighbour_count = len(self.offsets) - 1
        self.edge_lengths = self.spacing[np.array(mask.shape) > 1].tolist()  # Of a voxel, in mm.

    def map_runs(self, function: Callable[[np.ndarray], object]) -> list:
        return map_parallel(function, self._chunks)

    def map_links(self, function: Callable[[np.ndarray], object]) -> None:
        """Each chunk gets every link that ends in it. Links: target, source, length, offset."""
        map_parallel(function, self._links)

    @cached_property
    def _links(self) -> list[np.ndarray]:
        geometry = self.runs, self._row_starts, np.array(self.mask.shape), self.offsets
        return self.map_runs(lambda runs: _find_links(runs, geometry))

    @cached_property
    def _inverse_coverage(self) -> np.ndarray:
        ones = np.ones((1, self.size), np.float32)
        coverage = np.empty_like(ones)
        self.map_links(lambda links: _sum_neighbours(ones, links, self.weights, ones[0], coverage))
        return np.reciprocal(coverage[0].clip(MIN_COVERAGE, out=ones[0]), out=ones[0])

    def average_neighbours(self, field: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The weighted mean of each voxel's neighbours; 0 if it has none. field: (n, voxels)."""
        means, scale = np.empty_like(field) if out is None else out, self._inverse_coverage
        self.map_links(lambda links: _sum_neighbours(field, links, self.weights, scale, means))
        return means

    def find_boundary(self) -> np.ndarray:
        """The voxels that lack a neighbour, or none if they exceed `MAX_BOUNDARY_FRACTION`."""
        is_boundary = self._inverse_coverage > 1 + WEIGHT_TOLERANCE
        return is_boundary & (np.count_nonzero(is_boundary) < MAX_BOUNDARY_FRACTION * self.size)

    def get_coordinates(self) -> np.ndarray:
        """(3, voxels)"""
        z, y, x, start, stop = self.runs.T
        coordinates = np.repeat([z, y, x - start], stop - start, axis=1)
        coordinates[2] += np.arange(self.size)
        return coordinates

    def sample(self, size: int) -> tuple["Lattice", np.ndarray]:
        """About `size` voxels, and their indices here. Whole blocks preserve neighbourhoods."""
        if self.size < MIN_SAMPLING_RATIO * size:
            return self, np.arange(self.size)
        if size not in self._samples:
            block = BLOCK_3D if self.mask.shape[0] > 1 else BLOCK_2D
            z, y, x = (np.arange(n) // side for n, side in zip(self.mask.shape, block, strict=True))
            # A low-discrepancy sequence spreads the blocks evenly and cannot alias with anatomy.
            blocks = np.indices((z[-1] + 1, y[-1] + 1, x[-1] + 1))
            ranks = np.einsum("a,azyx->zyx", LOW_DISCREPANCY_STEPS, blocks) % 1
            density = size / self.size
            is_sampled = (ranks < density).take(x, axis=2)[z[:, None], y]
            self._samples[size] = self.select(self.mask & is_sampled, density)
        return self._samples[size]

    def select(self, mask: np.ndarray, density: float = 1.0) -> tuple["Lattice", np.ndarray]:
        """The lattice of `mask`, which is a subset of this one's, and its voxels' indices here."""
        subset = Lattice(mask, self.spacing, density * self.density)
        # Each inner run lies in the last outer run that begins no later.
        outer, inner = (np.ravel_multi_index(v.runs[:, :3].T, mask.shape) for v in (self, subset))
        parents = np.searchsorted(outer, inner, side="right") - 1
        start, stop = subset.runs[:, 3:].T
        offsets = self.runs[parents, 3] + inner - outer[parents] - start
        return subset, np.arange(subset.size) + np.repeat(offsets, stop - start)


def _build_neighbourhood(shape: tuple[int, ...], spacing: np.ndarray) -> tuple[np.ndarray, ...]:
    """Offsets to 6 neighbours in 3D or 8 in 2D, and inverse-square weights that sum to 1."""
    offsets = np.array(list(itertools.product(*[(0, -1, 1) if n > 1 else (0,) for n in shape])))
    offsets = offsets[np.abs(offsets).sum(axis=1) <= (1 if min(shape) > 1 else 2)]
    weights = np.linalg.norm(offsets[1:] * spacing, axis=1) ** -2.0
    # The voxel itself comes first with weight 0, so that even an isolated voxel has a link.
    return offsets, np.append(0, weights / weights.sum()).astype(np.float32)


@compile_kernel
def _find_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs, and the index of each row's first run."""
    depth, height, width = mask.shape
    count = 0
    for z, y in np.ndindex(depth, height):
        count += mask[z, y, 0]
        for x in range(width - 1):
            count += mask[z, y, x + 1] > mask[z, y, x]
    runs, row_starts = np.empty((count, 5), np.int64), np.full(depth * height + 1, count)
    count = size = 0
    for z, y in np.ndindex(depth, height):
        row_starts[z * height + y], x = count, 0
        while x < width:
            start = x
            while x < width and mask[z, y, uint64(x)]:
                x += 1
            if x > start:
                runs[count, 0], runs[count, 1], runs[count, 2] = z, y, start
                runs[count, 3], runs[count, 4] = size, size + x - start
                size += x - start
                count += 1
            x += 1
    return runs, row_starts


@compile_kernel
def _find_links(targets: np.ndarray, geometry: tuple[np.ndarray, ...]) -> np.ndarray:
    runs, row_starts, shape, offsets = geometry
    links, latest = np.empty((0, 4), np.int32), np.full(len(offsets), -1)
    for is_filling in range(2):  # Count, then fill.
        count = 0
        for t in range(len(targets)):
            x, start, stop = targets[t, 2], targets[t, 3], targets[t, 4]
            for o in range(len(offsets)):
                z, y = targets[t, 0] + offsets[o, 0], targets[t, 1] + offsets[o, 1]
                if not (0 <= z < shape[0] and 0 <= y < shape[1]):
                    continue
                row = z * shape[1] + y
                for s in range(row_starts[row], row_starts[row + 1]):
                    source_x = runs[s, 2] - offsets[o, 2]
                    low = max(x, source_x)
                    high = min(x + stop - start, source_x + runs[s, 4] - runs[s, 3])
                    if high > low and is_filling:
                        link = start + low - x, runs[s, 3] + low - source_x, high - low, o
                        count += _add_link(links, count, latest, link)
                    else:
                        count += high > low
        if not is_filling:
            links = np.empty((count, 4), np.int32)
    return links[:count]


@compile_kernel
def _add_link(links: np.ndarray, count: int, latest: np.ndarray, link: tuple[int, ...]) -> bool:
    """False if `link` extends its offset's latest one. A sample's are too short to vectorize."""
    target, source, length, o = link
    n = latest[o]
    if n >= 0 and target - links[n, 0] == links[n, 2] == source - links[n, 1]:
        links[n, 2] += length
        return False
    links[count, 0], links[count, 1], links[count, 2], links[count, 3] = link
    latest[o] = count
    return True


@compile_kernel
def _sum_neighbours(
    field: np.ndarray, links: np.ndarray, weights: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    start, stop = get_chunk_range(links)
    for k in range(len(field)):
        for i in range(start, stop):
            out[k, i] = 0
    for link in range(1, len(links)):
        target, source = uint64(links[link, 0]), uint64(links[link, 1])
        weight = weights[links[link, 3]]
        for k in range(len(field)):
            for i in range(uint64(links[link, 2])):
                out[k, target + i] += weight * field[k, source + i]
    for k in range(len(field)):
        for i in range(start, stop):
            out[k, i] *= scale[i]


@compile_kernel
def get_chunk_range(links: np.ndarray) -> tuple[int, int]:
    """The first link maps a chunk to itself. Unsigned indices avoid numba's wraparound test."""
    return uint64(links[0, 0]), uint64(links[0, 0] + links[0, 2])
