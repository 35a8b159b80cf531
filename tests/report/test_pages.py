import re
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import phantom
import pytest
from batches import in_process_workers  # noqa: F401
from scipy import ndimage

from napari_tsem import Settings, segment
from napari_tsem.cohort.batch import run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.cohort.review import Review
from napari_tsem.core.progress import finish
from napari_tsem.io.grid import Grid
from napari_tsem.report.defacing import DefacingMask
from napari_tsem.report.pages import render_scan_page, save_report
from napari_tsem.report.pictures import iter_scan_pictures
from napari_tsem.report.slices import AXIAL, SAGITTAL, Plane, parse_color
from napari_tsem.steering import painted, rename


@pytest.fixture(scope="module")
def sample():
    return phantom.create_sample(voxel_mm=4)


@pytest.fixture(scope="module")
def result(sample):
    return segment(t1=sample.scans["t1"], t2=sample.scans["t2"], anatomy=False)


@pytest.fixture
def page():
    """A Chromium page. A script error or a request for any subresource fails the test."""
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with api.sync_playwright() as driver:
        browser_page, errors = driver.chromium.launch(executable_path=chromium).new_page(), []
        browser_page.on("pageerror", lambda error: errors.append(error))
        browser_page.on("request", lambda r: r.is_navigation_request() or errors.append(r.url))
        yield browser_page
    assert not errors


def replace_t1(result, data):
    inputs = replace(result.inputs, channels=result.inputs.channels | {"t1": data})
    return replace(result, inputs=inputs)


def compute_visible_mask(result):
    """The voxels that a mosaic could show, for any slice indices."""
    defacing = DefacingMask.from_result(result, result.inputs.channels["t1"])
    return np.array([defacing.sample_slice(np.s_[n, :, :]) for n in range(len(result.mask))])


def test_mosaic_shows_brain_outside_the_mask(result):
    vertex = result.mask & (np.arange(result.grid.shape[2]) > 0.72 * result.grid.shape[2])
    truncated = painted(result, np.where(vertex, 0, result.labels))
    assert vertex.sum() * result.grid.voxel_ml > 100
    assert compute_visible_mask(truncated)[vertex].mean() > 0.97
    distant = vertex & (
        ndimage.distance_transform_edt(~truncated.mask, truncated.grid.spacing) > 10
    )
    darker = replace_t1(truncated, truncated.inputs.channels["t1"] * np.where(distant, 0.8, 1))
    rows = zip(*(next(iter_scan_pictures(x)).rows for x in (truncated, darker)), strict=True)
    assert sum(original != changed for original, changed in rows) >= 3


@pytest.mark.parametrize("name", ["brainweb-1mm/t1", "heads/colin27_ch2"])
def test_defacing_hides_skin_and_face_of_real_head(data, name):
    image = nib.as_closest_canonical(nib.load(data / f"{name}.nii.gz"))
    strides = np.rint(3 / np.array(image.header.get_zooms())).astype(int)
    image = image.slicer[tuple(slice(None, None, stride) for stride in strides)]
    result = segment(image, anatomy=False)
    visible, scan = compute_visible_mask(result), result.inputs.channels["t1"]
    head = scan > 0.25 * np.median(scan[result.mask])
    flipped = head[:, ::-1]
    front_surface = (flipped & (flipped.cumsum(axis=1) == 1))[:, ::-1]
    _, centre_y, centre_z = np.rint(ndimage.center_of_mass(result.mask)).astype(int)
    face = np.s_[:, centre_y + 20 :, :centre_z]  # From 60 mm anterior to the brain's centroid.
    assert front_surface[face].sum() > 300 and visible[face][front_surface[face]].mean() < 0.01
    assert visible[result.mask].mean() > 0.9


def test_whole_head_mask_shows_only_one_axial_slice(sample):
    result = segment(t1=sample.scans["t1"], mask="none")
    assert len(next(iter_scan_pictures(result)).rows) == 1


def test_labels_are_drawn_in_legend_colors(result):
    picture = next(p for p in iter_scan_pictures(result) if p.title == "Classes")
    counts = {color: count for count, color in picture.rows[1].getcolors(2**24)}
    assert [counts[parse_color(color)] > 5000 for _, color in picture.legend] == [True] * 3


def test_unmeasured_metrics_are_reported_as_not_measured(sample, result):
    assert "<th>Motion corrected</th><td>none was found" in render_scan_page(result, "a")
    page = render_scan_page(segment(t1=sample.scans["t1"], bias=False, anatomy=False), "a")
    assert page.count("</th><td>not measured") == 2 and "Intracranial volume: not measured" in page


