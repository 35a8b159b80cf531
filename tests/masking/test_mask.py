import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine
from phantom import create_five_class_slice, create_head
from scipy import ndimage

from napari_tsem.errors import InputError
from napari_tsem.image import morphology
from napari_tsem.masking.detection import contains_skull, find_mask


@pytest.fixture(scope="module")
def phantom():
    return create_head(voxel_mm=3, bias=50, ventricles=3)


def compute_dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def create_spheres(levels=(30, 80, 120), noise=5):
    radius = np.linalg.norm(np.indices((48, 48, 48)) - 23.5, axis=0)
    labels = np.digitize(radius, [22, 18, 12])
    image = np.random.default_rng(0).normal(np.array([0, *levels])[labels], noise)
    return (image * (labels > 0)).astype(np.float32), labels > 0


def load_volume(path):
    scan = nib.load(path)
    return scan.get_fdata(dtype=np.float32).reshape(scan.shape[:3]), scan.affine


@pytest.mark.parametrize("contrast", ["t1", "t2", "pd", "flair"])
def test_brain_is_extracted_for_each_contrast(phantom, contrast):
    mask, kind = find_mask(phantom.images[contrast], phantom.affine)
    assert kind == "head"
    # FLAIR shows no edge between CSF and bone, so its mask includes less of the CSF.
    assert compute_dice(mask, phantom.mask) > (0.94 if contrast == "flair" else 0.96)
    assert mask[phantom.labels > 1].mean() > 0.99


def test_mask_is_invariant_to_storage_order_and_scale(phantom):
    image = phantom.images["t2"]
    order = np.array([[2, -1], [0, 1], [1, -1]])
    stored = nib.Nifti1Image(image * 1024, phantom.affine).as_reoriented(order)
    mask, _ = find_mask(np.asarray(stored.dataobj), stored.affine)
    expected, _ = find_mask(image, phantom.affine)
    np.testing.assert_array_equal(mask, nib.apply_orientation(expected, order))


def test_head_is_detected_with_zero_background_outliers_and_no_affine(phantom):
    image = np.where(phantom.images["t1"] > 16, phantom.images["t1"], 0)
    image[30, 30, 30:33] = np.nan, np.inf, 1e9
    mask, kind = find_mask(image, None)
    assert kind == "head"
    assert compute_dice(mask, phantom.mask) > 0.95


def compute_world_coordinates(phantom):
    return apply_affine(phantom.affine, np.moveaxis(np.indices(phantom.mask.shape), 0, -1))


def create_ball(phantom, centre, radius):
    offsets = compute_world_coordinates(phantom) - centre
    return (np.linalg.norm(offsets, axis=-1) < radius) & phantom.mask


@pytest.mark.parametrize(
    ("contrast", "margin_mm"), [("t1", 3), ("t1", 6), ("t1", 9), ("t2", 6), ("flair", 6)]
)
def test_brain_is_extracted_from_loose_strip(phantom, contrast, margin_mm):
    loose_mask = morphology.dilate_mask(phantom.mask, margin_mm / 3)
    mask, kind = find_mask(phantom.images[contrast] * loose_mask, phantom.affine)
    assert kind == "loose"
    assert compute_dice(mask, phantom.mask) > 0.96
    assert mask[phantom.labels > 1].mean() > 0.985


def test_mask_of_loosely_stripped_t2_includes_stroke(phantom):
    stroke = create_ball(phantom, (40, 0, 25), 32)
    image = np.where(stroke, 190, phantom.images["t2"]) * morphology.dilate_mask(phantom.mask, 2)
    mask, kind = find_mask(image, phantom.affine)
    assert kind == "loose"
    assert mask[stroke].mean() > 0.97
    assert compute_dice(mask, phantom.mask) > 0.97


@pytest.mark.parametrize("contrast", ["t1", "flair"])
def test_mask_includes_large_superficial_cavity(phantom, contrast):
    cavity = create_ball(phantom, (34, 10, 30), 29)
    mask, _ = find_mask(np.where(cavity, 25, phantom.images[contrast]), phantom.affine)
    assert mask[cavity].mean() > 0.95


