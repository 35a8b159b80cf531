"""Regions, lesions and stable volumes.

The sample head is made from the template, so it guards against regressions and no more. The public
scans owe nothing to it, and nor does the phantom of `test_truth`.
"""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from spheres import compute_error_rate, simulate_scan, to_nifti

from napari_tsem import InputError, samples, segment, steering
from napari_tsem.atlas.aseg import LABELS
from napari_tsem.core.progress import finish

MM = 2.5
REGIONS = {row.number: row for row in LABELS.rows if not row.lobe}
NUCLEI = 10, 49, 12, 51


def compute_dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def get_codes(result):
    return [notice.code for notice in result.notices]


def get_volumes(result):
    return {row["index"]: row["volume_ml"] for row in result.region_table() if row["index"]}


@pytest.fixture(scope="module")
def head():
    return samples.head(MM)


@pytest.fixture(scope="module")
def t1(head):
    return head.scans["t1"].data


@pytest.fixture(scope="module")
def mask(head):
    return head.truth.data > 0


@pytest.fixture(scope="module")
def segment_sample(head, t1, mask):
    def segment_sample(image=t1, mask=mask, affine=head.truth.grid.affine, **options):
        return segment(to_nifti(image, affine), mask=mask, **options)

    return segment_sample


@pytest.fixture(scope="module")
def plain(segment_sample):
    return segment_sample()


@pytest.fixture(scope="module")
def with_flair(head):
    return segment(head.scans["t1"], flair=head.scans["flair"], align=False)


