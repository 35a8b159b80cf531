"""Kernels for the small matrices of each EM iteration, where NumPy's call overhead would dominate.

C is the number of channels, G of Gaussians, J of components and F of moments. `composition` (J, G)
is each Gaussian's fraction in a component.
"""

import numpy as np

from .sweep import Arrays
from .threads import compile_kernel

EPSILON = 1e-6  # Of a voxel. Keeps an empty component's parameters finite.
MIN_VARIANCE = 1e-4  # Of the whole image's. Keeps noise-free and repeated channels invertible.


@compile_kernel
def invert_in_place(matrix: np.ndarray) -> float:
    """Gauss-Jordan elimination of a positive definite `matrix`. Returns its log determinant."""
    size, log_determinant = len(matrix), 0.0
    for p in range(size):
        pivot, matrix[p, p] = matrix[p, p], 1.0
        log_determinant += np.log(abs(pivot))
        for b in range(size):
            matrix[p, b] /= pivot
        for a in range(size):
            if a != p:
                factor, matrix[a, p] = matrix[a, p], 0.0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[p, b]
    return log_determinant


@compile_kernel
def mix_gaussians(fractions: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Arrays:
    """The mean (C,) and the covariance (C, C) of a voxel with `fractions` (G,)."""
    size = means.shape[1]
    mean, covariance = np.zeros(size), np.zeros((size, size))
    for g in range(len(means)):
        for a in range(size):
            mean[a] += fractions[g] * means[g, a]
            for b in range(size):
                covariance[a, b] += fractions[g] * covariances[g, a, b]
    return mean, covariance


@compile_kernel
def compute_log_densities(
    composition: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> Arrays:
    """-½ Mahalanobis² as weights (J, F) on a voxel's moments, and -½ ln|Σ| (J,)."""
    count, size = len(composition), means.shape[1]
    weights, log_peaks = np.zeros((count, (size + 1) * (size + 2) // 2)), np.zeros(count)
    for j in range(count):
        mean, precision = mix_gaussians(composition[j], means, covariances)
        log_peaks[j] = -invert_in_place(precision) / 2
        for a in range(size):
            for b in range(size):
                weights[j, 0] -= mean[a] * precision[a, b] * mean[b] / 2
                weights[j, 1 + a] += precision[a, b] * mean[b]
                weights[j, get_moment_index(size, a, b)] -= precision[a, b] / 2
    return weights, log_peaks


@compile_kernel
def compute_separations(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """(G, G): Mahalanobis distances under each pair's mean covariance. The diagonal is infinite."""
    count, size = means.shape
    separations, fractions = np.zeros((count, count)), np.zeros(count)
    for g in range(count):
        separations[g, g] = np.inf
        for h in range(g):
            fractions[g] = fractions[h] = 0.5
            precision, square = mix_gaussians(fractions, means, covariances)[1], 0.0
            fractions[g] = fractions[h] = 0
            invert_in_place(precision)
            for a in range(size):
                for b in range(size):
                    product = (means[g, a] - means[h, a]) * (means[g, b] - means[h, b])
                    square += precision[a, b] * product
            separations[g, h] = separations[h, g] = np.sqrt(square)
    return separations


@compile_kernel
def estimate_means(
    composition: np.ndarray, means: np.ndarray, covariances: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """(G, C): a weighted least-squares fit to the components' moments `sums` (J, F)."""
    count, size = means.shape
    normal, targets = np.zeros((count, count)), np.zeros((count, size))
    for j in range(len(sums)):
        covariance, variance = mix_gaussians(composition[j], means, covariances)[1], 0.0
        for a in range(size):
            variance += covariance[a, a]
        for g in range(count):
            for h in range(count):
                normal[g, h] += composition[j, g] * composition[j, h] * sums[j, 0] / variance
            for a in range(size):
                targets[g, a] += composition[j, g] * sums[j, 1 + a] / variance
    for g in range(count):
        normal[g, g] += EPSILON  # A Gaussian with no voxels keeps its mean.
    invert_in_place(normal)
    updated = np.zeros((count, size))
    for g in range(count):
        for h in range(count):
            for a in range(size):
                updated[g, a] += normal[g, h] * (targets[h, a] + EPSILON * means[h, a])
    return updated


@compile_kernel
def estimate_covariances(
    composition: np.ndarray, means: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """(G, C, C): the scatter of each component about its mean, shared among its Gaussians."""
    count, size = means.shape
    covariances, sizes = np.zeros((count, size, size)), np.zeros(count)
    for j in range(len(sums)):
        mean = mix_gaussians(composition[j], means, covariances)[0]
        for g in range(count):
            sizes[g] += composition[j, g] * sums[j, 0]
            for a in range(size):
                for b in range(size):
                    scatter = sums[j, get_moment_index(size, a, b)] + sums[j, 0] * mean[a] * mean[b]
                    scatter -= mean[a] * sums[j, 1 + b] + mean[b] * sums[j, 1 + a]
                    covariances[g, a, b] += composition[j, g] * scatter
    for g in range(count):
        for a in range(size):
            for b in range(size):
                covariances[g, a, b] /= sizes[g] + EPSILON
            covariances[g, a, a] += MIN_VARIANCE
    return covariances


@compile_kernel
def get_moment_index(channel_count: int, a: int, b: int) -> int:
    """The index of y[a] y[b] among the moments."""
    return 1 + channel_count + max(a, b) * (max(a, b) + 1) // 2 + min(a, b)
