"""A saved result's files, and the detection of edits that other programs made to them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from ..errors import InputError
from ..image.resampling import is_same_grid, resample_to_grid
from ..io.grid import Grid
from ..io.masks import binarize_mask
from ..io.read import read_saved_image
from .base import BaseResult
from .layout import LABELS, MASK, STATE, get_result_path
from .record import Record, compute_digest, get_prefix

# By suffix: [size, mtime, ctime, digest]. The digest is reused while the first three are unchanged.
StatCache = dict[str, list[Any]]


@dataclass(frozen=True)
class SavedResult:
    """Files are identified by suffix."""

    record_path: Path
    record: Record
    digests: Mapping[str, str] = field(default_factory=dict)  # They override the record's.
    sizes: Mapping[str, int] = field(default_factory=dict)  # For format 1, which has no digests.
    stat_cache: StatCache = field(default_factory=dict)  # `is_modified` updates it in place.

    def get_path(self, suffix: str) -> Path:
        return get_result_path(self.record_path.parent, get_prefix(self.record_path), suffix)

    def has_file(self, suffix: str) -> bool:
        return suffix in self.record["outputs"] and self.get_path(suffix).exists()

    def is_modified(self, suffix: str) -> bool:
        """Whether the file's bytes differ from those saved. Raises `OSError` if it is missing."""
        path, cached = self.get_path(suffix), self.stat_cache.pop(suffix, [])
        expected, stat = self.digests.get(suffix, self.record["digests"].get(suffix)), path.stat()
        key = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        if cached[:-1] != key or not cached[-1]:
            cached = [*key, "" if expected is None else compute_digest(path)]
        self.stat_cache[suffix] = cached
        if expected is None:
            return stat.st_size != self.sizes.get(suffix, stat.st_size)
        return cached[-1] != expected

    def find_changes(self) -> tuple[set[str], set[str]]:
        """The files that are missing or corrupt, and those that are readable but modified."""
        missing, modified = set[str](), set[str]()
        for suffix in self.record["outputs"]:
            try:
                if self.is_modified(suffix):
                    if suffix.endswith(".nii.gz"):
                        read_saved_image(self.get_path(suffix))
                    # No other program edits the state file, so a modified one is corrupt.
                    (missing if suffix == STATE else modified).add(suffix)
            except (OSError, InputError):
                missing.add(suffix)
        return missing, modified

    def find_format_1_edits(self) -> set[str]:
        """Detects by content an edit of the labels or the mask that kept the file's size."""
        with suppress(InputError):
            labels, mask = (
                read_saved_image(self.get_path(suffix)).data for suffix in (LABELS, MASK)
            )
            if self.has_other_counts(labels):
                return {LABELS}
            # The mask exceeds the labels where voxels were excluded, or had no value.
            inputs, codes = self.record["inputs"], self.record["notice_codes"]
            is_wider = "exclude" in inputs or "missing-values" in codes
            if not np.array_equal((mask > 0) & (labels > 0) if is_wider else mask > 0, labels > 0):
                return {MASK}
        return set()

    def has_other_counts(self, labels: np.ndarray) -> bool:
        """Whether `labels` contradicts the record's voxel counts: format 1's only checksum."""
        counts = [np.count_nonzero(labels == k + 1) for k in range(len(self.record["names"]))]
        return counts != self.record["voxels"] or sum(counts) != np.count_nonzero(labels)

    def has_other_mask(self, result: BaseResult) -> bool:
        mask = binarize_mask(self.read_labels(MASK, result.grid))
        return not np.array_equal(result.grid.to_input_shape(mask), result.brain)

    def read_labels(self, suffix: str, grid: Grid) -> np.ndarray:
        """A label image on `grid`. An editor may have cropped it, or permuted its axes."""
        scan = read_saved_image(self.get_path(suffix))
        source, affines = scan.grid, (grid.affine, grid.header_affine)
        if source.shape == grid.shape and not (source.is_oriented and grid.is_oriented):
            return scan.data
        if any(is_same_grid(source.shape, source.affine, grid.shape, a) for a in affines):
            return scan.data
        # An image that was not cropped must still cover the same field of view.
        center = apply_affine(source.affine, (np.array(source.shape) - 1) / 2)
        centers = (apply_affine(affine, (np.array(grid.shape) - 1) / 2) for affine in affines)
        offset_mm = min(np.linalg.norm(center - expected) for expected in centers)
        if sorted(source.shape) == sorted(grid.shape) and offset_mm > grid.spacing.min() / 2:
            raise InputError(
                f"{scan.name}: its affine is offset by {offset_mm:.1f} mm from the result's. "
                "Save it again with the affine that it had.",
                "misplaced",
            )
        labels = resample_to_grid(scan.data, source.affine, grid.shape, grid.affine, nearest=True)
        return np.nan_to_num(labels)
