"""A scan's whole path, as a list of stages.

A stage that finds that the atlas does not fit sets `atlas_failure`. The conditions below then skip
the rest of the atlas's stages, and the atlas-free fit runs instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from ..core.progress import Job
from . import atlas_fit, atlas_free_fit, atlas_registration, preparation, result_builder
from .abnormal import exclude_abnormal_tissue
from .enhancement import remove_enhancement
from .extracerebral import exclude_extracerebral
from .fit_check import check_fit
from .lesions import detect_lesions
from .parcellation import parcellate_brain
from .state import FitState, InputState

State = TypeVar("State")


@dataclass(frozen=True)
class PipelineStage(Generic[State]):
    run: Callable[[State], Job[None] | None]  # A long stage yields its progress.
    when: Callable[[State], object] = lambda state: True


# Their outcome, `Inputs`, can be kept and fitted many times.
INPUT_STAGES: Sequence[PipelineStage[InputState]] = (
    PipelineStage(preparation.read_sources),
    PipelineStage(preparation.build_masks),
    PipelineStage(preparation.align_channels),
    PipelineStage(preparation.mask_missing_values),
)
ATLAS_STAGES: Sequence[PipelineStage[FitState]] = (
    PipelineStage(atlas_registration.initialize_tissues, lambda s: s.uses_atlas),
    PipelineStage(atlas_registration.register_coarse, lambda s: s.uses_atlas),
    PipelineStage(atlas_registration.fit_with_coarse_prior, lambda s: s.uses_atlas),
    PipelineStage(atlas_registration.register_fine, lambda s: s.uses_atlas),
    PipelineStage(atlas_fit.fit_primary_channels, lambda s: s.uses_atlas),
    PipelineStage(remove_enhancement, lambda s: s.uses_atlas and s.inputs.reference == "t1"),
    PipelineStage(atlas_fit.fit_other_channels, lambda s: s.uses_atlas),
)


def detect_abnormal_tissue(state: FitState) -> Job[None]:
    return exclude_abnormal_tissue(state, partial(run_stages, ATLAS_STAGES))


FIT_STAGES: Sequence[PipelineStage[FitState]] = (
    PipelineStage(atlas_registration.check_brain_mask, lambda s: s.uses_atlas),
    *ATLAS_STAGES,
    PipelineStage(detect_abnormal_tissue, lambda s: s.is_registered and s.inputs.abnormal is None),
    PipelineStage(exclude_extracerebral, lambda s: s.uses_atlas),
    PipelineStage(detect_lesions, lambda s: s.uses_atlas and "flair" in s.inputs.channels),
    PipelineStage(atlas_free_fit.fit_without_prior, lambda s: not s.uses_atlas),
    PipelineStage(result_builder.label_voxels),
    PipelineStage(atlas_free_fit.name_tissues, lambda s: not s.uses_atlas),
    PipelineStage(parcellate_brain, lambda s: s.uses_atlas),
    PipelineStage(check_fit, lambda s: s.uses_atlas),
    PipelineStage(atlas_free_fit.report_atlas_failure, lambda s: s.atlas_failure),
    PipelineStage(result_builder.build_result),
)


def run_stages(stages: Sequence[PipelineStage[State]], state: State) -> Job[State]:
    for stage in stages:
        if stage.when(state):
            yield from stage.run(state) or ()
    return state
