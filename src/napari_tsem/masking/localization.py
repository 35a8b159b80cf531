"""Aligns the atlas with a head of any contrast, position and orientation."""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from ..core.threads import map_parallel
from ..image.morphology import resize_volume
from .head_metric import HeadMetric

VOXEL_MM = 4.0
BRAIN_CENTRE_MM = np.array([0, -20, 8], np.float32)  # In the atlas.
TYPICAL_SCALES = np.array([0.93, 0.93, 0.88])  # Of a head, relative to the template.
SIZE_STD, SHAPE_STD = 0.15, 0.04  # Of the prior on the logarithms of the scales.
PRIOR_WEIGHT = 0.003  # In nats per point.
RADIUS_MM = 70  # It converts a rotation or a strain to the displacement that it causes.
SEARCH_STEP_MM, SEARCH_MARGIN_MM = 14, 40  # Of the grid of centres that are tried.
INITIAL_PITCHES = 0, 0.3  # In radians.
INITIAL_LOG_SCALES, RARE_LOG_SCALES = (0, -0.15), (0.25, -0.35)
MAX_CENTRE_COUNT, CENTRE_COUNT, CANDIDATE_COUNT = 200, 20, 8  # For a head that is not upright.
SEARCH_POINT_COUNT, COARSE_POINT_COUNT = 1200, 3500
COARSE_STEPS_MM, FINE_STEPS_MM, TOLERANCE = (8, 4), (4, 2), 3e-3
# The interior's mutual information. Real heads have 0.12 to 0.3 nats, and wrong poses under 0.05.
CERTAIN_INFORMATION, MIN_INFORMATION = 0.06, 0.05
# Less suffices where the skull matches too, since disease can hide the interior.
MIN_CRANIAL_SCORE, MIN_CRANIAL_INFORMATION = 0.45, 0.035


@dataclass(frozen=True, eq=False)
class Pose:
    """Maps centred atlas millimetres to millimetres from the image's corner."""

    rotation: np.ndarray
    translation: np.ndarray
    log_scales: np.ndarray  # Relative to `TYPICAL_SCALES`.

    @property
    def matrix(self) -> np.ndarray:
        linear = self.rotation * TYPICAL_SCALES * np.exp(self.log_scales)
        return np.asarray(from_matvec(linear, self.translation))

    @property
    def penalty(self) -> float:
        scales = self.log_scales.tolist()  # NumPy's overhead would rival the metric's cost.
        size = sum(scales) / len(scales)
        distortion = sum((scale - size) ** 2 for scale in scales)
        return float(PRIOR_WEIGHT * ((size / SIZE_STD) ** 2 + distortion / SHAPE_STD**2))

    def move(self, step_mm: np.ndarray) -> "Pose":
        """step_mm (9,): a translation, a rotation and a scaling, along the atlas's axes."""
        shift, angles, strain = step_mm.reshape(3, 3)
        rotation = self.rotation @ Rotation.from_rotvec(angles / RADIUS_MM).as_matrix()
        translation = self.translation + self.rotation @ shift
        return Pose(rotation, translation, self.log_scales + strain / RADIUS_MM)


@dataclass(frozen=True, eq=False)
class PoseOptimizer:
    metric: HeadMetric
    to_voxels: np.ndarray  # From millimetres.

    def take_points(self, count: int) -> "PoseOptimizer":
        return replace(self, metric=self.metric.take_points(count))

    def compute_score(self, pose: Pose) -> float:
        return self.measure(pose)[0] - pose.penalty

    def measure(self, pose: Pose) -> tuple[float, float]:
        return self.metric.measure(self.to_voxels @ pose.matrix)

    def optimize(self, poses: list[Pose]) -> Pose:
        """Improves each of `poses` on a subset of the points, and then the best one on all."""
        improve = partial(self.take_points(COARSE_POINT_COUNT).search, steps_mm=COARSE_STEPS_MM)
        return self.search(max(map_parallel(improve, poses), key=self.compute_score), FINE_STEPS_MM)

    def search(self, pose: Pose, steps_mm: tuple[float, ...]) -> Pose:
        """A compass search."""
        score = self.compute_score(pose)
        for step_mm in steps_mm:
            previous = -np.inf
            while score > previous + TOLERANCE:
                previous = score
                for step in step_mm * np.eye(9):
                    for moved in map(pose.move, (step, -step)):
                        if (moved_score := self.compute_score(moved)) > score:
                            pose, score = moved, moved_score
                            break
        return pose


