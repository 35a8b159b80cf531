"""The interface of an initializer."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ..bias import create_zero_coefficients
from ..mixture import Mixture
from ..model import Model
from ..parameters import Parameters
from ..voxels import Voxels


class InitialEstimate(NamedTuple):
    parameters: Parameters
    parents: tuple[int, ...] = ()  # In a tree: each class's index in the previous stage.
    criterion: float = math.nan  # In a tree, once the split has been fitted.
    alternatives: tuple["InitialEstimate", ...] = ()  # Other splits, which may end better.


Estimates = Iterator[InitialEstimate | None]


class Initializer(Protocol):
    def iter_estimates(self, voxels: Voxels, model: Model, classes: int) -> Estimates:
        """The last estimate initializes EM. None is a cancellation point."""


def create_parameters(mixture: Mixture) -> Parameters:
    """`mixture` with no bias field."""
    return Parameters(mixture, create_zero_coefficients(mixture.means.shape[1]))
