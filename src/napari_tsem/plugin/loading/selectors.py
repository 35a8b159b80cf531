"""The combo boxes that select the layers to segment."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from ...errors import InputError
from ...inputs import NO_DETECTION
from ...settings import CONTRASTS
from ..layers.conversion import Selection
from ..layers.metadata import INFO_KEY, Snapshot, get_info, parse_roles
from ..qt.controls import Dropdown
from ..session import Session

OTHER_ROLES = {"other1": "Other", "other2": "Other 2", "other3": "Other 3"}  # With their labels.
MASK_TYPES = Labels, Image
NO_LAYER_ITEMS = (("—", ""),)
MASK_ITEMS = (("Find the brain", "auto"), ("None: every voxel", "none"))
ABNORMAL_ITEMS = (("Detect it", "auto"), ("Do not look for it", NO_DETECTION))


class LayerSelector(Dropdown):
    """Lists `items`, and then the layers of type `kind` that are not drawn from a result."""

    def __init__(self, session: Session, label: str, tooltip: str, kind: Any, items: Any = ()):
        def list_choices(_: object) -> list[tuple[str, Any]]:
            layers = (x for x in session.viewer.layers if isinstance(x, kind) and _is_input(x))
            choices = ((x.name, x) for x in layers if x is not session.current.layer)
            return [*(items or NO_LAYER_ITEMS), *choices]

        super().__init__(label, tooltip, list_choices)
        events, connect = session.viewer.layers.events, session.connections.connect
        connect(lambda _: self.reload(), events.inserted, events.removed, events.renamed)


class InputSelectors:
    def __init__(self, session: Session) -> None:
        self._subject = session.subject
        tooltip = "Any of these will do. The first one chosen sets the grid of the result."
        labels = {role: role.upper() for role in CONTRASTS} | OTHER_ROLES
        self.scans = {role: LayerSelector(session, labels[role], tooltip, Image) for role in labels}
        self.mask = LayerSelector(session, "Mask", "The voxels to segment.", MASK_TYPES, MASK_ITEMS)
        tooltip = "Voxels, such as an artefact, to leave out of the fit and the volumes."
        self.exclude = LayerSelector(session, "Exclude", tooltip, MASK_TYPES)
        tooltip = "Abnormal tissue is left out of the fit and the tissues' volumes, and measured."
        self.abnormal = LayerSelector(session, "Abnormal", tooltip, MASK_TYPES, ABNORMAL_ITEMS)
        self._masks = {"mask": self.mask, "exclude": self.exclude, "abnormal": self.abnormal}
        self.by_role = self.scans | self._masks
        self._fallback: Any = None  # Selected only because no layer's name gave a role.

    def list_scans(self) -> list[Any]:
        """The reference is first."""
        return [selector.value for selector in self.scans.values() if selector.value != ""]

    def list_layers(self) -> list[Any]:
        """The scans and the masks."""
        return [box.value for box in self.by_role.values() if not isinstance(box.value, str)]

    def get_selection(self) -> Selection:
        if not (scans := self.list_scans()):
            raise InputError("Choose a scan first. Open one, or try File > Open Sample > TS-EM.")
        if duplicate := next((layer for layer in scans if scans.count(layer) > 1), None):
            raise InputError(f"{duplicate.name} is chosen twice. Choose each scan once.")
        channels = {r: Snapshot.from_layer(s.value) for r, s in self.scans.items() if s.value != ""}
        exclude = None if self.exclude.value == "" else self._take_snapshot(self.exclude.value)
        abnormal = self.abnormal.value
        abnormal = abnormal if isinstance(abnormal, str) else self._take_snapshot(abnormal)
        return Selection(channels, self._get_mask(), exclude, abnormal)

    def _get_mask(self) -> Snapshot | str:
        """A mask that was created for painting, but is unchanged, gives the option it came from."""
        if isinstance(mask := self.mask.value, str):
            return mask
        if (info := get_info(mask)) is None or info.mask_origin is None:
            return self._take_snapshot(mask)
        if np.array_equal(mask.data, info.mask_origin[0]):
            return info.mask_origin[1]
        return replace(Snapshot.from_layer(mask), is_edited=True)

    def _take_snapshot(self, layer: Any) -> Snapshot:
        return replace(Snapshot.from_layer(layer), is_edited=layer in self._subject.painted)

    def is_new_subject(self, layers: Sequence[Any], has_result: bool) -> bool:
        """Whether newly opened `layers` belong to another subject than the selected scans.

        They do if one has a selected scan's role or another BIDS subject, or if only some are
        samples. One without a role does if the selected scan has none either, or if `has_result`.
        """
        selected = [layer for layer in self.list_scans() if layer not in layers]
        is_fallback = selected == [self._fallback]
        for layer in filter(_is_scan_from_file, layers if selected else ()):
            selector, scans = self._find_selector(layer), (layer, *selected)
            if any(selector is other for other in self._masks.values()):
                continue
            if len({bool((info := get_info(x)) and info.sample_defaults) for x in scans}) > 1:
                return True
            if selector is None:
                if not parse_roles(layer.name) and (has_result or is_fallback):
                    return True
            elif selector.value in selected or _has_two_ids(scans) or (has_result and is_fallback):
                return True
        return False

    def select_by_name(self, layers: Sequence[Any]) -> None:
        """Fills only the roles that have no layer yet."""
        layers = [layer for layer in layers if layer in self.mask.choices]
        matches = {self._find_selector(layer): layer for layer in reversed(layers)}
        matches.pop(None, None)
        other = self.scans["other1"]
        if set(matches) - {self.mask, self.abnormal} and other.value is self._fallback:
            other.value = ""
        for selector, layer in matches.items():
            if isinstance(selector.value, str) and layer not in self.list_scans():
                selector.value = layer
        unmatched = [x for x in layers if x in other.choices and x not in matches.values()]
        if unmatched and not self.list_scans():
            other.value = self._fallback = unmatched[0]

    def clear(self) -> None:
        for selector in self.by_role.values():
            selector.value = selector.choices[0]

    def _find_selector(self, layer: Any) -> Any:
        selector = self.by_role.get(next(iter(parse_roles(layer.name)), ""))
        return selector if selector is not None and layer in selector.choices else None


def _has_two_ids(layers: Sequence[Any]) -> bool:
    """Whether their names give more than one BIDS subject or session."""
    matches = (re.match(r"sub-[a-zA-Z0-9]+(_ses-[a-zA-Z0-9]+)?", layer.name) for layer in layers)
    return len({match[0] for match in matches if match}) > 1


def _is_scan_from_file(layer: Any) -> bool:
    has_file = INFO_KEY in layer.metadata or bool(layer.source.path)
    return isinstance(layer, Image) and has_file and layer.source.parent is None


def _is_input(layer: Any) -> bool:
    return INFO_KEY not in layer.metadata or not layer.metadata[INFO_KEY].is_derived
