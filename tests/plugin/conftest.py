"""The real widget in a real viewer, opened through the manifest and driven as a user would."""

import gc
import os
from functools import cache

import nibabel as nib
import numba
import numpy as np
import pytest
from scipy import ndimage

pytest.importorskip("napari")

import phantom
from qtpy.QtCore import QMimeData, QPoint, QPointF, QSettings, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox, QPushButton

from napari_tsem import Settings, segment
from napari_tsem.cohort.batch import Resources, run_batch
from napari_tsem.cohort.listing import list_study
from napari_tsem.core.progress import finish
from napari_tsem.io.grid import Grid
from napari_tsem.io.write import write_nifti

# As on macOS, where this layer aborts the process if two threads enter it at once.
os.environ["NUMBA_THREADING_LAYER"] = "workqueue"
numba.config.reload_config()

NO_GL = os.getenv("QT_QPA_PLATFORM") == "offscreen"
LEFT_BUTTON = Qt.MouseButton.LeftButton
TIMEOUT_MS = 120_000  # The first run may have to compile.


@pytest.fixture(autouse=True)
def _stub_opengl(request, monkeypatch):
    if NO_GL:
        if request.node.get_closest_marker("pixels"):
            pytest.skip("needs OpenGL: install xvfb")
        import napari._vispy  # noqa: F401  Importing it rebinds vispy's GL functions.
        from vispy.gloo import gl

        monkeypatch.setattr(gl, "glGetParameter", lambda p: "" if p == gl.GL_EXTENSIONS else 2048)


@pytest.fixture(scope="session", autouse=True)
def _freeze_imports():
    """napari collects garbage on each layer removal. Exempt the imported objects."""
    import napari_tsem.plugin.widget  # noqa: F401

    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolate_preferences(tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("settings"))
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, directory)


class Head:
    """The phantom and its mask as files, and the library's results for them."""

    def __init__(self, directory):
        sample = phantom.create_sample(voxel_mm=3)
        # An axis order that is not its own inverse, so that an inverted permutation fails.
        images = {
            name: nib.Nifti1Image(scan.data, scan.grid.affine).as_reoriented(
                [[1, -1], [2, 1], [0, 1]]
            )
            for name, scan in (sample.scans | {"truth": sample.truth}).items()
        }
        volumes = {name: np.asarray(image.dataobj) for name, image in images.items()}
        self.truth = volumes["truth"].astype(np.uint8)
        self.grid = Grid.from_affine(self.truth.shape, images["truth"].affine)
        volumes |= {"mask": self.truth > 0, "truth": self.truth}
        self.files = {name: directory / f"{name}.nii.gz" for name in volumes}
        for name, volume in volumes.items():
            write_nifti(self.files[name], volume, self.grid)
        self.segment = cache(self._segment_files)

    def _segment_files(self, *roles, **settings):
        return segment(**{role: self.files[role] for role in roles}, **settings)


@pytest.fixture(scope="session")
def head(tmp_path_factory):
    return Head(tmp_path_factory.mktemp("head"))


@pytest.fixture(scope="session")
def batch(head, tmp_path_factory):
    """A directory with list.csv and its output: two scans on different grids, and a corrupt one."""
    directory, t1 = tmp_path_factory.mktemp("batch"), nib.load(head.files["t1"])
    nib.save(t1, directory / "a.nii")
    nib.save(
        t1.slicer[3:-2, 2:-3, 2:].as_reoriented([[2, 1], [0, -1], [1, 1]]), directory / "b.nii"
    )
    (directory / "z.nii").write_bytes(b"no scan")
    lines = (f"{name},{name}.nii,{head.files['mask']}\n" for name in "abz")
    (directory / "list.csv").write_text("subject,t1,mask\n" + "".join(lines))
    study = list_study(directory / "list.csv")
    finish(run_batch(study, directory / "out", Settings(), "auto", Resources(jobs=1)))
    return directory


