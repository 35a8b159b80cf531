import sys
from dataclasses import replace

import phantom
import pytest

from napari_tsem import Settings, segment
from napari_tsem.result.citation import format_command_line, format_methods_paragraph
from napari_tsem.result.layout import EDITED_MASK


@pytest.fixture(scope="module")
def result():
    scans = phantom.create_sample(voxel_mm=4).scans
    return segment(t1=scans["t1"], t2=scans["t2"], anatomy=False)


@pytest.mark.parametrize(
    ("platform", "path", "expected"),
    [
        ("linux", "/my scans/it's.nii", "'/my scans/it'\"'\"'s.nii'"),
        ("win32", r"C:\scans\t1.nii", r"C:\scans\t1.nii"),
        ("win32", r"C:\R&D (new)\it's.nii", r'''"C:\R&D (new)\it's.nii"'''),
        ("win32", r"\\host\d$\t1.nii", r"'\\host\d$\t1.nii'"),
    ],
)
def test_command_line_is_quoted_for_platform_shell(result, monkeypatch, platform, path, expected):
    monkeypatch.setattr(sys, "platform", platform)
    line = format_command_line(result, {"t1": path})
    assert f"--t1 {expected} --t2" in line and "--no-anatomy" in line


def test_methods_paragraph_lists_stages_and_cites_each_paper_once(result):
    text = format_methods_paragraph(result)
    assert "extracted automatically" in text and "rigid registration" in text
    assert text.count("Fwu and Djurić") == text.count("Fwu JK") == 1
    assert "Boccignone" not in text and "was warped to the images to find the brain." in text

    old_release = replace(result, made_by="napari-tsem 0.1.0")
    assert "with napari-tsem 0.1.0." in format_methods_paragraph(old_release)
    assert "template" not in format_methods_paragraph(old_release)

    settings = Settings(method="dem", init="kmeans", bias=False, align=False, anatomy=False)
    edited = replace(result, settings=settings, files=result.files | {"mask": EDITED_MASK})
    text = format_methods_paragraph(edited)
    assert "mask was edited by hand" in text and text.count("Boccignone") == 2
    assert not any(word in text for word in ("Fwu", "bias field", "registration", "automatically"))
    assert "--mask MASK_FILE" in format_command_line(edited)
