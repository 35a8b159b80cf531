"""The anatomical scans of a BIDS dataset, paired by their entities."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..io.nifti import load_image
from ..notices import Notice
from ..provenance import NATIVE_SPACES, parse_entities
from ..result.layout import BIDS_SUFFIX
from .case import Case, list_parent_names

_CONTRASTS_BY_SUFFIX = {suffix: {contrast} for contrast, suffix in BIDS_SUFFIX.items()}
_CONTRASTS_BY_SUFFIX |= {"UNIT1": {"t1"}, "PDT2": {"t2", "pd"}}
_SCAN_PATTERN = re.compile(rf"sub-[\w+-]+_({'|'.join(_CONTRASTS_BY_SUFFIX)})\.nii(\.gz)?", re.ASCII)
LABEL_PATTERN = "[A-Za-z0-9+]+"  # What BIDS allows as an entity's label.
_INDEX_ENTITIES = ("run", "echo", "flip", "inv", "chunk")  # Integers, so run-02 equals run-2.
_SLAB_PATTERN = re.compile(r"hipp|slab", re.IGNORECASE)  # In an `acq` label.
MIN_EXTENT_MM = 100  # A smaller field of view cannot hold a whole brain.


def list_subject_cases(subject: Path, contrasts: Collection[str]) -> list[Case]:
    """A subject or session with no scan gets a case with an error, so that the table shows it."""
    suffixes = " or ".join(BIDS_SUFFIX[c] for c in BIDS_SUFFIX if c in contrasts)
    missing = f"No {suffixes} scan is in its anat folder. Add one, named as BIDS asks."
    try:
        cases = _list_cases(subject / "anat", subject.name, contrasts)
        for session in sorted(subject.glob("ses-*/")):
            prefix = f"{subject.name}_{session.name}"
            if session_cases := _list_cases(session / "anat", prefix, contrasts):
                cases += session_cases
            elif re.fullmatch(f"ses-{LABEL_PATTERN}", session.name):
                cases.append(Case(prefix, {}, missing))
    except OSError as error:
        return [Case(subject.name, {}, f"Its folder cannot be read: {error.strerror}.")]
    counts = Counter(case.name for case in cases)
    duplicate = "Two files stand for this scan, such as a .nii and a .nii.gz. Remove one."
    distinct = {c.name: c if counts[c.name] == 1 else Case(c.name, {}, duplicate) for c in cases}
    return list(distinct.values()) or [Case(subject.name, {}, missing)]


def _list_cases(directory: Path, prefix: str, contrasts: Collection[str]) -> list[Case]:
    """A case for each scan of the first contrast. `prefix` holds the subject and the session."""
    scans = _find_scans(directory, contrasts)
    return [_build_case(reference, scans, prefix) for reference in next(iter(scans.values()), [])]


def _build_case(reference: Path, scans: dict[str, list[Path]], prefix: str) -> Case:
    """The reference, with the best match of each other contrast."""
    reference_contrast, *other_contrasts = scans
    files, notices = {reference_contrast: reference}, []
    for contrast in other_contrasts:
        if matches := _find_best_matches(reference, scans[contrast]):
            files[contrast] = matches[0]
        if len(matches) > 1:
            text = f"{len(matches)} scans matched equally; {matches[0].name} was used."
            notices.append(Notice("tied-scans", text))
    misfiled = [p.name for p in files.values() if "_".join(list_parent_names(p.name)) != prefix]
    error = f"{misfiled[0]} lies in the folder of {prefix}. Move or rename it." if misfiled else ""
    pairs = parse_entities(reference.name).items()
    entities = [f"{key}-{label}" for key, label in pairs if key not in ("sub", "ses", "desc")]
    return Case("_".join([prefix, *entities]), files, error, tuple(notices))


def _find_scans(directory: Path, contrasts: Collection[str]) -> dict[str, list[Path]]:
    """By contrast, in order of priority as the reference."""
    scans: dict[str, list[Path]] = {c: [] for c in BIDS_SUFFIX if c in contrasts}
    for path in sorted(directory.iterdir()) if directory.is_dir() else []:
        match = _SCAN_PATTERN.fullmatch(path.name)
        if match and parse_entities(path.name).get("part", "mag") == "mag":
            for contrast in _CONTRASTS_BY_SUFFIX[match[1]] & scans.keys():
                scans[contrast].append(path)
    return {c: _select_distinct_scans(paths, c) for c, paths in scans.items() if paths}


def _select_distinct_scans(paths: list[Path], contrast: str) -> list[Path]:
    """Echoes are one scan, and so are a T1w and the UNIT1 that it was derived from."""

    def rank_scan(path: Path) -> tuple[bool, bool, int]:
        echo = _normalize_entities(path).get("echo", "")
        index = int(echo) if echo.isdigit() else 0
        # The last echo has the most T2 weighting. For the other contrasts the first is best.
        order = -index if contrast == "t2" else index
        return f"_{BIDS_SUFFIX[contrast]}." not in path.name, bool(echo), order

    groups: dict[frozenset[tuple[str, str]], list[Path]] = {}
    # A scan with a contrast agent, and then a slab, is used only if there is no other.
    for path in _select_minima(paths, lambda p: ("ce" in parse_entities(p.name), _is_slab(p))):
        groups.setdefault(_get_scan_key(path), []).append(path)
    return [path for group in groups.values() for path in _select_minima(group, rank_scan)]


def _find_best_matches(reference: Path, candidates: list[Path]) -> list[Path]:
    """Within the reference's space, prefers a whole head, then its run, then equal entities."""
    entities = _normalize_entities(reference)

    def compute_distance(path: Path) -> tuple[bool, int]:
        differences = _get_scan_key(reference) ^ _get_scan_key(path)
        return entities.get("run") != _normalize_entities(path).get("run"), len(differences)

    paths = [p for p in candidates if _normalize_entities(p).get("space") == entities.get("space")]
    paths = [path for path in paths if _is_slab(reference) or not _is_slab(path)]
    paths = _select_minima(paths, _has_small_extent) if len(paths) > 1 else paths
    return _select_minima(paths, compute_distance)


def _select_minima(paths: list[Path], key: Callable[[Path], Any]) -> list[Path]:
    """All paths that tie for the minimum of `key`."""
    keys = list(map(key, paths))
    return [path for path, value in zip(paths, keys, strict=True) if value == min(keys)]


def _normalize_entities(path: Path) -> dict[str, str]:
    """The entities in a canonical form, so that equivalent ones compare equal."""
    return {
        key: str(int(value)) if key in _INDEX_ENTITIES and value.isdigit() else value
        for key, value in parse_entities(path.name).items()
        if key != "part" and not (key == "space" and value in NATIVE_SPACES)
    }


def _get_scan_key(path: Path) -> frozenset[tuple[str, str]]:
    """The entities that are common to all echoes of one scan."""
    return frozenset(pair for pair in _normalize_entities(path).items() if pair[0] != "echo")


def _is_slab(path: Path) -> bool:
    return bool(_SLAB_PATTERN.search(parse_entities(path.name).get("acq", "")))


def _has_small_extent(path: Path) -> bool:
    with suppress(Exception):  # The worker reports any error in the file.
        image: Any = load_image(path)
        extents_mm = np.multiply(image.shape[:3], image.header.get_zooms()[:3])
        return bool(extents_mm.min() < MIN_EXTENT_MM)
    return False
