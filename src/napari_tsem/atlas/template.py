"""The images of the ICBM152 2009a symmetric template, which come with nilearn."""

from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np


def list_template_files() -> list[Path]:
    """The T1, GM and WM images in nilearn's directory. Importing nilearn would take seconds."""
    package = find_spec("nilearn")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("The brain template comes with nilearn: pip install nilearn")
    directory = Path(package.origin).parent / "datasets" / "data"
    names = (f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz" for name in ("t1", "gm", "wm"))
    return [directory / name for name in names]


def read_template() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Read the template's images.

    Returns
    -------
    t1, gm, wm : ndarray of float32, shape (197, 233, 189)
        The T1, which is 0 outside the brain, and the two tissue maps, each from 0 to 1.
    affine : ndarray, shape (4, 4)
        From the 1 mm voxels to MNI millimetres.
    """
    images = [nib.Nifti1Image.from_filename(path) for path in list_template_files()]
    stored = [np.ascontiguousarray(image.dataobj, dtype=np.float32) for image in images]
    t1, gm, wm = (values / values.max() for values in stored)
    return t1, gm, wm, images[0].affine
