"""Where in memory some stored values of one column are."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.storage.folder import Bytes

Numbers = NDArray[np.int64]
Buffer = NDArray[np.uint8]

Allocate = Callable[[int], Buffer]
"""Gives uninitialised memory of so many bytes."""


def fresh(size: int) -> Buffer:
    return np.empty(size, np.uint8)


@dataclass(frozen=True)
class StoredValues:
    """Nothing here checks bounds. Without `memory`, offsets are addresses, which the caller keeps mapped."""

    offsets: Numbers
    sizes: Numbers
    memory: Buffer | None = None

    @classmethod
    def joined(cls, values: Collection[Bytes]) -> StoredValues:
        """Each value is bytes, or an array of any type."""
        sizes = np.fromiter((memoryview(value).nbytes for value in values), np.int64, len(values))
        return cls(np.cumsum(sizes) - sizes, sizes, np.frombuffer(b"".join(values), np.uint8))

    @classmethod
    def cut(cls, memory: Buffer, count: int, start: int = 0) -> StoredValues:
        """`memory` from `start` on, as so many values of one size."""
        size = (len(memory) - start) // count
        return cls(start + np.arange(count) * size, np.full(count, size), memory)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, which: Numbers) -> StoredValues:
        return StoredValues(self.offsets[which], self.sizes[which], self.memory)

    @property
    def addresses(self) -> Numbers:
        return self.offsets if self.memory is None else self.offsets + self.memory.ctypes.data

    def packed(self, allocate: Allocate = fresh) -> StoredValues:
        """A copy, with the values one after another."""
        from prep.ops.gather import pack

        pack(self.addresses, self.sizes, memory := allocate(int(self.sizes.sum())))
        return StoredValues(np.cumsum(self.sizes) - self.sizes, self.sizes, memory)

    def as_numbers(self) -> Numbers:
        """The memory of packed values, as int64."""
        assert self.memory is not None
        return self.memory.view(np.int64)

    def views(self) -> list[memoryview]:
        if self.memory is None:
            return self.packed().views()
        places = map(slice, self.offsets.tolist(), (self.offsets + self.sizes).tolist(), strict=True)
        return list(map(self.memory.data.__getitem__, places))

    def read(self, dtype: str, shape: Sequence[int], allocate: Allocate = fresh, at: Numbers | int = 0) -> NDArray[Any]:
        """A copy of the array that begins `at` bytes into each value, as (values, *shape)."""
        sizes = np.full(len(self), math.prod(shape) * np.dtype(dtype).itemsize)
        memory = StoredValues(self.offsets + at, sizes, self.memory).packed(allocate).memory
        assert memory is not None
        return memory.view(dtype).reshape(len(self), *shape)
