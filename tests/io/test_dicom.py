"""Classic and enhanced series give the same voxels and affine, or the same error."""

import io
import shutil
from itertools import count
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

from napari_tsem import InputError
from napari_tsem.cohort.case import Case, list_source_files
from napari_tsem.core.progress import finish
from napari_tsem.io.read import read_scan
from napari_tsem.pipeline import prepare_inputs

VOLUME = 4 * np.arange(6 * 7 * 8, dtype=np.int16).reshape(6, 7, 8)
ROTATION = Rotation.from_euler("xz", [12, -20], degrees=True).as_matrix()
AFFINE = nib.affines.from_matvec(ROTATION * [0.9, 1.1, 3], [10, -20, 30])
LPS_AFFINE = np.diag([-1, -1, 1, 1]) @ AFFINE
SHUFFLED_ORDER = [5 * k % 8 for k in range(8)]


def generate_frames(
    order=SHUFFLED_ORDER, volume=VOLUME, echo_ms=10, image_type="M", rescaled=False
):
    """Yield each frame's stored pixels, and its attributes keyed by functional group."""
    directions = [f"{v:.7f}" for v in (LPS_AFFINE[:3, :2] / [0.9, 1.1]).T.flat]
    for k in order:
        slope, intercept = (2 ** (k % 3), -8 * k) if rescaled else (1, 0)
        position = [f"{v:.5f}" for v in (LPS_AFFINE @ [0, 0, k, 1])[:3]]
        rescale = {"RescaleSlope": slope, "RescaleIntercept": intercept}
        yield (
            ((volume[:, :, k] - intercept) // slope).T.astype(np.int16, order="C"),
            {
                "PlanePositionSequence": {"ImagePositionPatient": position},
                "PlaneOrientationSequence": {"ImageOrientationPatient": directions},
                "PixelMeasuresSequence": {"PixelSpacing": [1.1, 0.9]},
                "PixelValueTransformationSequence": rescale,
                "MREchoSequence": {"EffectiveEchoTime": echo_ms},
                "MRImageFrameTypeSequence": {"FrameType": ["ORIGINAL", "PRIMARY", image_type]},
            },
        )


def create_dataset(attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save_dataset(directory, file, pixels, series_number, compressed):
    directory.mkdir(exist_ok=True)
    file.SeriesInstanceUID, file.Modality, file.PatientName = (
        f"1.2.{series_number}",
        "MR",
        "Doe^Jane",
    )
    file.SeriesNumber, file.SeriesDescription = series_number, f"contrast {series_number}"
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    if compressed:
        file.compress(uid.RLELossless)
    name = next(path for n in count() if not (path := directory / f"{series_number}-{n}").exists())
    file.save_as(name, enforce_file_format=True)


def write_classic(directory, slices, series_number=1, compressed=False):
    names = {"EffectiveEchoTime": "EchoTime", "FrameType": "ImageType"}
    for pixels, groups in slices:
        attributes = {names.get(k, k): v for group in groups.values() for k, v in group.items()}
        file = create_dataset(attributes | {"SOPClassUID": uid.MRImageStorage})
        save_dataset(directory, file, pixels, series_number, compressed)


def write_enhanced(directory, slices, series_number=1, compressed=False):
    pixels, groups = zip(*slices, strict=True)
    shared_keys = [
        key
        for key in groups[0]
        if all(frame_groups[key] == groups[0][key] for frame_groups in groups)
    ]
    file = create_dataset({"SOPClassUID": uid.EnhancedMRImageStorage})
    file.SharedFunctionalGroupsSequence = [
        create_dataset({k: [create_dataset(groups[0][k])] for k in shared_keys})
    ]
    file.PerFrameFunctionalGroupsSequence = [
        create_dataset(
            {k: [create_dataset(v)] for k, v in frame_groups.items() if k not in shared_keys}
        )
        for frame_groups in groups
    ]
    save_dataset(directory, file, np.array(pixels), series_number, compressed)


@pytest.fixture(params=[write_classic, write_enhanced])
def write_series(request):
    return request.param


def assert_scan_equal(actual, volume=VOLUME):
    np.testing.assert_array_equal(actual.data, volume)
    np.testing.assert_allclose(actual.grid.affine, AFFINE, atol=1e-3)


@pytest.mark.parametrize("compressed", [False, True])
def test_frames_are_sorted_and_rescaled_individually(write_series, tmp_path, compressed):
    write_series(
        tmp_path / "Jane Doe",
        generate_frames(SHUFFLED_ORDER[::-1], rescaled=True),
        compressed=compressed,
    )
    actual = read_scan(tmp_path / "Jane Doe")
    assert_scan_equal(actual)
    assert actual.name == "dicom" and actual.grid.is_oriented


def encode_jpeg_2000(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame.astype(np.uint16)).save(buffer, "jpeg2000", no_jp2=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "attributes", [{"SpacingBetweenSlices": 0}, {"PhotometricInterpretation": "MONOCHROME1"}]
)
def test_jpeg_series_decodes_to_stored_values(write_series, tmp_path, attributes):
    write_series(tmp_path, generate_frames(SHUFFLED_ORDER[::-1], rescaled=True))
    for path in tmp_path.iterdir():
        file = pydicom.dcmread(path)
        stack = file.pixel_array.reshape(-1, file.Rows, file.Columns)
        file.update(attributes | {"PixelRepresentation": 0})
        file.add_new("PixelData", "OB", encapsulate([encode_jpeg_2000(frame) for frame in stack]))
        file.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
        file.save_as(path)
    assert_scan_equal(read_scan(tmp_path))


def copy_pydicom_sample(name, directory):
    """Copy one of pydicom's scanner files into its own subdirectory of `directory`."""
    (directory / name).mkdir()
    return Path(shutil.copy(get_testdata_file(name, download=False), directory / name))


@pytest.mark.parametrize("codec", ["RLE", "jpeg_ls_lossless", "jp2klossless", "bigendian"])
def test_transfer_syntax_does_not_change_values(tmp_path, codec):
    expected = read_scan(copy_pydicom_sample("MR_small.dcm", tmp_path))
    actual = read_scan(copy_pydicom_sample(f"MR_small_{codec}.dcm", tmp_path))
    np.testing.assert_array_equal(actual.data, expected.data)


def test_damaged_header_and_palette_image_are_rejected(tmp_path):
    path = copy_pydicom_sample("MR_small.dcm", tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\x28\0\x10\0US", b"\x28\0\x10\0UL"))
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)
    with pytest.raises(InputError, match="in colour"):
        read_scan(copy_pydicom_sample("examples_palette.dcm", tmp_path))


def test_non_anatomical_and_duplicate_frames_are_dropped(write_series, tmp_path):
    non_anatomical = [
        *generate_frames(volume=VOLUME + 4, image_type="P"),
        *generate_frames([2], VOLUME + 8, 3, "LOCALIZER"),
    ]
    write_series(tmp_path, [*non_anatomical, *generate_frames()])
    write_series(tmp_path, generate_frames(image_type="LOCALIZER"), series_number=2)
    for file in list(tmp_path.iterdir())[::2]:
        shutil.copy(file, f"{file} (copy)")
    (tmp_path / ".DS_Store").write_bytes(bytes(200))
    assert_scan_equal(read_scan(tmp_path))


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ([*generate_frames([0, 1, 2, 4, 5, 6, 7])], "not evenly spaced"),
        ([*generate_frames(), *generate_frames(volume=VOLUME + 4)], "several volumes"),
        (
            [*generate_frames(echo_ms=2.5), *generate_frames(echo_ms=5)],
            r"echoes \(2.5, 5 ms\) that are not a PD and a T2",
        ),
        ([*generate_frames(image_type="P")], "other than a localiser or phase"),
        ([*generate_frames(image_type="MOSAIC")], "not a scan that can be read"),
    ],
)
def test_series_that_is_not_one_complete_volume_is_rejected(
    write_series, tmp_path, slices, message
):
    write_series(tmp_path, slices)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


