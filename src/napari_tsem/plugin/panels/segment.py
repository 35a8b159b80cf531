"""The Segment tab: open scans, select inputs and settings, preview, run and save."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Label
from napari.layers import Labels
from superqt import QCollapsible

from ... import steering
from ...core.progress import Job
from ...errors import InputError
from ...inputs import Inputs
from ...settings import Settings
from ..layers.conversion import Selection, show_aligned
from ..layers.display_result import CLASSES, REGIONS, DisplayResult
from ..layers.frames import Frame
from ..layers.metadata import LayerInfo, get_info
from ..layers.registry import INPUT_PREFIX
from ..layers.result_layers import PREVIEW
from ..layers.specs import Spec, build_mask
from ..loading.insertions import InsertionHandler
from ..loading.opener import FileOpener
from ..loading.restorer import ResultRestorer
from ..loading.selectors import InputSelectors
from ..qt.controls import Button, Form, HBox, VBox
from ..session import Component, Session
from ..session.fitting import fit_selection
from .abnormal import AbnormalControls
from .anatomy_hint import AnatomyHint
from .panel import Panel
from .settings_controls import SettingsControls
from .steer import LesionControls


class SegmentPanel(Panel):
    def __init__(self, session: Session, on_save: Callable, on_compare: Callable) -> None:
        super().__init__(session)
        self.selectors = selectors = InputSelectors(session)
        self.settings = settings = SettingsControls()
        self.opener = opener = FileOpener(session, self.native)
        self.insertions = InsertionHandler(session, selectors, self.native)
        self.restorer = ResultRestorer(session, self.insertions, opener)
        self._result_key: object = None  # The `_compute_input_key` that gave the current result.
        self._has_sample_defaults = False
        self.open_button = Button("Open…", "Scans, masks or a saved result.", opener.browse_files)
        tooltip = "A DICOM series, a saved result or a batch's output."
        self.directory_button = Button("Open folder…", tooltip, opener.browse_directory)
        tooltip = "Labels, fractions and volumes, as BIDS derivatives."
        self.save_button = Button("Save…", tooltip, on_save)
        self.mask_button = Button("Edit", "Paint the mask, then run again.", self._edit_mask)
        self.run_button = Button("Run", "Segment the chosen scans.", self.run)
        self.run_button.native.setStyleSheet("font-weight: bold")
        tooltip = "K-means, EM from it, TS-EM and DEM, side by side."
        self.compare_button = Button("Compare with K-means", tooltip, on_compare)
        *scans, other2, other3 = selectors.scans.values()
        self._advanced_selectors = selectors.exclude, selectors.abnormal, other2, other3
        self._rows = (
            HBox(selectors.mask, self.mask_button, label="Mask"),
            HBox(settings["classes"], Label(value="Method"), settings["method"], label="Classes"),
        )
        self.preview = SlicePreview(session, settings, self._get_selection)
        self.anatomy_hint = AnatomyHint(settings, selectors.mask)
        self.lesions = LesionControls(session)
        self.abnormal = AbnormalControls(session, selectors.abnormal, self.run)
        self.add_widgets(
            HBox(self.open_button, self.directory_button, self.save_button),
            Form(*scans, *self._rows),
            HBox(settings["anatomy"], self.preview.checkbox),
            self.anatomy_hint.row,
            HBox(self.run_button, self.compare_button),
            self.lesions.row,
            self.abnormal.row,
            self._build_advanced_section(),
        )
        for control in (*settings.values(), *self._advanced_selectors):
            control.changed.connect(self._update_advanced_title)
        for selector in selectors.by_role.values():
            selector.changed.connect(self.preview.stop)
        self._update_advanced_title()
        self.insertions.reference_inserted.connect(self._apply_sample_defaults)
        self.restorer.restored.connect(self._show_saved_settings)
        self.current.replaced.connect(partial(setattr, self, "_result_key", None))
        if layers := selectors.list_scans():
            self._apply_sample_defaults(layers[0])

    def _build_advanced_section(self) -> QCollapsible:
        settings, tooltip = self.settings, "Every setting back to its default."
        self._advanced_box = VBox(
            Form(*self._advanced_selectors, *(settings[k] for k in ("init", "seed", "smoothing"))),
            HBox(settings["bias"], settings["align"], settings["as_published"]),
            Button("Restore defaults", tooltip, settings.restore_defaults),
        )
        self.advanced = QCollapsible("Advanced", collapsedIcon="▶")
        self.advanced.setDuration(0)
        for widget in list[Any]([self.advanced, self.advanced.content()]):
            widget.layout().setContentsMargins(0, 0, 0, 0)
        self.advanced.addWidget(self._advanced_box.native)
        self.advanced.collapse(animate=False)
        return self.advanced

    def update_controls(self) -> None:
        buttons = self.open_button, self.directory_button, self.run_button, self.compare_button
        for button in (*buttons, self.mask_button):
            button.enabled = not self.jobs.is_busy
        # An inactive result can be saved too, because its files are named after its scan.
        self.save_button.enabled = self.current.display is not None and not self.jobs.is_busy

    def on_leave(self) -> None:
        self.preview.stop()

    def _update_advanced_title(self) -> None:
        """A persisted setting must not take effect unnoticed."""
        count = sum(selector.value not in ("", "auto") for selector in self._advanced_selectors)
        count += self.settings.count_advanced_changes()
        self.advanced.setText(f"Advanced ({count} changed)" if count else "Advanced")

    def _apply_sample_defaults(self, layer: Any) -> None:
        """A sample sets its class count and mask. They do not carry over to the next subject."""
        defaults = info.sample_defaults if (info := get_info(layer)) else {}
        if defaults or self._has_sample_defaults:
            self.settings["classes"].value = defaults.get("classes", Settings.classes)
        if defaults and isinstance(self.selectors.mask.value, str):
            self.selectors.mask.value = defaults["mask"]
        self._has_sample_defaults = bool(defaults)

    def _show_saved_settings(self) -> None:
        if (result := self.current.result) is not None:
            self.settings.set_settings(result.settings)
            self.abnormal.restore_selection()
            self._result_key = self._compute_input_key()

    def _get_selection(self) -> Selection | None:
        try:
            return self.selectors.get_selection()
        except InputError as error:
            self.messages.report_exception(error)
            return None

    @property
    def is_up_to_date(self) -> bool:
        """Whether the result is of the selected scans, masks and settings."""
        return self.current.active is not None and self._result_key == self._compute_input_key()

    def _compute_input_key(self) -> object:
        values = [selector.value for selector in self.selectors.by_role.values()]
        masks = (np.ascontiguousarray(value.data) for value in values if isinstance(value, Labels))
        identities = (getattr(value, "unique_id", value) for value in values)
        return *identities, *(zlib.crc32(mask.data) for mask in masks), self.settings.get_settings()

    def run(self, on_done: Callable[[], object] = lambda: None) -> None:
        display = self.current.active
        is_from_disk = display and display.cached_inputs is None and not display.result.edits
        if is_from_disk and self.is_up_to_date:
            # A fit within its saved mask, or of its saved scans, would change the volumes slightly.
            self.messages.show_info("Nothing has changed since this result was saved. It is kept.")
            self.insertions.show_reference()
            self.current.layer.visible = True
        elif (selection := self._get_selection()) is not None:
            self._start_fit(selection, on_done)

    def _start_fit(self, selection: Selection, on_done: Callable[[], object]) -> None:
        key, frames = self._compute_input_key(), list[Frame]()
        scans, layers = self.selectors.list_scans(), self.selectors.list_layers()

        def show_result(display: DisplayResult) -> None:
            self.abnormal.mark_fitted(selection)
            self.current.replace(display)
            self._result_key = key
            self.subject.mark_fitted(layers)
            if len(scans) == len(display.result.channels):  # An RGB image gives three.
                for layer, channel in zip(scans, display.result.channels, strict=True):
                    self.defer(show_aligned, layer, channel, display)
            on_done()

        def show_preview(labels: np.ndarray) -> None:
            self.current.layers.show_preview(labels, frames[0], in_classes=True)

        self.settings.save()
        self._show_reference()
        fit = partial(fit_selection, selection, self.settings.get_settings(), frames.append)
        self.jobs.start("Starting", fit, show_result, show_preview)

    def adopt_result(self, display: DisplayResult, is_refit: bool) -> None:
        """The controls keep their values, so that a fit's start never passes to the next head."""
        key = self._result_key if is_refit else None  # Comparing again must not run again.
        self.current.replace(display)
        self._result_key = key

    def _show_reference(self) -> None:
        self.session.main_view_requested.emit()
        self.defer(self.insertions.show_reference)

    def _edit_mask(self) -> None:
        if isinstance(self.selectors.mask.value, Labels):
            self._start_painting(self.selectors.mask.value)
        elif (selection := self._get_selection()) is not None:
            display = self.current.display if self.is_up_to_date else None

            def add_mask(spec: Spec) -> None:
                self.registry.release(INPUT_PREFIX + "mask")  # It may have been painted.
                self._start_painting(self.registry.show(INPUT_PREFIX + "mask", spec))
                self._result_key = self._compute_input_key() if display else None

            self._show_reference()
            compute = partial(_compute_mask, selection, display)
            self.jobs.start("Starting", compute, partial(self.defer, add_mask))

    def _start_painting(self, mask: Any) -> None:
        self.selectors.mask.value = self.viewer.layers.selection.active = mask
        mask.visible, mask.selected_label, mask.mode = True, 1, "paint"
        for layer in filter(None, map(self.registry.get, (CLASSES, REGIONS))):
            layer.visible = False
        self.messages.show_info("Paint or erase the mask, then press Run.")


