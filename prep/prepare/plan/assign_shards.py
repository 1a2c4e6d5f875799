"""Which samples go into which shard, and in what order. Pure: it depends on the data and the recipe alone."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep import seeded
from prep.fields import NumberList
from prep.kernels import Resolved
from prep.sources.source import ScanResult

SHARD_BYTES = 128 << 20
_MOST_INPUT_BYTES = 1 << 30
"""Bounds the work that a lost worker takes with it to about 10 s."""
_MOST_ROWS = 250_000
_LEAST_BYTES = 8 << 20
_ENOUGH_SHARDS = 64

RUN_BYTES = 64 << 10
"""A run is a few neighbours in a packed file, which go to one shard so that they share a request."""
_LEAST_RUNS = 256
"""In a shard. With as many runs as a batch has rows, no batch holds two rows of a run."""

RowNumbers = NDArray[np.int64]


def mean_size(result: ScanResult) -> float:
    return max(1.0, float(pc.sum(result.samples.sizes).as_py()) / len(result.samples))


def rows_per_shard(result: ScanResult, kernel: Resolved[Any]) -> int:
    """As many as fill a shard, or fewer for a small input, so that every CPU has work."""
    sample = mean_size(result)
    lists = (result.samples.passthrough[c.name] for c in result.columns if isinstance(c, NumberList))
    row = kernel.row_bytes(sample) + sum(values.nbytes for values in lists) / len(result.samples)
    shared_out = max(len(result.samples) / _ENOUGH_SHARDS, _LEAST_BYTES / max(sample, row))
    most_input = SHARD_BYTES if result.in_blocks else _MOST_INPUT_BYTES  # A block's is in memory, a shard at a time.
    rows = min(SHARD_BYTES / row, most_input / sample, _MOST_ROWS, shared_out)
    shards = -(-len(result.samples) // math.ceil(rows))
    return -(-len(result.samples) // shards)


def run_length(result: ScanResult, shard_rows: int, mixed: bool) -> int:
    """How many samples one request brings."""
    if result.samples.offsets is None:
        return 1
    if result.in_blocks or not mixed:
        return shard_rows
    return max(1, min(int(RUN_BYTES / mean_size(result)), shard_rows // _LEAST_RUNS))


def assign_shards(
    result: ScanResult, shard_rows: int, seed: int | None
) -> Iterator[tuple[RowNumbers, RowNumbers, str]]:
    """For each shard: its samples in ascending order, each one's position in it, and any block that it shares.

    No seed keeps source order.
    """
    count = len(result.samples)
    if seed is None or result.in_blocks:
        for rows, block in _by_block(result, shard_rows, seed):
            positions = np.arange(len(rows)) if seed is None else seeded.permutation(len(rows), seed, "within", rows[0])
            yield rows, positions, block
        return
    length = run_length(result, shard_rows, mixed=True)
    order = seeded.permutation(-(-count // length), seed, "runs")
    if length > 1:
        order = (order[:, None] * length + np.arange(length)).ravel()
        order = order[order < count]
    for first in range(0, count, shard_rows):
        rows = np.sort(order[first : first + shard_rows])
        # A run's samples are alike, so they are spaced evenly through the shard, from a random start.
        place = (rows + seeded.uniform(rows // length, seed, "start") * length) % length
        yield rows, inverse(np.argsort(place, kind="stable")), ""


def inverse(order: RowNumbers) -> RowNumbers:
    """Each number's place in a permutation."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def _by_block(result: ScanResult, shard_rows: int, seed: int | None) -> Iterator[tuple[RowNumbers, str]]:
    """Small blocks are dealt whole. A large one is cut into shards, which one task builds as it reads."""
    blocks = list(pairwise([*result.samples.block_starts().tolist(), len(result.samples)]))
    held: list[RowNumbers] = []
    count = 0
    for number in range(len(blocks)) if seed is None else seeded.permutation(len(blocks), seed, "blocks").tolist():
        start, stop = blocks[number]
        if held and count + stop - start > shard_rows:
            yield np.sort(np.concatenate(held)), ""
            held, count = [], 0
        if stop - start > shard_rows:
            for first in range(start, stop, shard_rows):
                yield np.arange(first, min(first + shard_rows, stop)), str(number) if result.in_blocks else ""
        else:
            held.append(np.arange(start, stop))
            count += stop - start
    if held:
        yield np.sort(np.concatenate(held)), ""
