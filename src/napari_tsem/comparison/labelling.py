"""Label images from any source, matched to each other by class name and overlap."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..core.fit import Problem
from ..errors import InputError
from ..image.resampling import is_same_grid, resample_to_grid
from ..inputs import Inputs
from ..io.grid import Grid
from ..io.read import Source, read_scan, strip_suffix
from ..pipeline import compute_kmeans_labels
from ..result.base import PALETTE, list_generic_names
from ..result.loading import load
from ..result.record import list_records, list_saved_files
from ..result.segmentation import Segmentation
from ..settings import Settings
from ..tissues import TISSUES
from .overlap import count_label_pairs
from .titles import TissueReference, parse_tissue

Row = dict[str, Any]
# The measures of a class's volume, from the most exact.
UNITS = {"volume_ml": "mL", "voxel_volume_ml": "mL, by counting labels", "voxels": "voxels"}
MAX_LABELS = 64  # More is a parcellation or a scan, whose table would be unreadable.
MIN_PURE_PERCENT = 75  # A class with less of its tissue is a boundary, and matches either tissue.
MIN_UNTITLED_DICE = 0.5  # A class that is no single tissue matches another kind only by overlap.


@dataclass(frozen=True, eq=False)
class Labelling:
    """A titled label image, shaped as a `Segmentation`'s images are. 0 is the background."""

    title: str
    labels: np.ndarray  # uint8
    grid: Grid
    classes: dict[int, Row]  # By label: "name", "color", and measurements on the original grid.
    result: Segmentation | None = None  # Its classes keep their order when `labels` is renumbered.
    seconds: float | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)  # Of its scans, if they are known.

    @classmethod
    def from_source(cls, source: "LabelSource", title: str | None = None) -> "Labelling":
        """From a result, a saved result, or any label image, such as FAST's or 3D Slicer's."""
        if isinstance(source, str | os.PathLike) and _is_saved_result(Path(source).expanduser()):
            source = load(source)
        if isinstance(source, Segmentation):
            rows = zip(source.table(), source.colors, strict=True)
            classes = {row["index"]: row | {"color": color} for row, color in rows}
            title = title or format_title(source.settings) + (", edited" if source.edits else "")
            fit = source.seconds, source.fingerprints
            return cls(title, source.labels, source.grid, classes, source, *fit)
        labelling = source if isinstance(source, Labelling) else cls._read_image(source)
        return replace(labelling, title=title) if title else labelling

    @classmethod
    def kmeans(
        cls,
        inputs: Inputs,
        classes: int = Settings.classes,
        seed: int = 0,
        problem: Problem | None = None,
    ) -> Self:
        """The labels of the K-means initialization, before any EM."""
        start_time, title = time.perf_counter(), f"K-means start (seed {seed})"
        labels = compute_kmeans_labels(inputs, Settings(classes, seed=seed, anatomy=False), problem)
        labelling = cls._from_labels(title, labels, inputs.grid, list_generic_names(classes))
        # K-means gives each voxel wholly to one class, so its fractions sum to its counts.
        rows = {k: r | {"volume_ml": r["voxel_volume_ml"]} for k, r in labelling.classes.items()}
        seconds = time.perf_counter() - start_time
        return replace(labelling, classes=rows, seconds=seconds, fingerprints=inputs.fingerprints)

    @classmethod
    def _read_image(cls, source: Source) -> Self:
        scan = read_scan(source, role="labels")
        values = np.unique(scan.data[scan.data != 0])
        if not 0 < len(values) <= MAX_LABELS or (values != np.rint(values).clip(1, None)).any():
            raise InputError(
                f"{scan.name or 'labels'}: not a label image ({len(values)} distinct nonzero "
                f"values). Give one with 0 outside and 1 to {MAX_LABELS} distinct positive "
                "integers inside, such as a *_dseg or FAST's *_seg."
            )
        names = {int(value): f"Label {value:.0f}" for value in values}
        if isinstance(source, str | os.PathLike) and scan.name.lower().endswith(".seg.nrrd"):
            from ..io.nrrd import read_segments

            segments = read_segments(Path(source).expanduser())
            names |= {value: name for value, (name, _) in segments.items() if value in names}
        labels = np.zeros_like(scan.data, np.uint8)
        for label, value in enumerate(values, 1):
            labels[scan.data == value] = label
        # Titles are saved, and any other file name may identify a patient.
        title = strip_suffix(scan.name) if scan.name.startswith("sub-") else "Labels"
        return cls._from_labels(title, labels, scan.grid, names.values())

    @classmethod
    def _from_labels(cls, title: str, labels: np.ndarray, grid: Grid, names: Iterable[str]) -> Self:
        classes = {}
        for label, (name, color) in enumerate(zip(names, cycle(PALETTE)), 1):
            count = int(np.count_nonzero(labels == label))
            ml = None if grid.voxel_ml is None else count * grid.voxel_ml
            classes[label] = {"name": name, "color": color, "voxels": count, "voxel_volume_ml": ml}
        return cls(title, grid.to_input_shape(labels), grid, classes)

    @property
    def names(self) -> list[str]:
        return [row["name"] for row in self.classes.values()]

    @property
    def colors(self) -> dict[int, str]:
        return {label: row["color"] for label, row in self.classes.items()}

    @property
    def criterion(self) -> float | None:
        """A manual edit invalidates the fit's criterion."""
        return None if self.result is None or self.result.edits else self.result.criterion

    @property
    def is_kmeans(self) -> bool:
        """K-means alone, which is the only fit that has no result."""
        return self.result is None and self.seconds is not None

    @property
    def is_brain(self) -> bool:
        """A label image is assumed to be of one."""
        return self.result is None or self.result.mask_kind.is_brain

    def with_means(self, inputs: Inputs) -> Self:
        """A label image gets the scans' means under each label. A result has its fitted means."""
        if self.result is not None:
            return self
        labels = self.resample_to(inputs.grid).labels.ravel("F")
        indices, classes = np.flatnonzero(labels), {k: dict(r) for k, r in self.classes.items()}
        for channel, scan in inputs.channels.items():
            values = scan.ravel("F")[indices]
            is_finite = np.isfinite(values)
            members, size = labels[indices[is_finite]], max(classes) + 1
            counts = np.bincount(members, minlength=size)
            sums = np.bincount(members, values[is_finite], size)
            for k, row in classes.items():
                row[f"mean_{channel}"] = float(sums[k] / counts[k]) if counts[k] else None
        return replace(self, classes=classes)

    def name_by_tissue(self, tissues: TissueReference, inputs: Inputs) -> Self:
        """More than three unnamed classes get names such as "WM, 91%", and the tissue's shades."""
        is_unnamed = all(re.fullmatch(r"(Class|Label) \d+", name) for name in self.names)
        if len(self.classes) <= len(TISSUES) or not is_unnamed:
            return self
        classes, labels = (
            dict(self.with_means(inputs).classes),
            self.resample_to(tissues.grid).labels,
        )
        for label, title in tissues.compute_titles(labels, classes).items():
            classes[label] = classes[label] | {"name": title.text, "color": title.color}
        return replace(self, classes=classes)

    def resample_to(self, grid: Grid) -> Self:
        """Resamples onto `grid` by the affines. The volumes stay those of the original grid."""
        source, labels = self.grid, self.labels.reshape(self.grid.shape)
        if not (source.has_affine and grid.has_affine):
            if source.shape != grid.shape:
                raise InputError(
                    f"{self.title}: the shapes {source.shape} and {grid.shape} differ, and an "
                    "array has no affine to resample by. Give files or nibabel images."
                )
        elif not (source.is_oriented or grid.is_oriented) and source.shape == grid.shape:
            pass  # A NIfTI file without orientation stores no position: compare voxel by voxel.
        elif not is_same_grid(source.shape, source.affine, grid.shape, grid.affine):
            labels = resample_to_grid(labels, source.affine, grid.shape, grid.affine, nearest=True)
            labels = np.nan_to_num(labels, copy=False).astype(np.uint8)
        return replace(self, labels=grid.to_input_shape(labels), grid=grid)

    def match_to(self, target: "Labelling") -> Self:
        """On `target`'s grid, with its labels and colours. Unmatched classes get new ones."""
        resampled = self.resample_to(target.grid)
        mapping = resampled.find_matches(target, compute_confusion_matrix(resampled, target))
        return resampled.relabel(mapping).recolor_like(target)

    def recolor_like(self, target: "Labelling") -> Self:
        # Tissue shades are kept, unless `target` has the same classes in other shades.
        classes, tissues = dict(self.classes), _parse_tissues(self.classes)
        if tissues == _parse_tissues(target.classes) or not all(tissues.values()):
            unused = cycle([c for c in PALETTE if c not in target.colors.values()] or PALETTE)
            for label, row in classes.items():
                classes[label] = row | {"color": target.colors.get(label) or next(unused)}
        return replace(self, classes=classes)

    def find_matches(
        self, target: "Labelling", confusion: np.ndarray, by_overlap: bool = True
    ) -> dict[int, int]:
        """Each label's match in `target`, or else a label that it lacks.

        Classes are paired by their tissues, and then by overlap or else in order.
        """
        if not confusion[1:, 1:].any():
            raise InputError(
                f"{target.title} and {self.title} do not overlap in space, so they are of "
                "different scans or are not aligned. Give two labellings of one scan."
            )
        rows, columns = list(self.classes), list(target.classes)
        overlaps = confusion[np.ix_(rows, columns)]
        sizes = confusion.sum(axis=1)[rows, None] + confusion.sum(axis=0)[columns]
        names = np.array(self.names, object)[:, None], np.array(target.names, object)
        affinity = np.vectorize(_compute_affinity)(*names, 2 * overlaps / sizes.clip(1))
        gains = (overlaps if by_overlap else np.eye(*overlaps.shape)) + affinity * confusion.sum()
        pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
        mapping = {rows[i]: columns[j] for i, j in pairs if affinity[i, j] >= 0}
        unmatched = sorted(set(rows) - set(mapping))
        return mapping | {label: n for n, label in enumerate(unmatched, max(columns) + 1)}

    def relabel(self, mapping: dict[int, int]) -> Self:
        if all(old == new for old, new in mapping.items()):
            return self
        lookup = np.array([mapping.get(k, 0) for k in range(max(mapping) + 1)], np.uint8)
        classes = {mapping[k]: self.classes[k] for k in sorted(mapping, key=mapping.__getitem__)}
        return replace(self, labels=lookup[self.labels], classes=classes)