@pytest.mark.parametrize("channels", [["t2"], ["pd"], ["t2", "pd"]])
def test_dual_echo_series_gives_two_channels(write_series, tmp_path, channels):
    write_series(
        tmp_path, [*generate_frames(volume=VOLUME + 4, echo_ms=90), *generate_frames(echo_ms=12)]
    )
    inputs = finish(prepare_inputs(dict.fromkeys(channels, tmp_path), mask="none"))
    assert list(inputs.channels) == ["t2", "pd"]
    np.testing.assert_array_equal(inputs.channels["t2"], VOLUME + 4)
    np.testing.assert_array_equal(inputs.channels["pd"], VOLUME)
    with pytest.raises(InputError, match=r"given as T1 .* a PD and a T2"):
        finish(prepare_inputs({"t1": tmp_path}))


def test_error_lists_multiple_series(write_series, tmp_path):
    write_series(tmp_path, generate_frames(), 1)
    write_series(tmp_path, generate_frames(volume=2 * VOLUME), 2)
    with pytest.raises(InputError, match=r"(?s)several series.*contrast \d.*contrast \d"):
        read_scan(tmp_path)
    assert_scan_equal(read_scan(tmp_path / "2-0"), 2 * VOLUME)


@pytest.mark.parametrize("kept_fraction", [0.5, 0.95])
def test_truncated_file_is_rejected(write_series, tmp_path, kept_fraction):
    write_series(tmp_path, generate_frames(SHUFFLED_ORDER[::-1]))
    content = (tmp_path / "1-0").read_bytes()
    (tmp_path / "1-0").write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=r"truncated|Export the one volume again"):
        read_scan(tmp_path)


