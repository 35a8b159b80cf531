"""A table of an atlas's labels."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Label:
    """A parcel: a region, or one lobe's part of a region."""

    code: int  # In the atlas and in saved results. For a whole region, it equals `number`.
    number: int  # The region's value in images.
    structure: str
    side: str | None  # "left", "right", or None on the midline and where sides are unknown.
    tissue: str
    color: str
    right_code: int  # Of its counterpart on the right. The atlas holds the left side's codes.
    lobe: str | None = None

    @property
    def name(self) -> str:
        name = f"{self.side} {self.structure}" if self.side else self.structure
        return name[0].upper() + name[1:] + (f", {self.lobe}" if self.lobe else "")


@dataclass(frozen=True)
class LabelTable:
    rows: tuple[Label, ...]  # In the order of a result's table.
    lesion_code: int

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each code's region, in the narrowest type that holds them all."""
        return self._build_lookup([row.number for row in self.rows])

    @cached_property
    def right_codes(self) -> np.ndarray:
        return self._build_lookup([row.right_code for row in self.rows])

    @cached_property
    def left_codes(self) -> np.ndarray:
        left = {row.right_code: row.code for row in self.rows if row.side != "right"}
        return self._build_lookup([left[row.right_code] for row in self.rows])

    def find_codes(self, structures: Collection[str], side: str | None = None) -> list[int]:
        """The codes of the named structures, on `side` or by default on both."""
        rows = (row for row in self.rows if side in (None, row.side))
        return [row.code for row in rows if row.structure in structures]

    def _build_lookup(self, values: list[int]) -> np.ndarray:
        codes = [row.code for row in self.rows]
        lookup = np.zeros(max(codes) + 1, np.min_scalar_type(max(values)))
        lookup[codes] = values
        return lookup
