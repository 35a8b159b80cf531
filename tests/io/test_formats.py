"""Every format gives the same voxels and affine."""

import gzip
import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import slicerio
from scipy import ndimage
from scipy.spatial.transform import Rotation
from spheres import simulate_scan, to_nifti

from napari_tsem import InputError, load, segment, steering
from napari_tsem.io import nrrd, write
from napari_tsem.io.read import read_scan
from napari_tsem.result.painting import painted
from napari_tsem.result.record import FORMAT_VERSION

VOLUME = np.arange(6 * 7 * 8, dtype=np.int16).reshape(6, 7, 8)
ROTATION = Rotation.from_euler("xz", [12, -20], degrees=True).as_matrix()
AFFINE = nib.affines.from_matvec(ROTATION * [0.9, 1.1, 3], [10, -20, 30])


def assert_scan_equal(actual, volume=VOLUME):
    np.testing.assert_array_equal(actual.data, volume)
    np.testing.assert_allclose(actual.grid.affine, AFFINE, atol=1e-3)


@pytest.mark.parametrize(
    ("image_class", "name"),
    [
        (nib.Nifti1Image, "a.v2.NII.GZ"),
        (nib.Nifti2Image, "a.nii"),
        (nib.Nifti1Pair, "a.hdr"),
        (nib.Spm2AnalyzeImage, "a.img"),
        (nib.MGHImage, "a.mgz"),
    ],
)
def test_nibabel_formats_are_read(tmp_path, image_class, name):
    image_class(VOLUME, AFFINE).to_filename(tmp_path / name)
    assert_scan_equal(read_scan(tmp_path / name))


def test_nrrd_is_read(tmp_path):
    nib.save(to_nifti(VOLUME, AFFINE), tmp_path / "a.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / "a.nrrd")
    assert_scan_equal(read_scan(tmp_path / "a.nrrd"))


@pytest.mark.parametrize("name", ["a.txt", "a.nii", "a.nrrd", "a.mgz", "a.hdr"])
def test_non_image_file_raises_input_error(tmp_path, name):
    (tmp_path / name).write_text("not an image\n" * 99)
    with pytest.raises(InputError, match=name):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mgz"])
def test_corrupted_voxel_fails_checksum(tmp_path, name):
    nib.save(to_nifti(VOLUME, AFFINE), path := tmp_path / name)
    # FreeSurfer puts its history after the voxels, so reading them does not reach the checksum.
    damaged = bytearray(gzip.compress(gzip.decompress(path.read_bytes()) + bytes(10**6), 0))
    damaged[500] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


def test_public_format_files(data):
    for path in sorted((data / "formats").glob("*/*")):
        image = nib.load(path)
        if np.prod(image.shape[3:]) > 1:
            with pytest.raises(InputError, match="several volumes"):
                read_scan(path)
        else:
            actual = read_scan(path)
            np.testing.assert_allclose(actual.data, image.get_fdata().squeeze(), rtol=1e-6)
            np.testing.assert_allclose(actual.grid.affine, image.affine, atol=1e-5)
    nrrd_scan = read_scan(data / "formats/ixi012.nrrd")
    nifti_scan = read_scan(data / "ixi/t1.nii.gz")
    np.testing.assert_array_equal(nrrd_scan.data, nifti_scan.data)
    np.testing.assert_allclose(nrrd_scan.grid.affine, nifti_scan.grid.affine, atol=1e-3)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("in") / "sub-01_T1w.nii.gz"
    nib.save(to_nifti(simulate_scan(), AFFINE), path)
    return segment(path, anatomy=False)


def test_bids_names_and_lookup_table(result, tmp_path):
    names = {path.name.removeprefix("sub-01_") for path in result.save(tmp_path)}
    assert names == {path.name.removeprefix("sub-01_") for path in tmp_path.iterdir()}
    assert names == {
        *(
            "dseg.nii.gz",
            "dseg.tsv",
            "dseg.json",
            "volumes.tsv",
            "state.npz",
            "desc-brain_mask.nii.gz",
        ),
        *(f"label-{name}_probseg.nii.gz" for name in ("CSF", "GM", "WM")),
        *("desc-biasfield_T1w.nii.gz", "desc-biascorrected_T1w.nii.gz"),
    }
    rows = (tmp_path / "sub-01_dseg.tsv").read_text().splitlines()
    assert rows[:2] == ["index\tname\tabbreviation\tcolor\tmapping", "1\tCSF\tCSF\t#56b4e9\t3"]


@pytest.mark.parametrize("entry", ["", "sub-01_dseg.json", "sub-01_label-GM_probseg.nii.gz"])
def test_saved_result_round_trips(result, tmp_path, entry):
    result.save(tmp_path)
    reloaded = load(tmp_path / entry)
    np.testing.assert_array_equal(reloaded.labels, result.labels)
    np.testing.assert_allclose(reloaded.fractions, result.fractions, atol=1e-4)
    np.testing.assert_allclose(reloaded.probabilities, result.probabilities, atol=2e-5)
    np.testing.assert_allclose(reloaded.uncertainty(), result.uncertainty(), atol=2e-5)
    np.testing.assert_allclose(reloaded.bias_field(), result.bias_field(), rtol=1e-3)
    assert (reloaded.names, reloaded.colors, reloaded.settings) == (
        result.names,
        result.colors,
        result.settings,
    )
    np.testing.assert_allclose(reloaded.volumes_ml, result.volumes_ml, rtol=1e-5)
    np.testing.assert_array_equal(reloaded.covariances, result.covariances)


@pytest.mark.parametrize("orientation", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, -1], [1, 1]]])
def test_external_label_edit_equals_viewer_edit(result, tmp_path, orientation):
    result.save(tmp_path)
    assert load(tmp_path).edits == ()
    labels = np.where(ndimage.binary_dilation(result.labels == 2), np.uint8(2), result.labels)
    labels[:2, :2, :2] = 1  # Outside the mask.
    image = nib.Nifti1Image(labels, AFFINE).as_reoriented(orientation)
    nib.save(image, tmp_path / "sub-01_dseg.nii.gz")
    reloaded = load(tmp_path)
    np.testing.assert_array_equal(reloaded.fractions, painted(result, labels).fractions)
    assert reloaded.edits == ("painted in another program",)


