"""What a user should know about a run: text for people, with a code for programs."""

from typing import Self

# These only report what was done. Every other notice is a reason to look at the result.
ROUTINE = frozenset({"aligned", "no-orientation", "dual-echo", "scanner-size", "assumed-size"})


class Notice(str):
    """A sentence or two, which compare and print as plain text.

    Attributes
    ----------
    code : str
        Names the kind of notice, and stays the same when its wording changes.
    """

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        notice = super().__new__(cls, text)
        notice.code = code
        return notice

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)

    @property
    def routine(self) -> bool:
        return self.code in ROUTINE
