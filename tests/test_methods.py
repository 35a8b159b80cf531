"""The methods against ground truth."""

import nibabel as nib
import numpy as np
import phantom
import pytest
import skimage.data
from scipy import ndimage, stats
from spheres import MASK, compute_dice, compute_error_rate, simulate_scan, to_nifti

from napari_tsem import InputError, Settings, segment
from napari_tsem.core.progress import finish
from napari_tsem.pipeline import fit_inputs, prepare_inputs
from napari_tsem.settings import INITS, METHODS

PAPER_MEANS = [20, 80, 100, 120, 160]


@pytest.fixture(scope="module")
def head():
    return phantom.create_head(seed=3, voxel_mm=2, noise=4, bias=40)


def segment_without_atlas(head, *contrasts, **options):
    images = {contrast: head.images[contrast] for contrast in contrasts}
    return segment(**images, mask=head.mask, spacing=2, anatomy=False, **options)


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_initializer_recovers_tissues(head, method, init):
    result = segment_without_atlas(head, "t1", method=method, init=init)
    assert result.names == ("CSF", "GM", "WM")
    assert compute_error_rate(result.labels, head.labels) < 0.07
    assert bool(result.stages) == (init == "tree")


def test_fractions_are_more_accurate_than_posteriors(head):
    result = segment_without_atlas(head, "t1", "t2")
    errors = [
        np.abs(maps - head.fractions).sum() for maps in (result.fractions, result.probabilities)
    ]
    assert errors[0] < 0.85 * errors[1]
    true_ml = head.fractions.sum(axis=(0, 1, 2)) * 0.008
    np.testing.assert_allclose(result.volumes_ml, true_ml, rtol=0.03)


def test_default_has_lower_error_than_published_model(head):
    default = segment(head.images["t1"], mask=head.mask, spacing=2)
    published = segment(head.images["t1"], mask=head.mask, spacing=2, as_published=True)
    assert default.regions is not None  # The atlas was used.
    baseline = compute_error_rate(published.labels, head.labels)
    assert compute_error_rate(default.labels, head.labels) < 0.7 * baseline
    np.testing.assert_array_equal(published.fractions, published.probabilities)
    assert published.bias_field() is None


def test_smoothing_follows_noise_and_voxel_size():
    def estimate_beta(noise, spacing):
        return segment(simulate_scan(noise=noise), spacing=spacing).quality["beta"]

    assert estimate_beta(4, 1) < estimate_beta(8, 1) > estimate_beta(8, 2)
    assert segment(simulate_scan(), smoothing=0.3).quality["beta"] == pytest.approx(0.3)


@pytest.mark.parametrize("seed", [1, 9, 22])
def test_near_tie_between_splits_keeps_every_class(seed):
    image, truth = phantom.create_five_class_slice(sigma=20, seed=seed)
    assert np.mean(segment(image, mask="none", classes=5).labels == truth) > 0.94


@pytest.mark.parametrize("as_published", [False, True])
def test_tree_recovers_five_class_slice(as_published):
    image, truth = phantom.create_five_class_slice(sigma=10)
    result = segment(image, mask="none", classes=5, as_published=as_published)
    assert np.mean(result.labels == truth) > 0.97
    np.testing.assert_allclose(result.means[:, 0], PAPER_MEANS, atol=2.2)
    assert result.volumes_ml is None
    assert [len(stage.means) for stage in result.stages] == [1, 2, 3, 4, 5]
    for count, stage in enumerate(result.stages[1:], 2):
        assert set(stage.parents) == set(range(count - 1))
        assert stage.labels().max() == count


