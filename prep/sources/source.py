"""What a source is, and what it hands on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from prep.errors import Reject
from prep.fields import AnyField
from prep.records import Content, Record, Roles
from prep.sources.input import File, Input
from prep.sources.samples import Contents, Samples
from prep.storage.folder import Folder

IMAGE_FILES = (Content.PICTURE, Content.FILE)
"""What a source holds if it hands on encoded files, and never looks inside them."""


@dataclass(frozen=True)
class Header:
    """What is known of a table's columns, besides their values."""

    place: str = ""
    names: tuple[str, ...] = ()
    """In their order, the images' column too, so that they can be chosen by number."""
    untyped: frozenset[str] = frozenset()
    """Those that were read as text, and may be numbers."""
    separator: str = ""
    """Of a text file."""
    guessed: bool = False
    """Whether the file has no header, so that the names are made up."""
    classes: Mapping[str, list[str]] = field(default_factory=dict)
    """For a column of numbers, the names that the file gives them."""

    def flag_for(self, column: str) -> str:
        """How the user would choose it: by its name, or by its number if the name is made up."""
        return column.removeprefix("column_") if self.guessed else column


@dataclass(frozen=True)
class ScanResult:
    """The samples of one data set."""

    samples: Samples
    """In source order."""
    inputs: pa.Table
    """A listing of every file on which the samples depend."""
    columns: tuple[AnyField, ...] = ()
    """The fields of `samples.passthrough`, and the label if that comes with each `Sample`."""
    classes: list[str] | None = None
    """The names that the label indexes, if the source has names."""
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
    header: Header = field(default_factory=Header)
    """Of `samples.cells`."""
    roles: Roles = Roles()  # noqa: RUF009
    """For pictures, what each comes with."""
    unlisted: tuple[str, ...] = ()
    """Columns that come with a `Value` if the kernel asks for them, and are dropped otherwise."""

    @property
    def in_blocks(self) -> bool:
        return self.samples.blocks is not None

    @property
    def packed(self) -> bool:
        """Whether files hold many samples each, so that only neighbours are cheap to read together."""
        return self.samples.members is not None


class Sample(NamedTuple):
    """One sample that has been read."""

    row: int
    """Its place among the samples that `read` was given."""
    key: str
    data: Record | Reject
    label: float | None = None
    """Set by a source that learns it only by reading the sample."""


Read = Callable[[Folder, Samples], Iterator[Sample]]


@dataclass(frozen=True)
class Source:
    """One kind of container."""

    name: str
    """As given to --layout."""
    description: str
    holds: tuple[Content, ...]
    """What its records can serve as."""
    claim: Callable[[Input, pa.Table], pa.Table]
    """Which of the listed files are this layout's. The listing has no loose images, unless one is the input."""
    scan: Callable[[Input, pa.Table], dict[str, ScanResult]]
    """On the driver: the claimed files' samples, by split. Without splits, the one name is ""."""
    read: Read
    """On a worker: some of `ScanResult.samples`, in any order."""
    is_empty: Callable[[Input, pa.Table], bool] = lambda input, files: False
    """Whether the claimed files turn out to hold no sample. It is asked only if another source claims files too."""
    list_file: Callable[[Input, File], Contents] | None = None
    """What one claimed file holds, so that a task can find that out. `scan` gets it through `Input.contents_of`."""
    files_stand_alone: bool = False
    """Whether any run of one file's contents can be scanned without the rest of the input."""
    beside: Callable[[Input, pa.Table], pa.Table] | None = None
    """The files that belong to claimed ones, and have their names but for the extension."""
    read_through: bool = False
    """Whether listing a file takes reading all of it."""
    with_cells: Callable[[Folder, Samples], Samples] = lambda folder, samples: samples
    """Adds what `list_file` left out because it is slow to learn, to any of one file's samples."""

    def listed_in_full(self, input: Input, file: File) -> Contents:
        assert self.list_file
        samples, facts = self.list_file(input, file)
        return Contents(self.with_cells(input.folder, samples), facts)

    def inputs(self, input: Input, files: pa.Table) -> pa.Table:
        """The claimed files, and those beside them."""
        return pa.concat_tables([files, self.beside(input, files)]) if self.beside else files
