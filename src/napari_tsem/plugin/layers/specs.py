"""Layers described as napari's LayerData tuples, which any thread may build."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from ...comparison.figure import LABEL_OPACITY
from .frames import Frame, get_transform
from .metadata import INFO_KEY, Classes, LayerInfo

MASK_COLOR, MASK_OPACITY = "#d55e00", 0.35
CONTRAST_PERCENTILES = 0.5, 99.8  # A few bright outliers must not darken a scan.
CONTRAST_SAMPLE_COUNT = 200_000  # Enough voxels for those percentiles.


class Spec(NamedTuple):
    data: Any
    options: dict[str, Any]
    kind: str


def build_image(name: str, volume: np.ndarray, info: LayerInfo, **options: Any) -> Spec:
    """`volume` is in the file's axis order."""
    if "contrast_limits" not in options:
        options["contrast_limits"] = _compute_contrast_limits(volume)
    defaults = {"name": name, "metadata": {INFO_KEY: info}, "rgb": False, **info.frame.transform}
    return Spec(info.frame.to_layer(volume), defaults | options, "image")


def build_labels(name: str, volume: np.ndarray, info: LayerInfo, **options: Any) -> Spec:
    """Copies `volume`, because the layer can be painted on."""
    dtype = np.uint8 if volume.max() <= np.iinfo(np.uint8).max else np.uint16
    return wrap_labels(name, info.frame.to_layer(volume).astype(dtype, order="C"), info, **options)


def build_overlay(name: str, volume: Any, frame: Frame, classes: Classes, **options: Any) -> Spec:
    """Read-only uint8 or bool labels. Copying `volume` would take as long as drawing it."""
    info = LayerInfo(frame, classes=classes, is_derived=True)
    return wrap_labels(name, frame.to_layer(volume).view(np.uint8), info, **options)


def build_mask(name: str, volume: np.ndarray, info: LayerInfo, **options: Any) -> Spec:
    info = replace(info, classes={1: (name, MASK_COLOR)})
    return build_labels(name, volume, info, opacity=MASK_OPACITY, **options)


def wrap_labels(name: str, data: np.ndarray, info: LayerInfo, **options: Any) -> Spec:
    """`data` is in the layer's axis order, and is not copied."""
    defaults = {"name": name, "metadata": {INFO_KEY: info}, "opacity": LABEL_OPACITY}
    legend = build_legend(info.classes) if info.classes else {}
    return Spec(data, {**defaults, **info.frame.transform, **legend, **options}, "labels")


def build_classes(names: Sequence[str], colors: Sequence[str]) -> Classes:
    return dict(enumerate(zip(names, colors, strict=True), 1))


def build_legend(classes: Classes) -> dict[str, Any]:
    colors: dict[Any, str] = {label: color for label, (_, color) in classes.items()}
    # A label that is not a class must still be visible where it is painted.
    colormap = DirectLabelColormap(color_dict={None: "white", 0: "transparent", **colors})
    names = [name for name, _ in classes.values()]
    return {"colormap": colormap, "features": {"index": [0, *classes], "class": ["none", *names]}}


def get_kind(layer: Any) -> str:
    return type(layer).__name__.lower()


def find_transform_changes(layer: Any, spec: Spec) -> dict[str, Any]:
    """The components of the spec's transform that differ from the layer's."""
    n, actual = layer.ndim, get_transform(layer)
    identity = {"scale": np.ones(n), "translate": np.zeros(n), "rotate": np.eye(n)}
    identity |= {"shear": np.zeros(n * (n - 1) // 2), "affine": np.eye(n + 1)}
    expected = {key: spec.options.get(key, value) for key, value in identity.items()}
    return {key: value for key, value in expected.items() if not np.allclose(actual[key], value)}


def update_data(layer: Any, spec: Spec) -> None:
    """Sets data and transform. Each assignment redraws, so unchanged values are skipped."""
    changes = find_transform_changes(layer, spec)
    if changes or layer.data.shape != spec.data.shape:
        changes |= {key: spec.options.get(key) for key in ("units", "axis_labels")}
    if layer.data is not spec.data:
        layer.data = spec.data
    for key, value in changes.items():
        setattr(layer, key, value)


def update_style(layer: Any, options: dict[str, Any]) -> None:
    """Sets the options that depend on the data, and keeps the user's other display settings."""
    old, new = layer.metadata.get(INFO_KEY), options["metadata"][INFO_KEY]
    layer.metadata = options["metadata"]
    if "contrast_limits" in options:
        layer.contrast_limits_range = layer.contrast_limits = options["contrast_limits"]
    if not (old and new.classes and old.classes == new.classes):
        for key in {"colormap", "features"} & set(options):
            setattr(layer, key, options[key])


def _compute_contrast_limits(volume: np.ndarray) -> tuple[float, float]:
    stride = max(1, round((volume.size / CONTRAST_SAMPLE_COUNT) ** (1 / 3)))
    sample = volume[(slice(None, None, stride),) * volume.ndim]
    if not (sample := sample[np.isfinite(sample)]).size:
        return 0.0, 1.0
    low, high = np.percentile(sample.astype(float), CONTRAST_PERCENTILES)
    if high <= low:
        low, high = float(sample.min()), float(sample.max())
    return float(low), float(high if high > low else low + max(1, abs(low)))
