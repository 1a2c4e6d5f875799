"""What one reading of the input chose, noticed and left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prep.sources.layout import Check, Layout


class Finding(NamedTuple):
    """Something that stops the job unless its check is allowed."""

    check: Check
    text: str
    options: Sequence[Layout] = ()
    """Settings that may put it right."""


@dataclass
class Choices:
    """Every step of a reading writes here."""

    used: dict[str, str | Sequence[str]] = field(default_factory=dict)
    """The layout's settings that took effect, whether they were typed or proposed."""
    otherwise: list[Layout] = field(default_factory=list)
    """Less likely readings, which are offered if a check fails."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences for the user, such as which column was dropped."""
    passed_members: list[str] = field(default_factory=list)
    """A few names of members of archives that are no samples."""
    empty_archives: set[str] = field(default_factory=set)
    """Those that were looked into, and hold no sample."""
    excluded: set[str] = field(default_factory=set)
    """The patterns of `exclude` that matched something."""
    untaken: int = 0
    """How many samples the layout does not take."""
    untaken_keys: list[str] = field(default_factory=list)
    """Of a few of those."""

    def use(self, **settings: str | Sequence[str]) -> None:
        self.used.update(settings)

    def find(self, check: Check, text: str, *options: Layout) -> None:
        self.findings.append(Finding(check, text, options))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
