import os
import shutil
import sys
from pathlib import Path

import pytest

# Two processes share the cores, and BLAS's idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

HAS_DISPLAY = os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY") or shutil.which("Xvfb")
if sys.platform == "linux" and not HAS_DISPLAY:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Viewer tests run in one process, since two on one display would compete for focus."""
    for item in items:
        if item.path.parent.name == "plugin":
            item.add_marker(pytest.mark.xdist_group("screen"))


@pytest.fixture(scope="session")
def data():
    """The public scans, which are not part of the project."""
    directory = Path(os.getenv("TSEM_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not directory.is_dir():
        pytest.skip("needs the public scans: set TSEM_DATA")
    return directory
