"""What sources hand to kernels. Each side knows these types, and neither knows the other.

A record is one sample's content, once it has been read. Labels and other columns go round the kernel.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.storage.folder import Bytes

Picture = Bytes | NDArray[np.uint8]
"""An image file's bytes, or pixels as height, width and channels."""

Episode = Mapping[str, NDArray[Any] | list[Picture]]
"""Each field's array, and each camera's list of images, with an entry for each step."""

NOT_NUMBERS: NDArray[Any] = np.empty((), object)
"""What an episode has for a field of text or of pickled objects, which is named but not read."""

Cloud = Mapping[str, NDArray[Any]]
"""`points`, and any of `normals`, `curv`, `colors` and `extra`, with a row for each point, and any `pidx`."""

Record = Picture | Episode | Cloud


class Content(Enum):
    """What a record is."""

    FILE = auto()
    """The `Bytes` of an encoded file of any format."""
    PICTURE = auto()
    EPISODE = auto()
    CLOUD = auto()


@dataclass(frozen=True)
class Accepts:
    """The records that a kernel can use."""

    content: Content
    suffixes: tuple[str, ...] = ()
    """For `Content.FILE`, how the files' names must end, in any letter case. With none, every file is a sample."""
