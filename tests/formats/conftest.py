import shutil
import tarfile
from pathlib import Path

import pytest
from batches import in_process_without_pictures, in_process_workers  # noqa: F401


@pytest.fixture(scope="module")
def extracted_archive(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE)) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def _working_directory(extracted_archive, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(extracted_archive, tmp_path / "saved"))
