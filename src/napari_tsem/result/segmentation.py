"""What `segment` returns."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..inputs import NO_DETECTION, Inputs
from .base import BaseResult, Rows
from .lesion_filling import can_fill_lesions, fill_lesions
from .lesion_table import list_lesion_rows
from .measures import AbnormalTissue, LesionMap, Parcellation, Volumes
from .saving import save_result


class Segmentation(BaseResult):
    """What `segment` returns. It never changes: `napari_tsem.steering` makes new ones.

    Images have the reference's shape (x, y, z) and axis order. Class k has label k + 1.

    Attributes
    ----------
    classes : tuple of Class
        Each class's `name`, `color` and `tissue`.
    channels : tuple of str
        The scans' roles, with the reference first.
    means : ndarray, shape (classes, channels)
        Of pure tissue after bias correction, in the input's units.
    covariances : ndarray, shape (classes, channels, channels)
    converged : bool
        Whether EM converged.
    notices : tuple of Notice
        What you should know about this run.
    edits : tuple of str
        What was edited since the fit.
    quality : dict of str to float
        Noise, contrast to noise, bias range, motion, and the β that was used.
    history : tuple of float
        The criterion after each of the last EM steps.
    stages : tuple of Stage
        The tree with 1, 2, ... classes: `means`, `parents`, `criterion` and `labels()`.
    transform : Transform or None
        From the reference's world millimetres to the template's. None if none was registered.
    made_by : str
        The program and release that fitted it, which stay through saving and loading.
    """

    @property
    def parcellation(self) -> Parcellation | None:
        return self.get_measure(Parcellation)

    @property
    def lesion_map(self) -> LesionMap | None:
        return self.get_measure(LesionMap)

    def table(self) -> Rows:
        """A row per class, as in the saved `volumes.tsv`."""
        return Volumes.list_rows(self)

    @cached_property
    def regions(self) -> np.ndarray | None:
        """(x, y, z): FreeSurfer's aseg numbers. None where no template was fitted."""
        return self.parcellation.build_image(self) if self.parcellation else None

    def region_table(self) -> Rows:
        """A row per region, then a row per lobe of the cortex and of the white matter.

        Returns
        -------
        list of dict
            `index` (None for a lobe), `name`, `side`, `tissue`, `lobe`, `volume_ml` and
            `percent_of_intracranial`. A region that the scan cuts off has no figures.
            The list is empty for a result without regions.
        """
        return [dict(row) for row in self._region_rows]

    @cached_property
    def _region_rows(self) -> Rows:
        return self.parcellation.list_rows(self) if self.parcellation else []

    @property
    def intracranial_ml(self) -> float | None:
        """All that the skull holds. None for a skull-stripped scan, or one that cuts the brain."""
        return self.parcellation.measure_intracranial_ml(self) if self.parcellation else None

    @cached_property
    def lesions(self) -> np.ndarray | None:
        """(x, y, z), bool: white-matter lesions. None without a FLAIR or without regions."""
        return self.unpack(self.lesion_map.find_voxels(self)) if self.lesion_map else None

    @cached_property
    def lesion_ml(self) -> float | None:
        """The volume of `lesions`."""
        return self.lesion_map.measure_ml(self) if self.lesion_map else None

    @cached_property
    def lesion_count(self) -> int | None:
        """Voxels that touch, even at a corner, are one lesion."""
        return self.lesion_map.count_lesions(self) if self.lesion_map else None

    def lesion_table(self) -> Rows:
        """A row per white-matter lesion, with the largest first.

        Returns
        -------
        list of dict
            `index` from 1, `volume_ml`, `location`, and `x_mm`, `y_mm` and `z_mm`: the RAS
            position of the lesion's voxel that is nearest to its centroid. `location` is
            "infratentorial", or else "periventricular" if it touches a lateral ventricle, or else
            "juxtacortical" if it touches the cortex, or else "deep".
        """
        return [dict(row) for row in self._lesion_rows]

    @cached_property
    def _lesion_rows(self) -> Rows:
        return list_lesion_rows(self)

    def filled_t1(self) -> np.ndarray | None:
        """The T1 with `lesions` and their rims replaced by the normal white matter nearby.

        Returns
        -------
        ndarray of float32, shape (x, y, z), or None
            In the input's units and with its bias. It is the whole scan, face included, but for
            a loaded result only the brain. None without a T1 or without `lesions`, and for a
            loaded result that has no corrected scans.
        """
        return fill_lesions(self) if can_fill_lesions(self) else None

    @cached_property
    def abnormal(self) -> np.ndarray | None:
        """(x, y, z), bool: abnormal tissue, whose label is 0. None if it was not looked for."""
        abnormal = self.get_measure(AbnormalTissue)
        return abnormal.build_image(self) if abnormal else None

    @cached_property
    def abnormal_ml(self) -> float | None:
        """The volume of `abnormal`. It is in the intracranial volume, but in no tissue's."""
        abnormal = self.get_measure(AbnormalTissue)
        return abnormal.measure_ml(self) if abnormal else None

    def abnormal_table(self) -> Rows:
        """A row per region that the template expects in `abnormal`, then a row per such lobe.

        Returns
        -------
        list of dict
            `index`, `name`, `side`, `tissue` and `lobe` as in `region_table`. `volume_ml` is the
            abnormal part, and `percent_of_region` relates it to that part plus the intact one.
            The largest volume is first. The list is empty for a result without regions.
        """
        abnormal = self.get_measure(AbnormalTissue)
        return abnormal.list_rows(self) if abnormal else []

    @cached_property
    def excluded_ml(self) -> float | None:
        """The volume of brain that `exclude` left out. None where the voxel size is unknown."""
        return Volumes.measure_excluded_ml(self)

    def get_mask_fields(self) -> dict[str, Any]:
        """Its masks, as fields of `Inputs`."""
        mask = self.mask.reshape(self.grid.shape)
        brain = mask if self.excluded is None else self.brain.reshape(mask.shape)
        abnormal = None if self.abnormal is None else self.abnormal.reshape(mask.shape)
        if self.files.get("abnormal") == NO_DETECTION:
            abnormal = np.zeros_like(mask)
        return {"mask": mask, "brain": brain, "abnormal": abnormal}

    def get_masked_inputs(self) -> Inputs:
        """Its scans with its own mask, which the atlas may have repaired or the user painted."""
        if self.inputs is None:
            raise InputError("This result's scans are not open. Open them to fit it again.")
        return replace(self.inputs, **self.get_mask_fields())

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        prefix: str | None = None,
        bias_files: bool = True,
        fast_names: bool = False,
        slicer: bool = False,
    ) -> list[Path]:
        """Writes BIDS derivatives named after the reference file, and returns their paths."""
        return save_result(
            self, Path(folder).expanduser(), overwrite, prefix, bias_files, fast_names, slicer
        )

    def __repr__(self) -> str:
        volumes = None if self.lacks_anatomy else self.volumes_ml
        sizes, unit = (self.voxel_counts, "voxels") if volumes is None else (volumes, "mL")
        parts = (f"{name} {size:.1f} {unit}" for name, size in zip(self.names, sizes, strict=True))
        return f"<Segmentation: {', '.join(parts)}>"
