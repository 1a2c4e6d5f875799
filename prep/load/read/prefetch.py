"""Fetching row groups and making loads in the background, ahead of the loop that takes them.

A load is the samples of one batch, or of several small ones, which are made together.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.load.order.numbering import Epochs, Numbering
from prep.load.order.order import Piece, RankPlan, numbers_in
from prep.load.read.shard_reader import RowGroup
from prep.load.read.step_window import StepReads, StepWindow
from prep.load.read.stores import Stores
from prep.load.samplers.sampler import BatchIndex
from prep.load.select.choices import Flags, Items
from prep.machine import local_ranks, usable_cpus
from prep.ops.stored_values import Numbers, StoredValues

WINDOW_BYTES = 256 << 20
_MOST_WINDOW_SAMPLES = 1 << 22
_MOST_WORKERS = 8
_LOCAL_READS = 16
"""A window on disk is read in so many parts. A task for each small row group would cost more than reading it."""


def default_workers() -> int:
    return min(_MOST_WORKERS, max(1, usable_cpus() // local_ranks()))


def window_size(stores: Stores, wanted: Items, samples: int, shuffle: bool) -> int:
    """How many samples are read together, where the wanted rows offer so many. It depends on the manifests alone."""
    whole = len(wanted) == stores.manifest.rows
    size = stores.manifest.bytes if whole else int(stores.reads(wanted, anywhere=True)[0].sum())
    return max(1, min(_MOST_WINDOW_SAMPLES, samples * (WINDOW_BYTES if shuffle else WINDOW_BYTES // 8) // max(1, size)))


def fetchers(remote: bool) -> int:
    """Row groups that are read at once."""
    return 8 if remote else 2


def fetching(stores: Stores) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(fetchers(stores.remote), "prep-fetch")


class ShuffleWindow:
    """Row groups that are shuffled together. They are fetched from the moment it is made."""

    def __init__(
        self, stores: Stores, groups: list[int], pool: ThreadPoolExecutor, wanted: Items, alone: Flags
    ) -> None:
        """Of a group whose rows are read `alone`, only those that are `wanted` are fetched."""
        self._starts = stores.group_starts[groups]

        def read(numbers: Sequence[int]) -> list[RowGroup]:
            return [stores.row_group(own, wanted if alone[own] else None) for own in numbers]

        together = 1 if stores.remote else len(groups) // _LOCAL_READS + 1
        self.reads = [pool.submit(read, own) for own in batched(groups, together, strict=False)]
        self._lock = threading.Lock()
        self._table: tuple[Numbers, Numbers, NDArray[np.uint32]] | None = None

    def locate(self, rows: Numbers) -> Numbers:
        """For each column, the address and then the size of its value in each row. Waits for the fetching."""
        with self._lock:
            if self._table is None:
                row_groups = [group for future in self.reads for group in future.result()]
                bases = np.array([group.content.ctypes.data for group in row_groups])
                shifts = np.cumsum([0, *(len(group.index) for group in row_groups[:-1])]) - self._starts
                self._table = bases, shifts, np.concatenate([group.index for group in row_groups])
        bases, shifts, index = self._table
        which = self._starts.searchsorted(rows, "right") - 1
        places = index.take(rows + shifts[which], axis=0).T[:-1].astype(np.int64, order="C")
        places[::2] += bases[which]
        return places


Window = ShuffleWindow | StepWindow
Parts = list[tuple[Window | None, Numbers]]
"""A load's samples, by window. Scattered ones have none."""


