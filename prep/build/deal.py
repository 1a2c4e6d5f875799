"""Which samples go into which shard, and in what order. Pure: it depends on the data and the recipe alone."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep import seeded
from prep.kernels import Kernel
from prep.sources.source import Found

SHARD_BYTES = 128 << 20
_MOST_INPUT_BYTES = 1 << 30
"""Bounds the work that a lost worker takes with it to about 10 s."""
_MOST_ROWS = 250_000
_LEAST_BYTES = 8 << 20
_ENOUGH_SHARDS = 64

RUN_BYTES = 64 << 10
"""Neighbours in a packed file travel together, to share a request."""
_LEAST_RUNS = 256
"""In a shard. With as many runs as a batch has rows, no batch holds two rows of a run."""

Rows = NDArray[np.int64]


def mean_size(found: Found) -> float:
    return max(1.0, float(pc.sum(found.samples["size"]).as_py()) / len(found.samples))


def rows_per_shard(found: Found, kernel: Kernel) -> int:
    """As many as fill a shard, or fewer for a small input, so that every CPU has work."""
    sample = mean_size(found)
    row = kernel.row_bytes(sample)
    shared_out = max(len(found.samples) / _ENOUGH_SHARDS, _LEAST_BYTES / max(sample, row))
    rows = min(SHARD_BYTES / row, _MOST_INPUT_BYTES / sample, _MOST_ROWS, shared_out)
    shards = -(-len(found.samples) // math.ceil(rows))
    return -(-len(found.samples) // shards)


def run_length(found: Found, shard_rows: int, mixed: bool) -> int:
    """How many samples one request brings."""
    if "offset" not in found.samples.column_names:
        return 1
    if found.in_stretches or not mixed:
        return shard_rows
    return max(1, min(int(RUN_BYTES / mean_size(found)), shard_rows // _LEAST_RUNS))


def deal(found: Found, shard_rows: int, seed: int | None) -> Iterator[tuple[Rows, Rows]]:
    """For each shard, its samples in ascending order, and each one's position in it. No seed keeps source order."""
    count = len(found.samples)
    if seed is None or found.in_stretches:
        for start, stop in pairwise([0, *_streams(found), count]):
            for first in range(start, stop, shard_rows):
                rows = np.arange(first, min(first + shard_rows, stop))
                yield rows, rows - first if seed is None else seeded.permutation(len(rows), seed, "within", first)
        return
    length = run_length(found, shard_rows, mixed=True)
    order = seeded.permutation(-(-count // length), seed, "runs")
    if length > 1:
        order = (order[:, None] * length + np.arange(length)).ravel()
        order = order[order < count]
    for first in range(0, count, shard_rows):
        rows = np.sort(order[first : first + shard_rows])
        # A run's samples are alike, so they are spaced evenly through the shard, from a random start.
        place = (rows + seeded.uniform(rows // length, seed, "start") * length) % length
        yield rows, np.argsort(np.argsort(place, kind="stable"))


def _streams(found: Found) -> list[int]:
    """The rows at which another stream begins."""
    if not found.streamed:
        return []
    files = found.samples["file"].cast(pa.large_string()).combine_chunks().dictionary_encode().indices.to_numpy()
    starts: list[int] = (np.flatnonzero(np.diff(files)) + 1).tolist()
    return starts