def test_files_without_preamble_are_read(write_series, tmp_path):
    write_series(tmp_path, generate_frames(SHUFFLED_ORDER[::-1], rescaled=True))
    for path in tmp_path.iterdir():
        Dataset(dict(pydicom.dcmread(path))).save_as(path, implicit_vr=True)
    assert b"DICM" not in path.read_bytes()
    assert_scan_equal(read_scan(tmp_path))


def write_header_only(path, sop_class, **attributes):
    header = create_dataset({"SOPClassUID": sop_class, "SOPInstanceUID": uid.generate_uid()})
    header.update({"SeriesInstanceUID": "1.2.1", "Rows": 7, "Columns": 6} | attributes)
    header.save_as(path, implicit_vr=True, enforce_file_format=True)


def update_file(path, attributes):
    header = pydicom.dcmread(path)
    header.update(attributes)
    header.save_as(path)


PHILIPS_PRIVATE_SERIES_DATA = "1.3.46.670589.11.0.0.12.2"


@pytest.mark.parametrize("series_uid", ["1.2.1", "1.2.2"])
@pytest.mark.parametrize(
    "sop_class", [uid.RawDataStorage, uid.MRSpectroscopyStorage, PHILIPS_PRIVATE_SERIES_DATA]
)
def test_non_image_sop_class_is_ignored(write_series, tmp_path, sop_class, series_uid):
    write_series(tmp_path, generate_frames(echo_ms=23.1))
    write_header_only(tmp_path / "XX_0001", sop_class, SeriesInstanceUID=series_uid)
    assert_scan_equal(read_scan(tmp_path))


@pytest.mark.parametrize("sop_class", [uid.SecondaryCaptureImageStorage, "1.2.3.4", ""])
def test_image_with_unusual_sop_class_is_read(tmp_path, sop_class):
    write_classic(tmp_path, generate_frames())
    for path in tmp_path.iterdir():
        header = pydicom.dcmread(path)
        header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = sop_class
        header.save_as(path)
    assert_scan_equal(read_scan(tmp_path))


def test_secondary_capture_in_mr_series_is_ignored(write_series, tmp_path):
    write_series(tmp_path, generate_frames())
    screenshot = create_dataset({"SOPClassUID": uid.SecondaryCaptureImageStorage})
    save_dataset(tmp_path, screenshot, np.ones((9, 9), np.int16), 1, compressed=False)
    assert_scan_equal(read_scan(tmp_path))


def create_projection_frames(rotation_degrees=None, **options):
    """Philips projection frames. With `rotation_degrees`, one frame for each angle."""
    slices = list(generate_frames(**options))
    for _, groups in slices:
        frame_type = ["ORIGINAL", "PRIMARY", "PROJECTION IMAGE", "M", "FFE"]
        groups["MRImageFrameTypeSequence"]["FrameType"] = frame_type
    if rotation_degrees is None:
        return slices
    for (_, groups), angle in zip(slices, np.radians(rotation_degrees), strict=False):
        orientation = [f"{np.cos(angle):.6f}", f"{np.sin(angle):.6f}", 0, 0, 0, -1]
        groups["PlaneOrientationSequence"]["ImageOrientationPatient"] = orientation
    return slices[: len(rotation_degrees)]


@pytest.mark.parametrize("reference_angles", [[], [90]])
def test_philips_reformat_is_read(write_series, tmp_path, reference_angles):
    write_series(
        tmp_path, [*create_projection_frames(reference_angles), *create_projection_frames()]
    )
    assert_scan_equal(read_scan(tmp_path))


def test_reformat_with_missing_slice_is_rejected(write_series, tmp_path):
    write_series(tmp_path, create_projection_frames(order=[0, 1, 2, 4, 5]))
    with pytest.raises(InputError, match="not evenly spaced"):
        read_scan(tmp_path)


@pytest.mark.parametrize("angles", [[0], [0, 15, 30, 45], [0, 0, 0, 90, 90, 90]])
def test_projections_that_are_not_a_stack_are_rejected(write_series, tmp_path, angles):
    write_series(tmp_path, create_projection_frames(angles))
    with pytest.raises(InputError, match="not a scan"):
        read_scan(tmp_path)


