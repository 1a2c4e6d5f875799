"""Which samples go into which shard, and in what order. Pure: it depends on the data and the recipe alone."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep import seeded
from prep.kernels import Settled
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

RowNumbers = NDArray[np.int64]


def mean_size(found: Found) -> float:
    return max(1.0, float(pc.sum(found.samples["size"]).as_py()) / len(found.samples))


def rows_per_shard(found: Found, kernel: Settled) -> int:
    """As many as fill a shard, or fewer for a small input, so that every CPU has work."""
    sample = mean_size(found)
    row = kernel.row_bytes(sample)
    shared_out = max(len(found.samples) / _ENOUGH_SHARDS, _LEAST_BYTES / max(sample, row))
    most_input = SHARD_BYTES if found.in_blocks else _MOST_INPUT_BYTES  # A block's is in memory, a shard at a time.
    rows = min(SHARD_BYTES / row, most_input / sample, _MOST_ROWS, shared_out)
    shards = -(-len(found.samples) // math.ceil(rows))
    return -(-len(found.samples) // shards)


def run_length(found: Found, shard_rows: int, mixed: bool) -> int:
    """How many samples one request brings."""
    if "offset" not in found.samples.column_names:
        return 1
    if found.in_blocks or not mixed:
        return shard_rows
    return max(1, min(int(RUN_BYTES / mean_size(found)), shard_rows // _LEAST_RUNS))


def deal(found: Found, shard_rows: int, seed: int | None) -> Iterator[tuple[RowNumbers, RowNumbers, str]]:
    """For each shard: its samples in ascending order, each one's position in it, and any block that it shares.

    No seed keeps source order.
    """
    count = len(found.samples)
    if seed is None or found.in_blocks:
        for rows, block in _by_block(found, shard_rows, seed):
            positions = np.arange(len(rows)) if seed is None else seeded.permutation(len(rows), seed, "within", rows[0])
            yield rows, positions, block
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
        yield rows, np.argsort(np.argsort(place, kind="stable")), ""


def _by_block(found: Found, shard_rows: int, seed: int | None) -> Iterator[tuple[RowNumbers, str]]:
    """Small blocks are dealt whole. A large one is cut into shards, which one task builds as it reads."""
    inner = (np.flatnonzero(np.diff(found.samples["block"].to_numpy())) + 1).tolist() if found.in_blocks else []
    blocks = list(pairwise([0, *inner, len(found.samples)]))
    held: list[RowNumbers] = []
    count = 0
    for number in range(len(blocks)) if seed is None else seeded.permutation(len(blocks), seed, "blocks").tolist():
        start, stop = blocks[number]
        if held and count + stop - start > shard_rows:
            yield np.sort(np.concatenate(held)), ""
            held, count = [], 0
        if stop - start > shard_rows:
            for first in range(start, stop, shard_rows):
                yield np.arange(first, min(first + shard_rows, stop)), str(number) if found.in_blocks else ""
        else:
            held.append(np.arange(start, stop))
            count += stop - start
    if held:
        yield np.sort(np.concatenate(held)), ""