class TestRegions:
    @pytest.mark.parametrize("number", [4, 43, 10, 49, 12, 51, 16, 8, 47])
    def test_regions_match_truth_on_each_side(self, head, plain, number):
        assert compute_dice(plain.regions == number, head.regions.data == number) > 0.7

    def test_regions_agree_with_labels_and_sum_to_totals(self, with_flair):
        for number, region in REGIONS.items():
            labels = np.unique(with_flair.labels[with_flair.regions == number])
            assert all(with_flair.names[label - 1] in region.tissue for label in labels)
        np.testing.assert_array_equal(with_flair.regions > 0, with_flair.mask)
        sizes, rows = get_volumes(with_flair), with_flair.region_table()
        csf_ml = sum(size for number, size in sizes.items() if REGIONS[number].tissue == "CSF")
        assert csf_ml == pytest.approx(with_flair.volumes_ml[0], rel=1e-4)
        assert sum(sizes.values()) == pytest.approx(with_flair.intracranial_ml, rel=1e-4)
        lobes = [row for row in rows if row["name"].startswith("Left cerebral cortex,")]
        assert sum(row["volume_ml"] for row in lobes) == pytest.approx(sizes[3])

    def test_regions_follow_painting_and_survive_splits_and_merges(self, plain):
        labels, thalamus = plain.labels.copy(), plain.regions == 10
        beyond = ndimage.binary_dilation(plain.regions == 47, iterations=2) & ~plain.mask
        labels[thalamus], labels[beyond] = 3, 2
        painted = steering.painted(plain, labels)
        assert np.mean(painted.regions[thalamus] == 2) > 0.9
        assert np.mean(painted.regions[beyond] == 47) > 0.9
        assert get_volumes(painted)[10] < 0.15 * get_volumes(plain)[10]
        for changed in (steering.merge(plain, 1, 2), finish(steering.split(plain, 1))):
            np.testing.assert_array_equal(changed.regions, plain.regions)

    @pytest.mark.parametrize("angles", [(90, 0, 0), (35, 140, -70)])
    def test_regions_with_wrong_header_axes(self, head, segment_sample, plain, angles):
        affine = head.truth.grid.affine.copy()
        affine[:3, :3] = (
            Rotation.from_euler("xyz", angles, degrees=True).as_matrix() @ affine[:3, :3]
        )
        result = segment_sample(affine=affine)
        assert compute_error_rate(result.regions, plain.regions) < 0.005
        assert get_codes(result) == ["wrong-axes"]

    def test_regions_with_rotated_head(self, t1, mask, segment_sample, plain):
        def rotate_volume(volume, order):
            once = ndimage.rotate(np.pad(volume, 6), 50, (0, 2), reshape=False, order=order)
            return ndimage.rotate(once, 30, (1, 2), reshape=False, order=order)

        result = segment_sample(rotate_volume(t1, 1), rotate_volume(mask, 0))
        assert compute_dice(result.regions == 10, rotate_volume(plain.regions, 0) == 10) > 0.8

    def test_sides_come_from_the_header(self, head, segment_sample, plain):
        mirrored = segment_sample(affine=np.diag([-1, 1, 1, 1]) @ head.truth.grid.affine)
        np.testing.assert_array_equal(mirrored.regions == 49, plain.regions == 10)

    def test_an_array_has_no_sides(self, t1, mask, plain):
        result = segment(t1, mask=mask, spacing=MM)
        assert get_codes(result) == ["no-orientation"]
        assert 49 not in result.regions
        assert get_volumes(result)[10] == pytest.approx(
            get_volumes(plain)[10] + get_volumes(plain)[49]
        )

    @pytest.mark.parametrize("case", ["slice", "spheres", "large spheres", "no spacing"])
    def test_failed_registration_falls_back_to_atlas_free_fit(self, t1, mask, case):
        arguments = {
            "slice": {"t1": t1[..., 40], "mask": mask[..., 40], "spacing": MM},
            "spheres": {"t1": simulate_scan(), "spacing": 1},
            "large spheres": {"t1": simulate_scan(), "spacing": 3},
            "no spacing": {"t1": t1, "mask": mask},
        }[case]
        result, free = segment(**arguments), segment(**arguments, anatomy=False)
        assert (result.regions, result.region_table(), get_codes(result)) == (
            None,
            [],
            ["no-template"],
        )
        assert result.has_tissues
        np.testing.assert_array_equal(result.labels, free.labels)

    @pytest.mark.parametrize(
        "option", [{"method": "dem"}, {"smoothing": 0}, {"bias": False}, {"init": "kmeans"}]
    )
    def test_regions_with_other_settings(self, segment_sample, plain, option):
        assert compute_dice(segment_sample(**option).regions == 10, plain.regions == 10) > 0.85

    def test_a_t2_given_as_t1(self, head, segment_sample):
        result = segment_sample(head.scans["t2"].data)
        assert get_codes(result) == ["wrong-contrast"]
        assert compute_error_rate(result.labels, head.truth.data) < 0.2


