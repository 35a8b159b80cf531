"""The atlas is an argument, the transform is kept, and no stage repeats another's work."""

from dataclasses import replace
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from spheres import simulate_scan

from napari_tsem import Settings, load, samples, segment
from napari_tsem.atlas.icbm152 import load_default_atlas
from napari_tsem.atlas.labels import LabelTable
from napari_tsem.core.bias import PolynomialField
from napari_tsem.core.initialization import AdaptiveTree
from napari_tsem.core.progress import finish
from napari_tsem.masking.kind import MaskKind
from napari_tsem.pipeline import fit_inputs, prepare_inputs

MNI_CENTROIDS = {10: (-11, -19, 7), 49: (11, -19, 7), 12: (-26, 1, 0), 51: (26, 1, 0)}


@pytest.fixture(scope="module")
def head():
    return samples.head(voxel_mm=3)


@pytest.fixture(scope="module")
def result(head):
    return segment(head.scans["t1"], mask=head.truth)


def spy_on(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def get_centroid(head, number):
    return apply_affine(head.truth.grid.affine, np.argwhere(head.regions.data == number)).mean(
        axis=0
    )


@pytest.mark.parametrize("storage", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, 1]]])
def test_transform_maps_structures_to_their_mni_coordinates(head, storage):
    t1, mask = (
        nib.Nifti1Image(scan.data, scan.grid.affine).as_reoriented(storage)
        for scan in (head.scans["t1"], head.truth)
    )
    transform = segment(t1, mask=mask).transform
    assert (transform.source, transform.target) == ("orig", "MNI152NLin2009aSym")
    for number, expected in MNI_CENTROIDS.items():
        np.testing.assert_allclose(transform.apply(get_centroid(head, number)), expected, atol=3)
    brain = apply_affine(head.truth.grid.affine, np.argwhere(head.truth.data > 1))
    assert transform.compute_jacobian(brain).mean() == pytest.approx(0.93**-3, rel=0.05)


def test_transform_is_saved_and_reopened(head, result, tmp_path):
    result.save(tmp_path)
    points = apply_affine(result.grid.affine, np.argwhere(result.mask))
    reopened = load(tmp_path).transform
    assert (reopened.source, reopened.target) == (result.transform.source, result.transform.target)
    np.testing.assert_allclose(reopened.apply(points), result.transform.apply(points), atol=0.02)
    assert segment(head.scans["t1"], mask=head.truth, anatomy=False).transform is None


def test_atlas_with_labels_in_the_thousands(result, tmp_path):
    atlas = load_default_atlas()
    rows = (
        replace(
            row, code=row.code + 2000, number=row.number + 2000, right_code=row.right_code + 2000
        )
        for row in atlas.labels.rows
    )
    labels = LabelTable(tuple(rows), atlas.labels.lesion_code + 2000)
    atlas = replace(atlas, labels=labels, parcels=atlas.parcels + np.uint16(2000))
    custom = finish(fit_inputs(result.inputs, Settings(), atlas))
    custom.save(tmp_path)
    expected = (result.regions + np.uint16(2000)) * result.mask
    for each in (custom, load(tmp_path)):
        np.testing.assert_array_equal(each.regions, expected)
        for row, default in zip(each.region_table(), result.region_table(), strict=True):
            assert row["volume_ml"] == default["volume_ml"] and row["name"] == default["name"]
    saved = nib.load(next(tmp_path.glob("*aseg_dseg.nii.gz")))
    np.testing.assert_array_equal(saved.dataobj, expected)


def test_fallback_does_not_repeat_its_initialization():
    with spy_on(AdaptiveTree, "iter_estimates") as spy:
        result = segment(simulate_scan(), spacing=3)
    assert "look like a human brain" in result.notices[-1] and spy.call_count == 1


def test_lesion_detection_does_not_refit_the_bias_fields(head):
    counts = []
    for contrast in ("t2", "flair"):
        with spy_on(PolynomialField, "update_coefficients") as spy:
            segment(
                head.scans["t1"], **{contrast: head.scans[contrast]}, mask=head.truth, align=False
            )
        counts.append(spy.call_count)
    assert counts[0] == counts[1] > 0


def test_extracted_mask_that_the_atlas_rejects_gets_no_tissue_names():
    inputs = finish(prepare_inputs({"t1": simulate_scan()}, spacing=3))
    for kind, expected in ((MaskKind.STRIPPED, True), (MaskKind.HEAD, False)):
        assert (
            finish(fit_inputs(replace(inputs, mask_kind=kind), Settings())).has_tissues == expected
        )
