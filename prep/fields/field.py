"""What every type of column offers. The defaults suit values that are stored as a run of bytes of any length."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np

from prep.fields.deferred import Column, RealSteps
from prep.ops.placement import Size
from prep.ops.statistics import Statistics
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes

if TYPE_CHECKING:
    import pyarrow as pa
    from PIL import Image

Preview = tuple[str, str]
"""A data URI, and a note to show beside it."""

type Overlay = Callable[[Image.Image, float], None]
"""Draws on an RGB picture, which has so many pixels for each stored one."""

Encoded = Any
"""A value as its field's `encode` gives it, which only that field looks into: a buffer, a number, text or a list."""


def _type_name(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


class Field(msgspec.Struct, frozen=True, tag_field="type", tag=_type_name):
    """One column of every shard. No value is ever null.

    Readers find values without Parquet's help. So a column chunk must end with its values, in order and
    uncompressed, each after `prefix_bytes` others. A `counted` value must begin with its count, as an int64.
    """

    name: str
    dtype: str = ""
    """NumPy's name for the type of the decoded value, if that is numeric."""
    shape: tuple[int, ...] = ()
    """Of the decoded value. Leading sides of -1 are free: they vary from row to row."""
    counted: bool = False
    """Whether the manifest keeps each row's value, or its array's length, so that samples can be counted from it."""
    encoding: str = ""
    """How values are stored, by the names in `docs/format.md`."""

    native: ClassVar[bool] = False
    """Whether any Parquet reader gives the value itself, with nothing to decode."""
    identifies: ClassVar[bool] = True
    """Whether two rows whose values differ are no duplicates, if the kernel made them."""

    @property
    def in_batches(self) -> bool:
        """Whether a batch has it unasked."""
        return bool(self.dtype)

    @property
    def decoded_bytes(self) -> int:
        """The size of a decoded value, with each free side taken as 1."""
        return abs(math.prod(self.shape)) * np.dtype(self.dtype or "int64").itemsize

    @property
    def compressed(self) -> bool:
        """Whether decoding takes more than a copy."""
        return False

    def __str__(self) -> str:
        shape = "x".join(str(side) if side >= 0 else "N" for side in self.shape)
        return f"{self.name} ({f'{self.encoding}, {self.dtype} {shape}' if shape else self.dtype or self.encoding})"

    def facts(self) -> dict[str, object]:
        """By name, what the splits of one data set must agree on."""
        return {"type": self.dtype or self.encoding, "shape": self.shape}

    # Storage

    @property
    def fixed_bytes(self) -> int | None:
        """Bytes in a stored value, if all have the same."""
        return None

    @property
    def prefix_bytes(self) -> int:
        """What Parquet puts before each value in the file, which is its length if that varies."""
        return 0 if self.fixed_bytes else 4

    def encode(self, value: Any) -> Encoded:
        """A value as `to_arrow` takes it."""
        return value

    def from_stored(self, value: Bytes) -> Encoded:
        """A stored value as `encode` gave it."""
        return self.decode(value) if self.native else bytes(value)

    def stored_bytes(self, values: Sequence[Encoded]) -> Numbers:
        """The size in the file of each encoded value."""
        sizes = (
            np.full(len(values), self.fixed_bytes)
            if self.fixed_bytes
            else np.fromiter(map(len, values), int, len(values))
        )
        return sizes + self.prefix_bytes

    def to_arrow(self, values: Sequence[Encoded]) -> pa.Array:
        """A column of encoded values."""
        import pyarrow as pa

        if not self.fixed_bytes:
            return pa.array(values, pa.binary())
        return pa.Array.from_buffers(pa.binary(self.fixed_bytes), len(values), [None, pa.py_buffer(b"".join(values))])

    def as_bytes(self, column: pa.Array) -> pa.Array:
        """A column that Arrow has read, with each value as the bytes that the file holds for it."""
        import pyarrow as pa

        return column.view(pa.binary(self.fixed_bytes or -1))

    def statistics(self, values: Sequence[Encoded]) -> dict[str, Statistics]:
        """What the manifest should know of one shard's encoded values."""
        return {}

    # Reading

    def decode(self, value: Bytes) -> Any:
        """From a stored value to a Python number, string or bytes, or an array of the caller's own."""
        raise NotImplementedError

    def gather(self, values: StoredValues, allocate: Allocate) -> Column:
        """Many values at once: as a list, an array with a row for each, or a `Deferred`."""
        if self.fixed_bytes:
            return values.read(self.dtype, self.shape, allocate)
        return list(map(self.decode, values.views()))

    def gather_steps(self, values: StoredValues, starts: Numbers, mask: RealSteps, allocate: Allocate) -> Column:
        """A window of each value's first axis, from `starts`. `mask` is (windows, steps), and false for padding.

        A value that has no steps is the same for all of them, and comes once for each window.
        """
        return self.gather(values, allocate)

    def step_bytes(self, values: StoredValues, starts: Numbers, stops: Numbers) -> Iterator[StoredValues]:
        """The bytes that these steps of each value need. Each that it yields must be read before it goes on."""
        yield values

    def cropped(self, size: Size) -> Self:
        """The field with the shape that takes a batch's memory, if samples are cropped to that size."""
        return self

    def preview(self, value: Bytes, overlays: Sequence[Overlay] = ()) -> list[Preview]:
        """What a report shows of a stored value. An image has the `overlays` drawn on it."""
        return []

    def overlay(self, row: Mapping[str, Any], classes: Sequence[str]) -> Overlay | None:
        """What a report draws on the row's first image. `row` has its decoded values, but for the images."""
        return None
