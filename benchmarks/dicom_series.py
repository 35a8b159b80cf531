"""A scan as the DICOM that a scanner would export, on real headers that come with nibabel."""

import copy
import gzip
from importlib.resources import files
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
from pydicom import uid

HEADERS = files("nibabel") / "nicom/tests/data"


def read_header(name: str) -> pydicom.Dataset:
    with (HEADERS / name).open("rb") as compressed, gzip.open(compressed) as file:
        return pydicom.dcmread(file)


def iter_slices(image):
    """Each slice's pixels, position, directions and pixel spacing, in DICOM's terms."""
    lps = np.diag([-1, -1, 1, 1]) @ image.affine
    sizes = nib.affines.voxel_sizes(lps)
    directions = [f"{value:.7f}" for value in (lps[:3, :2] / sizes[:2]).T.flat]
    spacing = [f"{size:.6f}" for size in sizes[1::-1]]
    for k, pixels in enumerate(np.asarray(image.dataobj).T):
        position = [f"{value:.5f}" for value in (lps @ [0, 0, k, 1])[:3]]
        yield pixels.astype(np.uint16, order="C"), position, directions, spacing


def write_classic(image, directory: Path) -> Path:
    """A file for each slice, with a Siemens header."""
    directory.mkdir()
    dataset = read_header("siemens_dwi_0.dcm.gz")
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M", "ND"]
    for number, (pixels, position, directions, spacing) in enumerate(iter_slices(image), 1):
        dataset.InstanceNumber, dataset.PixelSpacing = number, spacing
        dataset.ImagePositionPatient, dataset.ImageOrientationPatient = position, directions
        dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
        dataset.save_as(directory / f"{dataset.SOPInstanceUID}.IMA")
    return directory


def write_enhanced(image, directory: Path) -> Path:
    """One multi-frame file, with a Philips header."""
    directory.mkdir()
    dataset = read_header("philips_mprage.dcm.gz")
    frames, groups = [], []
    for pixels, position, directions, spacing in iter_slices(image):
        group = copy.deepcopy(dataset.PerFrameFunctionalGroupsSequence[0])
        group.PlanePositionSequence[0].ImagePositionPatient = position
        group.PlaneOrientationSequence[0].ImageOrientationPatient = directions
        group.PixelMeasuresSequence[0].PixelSpacing = spacing
        frames.append(pixels)
        groups.append(group)
    dataset.PerFrameFunctionalGroupsSequence = groups
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.array(frames), "MONOCHROME2", 12)
    dataset.save_as(directory / "IM_0001")
    return directory
