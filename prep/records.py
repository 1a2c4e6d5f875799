"""What sources hand to kernels. Each side knows these types, and neither knows the other.

A record is one sample's content, once it has been read. Labels and other columns go round the kernel.
"""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.storage.file_range import FileRange
from prep.storage.folder import Bytes

Picture = Bytes | NDArray[np.uint8]
"""An image file's bytes, or pixels as height, width and channels."""


@dataclass(frozen=True)
class Streamed:
    """A field that is too large to hold, and is read as it is converted."""

    read: Callable[[], Generator[Any]]
    """Yields a picture or an array for each step, and may raise `Reject`. It can be pickled."""
    camera: bool
    steps: int
    """About how many there are."""
    first_file: Bytes = b""
    """Set if its steps are image files."""


@dataclass(frozen=True)
class PerEpisode:
    """An array that belongs to a whole episode, so that its first axis is not time."""

    value: Any


Episode = Mapping[str, NDArray[Any] | list[Picture] | Streamed | PerEpisode | str | float]
"""Numbers, text or image files with an entry for each step, and single values of the whole episode."""

NOT_NUMBERS: NDArray[Any] = np.empty((), object)
"""What an episode has for a field that can't be stored, such as pickled objects. It is named but not read."""

Cloud = Mapping[str, NDArray[Any]]
"""`points`, any other arrays with a row for each point, and any `pidx`."""


class SourceBoxes(NamedTuple):
    corners: NDArray[np.float64]
    """x1, y1, x2 and y2 of each box."""
    size: tuple[int, int]
    """The height and width that they were drawn on. It is `UNSTATED`, or `RELATIVE` if they are shares of the sides."""


UNSTATED, RELATIVE = (0, 0), (-1, -1)


@dataclass(frozen=True)
class Scene:
    """A picture, with the other pictures and the boxes that lie in its frame. `Roles` names them."""

    images: Sequence[Picture]
    masks: Sequence[Picture] = ()
    boxes: SourceBoxes | None = None


@dataclass(frozen=True)
class Roles:
    """What a source's pictures come with. With the defaults, a record is a plain `Picture`, and otherwise a `Scene`."""

    images: tuple[str, ...] = ("image",)
    masks: tuple[str, ...] = ()
    boxes: bool = False


class Value(NamedTuple):
    """A table's cell of any type, with those of its row that were asked for and are too large to be listed."""

    main: Any
    fields: Mapping[str, Any]


Record = Picture | Scene | Episode | Cloud | Value | FileRange


class Content(Enum):
    """What a record is."""

    FILE = auto()
    """The `Bytes` of an encoded file of any format, or a `Value`."""
    PICTURE = auto()
    EPISODE = auto()
    CLOUD = auto()


@dataclass(frozen=True)
class Accepts:
    """The records that a kernel can use."""

    content: Content
    suffixes: tuple[str, ...] = ()
    """For `Content.FILE`, how the files' names must end, in any letter case. With none, every file is a sample."""
    column: str = ""
    """For `Content.FILE`, the column whose values are the records, if a table's rows are the samples."""
    fields: tuple[str, ...] = ()
    """What else it is told of each sample, if that has it: the key, the label, columns, or `EVERY_FIELD`."""
    videos: bool = False
    """Whether the files are clips. A large one then comes as a `FileRange`."""
    taken: tuple[str, ...] = ()
    """The names that the kernel or its samplers use, so that a source's columns must get others."""

    @property
    def finds_tables(self) -> bool:
        """Whether a table that names the files is used unasked, or may be given as the input."""
        return self.content is Content.PICTURE or self.videos

    def asks_for(self, name: str) -> bool:
        return name in self.fields or EVERY_FIELD in self.fields


EVERY_FIELD = "**"


_TAKEN = re.compile(r"key|label|geometry|boxes|box_.*|source_(boxes|height|width)|image_id|.*_shape")


def check_names(names: Sequence[str], flag: str) -> None:
    """Raise unless these can name a row's images and masks."""
    if odd := [n for n in names if names.count(n) > 1 or not n.isidentifier() or _TAKEN.fullmatch(n)]:
        raise PrepError(
            f"{flag} would make a column named {odd[0]!r}, which is taken or is not one word. Give it another name."
        )
