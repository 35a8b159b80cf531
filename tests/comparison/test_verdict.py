"""The verdict's words: the size and location of a difference, and scans that differ."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import phantom
import pytest

from napari_tsem import compare, segment
from napari_tsem.comparison import Labelling, PanelComparison
from napari_tsem.comparison.difference import describe_volumes
from napari_tsem.comparison.overlap import count_label_pairs

X, Y, Z = 2 * (np.indices((45, 45, 45)) - 22)  # RAS millimetres.
RADII = np.sqrt(X**2 + Y**2 + Z**2)
SPHERE = np.array([3, 2, 1, 0], np.uint8)[np.digitize(RADII, [20, 36, 42])]


def create_image(labels):
    """In an axis order that is not RAS, so that a direction must come from the affine."""
    image = nib.Nifti1Image(labels.astype(np.uint8), np.diag([2, 2, 2, 1]))
    return image.as_reoriented([[1, -1], [2, 1], [0, -1]])


def test_label_pair_counts_match_loop():
    rows, columns = np.random.default_rng(0).integers(0, 4, (2, 5, 6, 7), np.uint8)
    expected = np.zeros((5, 5), int)
    for pair in zip(rows.flat, columns.flat, strict=True):
        expected[pair] += any(pair)
    np.testing.assert_array_equal(count_label_pairs(rows, np.asfortranarray(columns), 5), expected)


@pytest.mark.parametrize(
    ("name", "ending"),
    [("CSF, 80%", "more."), ("CSF/GM", "more for its nearest class, which is CSF/GM.")],
)
def test_volume_of_another_kind_of_class_is_not_called_a_tissue_volume(name, ending):
    labelling = Labelling.from_source(create_image(SPHERE))
    first = replace(labelling, classes={1: {"name": "CSF, 93%", "volume_ml": 10}})
    second = replace(labelling, classes={1: {"name": name, "volume_ml": 30}})
    assert describe_volumes(first, second, "volume_ml").endswith(f"gives 20 mL {ending}")


@pytest.mark.parametrize(
    ("changed", "old", "new", "location"),
    [
        (Z > 30, 1, 2, "100% within 10 mm of the surface, 100% in the brain's superior third"),
        (X < -12, 3, 2, "100% deeper than 10 mm below the surface, 100% in the brain's left third"),
        (Y > 30, 1, 2, "100% within 10 mm of the surface, 100% in the brain's anterior third"),
        (RADII > 18, 3, 2, "100% deeper than 10 mm below the surface, with no excess on any side"),
    ],
)
def test_verdict_gives_count_volume_border_and_location(changed, old, new, location):
    changed = changed & (old == SPHERE)
    second = Labelling.from_source(create_image(np.where(changed, new, SPHERE)), "Second")
    verdict, count = compare(create_image(SPHERE), second).verdict, changed.sum()
    low, high = sorted((old, new))
    assert f"{count:,} voxels differ ({count * 0.008:.1f}".removesuffix(".0") in verdict
    assert f"100% between Label {low} and Label {high}, {location}" in verdict
    change = "more" if verdict.count(f"volume of Label {new}") else "less"
    assert verdict.endswith(f"Second gives {round(count * 0.008, 1):g} mL {change}.")


def test_verdict_of_arrays_has_no_millilitres_or_directions():
    verdict = compare(SPHERE, np.where(Z > 38, 0, SPHERE)).verdict
    assert "between the outside of one mask and Label 1. " in verdict
    assert verdict.endswith(f"{np.count_nonzero(SPHERE[Z > 38])} voxels less.")
    assert compare(SPHERE, SPHERE).verdict == "A tie. No voxel differs."


@pytest.fixture(scope="module")
def head():
    return phantom.create_head(voxel_mm=4)


def segment_image(head, image, role="t1", **settings):
    return segment(**{role: image}, mask=head.mask, spacing=4, anatomy=False, **settings)


def test_other_scan_of_aligned_head_is_named_and_still_compared(head):
    first = segment_image(head, head.images["t1"])
    noisy = head.images["t1"] + np.random.default_rng(0).normal(0, 2, head.mask.shape)
    verdict = compare(first, segment_image(head, noisy)).verdict
    assert verdict.startswith("These are results of different scans: their T1 images differ.")
    assert "voxels differ" in verdict
    for role, image in (("t2", head.images["t2"]), ("t1", head.images["t1"])):
        assert "different scans" not in compare(first, segment_image(head, image, role)).verdict


def test_poor_labels_of_one_scan_are_compared(head):
    fit = Labelling.from_source(segment_image(head, head.images["t1"]))
    poor = replace(fit, labels=np.roll(fit.labels, 3, axis=1))
    assert compare(fit, poor).is_comparable
    assert not compare(fit, replace(poor, fingerprints={})).is_comparable


def test_label_images_of_different_heads_get_no_agreement(head):
    shifted = np.roll(head.labels, 5, axis=1)
    pair = compare(head.labels, shifted, truth=head.labels)
    assert "seem to be labels of different scans" in pair.verdict and "%" not in pair.verdict
    assert pair.winner is None and pair.second.names == pair.first.names
    panels = PanelComparison.from_panels([pair.first, pair.second])
    marks, subtitle = panels.compute_marks(errors=False)[1]
    assert not marks.any() and "%" not in subtitle
    assert compare(head.labels, head.labels, shifted).verdict.startswith(
        "The truth matches neither"
    )


def test_real_labels_are_comparable_only_within_one_head(data):
    first, second = (data / "real/heads" / name for name in ("IXI012", "IXI013"))
    assert compare(first / "labels.nii.gz", first / "fast.nii.gz").is_comparable
    assert not compare(first / "fast.nii.gz", second / "fast.nii.gz").is_comparable
