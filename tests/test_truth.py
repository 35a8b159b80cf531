"""The default fit against ground truth, on heads that are independent of the template."""

import numpy as np
import phantom
import pytest
from scipy import ndimage
from spheres import compute_dice, compute_error_rate, to_nifti

from napari_tsem import segment

VOXEL_MM = 2
VOXEL_ML = VOXEL_MM**3 / 1000
CORTEX = 3  # Both hemispheres, since an array has no orientation.


def segment_in_true_mask(head, *names):
    return segment(**{name: head.images[name] for name in names}, mask=head.mask, spacing=VOXEL_MM)


@pytest.fixture(scope="module")
def patient():
    return phantom.create_head(voxel_mm=VOXEL_MM, lesions=True)


@pytest.fixture(scope="module")
def result(patient):
    return segment(**{c: to_nifti(patient.images[c], patient.affine) for c in ("t1", "flair")})


def test_tissue_labels_and_volumes(patient, result):
    true_ml = patient.fractions.sum(axis=(0, 1, 2)) * VOXEL_ML
    assert compute_error_rate(result.labels, patient.labels) < 0.07
    np.testing.assert_allclose(result.volumes_ml[1:], true_ml[1:], rtol=0.02)
    assert result.intracranial_ml == pytest.approx(true_ml.sum(), rel=0.03)


@pytest.mark.parametrize(
    ("numbers", "min_dice"), [((4, 43, 8, 47, 11, 50), 0.9), ((10, 49, 12, 51, 16), 0.72)]
)
def test_region_overlap_by_hemisphere(patient, result, numbers, min_dice):
    assert min(compute_dice(result.regions == n, patient.regions == n) for n in numbers) > min_dice


def test_lesion_count_overlap_and_volume(patient, result):
    assert result.lesion_count == 4
    assert compute_dice(result.lesions, patient.lesions > 0.5) > 0.8
    assert result.lesion_ml == pytest.approx(patient.lesions.sum() * VOXEL_ML, rel=0.2)
    assert np.mean(result.labels[patient.lesions > 0.5] == 3) > 0.95


def test_healthy_flair_has_no_lesions():
    assert (
        segment_in_true_mask(phantom.create_head(voxel_mm=VOXEL_MM), "t1", "flair").lesion_ml < 0.5
    )


def test_cortical_thinning_is_measured_at_true_volume():
    heads = [phantom.create_head(voxel_mm=VOXEL_MM, thinning_mm=mm) for mm in (0, 0.15)]
    true_ml = [head.fractions[..., 1].sum() * VOXEL_ML for head in heads]
    tables = [segment_in_true_mask(head, "t1").region_table() for head in heads]
    volumes_ml = [row["volume_ml"] for table in tables for row in table if row["index"] == CORTEX]
    assert np.diff(volumes_ml) == pytest.approx(np.diff(true_ml), rel=0.15)


def test_large_ventricle_walls_are_not_labeled_gm():
    head = phantom.create_head(voxel_mm=VOXEL_MM, ventricles=4)
    result, interior = (
        segment_in_true_mask(head, "t1"),
        ndimage.binary_erosion(head.mask, iterations=12),
    )
    wall = interior & (head.fractions[..., 1] == 0) & (head.fractions[..., ::2].min(axis=-1) > 0.25)
    assert compute_error_rate(result.labels, head.labels) < 0.07
    assert np.mean(result.labels[wall] == 2) < 0.3
    assert np.mean(result.regions[interior & (head.labels == 1)] == 4) > 0.5


@pytest.mark.parametrize(("seed", "voxel_mm"), [(1, 2), (3, 2.5)])
def test_complete_fov_reports_no_truncation(seed, voxel_mm):
    head = phantom.create_head(seed, voxel_mm, lesions=True)
    result = segment(to_nifti(head.images["t1"], head.affine))
    assert result.parcellation.missing_fraction == 0
    assert np.mean(result.mask[head.labels > 1]) > 0.999
