"""The figures in a scan's report."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from ..image.morphology import STRIDE_3
from ..io.grid import Grid
from ..result.segmentation import Segmentation
from . import slices
from .defacing import DefacingMask, can_show_head
from .slices import AXIAL, CORONAL, SAGITTAL, Plane
from .tiles import ROW_PIXELS, Layers, render_row

COLUMN_COUNT = 4
MOSAIC_ROWS = {AXIAL: 4, CORONAL: 1, SAGITTAL: 1}
# A slice is given by a quantile: the fraction of the brain below, behind or to the left of it.
# These pass through the cerebellum, the deep nuclei from above and in front, and one hemisphere.
VIEWS = (AXIAL, 0.1), (AXIAL, 0.5), (CORONAL, 0.62), (SAGITTAL, 0.66)
CORONAL_QUANTILES = 0.2, 0.45, 0.55, 0.75  # The middle two pass through the hippocampus.
FOCUS_QUANTILES = 0.125, 0.375, 0.625, 0.875  # Of lesions or abnormal tissue: mid-quarters.
PLOT_INCHES = 10, 3.2


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    rows: Sequence[Image.Image]
    legend: Sequence[tuple[str, str]] = ()  # Names and colours.


def iter_scan_pictures(result: Segmentation) -> Iterator[Picture]:
    grid, brain = result.grid, result.brain.reshape(result.grid.shape)
    scans, box = _build_scan_layers(result, brain), slices.find_crop_box(grid, brain)
    reference, reference_name = scans[result.channels[0]], result.channels[0].upper()

    def select_planes(mask: np.ndarray, direction: int, quantiles: Sequence[float]) -> list[Plane]:
        axis = slices.find_axis(grid, direction)
        quantiles = [q if grid.affine[direction, axis] >= 0 else 1 - q for q in quantiles]
        indices = dict.fromkeys(slices.find_quantile_slices(mask, axis, quantiles))
        return [Plane.from_index(grid, brain, box, axis, index) for index in indices]

    if is_head_shown := can_show_head(result) and 1 not in grid.shape:
        views = [select_planes(brain, direction, [quantile])[0] for direction, quantile in VIEWS]
        mosaic = _select_mosaic(grid, brain, DefacingMask.from_result(result, reference.scan))
        text = "The line should hold all of the brain, and no skull. The face and skin are hidden."
        if result.inputs is None or result.inputs.is_masked:
            text = "The scan was not at hand, so brain that the mask missed cannot be seen here."
    else:  # From other directions, a mask of a whole head would show a profile.
        views = [Plane.from_direction(grid, brain, AXIAL)]
        mosaic = [views]
        text = "One slice through the mask. Brain that the mask missed cannot be seen here."
    if result.abnormal is not None and result.abnormal.any():
        abnormal = result.abnormal.reshape(grid.shape)
        planes = select_planes(abnormal, AXIAL, FOCUS_QUANTILES) if is_head_shown else views
        scan_rows = [replace(scan, outline=abnormal) for scan in scans.values()]
        rows = [render_row(planes, layers) for layers in (reference, *scan_rows)]
        caption = f"The {reference_name}, and under it each scan with the abnormal tissue outlined."
        yield Picture("Abnormal tissue", caption, rows)
    outlined = replace(reference, outline=brain)
    yield Picture("Mask", text, [render_row(planes, outlined) for planes in mosaic])

    classes = replace(reference, labels=result.labels, colors=dict(enumerate(result.colors, 1)))
    rows = [render_row(views, layers) for layers in (reference, classes)]
    text = f"The {reference_name}, and under it the same slices as labelled."
    yield Picture("Classes", text, rows, list(zip(result.names, result.colors, strict=True)))

    if result.parcellation is not None:
        regions = result.parcellation.list_regions(result)
        colors = {region.number: region.color for region in regions}
        names = {region.color: region.structure for region in regions}
        layers = replace(reference, labels=result.regions, colors=colors)
        coronal = select_planes(brain, CORONAL, CORONAL_QUANTILES)
        rows = [render_row(planes, layers) for planes in (views, coronal)]
        legend = [(name, color) for color, name in names.items()]
        yield Picture("Regions", "The slices above, and four from back to front.", rows, legend)
    if result.lesions is not None and result.lesions.any():
        flair = scans.get("flair", reference)
        planes = select_planes(result.lesions, AXIAL, FOCUS_QUANTILES)
        rows = [render_row(planes, x) for x in (flair, replace(flair, outline=result.lesions))]
        text = "The FLAIR where most lesions lie, and under it the same slices with them outlined."
        yield Picture("Lesions", text, rows)

    tissues = [class_.tissue for class_ in result.classes]
    k = tissues.index("WM") if "WM" in tissues else len(tissues) - 1
    text = f"The edge of {result.names[k]} should follow this scan as it does the {reference_name}."
    for name, scan in list(scans.items())[1:]:
        row = render_row(views, replace(scan, outline=result.labels == k + 1))
        yield Picture(f"Alignment of {name.upper()}", text, [row])
    yield _draw_histograms(result)


def _build_scan_layers(result: Segmentation, brain: np.ndarray) -> dict[str, Layers]:
    """By channel. A loaded result has at most its bias-corrected, masked images."""
    images = result.inputs.channels if result.inputs else {}
    corrected = ((c, result.corrected(c)) for c in result.channels if c not in images)
    images = images | {c: image.reshape(brain.shape) for c, image in corrected if image is not None}
    images = images or {result.channels[0]: brain.astype(np.float32)}
    sample = brain[STRIDE_3]
    return {c: Layers(x, slices.compute_window(x[STRIDE_3][sample])) for c, x in images.items()}


def _select_mosaic(grid: Grid, brain: np.ndarray, defacing: DefacingMask) -> list[list[Plane]]:
    """Rows of evenly spaced slices through the whole head, wherever the mask lies."""
    box = defacing.expand_box(slices.find_crop_box(grid, brain))
    planes, get_visible = [], defacing.sample_slice
    for direction, row_count in MOSAIC_ROWS.items():
        axis, count = slices.find_axis(grid, direction), row_count * COLUMN_COUNT
        positions = np.linspace(box[axis].start, box[axis].stop - 1, count + 2)[1:-1]
        indices = map(round, positions[:: 1 if grid.affine[direction, axis] >= 0 else -1])
        planes += [Plane.from_index(grid, brain, box, axis, n, get_visible) for n in indices]
    return [planes[n : n + COLUMN_COUNT] for n in range(0, len(planes), COLUMN_COUNT)]


def _draw_histograms(result: Segmentation) -> Picture:
    from matplotlib.figure import Figure  # It is slow to import.

    from . import plots

    figure, buffer = Figure(PLOT_INCHES, dpi=ROW_PIXELS / PLOT_INCHES[0]), io.BytesIO()
    # Fixed margins, because an automatic layout draws the figure twice.
    figure.subplots_adjust(left=0.07, bottom=0.16, right=0.98, top=0.97, wspace=0.25)
    axes = figure.subplots(1, min(len(result.channels), 2), squeeze=False)[0]
    plots.plot_histogram(axes[0], result)
    if len(axes) > 1:
        plots.plot_joint_histogram(axes[1], result)
    figure.savefig(buffer, format="rgba")
    width, height = (round(side) for side in figure.bbox.size)
    image = Image.frombytes("RGBA", (width, height), buffer.getvalue()).convert("RGB")
    caption = "Bars count the voxels of each class. Curves are the pure classes that were fitted."
    return Picture("Histogram", caption, [image])
