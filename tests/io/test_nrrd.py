"""NRRD geometry, for each space and each header spelling that the format allows."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from spheres import simulate_scan

from napari_tsem import InputError, compare, load, segment
from napari_tsem.io.read import read_scan

VOLUME = np.arange(6 * 7 * 8, dtype="<f4").reshape(6, 7, 8)
AFFINE = np.array([[0, -1.5, 0, 5], [2, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]])
GEOMETRY = "space directions: (0,2,0) (-1.5,0,0) (0,0,1)\nspace origin: (5,6,7)\n"
GEOMETRY_4D = (
    "space directions: (0,2,0,0) (-1.5,0,0,0) (0,0,1,0) (0,0,0,1)\nspace origin: (5,6,7,0)\n"
)
RAS_FIELDS = "space: RAS\n" + GEOMETRY


def write_nrrd(path, fields, volume=VOLUME, newline="\n"):
    sizes = " ".join(map(str, volume.shape))
    header = f"NRRD0004\ntype: float\ndimension: {volume.ndim}\nsizes: {sizes}\n"
    header += f"endian: little\nencoding: raw\n{fields}\n"
    path.write_bytes(header.replace("\n", newline).encode() + volume.astype("<f4").tobytes("F"))
    return path


@pytest.mark.parametrize("has_time_axis", [False, True])
@pytest.mark.parametrize(
    ("abbreviation", "space", "signs"),
    [
        ("RAS", "right-anterior-superior", [1, 1]),
        ("LAS", "left-anterior-superior", [-1, 1]),
        ("LPS", "left-posterior-superior", [-1, -1]),
    ],
)
def test_anatomical_space_converts_to_ras(tmp_path, abbreviation, space, signs, has_time_axis):
    names, geometry, volume = (abbreviation, space), GEOMETRY, VOLUME
    if has_time_axis:
        names = f"{abbreviation}T", f"{space}-time"
        geometry, volume = GEOMETRY_4D, VOLUME[..., None]
    for name in names:
        actual = read_scan(write_nrrd(tmp_path / "a.nrrd", f"space: {name}\n{geometry}", volume))
        np.testing.assert_array_equal(actual.data, VOLUME)
        np.testing.assert_allclose(actual.grid.affine, np.diag([*signs, 1, 1]) @ AFFINE)
        assert actual.grid.is_oriented


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize(
    "respell",
    [
        pytest.param(str.title, id="title-case"),
        pytest.param(str.upper, id="upper-case"),
        pytest.param(lambda text: text.replace(",", ", "), id="spaced-vectors"),
        pytest.param(lambda text: text.replace(": ", ":  \t"), id="padded-values"),
        pytest.param(lambda text: text.replace("space ", "space"), id="joined-names"),
        pytest.param(lambda text: text + "DICOM:0008:=a\nDICOM:0010:=b\n", id="colon-in-key"),
        pytest.param(lambda text: text + '# space units: "m" "m" "m" ±\n', id="comment"),
        pytest.param(lambda text: text + "spacings:=unknown\n", id="field-name-as-key"),
    ],
)
def test_header_spelling_preserves_geometry(tmp_path, respell, newline):
    fields = respell(RAS_FIELDS + 'space units: "cm" "cm" "cm"\n')
    actual = read_scan(write_nrrd(tmp_path / "a.nrrd", fields, newline=newline))
    np.testing.assert_array_equal(actual.data, VOLUME)
    np.testing.assert_allclose(actual.grid.affine[:3], 10 * AFFINE[:3])
    assert actual.grid.is_oriented


@pytest.mark.parametrize(
    ("fields", "expected_ml"),
    [
        ("Spacings: 1 1 1\n", 0.001),
        ('Spacings: 1 2 3\nUnits: "cm" "cm" "cm"\n', 6),
        ("spacings: nan nan nan\n", None),
        ("space: RAS\n", None),
    ],
)
def test_missing_space_directions_give_no_orientation(tmp_path, fields, expected_ml):
    grid = read_scan(write_nrrd(tmp_path / "a.nrrd", fields)).grid
    assert grid.voxel_ml == pytest.approx(expected_ml)
    assert not grid.is_oriented


def test_misspelled_field_is_rejected(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", RAS_FIELDS.replace("directions", "direction"))
    with pytest.raises(InputError, match="space direction"):
        read_scan(path)


@pytest.mark.parametrize(
    "space", ["space: scanner-xyz", "space: 3D-left-handed", "space dimension: 3"]
)
def test_non_anatomical_space_outputs_have_no_orientation(tmp_path, space):
    path = write_nrrd(tmp_path / "a.nrrd", f"{space}\n{GEOMETRY}", simulate_scan())
    result = segment(path, anatomy=False)
    result.save(tmp_path / "out", slicer=True)
    for output in (tmp_path / "out").glob("*.nii.gz"):
        header = nib.load(output).header
        assert (header["qform_code"], header["sform_code"]) == (0, 0)
        assert header.get_zooms() == (2, 1.5, 1)
    segmentation_path = tmp_path / "out/a.seg.nrrd"
    assert not read_scan(segmentation_path).grid.is_oriented
    assert sitk.ReadImage(path).IsSameImageGeometryAs(sitk.ReadImage(segmentation_path))

    reopened = load(tmp_path / "out")
    assert not reopened.grid.is_oriented
    np.testing.assert_array_equal(reopened.labels, result.labels)
    np.testing.assert_allclose(reopened.grid.affine, result.grid.affine)
    labels_path = (tmp_path / "out/a_dseg.nii.gz").rename(tmp_path / "labels.nii.gz")
    assert compare(result, labels_path).dice == {1: 1, 2: 1, 3: 1}
