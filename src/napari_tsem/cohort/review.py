"""Reviewing a batch's scans: accepting, rejecting or correcting each.

    review = Review.open("out")
    for entry in review.entries:                  # worst first
        if entry.result:
            result = review.load(entry.name)      # show it over entry.images
            review.correct(entry.name, labels)    # or accept, or reject

Each decision is on disk, in volumes.tsv and on the page when its call returns. Calls read and
write files, so a viewer makes them off its GUI thread. They raise `InputError` with a message.
"""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..image.resampling import is_same_grid
from ..result.layout import LABELS, LESIONS, RECORD, anonymize_names
from ..result.loading import load
from ..result.painting import painted
from ..result.record import read_record
from ..result.segmentation import Segmentation
from .case import ECHO_CHANNELS, Case
from .dataset import read_release
from .edits import as_correction
from .entries import Entry, read_entries
from .job_state import get_labels_digest
from .listing import list_study
from .scan_files import USER_MASK, ScanFiles
from .summary import update_summary

__all__ = ["Entry", "Review"]


@dataclass
class Review:
    """A study's scans, open for review.

    Attributes
    ----------
    entries : list of Entry
        Worst first, as of opening. Decisions update them, but keep their order.
    """

    out: Path
    entries: list[Entry]
    source: Path | None = None
    # By scan: the revision that this reviewer last read. A decision on a newer one is refused.
    _revisions: dict[str, object] = field(default_factory=dict, repr=False)

    @classmethod
    def open(
        cls, out: str | os.PathLike[str], source: str | os.PathLike[str] | None = None
    ) -> "Review":
        """Open the output of `tsem batch`.

        Parameters
        ----------
        out : str or path-like
            Its root directory.
        source : str or path-like, optional
            The batch's input, for showing the scans as they were acquired. The output never
            records it, but it is found if `out` lies in its `derivatives` directory.
        """
        out = Path(out).expanduser().resolve()
        if read_release(out) is None:
            raise InputError(f"{out} is not the output of tsem batch. Give its root directory.")
        if not source and out.parent.name == "derivatives":
            source = out.parents[1] if any(out.parents[1].glob("sub-*/**/anat/*.nii*")) else None
        entries = read_entries(out)
        revisions: dict[str, object] = {entry.name: _get_revision(entry.files) for entry in entries}
        return cls(out, entries, Path(source) if source else None, revisions)

    def __getitem__(self, name: str) -> Entry:
        for entry in self.entries:
            if entry.name == name:
                return entry
        raise InputError(f"{self.out} has no scan {name!r}. Use a name from volumes.tsv's `scan`.")

    def inputs(self, name: str) -> dict[str, Path]:
        """The files as scanned, by role, each on its own grid. Empty if the source is unknown."""
        case, record = self._cases.get(name), self[name].record
        if case is None:
            return {}
        names = case.public_names
        used = record["inputs"] if record else names
        paths = {role: path for role, path in case.files.items() if used.get(role) == names[role]}
        for echo, other in permutations(ECHO_CHANNELS):  # One series may have given both.
            if echo in paths and other not in case.files and used.get(other) == names[echo]:
                paths[other] = paths[echo]
        user_mask = self[name].files.get_path(USER_MASK)
        return paths | ({"mask": user_mask} if user_mask.exists() else {})

    def load(self, name: str) -> Segmentation:
        """The scan's current result, including any correction."""
        entry = self[name]
        if entry.result is None:
            raise InputError(f"{name} has no result. {entry.cause or 'Run the batch again.'}")
        self._revisions[name] = _get_revision(entry.files)
        return load(entry.result)

    def accept(self, name: str) -> Entry:
        """Replaces any rejection. It expires if the scan's labels change."""
        if self[name].result is None:
            raise InputError(f"{name} has no result to accept.")
        files = self[name].files
        with files.lock():
            self._check_unchanged(files)
            digest = get_labels_digest(read_record(files.get_path(RECORD)))
            files.update_state(review="accepted", accepted_digest=digest)
        return self._refresh_entries(name)

    def reject(self, name: str) -> Entry:
        """Removes its volumes from the table. Its files stay, and later runs keep it rejected."""
        return self._set_review(name, "rejected")

    def reset(self, name: str) -> Entry:
        """Withdraws an acceptance or a rejection. A correction stays."""
        return self._set_review(name, "")

    def correct(self, name: str, corrected: Segmentation | np.ndarray) -> Entry:
        """Replace a scan's result. Later runs keep the correction.

        Parameters
        ----------
        name : str
            As in the `scan` column of volumes.tsv.
        corrected : Segmentation or ndarray
            A whole new result, or painted labels of the same shape as the result's.

        Raises
        ------
        InputError
            If someone else has changed the scan since it was opened or loaded here.
        """
        files = self[name].files
        self._check_unchanged(files)
        previous = load(files.get_path(RECORD)) if self[name].record else None
        if isinstance(corrected, np.ndarray):
            previous = previous or self.load(name)
            corrected = painted(previous, corrected)
            if corrected is previous and not files.inspect().edited:
                return self.accept(name)
        names = anonymize_names(corrected.files, name)
        if previous is not None:
            old, new = previous.grid, corrected.grid
            if not is_same_grid(old.shape, old.affine, new.shape, new.affine):
                raise InputError(f"corrected is not on the grid of {name}. Is it another scan's?")
            names |= {c: previous.files[c] for c in corrected.channels if c in previous.files}
        reference = self.inputs(name).get(corrected.channels[0])
        result = as_correction(replace(corrected, files=names), files, reference)
        with files.lock():
            self._check_unchanged(files)
            files.save(result, applied=(LABELS, LESIONS))
            files.update_state(review="")
            self._revisions[name] = _get_revision(files)
        return self._refresh_entries(name)

    def _check_unchanged(self, files: ScanFiles) -> None:
        if self._revisions.get(files.name) != _get_revision(files):
            raise InputError(
                f"{files.name} was changed by someone else after you opened it. Save your "
                "work elsewhere if you want to keep it, and open the scan again to see theirs."
            )

    def _set_review(self, name: str, review: str) -> Entry:
        files = self[name].files
        with files.lock():
            files.update_state(review=review)
        return self._refresh_entries(name)

    def _refresh_entries(self, name: str) -> Entry:
        latest = {entry.name: entry for entry in update_summary(self.out)}
        self.entries = [latest[entry.name] for entry in self.entries if entry.name in latest]
        return self[name]

    @cached_property
    def _cases(self) -> dict[str, Case]:
        return {case.name: case for case in list_study(self.source).cases} if self.source else {}


def _get_revision(files: ScanFiles) -> list[tuple[int, int]]:
    """Changes whenever anyone saves the scan's result or its labels."""
    paths = (path for path in map(files.get_path, (RECORD, LABELS, LESIONS)) if path.exists())
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, paths)]