class User:
    def __init__(self, viewer, qtbot, monkeypatch, head):
        self.viewer, self.qtbot, self.monkeypatch, self.head = viewer, qtbot, monkeypatch, head
        self.questions = self.mock_confirmation(False)
        self.open_widget()

    def open_widget(self):
        _, widget = self.viewer.window.add_plugin_dock_widget("napari-tsem", "Segment")
        self.widget, self.session, self.current = widget, widget.session, widget.session.current

    def close_widget(self):
        self.widget.native.parent().destroyOnClose()

    @property
    def message(self):
        return self.widget.footer.message.toPlainText()

    @property
    def prompt(self):
        return self.widget.footer.prompt.toPlainText()

    @property
    def layer_names(self):
        return [layer.name for layer in self.viewer.layers]

    def wait(self):
        self.qtbot.waitUntil(lambda: self.session.is_idle, timeout=TIMEOUT_MS)

    def disable_atlas(self):
        """For tests of behaviour that does not depend on the fit. It is much faster."""
        self.widget.segment.settings["anatomy"].value = False

    def click(self, control, wait=True):
        """`control` is a widget, or the text of a button."""
        if isinstance(control, str):
            buttons = self.widget.native.findChildren(QPushButton)
            native = [button for button in buttons if button.text() == control][-1]
        else:
            native = control.native
        assert native.isEnabled(), f"{native.text()} is disabled"
        self.qtbot.mouseClick(native, LEFT_BUTTON, pos=QPoint(8, native.height() // 2))
        if wait:
            self.wait()

    def press(self, control, key):
        self.qtbot.keyClick(control.native, key)
        self.wait()

    def select_item(self, selector, text):
        view = selector.native.view()
        assert selector.native.findText(text) >= 0
        selector.native.showPopup()
        view.setCurrentIndex(view.model().index(selector.native.findText(text), 0))
        self.qtbot.keyClick(view, Qt.Key.Key_Enter)
        self.wait()

    def select_tab(self, title):
        bar = self.widget.tabs.tabBar()
        index = [bar.tabText(n) for n in range(bar.count())].index(title)
        self.qtbot.mouseClick(bar, LEFT_BUTTON, pos=bar.tabRect(index).center())
        assert bar.currentIndex() == index
        self.wait()

    def mock_dialog(self, dialog_class, method, return_value):
        self.monkeypatch.setattr(dialog_class, method, lambda *_, **__: return_value)

    def mock_open_dialog(self, *paths):
        self.mock_dialog(QFileDialog, "getOpenFileNames", (list(map(str, paths)), ""))

    def mock_directory_dialog(self, directory):
        self.mock_dialog(QFileDialog, "getExistingDirectory", str(directory))

    def mock_save_dialog(self, path):
        self.mock_dialog(QFileDialog, "getSaveFileName", (str(path), ""))

    def mock_confirmation(self, is_confirmed):
        """Answers every question with Yes or No, and returns the list that records them."""
        questions = []

        def record_question(box):
            questions.append(box.text())
            return getattr(QMessageBox.StandardButton, "Yes" if is_confirmed else "No")

        self.monkeypatch.setattr(QMessageBox, "exec", record_question)
        return questions

    def open(self, *files):
        self.mock_open_dialog(*(self.head.files.get(file, file) for file in files))
        self.click(self.widget.segment.open_button)

    def open_directory(self, directory):
        self.mock_directory_dialog(directory)
        self.click(self.widget.segment.directory_button)

    def run(self, *files):
        if files:
            self.open(*files)
        self.click(self.widget.segment.run_button)
        assert self.message == ""
        return self.current.result

    def get_column(self, heading, table=None):
        table = table or self.widget.footer.table
        headings = [table.horizontalHeaderItem(c).text() for c in range(table.columnCount())]
        return [table.item(r, headings.index(heading)).text() for r in range(table.rowCount())]

    def click_row(self, row, table=None):
        table = table or self.widget.footer.table
        table.scrollToItem(table.item(row, 0))
        self.qtbot.mouseClick(
            table.viewport(), LEFT_BUTTON, pos=table.visualItemRect(table.item(row, 0)).center()
        )
        self.wait()

    def find_deepest_voxel(self, layer, label):
        depth = ndimage.distance_transform_edt(layer.data == label)
        return np.unravel_index(depth.argmax(), depth.shape)

    @property
    def clipboard(self):
        return QApplication.clipboard().text()

    def _map_to_canvas(self, layer, index, pane):
        """In a pane, or else in the main canvas, which is first moved to that slice."""
        position, dims = layer.data_to_world(index), self.viewer.dims
        if pane is None:
            dims.set_point(dims.order[0], position[dims.order[0]])
        overlay = self.widget.views.overlay if pane is None else pane.overlay
        return overlay.parent(), QPoint(*map(round, overlay.map_to_canvas(position)))

    def click_voxel(self, layer, index, pane=None):
        native, point = self._map_to_canvas(layer, index, pane)
        self.qtbot.mouseClick(native, LEFT_BUTTON, pos=point)
        self.wait()

    def click_twice(self, canvas):
        self.qtbot.mouseDClick(canvas, LEFT_BUTTON)
        self.qtbot.mouseRelease(canvas, LEFT_BUTTON)
        self.wait()

    def move_mouse(self, layer, index, pane=None):
        native, point = self._map_to_canvas(layer, index, pane)
        self.qtbot.mousePress(
            native, LEFT_BUTTON, pos=point
        )  # Xvfb drops a move with no button down.
        self.qtbot.mouseMove(native, point)
        self.qtbot.mouseRelease(native, LEFT_BUTTON, pos=point)

    def press_undo(self):
        area = self.widget.area
        canvas = area.panes[0].canvas if area.panes else area.main.canvas.native
        self.qtbot.keyClick(canvas, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
        self.wait()

    def drop(self, *paths):
        data, target = QMimeData(), self.widget.area.main
        data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        arguments = Qt.DropAction.CopyAction, data, LEFT_BUTTON, Qt.KeyboardModifier.NoModifier
        QApplication.sendEvent(target, QDragEnterEvent(QPoint(9, 9), *arguments))
        QApplication.sendEvent(target, QDropEvent(QPointF(9, 9), *arguments))
        self.wait()


@pytest.fixture
def user(request, make_napari_viewer, qtbot, monkeypatch, head):
    user = User(make_napari_viewer(), qtbot, monkeypatch, head)
    if request.node.get_closest_marker("pixels"):  # After docking, so no panes are preloaded.
        user.viewer.window.resize(1366, 768)
        user.widget.native.window().show()
        qtbot.waitExposed(user.widget.native.window())
    return user
