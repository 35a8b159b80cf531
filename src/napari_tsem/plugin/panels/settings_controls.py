"""A control for each field of `Settings`. All but `classes` persist between starts of napari."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from magicgui.widgets import CheckBox, FloatSpinBox, SpinBox

from ...errors import InputError
from ...settings import INITS, MAX_CLASSES, MAX_SMOOTHING, METHODS, MIN_CLASSES, Settings
from ..qt.controls import Dropdown
from ..qt.dialogs import get_preferences

MAX_SEED = 2**31 - 1  # The limit of a QSpinBox.
SMOOTHING_STEP = 0.05
AUTO_SMOOTHING = -SMOOTHING_STEP  # The step below 0 represents "auto".
BASIC_FIELDS = ("classes", "method", "anatomy")  # The others are in the Advanced section.
_INIT_TITLES = {
    "tree": "Tree of splits",
    "kmeans": "K-means++",
    "random": "K-means, random",
    "spread": "Evenly spread",
}
_TOOLTIPS = {
    "classes": "m. For a brain, 3 gives CSF, grey matter and white matter.",
    "method": "TS-EM smooths with a Markov random field, and DEM by diffusion.",
    "init": "Where EM starts from.",
    "smoothing": "β per neighbour. 0 turns smoothing off, and Auto follows the scan's noise.",
    "as_published": "The paper's own model: no partial volume, bias field or anatomy.",
    "bias": "Fit a smooth field to each scan.",
    "align": "Correct head motion between scans. Without it, their headers are trusted.",
    "seed": "For the K-means starts.",
    "anatomy": "Guide the fit with a brain template, and measure regions and lesions.",
}


class SettingsControls(dict[str, Any]):
    def __init__(self) -> None:
        inits = [("The method's own", None), *((_INIT_TITLES[name], name) for name in INITS)]
        limits: Any = {"min": AUTO_SMOOTHING, "max": MAX_SMOOTHING, "step": SMOOTHING_STEP}
        super().__init__(
            classes=SpinBox(label="Classes", min=MIN_CLASSES, max=MAX_CLASSES),
            method=Dropdown("Method", "", [(name.upper(), name) for name in METHODS]),
            init=Dropdown("Start", "", inits),
            smoothing=FloatSpinBox(label="Smoothing", **limits),
            as_published=CheckBox(text="As published"),
            bias=CheckBox(text="Correct bias"),
            align=CheckBox(text="Align scans"),
            seed=SpinBox(label="Seed", max=MAX_SEED),
            anatomy=CheckBox(text="Use anatomy"),
        )
        for name, control in self.items():
            control.tooltip = _TOOLTIPS[name]
        self["smoothing"].native.setSpecialValueText("Auto")
        self["as_published"].changed.connect(lambda: self._update_enabled())
        settings = Settings()
        with suppress(InputError, ValueError, TypeError):  # Another version may have written them.
            settings = Settings(**json.loads(get_preferences().value("settings", "{}")))
        # A class count that was chosen for another day's image would cost a head its regions.
        self.set_settings(replace(settings, classes=Settings.classes))

    def get_settings(self) -> Settings:
        values = {name: control.value for name, control in self.items()}
        values["smoothing"] = "auto" if (beta := round(values["smoothing"], 6)) < 0 else beta
        return Settings(**values)

    def set_settings(self, settings: Settings) -> None:
        for name, control in self.items():
            value = min(settings.seed, MAX_SEED) if name == "seed" else getattr(settings, name)
            control.value = AUTO_SMOOTHING if value == "auto" else value
        self._update_enabled()

    def count_advanced_changes(self) -> int:
        values, defaults = self.get_settings().to_record(), Settings().to_record()
        return sum(values[name] != defaults[name] for name in values if name not in BASIC_FIELDS)

    def save(self) -> None:
        get_preferences().setValue("settings", json.dumps(self.get_settings().to_record()))

    def restore_defaults(self) -> None:
        self.set_settings(Settings())
        self.save()

    def _update_enabled(self) -> None:
        self["bias"].enabled = self["anatomy"].enabled = not self["as_published"].value
