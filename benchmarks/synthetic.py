"""The tests' synthetic heads, for the benchmarks."""

import sys
from importlib import import_module
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
phantom = import_module("phantom")
