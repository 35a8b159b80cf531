"""Displaying a saved result over its scans, and prompting for those that are not found."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from ...masking.kind import MaskKind
from ..layers.conversion import show_aligned
from ..layers.metadata import Snapshot, get_info
from ..layers.registry import INPUT_PREFIX
from ..layers.specs import Spec
from ..qt.dialogs import get_preferences
from ..session import Component, Session
from .insertions import InsertionHandler
from .opener import FileOpener
from .scan_search import ScanSearch, list_candidates, search_scans

MAX_SCAN_DIRECTORIES = 20  # That the preferences store as locations of scans.


class ResultRestorer(QObject, Component):
    restored = Signal()  # A saved result's scans are displayed and selected.

    def __init__(self, session: Session, insertions: InsertionHandler, opener: FileOpener) -> None:
        super().__init__()
        self.bind_session(session)
        self._selectors, self._insertions, self._opener = insertions.selectors, insertions, opener
        insertions.restore_requested.connect(self.restore)

    def restore(self, new_layers: list[Any]) -> None:
        """Searches for the current result's scans in the open layers, and then near its files."""
        if (display := self.current.display) is None:
            return
        if not self._insertions.is_awaiting_scans:
            self._insertions.release_inputs()
        scans = filter(_is_original_scan, reversed(self.viewer.layers))
        layers: dict[Any, Any] = {Snapshot.from_layer(layer): layer for layer in scans}
        directories = _get_scan_directories()

        def find_scans() -> Any:
            return search_scans(display.result, list_candidates(display, layers, directories))

        def on_done(search: ScanSearch) -> None:
            if self.current.result is not display.result:
                return
            if not (self._insertions.is_awaiting_scans and search.missing):
                self._finalize_restore(search, layers, new_layers)
            elif any(layers.get(match) in new_layers for match in search.matches.values()):
                self._prompt_for_scans(search, [])  # Only some of them have been opened so far.
                self._insertions.show_reference()
            else:
                self._insertions.switch_subject(new_layers)
                self.messages.show_info("That is not the scan that the saved result was made from.")

        self.jobs.start("Looking for its scans", find_scans, on_done)

    def show_scans(self, search: ScanSearch, open_layers: Mapping[Any, Any]) -> None:
        """`open_layers` maps the snapshots among the candidates to their layers."""
        reused = {c: open_layers[s] for c, s in search.originals.items() if isinstance(s, Snapshot)}
        layers, display = self._show_inputs(search.specs, reused), self.current.display
        if display is not None and search.inputs is not None:
            result = replace(display.result, inputs=search.inputs)
            display = replace(display, result=result, paths=search.paths)
            self.current.attach_inputs(display)
            for channel in result.channels:
                show_aligned(layers[channel], channel, display)
            if "mask" not in layers and result.mask_kind is MaskKind.NONE:
                self._selectors.mask.value = "none"
        self._insertions.show_reference()
        self.current.layers.move_to_top()
        if layer := self.current.layer if display else next(iter(layers.values()), None):
            self._insertions.center_view(layer)
        self.restored.emit()

    def _show_inputs(self, specs: Mapping[str, Spec], layers: dict[str, Any]) -> dict[str, Any]:
        """Adds the scans and masks to `layers`, and selects them. Unsaved painting is kept."""
        registry, stale_roles = self.registry, []
        self._selectors.clear()
        for key in registry.list_roles(INPUT_PREFIX):
            role, layer = key.removeprefix(INPUT_PREFIX), registry.get(key)
            if self.subject.get_unsaved_edits(layer):
                layers[role] = layer
            elif role not in specs and layer not in layers.values():
                stale_roles.append(key)
        registry.remove(*stale_roles)
        for role in [role for role in specs if role not in layers]:
            layers[role] = layer = registry.show(INPUT_PREFIX + role, specs[role])
            layer.name, layer.visible = specs[role].options["name"], False
            self.subject.painted.pop(layer, None)
        for role, layer in layers.items():
            if role in self._selectors.by_role:
                self._selectors.by_role[role].value = layer
        return layers

    def _finalize_restore(self, search: ScanSearch, open_layers: Any, new_layers: list) -> None:
        if self._insertions.is_awaiting_scans:
            # Saved results name no directories. Store these, so that the user is asked only once.
            paths = [Path(path).parent for path in search.paths.values()] + _get_scan_directories()
            names = list(map(str, dict.fromkeys(paths)))
            get_preferences().setValue("scan_folders", names[:MAX_SCAN_DIRECTORIES])
        self.messages.clear_prompt()
        self.show_scans(search, open_layers)
        in_use = [*self.registry.layers.values(), *new_layers, *self._selectors.list_layers()]
        unused_layers = self.subject.list_layers(exclude=in_use)
        self._insertions.is_awaiting_scans = bool(search.missing)
        self._insertions.prompt_removal(unused_layers)
        if search.missing:
            self._prompt_for_scans(search, unused_layers)

    def _prompt_for_scans(self, search: ScanSearch, unused_layers: list[Any]) -> None:
        def skip_search() -> None:
            self.messages.clear_prompt()
            self._insertions.prompt_removal(unused_layers)

        assert self.current.result is not None
        names = ", ".join(self.current.result.files[c] or c.upper() for c in search.missing)
        fallback = "It is shown over its corrected scans." if search.inputs else "It saved none."
        text, opener = f"Not found beside this result: {names}. {fallback}", self._opener
        actions = {"Find scans…": opener.browse_files, "Find DICOM…": opener.browse_directory}
        self.messages.prompted.emit(text, {**actions, "Go on": skip_search})


def _is_original_scan(layer: Any) -> bool:
    """Read by this plugin, and not a saved result's corrected scan."""
    info = get_info(layer) if isinstance(layer, Image) else None
    return info is not None and not info.is_derived and not info.is_saved_copy


def _get_scan_directories() -> list[Path]:
    return [Path(name) for name in get_preferences().value("scan_folders", [], list)]
