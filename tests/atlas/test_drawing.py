import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from nibabel.processing import resample_from_to

from napari_tsem.atlas.drawing import draw_regions
from napari_tsem.atlas.template import read_template


@pytest.fixture(scope="module")
def template():
    return read_template()


@pytest.fixture(scope="module")
def drawn(template):
    return draw_regions(*template)


def get_value(volume, affine, point):
    return volume[tuple(np.rint(apply_affine(np.linalg.inv(affine), point)).astype(int))]


def test_regions_are_symmetric_and_lobes_fill_the_cerebrum(template, drawn):
    structures, lobes = drawn
    np.testing.assert_array_equal(structures, structures[::-1])
    np.testing.assert_array_equal(lobes, lobes[::-1])
    np.testing.assert_array_equal(lobes > 0, structures == 3)
    assert not structures[template[0] == 0].any()


def test_landmarks_lie_in_their_structures(template, drawn):
    landmarks = {
        4: (8, 0, 20),
        5: (34, -9, -24),
        8: (25, -60, -35),
        10: (12, -18, 8),
        11: (13, 12, 10),
        12: (26, 4, 0),
        13: (19, -3, -2),
        14: (0, -8, -4),
        15: (0, -45, -32),
        16: (0, -26, -35),
        17: (28, -20, -16),
        18: (24, -4, -20),
        26: (9, 11, -8),
        28: (10, -14, -10),
        0: (0, -42, -3),  # the quadrigeminal cistern
    }
    assert [get_value(drawn[0], template[3], point) for point in landmarks.values()] == list(
        landmarks
    )


@pytest.mark.parametrize(
    ("gyrus", "point", "lobe"),
    [
        ("precentral", (38, -18, 60), 1),
        ("postcentral", (40, -30, 60), 2),
        ("precuneus", (6, -66, 35), 2),
        ("Heschl's", (46, -20, 8), 3),
        ("cuneus", (6, -82, 25), 4),
        ("insular", (39, 4, 0), 5),
        ("cingulate", (5, 0, 36), 6),
    ],
)
def test_gyri_lie_in_their_lobes(template, drawn, gyrus, point, lobe):
    assert get_value(drawn[1], template[3], point) == lobe


@pytest.mark.parametrize("y", [-12, -18, -24, -30])
def test_temporal_horn_covers_the_roof_of_the_hippocampus(template, drawn, y):
    column = [get_value(drawn[0], template[3], (32, y, z)) for z in range(0, -30, -1)]
    assert column[column.index(17) - 1] == 5


def test_structures_agree_with_an_independent_atlas(data, template, drawn):
    atlas = nib.load(data / "template-reference" / "cerebra.nii.gz")
    resampled = resample_from_to(atlas, (template[0].shape, template[3]), order=0)
    cerebra = np.rint(resampled.get_fdata(dtype=np.float32))
    # By our number: CerebrA's on the right, which is 51 less than on the left, and a minimum Dice.
    expected = {4: (41, 0.87), 10: (40, 0.86), 11: (49, 0.86), 12: (21, 0.86), 13: (27, 0.73)}
    expected |= {16: (11, 0.85), 17: (48, 0.8), 18: (19, 0.73)}
    for number, (right, min_dice) in expected.items():
        actual, reference = drawn[0] == number, (cerebra == right) | (cerebra == right + 51)
        assert 2 * np.sum(actual & reference) / (actual.sum() + reference.sum()) > min_dice, number
