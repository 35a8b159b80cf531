"""What the Compare tab's panels can show, and the loading of those that are not fitted."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import steering
from ...comparison import Labelling, Variant
from ...comparison.experiment import KINDS
from ...errors import InputError
from ...result.segmentation import Segmentation
from ..layers.conversion import to_scan
from ..layers.frames import Frame
from ..layers.metadata import Snapshot

SOURCE_ITEMS: list[tuple[str, Any]] = [(title, kind) for kind, title in KINDS.items()]
SOURCE_ITEMS += [("This result", "current"), ("The run before", "previous")]
SOURCE_ITEMS += [("A file…", "file"), ("Nothing", "")]
Source = Variant | Callable[[Segmentation], Labelling]


def load_panels(sources: list[Source], result: Segmentation) -> list[Variant | Labelling]:
    panels = [s if isinstance(s, Variant) else s(result).resample_to(result.grid) for s in sources]
    if not isinstance(panels[0], Variant) and panels[0].result is None:
        panels[0] = panels[0].match_to(Labelling.from_source(result))  # For the result's colours.
    return panels


def load_labelling(value: Any, previous: Segmentation | None, result: Segmentation) -> Labelling:
    if isinstance(value, Path):
        return Labelling.from_source(value)
    title, source = ("This result", result) if value == "current" else ("The run before", previous)
    if source is None:
        raise InputError("There is no earlier run. Change a setting and run again.")
    return Labelling.from_source(source, f"{title} ({Labelling.from_source(source).title})")


def load_layer(layer: Snapshot, reference: Snapshot, frame: Frame, _: Segmentation) -> Labelling:
    if layer.info is not None and layer.info.display is not None:
        result = steering.painted(layer.info.display.result, layer.info.frame.to_file(layer.data))
        return Labelling.from_source(result, layer.name)
    title = None if layer.path else layer.name  # A file name may identify a patient.
    labelling = Labelling.from_source(to_scan(layer, reference, frame, nearest=True), title)
    legend = layer.info.classes if layer.info else {}  # A sample's truth has one.
    names = {f"Label {value}": name for value, (name, _) in legend.items()}
    rows = labelling.classes.items()
    classes = {k: row | {"name": names.get(row["name"], row["name"])} for k, row in rows}
    return replace(labelling, classes=classes)
