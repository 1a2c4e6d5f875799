"""Which samples are converted together, and in what order. Pure: it depends on the data and the recipe alone."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep import seeded
from prep.fields import NumberList
from prep.kernels import Resolved
from prep.kernels.user.calls import Calls
from prep.sources.samples import Samples, without_dictionaries
from prep.sources.source import ScanResult

SHARD_BYTES = 128 << 20
MOST_ROWS = 250_000
_MOST_INPUT_BYTES = 1 << 30
"""Bounds the work that a lost worker takes with it to about 10 s."""
_LEAST_BYTES = 8 << 20
ENOUGH_SHARDS = 64
_MOST_FOR_A_MODEL = 8192
"""Samples. At 100 a second, a lost worker takes about a minute of work with it."""
_TAKEN_BYTES = 16 << 20

RowNumbers = NDArray[np.int64]


def share_of(total_bytes: float) -> int:
    """How much of this goes to one task: a shard's worth, or less of a small amount, so that every CPU has work."""
    return int(min(SHARD_BYTES, max(_LEAST_BYTES, total_bytes / ENOUGH_SHARDS)))


def mean_size(result: ScanResult) -> float:
    return max(1.0, float(pc.sum(result.samples.sizes).as_py() or 0) / max(1, len(result.samples)))


def batch_rows(result: ScanResult, kernel: Resolved[Any], most: int | None = None, shared_out: bool = True) -> int:
    """As many as fill a shard, or if they are to be `shared_out`, fewer of a small input."""
    sample, count = mean_size(result), len(result.samples)
    lists = (result.samples.passthrough[c.name] for c in result.columns if isinstance(c, NumberList))
    row = kernel.row_bytes(sample) + sum(values.nbytes for values in lists) / count
    share = max(count / ENOUGH_SHARDS, _LEAST_BYTES / max(sample, row)) if shared_out else count
    most_input = SHARD_BYTES if result.packed else _MOST_INPUT_BYTES  # A block's is in memory, a batch at a time.
    batches = -(-count // math.ceil(min(SHARD_BYTES / row, most_input / sample, MOST_ROWS, share)))
    return min(most or count, -(-count // batches))


def samples_for_user_code(count: int, calls: Calls) -> int:
    """The most in one batch. Their size says nothing of their cost, so even a few are shared out among many tasks."""
    size = calls.batch_size or 1
    rows = min(count / ENOUGH_SHARDS, _MOST_FOR_A_MODEL if calls.is_heavy else count)
    return max(1, math.ceil(rows / size)) * size


def shuffled(samples: Samples, *seed: int) -> Samples:
    """With random `positions`."""
    positions = seeded.permutation(len(samples), *seed, "within").astype(np.int32)
    return replace(samples, positions=pa.chunked_array([positions]))


def cut_batches(result: ScanResult, rows: int, seed: int | None) -> Iterator[tuple[Samples, str]]:
    """Each batch's samples, in source order, and any block that it shares with the next.

    With a seed, loose files are dealt at random, and packed ones stay with their neighbours. Either is then shuffled.
    """
    count = len(result.samples)
    if seed is None or result.packed:
        dealt = _neighbours(result, rows)
    else:
        order = seeded.permutation(count, seed, "files")
        dealt = ((np.sort(order[first : first + rows]), "") for first in range(0, count, rows))
    for number, (samples, block) in enumerate(_take_each(result.samples, dealt)):
        yield samples if seed is None else shuffled(samples, seed, number), block


def _neighbours(result: ScanResult, rows: int) -> Iterator[tuple[RowNumbers, str]]:
    """Small blocks stay whole. A large one is cut into batches, which one task builds as it reads."""
    begun = 0
    for number, (start, stop) in enumerate(pairwise([*result.samples.block_starts().tolist(), len(result.samples)])):
        if begun < start and stop - begun > rows:
            yield np.arange(begun, start), ""
            begun = start
        if stop - start > rows:
            for first in range(start, stop, rows):
                yield np.arange(first, min(first + rows, stop)), str(number) if result.in_blocks else ""
            begun = stop
    if begun < len(result.samples):
        yield np.arange(begun, len(result.samples)), ""


def _take_each(samples: Samples, dealt: Iterator[tuple[RowNumbers, str]]) -> Iterator[tuple[Samples, str]]:
    """Arrow's own `take` would first copy a chunked table whole. This takes from each chunk, for many batches."""
    table = samples.to_arrow()
    chunks, at_once = table.to_batches(), _TAKEN_BYTES * len(table) // table.get_total_buffer_size()
    starts = np.cumsum([0, *map(len, chunks)])
    while True:
        batches, count = [], 0
        for rows, block in dealt:
            batches.append((rows, block))
            if (count := count + len(rows)) >= at_once:
                break
        if not batches:
            return
        wanted = np.concatenate([rows for rows, _ in batches])
        order = np.argsort(wanted)
        cuts = np.searchsorted(wanted[order], starts)
        parts = [
            chunks[i].take(wanted[order[cuts[i] : cuts[i + 1]]] - starts[i]) for i in np.flatnonzero(np.diff(cuts))
        ]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        taken, first = without_dictionaries(pa.Table.from_batches(parts)).take(places), 0
        for rows, block in batches:
            yield Samples.from_arrow(taken.slice(first, len(rows))), block
            first += len(rows)