class TestSkull:
    def test_intracranial_volume(self, t1, mask, segment_sample, plain, with_flair):
        true_ml = mask.sum() * MM**3 / 1000
        assert with_flair.intracranial_ml == pytest.approx(true_ml, rel=0.04)
        np.testing.assert_array_equal(plain.mask, mask)
        assert segment_sample(t1 * mask).intracranial_ml is None

    def test_excluded_volume_stays_in_intracranial_volume(self, head, with_flair):
        tumour = np.zeros(head.truth.data.shape, bool)
        tumour[20:30, 40:50, 40:50] = True
        result = segment(head.scans["t1"], exclude=tumour)
        assert result.excluded_ml == pytest.approx(tumour.sum() * MM**3 / 1000)
        assert not result.labels[tumour].any()
        assert result.intracranial_ml == pytest.approx(with_flair.intracranial_ml, rel=0.005)

    def test_mask_is_independent_of_settings(self, head, with_flair):
        result = segment(head.scans["t1"], classes=2, anatomy=False)
        assert result.regions is None
        np.testing.assert_array_equal(result.mask, with_flair.mask)

    @pytest.mark.parametrize("zeros", [False, True])
    def test_a_scan_without_the_top_of_the_head(self, head, t1, segment_sample, zeros):
        tissue, top = head.truth.data > 1, 48
        cut = np.where(np.arange(t1.shape[2]) < top, t1, 0) if zeros else t1[..., :top]
        result = segment_sample(cut, mask="auto")
        assert "cut-off" in get_codes(result)
        assert not result.mask[..., top:].any()
        missing = tissue[..., top:].sum() / tissue.sum()
        assert result.parcellation.missing_fraction == pytest.approx(missing, abs=0.05)
        assert result.intracranial_ml is get_volumes(result)[3] is None
        assert get_volumes(result)[10] > 0

    @pytest.mark.parametrize(("stripped", "top"), [(True, 62), (False, 70)])
    def test_a_cut_at_an_angle_to_the_grid(self, head, t1, mask, segment_sample, stripped, top):
        _, y, z = np.indices(t1.shape)
        tissue, kept = head.truth.data > 1, z + 0.3 * y < top
        result = segment_sample(t1 * kept * (mask | (not stripped)), mask="auto")
        assert "cut-off" in get_codes(result)
        assert result.parcellation.missing_fraction == pytest.approx(
            np.mean(~kept[tissue]), abs=0.06
        )

    def test_severe_oblique_cut_never_counts_the_neck_as_tissue(self, t1, mask, segment_sample):
        _, y, z = np.indices(t1.shape)
        result = segment_sample(t1 * (z + 0.3 * y < 62), mask="auto")
        non_brain = result.mask & ~ndimage.binary_dilation(mask, iterations=2)
        assert not result.has_tissues or non_brain.sum() * MM**3 / 1000 < 10

    def test_a_rim_of_bone_takes_no_class_on_a_pd(self, head, mask, plain):
        result = segment(pd=head.scans["pd"], mask=ndimage.binary_dilation(mask))
        assert result.has_tissues
        assert result.volumes_ml[1] == pytest.approx(plain.volumes_ml[1], rel=0.05)


class TestLesions:
    def test_lesions_are_detected_and_labelled_wm(self, head, plain, with_flair):
        lesions = with_flair.lesions
        assert compute_dice(lesions, head.lesions.data > 0) > 0.6
        assert (with_flair.labels[lesions] == 3).all()
        np.testing.assert_array_equal(with_flair.regions == 77, lesions)
        assert with_flair.lesion_ml == pytest.approx(get_volumes(with_flair)[77], rel=1e-3)
        assert with_flair.lesion_count in (4, 5)
        assert plain.lesions is plain.lesion_ml is None

    @pytest.mark.parametrize("given", [("t2", "flair"), ("flair",)])
    def test_lesion_detection_without_t1(self, head, mask, given):
        result = segment(**{name: head.scans[name] for name in given}, mask=mask, align=False)
        assert compute_dice(result.lesions, head.lesions.data > 0) > 0.5
        assert get_codes(result) == ["no-t1"]

    def test_bright_lining_of_midline_ventricles_is_no_lesion(self, head, with_flair):
        lining = ndimage.binary_dilation(np.isin(head.regions.data, (14, 15)))
        flair = np.where(lining & (head.truth.data > 1), 150, head.scans["flair"].data)
        result = segment(
            head.scans["t1"], flair=to_nifti(flair, head.truth.grid.affine), align=False
        )
        assert result.lesion_ml == pytest.approx(with_flair.lesion_ml, abs=1)

    def test_sensitivity_and_paint(self, with_flair):
        low, high = (steering.with_sensitivity(with_flair, level) for level in (0, 100))
        assert low.lesion_ml < with_flair.lesion_ml < high.lesion_ml
        np.testing.assert_array_equal(high.labels, with_flair.labels)
        drawn = with_flair.regions == 12
        painted = steering.painted_lesions(with_flair, drawn)
        assert (painted.labels[drawn] == 3).all()
        np.testing.assert_array_equal(steering.with_sensitivity(painted, 0).lesions, drawn)
        with pytest.raises(InputError, match="0 to 100"):
            steering.with_sensitivity(with_flair, 101)


