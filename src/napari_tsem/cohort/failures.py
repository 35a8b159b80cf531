"""The public cause of a scan's failure, for the tables, and its full message, for the terminal."""

import traceback
from typing import Self

from ..errors import OUT_OF_MEMORY_MESSAGE, InputError, is_out_of_memory

# By the code of an `InputError`, whose message may hold paths and hence patients' names.
_CAUSE_BY_CODE = {
    "missing": "no such file. Check the path.",
    "damaged": "a file cannot be read; it may be damaged, truncated or incomplete.",
    "no-permission": "permission denied. Check its permissions.",
    "not-a-scan": "it is not an image in a supported format.",
    "not-numbers": "its voxels are not scalars. Give a single-channel image.",
    "too-large": "it has too many voxels. Crop or downsample it.",
    "several-volumes": "it holds several volumes or echoes. Give only one.",
    "several-series": "it holds several series. List a file of the series to segment.",
    "uneven": "its slices are not uniformly spaced. Export it again.",
    "geometry": "the header's geometry is not valid. Convert it again.",
    "two-sizes": "its sform and qform give different voxel sizes. Make them agree.",
    "changed": "a *_probseg.nii.gz was changed by another program. Restore it, or move it away.",
    "other-labels": "its labels were changed to values that are none of its classes.",
    "misplaced": "an edited image has a different affine. Save it with the original one.",
    "newer": "it was saved by a newer napari-tsem. Upgrade.",
}
_CANNOT_WRITE = "Cannot write to the output directory. Check its free space and its permissions."


class ScanFileError(InputError):
    """An error in one of a scan's files, with a public name for that file."""

    public_name = advice = ""

    @classmethod
    def from_error(cls, error: InputError, public_name: str, advice: str = "") -> Self:
        wrapped = cls(f"{error} {advice}".strip(), error.code)
        wrapped.public_name, wrapped.advice = public_name, advice
        return wrapped


class EditConflictError(InputError):
    """Saving a result would overwrite a file that another program modified."""


def format_public_cause(error: BaseException) -> str:
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if not isinstance(error, InputError):
        return f"An unexpected {type(error).__name__} occurred. See the terminal for details."
    if not error.code:
        return str(error)
    if error.code == "cannot-write":
        return _CANNOT_WRITE
    cause = _CAUSE_BY_CODE.get(error.code, _CAUSE_BY_CODE["damaged"])
    if isinstance(error, ScanFileError):
        return f"{error.public_name}: {cause} {error.advice}".strip()
    return f"A file: {cause}"


def format_full_message(error: BaseException) -> str:
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {error}\n" + "".join(traceback.format_exception(error))