@pytest.mark.parametrize("as_published", [False, True])
def test_dem_halves_plain_em_error_on_noisy_image(as_published):
    options = {"mask": MASK, "method": "dem", "as_published": as_published}
    dem, plain_em = (segment(simulate_scan(noise=15), smoothing=s, **options) for s in ("auto", 0))
    assert compute_error_rate(dem.labels) < 0.5 * compute_error_rate(plain_em.labels)


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("name", ["camera", "astronaut"])
def test_dem_on_a_photograph(name, as_published):
    channels = list(np.atleast_3d(getattr(skimage.data, name)()[::3, ::3]).transpose(2, 0, 1))
    options = {"classes": 4, "bias": False, "method": "dem", "as_published": as_published}
    dem, plain_em = (segment(other=channels, smoothing=s, **options) for s in ("auto", 0))
    assert dem.mask.all()
    assert dem.voxel_counts.min() > 0.01 * dem.labels.size
    assert np.corrcoef(dem.mean_image().ravel(), channels[0].ravel())[0, 1] > 0.75
    assert np.count_nonzero(np.diff(dem.labels)) < np.count_nonzero(np.diff(plain_em.labels))


def test_twelve_classes_and_six_channels():
    rng = np.random.default_rng(0)
    truth, means = np.indices((72, 40, 8))[0] // 6, rng.uniform(20, 200, (12, 6))
    means = means[np.argsort(means[:, 0])]
    channels = means.T[:, truth] + rng.normal(0, 6, (6, *truth.shape))
    result = segment(other=list(channels), mask="none", classes=12, bias=False)
    assert np.mean(result.labels == truth + 1) > 0.999


def test_constrained_mean_is_reported_without_its_constraint():
    image, _ = phantom.create_five_class_slice(sigma=25)
    assert segment(image, mask="none", classes=5).means[1, 0] == pytest.approx(80, abs=6)


def test_t2_csf_volume_is_unbiased_at_mask_boundary(head):
    true_ml = head.fractions.sum(axis=(0, 1, 2)) * 0.008
    assert segment_without_atlas(head, "t2").volumes_ml[0] == pytest.approx(true_ml[0], rel=0.03)


def test_stages_match_label_order_for_t2_given_as_t1():
    result = segment(t1=simulate_scan("t2"))
    np.testing.assert_allclose(result.stages[-1].means, result.means, atol=2)
    assert compute_error_rate(result.stages[-1].labels()) < 0.01


def test_thick_slice_t2_does_not_increase_t1_error(head):
    slabs = ndimage.uniform_filter1d(head.images["t2"], 3, axis=2)[:, :, 1::3]
    thick_affine = head.affine @ np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 3, 1], [0, 0, 0, 1]])
    t1 = to_nifti(head.images["t1"], head.affine)
    t1_only, both = (
        segment(t1, t2, mask=head.mask, anatomy=False)
        for t2 in (None, to_nifti(slabs, thick_affine))
    )
    baseline = compute_error_rate(t1_only.labels, head.labels)
    assert compute_error_rate(both.labels, head.labels) <= 1.02 * baseline


def test_whole_head_with_motion_between_channels(head):
    shifted_affine = head.affine + 6 * np.eye(4, k=3)
    result = segment(
        to_nifti(head.images["t1"], head.affine), to_nifti(head.images["t2"], shifted_affine)
    )
    assert result.mask_kind == "head"
    assert result.quality["motion_mm"] == pytest.approx(6, abs=0.5)
    assert min(compute_dice(result.labels == k, head.labels == k) for k in (2, 3)) > 0.9


@pytest.mark.parametrize(
    "option",
    [{"classes": 1}, {"classes": 13}, {"classes": 2.5}, {"method": "fast"}, {"init": "x"},
     {"smoothing": -1}, {"smoothing": "lots"}, {"seed": -1}, {"spacing": (1, 2)}, {"spacing": 0}],
)  # fmt: skip
def test_invalid_option_error_names_the_parameter(option):
    with pytest.raises(InputError, match=next(iter(option))):
        segment(simulate_scan(), **option)


