"""Giving a forked child its own copy of the batches that lie in shared memory, as it gets of all other memory."""

import ctypes
import mmap
import os
import threading

lent: dict[int, memoryview] = {}
"""The shared memory that callers hold, by address. Each part begins a page, and has its last page to itself."""

_MAP_FIXED = 0x10
_map = ctypes.CDLL(None).mmap
_map.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_map.restype = ctypes.c_void_p
_forking = threading.local()


def _copy() -> None:
    """Before the fork, because the parent may use the memory again before the child has run."""
    _forking.copies = [(address, view, bytes(view)) for address, view in lent.copy().items()]


def _forget() -> None:
    _forking.copies = []


def _replace() -> None:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    for address, view, data in _forking.copies:
        if _map(address, len(data), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) != address:
            raise MemoryError("A forked process could not get its own copy of a batch.")
        view[:] = data
    lent.clear()
    _forget()


os.register_at_fork(before=_copy, after_in_parent=_forget, after_in_child=_replace)