@pytest.mark.parametrize("series_number", [1, 2])
def test_acquired_frames_take_precedence_over_reformat(write_series, tmp_path, series_number):
    write_series(tmp_path, generate_frames())
    write_series(tmp_path, create_projection_frames(volume=2 * VOLUME), series_number)
    assert_scan_equal(read_scan(tmp_path))
    if series_number == 2:
        assert_scan_equal(read_scan(tmp_path / "2-0"), 2 * VOLUME)


INVALID_ATTRIBUTES = [
    {"Rows": 0},
    {"Columns": None},
    {"ImageOrientationPatient": [1, 0, 0]},
    {"ImagePositionPatient": [1, 2]},
    {"PixelSpacing": [1, 1, 1]},
]


@pytest.mark.parametrize("attributes", INVALID_ATTRIBUTES, ids=str)
def test_invalid_file_does_not_block_other_series(write_series, tmp_path, attributes):
    write_series(tmp_path, generate_frames())
    write_classic(tmp_path, generate_frames([0]), series_number=2)
    update_file(tmp_path / "2-0", attributes)
    assert_scan_equal(read_scan(tmp_path))
    assert_scan_equal(read_scan(tmp_path / "1-0"))
    with pytest.raises(InputError, match=f"file 2-0 .*{next(iter(attributes))}"):
        read_scan(tmp_path / "2-0")


def test_unparsable_file_does_not_block_other_series(write_series, tmp_path):
    write_series(tmp_path, generate_frames())
    (tmp_path / "broken").write_bytes(bytes(128) + b"DICM\2\0\0\0UL\3\0abc")
    assert_scan_equal(read_scan(tmp_path))
    with pytest.raises(InputError, match="file broken is damaged"):
        read_scan(tmp_path / "broken")


@pytest.mark.parametrize("attributes", [*INVALID_ATTRIBUTES, {"PixelData": b"\0\0"}], ids=str)
def test_error_names_invalid_file_of_selected_series(tmp_path, attributes):
    write_classic(tmp_path, generate_frames(range(8)))
    update_file(tmp_path / "1-7", attributes)  # The last slice: omitting it would leave no gap.
    for source in (tmp_path, tmp_path / "1-0"):
        with pytest.raises(InputError, match="file 1-7 is damaged"):
            read_scan(source)


def test_permission_error_names_unreadable_file(tmp_path, monkeypatch):
    def mock_is_dicom(path):
        if path.name == "1-7":
            raise PermissionError(13, "Permission denied", str(path))
        return True

    write_classic(tmp_path, generate_frames())
    monkeypatch.setattr("napari_tsem.io.dicom.is_dicom", mock_is_dicom)  # chmod cannot stop root.
    with pytest.raises(InputError, match="1-7: permission denied"):
        read_scan(tmp_path / "1-0")


@pytest.mark.parametrize("has_preamble", [True, False])
@pytest.mark.parametrize("suffix", [".img", ".IMG", ".nii"])
def test_dicom_content_overrides_suffix(write_series, tmp_path, suffix, has_preamble):
    write_series(tmp_path, generate_frames())
    paths = [path.rename(f"{path}{suffix}") for path in sorted(tmp_path.iterdir())]
    if not has_preamble:
        for path in paths:
            Dataset(dict(pydicom.dcmread(path))).save_as(path, implicit_vr=True)
    actual = read_scan(paths[0])
    assert_scan_equal(actual)
    assert actual.name == "dicom"
    assert sorted(list_source_files(paths[0])) == paths


def test_fingerprint_of_img_series_depends_on_excluded_echoes(tmp_path):
    write_enhanced(tmp_path, [*generate_frames(echo_ms=90), *generate_frames(echo_ms=12)])
    files = {"t2": (tmp_path / "1-0").rename(tmp_path / "1.img")}
    cases = Case("sub-01", files), Case("sub-01", files, excluded_contrasts=("pd",))
    assert len({case.compute_fingerprint(tmp_path, None) for case in cases}) == 2


def test_analyze_voxels_that_match_a_dicom_tag_are_not_dicom(tmp_path):
    volume = VOLUME.copy()
    volume[:2, 0, 0] = 8, 0  # The bytes of the tag (0008,0000).
    nib.AnalyzeImage(volume, np.eye(4)).to_filename(path := tmp_path / "a.img")
    np.testing.assert_array_equal(read_scan(path).data, volume)
    assert sorted(list_source_files(path)) == [tmp_path / "a.hdr", path]