LabelSource = Labelling | Segmentation | Source


def compute_confusion_matrix(rows: Labelling, columns: Labelling) -> np.ndarray:
    """Voxel counts by pair of labels, excluding voxels that are 0 in both."""
    return count_label_pairs(rows.labels, columns.labels, 1 + max(*rows.classes, *columns.classes))


def select_volume_column(labellings: Sequence[Labelling]) -> str:
    """The first column of `UNITS` that all of them have, so that their volumes are comparable."""
    rows = [row for labelling in labellings for row in labelling.classes.values()]
    return next(column for column in UNITS if all(row.get(column) is not None for row in rows))


def disambiguate_titles(panels: Sequence[Labelling]) -> list[Labelling]:
    """Appends the channels and the class count where those differ, and then a number if needed."""
    titles = [panel.title for panel in panels]
    channels = [" + ".join(p.result.channels).upper() if p.result else "" for p in panels]
    counts = [f"m = {len(panel.classes)}" if panel.seconds else "" for panel in panels]
    for separator, suffixes in ((" on ", channels), (", ", counts)):
        if len(set(suffixes) - {""}) > 1:
            titles = [t + separator + s if s else t for t, s in zip(titles, suffixes, strict=True)]
    columns = ["class", *titles, "difference", "channel", "truth", "note"]  # Of the tables.
    return [
        replace(panel, title=title if columns.count(title) == 1 else f"{title} ({n})")
        for n, (panel, title) in enumerate(zip(panels, titles, strict=True), 1)
    ]


