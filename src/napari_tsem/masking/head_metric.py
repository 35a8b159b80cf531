"""How well a head matches the atlas under an affine, by mutual information.

The shells round the brain give a wide basin, but match any layered object at several scales. The
brain's interior gives a narrow peak, which only a brain has.
"""

from dataclasses import dataclass, replace

import numpy as np
from numba import float32, uint64
from scipy import ndimage

from ..atlas.base import BRAIN_LABEL_COUNT
from ..core.threads import compile_kernel
from ..registration.demons import interpolate_linear

BIN_COUNT = 16
RANGE_QUANTILES = 0.01, 0.99
CONTRAST_SIGMA = 3.5  # In voxels. Local contrast is free of the bias field.
MIN_LOCAL_VARIANCE, MAX_Z_SCORE = 0.002, 2  # The first is relative to the squared range.
INTERIOR_WEIGHT = 2


@dataclass(frozen=True, eq=False)
class HeadMetric:
    features: np.ndarray  # (2, x, y, z): the intensity and the local contrast, in bins.
    points: np.ndarray  # (n, 3), in the atlas
    labels: np.ndarray  # (n,)

    @classmethod
    def from_image(cls, image: np.ndarray, points: np.ndarray, labels: np.ndarray) -> "HeadMetric":
        low, high = np.quantile(image, RANGE_QUANTILES).tolist()
        image = ((image - low) / ((high - low) or 1)).clip(0, 1)
        detail = image - ndimage.gaussian_filter(image, CONTRAST_SIGMA, truncate=2.5)
        variance = ndimage.gaussian_filter(detail**2, CONTRAST_SIGMA, truncate=2.5)
        contrast = (1 + detail / np.sqrt(variance + MIN_LOCAL_VARIANCE) / MAX_Z_SCORE) / 2
        return cls(np.array([image, contrast.clip(0, 1)]) * (BIN_COUNT - 1.001), points, labels)

    def take_points(self, count: int) -> "HeadMetric":
        return replace(self, points=self.points[:count], labels=self.labels[:count])

    def measure(self, to_voxels: np.ndarray) -> tuple[float, float]:
        """The whole score, and the interior's mutual information in nats."""
        matrix = to_voxels.astype(np.float32)
        joint = compute_joint_histograms(self.features, matrix, self.points, self.labels)
        head = (compute_information(joint[0]) + compute_information(joint[1])) / 2
        interior = compute_information(joint[1, :BRAIN_LABEL_COUNT])
        interior /= np.count_nonzero(self.labels < BRAIN_LABEL_COUNT)
        return head / len(self.points) + INTERIOR_WEIGHT * interior, interior


@compile_kernel
def compute_information(joint: np.ndarray) -> float:
    """The mutual information of a joint histogram, times its count."""
    rows, columns, count, total = joint.sum(axis=1), joint.sum(axis=0), joint.sum(), 0.0
    for a, b in np.ndindex(joint.shape):
        if joint[a, b] > 0:
            total += joint[a, b] * np.log(joint[a, b] * count / (rows[a] * columns[b]))
    return total


@compile_kernel
def compute_joint_histograms(
    features: np.ndarray, matrix: np.ndarray, points: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """(features, labels, bins), of the points in view, with linear interpolation and binning."""
    count, depth, height, width = features.shape
    joint = np.zeros((count, labels.max() + 1, BIN_COUNT))
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        u = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]
        v = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]
        w = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
        if 0 <= u < depth - 1 and 0 <= v < height - 1 and 0 <= w < width - 1:
            i, j, k, one = uint64(u), uint64(v), uint64(w), uint64(1)
            u, v, w = u - float32(i), v - float32(j), w - float32(k)
            for f in range(count):
                near = _interpolate_slice(features, (f, i, j, k), v, w)
                far = _interpolate_slice(features, (f, i + one, j, k), v, w)
                value = interpolate_linear(near, far, u)
                lower = uint64(value)
                joint[f, labels[n], lower] += 1 - (value - lower)
                joint[f, labels[n], lower + one] += value - lower
    return joint


@compile_kernel
def _interpolate_slice(volumes: np.ndarray, index: tuple, v: float, w: float) -> float:
    (f, i, j, k), one = index, uint64(1)
    near = interpolate_linear(volumes[f, i, j, k], volumes[f, i, j, k + one], w)
    far = interpolate_linear(volumes[f, i, j + one, k], volumes[f, i, j + one, k + one], w)
    return float32(interpolate_linear(near, far, v))
