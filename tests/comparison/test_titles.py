"""A class's tissue title agrees with its means."""

from itertools import product

import numpy as np
import pytest

from napari_tsem import Settings
from napari_tsem.comparison import Experiment, Variant
from napari_tsem.comparison.titles import TissueReference
from napari_tsem.core.progress import finish
from napari_tsem.io.grid import Grid
from napari_tsem.pipeline import prepare_inputs
from napari_tsem.result.base import PALETTE

TISSUE_LABELS = np.repeat(np.uint8([1, 2, 3]), 10)
MEANS = np.array([[30, 200, 140], [80, 100, 135], [120, 70, 100]], float)  # T1, T2 and PD.
CHANNELS = "t1", "t2", "pd"


@pytest.mark.parametrize(
    ("voxels", "means", "expected"),
    [
        (np.s_[1:11], (25, 210, 145), "CSF, 90%"),
        (np.s_[1:11], (25, 210, 130), "CSF, 90%"),  # On PD, CSF and GM are not distinct.
        (np.s_[1:11], (25, 50, 140), "Other"),  # Darker than WM on T2.
        (np.s_[4:14], (60, 140, 138), "CSF/GM"),
        (np.s_[4:14], (40, 105, 138), "Other"),  # Nearly CSF on T1, but nearly GM on T2.
        (np.s_[14:24], (105, 82, 115), "GM/WM"),
        (np.s_[20:30], (200, 70, 100), "Other"),  # Far brighter than WM on T1.
        (np.s_[20:30], (125, None, None), "WM, 100%"),  # It was fitted on the T1 alone.
    ],
)
def test_title_follows_means(voxels, means, expected):
    grid, deviations = Grid.from_spacing((30, 1, 1)), np.full((3, 3), 6.0)
    tissues = TissueReference(TISSUE_LABELS, grid, CHANNELS, MEANS, deviations)
    labels = np.zeros(30, np.uint8)
    labels[voxels] = 1
    row = {f"mean_{channel}": mean for channel, mean in zip(CHANNELS, means, strict=True)}
    title = tissues.compute_titles(labels, {1: row})[1]
    assert title.text == expected and (title.color in PALETTE[:3]) == (expected != "Other")


def test_titled_classes_of_real_scans_are_in_tissue_order(data):
    inputs = finish(prepare_inputs({c: data / f"sri24/{c}.nii.gz" for c in CHANNELS}))
    variants = [Variant("kmeans", 6), Variant("ts-em", 4)]
    for panel in finish(Experiment(inputs, Settings(anatomy=False)).compared(variants)).panels:
        rows = panel.classes.values()
        groups = [[r for r in rows if r["name"].startswith(f"{t},")] for t in ("CSF", "GM", "WM")]
        assert all(groups)
        for csf, gm, wm in product(*groups):
            assert csf["mean_t1"] < gm["mean_t1"] < wm["mean_t1"]
            assert csf["mean_t2"] > gm["mean_t2"] > wm["mean_t2"]
