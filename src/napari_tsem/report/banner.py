"""A report's first section: the scan's status and warnings, and links within its study."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..io.write import save_text
from .templating import render_template

Link = tuple[str, str]  # A scan's name, and the path of its report within the study.
# It follows the title. Saved reports are searched for this id, and those of release 0.1.0 lack it.
_BANNER_PATTERN = re.compile(r'(?<=</h1>\n)(<section id="standing">.*?</section>\n)?', re.DOTALL)
_HEADER_CHARACTERS = 16_000  # The banner lies within these. The rest is megabytes of images.


@dataclass(frozen=True)
class Banner:
    status: str = "ok"
    review: str = ""
    cause: str = ""
    warnings: Sequence[str] = ()
    root: str | None = None  # The study's directory, relative to the report.
    previous_link: Link | None = None
    next_link: Link | None = None

    @property
    def html(self) -> str:
        return render_template("banner.html", **vars(self)) + "\n"

    def is_in(self, report: Path) -> bool:
        with report.open(encoding="utf-8", errors="replace") as file:
            return self.html in file.read(_HEADER_CHARACTERS)

    def write_to(self, report: Path) -> None:
        """Replaces the banner alone, because a review or another scan changes no images."""
        page = report.read_text("utf-8", "replace")
        save_text(report, _BANNER_PATTERN.sub(lambda _: self.html, page, count=1))
