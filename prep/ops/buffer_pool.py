"""Reusable memory for batches. Fresh memory would cost more in page faults than the copy into it."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from prep.ops.stored_values import Buffer

_POOLED_FROM = 256 << 10
"""Smaller arrays come from the allocator's own free memory."""
_ALIGNMENT = 64


class BufferPool:
    """Each array's memory comes back once the last view of it is gone. It is NumPy's, which has huge pages.

    It takes no lock, since the garbage collector may return a buffer at any point.
    """

    def __init__(self, spares: int) -> None:
        self._idle: deque[Buffer] = deque(maxlen=spares)

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return BufferPool, (self._idle.maxlen,)

    def empty(self, size: int) -> Buffer:
        if size < _POOLED_FROM:
            return np.empty(size, np.uint8)
        memory = self._spare(size + _ALIGNMENT)
        lent = np.frombuffer(memory.data, np.uint8, size, -memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(lent, self._idle.append, memory).atexit = False
        return lent

    def _spare(self, size: int) -> Buffer:
        """The one used last, of those that fit without wasting half."""
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                if size <= len(memory := self._idle.pop()) <= 2 * size:
                    return memory
                self._idle.appendleft(memory)
        return np.empty(size + size // 8, np.uint8)