def _parse_tissues(classes: dict[int, Row]) -> dict[int, str]:
    return {label: parse_tissue(row["name"]) for label, row in classes.items()}


def _compute_affinity(first: str, second: str, dice: float) -> int:
    """1 for class names that must be matched, -1 for those that must not, else 0."""
    if first == second and first in TISSUES:
        return 1  # Matching by name makes swapped tissues count as disagreement.
    percents = (int(n) for name in (first, second) for n in re.findall(r", (\d+)%$", name))
    tissues = {parse_tissue(first), parse_tissue(second)} - {""}
    if len(tissues) > 1 and not tissues.issubset(TISSUES):
        return -1 if dice < MIN_UNTITLED_DICE else 0
    is_boundary = "GM" in tissues and any(percent < MIN_PURE_PERCENT for percent in percents)
    return -1 if len(tissues) > 1 and not is_boundary else 0


def format_title(settings: Settings) -> str:
    """The method, and its start unless that is the tree."""
    title = settings.method.upper()
    if settings.start == "kmeans":
        title = f"{title.removeprefix('TS-')} from K-means (seed {settings.seed})"
    elif settings.start == "random":
        title += f", random start (seed {settings.seed})"
    elif settings.start == "spread":
        title += ", spread start"
    return title


def _is_saved_result(path: Path) -> bool:
    """A `_dseg` with a record denotes its result. Any other label image is read as an image."""
    if path.name.endswith("_dseg.nii.gz"):
        return sum(path.name in list_saved_files(r) for r in list_records(path.parent)) == 1
    return path.is_dir() or path.suffix == ".json"