def test_central_brightening_is_not_classified_as_bright_csf(data):
    image, affine = load_volume(data / "real/heads/IXI161/t1.nii.gz")
    truth = load_volume(data / "real/heads/IXI161/labels.nii.gz")[0] > 0
    radius = 2 * np.linalg.norm(np.indices(image.shape).T - np.argwhere(truth).mean(axis=0), axis=3)
    mask, _ = find_mask(image * (1 + 1.3 * np.exp(-((radius.T / 50) ** 2))), affine)
    assert compute_dice(mask, truth) > 0.96


def test_mask_includes_cerebellum_despite_inferior_signal_loss(data):
    image, affine = load_volume(data / "brainweb-1mm/t2.nii.gz")
    mask, _ = find_mask(image * np.interp(np.arange(180), [20, 85], [0.4, 1]), affine)
    assert mask[load_volume(data / "brainweb-1mm/labels.nii.gz")[0] > 1].mean() > 0.98


@pytest.mark.parametrize("padding", [0, 20])
def test_brain_is_extracted_from_truncated_head(phantom, padding):
    crop = np.s_[..., :39]
    image = np.pad(phantom.images["t1"][crop], ((0, 0), (0, 0), (0, padding)))
    mask, kind = find_mask(image, phantom.affine)
    assert kind == "head"
    assert not mask[..., 39:].any()
    assert compute_dice(mask[crop], phantom.mask[crop]) > 0.97


def test_head_is_detected_with_mp2rage_background_noise(phantom):
    t1 = phantom.images["t1"]
    noise = np.random.default_rng(0).uniform(0, 160, t1.shape)
    air_and_bone = (phantom.images["pd"] < 30) & ~phantom.mask
    mask, kind = find_mask(np.where(air_and_bone, noise, t1.clip(0, 160)), phantom.affine)
    assert kind == "head"
    assert compute_dice(mask, phantom.mask) > 0.94


@pytest.mark.parametrize("offset", [0, 1024])
def test_ct_is_rejected(phantom, offset):
    skull, scalp = (morphology.dilate_mask(phantom.mask, voxels) for voxels in (2, 4))
    ct = np.select([phantom.mask, skull, scalp], [35, 1100, 20], -1000) + offset
    with pytest.raises(InputError, match="This is a CT"):
        find_mask(ct.astype(np.float32), phantom.affine)


@pytest.mark.parametrize("contrast", ["t1", "t2"])
@pytest.mark.parametrize(
    "interpolator", [sitk.sitkLinear, sitk.sitkBSpline, sitk.sitkLanczosWindowedSinc]
)
def test_mask_excludes_interpolation_halo(phantom, contrast, interpolator):
    def rotate_volume(values, interpolator):
        image = sitk.GetImageFromArray(values[5:-5, 6:-6, 3:-4].astype(np.float32))
        rotation = sitk.Euler3DTransform([size / 2 for size in image.GetSize()], 0.05, 0.05, 0.05)
        return sitk.GetArrayFromImage(sitk.Resample(image, rotation, interpolator))

    mask, kind = find_mask(
        rotate_volume(phantom.images[contrast] * phantom.mask, interpolator), phantom.affine
    )
    assert kind == "stripped"
    assert compute_dice(mask, rotate_volume(phantom.mask, sitk.sitkLinear) > 0.5) > 0.985


def test_mask_volume_is_stable_across_position_and_defacing(data):
    volumes = []
    for position in ("supine", "prone"):
        image, affine = load_volume(data / "field" / f"sagittal_{position}_t1.nii.gz")
        _, y, z = np.indices(image.shape, sparse=True)
        for defacing_mask in (True, y - z < 125):
            volumes.append(find_mask(image * defacing_mask, affine)[0].sum())
    assert np.ptp(volumes) < 0.04 * np.mean(volumes)


def test_wrong_voxel_size_is_rejected(phantom):
    with pytest.raises(InputError, match=r"voxel size.*Give a brain mask"):
        find_mask(phantom.images["t2"], np.diag([1.7, 1.7, 1.7, 1]))


def test_failed_extraction_is_not_reported_as_skull(phantom):
    loose_mask = morphology.dilate_mask(phantom.mask, 3)
    assert contains_skull(phantom.images["t1"], loose_mask, phantom.affine)
    # At this voxel size the brain exceeds MAX_BRAIN_ML, so the extraction fails.
    assert not contains_skull(phantom.images["t1"], loose_mask, np.diag([4, 4, 4, 1]))


def test_thin_slab_of_head_is_rejected(phantom):
    with pytest.raises(InputError, match="mm of the head"):
        find_mask(phantom.images["t1"][:, :, 30:40], phantom.affine)


