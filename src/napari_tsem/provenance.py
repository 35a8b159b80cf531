"""Notices about how a scan was acquired or processed, from its file name and its header."""

from collections.abc import Iterator, Mapping

from .io.read import Scan, strip_suffix
from .notices import Notice

NATIVE_SPACES = ("orig", "scanner", "individual", "native", "anat", "T1w")  # BIDS `space` labels.
TEMPLATE_XFORM_CODES = {3: "Talairach", 4: "MNI152", 5: "a template's"}  # NIfTI's.


def parse_entities(name: str) -> dict[str, str]:
    """The key-label pairs of a BIDS name."""
    return dict(part.split("-", 1) for part in name.split("_") if "-" in part)


def iter_provenance_notices(scans: Mapping[str, Scan]) -> Iterator[Notice]:
    """`scans` is keyed by channel, with the reference first."""
    for channel, scan in scans.items():
        if "ce" in _get_entities(scan):
            text = f"The {channel.upper()} was made with a contrast agent, which alters volumes."
            yield Notice("contrast-agent", text)
    if space := _find_template_space(next(iter(scans.values()))):
        text = f"The scan is in {space} space, so its volumes may not be the head's own."
        yield Notice("other-space", text)


def _get_entities(scan: Scan) -> dict[str, str]:
    return parse_entities(strip_suffix(scan.path.name if scan.path else scan.name))


def _find_template_space(scan: Scan) -> str | None:
    if (space := _get_entities(scan).get("space")) and space not in NATIVE_SPACES:
        return space
    grid = scan.grid
    uses_sform = grid.header["sform_code"] and not grid.ignores_sform
    return TEMPLATE_XFORM_CODES.get(int(grid.header["sform_code" if uses_sform else "qform_code"]))
