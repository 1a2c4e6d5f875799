"""What a source is, and what it hands on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from prep.format.columns import Column
from prep.sources.input import Input
from prep.storage.folder import Folder

CARRIED = "carried "
"""Before a column's name in `Found.samples`, it marks values that go straight into the rows."""


@dataclass(frozen=True)
class Found:
    """The samples of one data set."""

    samples: pa.Table
    """A row for each, in source order: `size` in bytes, `file` and `version`, and whatever `read` needs.

    With an `offset`, samples are packed in their files, and are dealt to shards in runs. With a `block`,
    neighbours of one number can only be read front to back, so one task takes them all. A `problem`, as
    "reason" or "reason: detail", makes a sample a reject.
    """
    inputs: pa.Table
    """A listing of every file on which the samples depend."""
    columns: tuple[Column, ...] = ()
    """The source's own columns. Those that `samples` does not carry come from `Sample.fields`, in order."""
    classes: list[str] | None = None
    """The names that the carried label indexes, if the source has names."""
    fixed_classes: bool = False
    """Whether the source itself numbers these classes, so that their order must stay."""
    ordered: bool = False
    """Whether the order is part of the data, as in MNIST. It is then kept, unless the job asks for mixing."""
    paired: bool = False
    """Whether rows go two by two. They then keep their order, and none may be lost."""
    folder: Folder | None = None
    """Where the samples' files are, if not in the input's folder."""
    passed_over: int = 0
    """Members of archives that are not samples."""

    @property
    def in_blocks(self) -> bool:
        return "block" in self.samples.column_names

    @property
    def in_runs(self) -> bool:
        return "offset" in self.samples.column_names and not self.in_blocks


class Sample(NamedTuple):
    row: int
    """Its place in the table that `read` was given."""
    key: str
    data: Any
    """What the kernel takes, or the `Reject` that the source has already found."""
    fields: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Source:
    """One input layout."""

    name: str
    """As given to --layout."""
    description: str
    claim: Callable[[Input, pa.Table], pa.Table]
    """Which of the listed files are this layout's. The listing has no loose images, unless one is the input."""
    scan: Callable[[Input, pa.Table], dict[str, Found]]
    """On the driver: the claimed files' samples, by split. Without splits, the one name is ""."""
    read: Callable[[Folder, pa.Table], Iterator[Sample]]
    """On a worker: the samples in some rows of `Found.samples`, in any order."""
