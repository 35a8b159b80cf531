"""The voxel grid of an image: its shape, its affine and its geometry header."""

from dataclasses import dataclass, replace
from typing import Any, Self

import nibabel as nib
import numpy as np

from ..errors import InputError
from .nifti import QUATERNION_FIELDS, normalize_quaternion

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # By NIfTI's code for metres and microns. Other codes mean mm.
LENGTH_UNIT_BITS = 0b111  # Of `xyzt_units`. The other bits give the unit of time.
XFORM_SCANNER = 1  # NIFTI_XFORM_SCANNER_ANAT.
SPACING_RTOL = 1e-3  # Voxel sizes within this tolerance differ only by rounding.
_QFORM_FIELDS = ("qform_code", *QUATERNION_FIELDS, "qoffset_x", "qoffset_y", "qoffset_z")
_SFORM_FIELDS = ("sform_code", "srow_x", "srow_y", "srow_z")


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]  # Always three axes; a 2D image has a last axis of 1.
    affine: np.ndarray  # From voxel indices to RAS millimetres.
    header: nib.Nifti1Header  # Geometry only: never any text or extension of the source.
    ndim: int = 3  # Of the input image.
    has_spacing: bool = True  # The voxel size is known.
    has_affine: bool = True  # The input had a header, so it can be aligned to another grid.
    is_oriented: bool = True  # The header distinguishes left from right.

    @classmethod
    def from_affine(cls, shape: tuple[int, ...], affine: np.ndarray) -> Self:
        _check_affine(affine)
        header = _create_header(shape)
        header.set_qform(affine, "scanner")
        header.set_sform(affine, "scanner")
        header.set_xyzt_units("mm")
        return cls(header.get_data_shape(), np.asarray(affine, float), header, min(len(shape), 3))

    @classmethod
    def from_nifti(cls, shape: tuple[int, ...], source: nib.Nifti1Header) -> Self:
        """Take the affine as nibabel does: from the sform, else the qform, else pixdim."""
        header = _create_header(shape, is_nifti2=isinstance(source, nib.Nifti2Header))
        for name in (*_QFORM_FIELDS, *_SFORM_FIELDS):
            header[name] = source[name]
        normalize_quaternion(header)
        header["pixdim"][:4] = source["pixdim"][:4]
        header["xyzt_units"] = int(source["xyzt_units"]) & LENGTH_UNIT_BITS
        affine, ndim = _convert_to_mm(header.get_best_affine(), header), min(len(shape), 3)
        is_oriented = bool(header["sform_code"] or header["qform_code"])
        return cls(header.get_data_shape(), affine, header, ndim, is_oriented=is_oriented)

    @classmethod
    def from_zooms(cls, shape: tuple[int, ...], zooms: Any) -> Self:
        """For a file with a voxel size but no orientation. Its outputs have no qform or sform."""
        return cls.from_nifti(shape, cls.from_spacing(shape, zooms).header)

    @classmethod
    def from_spacing(cls, shape: tuple[int, ...], spacing: Any = None) -> Self:
        """For an array without a header. The grid has no orientation."""
        header, ndim, has_spacing = _create_header(shape), min(len(shape), 3), spacing is not None
        zooms = _parse_spacing(spacing, ndim) if has_spacing else np.ones(3)
        header.set_zooms(zooms)
        header.set_xyzt_units("mm" if has_spacing else "unknown")
        shape, affine = header.get_data_shape(), np.diag([*zooms, 1])
        return cls(shape, affine, header, ndim, has_spacing, has_affine=False, is_oriented=False)

    def with_scanner_spacing(self) -> Self:
        """Use the qform if the sform scales the head to a template, which would change volumes."""
        header = self.header
        sform, pixdim = header.get_sform(), np.abs(header["pixdim"][1:4])
        sizes = nib.affines.voxel_sizes(sform)
        is_same_size = np.allclose(sizes[: self.ndim], pixdim[: self.ndim], SPACING_RTOL, atol=0)
        # With shear, programs differ on whether pixdim is along the stack or the slice normal.
        is_same_volume = np.isclose(abs(np.linalg.det(sform)), pixdim.prod(), 3 * SPACING_RTOL, 0)
        if not header["sform_code"] or is_same_size or is_same_volume:
            return self
        if (header["sform_code"] == XFORM_SCANNER) == (header["qform_code"] == XFORM_SCANNER):
            raise InputError(
                f"the sform gives voxels of {format_sizes(sizes)}, but the qform or pixdim gives "
                f"{format_sizes(pixdim)}, and their codes do not identify the scanner's. Make "
                "them agree, as with `fslorient -copyqform2sform` or `-copysform2qform`.",
                "two-sizes",
            )
        if header["sform_code"] == XFORM_SCANNER:
            return self
        return replace(self, affine=_convert_to_mm(header.get_qform(), header))

    @property
    def header_affine(self) -> np.ndarray:
        """The affine that nibabel reports. It equals `affine` unless the sform is ignored."""
        header = self.header
        return _convert_to_mm(header.get_best_affine(), header) if self.is_oriented else self.affine

    @property
    def ignores_sform(self) -> bool:
        """Whether the sform rescales the head, so that the qform was used."""
        return not np.allclose(self.affine, self.header_affine, atol=1e-3)

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float | None:
        return abs(float(np.linalg.det(self.affine))) / 1000 if self.has_spacing else None

    def to_record(self) -> dict[str, Any]:
        """Serialize what a saved image's header does not determine. The keys are stored data."""
        flags = {"measured": self.has_spacing, "placed": self.has_affine}
        return flags | {"oriented": self.is_oriented, "affine": self.affine.tolist()}

    def with_record(self, record: dict[str, Any]) -> Self:
        return replace(
            self,
            affine=np.array(record.get("affine", self.affine)),
            has_spacing=record["measured"],
            has_affine=record["placed"],
            is_oriented=record.get("oriented", self.is_oriented),
        )

    def to_input_shape(self, volume: np.ndarray) -> np.ndarray:
        """Drop the third axis that was added to a 2D input."""
        return volume[:, :, 0] if self.ndim == 2 else volume


def format_sizes(sizes: np.ndarray) -> str:
    return " × ".join(f"{size:.4g}" for size in sizes)


def _parse_spacing(spacing: Any, ndim: int) -> np.ndarray:
    """Return three sizes from a scalar or one size per axis. A 2D image may have a thickness."""
    try:
        sizes = np.atleast_1d(np.asarray(spacing, float))
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if sizes.shape not in ((1,), (ndim,), (3,)) or not (np.isfinite(sizes) & (sizes > 0)).all():
        message = f"spacing must be {ndim} positive sizes in mm, not {spacing!r}."
        raise InputError(message, "geometry")
    return np.append(sizes.repeat(ndim) if len(sizes) == 1 else sizes, 1)[:3]


def _create_header(shape: tuple[int, ...], is_nifti2: bool = False) -> nib.Nifti1Header:
    header = nib.Nifti2Header() if is_nifti2 else nib.Nifti1Header()
    header.set_data_shape((*shape, 1)[:3])
    return header


def _convert_to_mm(affine: np.ndarray, header: nib.Nifti1Header) -> np.ndarray:
    affine[:3] *= MM_PER_UNIT.get(int(header["xyzt_units"]), 1.0)
    _check_affine(affine)
    return affine


def _check_affine(affine: np.ndarray) -> None:
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        message = f"the header's affine, {affine[:3].round(4).tolist()}, is singular or not finite."
        raise InputError(f"{message} Convert the scan again.", "geometry")
