"""Doubts from comparing regions within a study, and intracranial volumes within a subject."""

import numpy as np
import pytest

from napari_tsem import Settings
from napari_tsem.cohort.entries import Entry
from napari_tsem.cohort.outliers import find_intracranial_changes
from napari_tsem.cohort.region_outliers import find_region_outliers
from napari_tsem.cohort.summary import update_summary
from napari_tsem.result.measures.volumes import Volumes

TYPICAL_ML = {"hippocampus": 3.7, "thalamus": 7.6, "putamen": 4.8, "lateral ventricle": 8}


def create_regions(rng, scale):
    regions = {}
    for name, volume in TYPICAL_ML.items():
        sigma = 0.45 if "ventricle" in name else 0.06
        size = scale * volume * rng.lognormal(0, sigma)
        regions |= {f"{s} {name}": size * rng.lognormal(0, sigma / 3) for s in ("Left", "Right")}
    return regions


def create_study(scan_count, seed=0):
    """The heads differ in size by much more than their regions' shares do."""
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.7, 1.3, scan_count)
    return [create_regions(rng, s) for s in scales], 1400 * scales, [*map(str, range(scan_count))]


@pytest.mark.parametrize("scan_count", [5, 18, 100])
def test_healthy_study_has_few_warnings(scan_count):
    studies = (create_study(scan_count, seed) for seed in range(300 // scan_count))
    assert np.mean([bool(w) for study in studies for w in find_region_outliers(*study)]) < 0.03


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ((0.6, 0.6), "The relative size of the thalamus is low"),
        ((1.2, 0.8), "The left-right ratio of the thalamus is high"),
        ((0, 1), "The left-right ratio of the thalamus is low"),
    ],
)
def test_outlying_region_is_named(factors, expected):
    regions, totals_ml, subjects = create_study(18)
    regions[3]["Left thalamus"] *= factors[0]
    regions[3]["Right thalamus"] *= factors[1]
    warnings = find_region_outliers(regions, totals_ml, subjects)
    assert warnings.pop(3)[0].startswith(expected) and not any(warnings)


def test_truncated_and_absent_regions_are_skipped():
    regions, totals_ml, subjects = create_study(8)
    regions[0]["Left thalamus"], regions[1] = None, {}
    assert not any(find_region_outliers(regions, totals_ml, subjects))


def test_repeated_scans_of_few_subjects_are_not_compared():
    regions, totals_ml, _ = create_study(8)
    regions[0]["Left thalamus"] /= 2
    assert not any(find_region_outliers(regions, totals_ml, "aaaabbbb"))


@pytest.mark.parametrize(
    ("subjects", "volumes_ml", "expected"),
    [
        ("aab", [1400, 1425, 1700], []),
        ("aab", [1400, 1500, 1400], [0, 1]),
        ("aaa", [1400, 1550, 1410], [1]),
        ("aa", [1400, None], []),
    ],
)
def test_intracranial_change_within_subject(subjects, volumes_ml, expected):
    warnings = find_intracranial_changes(subjects, volumes_ml)
    assert [index for index, each in enumerate(warnings) if each] == expected


@pytest.mark.usefixtures("in_process_without_pictures")
def test_doubts_and_abnormal_volume_reach_tables_and_page(study, monkeypatch):
    for subject in "12345":
        path = study.add_scan(subject)
    path.with_name("sub-5_run-2_T1w.nii.gz").write_bytes(path.read_bytes())
    study.run(Settings(anatomy=False))
    assert "Abnormal" not in (study.output / "index.html").read_text(encoding="utf-8")

    def get_measures(entry):
        return {
            "intracranial_ml": 1600 if "run" in entry.name else 1400,
            "abnormal_ml": 42.5 if entry.name == "sub-2" else 0,
            "regions_ml": {"Brain stem": 10 if entry.name == "sub-1" else 20},
        }

    monkeypatch.setattr(Entry, "measures", property(get_measures))
    monkeypatch.setitem(Volumes.COLUMNS, "abnormal_ml", "Abnormal tissue.")
    update_summary(study.output)
    for rows in map(study.read_table, ("volumes.tsv", "regions.tsv")):
        assert "brain stem is low" in rows["sub-1"]["doubts"]
        assert "1400 mL, against 1600 mL" in rows["sub-5"]["doubts"]
        assert float(rows["sub-2"]["abnormal_ml"]) == 42.5
    page = (study.output / "index.html").read_text(encoding="utf-8")
    assert "Abnormal (mL)" in page and "sub-2: 42.5 mL" in page and "3 doubtful" in page