@pytest.mark.parametrize(
    ("case", "contrasts", "disabled"),
    [
        ("brainweb-1mm", ["t1"], {"bias": False}),
        ("brainweb-1mm", ["t2"], {"smoothing": 0}),
        ("brainweb-1mm", ["t1", "t2", "pd"], {"bias": False}),
        ("brainweb-2mm", ["t1"], {"smoothing": 0}),
    ],
)
def test_bias_correction_and_smoothing_reduce_brainweb_error(data, case, contrasts, disabled):
    files = {name: data / case / f"{name}.nii.gz" for name in contrasts}
    inputs = finish(prepare_inputs(files, data / case / "mask.nii.gz"))
    truth = nib.load(data / case / "labels.nii.gz").get_fdata()
    full, ablated = (
        finish(fit_inputs(inputs, Settings(anatomy=False, **options))) for options in ({}, disabled)
    )
    baseline = compute_error_rate(ablated.labels, truth)
    # The absolute bound catches a defect that the two fits have in common.
    max_error = 0.09 if case == "brainweb-2mm" else 0.065
    assert compute_error_rate(full.labels, truth) < min(0.9 * baseline, max_error)


def test_brainweb_with_automatic_mask(data):
    result = segment(data / "brainweb-1mm/t1.nii.gz", anatomy=False)
    truth = nib.load(data / "brainweb-1mm/labels.nii.gz").get_fdata()
    assert min(compute_dice(result.labels == k, truth == k) for k in (2, 3)) >= 0.94


def test_real_scan_with_strong_bias(data):
    result = segment(data / "ixi/t1.nii.gz", mask=data / "ixi/mask.nii.gz")
    truth = nib.load(data / "ixi/labels.nii.gz").get_fdata()
    # Without bias correction it is about 0.65.
    assert compute_dice((result.labels == 3) & (truth > 0), truth == 3) > 0.85


@pytest.mark.parametrize(("case", "third_contrast"), [("sri24", "pd"), ("clinical-raw", "flair")])
def test_real_channels_agree_with_their_t1(data, case, third_contrast):
    files = {name: data / case / f"{name}.nii.gz" for name in ("t1", "t2", third_contrast)}
    three, one = segment(**files), segment(files["t1"])
    assert three.names == one.names == ("CSF", "GM", "WM")
    assert compute_error_rate(three.labels, one.labels) < 0.15


@pytest.mark.parametrize("sigma", [10, 15, 20, 25])
def test_paper_phantom_error_is_far_below_voxelwise_bayes_error(data, sigma):
    truth = np.asarray(nib.load(data / "paper-phantom.nii.gz").dataobj)
    noise = np.random.default_rng(0).normal(0, np.where(truth == 1, 3.5, sigma))
    image = np.take(PAPER_MEANS, truth - 1) + noise
    # The optimal classifier with no spatial term, from the true parameters.
    log_densities = stats.norm.logpdf(image[..., None], PAPER_MEANS, [3.5, *[sigma] * 4])
    bayes_labels = (log_densities + np.log(np.bincount(truth.ravel())[1:])).argmax(axis=-1) + 1
    labels = segment(image, mask="none", classes=5).labels
    assert compute_error_rate(labels, truth) < 0.4 * compute_error_rate(bayes_labels, truth)


def test_exact_mask_on_t2_is_not_rejected_as_skull(head):
    assert segment(t2=head.images["t2"], mask=head.mask, spacing=2).has_tissues


@pytest.mark.parametrize(("mm", "anatomy"), [(5, True), (5, False), (11, True), (12, True)])
def test_mask_containing_skull_gives_no_tissue_volumes(head, mm, anatomy):
    dilated_mask = ndimage.distance_transform_edt(~head.mask, 2) < mm
    result = segment(head.images["t1"], mask=dilated_mask, spacing=2, anatomy=anatomy)
    assert not result.has_tissues
    assert "unnamed" in [notice.code for notice in result.notices]


def test_partial_volume_components_do_not_absorb_real_cortex(data):
    directory = data / "real/experts/1000"
    truth = nib.load(directory / "labels.nii.gz").get_fdata()
    result = segment(directory / "t1.nii.gz", anatomy=False)
    assert compute_dice((result.labels == 3) & (truth > 0), truth == 3) > 0.9
