"""The samples in napari's File menu."""

from collections.abc import Sequence
from typing import Any

from .. import samples
from ..result.base import PALETTE
from ..tissues import TISSUES
from .layers.frames import Frame
from .layers.metadata import LayerInfo
from .layers.specs import Spec, build_classes, build_image, build_labels


def sample_head(voxel_mm: float = 1.5) -> list[tuple[Any, ...]]:
    return _build_layers(samples.head(voxel_mm), TISSUES, mask="auto")


def sample_template() -> list[tuple[Any, ...]]:
    scan, defaults = samples.template(), {"classes": len(TISSUES), "mask": "auto"}
    info = LayerInfo(Frame.from_grid(scan.grid), scan.name, sample_defaults=defaults)
    return [tuple(build_image(scan.name, scan.data, info))]


def sample_slice() -> list[tuple[Any, ...]]:
    sample = samples.five_class_slice(samples.FIGURE_SIGMA)
    return _build_layers(sample, ("Background", *TISSUES, "Scalp"), mask="none")


def _build_layers(sample: samples.Sample, names: Sequence[str], mask: str) -> list[tuple[Any, ...]]:
    truth, frame, specs = sample.truth, Frame.from_grid(sample.truth.grid), list[Spec]()
    for scan in sample.scans.values():
        info = LayerInfo(frame, scan.name, sample_defaults={"classes": len(names), "mask": mask})
        specs.append(build_image(scan.name, scan.data, info, visible=not specs))
    info = LayerInfo(frame, truth.name, classes=build_classes(names, PALETTE[: len(names)]))
    specs.append(build_labels(truth.name, truth.data, info, visible=False))
    return [tuple(spec) for spec in specs]