@pytest.mark.parametrize("levels", [(30, 80, 120), (200, 100, 70)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda image, inside: image,
        lambda image, inside: image - 60,
        lambda image, inside: image + 1000 * inside,
        lambda image, inside: (image - image.mean()) / image.std(),
        lambda image, inside: np.where(inside, image - image[inside].mean(), 0),
        lambda image, inside: np.where(inside, image, np.nan),
    ],
    ids=["zero", "offset", "offset inside", "z-scored", "centred inside", "nan"],
)
def test_stripped_mask_is_invariant_to_intensity_transform(levels, transform):
    image, inside = create_spheres(levels)
    mask, kind = find_mask(transform(image, inside), np.diag([3, 3, 3, 1]))
    assert kind == "stripped"
    np.testing.assert_array_equal(mask, inside)


@pytest.mark.parametrize(
    "region", [np.s_[:], np.s_[:, :, 33:34], np.s_[:, 30:31], np.s_[..., 30:34]]
)
@pytest.mark.parametrize("contrast", ["t1", "t2"])
def test_stripped_slices_and_slabs(phantom, region, contrast):
    mask, kind = find_mask((phantom.images[contrast] * phantom.mask)[region], phantom.affine)
    assert kind == "stripped"
    assert compute_dice(mask, phantom.mask[region]) > 0.999


def test_stripped_mask_is_invariant_to_padding_and_outliers():
    image, inside = create_spheres(noise=0)
    image[24, 24, 24], image[20, 20, 20:22] = np.inf, 0
    mask, _ = find_mask(np.pad(image, (3, 150)), np.eye(4))
    np.testing.assert_array_equal(mask, np.pad(inside, (3, 150)))


def generate_non_head_images():
    rng = np.random.default_rng(0)
    yield rng.normal(size=(60, 60, 60))
    yield np.kron(rng.integers(1, 5, (4, 4, 4)), np.ones((15, 15, 15)))
    yield ndimage.gaussian_filter(rng.normal(size=(60, 60, 60)), 4)
    yield create_spheres()[0] + rng.normal(0, 5, (48, 48, 48))
    yield create_five_class_slice()[0][..., None]
    yield rng.normal(size=(4, 3, 2))
    yield np.zeros((20, 20, 20))
    yield np.full((20, 20, 20), np.nan)


@pytest.mark.parametrize("image", list(generate_non_head_images()))
def test_non_head_image_gets_whole_mask(image):
    mask, kind = find_mask(image.astype(np.float32), np.diag([3, 3, 3, 1]))
    assert kind == "whole"
    assert mask.shape == image.shape
    assert mask.all()


@pytest.mark.parametrize(
    ("scan", "truth", "min_dice"),
    [
        ("brainweb-1mm/t1", "brainweb-1mm/mask", 0.95),
        ("real/heads/IXI033/t1", "real/heads/IXI033/labels", 0.95),
        ("heads/robex_atlas", "heads/robex_atlas_mask", 0.94),
    ],
)
def test_reference_masks(data, scan, truth, min_dice):
    mask, kind = find_mask(*load_volume(data / f"{scan}.nii.gz"))
    assert kind == "head"
    assert compute_dice(mask, load_volume(data / f"{truth}.nii.gz")[0] > 0) >= min_dice


@pytest.mark.parametrize("scan", ["sri24/t1", "clinical-coregistered/t1"])
def test_real_stripped_scans(data, scan):
    image, affine = load_volume(data / f"{scan}.nii.gz")
    mask, kind = find_mask(image, affine)
    assert kind == "stripped"
    assert compute_dice(mask, image != 0) > 0.999


@pytest.mark.parametrize("radius", [1, 2.3, 4, 12])
def test_dilation_matches_the_distance_transform(radius):
    mask = np.random.default_rng(0).random((30, 9, 40)) < 0.001
    expected = ndimage.distance_transform_edt(~mask) <= radius
    np.testing.assert_array_equal(morphology.dilate_mask(mask, radius), expected)


def test_downsampling_averages_blocks():
    volume = np.random.default_rng(0).random((6, 9, 4))
    expected = volume.reshape(3, 2, 3, 3, 4).mean(axis=(1, 3))
    np.testing.assert_allclose(morphology.resize_volume(volume, (3, 3, 4)), expected, rtol=1e-5)
