"""The decorator for every Numba function: compiled once for a machine, and run without the interpreter lock."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash
from numba import njit

_SOURCES = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Numba notices a change only to the function's own file, and would go on running old code from the others.

    It names its cache files by the function, so that name gets a checksum of this whole folder.
    """
    function.__qualname__ += f"_{_SOURCES}"
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # With nowhere to write, as in a read-only container, each process compiles.
        return njit(nogil=True)(function)
