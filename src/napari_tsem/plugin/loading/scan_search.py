"""Finding a saved result's scans, so that it can be edited and refitted.

A result records no directory and few file names, so candidates are found by name or by size, and
are checked against its fingerprints.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.progress import Job, Progress
from ...errors import InputError
from ...image.resampling import is_same_grid
from ...inputs import Inputs, compute_fingerprint
from ...io.read import SUFFIXES, Scan, read_scan, strip_suffix
from ...masking.kind import MaskKind
from ...pipeline import prepare_inputs
from ...result.segmentation import Segmentation
from ..layers.conversion import infer_frame, to_scan
from ..layers.display_result import DisplayResult
from ..layers.frames import Frame
from ..layers.metadata import INFO_KEY, LayerInfo, Snapshot
from ..layers.specs import Spec, build_image, build_mask

Candidate = Path | Snapshot
Candidates = Mapping[str, Sequence[Candidate]]  # By channel.
PARENT_LEVELS = 2  # From scans/out/ or scans/results/run1/, the search still reaches scans/.
# Without fingerprints, a scan matches by its correlation with the corrected scan times the bias
# field, or else with each voxel's class mean.
MIN_SCAN_CORRELATION, MIN_MEANS_CORRELATION = 0.98, 0.7


@dataclass(frozen=True, eq=False)
class ScanSearch:
    inputs: Inputs | None = None
    specs: Mapping[str, Spec] = field(default_factory=dict)  # By role: the layers to add.
    matches: Mapping[str, Candidate] = field(default_factory=dict)  # By channel.
    missing: tuple[str, ...] = ()  # If any channel is missing, `specs` are the saved copies.

    @property
    def originals(self) -> Mapping[str, Candidate]:
        """All of the original scans, or none."""
        return {} if self.missing else self.matches

    @property
    def paths(self) -> dict[str, str]:
        paths = {c: s if isinstance(s, Path) else s.path for c, s in self.originals.items()}
        return {channel: str(path) for channel, path in paths.items() if path}


def list_candidates(
    display: DisplayResult, layers: Collection[Snapshot], directories: list[Path]
) -> Candidates:
    """Open layers of the recorded name, files of that name or size, and then the other layers."""
    result, record, candidates = display.result, display.record_path, dict[str, list[Any]]()
    directories = [*record.absolute().parents[: PARENT_LEVELS + 1], *directories] if record else []
    paths_by_size = _index_scans_by_size(dict.fromkeys(directories))
    for channel in result.channels:
        name = Path(result.files[channel]).name
        named_layers = [x for x in layers if x.info and x.info.name == result.files[channel]]
        files = [path / name for path in directories if name and (path / name).exists()]
        files += paths_by_size.get(result.file_sizes.get(channel, -1), [])
        candidates[channel] = list(dict.fromkeys([*named_layers, *files, *layers]))
    return candidates


def _index_scans_by_size(directories: Iterable[Path]) -> dict[int, list[Path]]:
    index: dict[int, list[Path]] = {}
    for path in (path for directory in directories for path in sorted(directory.glob("*"))):
        if path.name.lower().endswith(SUFFIXES):
            with suppress(OSError):
                index.setdefault(path.stat().st_size, []).append(path)
    return index


def search_scans(
    result: Segmentation,
    candidates: Candidates,
    stripped_paths: Mapping[str, Path] | None = None,
    scan_id: str = "",
) -> Job[ScanSearch]:
    """Uses the original scans if all are among `candidates`, and otherwise the saved copies.

    `stripped_paths` are skull-stripped scans, the fallback for a result without corrected ones.
    """
    yield Progress("Looking for its scans", 0)
    matches, scans = dict[str, Candidate](), dict[str, Scan]()
    for channel in result.channels:
        remaining = list(candidates.get(channel, ()))
        if matches and not result.fingerprints:  # The most probable candidate must be first.
            reference_type = type(matches[result.channels[0]])
            remaining = [candidate for candidate in remaining if candidate not in matches.values()]
            remaining.sort(key=lambda candidate: type(candidate) is not reference_type)
        for candidate in remaining:
            with suppress(InputError):
                if _can_match(scan := _read_candidate(candidate, channel), result, channel):
                    matches[channel], scans[channel] = candidate, scan
                    break
    if len(scans) == len(result.channels):
        with suppress(InputError):
            inputs = yield from _rebuild_inputs(result, scans)
            aligned = inputs.channels.items()
            if result.fingerprints or all(_is_correlated(scan, result, c) for c, scan in aligned):
                paths = {c: path for c, path in matches.items() if isinstance(path, Path)}
                specs = {c: build_scan_spec(c, scans[c], paths[c], scan_id) for c in paths}
                return ScanSearch(inputs, specs | _build_masks(result, is_stripped=False), matches)
        matches = {}
    missing = tuple(channel for channel in result.channels if channel not in matches)
    return ScanSearch(*_load_saved_copies(result, stripped_paths or {}, scan_id), matches, missing)


def build_scan_spec(role: str, scan: Scan, path: Path, scan_id: str) -> Spec:
    info = LayerInfo(Frame.from_grid(scan.grid), scan.name, path.absolute(), scan_id=scan_id)
    name = strip_suffix(scan.name) if scan.name == path.name else role.upper()
    return build_image(f"{scan_id} {role.upper()}" if scan_id else name, scan.data, info)


def _read_candidate(candidate: Candidate, channel: str) -> Scan:
    if isinstance(candidate, Path):
        return read_scan(candidate, role=channel)
    return to_scan(candidate, candidate, infer_frame(candidate))


def _can_match(scan: Scan, result: Segmentation, channel: str) -> bool:
    """Without a fingerprint, a scan other than the reference can be checked only once aligned."""
    actual, grid, is_reference = scan.grid, result.grid, channel == result.channels[0]
    if is_reference and not is_same_grid(actual.shape, actual.affine, grid.shape, grid.affine):
        return False
    if channel in result.fingerprints:
        return result.fingerprints[channel] == compute_fingerprint(scan)
    return not is_reference or _is_correlated(scan.data, result, channel)


def _rebuild_inputs(result: Segmentation, scans: Mapping[str, Scan]) -> Job[Inputs]:
    masks = result.get_mask_fields()
    inputs = yield from prepare_inputs(scans, masks["brain"], align=result.settings.align)
    mask = inputs.brain if result.excluded is None else masks["mask"]
    inputs = replace(inputs, mask=mask, abnormal=masks["abnormal"], mask_kind=result.mask_kind)
    return replace(inputs, files=result.files)


def _is_correlated(scan: np.ndarray, result: Segmentation, channel: str) -> bool:
    expected, threshold = result.restore_bias(channel), MIN_SCAN_CORRELATION
    if expected is None:
        expected = result.mean_image(result.channels.index(channel))
        threshold = MIN_MEANS_CORRELATION
    expected = expected.reshape(scan.shape)
    is_valid = np.isfinite(scan) & (expected != 0)
    with np.errstate(all="ignore"):  # A constant scan has no correlation.
        return bool(np.corrcoef(scan[is_valid], expected[is_valid])[0, 1] > threshold)


def _load_saved_copies(
    result: Segmentation, stripped_paths: Mapping[str, Path], scan_id: str
) -> tuple[Inputs | None, dict[str, Spec]]:
    """The corrected scans are displayed. A new fit gets them with their bias, as the first did."""
    frame, channels, specs = Frame.from_grid(result.grid), {}, {}
    for channel in result.channels:
        info = LayerInfo(frame, result.files[channel], scan_id=scan_id, is_saved_copy=True)
        name = f"{scan_id} {channel.upper()}".strip()
        if (corrected := result.corrected(channel)) is not None:
            scan = np.asarray(result.restore_bias(channel))
            data = frame.to_layer(scan)
            original = Snapshot(name, data, info, None, frame.transform, frame.affine)
            spec = build_image(name if scan_id else f"{name} (saved)", corrected, info)
            spec.options["metadata"][INFO_KEY] = replace(info, original=(spec.data, original))
        elif channel in stripped_paths:
            scan = read_scan(stripped_paths[channel]).data
            spec = build_image(name, scan, info)
        else:
            return None, {}
        specs[channel] = spec
        channels[channel] = np.asarray(scan, np.float32).reshape(result.grid.shape)
    fields = {k: getattr(result, k) for k in ("mask_kind", "files", "fingerprints", "file_sizes")}
    inputs = Inputs(channels, result.grid, is_masked=True, **fields, **result.get_mask_fields())
    return inputs, specs | _build_masks(result, is_stripped=True)


def _find_excluded(result: Segmentation) -> np.ndarray:
    """What `exclude` left out, apart from the abnormal tissue."""
    excluded = result.brain & ~result.mask
    return excluded if result.abnormal is None else excluded & ~result.abnormal


def _build_masks(result: Segmentation, is_stripped: bool) -> dict[str, Spec]:
    """The masks that a new run needs and cannot compute."""
    frame, specs = Frame.from_grid(result.grid), {}
    if result.mask_kind is MaskKind.GIVEN or (is_stripped and result.mask_kind.is_brain):
        info = LayerInfo(frame, result.files.get("mask", ""))
        specs["mask"] = build_mask("Brain mask", result.brain, info, visible=False)
    if result.excluded is not None and (excluded := _find_excluded(result)).any():
        info = LayerInfo(frame, result.files.get("exclude", ""))
        specs["exclude"] = build_mask("Excluded", excluded, info, visible=False)
    return specs
