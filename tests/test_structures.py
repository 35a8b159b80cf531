"""Structures are connected, stop at gaps in their tissue, and follow atrophy."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from napari_tsem import samples, segment
from napari_tsem.atlas.aseg import LABELS, SOLID_STRUCTURES
from napari_tsem.core.lattice import Lattice
from napari_tsem.pipeline.structures import diffuse_codes, remove_islands

CSF, GM, WM = 1, 2, 3
HIPPOCAMPUS, AMYGDALA, FRONTAL_CORTEX, TEMPORAL_CORTEX, TEMPORAL_WM = 17, 18, 101, 103, 123
SHAPE = 30, 12, 12


def create_lattice(spacing=1.0):
    return Lattice(np.ones(SHAPE, bool), np.full(3, spacing))


def run_diffusion(codes, fractions, spacing=1.0):
    packed, lattice = codes.flatten(), create_lattice(spacing)
    diffuse_codes(lattice, packed, fractions.ravel(), [HIPPOCAMPUS], LABELS.numbers)
    return packed.reshape(SHAPE)


def run_island_removal(gm_codes, labels):
    codes = np.array([np.full(SHAPE, 24), gm_codes, np.full(SHAPE, TEMPORAL_WM)], np.uint8)
    remove_islands(create_lattice(), codes.reshape(3, -1), labels.ravel(), [HIPPOCAMPUS, AMYGDALA])
    assert (codes[0] == 24).all() and (codes[2] == TEMPORAL_WM).all()
    return codes[1]


def create_codes(border):
    codes = np.full(SHAPE, TEMPORAL_CORTEX, np.uint8)
    codes[:border] = HIPPOCAMPUS
    return codes


def get_volume_ml(result, number):
    return next(row["volume_ml"] for row in result.region_table() if row["index"] == number)


class TestDiffusion:
    @pytest.mark.parametrize("spacing", [0.5, 1.0])
    def test_border_moves_to_a_gap_1_mm_away(self, spacing):
        fractions = np.ones(SHAPE, np.float32)
        fractions[14] = 0
        codes = run_diffusion(create_codes(15 + round(1 / spacing)), fractions, spacing)
        assert (codes[:14] == HIPPOCAMPUS).all() and (codes[15:] == TEMPORAL_CORTEX).all()

    def test_border_in_solid_tissue_does_not_move(self):
        codes = create_codes(16)
        np.testing.assert_array_equal(run_diffusion(codes, np.ones(SHAPE, np.float32)), codes)

    def test_lobes_of_one_region_pool_their_votes(self):
        codes = create_codes(16)
        codes[16:, ::2] = FRONTAL_CORTEX
        diffused = run_diffusion(codes, np.ones(SHAPE, np.float32))
        np.testing.assert_array_equal(diffused == HIPPOCAMPUS, codes == HIPPOCAMPUS)

    @pytest.mark.parametrize(("border", "fraction"), [(0, 1), (16, 0)])
    def test_absent_structure_or_tissue_changes_nothing(self, border, fraction):
        codes, fractions = create_codes(border), np.full(SHAPE, fraction, np.float32)
        np.testing.assert_array_equal(run_diffusion(codes, fractions), codes)


class TestIslands:
    def test_island_joins_the_parcel_that_it_touches(self):
        codes, labels = create_codes(16), np.full(SHAPE, GM, np.uint8)
        labels[13], codes[16:20] = WM, AMYGDALA
        corrected = run_island_removal(codes, labels)
        assert (corrected[:13] == HIPPOCAMPUS).all() and (corrected[14:20] == AMYGDALA).all()

    def test_large_component_is_no_island(self):
        codes, labels = create_codes(16), np.full(SHAPE, GM, np.uint8)
        labels[10] = WM
        np.testing.assert_array_equal(run_island_removal(codes, labels), codes)

    def test_isolated_island_joins_the_nearest_cortex(self):
        codes, labels = create_codes(16), np.full(SHAPE, GM, np.uint8)
        labels[[12, 15]], codes[16:20], codes[26:] = CSF, AMYGDALA, FRONTAL_CORTEX
        corrected = run_island_removal(codes, labels)
        assert (corrected[:12] == HIPPOCAMPUS).all() and (corrected[13:15] == TEMPORAL_CORTEX).all()


def test_sample_head_has_a_temporal_horn_on_each_side():
    head = samples.head(2.5)
    result = segment(head.scans["t1"], mask=head.truth.data > 0)
    for number in (5, 44):
        distances = ndimage.distance_transform_edt(head.regions.data != number, 2.5)
        assert np.median(distances[result.regions == number]) < 3
        assert 0.2 < get_volume_ml(result, number) < 2


@pytest.fixture(scope="module")
def expert_case(data):
    directory = data / "real" / "experts" / "1110"
    image = nib.load(directory / "t1.nii.gz")
    return image, segment(image), np.asarray(nib.load(directory / "regions.nii.gz").dataobj)


def test_each_solid_structure_is_one_component(expert_case):
    boxes = ndimage.find_objects(regions := expert_case[1].regions)
    for code in LABELS.find_codes(SOLID_STRUCTURES):
        assert ndimage.label(regions[boxes[code - 1]] == code)[1] == 1, code


@pytest.mark.parametrize(("numbers", "min_dice"), [((17, 53), 0.82), ((18, 54), 0.75)])
def test_limbic_structures_agree_with_the_experts(expert_case, numbers, min_dice):
    actual, expected = np.isin(expert_case[1].regions, numbers), np.isin(expert_case[2], numbers)
    assert 2 * np.sum(actual & expected) / (actual.sum() + expected.sum()) > min_dice


def test_hippocampal_atrophy_is_measured(expert_case):
    image, result, _ = expert_case
    hippocampus, data = result.regions == HIPPOCAMPUS, image.get_fdata(dtype=np.float32).copy()
    upward = np.linalg.solve(image.affine[:3, :3], [0, 0, 2])
    is_lost = hippocampus & ~np.roll(hippocampus, -np.rint(upward).astype(int), (0, 1, 2))
    data[is_lost] = result.means[0, 0]
    atrophied = segment(nib.Nifti1Image(data, image.affine))
    loss = 1 - get_volume_ml(atrophied, HIPPOCAMPUS) / get_volume_ml(result, HIPPOCAMPUS)
    assert 0.8 < loss / (is_lost.sum() / hippocampus.sum()) < 1.15
