"""Editing the result: the Steer tab's class tools and training strokes, and the lesion controls."""

from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import Label, Slider
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QInputDialog

from ... import steering
from ...result.base import PALETTE
from ...settings import MAX_CLASSES
from ..canvas.area import CanvasArea
from ..layers.display_result import LESIONS
from ..layers.metadata import Classes, LayerInfo
from ..layers.result_layers import PAINTABLE_ROLES
from ..layers.specs import build_classes, build_labels, build_legend
from ..qt.controls import Button, Dropdown, HBox, Heading, TextLabel
from ..qt.tables import Table
from ..session import Component, Session
from .panel import Panel

STROKES = "Strokes"
BRUSH_SIZE = 3  # In voxels. napari's 10 is wider than the cortex, and than most lesions.
TOOL_PROMPTS = {
    "Split": "Click the class to split in two",
    "Merge": "Click the two classes to merge",
    "Rename": "Click the class to rename",
    "Colour": "Click the class to recolour",
}


class SteerPanel(Panel):
    def __init__(self, session: Session, table: Table, area: CanvasArea) -> None:
        super().__init__(session)
        self._tool, self._first_class = "", -1  # The latter is a merge's first class index.
        self._valid_class_counts: set[int] = set()  # At which the strokes' labels are valid.
        self.tools = {
            name: Button(name, f"{prompt}.", partial(self.select_tool, name), toggle=True)
            for name, prompt in TOOL_PROMPTS.items()
        }
        self.prompt, tooltip = TextLabel(), "The class that your strokes show."
        self.stroke_class = Dropdown("Class", tooltip, lambda _: self._list_classes())
        tooltip = "Mark a few clear examples."
        self.strokes_button = Button("Paint strokes", tooltip, self._paint_strokes)
        self.refit_button = Button("Refit", "Fit again from here. Strokes stay fixed.", self.refit)
        self.paint_button = Button("Paint on the result", "With napari's own tools.", self.paint)
        tooltip = "Take back the last change. Ctrl+Z does the same."
        self.undo_button = Button("Undo", tooltip, self.current.undo)
        self.add_widgets(
            Heading("Classes"),
            HBox(*self.tools.values()),
            self.prompt,
            Heading("Teach"),
            TextLabel("Paint a few examples of a class, such as a cyst, then refit."),
            HBox(self.stroke_class, self.strokes_button, self.refit_button),
            Heading("Correct"),
            TextLabel("A painted voxel is wholly its class. The table and saved files follow."),
            HBox(self.paint_button, self.undo_button),
        )
        self.clear_tool()
        self.stroke_class.changed.connect(self._update_brush_label)
        table.cellClicked.connect(self._apply_tool)
        area.clicked.connect(self._on_canvas_clicked)
        self.current.changed.connect(self._on_result_changed)
        self.current.replaced.connect(self._on_result_replaced)

    def update_controls(self) -> None:
        is_ready, tools = self.session.is_ready, self.tools.values()
        for control in (*tools, self.stroke_class, self.strokes_button, self.paint_button):
            control.enabled = is_ready
        self.refit_button.enabled = is_ready and STROKES in self.registry.layers
        self.undo_button.enabled = is_ready and self.current.can_undo

    def select_tool(self, tool: str) -> None:
        """Selecting the active tool again deselects it."""
        was_active = tool == self._tool
        self.clear_tool()
        if not was_active:
            self._tool = tool
            self.prompt.value = f"{TOOL_PROMPTS[tool]}, in the image or the table."
            self.tools[tool].native.setChecked(True)
            self._activate_layer(self.current.layer, "pan_zoom")

    def clear_tool(self) -> None:
        self._tool, self._first_class = "", -1
        self.prompt.value = "Choose a tool, then click a class."
        for button in self.tools.values():
            button.native.setChecked(False)

    on_leave = clear_tool

    def _on_canvas_clicked(self, position: Any) -> None:
        display = self.current.display
        if self._tool and display and (voxel := display.frame.find_voxel(position)) is not None:
            # Deferred out of napari's mouse handler, because a dialog may open.
            self.defer(self._apply_tool, int(self.current.layer.data[voxel]) - 1)

    def _apply_tool(self, k: int, _column: int = 0) -> None:
        """`k` is a class index, which is also its row in the table."""
        result, edit = self.current.result, self.current.edit
        tool, first = self._tool, self._first_class
        if result is None or not tool or not 0 <= k < len(result.names) or k == first:
            return
        if tool == "Merge" and first < 0:
            self._first_class = k
            self.prompt.value = f"Click the class to merge with {result.names[k]}."
            return
        self.clear_tool()
        if tool == "Split":
            edit("Splitting", partial(steering.split, k=k), on_done=self._release_strokes)
        elif tool == "Merge":
            edit("Merging", partial(steering.merge, a=first, b=k), on_done=self._release_strokes)
        elif tool == "Rename":
            name, ok = QInputDialog.getText(self.native, "TS-EM", "Name:", text=result.names[k])
            if ok and name != result.names[k]:
                edit("Renaming", partial(steering.rename, k=k, name=name))
        elif (color := QColorDialog.getColor(QColor(result.colors[k]), self.native)).isValid():
            edit("Colouring", partial(steering.recolor, k=k, color=color.name()), "recoloured")

    def _list_classes(self) -> list[tuple[str, int]]:
        names = self.current.result.names if self.current.result else ()
        new_class = [("A new class", len(names) + 1)] if len(names) < MAX_CLASSES else []
        return new_class + [(name, label) for label, name in enumerate(names, 1)]

    def _build_stroke_classes(self) -> Classes:
        result = self.display.result
        unused_color = next((color for color in PALETTE if color not in result.colors), "#ffffff")
        return build_classes((*result.names, "New class"), (*result.colors, unused_color))

    def _paint_strokes(self) -> None:
        self.clear_tool()
        self._activate_layer(self.registry.get(STROKES) or self._add_strokes_layer(), "paint")
        self._update_brush_label()

    def _add_strokes_layer(self) -> Any:
        """With the strokes that the result was fitted to, if any."""
        result, classes = self.display.result, self._build_stroke_classes()
        strokes = np.zeros_like(result.labels) if result.strokes is None else result.strokes
        info = LayerInfo(self.display.frame, classes=classes, is_derived=True)
        layer = self.registry.show(STROKES, build_labels(STROKES, strokes, info, opacity=1))
        layer.brush_size, self._valid_class_counts = BRUSH_SIZE, {len(result.names)}
        self.update_controls()
        return layer

    def _update_brush_label(self) -> None:
        if (layer := self.registry.get(STROKES)) is not None and self.stroke_class.value:
            layer.selected_label = self.stroke_class.value

    def refit(self) -> None:
        layer = self.registry.get(STROKES)
        strokes = self.display.frame.to_file(np.array(layer.data))
        if max_label := int(strokes.max()):
            self._valid_class_counts.add(max(max_label, len(self.display.result.names)))
            fit = partial(steering.teach, strokes=strokes)
            self.current.edit("Refitting", fit, on_done=partial(self.subject.mark_fitted, [layer]))
        else:
            self.messages.show_error("There are no strokes yet. Paint some on the image.")

    def paint(self) -> None:
        self.clear_tool()
        self.current.layer.brush_size = BRUSH_SIZE
        self._activate_layer(self.current.layer, "paint")

    def _activate_layer(self, layer: Any, mode: str) -> None:
        self.viewer.layers.selection.active = layer
        layer.visible, layer.mode = True, mode

    def _on_result_changed(self) -> None:
        self.clear_tool()
        self.stroke_class.reload()
        class_count = len(self.current.result.names) if self.current.result else 0
        # After a refit is undone, a class that an undone merge restores is not the strokes' class.
        self._valid_class_counts = {n for n in self._valid_class_counts if n <= class_count}
        if class_count not in self._valid_class_counts:
            self._release_strokes()
        elif (layer := self.registry.get(STROKES)) is not None:
            for key, value in build_legend(self._build_stroke_classes()).items():
                setattr(layer, key, value)

    def _on_result_replaced(self) -> None:
        self._release_strokes()
        if (result := self.current.result) is not None and result.strokes is not None:
            self.defer(self._restore_strokes, result.strokes)

    def _restore_strokes(self, strokes: np.ndarray) -> None:
        if self.current.result is not None and self.current.result.strokes is strokes:
            self._add_strokes_layer()

    def _release_strokes(self) -> None:
        """Their labels now mean other classes. A painted layer stays in the viewer, hidden."""
        for layer in self.registry.release(STROKES):
            if layer not in self.subject.painted:
                self.defer(self.registry.remove_layers, [layer])
            layer.name, layer.visible, layer.mode = "Earlier strokes", False, "pan_zoom"
        self.stroke_class.value = self.stroke_class.choices[0]
        self.update_controls()


