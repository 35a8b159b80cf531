"""The controls and layouts that the panels are built from."""

from collections.abc import Callable
from typing import Any, cast

from magicgui.widgets import ComboBox, Container, Label, PushButton, Widget
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QFormLayout, QFrame, QSizePolicy, QTextEdit

ERROR_COLOR, NOTICE_COLOR = "#d55e00", "#e69f00"
MESSAGE_PADDING_PX = 6  # With less, text that fits would get a scroll bar.


class Button(PushButton):
    def __init__(self, text: str, tooltip: str, slot: Callable[[], object], toggle: bool = False):
        super().__init__(text=text, tooltip=tooltip)
        self.native.setCheckable(toggle)
        self.native.clicked.connect(lambda *_: slot())


class Dropdown(ComboBox):
    """A combo box that a long item, such as a layer's name, does not widen."""

    def __init__(self, label: str, tooltip: str, choices: Any) -> None:
        super().__init__(label=label, tooltip=tooltip, choices=choices)
        policy = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        self.native.setSizeAdjustPolicy(policy)
        self.native.setMinimumContentsLength(6)
        self.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def reload(self, *_: object) -> None:
        """`reset_choices` alone moves renamed items last, and selects a removed one's neighbour."""
        previous = self.value
        with self.changed.blocked():
            self.native.clear()
            self.reset_choices()
            if self.choices:
                self.value = previous if previous in self.choices else self.choices[0]
        if self.value != previous:
            self.changed.emit(self.value)


class TextLabel(Label):
    """Plain text, so that a file name or a class name is never parsed as HTML."""

    def __init__(self, text: str = "", word_wrap: bool = True) -> None:
        super().__init__(value=text)
        self.native.setTextFormat(Qt.TextFormat.PlainText)
        self.native.setWordWrap(word_wrap)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)


class Heading(Label):
    def __init__(self, text: str) -> None:
        super().__init__(value=text)
        self.native.setStyleSheet("font-weight: bold; padding-top: 4px")


class HBox(Container):
    def __init__(self, *widgets: Widget, label: str = "", layout: str = "horizontal") -> None:
        super().__init__(widgets=widgets, layout=layout, labels=False, label=label)
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(4)


class VBox(HBox):
    def __init__(self, *widgets: Widget) -> None:
        super().__init__(*widgets, layout="vertical")


class Form(VBox):
    """Uses a QFormLayout, because magicgui's labels do not align in napari's font."""

    def __init__(self, *widgets: Widget) -> None:
        super().__init__()
        layout = QFormLayout()
        layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for widget in widgets:
            layout.addRow(widget.label, widget.native)
        self.native.layout().addLayout(layout)


class MessageBox(QTextEdit):
    """Plain text that grows to `max_lines`, and scrolls beyond that."""

    def __init__(self, max_lines: int = 4) -> None:
        super().__init__()
        self._max_lines, self._document = max_lines, cast(Any, self.document())
        self.setReadOnly(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self._document.setDocumentMargin(1)
        self._document.documentLayout().documentSizeChanged.connect(self._fit_height)
        self.hide()

    def set_text(self, text: str, border_color: str = NOTICE_COLOR) -> None:
        style = f"background: transparent; padding: 0; border-left: 3px solid {border_color}"
        self.setStyleSheet(f"QTextEdit {{ {style} }}")
        self.setPlainText(text)
        self.setVisible(bool(text))

    def _fit_height(self) -> None:
        max_height = self._max_lines * self.fontMetrics().lineSpacing()
        height = min(int(self._document.size().height()), max_height)
        self.setFixedHeight(height + MESSAGE_PADDING_PX)
