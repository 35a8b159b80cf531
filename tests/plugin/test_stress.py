"""Seeded random use. TSEM_STRESS_SEEDS="1 2 3" tries other sequences."""

import os
import random
import sys

import nibabel as nib
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from napari_tsem import Settings
from napari_tsem.plugin.qt.tables import format_ml

SEEDS = [int(seed) for seed in os.getenv("TSEM_STRESS_SEEDS", "0").split()]
ROUND_COUNT = int(os.getenv("TSEM_STRESS_ROUNDS", "2"))  # How often each action is performed.


def list_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("napari_tsem.")]
    return [x for module in modules for x in vars(module).values() if isinstance(x, Dispatcher)]


def build_actions(user, rng, batch):
    def click_if_enabled(control):
        if control.enabled:
            user.click(control, wait=False)

    def apply_to_random_layer(action):
        if user.viewer.layers:
            action(rng.choice(list(user.viewer.layers)))

    def paint_classes():
        if (layer := user.current.layer) is not None and layer.editable:
            layer.paint(
                [size // 2 + rng.randint(-8, 8) for size in layer.data.shape], rng.randint(0, 3)
            )

    def edit_classes():
        click_if_enabled(user.widget.steer.tools[rng.choice(["Split", "Merge"])])
        for row in rng.sample(range(3), 2):
            user.widget.footer.table.cellClicked.emit(row, 0)

    def start_run():
        if not user.widget.segment.selectors.list_scans():
            user.wait()
            user.open("t1", "mask")
        click_if_enabled(user.widget.segment.run_button)

    def move_cursor():
        if user.viewer.layers:
            user.viewer.cursor.position = tuple(map(rng.uniform, *user.viewer.layers.extent.world))

    def step_review():
        panel = user.widget.review
        if panel.review is None:
            user.mock_directory_dialog(batch / "out")
            click_if_enabled(user.widget.segment.directory_button)
            user.wait()
        click_if_enabled(rng.choice([panel.next_button, panel.next_button, panel.back_button]))

    def reopen_result():
        user.mock_directory_dialog(batch / f"out/sub-{rng.choice('ab')}/anat")
        click_if_enabled(user.widget.segment.directory_button)

    def click_prompt_button():
        if buttons := list(user.widget.footer.prompt_buttons):
            user.mock_open_dialog(batch / f"{rng.choice('ab')}.nii")
            click_if_enabled(
                rng.choice([button for button in buttons if "DICOM" not in button.text])
            )

    return {
        "hover": move_cursor,
        "review": step_review,
        "review and wait": lambda: (step_review(), user.wait()),
        "reopen": reopen_result,
        "answer": click_prompt_button,
        "run": start_run,
        "run and wait": lambda: (start_run(), user.wait()),
        "cancel": lambda: click_if_enabled(user.widget.footer.cancel_button),
        "delete": lambda: apply_to_random_layer(user.viewer.layers.remove),
        "rename": lambda: apply_to_random_layer(lambda layer: setattr(layer, "name", "<i>t2")),
        "paint": paint_classes,
        "compare": lambda: click_if_enabled(user.widget.segment.compare_button),
        "close": lambda: (user.close_widget(), user.open_widget()),
        "steer": edit_classes,
        "undo": lambda: click_if_enabled(user.widget.steer.undo_button),
        "layer": lambda: click_if_enabled(
            rng.choice(list(user.widget.view.checkboxes.values())[1:4])
        ),
        "four views": lambda: click_if_enabled(user.widget.footer.views_button),
        "preview": lambda: click_if_enabled(user.widget.segment.preview.checkbox),
        "tab": lambda: user.widget.tabs.setCurrentIndex(rng.randrange(7)),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_random_actions_keep_table_and_layer_consistent(user, head, batch, seed, caplog):
    rng = random.Random(seed)
    user.run("t1", "mask")
    actions = build_actions(user, rng, batch)
    user.mock_confirmation(True)
    for name in rng.sample(ROUND_COUNT * list(actions), ROUND_COUNT * len(actions)):
        print(name, user.layer_names)
        actions[name]()
        for _ in range(rng.choice([0, 0, 2, 10])):
            user.qtbot.wait(10)
            actions["hover"]()
        if (
            user.session.is_idle
            and not user.current.has_invalid_paint
            and (result := user.current.result)
        ):
            counts = np.bincount(user.current.layer.data.ravel(), minlength=len(result.names) + 1)
            assert np.array_equal(counts[1:], result.voxel_counts)
            if user.widget.footer.table.rowCount():
                assert user.get_column("mL") == [format_ml(ml) for ml in result.volumes_ml]
            if user.widget.review.accept_button.enabled:
                saved = nib.load(batch / f"{user.widget.review.scan_id[-1]}.nii")
                assert result.labels.shape == saved.shape
    user.wait()
    assert "A job failed" not in caplog.text

    user.viewer.layers.clear()
    user.widget.segment.settings.set_settings(Settings())
    assert np.array_equal(user.run("t1", "mask").labels, head.segment("t1", "mask").labels)
    assert not user.widget.compare.view.is_active
    # numba's workqueue layer aborts if a worker runs a parallel kernel while napari runs its own.
    kernels = [kernel for kernel in list_kernels() if kernel.signatures]
    assert kernels and not [kernel for kernel in kernels if kernel.targetoptions.get("parallel")]
