"""A declared column, and the way from one of its stored values back to what it stands for."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from prep.storage.folder import Bytes


@dataclass(frozen=True)
class Column:
    """One column of every shard. No value is ever null."""

    name: str
    encoding: Literal["number", "text", "bytes", "raw", "jpeg", "array", "jpegs"]
    dtype: str = ""
    """NumPy's name for the type of the decoded value. A number is int64 or float64."""
    shape: tuple[int, ...] = ()
    """Leading sides of -1 are free: they vary from row to row."""
    mean: tuple[float, ...] = ()
    """Only for an image, one for each channel, on pixels scaled to [0, 1]."""
    std: tuple[float, ...] = ()
    counted: bool = False
    """Whether the manifest keeps each row's number, or first free side, so that samples can be counted from it."""

    @property
    def is_image(self) -> bool:
        return bool(self.mean)

    @property
    def holds_pixels(self) -> bool:
        """Whether values are uint8 HWC images, which a reader is to normalise. Float images already are."""
        return self.is_image and self.dtype == "uint8"

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width."""
        height, width = self.shape[-3:-1] if self.holds_pixels else self.shape[-2:]
        return height, width

    @property
    def decoded_bytes(self) -> int:
        """With each free side taken as 1."""
        return abs(math.prod(self.shape)) * int(self.dtype.lstrip(string.ascii_letters) or 8) // 8

    @property
    def width(self) -> int | None:
        """Bytes in a stored value, if all have the same."""
        return self.decoded_bytes if self.encoding in ("number", "raw") else None

    @cached_property
    def decode(self) -> Callable[[Bytes], Any]:
        """From a stored value to a Python number, string or bytes, or an array of the caller's own."""
        from prep.format.values import decoder_of

        return decoder_of(self.encoding, self.dtype, self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "decode"}


KEY = Column("key", "text")
LABEL = Column("label", "number", "int64")
