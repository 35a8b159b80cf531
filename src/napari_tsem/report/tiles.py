"""Rows of slices as images, at one scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from .slices import Plane, Window, parse_color

ROW_PIXELS = 1200
FONT_PIXELS, OUTLINE_PIXELS = 16, 2
TEXT_MARGIN = 5  # Pixels from a tile's corner.
TEXT_COLOR, OUTLINE_COLOR = "#c0c0c0", "#ff5040"


@dataclass(frozen=True, eq=False)
class Layers:
    """What to draw: a scan, then labels in `colors`, then the outline of a mask."""

    scan: np.ndarray
    window: Window
    labels: np.ndarray | None = None
    colors: Mapping[int, str] | None = None
    outline: np.ndarray | None = None

    def render_tile(self, plane: Plane, size: tuple[int, int]) -> Image.Image:
        def resize_image(array: np.ndarray, smooth: bool = False) -> Image.Image:
            image = Image.fromarray((255 * array[::-1] + 0.5).astype(np.uint8))
            resampling = Image.Resampling.BICUBIC if smooth else Image.Resampling.NEAREST
            return image.resize(size, resampling)

        tile = resize_image(plane.render_scan(self.scan, self.window), smooth=True).convert("RGB")
        if self.labels is not None and self.colors:
            mask = resize_image(plane.take(self.labels) > 0)
            tile.paste(resize_image(plane.render_labels(self.labels, self.colors)), mask)
        if self.outline is not None:
            inside = np.asarray(resize_image(plane.take(self.outline) > 0, smooth=True)) > 127
            outline = ndimage.binary_dilation(inside, iterations=OUTLINE_PIXELS) & ~inside
            tile.paste(parse_color(OUTLINE_COLOR), Image.fromarray(outline))
        return tile


def render_row(planes: Sequence[Plane], layers: Layers) -> Image.Image:
    """Side by side and centred, in a row that is at most half as high as it is wide."""
    widths, heights = np.transpose([plane.size_mm for plane in planes])
    scale = min(ROW_PIXELS / widths.sum(), ROW_PIXELS / 2 / heights.max())
    row = Image.new("RGB", (ROW_PIXELS, max(1, round(scale * heights.max()))))
    draw, font = ImageDraw.Draw(row), ImageFont.load_default(FONT_PIXELS)
    left = round(ROW_PIXELS - scale * widths.sum()) // 2
    for plane in planes:
        width, height = (max(1, int(scale * side)) for side in plane.size_mm)
        row.paste(layers.render_tile(plane, (width, height)), (left, (row.height - height) // 2))
        corners = ((left + TEXT_MARGIN, "ld"), (left + width - TEXT_MARGIN, "rd"))
        for (x, anchor), letter in zip(corners, plane.sides, strict=True):
            draw.text((x, row.height - TEXT_MARGIN), letter, TEXT_COLOR, font, anchor)
        left += width
    return row
