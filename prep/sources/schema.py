"""Reading some of an input under columns that are fixed already, by a sample of it or by an earlier version."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from prep.errors import PrepError
from prep.fields import LABEL, AnyField


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, tuple[AnyField, ...]]
    """By split, those that come from the source. A split that is not here finds its own."""
    classes: list[str] | None = None
    """Class names that are known. They keep their numbers, and others follow them."""
    made: frozenset[str] = field(default_factory=frozenset)
    """The names of the kernel's columns, which take the place of any of the source's."""
    drops: bool = False
    """Whether a column that it lacks is dropped, with a note. Otherwise that is a `Misfit`."""
    lone_splits: Mapping[str, str] = field(default_factory=dict)
    """For a column that was stored because it named only one split, that split."""

    def label(self, split: str) -> AnyField | None:
        return next((column for column in self.columns.get(split, ()) if column.name == LABEL.name), None)


class Misfit(PrepError):
    """Some values can't be stored in the column that the schema has for them."""

    def __init__(self, finding: str) -> None:
        super().__init__(finding)

    def __str__(self) -> str:
        return f"{super().__str__()} Correct the input, or pass --overwrite to choose the columns anew."


class NotSeen(PrepError):
    """Something that the layout needs is not in the input, or at least not in the part that was read."""


def splits_arrived(place: str, splits: Iterable[str]) -> PrepError:
    return PrepError(
        f"{place} now named as the splits {', '.join(sorted(splits))}, but were read as one data set. "
        "Pass --overwrite to build those splits, or --splits alone to go on joining them."
    )
