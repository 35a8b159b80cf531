"""How format-1.tar.xz was made: run with release 0.1.0 (commit 7108614) on the path.

It holds that release's synthetic head, a result, and a study that someone has reviewed.
"""

import os
import tarfile
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from napari_tsem import samples, segment, steering
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.cohort.review import Review
from napari_tsem.core.progress import finish

INPUT_MTIME_S = 1_700_000_000  # Fingerprints include mtimes, and tar keeps whole seconds.
SCANS = {
    "sub-01_T1w": "t1",
    "sub-02_T1w": "t1",
    "sub-03_T1w": "t1",
    "sub-04_run-02_T1w": "t1",
    "sub-04_run-02_T2w": "t2",
    "sub-05_echo-1_T1w": "t1",
    "sub-05_echo-2_T1w": "t1",
}


def write_scans(bids):
    head = samples.head(voxel_mm=5)
    for name, contrast in SCANS.items():
        path = bids / name[:6] / "anat" / f"{name}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        brain = np.rint(head.scans[contrast].data * (head.truth.data > 0)).astype(np.int16)
        affine = head.truth.grid.affine.copy()
        affine[0, 3] += 4 * (contrast == "t2")
        nib.save(nib.Nifti1Image(brain, affine), path)
        os.utime(path, (INPUT_MTIME_S, INPUT_MTIME_S))


def write_result(anat, directory):
    result = segment(*sorted(anat.iterdir()), method="dem", smoothing=0.5)
    steering.recolor(result, 0, "#123456").save(directory, slicer=True)


def write_study(bids, output_directory):
    finish(run_batch(list_study(bids), output_directory, jobs=1))
    review = Review.open(output_directory)
    for name in ("sub-01", "sub-04_run-02", "sub-05_echo-1"):
        review.accept(name)
    review.reject("sub-02")
    labels = review.load("sub-03").labels.copy()
    labels[:12] = 0
    review.correct("sub-03", labels)


def anonymize_member(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        write_scans(root / "bids")
        write_result(root / "bids/sub-04/anat", root / "result")
        write_study(root / "bids", root / "study")
        with tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz") as archive:
            for directory in sorted(root.iterdir()):
                archive.add(directory, directory.name, filter=anonymize_member)
