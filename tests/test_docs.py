"""The manual's examples run, and its links resolve."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import nibabel as nib
import phantom
import pytest
from batches import in_process_without_pictures, in_process_workers  # noqa: F401

from napari_tsem import segment
from napari_tsem.cli import app, options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
# `tsem view` needs a viewer, and is tested with the plugin.
COMMANDS = sorted(set(re.findall(r"^ *(tsem (?!view)[^#\n]*[^#\s])", TEXT, re.MULTILINE)))


def run_command(command):
    try:
        app(command.split()[1:])
    except SystemExit as exit_info:
        return exit_info.code


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A directory with every file that the examples name."""
    directory, head = tmp_path_factory.mktemp("manual"), phantom.create_head(voxel_mm=4)
    images = {name: image * head.mask for name, image in head.images.items()}
    t1s = [f"bids/sub-{n}/anat/sub-{n}_T1w" for n in ("007", "008", "010")]
    images |= dict.fromkeys([*t1s, "scans/007_t1"], images["t1"]) | {"scans/007_t2": images["t2"]}
    for name, image in (images | dict.fromkeys(["labels", "fast/t1_seg"], head.labels)).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(image, head.affine), directory / f"{name}.nii.gz")
    (directory / "scans.csv").write_text("id,t1,t2\n007,scans/007_t1.nii.gz,scans/007_t2.nii.gz")
    segment(t1=directory / "t1.nii.gz").save(directory / "tuned")
    return directory


@pytest.fixture
def _working_directory(example_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "manual"))
    monkeypatch.setattr(options, "load_sample", lambda: phantom.create_sample(voxel_mm=4))


def run_examples(page):
    text, scope = (ROOT / page).read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "SLURMCluster" not in example:
            exec(example, scope)
    return scope


@pytest.mark.usefixtures("_working_directory", "in_process_without_pictures")
class TestExamples:
    @pytest.mark.parametrize("command", COMMANDS)
    def test_commands(self, command):
        before = set(Path().iterdir())
        assert run_command(command) == 0
        (output_directory,) = set(Path().iterdir()) - before
        assert list(output_directory.glob("*.tsv"))

    @pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/compare.md"])
    def test_python(self, page):
        assert run_examples(page)["result"].names == ("CSF", "GM", "WM")

    def test_review_example(self):
        assert run_command("tsem batch bids out") == 0
        review = run_examples("docs/batch.md")["review"]
        decisions = [review[f"sub-{n}"].review for n in ("007", "008", "010")]
        assert decisions == ["accepted", "rejected", "corrected"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_installed_manifest_is_current():
    installed = files("napari_tsem_manifest") / "napari.yaml"
    assert installed.read_bytes() == (ROOT / "napari.yaml").read_bytes(), "reinstall the package"