def test_labels_with_changed_affine_are_rejected(result, tmp_path):
    result.save(tmp_path)
    shifted_affine = nib.affines.from_matvec(AFFINE[:3, :3], [0, 0, 0])
    nib.save(nib.Nifti1Image(result.labels, shifted_affine), tmp_path / "sub-01_dseg.nii.gz")
    with pytest.raises(InputError, match="with the affine that it had"):
        load(tmp_path)
    cropped = nib.Nifti1Image(result.labels, AFFINE).slicer[1:, 2:, :-1]
    nib.save(cropped, tmp_path / "sub-01_dseg.nii.gz")
    np.testing.assert_array_equal(load(tmp_path).labels, result.labels)


def test_interpolated_labels_are_rejected(result):
    with pytest.raises(InputError, match="whole numbers"):
        painted(result, ndimage.uniform_filter(result.labels.astype(np.float32)).clip(0, 3))


def test_result_loads_without_bias_files(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "sub-01_desc-biascorrected_T1w.nii.gz").unlink()
    load(tmp_path).save(tmp_path / "copy")
    assert load(tmp_path / "copy").corrected() is None


def test_loaded_result_rejects_overwritten_bias_files(result, tmp_path):
    result.save(tmp_path)
    opened = load(tmp_path)
    other = segment(to_nifti(simulate_scan(seed=1), AFFINE), anatomy=False)
    other.save(tmp_path, prefix="sub-01", overwrite=True)
    with pytest.raises(InputError, match="Open it again"):
        opened.corrected()


def test_prefix_hides_input_name_and_desc_entity_is_unique(result, tmp_path):
    private = replace(result, files={"t1": "Surname.nii"})
    assert "Surname" not in private.save(tmp_path, prefix="p01")[-1].read_text()
    assert load(tmp_path).save(tmp_path, overwrite=True)[-1].name == "p01_dseg.json"
    derived = replace(result, files={"t1": "sub-01_run-1_desc-preproc_T1w.nii.gz"})
    assert tmp_path / "sub-01_run-1_desc-brain_mask.nii.gz" in derived.save(tmp_path)


