"""From scans to a segmentation. `stages` lists the steps."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from ..atlas.base import Atlas
from ..atlas.icbm152 import load_default_atlas
from ..core.fit import Problem
from ..core.initialization import KMeans
from ..core.initialization.kmeans import assign_nearest
from ..core.progress import Job, finish
from ..inputs import Inputs, name_sources
from ..io.read import Source
from ..masking.head_metric import HeadMetric
from ..registration.affine import BACKGROUND_THRESHOLD
from ..result.segmentation import Segmentation
from ..settings import Init, Method, Settings
from .preparation import read_abnormal
from .presets import build_initializer, build_problem
from .stages import FIT_STAGES, INPUT_STAGES, run_stages
from .state import FitState, InputState


def segment(
    t1: Source | None = None,
    t2: Source | None = None,
    pd: Source | None = None,
    flair: Source | None = None,
    other: Sequence[Source] = (),
    *,
    mask: Source = "auto",
    exclude: Source | None = None,
    abnormal: Source = "auto",
    classes: int = Settings.classes,
    method: Method = Settings.method,
    init: Init | None = Settings.init,
    smoothing: float | Literal["auto"] = Settings.smoothing,
    as_published: bool = Settings.as_published,
    bias: bool = Settings.bias,
    align: bool = Settings.align,
    spacing: float | Sequence[float] | None = None,
    seed: int = Settings.seed,
    anatomy: bool = Settings.anatomy,
) -> Segmentation:
    """Segment one head's scans into classes.

    Each image is one channel: a path, a nibabel image or an array of shape (x, y, z) or (x, y).
    The first one present is the reference, on whose grid the result lies.

    Parameters
    ----------
    t1, t2, pd, flair : path, nibabel image or array, optional
        Scans of known contrast. With a FLAIR, white-matter lesions are measured.
    other : sequence of the same
        Further channels.
    mask : path, nibabel image, array, "auto" or "none"
        The voxels to segment. "auto" finds the brain, and "none" takes every voxel.
    exclude : path, nibabel image or array, optional
        Voxels, such as an artefact, to leave out of the fit, the maps and the volumes.
    abnormal : path, nibabel image, array, "auto" or "none"
        Abnormal tissue, which is left out as `exclude` is, and is measured. "auto" detects it
        where the template is used, and "none" does not look for it.
    classes : int
        From 2 to 12. For a brain, 3 gives CSF, GM and WM.
    method : {"ts-em", "dem"}
        How a voxel's surroundings bear on its class: by a Markov field, or by diffusion.
    init : {"tree", "kmeans", "random", "spread"}, optional
        A start in place of the method's own.
    smoothing : "auto" or float
        "auto" follows the noise. A number is β per neighbour, and 0 turns the spatial term off.
    as_published : bool
        Use the paper's own model, with no partial volume, bias field or anatomy.
    bias : bool
        Fit a bias field for each channel.
    align : bool
        Correct motion between scans. False trusts their headers.
    spacing : float or sequence of float, optional
        The voxel size of arrays, in mm. Without it they get no volumes in mL and no anatomy.
    seed : int
        For the "kmeans" and "random" starts.
    anatomy : bool
        Warp a template to a 3D brain, as a prior for its tissues and to find its regions.

    Returns
    -------
    Segmentation

    Raises
    ------
    InputError
        For input that cannot give a trustworthy result.
    """
    settings = Settings(classes, method, init, smoothing, as_published, bias, align, seed, anatomy)
    sources = name_sources(t1, t2, pd, flair, other)
    inputs = finish(prepare_inputs(sources, mask, exclude, spacing, settings.align, abnormal))
    return finish(fit_inputs(inputs, settings))


def prepare_inputs(
    sources: Mapping[str, Source],
    mask: Source = "auto",
    exclude: Source | None = None,
    spacing: object = None,
    align: bool = True,
    abnormal: Source = "auto",
) -> Job[Inputs]:
    """Reads, masks and aligns. The first source is the reference."""
    state = InputState(sources, mask, exclude, spacing, align)
    return read_abnormal((yield from run_stages(INPUT_STAGES, state)).inputs, abnormal)


def fit_inputs(
    inputs: Inputs, settings: Settings, atlas: Atlas | None = None, problem: Problem | None = None
) -> Job[Segmentation]:
    """The result for prepared scans. The default atlas is loaded only if one is needed.

    Atlas-free fits that differ only in their start may share one `problem` from `build_problem`.
    """
    state = FitState(inputs, settings, atlas)
    if problem is not None:
        initializer = build_initializer(settings, inputs.reference)
        estimates = yield from problem.initialize(initializer, settings.classes)
        state.initialization = problem, estimates
    return (yield from run_stages(FIT_STAGES, state)).result


def compute_kmeans_labels(
    inputs: Inputs, settings: Settings, problem: Problem | None = None
) -> np.ndarray:
    """The K-means start's own labels on the reference's grid, before any EM."""
    problem = problem or build_problem(inputs, settings)
    voxels, start = problem.voxels, KMeans(settings.seed)
    means = start.estimate_mixture(problem.small_sample, settings.classes).means
    order = problem.order(voxels.scale.to_input_units(means))
    centres = means[order].astype(np.float32)
    labels = assign_nearest(voxels.values, centres)
    for known, indices in voxels.missing_patterns:
        labels[indices] = assign_nearest(
            voxels.values[np.ix_(known, indices)], centres[:, known].copy()
        )
    return problem.packing.unpack(labels.astype(np.uint8) + 1)


def warm_up() -> None:
    """Compiles or loads the kernels and the template, so that the first real run need not."""
    ramp = np.indices((12, 12, 12), np.float32).sum(axis=0)
    for method in ("ts-em", "dem"):
        segment(other=[ramp], mask="none", classes=2, method=method)
    t1 = load_default_atlas().t1_coarse  # In 4 mm voxels, with CSF at 0.
    HeadMetric.from_image(t1, np.zeros((1, 3), np.float32), np.zeros(1, np.uint8)).measure(
        np.eye(4)
    )
    brain = t1 > BACKGROUND_THRESHOLD
    segment(t1 + brain, mask=brain, spacing=4)
