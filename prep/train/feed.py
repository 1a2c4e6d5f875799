"""Fetching, gathering and finishing batches in the background, ahead of the loop that takes them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from prep.format.columns import Column
from prep.machine import local_ranks, usable_cpus
from prep.train.gather import Gatherer, Picked
from prep.train.order import Piece, Share
from prep.train.sampling import Sampling
from prep.train.stored import RowGroup, Stored

T = TypeVar("T")
Numbers = NDArray[np.int64]

_LOAD_BYTES = 8 << 20
"""Small batches are made several at a time, as one load, because each load costs about 0.2 ms of Python."""

_AHEAD_BYTES = 256 << 20
_MOST_WORKERS = 8


def default_workers() -> int:
    return min(_MOST_WORKERS, max(1, usable_cpus() // local_ranks()))


def fetchers(stored: Stored) -> int:
    """Row groups that are read at once."""
    return 8 if stored.folder.remote else 2


class Numbering:
    """Which row, and which row group, each sample comes from."""

    def __init__(self, stored: Stored, counts: Numbers | None) -> None:
        self._row_starts = None if counts is None else np.concatenate([[0], np.cumsum(counts)])
        self.group_starts = stored.group_starts if self._row_starts is None else self._row_starts[stored.group_starts]
        self.total = int(self.group_starts[-1])

    def rows(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Each sample's row, and its place among that row's samples."""
        samples = samples % self.total
        if self._row_starts is None:
            return samples, np.zeros_like(samples)
        rows = self._row_starts.searchsorted(samples, "right") - 1
        return rows, samples - self._row_starts[rows]

    def groups(self, pieces: list[Piece]) -> list[int]:
        firsts = np.array([piece[0] for piece in pieces]) % self.total
        groups: list[int] = np.unique(self.group_starts.searchsorted(firsts, "right") - 1).tolist()
        return groups


class ShuffleWindow:
    """Row groups that are shuffled together. They are fetched from the moment it is made."""

    def __init__(self, stored: Stored, groups: list[int], fetchers: ThreadPoolExecutor) -> None:
        self._starts = stored.group_starts[groups]
        self.blocks: list[Future[RowGroup]] = [fetchers.submit(stored.block, group) for group in groups]
        self._lock = threading.Lock()
        self._table: tuple[Numbers, Numbers, NDArray[np.uint32]] | None = None

    def locate(self, rows: Numbers) -> Numbers:
        """For each column, the address and then the size of its value in each row. Waits for the fetching."""
        with self._lock:
            if self._table is None:
                blocks = [future.result() for future in self.blocks]
                bases = np.array([block.content.ctypes.data for block in blocks])
                shifts = np.cumsum([0, *(len(block.index) for block in blocks[:-1])]) - self._starts
                self._table = bases, shifts, np.concatenate([block.index for block in blocks])
        bases, shifts, index = self._table
        which = self._starts.searchsorted(rows, "right") - 1
        places = index.take(rows + shifts[which], axis=0).T[:-1].astype(np.int64, order="C")
        places[::2] += bases[which]
        return places


class Feed:
    """The threads, processes and memory behind one loader. They last from pass to pass, until `close`."""

    def __init__(
        self,
        stored: Stored,
        sampling: Sampling,
        columns: Sequence[Column] | None,
        numbering: Numbering,
        batch_size: int,
        workers: int | None,
        planar: bool,
    ) -> None:
        """Without `columns`, it picks samples but reads nothing: the caller has the data already."""
        self._stored, self._sampling, self._columns, self._numbering = stored, sampling, columns, numbering
        needs = sampling.needs(stored.manifest, stored.manifest.columns if columns is None else columns)
        if columns is None:
            needs = replace(needs, jpegs=0)
        batch_bytes = batch_size * max(1, sum(needs.array_bytes))
        self._steps_per_load = 1 if needs.padded else max(1, min(_LOAD_BYTES // batch_bytes, 16384 // batch_size))
        cpus = default_workers() if workers is None else workers
        threads = max(1, 2 * cpus if needs.jpegs else min(cpus, 4))
        self._depth = max(2, min(threads + 2, _AHEAD_BYTES // batch_bytes))
        threads = min(threads, self._depth)
        self._gatherer = Gatherer(
            spares=(self._depth + 3) * max(1, len(needs.array_bytes)),
            workers=min(cpus, threads) if needs.jpegs else 0,
            planar=planar,
        )
        self._threads = ThreadPoolExecutor(threads, "prep-gather")
        self._fetchers = ThreadPoolExecutor(fetchers(stored), "prep-fetch")

    def close(self) -> None:
        for pool in (self._threads, self._fetchers):
            pool.shutdown(wait=False, cancel_futures=True)
        self._gatherer.close()

    def loads(self, share: Share, step: int, finish: Callable[[dict[str, Any], Picked, list[int]], T]) -> Iterator[T]:
        """From `step` on, what `finish` makes of each load: its arrays, its samples, and its batches' sizes."""
        columns = self._columns
        pending: deque[Future[T]] = deque()
        windows: deque[ShuffleWindow] = deque(maxlen=2)
        seed = (share.order.seed, share.epoch)

        def make(parts: list[tuple[ShuffleWindow | None, Numbers]], sizes: list[int]) -> T:
            picked = self._pick(parts, seed)
            arrays = self._sampling.gather(self._stored.manifest, columns, picked, self._gatherer) if columns else {}
            return finish(arrays, picked, sizes)

        cut = (load for run in share.runs(step) for load in self._cut(share, run, windows if columns else None))
        submitted = (self._threads.submit(make, *load) for load in cut)
        try:
            pending.extend(islice(submitted, self._depth))
            while pending:
                result = pending.popleft().result()
                pending.extend(islice(submitted, 1))
                yield result
                del result
        finally:
            unneeded: list[Future[Any]] = [*pending, *(block for window in windows for block in window.blocks)]
            for future in unneeded:
                future.cancel()

    def _cut(
        self, share: Share, steps: range, opened: deque[ShuffleWindow] | None
    ) -> Iterator[tuple[list[tuple[ShuffleWindow | None, Numbers]], list[int]]]:
        """Each load's samples, by window, and its batches' sizes. The next window is always being fetched."""
        pieces, taken = share.from_step(steps.start)

        def windows() -> Iterator[tuple[ShuffleWindow | None, Numbers]]:
            for i, own in enumerate(pieces):
                if opened is not None:
                    for coming in pieces[i + bool(i) : i + 2]:
                        opened.append(ShuffleWindow(self._stored, self._numbering.groups(coming), self._fetchers))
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

    def _pick(self, parts: list[tuple[ShuffleWindow | None, Numbers]], seed: tuple[int, int | str]) -> Picked:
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
            places = {c.name: (table[2 * i], table[2 * i + 1]) for i, c in enumerate(self._stored.manifest.columns)}
        return Picked(samples, rows, within, places, seed, parts)