def test_excluded_voxels_strokes_and_tissues_round_trip(result, tmp_path):
    excluded, strokes = np.zeros((2, *result.labels.shape), np.uint8)
    excluded[20:24, 20:24, 20:24], strokes[10, 24, 20:24] = 1, 2
    with_exclusion = segment(to_nifti(simulate_scan(), AFFINE), exclude=excluded, anatomy=False)
    replace(steering.rename(with_exclusion, 1, "Grey"), strokes=strokes).save(tmp_path)
    reloaded = load(tmp_path)
    np.testing.assert_array_equal(reloaded.brain, result.mask)
    np.testing.assert_array_equal(reloaded.strokes, strokes)
    assert reloaded.excluded_ml == pytest.approx(64 * result.grid.voxel_ml)
    assert (
        reloaded.classes[1].tissue == "GM" and reloaded.fingerprints == with_exclusion.fingerprints
    )


def test_newer_format_is_rejected(result, tmp_path):
    record = result.save(tmp_path)[-1]
    version = FORMAT_VERSION + 1
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": version}))
    with pytest.raises(InputError, match="newer"):
        load(tmp_path)


def test_overwrite_is_required_and_removes_stale_files(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "sub-01_notes.txt").touch()
    (tmp_path / "sub-01_report.html").touch()
    other = segment(simulate_scan(), classes=2)
    with pytest.raises(InputError, match="--overwrite"):
        other.save(tmp_path, prefix="sub-01")
    assert load(tmp_path).names == result.names
    other.save(tmp_path, prefix="sub-01", overwrite=True)
    assert len(list(tmp_path.glob("*probseg*"))) == 2
    assert (tmp_path / "sub-01_notes.txt").exists()
    assert not (tmp_path / "sub-01_report.html").exists()


def test_full_disk_preserves_existing_files(tmp_path):
    def write_to_full_disk(path):
        path.write_text("partial")
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    with pytest.raises(InputError, match="No space"):
        write.write_files(
            tmp_path, {"a": lambda p: p.write_text("new"), "b": write_to_full_disk}, True
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_only_one_concurrent_writer_succeeds(tmp_path):
    def write_after_competitor(path):
        write.write_files(tmp_path, {"b": lambda p: p.write_text("first")}, False)
        path.write_text("second")

    with pytest.raises(InputError, match="b exists"):
        write.write_files(
            tmp_path, {"a": write_after_competitor, "b": lambda p: p.write_text("second")}, False
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "first"}


def test_staging_directory_has_default_permissions(tmp_path):
    (reference_directory := tmp_path / "ordinary").mkdir()
    write.write_files(tmp_path, {"a": lambda p: p.write_text(str(p.parent.stat().st_mode))}, False)
    assert int((tmp_path / "a").read_text()) == reference_directory.stat().st_mode


def test_fast_names_are_saved(result, tmp_path):
    result.save(tmp_path, fast_names=True, prefix="x")
    images = {"seg": result.labels, "pve_0": result.fraction(0), "pve_2": result.fraction(2)}
    images |= {"restore": result.corrected(), "bias": result.bias_field()}
    for name, expected in images.items():
        actual = nib.load(tmp_path / f"x_{name}.nii.gz").get_fdata()
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_segmentation_is_read_by_slicerio_and_read_scan(result, tmp_path):
    result.save(tmp_path, slicer=True)
    path = tmp_path / "sub-01.seg.nrrd"
    segmentation = slicerio.read_segmentation(str(path))
    assert [(s["labelValue"], s["name"]) for s in segmentation["segments"]] == [
        *enumerate(result.names, 1)
    ]
    np.testing.assert_allclose(
        segmentation["segments"][1]["color"], [0, 158 / 255, 115 / 255], atol=1e-5
    )
    np.testing.assert_array_equal(segmentation["voxels"], result.labels)
    np.testing.assert_allclose(
        np.diag([-1, -1, 1, 1]) @ segmentation["ijkToLPS"], AFFINE, atol=1e-4
    )
    assert_scan_equal(read_scan(path), result.labels)
    assert [*nrrd.read_segments(path).values()] == [*zip(result.names, result.colors, strict=True)]
