"""Every choice that shapes a fit, with its default. All interfaces read this one object."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from .errors import InputError

Method = Literal["ts-em", "dem"]
Init = Literal["tree", "kmeans", "random", "spread"]
METHODS: tuple[Method, ...] = get_args(Method)
INITS: tuple[Init, ...] = get_args(Init)
CONTRASTS = ("t1", "t2", "pd", "flair")  # The first one given is the reference.
MIN_CLASSES, MAX_CLASSES = 2, 12
MAX_SMOOTHING = 4.0
# The stored keys. A study's fingerprints hash them in this order, so neither may change.
_FIELD_BY_KEY = {
    "classes": "classes",
    "method": "method",
    "init": "init",
    "smoothing": "smoothing",
    "as_published": "as_published",
    "bias": "bias",
    "align": "align",
    "seed": "seed",
    "anatomy": "anatomy",
}


@dataclass(frozen=True)
class Settings:
    classes: int = 3
    method: Method = "ts-em"
    init: Init | None = None  # None is the method's own start.
    smoothing: float | Literal["auto"] = "auto"  # A number is β, per neighbour.
    as_published: bool = False
    bias: bool = True
    align: bool = True
    seed: int = 0
    anatomy: bool = True

    def __post_init__(self) -> None:
        classes, smoothing = self.classes, self.smoothing
        is_count = isinstance(classes, Integral) and MIN_CLASSES <= classes <= MAX_CLASSES
        self._check_field(
            "classes", is_count, f"a whole number from {MIN_CLASSES} to {MAX_CLASSES}"
        )
        self._check_field("method", self.method in METHODS, " or ".join(METHODS))
        self._check_field("init", self.init in (None, *INITS), "one of " + ", ".join(INITS))
        is_weight = isinstance(smoothing, Real) and 0 <= float(smoothing) <= MAX_SMOOTHING
        self._check_field(
            "smoothing", is_weight or smoothing == "auto", f"auto, or 0 to {MAX_SMOOTHING}"
        )
        self._check_field(
            "seed", isinstance(self.seed, Integral) and self.seed >= 0, "0, 1, 2, ..."
        )
        for name in ("as_published", "bias", "align", "anatomy"):
            self._check_field(name, getattr(self, name) in (True, False), "true or false")

    def _check_field(self, name: str, is_valid: bool, expected: str) -> None:
        value = getattr(self, name)
        if not is_valid:
            raise InputError(f"{name} must be {expected}, not {value!r}.")
        if hasattr(value, "item"):  # A NumPy number would not go into a JSON record.
            object.__setattr__(self, name, value.item())

    @property
    def start(self) -> Init:
        return self.init or ("spread" if self.as_published and self.method == "dem" else "tree")

    def to_record(self) -> dict[str, Any]:
        return {key: getattr(self, field) for key, field in _FIELD_BY_KEY.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Settings":
        if unknown := record.keys() - _FIELD_BY_KEY.keys():
            raise InputError(f"Unknown settings: {', '.join(sorted(unknown))}. Remove them.")
        return cls(**{_FIELD_BY_KEY[key]: value for key, value in record.items()})