class TestStability:
    @pytest.mark.parametrize("change", ["channels", "constant", "bright centre"])
    def test_volumes_are_stable(self, head, t1, mask, segment_sample, plain, change):
        squares = sum(np.meshgrid(*(np.linspace(-1, 1, n) ** 2 for n in t1.shape), indexing="ij"))
        result = segment_sample(
            **{
                "channels": {name: head.scans[name] for name in ("t2", "pd", "flair")},
                "constant": {"image": t1 + 3 * np.median(t1[mask])},
                "bright centre": {"image": t1 * (1 + np.exp(-4 * squares, dtype=np.float32))},
            }[change],
            align=False,
        )
        np.testing.assert_allclose(result.volumes_ml[1:], plain.volumes_ml[1:], rtol=0.03)

    def test_a_black_spot_does_not_set_the_level_of_csf(self, head, t1, segment_sample, plain):
        spot = ndimage.binary_dilation(head.regions.data == 13, iterations=4)
        result = segment_sample(np.where(spot, 1, t1))
        assert result.means[0, 0] == pytest.approx(plain.means[0, 0], abs=1.5)


class TestNoBrain:
    def test_a_mask_of_white_matter(self, head, segment_sample):
        for anatomy in (True, False):
            assert not segment_sample(mask=head.truth.data == 3, anatomy=anatomy).has_tissues

    def test_equal_gm_and_wm_get_no_tissue_names(self, t1, segment_sample):
        noise = np.random.default_rng(0).normal(0, 4, t1.shape)
        assert not segment_sample(np.minimum(t1, 70) + noise).has_tissues

    def test_wrapped_values_are_named_as_the_cause(self, t1, segment_sample):
        result = segment_sample((t1 * 300).astype(np.int32).astype(np.int16))
        assert not result.has_tissues
        assert "wrapped" in result.notices[0]

    def test_a_contrast_agent_is_named_as_the_cause(self):
        image, rng = simulate_scan(noise=9), np.random.default_rng(0)
        vessels = ndimage.gaussian_filter(rng.normal(size=image.shape), 1.5) > 0.11
        result = segment(np.where(vessels & (image > 0), 400 + image, image))
        assert "contrast agent" in result.notices[0]


def read_array(directory, name):
    return np.asarray(nib.load(directory / f"{name}.nii.gz").dataobj).squeeze()


@pytest.mark.parametrize(
    ("name", "min_gm_dice", "min_wm_dice"),
    # The experts' bounds are the targets for that set. IXI's reference is a model's, at 2 mm.
    [("experts/1000", 0.92, 0.92), ("experts/1001", 0.92, 0.92), ("heads/IXI485", 0.8, 0.85)],
)
def test_real_heads(data, name, min_gm_dice, min_wm_dice):
    directory = data / "real" / name
    result, truth, regions = (
        segment(directory / "t1.nii.gz"),
        *(read_array(directory, n) for n in ("labels", "regions")),
    )
    assert compute_dice((result.labels == 2) & (truth > 0), truth == 2) > min_gm_dice
    assert compute_dice((result.labels == 3) & (truth > 0), truth == 3) > min_wm_dice
    assert np.mean(result.labels[np.isin(regions, NUCLEI)] == 2) > 0.8
    assert np.mean(result.labels[regions == 16] == 3) > 0.9
    assert compute_dice(result.regions == 10, regions == 10) > 0.8


def test_real_lesions(data):
    directory = data / "real/lesions/P14"
    result = segment(directory / "t1.nii.gz", flair=directory / "flair.nii.gz", align=False)
    assert compute_dice(result.lesions, read_array(directory, "lesions") > 0) > 0.8


def test_noise_in_large_voxels_does_not_inflate_gm(data):
    image = nib.load(data / "real/heads/IXI013/t1.nii.gz")
    clean, values = segment(image), image.get_fdata().squeeze()
    noise = np.random.default_rng(0).normal(0, 0.08 * clean.means[2, 0], values.shape)
    noisy = segment(to_nifti(values + noise, image.affine), mask=clean.mask)
    np.testing.assert_allclose(noisy.volumes_ml, clean.volumes_ml, rtol=0.08)
