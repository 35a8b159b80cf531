"""A minimal phantom: nested spheres of CSF, GM and WM in a 48-voxel cube."""

import nibabel as nib
import numpy as np

MEANS = {"t1": (30, 80, 120), "t2": (200, 100, 70), "pd": (160, 130, 105), "flair": (20, 120, 90)}


def create_labels(radii=(22, 18, 13)):
    # Off centre, so that no flip or swap of axes leaves it unchanged.
    coordinates = np.indices((48, 48, 48)) - np.reshape([23.3, 23.6, 23.9], (3, 1, 1, 1))
    return sum(np.linalg.norm(coordinates, axis=0) < radius for radius in radii).astype(np.uint8)


TRUTH = create_labels()
MASK = TRUTH > 0


def simulate_scan(contrast="t1", noise=5.0, truth=TRUTH, seed=0):
    rng = np.random.default_rng([seed, list(MEANS).index(contrast)])
    signal = np.array([0, *MEANS[contrast]])[truth]
    return ((signal + rng.normal(0, noise, truth.shape)) * (truth > 0)).astype(np.float32)


def to_nifti(array, affine=None):
    return nib.Nifti1Image(array, np.eye(4) if affine is None else affine)


def compute_error_rate(labels, truth=TRUTH):
    """The fraction of the voxels labeled in `truth` that `labels` misclassifies."""
    return np.mean(labels[truth > 0] != truth[truth > 0])


def compute_dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())
