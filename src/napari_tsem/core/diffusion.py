"""The D-step of the DEM paper: anisotropic diffusion of each class's posterior."""

from functools import partial
from typing import Any

import numpy as np
from numba import float32, uint64

from .lattice import Lattice, get_chunk_range
from .threads import compile_kernel

DIFFUSION_STEPS, DIFFUSION_RATE = 10, 0.1  # The paper's m and λ.
EDGE_THRESHOLD = 0.4  # Below this gradient the conductance is capped. The paper's is infinite at 0.


def diffuse_posterior(lattice: Lattice, posterior: np.ndarray, out: np.ndarray) -> np.ndarray:
    """DEM equation 3. `posterior` is not modified."""
    rates = np.float32(DIFFUSION_RATE) * lattice.weights / lattice.weights.max()
    source, buffers = posterior, (out, np.empty_like(out))
    for remaining in reversed(range(DIFFUSION_STEPS)):
        lattice.map_links(partial(_diffuse_chunk, source, rates, buffers[remaining % 2]))
        source = buffers[remaining % 2]
    return out


@compile_kernel
def compute_conductance(gradient: Any) -> Any:
    """min(1, |gradient|^(-9/5)), to three digits, in a form that vectorizes."""
    x = max(abs(gradient), float32(1))
    # A float's bits approximate its logarithm, which gives an initial estimate of x^(-1/5).
    bits = float32(1277.9e6) - float32(np.float32(x).view(np.int32)) * float32(0.2)
    root = np.int32(bits).view(np.float32)
    for _ in range(2):
        square = root * root
        root *= float32(1.2) - float32(0.2) * x * square * square * root
    cube = root * root * root
    return cube * cube * cube


@compile_kernel
def _diffuse_chunk(maps: np.ndarray, rates: np.ndarray, out: np.ndarray, links: np.ndarray) -> None:
    start, stop = get_chunk_range(links)
    # Links are too short for the conductance to vectorize, so their gradients are gathered first.
    gradients = np.zeros((len(rates), stop - start), np.float32)
    for k in range(len(maps)):
        old, new = maps[k], out[k]
        for link in range(1, len(links)):
            target, source = uint64(links[link, 0]), uint64(links[link, 1])
            o, column = uint64(links[link, 3]), target - start
            for i in range(uint64(links[link, 2])):
                gradients[o, column + i] = old[source + i] - old[target + i]
        for i in range(start, stop):
            new[i] = old[i]
        for o in range(1, len(rates)):
            rate, scale = rates[o], float32(1 / EDGE_THRESHOLD)
            for i in range(stop - start):
                gradient = gradients[o, i]
                new[start + i] += rate * gradient * compute_conductance(gradient * scale)
    totals = np.zeros(stop - start, np.float32)
    for k in range(len(maps)):
        for i in range(stop - start):
            totals[i] += out[k, start + i]
    for k in range(len(maps)):
        for i in range(stop - start):
            out[k, start + i] /= totals[i]
