"""What "Use anatomy" does with the chosen settings, and why a result has no regions."""

from typing import Any

from ...result.segmentation import Segmentation
from ...settings import Settings
from ...tissues import TISSUES
from ..qt.controls import NOTICE_COLOR, Button, HBox, TextLabel
from .settings_controls import SettingsControls

CLASS_COUNT = len(TISSUES)


class AnatomyHint:
    def __init__(self, settings: SettingsControls, mask_selector: Any) -> None:
        self._settings, self._mask_selector = settings, mask_selector
        self.label, tooltip = TextLabel(), "CSF, GM and WM, which regions and lesions need."
        self.button = Button(f"Use {CLASS_COUNT} classes", tooltip, self._reset_class_count)
        self.row = HBox(self.label, self.button)
        self.row.native.layout().setStretch(0, 1)
        for control in (*settings.values(), mask_selector):
            control.changed.connect(self._update_text)
        self._update_text()

    def _reset_class_count(self) -> None:
        self._settings["classes"].value = CLASS_COUNT

    def _update_text(self) -> None:
        settings, mask = self._settings.get_settings(), self._mask_selector.value
        is_warning = _loses_regions(settings) and mask != "none"
        self.label.value, self.button.visible = _describe_anatomy(settings, mask), is_warning
        self.label.native.setStyleSheet(f"color: {NOTICE_COLOR}" if is_warning else "")


def list_region_notes(result: Segmentation) -> list[str]:
    if not (_loses_regions(result.settings) and result.mask_kind.is_brain):
        return []
    return [
        f"With {result.settings.classes} classes there are no regions, lesions or intracranial "
        f"volume. Set Classes to {CLASS_COUNT} and run again to get them."
    ]


def _loses_regions(settings: Settings) -> bool:
    return settings.anatomy and not settings.as_published and settings.classes != CLASS_COUNT


def _describe_anatomy(settings: Settings, mask: object) -> str:
    if settings.as_published or not settings.anatomy:
        return "Without anatomy there are no regions or lesions."
    if mask == "none":
        return "Anatomy needs a brain mask, so it does nothing."
    if settings.classes == CLASS_COUNT:
        return "Anatomy guides the fit, and adds regions and lesions."
    return f"With {settings.classes} classes, anatomy does nothing: no regions or lesions."
