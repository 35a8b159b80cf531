from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import phantom
import pytest
from batches import in_process_without_pictures, in_process_workers  # noqa: F401
from outputs import read_rows

from napari_tsem import Settings
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.core.progress import finish

DEFAULT_SETTINGS = Settings()


@pytest.fixture(scope="session")
def head():
    return phantom.create_head(voxel_mm=4)


@dataclass
class PhantomStudy:
    """A BIDS dataset of phantoms, and its output directory."""

    head: phantom.Phantom
    source: Path
    output: Path

    def add_scan(self, subject, contrast="t1", image=None, scale=1.0):
        path = self.source / f"sub-{subject}/anat/sub-{subject}_{contrast.upper()}w.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        # Skull-stripped by default, which skips the time that brain extraction takes.
        image = self.head.images[contrast] * self.head.mask if image is None else image
        nib.save(nib.Nifti1Image(image, self.head.affine * [scale, scale, scale, 1]), path)
        return path

    def run(self, settings=DEFAULT_SETTINGS, source=None, participants=()):
        study = list_study(source or self.source, participants)
        return finish(run_batch(study, self.output, settings))

    def read_table(self, name="volumes.tsv"):
        return read_rows(self.output / name, "scan")


@pytest.fixture
def study(head, tmp_path):
    return PhantomStudy(head, tmp_path / "bids", tmp_path / "out")
