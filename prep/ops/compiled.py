"""The decorator for every Numba function: compiled once for a machine, and run without the interpreter lock."""

from numba import njit


def compiled[F](function: F) -> F:
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # With nowhere to write, as in a read-only container, each process compiles.
        return njit(nogil=True)(function)
