"""The BIDS validator's MULTIPLE_INHERITABLE_FILES rule, checked without the validator."""

import json
import shutil

from napari_tsem import Settings, load
from napari_tsem.cohort.review import Review


def parse_name(path):
    *entities, suffix = path.name.partition(".")[0].split("_")
    return set(entities), suffix


def list_ambiguous_files(directory):
    """Data files to which several sidecars apply, none with exactly their entities."""
    sidecars = [parse_name(path) for path in directory.glob("*.json")]
    ambiguous_names = []
    for path in [*directory.glob("*.nii.gz"), *directory.glob("*_dseg.tsv")]:
        entities, suffix = parse_name(path)
        candidates = [other for other, kind in sidecars if kind == suffix and other <= entities]
        if len(candidates) > 1 and entities not in candidates:
            ambiguous_names.append(path.name)
    return ambiguous_names


def test_entity_subsets_have_unambiguous_sidecars(study, in_process_without_pictures):
    subset_path, directory = study.add_scan("1"), study.output / "sub-1/anat"
    superset_path = subset_path.rename(subset_path.with_name("sub-1_rec-norm_res-4_T1w.nii.gz"))
    sidecar_path = directory / "sub-1_rec-norm_res-4_desc-aseg_dseg.json"
    study.run()
    assert list(directory.glob("*aseg*.nii.gz")) and not sidecar_path.exists()
    Review.open(study.output).accept("sub-1_rec-norm_res-4")

    # The finished result gains its sidecar without a new segmentation.
    shutil.copy(superset_path, subset_path)
    assert study.run().task_count == 1
    assert list_ambiguous_files(directory) == []
    assert study.read_table()["sub-1_rec-norm_res-4"]["review"] == "accepted"
    assert json.loads(sidecar_path.read_text())["Resolution"] == "4 × 4 × 4 mm"

    (directory / "sub-1_dseg.json").unlink()
    assert load(directory).saved_as == load(sidecar_path).saved_as == "sub-1_rec-norm_res-4"
    study.run(Settings(anatomy=False))
    assert not sidecar_path.exists()
