"""Makes docs/images from the built-in sample.

xvfb-run -a -s '-screen 0 1920x1080x24' python docs/make_images.py
"""

import tempfile
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QEventLoop, QSettings, QTimer
from qtpy.QtGui import QCursor

from napari_tsem.plugin.canvas.surfaces import Structure
from napari_tsem.plugin.sample_data import sample_head

OUTPUT_DIRECTORY = Path(__file__).parent / "images"
SIZE = 1366, 768
VENTRICLES_POSITION = -8, 12, 22  # In mm: inferior, posterior and left.
LESIONS_POSITION = -24, 12, 14


def run_event_loop(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def main():
    viewer = napari.Viewer()
    viewer.theme = "dark"
    _, widget = viewer.window.add_plugin_dock_widget("napari-tsem", "Segment")
    viewer.window.resize(*SIZE)
    QCursor.setPos(SIZE[0] + 300, SIZE[1] + 200)

    def wait_until_idle():
        run_event_loop(300)
        while not widget.session.is_idle:
            run_event_loop(300)

    def select_tab(title):
        widget.show_tab(title)
        wait_until_idle()

    def save_screenshot(name):
        wait_until_idle()
        image = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)[..., :3])
        image.save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)

    widget.segment.opener.add_layers(sample_head(voxel_mm=1))
    wait_until_idle()
    widget.views.set_enabled(True)
    widget.segment.run()
    wait_until_idle()
    widget.views.move_crosshair(VENTRICLES_POSITION)
    save_screenshot("viewer")

    select_tab("Regions")
    names = [row["name"] for row in widget.session.current.display.region_rows]
    widget.regions.table.setCurrentCell(names.index("Left hippocampus"), 0)
    save_screenshot("regions")

    select_tab("Segment")
    widget.views.surface_view.set_structure(Structure())
    viewer.layers["sample_flair"].visible, viewer.layers["Classes"].visible = True, False
    widget.footer.outlines.value = True
    widget.views.move_crosshair(LESIONS_POSITION)
    save_screenshot("lesions")

    widget.footer.outlines.value = False
    widget.views.move_crosshair(VENTRICLES_POSITION)
    for role in ("t2", "pd", "flair"):  # Initialization matters more with fewer channels.
        widget.segment.selectors.scans[role].value = ""
    widget.segment.settings["classes"].value = 4
    widget.segment.compare_button.native.click()
    wait_until_idle()
    widget.compare.truth.value = ""
    widget.compare.run()
    save_screenshot("compare")

    widget.compare.sample_button.native.click()
    wait_until_idle()
    widget.footer.prompt_buttons[0].native.click()  # Removes the head's layers.
    save_screenshot("five-classes")
    viewer.close()


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as settings_directory
    ):  # Leaves the user's own settings alone.
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, settings_directory)
        main()
