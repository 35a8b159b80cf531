"""Recognizes DICOM files by their first bytes, without the slow import of pydicom."""

from pathlib import Path

_PREAMBLE_BYTES, _MAGIC = 128, b"DICM"
# Old files have neither, and begin with one of these tags of group 0008.
_FIRST_TAGS = {bytes([0x08, 0, element, 0]) for element in (0x00, 0x05, 0x08, 0x12, 0x16)}


def is_dicom(path: Path, require_magic: bool = False) -> bool:
    """Decide by content, since DICOM files have any suffix or none."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        prefix = file.read(_PREAMBLE_BYTES + len(_MAGIC))
    return prefix[_PREAMBLE_BYTES:] == _MAGIC or (not require_magic and prefix[:4] in _FIRST_TAGS)
