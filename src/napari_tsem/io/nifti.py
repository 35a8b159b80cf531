"""NIfTI loading that tolerates a rounded qform quaternion, as the reference C library does."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib

from ..errors import InputError

QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
MAX_QUATERNION_NORM = 1.01  # Covers rounding to two decimals.


def normalize_quaternion(header: nib.Nifti1Header) -> None:
    """Rescale (b, c, d) in place if rounding put its norm above 1, which nibabel rejects."""
    components = [float(header[field]) for field in QUATERNION_FIELDS]
    norm = math.hypot(*components)
    if norm > MAX_QUATERNION_NORM:
        if header["qform_code"] and not header["sform_code"]:
            raise InputError(
                f"the qform quaternion (b, c, d) has norm {norm:.4g}, but a rotation's is at "
                "most 1. Convert the scan again.",
                "geometry",
            )
    elif norm**2 - 1 >= abs(header.quaternion_threshold):
        for field, component in zip(QUATERNION_FIELDS, components, strict=True):
            header[field] = component / norm


def _create_normalizing_subclass(image_class: Any) -> Any:
    """nibabel computes the affine during loading, so the header must be normalized before that."""

    class Header(image_class.header_class):
        @classmethod
        def from_fileobj(cls, *args: Any, **kwargs: Any) -> Any:
            header = super().from_fileobj(*args, **kwargs)
            normalize_quaternion(header)
            return header

    class Image(image_class):
        header_class = Header

    return Image


_NIBABEL_CLASSES = nib.Nifti1Image, nib.Nifti1Pair, nib.Nifti2Image, nib.Nifti2Pair
_NIFTI_CLASSES = list(map(_create_normalizing_subclass, _NIBABEL_CLASSES))


def load_image(path: Path) -> Any:
    """Equivalent to `nibabel.load(path, mmap=False)`, with a NIfTI quaternion normalized."""
    for image_class in _NIFTI_CLASSES:
        if image_class.path_maybe_image(path)[0]:
            return image_class.from_filename(path, mmap=False)
    return nib.load(path, mmap=False)
