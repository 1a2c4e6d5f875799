"""From stored values to the arrays of a batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.format.columns import Column
from prep.train.copying import pack, pack_planes
from prep.train.decode_worker import decode_all
from prep.train.decoders import Decoders
from prep.train.slots import Buffer, Slots

Numbers = NDArray[np.int64]

_SLOT_FROM = 256 << 10
"""Smaller arrays come from the allocator's own free memory."""


@dataclass(frozen=True)
class Picked:
    """The samples of some batches, and where in memory their rows' values are."""

    samples: Numbers
    """Their numbers in the epoch, which their random draws depend on."""
    rows: Numbers
    within: Numbers
    """Which of its row's samples each is."""
    places: dict[str, tuple[Numbers, Numbers]]
    """By column, each value's address and size."""
    seed: tuple[int | str, ...]
    holding: object
    """Keeps those addresses mapped."""


@dataclass(frozen=True)
class Repeated:
    """Stands for `values[index]`, which is put off until the values are on the device."""

    values: NDArray[Any]
    index: Numbers


class Gatherer:
    """Copies and decodes for `threads` threads at once."""

    def __init__(self, most_bytes: int, most_packed: int, threads: int, loans: int, workers: int, planar: bool) -> None:
        """No array is larger than `most_bytes`, and none is made of more than `most_packed` bytes of JPEG."""
        self.planar = planar
        """Whether images come with channels first."""
        self._input_at = most_bytes + -most_bytes % 64
        shared = bool(workers and most_packed)
        self._slots = Slots(self._input_at + most_packed + 1, threads, loans, shared)
        self._decoders = Decoders(workers, self._slots.descriptor, planar) if shared else None

    def close(self) -> None:
        if self._decoders:
            self._decoders.close()

    def values(self, column: Column, addresses: Numbers, sizes: Numbers) -> Any:
        """One whole value for each address: an array with a row for each, or a list for text and bytes."""
        if column.holds_pixels and -1 not in column.shape:
            return self.images(column.encoding == "jpeg", column.shape, addresses, sizes)
        if column.width:
            return self.arrays(addresses, column.dtype, column.shape)
        data = np.empty(sizes.sum(), np.uint8)
        pack(addresses, sizes, data)
        ends = np.cumsum(sizes).tolist()
        return [column.decode(data.data[start:end]) for start, end in zip([0, *ends], ends, strict=False)]

    def arrays(self, addresses: Numbers, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
        sizes = np.full(len(addresses), math.prod(shape) * np.dtype(dtype).itemsize)
        size = int(sizes.sum())
        if size < _SLOT_FROM:
            pack(addresses, sizes, data := np.empty(size, np.uint8))
        else:
            data = self._slots.filled(size, lambda slot, _: pack(addresses, sizes, slot))
        return data.view(dtype).reshape(len(addresses), *shape)

    def images(self, jpeg: bool, image: Sequence[int], addresses: Numbers, sizes: Numbers) -> Buffer:
        """Pixels of HWC shape `image`."""
        count, height, width, channels = shape = (len(addresses), *image)
        arranged = (channels, height, width) if self.planar else image
        size = math.prod(shape)
        if not jpeg and not (self.planar and channels == 3):
            return self.arrays(addresses, "uint8", arranged)

        def turn(slot: Buffer, _: int) -> None:
            pack_planes(addresses, slot[:size].reshape(count, 3, -1))

        def decode(slot: Buffer, offset: int) -> None:
            packed = slot[self._input_at :]
            packed[: 8 * count].view(np.int64)[:] = sizes
            pack(addresses, sizes, packed[8 * count :])
            if self._decoders:
                self._decoders.decode(offset, offset + self._input_at, shape, self.planar)
            else:
                decode_all(packed, slot, shape, self.planar)

        return self._slots.filled(size, decode if jpeg else turn).reshape(count, *arranged)
