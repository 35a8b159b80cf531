"""A damaged cache is rebuilt, and never changes a result."""

import importlib
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import napari_tsem
from napari_tsem.atlas.cache import list_cache_sources, load_or_build

CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed block": lambda data: (
        data[: len(data) // 2] + bytes(len(data) // 8) + data[len(data) // 2 + len(data) // 8 :]
    ),
}
ARRAY = np.arange(1, 1000)


@pytest.fixture
def count_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("TSEM_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "source").write_text("one")
    builds = []

    def load_and_count():
        arrays = load_or_build([tmp_path / "source"], lambda: builds.append(1) or {"a": ARRAY})
        np.testing.assert_array_equal(arrays["a"], ARRAY)
        return len(builds)

    return load_and_count


@pytest.mark.parametrize("name", ["a.npy", "checksums.json"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_template_cache_is_rebuilt_once(count_builds, tmp_path, name, corruption):
    assert [count_builds(), count_builds()] == [1, 1]
    path = next(tmp_path.glob(f"cache/*/{name}"))
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [count_builds(), count_builds()] == [2, 2]


def test_template_cache_follows_its_sources(count_builds, tmp_path):
    assert count_builds() == 1
    (tmp_path / "source").write_text("two")
    assert [count_builds(), count_builds()] == [2, 2]


def test_unwritable_cache_directory_only_costs_time(count_builds, tmp_path, monkeypatch):
    monkeypatch.setenv("TSEM_CACHE_DIR", str(tmp_path / "source" / "unwritable"))
    assert [count_builds(), count_builds()] == [1, 2]


def test_cache_key_covers_all_code_that_builds_the_template():
    script = (
        "import sys, napari_tsem; before = set(sys.modules)\n"
        "import napari_tsem.atlas.priors\n"
        "names = (name for name in set(sys.modules) - before if name.startswith('napari_tsem'))\n"
        "print(*(sys.modules[name].__file__ for name in names), sep='\\n')"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    root = Path(napari_tsem.__file__).parent
    assert root / "core/sweep.py" in map(Path, imported)
    assert set(map(Path, imported)) - set(list_cache_sources()) <= {root / "notices.py"}


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_kernel_cache_is_rebuilt_once(tmp_path, monkeypatch, suffix, corruption):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cached_kernel", raising=False)
    source = tmp_path / "cached_kernel.py"
    source.write_text(
        "from napari_tsem.core.threads import compile_kernel\n"
        "@compile_kernel\ndef double(x):\n    return 2 * x"
    )

    def is_cache_hit():
        double = importlib.reload(importlib.import_module("cached_kernel")).double
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    assert [is_cache_hit(), is_cache_hit()] == [False, True]
    path = next(tmp_path.rglob(f"*{suffix}"))
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]
