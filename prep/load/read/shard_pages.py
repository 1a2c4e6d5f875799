"""A shard in memory, of which only the pages that have been asked for are read and checked."""

import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Shard, checksum
from prep.format.pages import PAGE_BYTES, PAGE_CHECKSUM, page_checksums
from prep.load.read.cache import Check
from prep.ops.stored_values import Numbers
from prep.storage.folder import Bytes


class PagedIndex(NamedTuple):
    places: Numbers
    """For each row, each value's offset in the shard and then its size."""
    checksums: NDArray[np.uint32]
    """Of the pages."""
    checked: NDArray[np.bool_]

    @classmethod
    def of(cls, shard: Shard, columns: int, data: Bytes) -> PagedIndex:
        """From the whole index file."""
        width, groups = 2 * columns + 1, shard.groups
        places = np.frombuffer(data, "<u4", shard.rows * width).reshape(-1, width)[:, :-1].astype(np.int64)
        places[:, ::2] += np.repeat([group.offset for group in groups], [group.rows for group in groups])[:, None]
        checksums = np.frombuffer(data, PAGE_CHECKSUM, offset=names.index_bytes(shard.rows, columns)).copy()
        return cls(places, checksums, np.zeros(len(checksums), bool))


def index_is_sound(shard: Shard, columns: int, data: Bytes) -> bool:
    bounds = np.cumsum([0, *(group.rows for group in shard.groups)]) * names.index_row_bytes(columns)
    sums = [xxhash.xxh3_64_intdigest(data[start:stop]) for start, stop in pairwise(bounds.tolist())]
    pages = checksum(data[names.index_bytes(shard.rows, columns) :])
    return sums == [group.index_checksum for group in shard.groups] and pages == shard.pages_checksum


def room_for(size: int) -> NDArray[np.uint8]:
    """Addresses for so many bytes, which take memory only where they are written."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0))
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)


@dataclass(frozen=True, eq=False)
class ShardPages:
    content: NDArray[np.uint8]
    """The mapped file, or `room_for` one that is remote."""
    checksums: NDArray[np.uint32]
    loaded: NDArray[np.bool_]
    fetch: Callable[[int, int, Check, Bytes | None], Bytes] | None
    """For a remote shard: from an offset, a size, a check and those bytes if they are here already, to the bytes."""
    read_ahead: Callable[[int, int], None]
    """For a mapped one: asks the operating system to bring in the bytes at an offset."""
    damaged: Callable[[], PrepError]

    @property
    def address(self) -> int:
        return int(self.content.ctypes.data)

    def expect(self, start: int, stop: int) -> None:
        """Let a disk work on many runs of pages at once."""
        if not self.fetch and not self.loaded[start:stop].all():
            self.read_ahead(start * PAGE_BYTES, (stop - start) * PAGE_BYTES)

    def load(self, start: int, stop: int) -> None:
        place, is_here = self.content[start * PAGE_BYTES : stop * PAGE_BYTES].data, self.loaded[start:stop].all()

        def sound(data: Bytes) -> bool:
            return len(data) == len(place) and np.array_equal(page_checksums(data), self.checksums[start:stop])

        if self.fetch:
            # Pages that a wider request has brought are cached too. A later epoch may ask for them without it.
            place[:] = self.fetch(start * PAGE_BYTES, len(place), sound, place if is_here else None)
        elif not (is_here or sound(place)):
            raise self.damaged()
        self.loaded[start:stop] = True
