"""A declared column, and the way from one of its stored values back to what it stands for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from prep.storage.folder import Bytes


@dataclass(frozen=True)
class Column:
    """One column of every shard. No value is ever null."""

    name: str
    encoding: Literal["number", "text", "bytes", "raw", "jpeg"]
    dtype: str = ""
    """NumPy's name for the type of the decoded value. A number is int64 or float64."""
    shape: tuple[int, ...] = ()
    mean: tuple[float, ...] = ()
    """Only for an image, one for each channel, on pixels scaled to [0, 1]."""
    std: tuple[float, ...] = ()

    @property
    def holds_pixels(self) -> bool:
        """Whether values are uint8 HWC images, which a reader is to normalise. Float images already are."""
        return bool(self.mean) and self.dtype == "uint8"

    @property
    def decoded_bytes(self) -> int:
        import numpy as np

        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def width(self) -> int | None:
        """Bytes in a stored value, if all have the same."""
        return self.decoded_bytes if self.encoding in ("number", "raw") else None

    def decode(self, value: Bytes) -> Any:
        """A Python number, string or bytes, or an array of the caller's own."""
        import numpy as np

        from prep.format.images import decode_jpeg

        if self.encoding == "text":
            return str(value, "utf-8")
        if self.encoding == "bytes":
            return bytes(value)
        if self.encoding == "jpeg":
            return decode_jpeg(value, self.shape[2])
        array = np.frombuffer(value, self.dtype)
        return array.item() if self.encoding == "number" else array.reshape(self.shape).copy()


KEY = Column("key", "text")
LABEL = Column("label", "number", "int64")
