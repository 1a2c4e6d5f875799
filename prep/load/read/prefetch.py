"""Fetching row groups and making loads in the background, ahead of the loop that takes them.

A load is the samples of one batch, or of several small ones, which are made together.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.load.order.numbering import Numbering
from prep.load.order.order import RankPlan
from prep.load.read.shard_reader import RowGroup, ShardReader
from prep.load.samplers.sampler import BatchIndex
from prep.machine import local_ranks, usable_cpus
from prep.ops.stored_values import Numbers, StoredValues

_MOST_WORKERS = 8


def default_workers() -> int:
    return min(_MOST_WORKERS, max(1, usable_cpus() // local_ranks()))


def fetchers(reader: ShardReader) -> int:
    """Row groups that are read at once."""
    return 8 if reader.folder.remote else 2


class ShuffleWindow:
    """Row groups that are shuffled together. They are fetched from the moment it is made."""

    def __init__(self, reader: ShardReader, groups: list[int], fetchers: ThreadPoolExecutor) -> None:
        self._starts = reader.group_starts[groups]
        self.row_groups: list[Future[RowGroup]] = [fetchers.submit(reader.row_group, group) for group in groups]
        self._lock = threading.Lock()
        self._table: tuple[Numbers, Numbers, NDArray[np.uint32]] | None = None

    def locate(self, rows: Numbers) -> Numbers:
        """For each column, the address and then the size of its value in each row. Waits for the fetching."""
        with self._lock:
            if self._table is None:
                row_groups = [future.result() for future in self.row_groups]
                bases = np.array([group.content.ctypes.data for group in row_groups])
                shifts = np.cumsum([0, *(len(group.index) for group in row_groups[:-1])]) - self._starts
                self._table = bases, shifts, np.concatenate([group.index for group in row_groups])
        bases, shifts, index = self._table
        which = self._starts.searchsorted(rows, "right") - 1
        places = index.take(rows + shifts[which], axis=0).T[:-1].astype(np.int64, order="C")
        places[::2] += bases[which]
        return places


class Prefetcher:
    """The threads behind one reader. They last from pass to pass, until `close`."""

    def __init__(
        self, reader: ShardReader, numbering: Numbering, steps_per_load: int, threads: int, depth: int, fetch: bool
    ) -> None:
        """`threads` make up to `depth` loads ahead. With none, the caller makes each load when it asks for it.

        Without `fetch`, samples are picked but nothing is read: the caller has the data already.
        """
        self._reader, self._numbering, self._fetch = reader, numbering, fetch
        self._steps_per_load, self._depth = steps_per_load, depth if threads else 0
        self._threads = ThreadPoolExecutor(max(1, threads), "prep-make")
        self._fetchers = ThreadPoolExecutor(fetchers(reader), "prep-fetch")

    def close(self) -> None:
        for pool in (self._threads, self._fetchers):
            pool.shutdown(wait=False, cancel_futures=True)

    def loads[T](self, share: RankPlan, step: int, make: Callable[[BatchIndex, list[int]], T]) -> Iterator[T]:
        """From `step` on, what `make` makes of each load's samples and its batches' sizes."""
        pending: deque[Future[T]] = deque()
        windows: deque[ShuffleWindow] = deque(maxlen=2)

        def made(parts: list[tuple[ShuffleWindow | None, Numbers]], sizes: list[int]) -> T:
            return make(self._index(parts, (share.order.seed, share.epoch)), sizes)

        cut = (
            load for run in share.step_ranges(step) for load in self._cut(share, run, windows if self._fetch else None)
        )
        submitted = (self._threads.submit(made, *load) for load in cut)
        try:
            pending.extend(islice(submitted, self._depth))
            while pending:
                result = pending.popleft().result()
                pending.extend(islice(submitted, 1))
                yield result
                del result
            yield from (made(*load) for load in cut)
        finally:
            unneeded: list[Future[Any]] = [*pending, *(group for window in windows for group in window.row_groups)]
            for future in unneeded:
                future.cancel()

    def _cut(
        self, share: RankPlan, steps: range, opened: deque[ShuffleWindow] | None
    ) -> Iterator[tuple[list[tuple[ShuffleWindow | None, Numbers]], list[int]]]:
        """Each load's samples, by window, and its batches' sizes. The next window is always being fetched."""
        pieces, taken = share.from_step(steps.start)

        def windows() -> Iterator[tuple[ShuffleWindow | None, Numbers]]:
            for i, own in enumerate(pieces):
                if opened is not None:
                    for coming in pieces[i + bool(i) : i + 2]:
                        opened.append(ShuffleWindow(self._reader, self._numbering.groups(coming), self._fetchers))
                window = opened[-2 if i + 1 < len(pieces) else -1] if opened else None
                yield window, share.order.arranged(own, share.epoch)[0 if i else taken :]

        following = windows()
        window, samples = None, np.empty(0, np.int64)
        for first in steps[:: self._steps_per_load]:
            bounds = share.bounds[first : min(first + self._steps_per_load, steps.stop) + 1]
            parts, wanted = [], int(bounds[-1] - bounds[0])
            while wanted:
                if not len(samples):
                    window, samples = next(following)
                parts.append((window, samples[:wanted]))
                samples, wanted = samples[wanted:], wanted - len(parts[-1][1])
            yield parts, np.diff(bounds).tolist()

    def _index(self, parts: list[tuple[ShuffleWindow | None, Numbers]], seed: tuple[int, int | str]) -> BatchIndex:
        samples = np.concatenate([part for _, part in parts])
        rows, within = self._numbering.rows(samples)
        located, first = [], 0
        for window, part in parts:
            if window:
                located.append(window.locate(rows[first : first + len(part)]))
            first += len(part)
        places = {}
        if located:
            table = np.concatenate(located, axis=1)
            places = {
                c.name: StoredValues(table[2 * i], table[2 * i + 1])
                for i, c in enumerate(self._reader.manifest.columns)
            }
        return BatchIndex(samples, rows, within, places, seed, parts)