class LesionControls(Component):
    """A row of the Segment tab, which is visible while the result has lesions."""

    def __init__(self, session: Session) -> None:
        self.bind_session(session)
        tooltip = "Higher finds fainter lesions. What you painted holds at any sensitivity."
        self.sensitivity = Slider(min=0, max=100, tooltip=tooltip)
        tooltip = "Add lesions with the brush, or erase them."
        self.paint_button = Button("Paint", tooltip, self._start_painting)
        self.row = HBox(Label(value="Lesion sensitivity"), self.sensitivity, self.paint_button)
        self.sensitivity.changed.connect(self._set_sensitivity)
        session.state_changed.connect(self._update_controls)
        self._update_controls()

    def show_layer(self) -> None:
        """Recreates the layer if it was deleted."""
        if LESIONS not in self.registry.layers and self.current.display is not None:
            self.current.layers.draw(self.current.display, keep_data=PAINTABLE_ROLES)
        self.registry.get(LESIONS).visible = True

    def _update_controls(self) -> None:
        lesions = self.current.active.result.lesion_map if self.current.active else None
        self.row.visible, self.row.enabled = lesions is not None, self.session.is_ready
        if lesions is not None and not self.current.is_adjusting:
            with self.sensitivity.changed.blocked():
                self.sensitivity.value = lesions.sensitivity

    def _set_sensitivity(self, sensitivity: int) -> None:
        self.show_layer()
        action = partial(steering.with_sensitivity, sensitivity=sensitivity)
        self.current.adjust(action, "changed the lesion sensitivity")

    def _start_painting(self) -> None:
        self.show_layer()
        layer = self.viewer.layers.selection.active = self.registry.get(LESIONS)
        layer.brush_size, layer.selected_label, layer.mode = BRUSH_SIZE, 1, "paint"
