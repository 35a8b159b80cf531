"""Simulated pathology in a real T1. Each function returns the image and the altered voxels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage


@dataclass(frozen=True)
class Head:
    """Its axes are in RAS order."""

    image: np.ndarray
    labels: np.ndarray  # 1 CSF, 2 GM and 3 WM.
    spacing: np.ndarray

    def compute_intensity(self, level: float) -> np.ndarray:
        """With the scan's bias. `level` is 0 for CSF, 1 for GM, 2 for WM, or higher."""
        is_wm = (self.labels == 3).astype(np.float32)
        total, weight = (
            ndimage.gaussian_filter(v, 15 / self.spacing) for v in (self.image * is_wm, is_wm)
        )
        wm = (total + 1e-6) / (weight + 1e-6)
        gm = np.median((self.image / wm)[self.labels == 2])
        csf = np.quantile((self.image / wm)[self.labels == 1], 0.4)
        return wm * np.interp(level, (0, 1, 2, 12), (csf, gm, 1, 1 + 10 * (1 - gm)))

    def select_nearest(self, offset_mm: tuple, allowed: np.ndarray, ml: float) -> np.ndarray:
        """`ml` of the allowed voxels nearest to a point at `offset_mm` from the brain's centre."""
        centre = ndimage.center_of_mass(self.labels > 0) + np.divide(offset_mm, self.spacing)
        axes = zip(np.indices(self.image.shape, sparse=True), centre, self.spacing, strict=True)
        squares = sum(((index - middle) * mm) ** 2 for index, middle, mm in axes)
        limit = np.sort(squares[allowed])[int(1000 * ml / self.spacing.prod())]
        return allowed & (squares < limit)

    def fill_voxels(self, image: np.ndarray, mask: np.ndarray, level: float) -> np.ndarray:
        sigma = 0.03 * np.median(image[self.labels == 3])
        noise = np.random.default_rng(0).normal(0, sigma, image.shape)
        weights = ndimage.gaussian_filter(mask.astype(np.float32), 0.6 / self.spacing)
        weights *= self.labels > 0
        return (1 - weights) * image + weights * (self.compute_intensity(level) + noise)


def add_mass(head: Head, side: int, level: float = 1, ml: float = 60) -> tuple[np.ndarray, ...]:
    mask = head.select_nearest((30 * side, 15, 22), head.labels > 0, ml)
    return head.fill_voxels(head.image, mask, level), mask


def add_infarct(
    head: Head, side: int, level: float = 0.15, ml: float = 167
) -> tuple[np.ndarray, ...]:
    mask = head.select_nearest((70 * side, 0, 22), head.labels > 1, ml)
    return head.fill_voxels(head.image, mask, level), mask


def add_subdural(
    head: Head, side: int, level: float = 1, ml: float = 100
) -> tuple[np.ndarray, ...]:
    """A crescent 12 mm thick, which replaces the brain beneath the skull."""
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(head.labels > 0, iterations=4))
    is_shallow = ndimage.distance_transform_edt(brain, head.spacing) < 12
    mask = head.select_nearest((55 * side, 0, 40), brain & is_shallow, ml)
    return head.fill_voxels(head.image, mask, level), mask


PATHOLOGIES = {"Mass": add_mass, "Infarct": add_infarct, "Subdural collection": add_subdural}
