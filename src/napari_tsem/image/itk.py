"""Conversion to SimpleITK, which is slow to import. Import this module only when it is needed."""

import numpy as np
import SimpleITK as sitk
from nibabel.affines import voxel_sizes


def to_itk_image(volume: np.ndarray, affine: np.ndarray) -> sitk.Image:
    """`affine` maps indices to physical space. A 4D `volume` has its vector axis first."""
    image, spacing = sitk.GetImageFromArray(volume.T, volume.ndim == 4), voxel_sizes(affine)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image
