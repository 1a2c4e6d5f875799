"""An array of numbers."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import ArrayLike, NDArray

from prep.fields.deferred import Column, Padded, RealSteps
from prep.fields.field import Encoded, Field, Overlay, Preview
from prep.ops.statistics import Statistics, measure
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes

SIDE_BYTES = 8
_SMALL_BYTES = 64 << 10


def steps_within(values: StoredValues, starts: Numbers, stops: Numbers, step_bytes: int) -> StoredValues:
    """Their bytes. A small value is taken whole, so that all the windows of an episode share one cached request."""
    whole = values.sizes <= _SMALL_BYTES
    offsets = np.where(whole, values.offsets, values.offsets + SIDE_BYTES + starts * step_bytes)
    return StoredValues(offsets, np.where(whole, values.sizes, (stops - starts) * step_bytes), values.memory)


class Array(Field, frozen=True):
    """Stored in C order, after an int64 for each free side."""

    def __post_init__(self) -> None:
        force_setattr(self, "encoding", "array" if -1 in self.shape else "raw")

    @property
    def free_sides(self) -> int:
        return self.shape.count(-1)

    @property
    def fixed_bytes(self) -> int | None:
        return None if self.free_sides else self.decoded_bytes

    def encode(self, value: ArrayLike) -> bytes:
        array = np.asarray(value, self.dtype)
        return struct.pack(f"<{self.free_sides}q", *array.shape[: self.free_sides]) + array.tobytes()

    def statistics(self, values: Sequence[Encoded]) -> dict[str, Statistics]:
        """Where every side is free, their range tells a reader whether the arrays can be stacked."""
        if self.free_sides < len(self.shape):
            return {}
        return {f"{self.name}.shape": measure(np.array([np.frombuffer(v, "<i8", self.free_sides) for v in values]))}

    def decode(self, value: Bytes) -> NDArray[Any]:
        free = struct.unpack_from(f"<{self.free_sides}q", value)
        return np.ndarray((*free, *self.shape[len(free) :]), self.dtype, value, SIDE_BYTES * len(free)).copy()

    def gather(self, values: StoredValues, allocate: Allocate) -> Column:
        if not (free := self.free_sides):
            return super().gather(values, allocate)
        sides = values.read("int64", (free,))
        if (sides != sides[0]).any():
            return Padded(list(map(self.decode, values.views())))
        return Padded(values.read(self.dtype, (*sides[0].tolist(), *self.shape[free:]), allocate, SIDE_BYTES * free))

    def gather_steps(self, values: StoredValues, starts: Numbers, mask: RealSteps, allocate: Allocate) -> Column:
        if not self.free_sides:
            return self.gather(values, allocate)
        shape = (mask.shape[1], *self.shape[1:])
        return values.read(self.dtype, shape, allocate, SIDE_BYTES + starts * self.decoded_bytes)

    def step_bytes(self, values: StoredValues, starts: Numbers, stops: Numbers) -> Iterator[StoredValues]:
        yield steps_within(values, starts, stops, self.decoded_bytes) if self.free_sides == 1 else values

    def preview(self, value: Bytes, overlays: Sequence[Overlay] = ()) -> list[Preview]:
        from prep.ops import pictures

        if not (array := self.decode(value)).size:
            return []
        draw = pictures.heat_map if self.free_sides > 1 and min(array.shape[:2]) > 4 else pictures.plot
        span = f", {array.min():.3g} to {array.max():.3g}" if array.dtype.kind in "iuf" else ""
        return [(draw(array), f"{self.name} {'x'.join(map(str, array.shape))}{span}")]


class Steps(Array, frozen=True):
    """A reader's view of an `Array` that stores all its sides, where only the first one varies."""

    def gather_steps(self, values: StoredValues, starts: Numbers, mask: RealSteps, allocate: Allocate) -> Column:
        first = SIDE_BYTES * len(self.shape) + starts * self.decoded_bytes
        return values.read(self.dtype, (mask.shape[1], *self.shape[1:]), allocate, first)
