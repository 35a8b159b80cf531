"""The notices of a scan that lacks part of the brain."""

from collections import defaultdict

from ..atlas.coverage import MIN_MISSING_FRACTION
from ..atlas.labels import Label
from ..atlas.loss import MAX_MISSING_FRACTION
from ..notices import Notice
from ..result.measures import Parcellation

NO_TOTALS = Notice(
    "missing-anatomy", "The scan lacks part of the brain, so no volume is given for the totals."
)


def list_missing_notices(parcellation: Parcellation, cut_fraction: float) -> list[Notice]:
    """`cut_fraction` of the brain lies beyond a flat edge of the scan."""
    if (fraction := parcellation.missing_fraction) <= MIN_MISSING_FRACTION:
        return []
    rows = [row for row in parcellation.table.rows if row.code in parcellation.truncated_codes]
    regions = format_regions(rows, parcellation.has_sides)
    text = (
        f"The scan lacks about {fraction:.0%} of the brain. "
        f"No volume is given for the totals, or for these regions: {regions}."
    )
    notices = [Notice(NO_TOTALS.code, text)]
    if cut_fraction > MIN_MISSING_FRACTION:
        text = (
            f"About {cut_fraction:.0%} of the brain lies outside the scan, which cuts: {regions}."
        )
        notices.append(
            Notice("cut-off" if cut_fraction > MAX_MISSING_FRACTION else "clipped", text)
        )
    return notices


def format_regions(labels: list[Label], has_sides: bool) -> str:
    """Such as "left and right frontal lobe, left hippocampus, brain stem"."""
    sides: dict[str, dict[str, None]] = defaultdict(dict)
    for label in labels:
        name = f"{label.lobe} lobe" if label.lobe else label.structure
        sides[name][label.side if label.side and has_sides else ""] = None
    names = (f"{' and '.join(sorted(each))} {name}".strip() for name, each in sides.items())
    return ", ".join(names) or "none"