@pytest.mark.parametrize("orientation", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, -1], [1, 1]]])
def test_slices_have_radiological_orientation(orientation):
    volume = np.ones((8, 10, 12), np.float32)
    volume[0, -1] = 2  # Left and front.
    volume[:, -1, -1] = 3  # Front and top.
    image = nib.Nifti1Image(volume, np.diag([1.0, 2, 3, 1])).as_reoriented(orientation)
    grid, data = Grid.from_affine(image.shape, image.affine), image.get_fdata()
    axial, sagittal = (
        Plane.from_direction(grid, data > 0, direction) for direction in (AXIAL, SAGITTAL)
    )
    assert axial.sides == "RL" and axial.take(data)[-1, -1] == 2
    assert sagittal.sides == "AP" and sagittal.take(data)[-1, 0] == 3
    assert list(axial.size_mm) == [8, 20] and list(sagittal.size_mm) == [20, 36]


def test_report_displays_pictures_and_escapes_names(result, page, tmp_path):
    name = "<script>throw 1</script>"
    renamed = rename(result, 0, name)
    page.goto(save_report(renamed, tmp_path / "007_report.html").as_uri())
    assert page.inner_text("h1") == "007"
    cells = page.locator("#classes tbody td").all_inner_texts()
    assert cells[:2] == [name, f"{result.volumes_ml[0]:.1f}"]
    alts = page.evaluate("[...document.images].filter(i => i.naturalWidth > 900).map(i => i.alt)")
    assert [*dict.fromkeys(alts)] == ["Mask", "Classes", "Alignment of T2", "Histogram"]
    assert "Fwu" in page.inner_text("#methods")


@pytest.mark.usefixtures("in_process_workers")
def test_cohort_page_sorts_warnings_first_and_links_to_reports(sample, page, tmp_path):
    scan = replace(sample.scans["t1"], data=sample.scans["t1"].data * (sample.truth.data > 0))
    nib.save(nib.Nifti1Image(scan.data, scan.grid.affine), tmp_path / "a.nii")
    nib.save(nib.Nifti1Image(scan.data, scan.grid.affine * [0.8, 0.8, 0.8, 1]), tmp_path / "b.nii")
    (tmp_path / "list.csv").write_text("id,t1\n007,a.nii\n1e3,b.nii\n9,gone.nii\n")
    study = list_study(tmp_path / "list.csv")
    outcome = finish(run_batch(study, tmp_path / "out", Settings(anatomy=False)))
    moved_directory = (tmp_path / "out").rename(tmp_path / "shared out")

    page.set_viewport_size({"width": 800, "height": 600})
    page.goto((moved_directory / "index.html").as_uri())
    remarks = page.locator(".remarks").nth(1).bounding_box()
    assert remarks["width"] > 600 and remarks["x"] + remarks["width"] <= 800
    assert "2 scans: classes 3, method ts-em" in page.inner_text(".settings")
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#scans tbody tr").all()]
    states = [["sub-9", "failed"], ["sub-1e3", "doubtful"], ["sub-007", "ok"]]
    assert [row[:2] for row in rows] == states
    assert rows[2][3] == f"{outcome.entries[2].volumes['gm_ml']:.1f}"
    points = page.locator("svg").first.locator("circle")
    assert points.first.bounding_box()["x"] > points.last.bounding_box()["x"]
    points.last.click()
    page.wait_for_url("**/sub-1e3_report.html")
    page.go_back()
    page.locator("#scans a").last.click()
    page.wait_for_url("**/sub-007_report.html")
    assert page.locator("#classes tbody td").all_inner_texts()[5] == rows[2][3]

    page.click("[rel=next]")
    assert re.search(r"(?s)Doubtful.*The mask holds \d+ mL", page.inner_text("#standing"))
    Review.open(moved_directory).reject("sub-1e3")
    page.reload()
    assert "Rejected" in page.inner_text("#standing") and "Doubtful" not in page.inner_text("body")
    page.click("text=The study")
    for _ in range(2):
        page.click("th:has-text('GM')")  # Scans with no volume stay last.
        assert page.locator("#scans td:first-child").all_inner_texts()[0] == "sub-007"
    page.click("th:has-text('Scan')")
    names = page.locator("#scans td:first-child").all_inner_texts()
    assert names == ["sub-1e3", "sub-007", "sub-9"]
