"""What a result measures. Each measure saves, loads and tabulates itself."""

from ..base import Measure
from .abnormal import AbnormalTissue
from .lesions import LesionMap
from .parcellation import Parcellation
from .volumes import Volumes

MEASURES: list[type[Measure]] = [Parcellation, LesionMap, AbnormalTissue, Volumes]
