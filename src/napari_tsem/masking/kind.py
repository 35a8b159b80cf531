"""The origin of a mask."""

from enum import StrEnum


class MaskKind(StrEnum):
    """The values are stored in a result's record."""

    GIVEN = "given"
    NONE = "none"  # Every voxel, on request.
    WHOLE = "whole"  # Every voxel, because no brain was detected.
    STRIPPED = "stripped"  # The foreground of a skull-stripped scan.
    LOOSE = "loose"  # Extracted from a stripped scan that kept some skull or scalp.
    HEAD = "head"  # Extracted from a whole head.

    @property
    def is_brain(self) -> bool:
        return self not in (MaskKind.NONE, MaskKind.WHOLE)

    @property
    def is_extracted(self) -> bool:
        return self in (MaskKind.HEAD, MaskKind.LOOSE)
