"""The decorator for every Numba function: compiled once for a machine, quick to load, and run without the lock."""

from contextlib import suppress
from typing import Any, TypeVar

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F")


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Before it loads machine code, Numba imports its whole compiler, and SciPy: half of a small job's start-up.

    Loaded code needs only Numba's allocator. After a miss, the compiler does its own imports.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        context.refresh = lambda: None  # Numba's compiler lock is held, so no other thread sees this.
        try:
            return super().load_overload(signature, context)
        finally:
            del context.refresh


def compiled(function: F) -> F:
    dispatcher = njit(nogil=True)(function)
    with suppress(RuntimeError):  # With nowhere to write, as in a read-only container, each process compiles.
        dispatcher._cache = _QuickCache(function)
    return dispatcher
