"""Reading a few of a row group's values, and deciding when that is cheaper than reading it whole."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import xor
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.ops.stored_values import Numbers
from prep.storage.folder import Bytes

_REQUEST_BYTES = 32 << 10
"""With many at once, a request to S3 takes about as long as receiving so much."""
_GAP = _REQUEST_BYTES // 2


def sparse_bytes(groups: NDArray[Any], wanted: Numbers) -> Numbers:
    """For each entry of `GROUP`, about what so many of its rows take if they are worth reading alone, and else 0."""
    sizes = groups["size"].astype(np.int64)
    needed = wanted * sizes // groups["rows"].astype(np.int64).clip(1)
    return np.where(2 * (needed + wanted * _REQUEST_BYTES) < sizes, needed, 0)


def read_values(entries: NDArray[np.uint32], read: Callable[[list[tuple[int, int]]], list[Bytes]]) -> list[Bytes]:
    """These rows' values, row by row, from an index. `read` takes offsets and sizes, which neighbours may share."""
    starts, sizes = (entries[:, at:-1:2].astype(np.int64).ravel() for at in (0, 1))
    order = np.argsort(starts, kind="stable")
    ends = np.maximum.accumulate((starts + sizes)[order])
    begins = np.append(True, starts[order][1:] > ends[:-1] + _GAP * (len(entries) > 1))
    firsts, lasts = starts[order][begins], ends[np.append(begins[1:], True)]
    asked = list(zip(firsts.tolist(), (lasts - firsts).clip(1).tolist(), strict=True))
    spans = [memoryview(data) for data in read(asked)]
    which = firsts.searchsorted(starts, "right") - 1
    places = zip(which.tolist(), (starts - firsts[which]).tolist(), sizes.tolist(), strict=True)
    return [spans[span][at : at + size] for span, at, size in places]


def is_sound(values: Sequence[Bytes], check: int) -> bool:
    """Whether one row's values have the checksum that its entry in the index ends with."""
    return bool(reduce(xor, map(xxhash.xxh3_64_intdigest, values)) & 0xFFFFFFFF == check)
