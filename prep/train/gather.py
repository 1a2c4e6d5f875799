"""From stored values to the arrays of a batch."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.format.columns import Column
from prep.train.buffer_pool import Buffer, BufferPool
from prep.train.copying import pack, pack_planes
from prep.train.decode_worker import decode_all
from prep.train.decoders import Decoders

Numbers = NDArray[np.int64]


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
    """Copies and decodes, for any number of threads at once."""

    def __init__(self, spares: int, workers: int, planar: bool) -> None:
        """Up to `spares` arrays are kept for reuse. With no `workers`, the calling thread decodes."""
        self.planar = planar
        """Whether images come with channels first."""
        self._buffers = BufferPool(spares)
        self._decoders = Decoders(workers) if workers else None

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
        pack(addresses, sizes, data := self._buffers.empty(int(sizes.sum())))
        return data.view(dtype).reshape(len(addresses), *shape)

    def images(self, jpeg: bool, image: Sequence[int], addresses: Numbers, sizes: Numbers) -> Buffer:
        """Pixels of HWC shape `image`."""
        count, height, width, channels = shape = (len(addresses), *image)
        if not jpeg:
            return self._pixels(addresses, height, width, channels)
        size, packed = math.prod(shape), 8 * count + int(sizes.sum())
        with self._decoders.lane(size + packed + 16) if self._decoders else nullcontext() as lane:
            memory = lane.memory if lane else self._buffers.empty(size + packed + 16)
            # Misaligned on purpose: libjpeg-turbo writes aligned rows past the CPU's cache, which costs 7% more.
            pixels, at = memory[8 : 8 + size], 16 + size - size % 8
            memory[at : at + 8 * count].view(np.int64)[:] = sizes
            pack(addresses, sizes, memory[at + 8 * count :])
            if lane:
                lane.decode(8, at, shape)
            else:
                decode_all(memory[at:], pixels, shape)
            # The caller gets a copy. Shared memory would stay shared with any process that it forks.
            return self._pixels(pixels.ctypes.data + np.arange(count) * (size // count), height, width, channels)

    def _pixels(self, addresses: Numbers, height: int, width: int, channels: int) -> Buffer:
        if not self.planar or channels == 1:
            return self.arrays(addresses, "uint8", (1, height, width) if self.planar else (height, width, channels))
        planes = self._buffers.empty(len(addresses) * 3 * height * width).reshape(-1, 3, height * width)
        pack_planes(addresses, planes)
        return planes.reshape(-1, 3, height, width)