class SlicePreview(Component):
    """A fast fit of the displayed slice, which is repeated when the slice or a setting changes."""

    def __init__(self, session: Session, settings: SettingsControls, get_selection: Callable):
        self.bind_session(session)
        self._settings, self._get_selection = settings, get_selection
        self._worker, dims = self.jobs.create_worker(), self.viewer.dims
        self._prepared: tuple[Inputs, Frame, np.ndarray] | None = None
        tooltip = "Fit only the slice in view, as you change the settings. Run fits the whole scan."
        self.checkbox = CheckBox(text="Preview this slice", tooltip=tooltip)
        self.checkbox.changed.connect(self._on_toggled)
        for control in settings.values():
            control.changed.connect(self._update_preview)
        settings["align"].changed.connect(self.stop)
        self.connections.connect(self._update_preview, dims.events.point, dims.events.order)
        session.state_changed.connect(self._on_state_changed)
        self.current.changed.connect(self.stop)
        self.registry.deleted.connect(self._on_deleted)

    def stop(self) -> None:
        self.checkbox.value = False

    def _on_toggled(self, is_checked: bool) -> None:
        self._prepared = None
        self._worker.cancel()
        if not is_checked:
            self.current.layers.close_preview()
        elif (selection := self._get_selection()) is None:
            self.stop()
        else:
            prepare = partial(_prepare_preview, selection, self._settings["align"].value)
            self.jobs.start("Starting", prepare, partial(self._on_prepared, selection))

    def _on_prepared(self, selection: Selection, prepared: tuple[Inputs, Frame]) -> None:
        self._prepared = (*prepared, np.linalg.inv(selection.reference.affine))
        self._update_preview()

    def _on_state_changed(self) -> None:
        self.checkbox.enabled = not self.jobs.is_busy
        # Another job has started, or the preparation has ended without inputs.
        if self.jobs.is_busy == (self._prepared is not None):
            self.stop()

    def _on_deleted(self, role: str, _layer: object) -> None:
        if role == PREVIEW:
            self.stop()

    def _update_preview(self, *_: object) -> None:
        if self._prepared is None:
            return
        (inputs, frame, world_to_voxel), dims = self._prepared, self.viewer.dims
        axis, index = int(np.argmin(inputs.grid.shape)), 0
        if min(inputs.grid.shape) > 1 and len(frame.shape) == dims.ndim == 3:
            axis, voxel = frame.to_file_axis(dims.order[0]), world_to_voxel @ [*dims.point, 1]
            index = frame.convert_slice_index(axis, round(voxel[dims.order[0]]))
        fit = partial(_fit_slice, inputs, self._settings.get_settings(), axis, index)
        self._worker.start(fit, partial(self.current.layers.show_preview, frame=frame))


def _compute_mask(selection: Selection, display: DisplayResult | None) -> Job[Spec]:
    if display is not None:  # The result's mask, which may have been painted.
        brain, frame = display.result.brain, display.frame
    else:
        reference = dict(list(selection.channels.items())[:1])
        inputs, frame = yield from Selection(reference, selection.mask, None).prepare(align=False)
        brain = inputs.brain
    info = LayerInfo(frame, mask_origin=(frame.to_layer(brain), selection.mask))
    return build_mask("Brain mask", brain, info)


def _prepare_preview(selection: Selection, align: bool) -> Job[tuple[Inputs, Frame]]:
    inputs, frame = yield from selection.prepare(align)
    return selection.apply_abnormal(inputs, frame), frame


def _fit_slice(inputs: Inputs, settings: Settings, axis: int, index: int) -> np.ndarray:
    labels = np.zeros_like(inputs.mask, np.uint8)
    if 0 <= index < labels.shape[axis]:
        with suppress(InputError):  # A slice with too few mask voxels stays blank.
            slice_labels = steering.preview_slice(inputs, settings, axis, index)
            np.moveaxis(labels, axis, 0)[index] = slice_labels
    return labels
