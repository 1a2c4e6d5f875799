"""Randomness that is a function of a seed and a position.

NumPy's generators may change between releases. These may not: stored bytes and saved loader states rest on them.
"""

import numpy as np
import xxhash
from numpy.typing import NDArray

_PIECE = 1 << 16


def draws(positions: NDArray[np.integer], *seed: int | str) -> NDArray[np.uint64]:
    """64 random bits for each position (SplitMix64). Different positions never get the same bits."""
    bits = positions.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(xxhash.xxh3_64_intdigest("/".join(map(str, seed)).encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def uniform(positions: NDArray[np.integer], *seed: int | str) -> NDArray[np.float64]:
    """A number in [0, 1) for each position."""
    return (draws(positions, *seed) >> np.uint64(11)) * 2.0**-53


def permutation(count: int, *seed: int | str) -> NDArray[np.int64]:
    """The numbers below `count`, shuffled."""
    bits = np.empty(count, np.uint64)
    for start in range(0, count, _PIECE):  # Pieces stay in the CPU's cache.
        bits[start : start + _PIECE] = draws(np.arange(start, min(start + _PIECE, count)), *seed)
    return np.argsort(bits)
