"""Memory that one thread shares with whichever worker takes its request. It takes no room in /dev/shm."""

import mmap
import os
import pickle
import tempfile
import weakref
from typing import Any, NamedTuple

import numpy as np

from prep.ops.stored_values import Buffer


class Message(NamedTuple):
    """A pickled value, whose large arrays stay in the shared memory."""

    pickled: bytes
    arrays: list[tuple[int, int]]
    """The offset and size of each."""
    used: int


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child drops the objects of every other thread, but the file is not its own.
        os.unlink(path)


class SharedMemory:
    """A file that grows as it is needed. What is allocated from it lasts until `clear`."""

    def __init__(self, path: str | None = None) -> None:
        """Make a new one, or open another process's by its `path`."""
        if path:
            self._descriptor = os.open(path, os.O_RDWR)
        elif hasattr(os, "memfd_create"):
            self._descriptor = os.memfd_create("prep-batches")
            path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        else:
            self._descriptor, path = tempfile.mkstemp(prefix="prep-batches")
            weakref.finalize(self, _remove, path, os.getpid())
        weakref.finalize(self, os.close, self._descriptor)
        self.path, self._mapped = path, np.empty(0, np.uint8)
        self.clear()

    def clear(self) -> None:
        self._used = 0
        self._offsets: dict[int, int] = {}
        """Of each array that was handed out, by its address."""

    def allocate(self, size: int) -> Buffer:
        start, self._used = self._used, self._used + size + -size % 64
        if os.fstat(self._descriptor).st_size < self._used:
            os.ftruncate(self._descriptor, self._used + self._used // 8)
        return self._view(start, size)

    def _view(self, start: int, size: int) -> Buffer:
        if len(self._mapped) < start + size:  # Earlier views keep their own mapping of the same bytes.
            self._mapped = np.frombuffer(mmap.mmap(self._descriptor, 0), np.uint8)
        view = self._mapped[start : start + size]
        self._offsets[view.ctypes.data] = start
        return view

    def dumps(self, value: object) -> Message:
        arrays = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            array = np.frombuffer(buffer.raw(), np.uint8)
            if (start := self._offsets.get(array.ctypes.data)) is not None:
                arrays.append((start, len(array)))
            return start is None

        return Message(pickle.dumps(value, 5, buffer_callback=in_band), arrays, self._used)

    def loads(self, message: Message) -> Any:
        self._used = message.used
        return pickle.loads(message.pickled, buffers=[self._view(*place) for place in message.arrays])
