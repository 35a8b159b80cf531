"""How format-2.tar.xz was made: run with release 0.2.0 (commit 0671182) on the path.

It holds that release's sample head, two results with regions and lesions, and a study that someone
has reviewed. The reports have no pictures, which would make the archive several times as large.
"""

import os
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
from make_format_1 import INPUT_MTIME_S, anonymize_member

from napari_tsem import samples, segment, steering
from napari_tsem.cohort import batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.cohort.review import Review
from napari_tsem.core.progress import finish

SCANS = {
    "sub-01_T1w": "t1",
    "sub-01_FLAIR": "flair",
    "sub-02_T1w": "t1",
    "sub-03_T1w": "t1",
    "sub-04_T1w": "t1",
}
SAGITTAL_STORAGE = [[2, -1], [0, -1], [1, 1]]  # So the state has permuted and flipped axes.


def write_scans(bids):
    head = samples.head(voxel_mm=6)
    for name, contrast in SCANS.items():
        path = bids / name[:6] / "anat" / f"{name}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        scan = head.scans[contrast]
        image = nib.Nifti1Image(np.rint(scan.data).astype(np.int16), scan.grid.affine)
        nib.save(image.as_reoriented(SAGITTAL_STORAGE), path)
        os.utime(path, (INPUT_MTIME_S, INPUT_MTIME_S))


def write_results(anat, root):
    t1, flair = anat / "sub-01_T1w.nii.gz", anat / "sub-01_FLAIR.nii.gz"
    excluded, strokes = np.zeros((2, *nib.load(t1).shape), np.uint8)
    excluded[12:14, 18:20, 10:12], strokes[20, 18, 18:21] = 1, 2
    result = finish(steering.teach(segment(t1, flair=flair, exclude=excluded), strokes))
    result = steering.with_sensitivity(result, 70)
    result.save(root / "result", bias_files=False)
    # Its classes are no longer the anatomy's tissues, so the state holds both.
    steering.merge(result, 1, 2).save(root / "merged", bias_files=False)


def run_in_process(function, items, *_):
    for item in items:
        yield item, function(item)


@patch("napari_tsem.report.pictures.scan_pictures", lambda _: [])
@patch.object(batch, "run_locally", run_in_process)
def write_study(bids, output_directory):
    finish(batch.run_batch(list_study(bids), output_directory))
    path = output_directory / "sub-04/anat/sub-04_desc-brain_mask.nii.gz"
    image = nib.load(path)
    mask = np.asarray(image.dataobj).copy()
    mask[:, :, :5] = 0
    nib.save(nib.Nifti1Image(mask, image.affine), path)
    finish(batch.run_batch(list_study(bids), output_directory))

    review = Review.open(output_directory)
    review.accept("sub-01")
    review.reject("sub-02")
    labels = review.load("sub-03").labels.copy()
    labels[:12] = 0
    review.correct("sub-03", labels)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        write_scans(root / "bids")
        write_results(root / "bids/sub-01/anat", root)
        write_study(root / "bids", root / "study")
        with tarfile.open(Path(__file__).with_name("format-2.tar.xz"), "w:xz") as archive:
            for directory in sorted(root.iterdir()):
                archive.add(directory, directory.name, filter=anonymize_member)