def locate_brain(image: np.ndarray, voxel_mm: float, head_points: np.ndarray) -> np.ndarray | None:
    """The affine from the atlas to the isotropic RAS voxels of `image`, or None for no brain."""
    extent = voxel_mm * np.array(image.shape)
    shape = np.rint(extent / VOXEL_MM).astype(int)
    points, labels = head_points[:, :3] - BRAIN_CENTRE_MM, head_points[:, 3].astype(np.uint8)
    metric = HeadMetric.from_image(resize_volume(image, shape), points, labels)
    optimizer = PoseOptimizer(metric, _map_to_voxels(extent / shape))
    counts = ((extent / 2 - SEARCH_MARGIN_MM) // SEARCH_STEP_MM).clip(0)
    offsets = np.array(list(product(*(np.arange(-n, n + 1) for n in counts))))
    searcher = optimizer.take_points(SEARCH_POINT_COUNT)
    centres = extent / 2 + SEARCH_STEP_MM * offsets
    scores = [searcher.compute_score(Pose(np.eye(3), centre, np.zeros(3))) for centre in centres]
    centres = centres[np.argsort(scores)[::-1]]
    best = optimizer.optimize(_list_upright_poses(centres[0], INITIAL_LOG_SCALES))
    if optimizer.measure(best)[1] < CERTAIN_INFORMATION:
        poses = _list_upright_poses(centres[0], RARE_LOG_SCALES)
        poses += _list_rotated_poses(searcher, centres[:MAX_CENTRE_COUNT])
        best = optimizer.optimize([best, *poses])
    score, information = optimizer.measure(best)
    if information < (MIN_CRANIAL_INFORMATION if score > MIN_CRANIAL_SCORE else MIN_INFORMATION):
        return None
    to_mm = best.matrix @ from_matvec(np.eye(3), -BRAIN_CENTRE_MM)
    return np.asarray(_map_to_voxels(np.full(3, voxel_mm)) @ to_mm)


def _list_upright_poses(centre: np.ndarray, log_scales: tuple[float, ...]) -> list[Pose]:
    return [
        Pose(Rotation.from_euler("x", pitch).as_matrix(), centre, np.full(3, log_scale))
        for pitch, log_scale in product(INITIAL_PITCHES, log_scales)
    ]


def _list_rotated_poses(optimizer: PoseOptimizer, centres: np.ndarray) -> list[Pose]:
    def list_poses(centre: np.ndarray, groups: str) -> list[Pose]:
        rotations = np.vstack([_list_rotations(group) for group in groups])
        return [Pose(rotation, centre, np.zeros(3)) for rotation in rotations]

    def score_centre(centre: np.ndarray) -> float:
        return sum(map(optimizer.compute_score, list_poses(centre, "T")))

    # A head is nearly round, so its centre scores well in any orientation.
    ranks = np.argsort(map_parallel(score_centre, centres))[-CENTRE_COUNT:]
    poses = [pose for centre in centres[ranks] for pose in list_poses(centre, "OI")]
    return sorted(poses, key=optimizer.compute_score)[-CANDIDATE_COUNT:]


@cache
def _list_rotations(group: str) -> np.ndarray:
    return np.asarray(Rotation.create_group(group).as_matrix())


def _map_to_voxels(spacing: np.ndarray) -> np.ndarray:
    return np.asarray(from_matvec(np.diag(1 / spacing), np.full(3, -0.5)))
