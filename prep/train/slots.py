"""Reusable memory for batches. Fresh memory would cost more in page faults than the copy into it."""

import mmap
import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from prep.train import unshare

Buffer = NDArray[np.uint8]


class Slots:
    """Equal slots, whose pages are taken only as they are touched.

    `shared` ones lie in a file that has no name, so that nothing outlives its processes, and /dev/shm is not used.
    The others are NumPy's, which has huge pages.
    """

    def __init__(self, slot_bytes: int, fillers: int, loans: int, shared: bool) -> None:
        self._slot_bytes = size = slot_bytes + -slot_bytes % mmap.PAGESIZE
        self._shared = shared
        if shared:
            self.descriptor = _nameless_file(size * (fillers + loans))
            weakref.finalize(self, os.close, self.descriptor)
            whole = memoryview(mmap.mmap(self.descriptor, 0))
        self._memory = cache(lambda number: whole[number * size :][:size] if shared else _aligned(size))
        self._free = list(range(fillers + loans))
        self._loans = [None] * loans
        """A token for each slot that may yet be lent. Both lists change only by single, atomic calls."""

    def filled(self, size: int, fill: Callable[[Buffer, int], None]) -> Buffer:
        """The first `size` bytes of a slot, after `fill(slot, its offset)`. At most `fillers` threads may call this.

        The slot is lent until the last view of the result is gone. A caller who keeps many gets copies instead.
        """
        number = self._free.pop()
        lent = False
        try:
            slot = np.frombuffer(self._memory(number), np.uint8)
            fill(slot, number * self._slot_bytes)
            try:
                self._loans.pop()
            except IndexError:
                return slot[:size].copy()
            address = slot.ctypes.data
            if self._shared:
                unshare.lent[address] = self._memory(number)[:size]
            weakref.finalize(slot, _take_back, self._free, number, self._loans, address).atexit = False
            lent = True
            return slot[:size]
        finally:
            if not lent:
                self._free.append(number)


def _nameless_file(size: int) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("prep-batches")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def _aligned(size: int) -> memoryview:
    memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    return memory.data[-memory.ctypes.data % mmap.PAGESIZE :][:size]


def _take_back(free: list[int], number: int, loans: list[None], address: int) -> None:
    """Takes no lock, since the garbage collector may call it at any point."""
    unshare.lent.pop(address, None)
    free.append(number)
    loans.append(None)


class Spares:
    """Arrays too large for the allocator to keep. Each one's memory comes back once the last view of it is gone."""

    _FROM = 32 << 20

    def __init__(self) -> None:
        self._idle: deque[Buffer] = deque(maxlen=3)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Spares, ()

    def empty(self, size: int) -> Buffer:
        """It is NumPy's, which has huge pages. torch's takes a fault for every 4 KB."""
        memory = np.empty(size, np.uint8)
        if size < self._FROM:
            return memory
        with suppress(IndexError):
            memory = max(self._idle.pop(), memory, key=len)
        lent = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lent, self._idle.append, memory).atexit = False
        return lent
