"""Fixtures for tests that run a batch."""

import pytest

from napari_tsem.cohort import batch


@pytest.fixture
def in_process_workers(monkeypatch):
    """Runs tasks in the test's process, which avoids the startup time of workers."""

    def run_in_process(function, items, *_):
        for item in items:
            try:
                function(item)
            except Exception as error:
                yield item, error
            else:
                yield item, None

    monkeypatch.setattr(batch, "run_locally", run_in_process)


@pytest.fixture
def in_process_without_pictures(in_process_workers, monkeypatch):
    """As `inline`, and with no pictures in the reports, which take half of the time."""
    monkeypatch.setattr("napari_tsem.report.pictures.iter_scan_pictures", lambda _: [])
