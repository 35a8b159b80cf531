"""Each white-matter lesion's volume, position and location.

Locations follow the McDonald and MAGNIMS criteria, which go by what a lesion touches.
"""

from collections.abc import Iterator

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ..tissues import GM, WM
from .base import BaseResult, Rows
from .measures import LesionMap, Parcellation

POSITION_COLUMNS = "x_mm", "y_mm", "z_mm"
CONTACT_MM = 2.0  # Between voxel centres. At 1 mm, one voxel of partial volume may lie between.
MIN_GM_ML = 0.5  # A smaller component of GM is a lesion's dark rim, or noise.
VENTRICLES = "lateral ventricle", "inferior lateral ventricle"
INFRATENTORIAL = "brain stem", "cerebellar white matter"


def list_lesion_rows(result: BaseResult) -> Rows:
    lesions, parcellation = result.get_measure(LesionMap), result.get_measure(Parcellation)
    if lesions is None or parcellation is None:
        return []
    packing, table = result.maps.packing, parcellation.table
    components = lesions.label_components(result)
    if not len(points := np.argwhere(components)):
        return []
    groups = components[tuple(points.T)] - 1
    sizes, spacing = np.bincount(groups), result.grid.spacing[list(packing.axes)]

    def select_structures(codes: np.ndarray, structures: tuple[str, ...]) -> np.ndarray:
        return result.maps.to_box(np.isin(codes, table.find_codes(structures)))

    def find_contacts(target: np.ndarray) -> np.ndarray:
        neighbours = iter_neighbours(points, target.shape, spacing)
        return np.bincount(groups, sum(map(target.take, neighbours))) > 0

    codes = parcellation.compute_codes(result)
    is_below = select_structures(parcellation.codes[WM], INFRATENTORIAL)[tuple(points.T)]
    cortex = select_structures(codes, ("cerebral cortex",)) & find_solid_gm(result)
    conditions = {  # In order of precedence.
        "infratentorial": np.bincount(groups, is_below) > sizes / 2,
        "periventricular": find_contacts(select_structures(codes, VENTRICLES)),
        "juxtacortical": find_contacts(cortex),
    }
    locations = np.select(list(conditions.values()), list(conditions), "deep")
    positions = apply_affine(result.grid.affine @ packing.get_affine(), points)
    positions = positions[_find_central_points(positions, groups)]
    return [
        {
            "index": index,
            "volume_ml": float(sizes[n] * result.grid.voxel_ml),
            "location": str(locations[n]),
            **dict(zip(POSITION_COLUMNS, positions[n].tolist(), strict=True)),
        }
        for index, n in enumerate(np.argsort(-sizes, kind="stable"), 1)
    ]


def find_solid_gm(result: BaseResult) -> np.ndarray:
    """In the packing's box: the cortex and the nuclei, without specks."""
    assert result.tissue_maps is not None
    components = ndimage.label(result.maps.to_box(result.tissue_maps.labels == GM + 1))[0]
    is_solid = np.bincount(components.ravel()) * (result.grid.voxel_ml or 0) >= MIN_GM_ML
    is_solid[0] = False
    return np.asarray(is_solid[components])


def iter_neighbours(
    points: np.ndarray, shape: tuple[int, ...], spacing: np.ndarray
) -> Iterator[np.ndarray]:
    """The flat indices of `points` (n, 3), moved by each offset within `CONTACT_MM` or a voxel."""
    radii = 1.01 * np.maximum(CONTACT_MM / spacing, 1)  # Headers round their voxel sizes.
    offsets = np.argwhere(np.ones(2 * radii.astype(int) + 1)) - radii.astype(int)
    for offset in offsets[np.linalg.norm(offsets / radii, axis=1) <= 1]:
        yield np.ravel_multi_index(tuple((points + offset).T), shape, "clip")


def _find_central_points(positions: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The index of each group's point nearest to its centroid, which may itself lie outside."""
    sizes = np.bincount(groups)
    centroids = np.transpose([np.bincount(groups, axis) / sizes for axis in positions.T])
    distances = np.linalg.norm(positions - centroids[groups], axis=1).round(6)
    return np.lexsort((distances, groups))[np.cumsum(sizes) - sizes]