class Prefetcher:
    """The threads behind one reader. They last from pass to pass, until `close`."""

    def __init__(
        self,
        stores: Stores,
        wanted: Items,
        epochs: Epochs,
        steps_per_load: int,
        threads: int,
        depth: int,
        fetch: bool,
        steps: StepReads | None = None,
    ) -> None:
        """`threads` make up to `depth` loads ahead. With none, the caller makes each load when it asks for it.

        `wanted` are the rows of any epoch. Without `fetch`, samples are picked but nothing is read: the caller has
        the data already. With `steps`, only those are read of each episode.
        """
        self._stores, self._wanted, self._epochs, self._fetch = stores, wanted, epochs, fetch
        self._steps = steps
        sizes, self._alone = stores.reads(wanted)
        self._steps_per_load, self._depth = steps_per_load, depth if threads else 0
        self._threads, self._fetchers = ThreadPoolExecutor(max(1, threads), "prep-make"), fetching(stores)
        self._whole: ShuffleWindow | None = None
        """For batches of classes, whose rows lie anywhere. Reading them one by one takes Python for each."""
        if fetch and epochs.unit > 1 and all(member.reader.stays_mapped for member in stores.members):
            self._whole = ShuffleWindow(stores, np.flatnonzero(sizes).tolist(), self._fetchers, wanted, self._alone)

    def close(self) -> None:
        for pool in (self._threads, self._fetchers):
            pool.shutdown(wait=False, cancel_futures=True)

    def loads[T](
        self, passes: Iterable[tuple[RankPlan, int]], pad_to: int, make: Callable[[BatchIndex, list[int]], T]
    ) -> Iterator[T]:
        """For each plan from its step on, what `make` makes of each load's samples and its batches' sizes.

        A batch that is shorter than `pad_to` is filled up with its last sample, or if empty, the epoch's first.
        """
        pending: deque[Future[T]] = deque()
        windows: deque[Window | None] = deque(maxlen=2)

        def every_load() -> Iterator[tuple[RankPlan, Numbering, Parts, list[int]]]:
            for share, step in passes:
                numbering = self._epochs.numbering(share.order.seed, share.epoch)
                for run in share.step_ranges(step):
                    yield from ((share, numbering, *load) for load in self._cut(share, numbering, run, windows))

        def made(share: RankPlan, numbering: Numbering, parts: Parts, sizes: list[int]) -> T:
            if lacking := max(0, pad_to - sizes[-1]):
                window, samples = parts[-1] if sizes[-1] else (None, np.zeros(1, np.int64))
                parts, sizes = [*parts, (window, samples[-1:].repeat(lacking))], [*sizes[:-1], pad_to]
            index = self._index(numbering, parts, (share.order.seed, share.draws))
            return make(replace(index, padding=lacking), [own * self._epochs.unit for own in sizes])

        cut = every_load()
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
            unneeded: list[Future[Any]] = [*pending, *(read for own in windows if own for read in own.reads)]
            for future in unneeded:
                future.cancel()

    def _cut(
        self, share: RankPlan, numbering: Numbering, steps: range, opened: deque[Window | None]
    ) -> Iterator[tuple[Parts, list[int]]]:
        """Each load's samples, and its batches' sizes. The next window is always being fetched."""
        pieces, taken = share.from_step(steps.start)

        def windows() -> Iterator[tuple[Window | None, Numbers]]:
            for i, own in enumerate(pieces):
                for coming in pieces[i + bool(i) : i + 2]:
                    opened.append(self._window(numbering, coming) if self._fetch else None)
                samples = share.order.arranged(own, share.epoch, share.draws)
                yield opened[-2 if i + 1 < len(pieces) else -1], samples[0 if i else taken :]

        following = windows()
        window, samples = None, np.empty(0, np.int64)
        for first in steps[:: self._steps_per_load]:
            bounds = share.bounds[first : min(first + self._steps_per_load, steps.stop) + 1]
            parts: Parts = []
            wanted = int(bounds[-1] - bounds[0])
            while wanted:
                if not len(samples):
                    window, samples = next(following)
                parts.append((window, samples[:wanted]))
                samples, wanted = samples[wanted:], wanted - len(parts[-1][1])
            yield parts, np.diff(bounds).tolist()

    def _window(self, numbering: Numbering, pieces: list[Piece]) -> Window | None:
        if self._steps:
            return StepWindow(self._stores, self._steps, lambda: numbering.locate(numbers_in(pieces)), self._fetchers)
        groups = numbering.groups(pieces)
        return ShuffleWindow(self._stores, groups, self._fetchers, self._wanted, self._alone) if groups else None

    def _values(self, parts: Parts, rows: Numbers) -> dict[str, StoredValues]:
        """`rows` has one for each sample, or several."""
        if all(window for window, _ in parts):
            each = np.split(rows, np.cumsum([len(part) for _, part in parts[:-1]], dtype=np.int64))
            located = [window.locate(own.ravel()) for (window, _), own in zip(parts, each, strict=True) if window]
            return self._stores.values_at(located, rows.ravel())
        if self._whole:
            return self._stores.values_at([self._whole.locate(rows)], rows)
        return self._stores.scattered(rows.ravel())

    def _index(self, numbering: Numbering, parts: Parts, seed: tuple[int, int | str]) -> BatchIndex:
        samples, rows, within = numbering.locate(np.concatenate([part for _, part in parts]))
        values, held = self._values(parts, rows) if self._fetch else {}, parts
        if not self._steps:  # Its windows may lack an episode's other rows.
            parts = [(None, part) for _, part in parts]
        return BatchIndex(
            samples, rows, within, values, seed, held, in_rows=lambda name, own: self._values(parts, own)[name]
        )
