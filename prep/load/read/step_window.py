"""A shuffle window over episodes, which reads only the steps that its samples need.

A window of whole row groups would hold a few long episodes. This one holds short blocks of steps from thousands.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.fields import Field
from prep.format.episode_rows import EpisodeRows
from prep.format.pages import PAGE_BYTES
from prep.load.order.numbering import Located
from prep.load.read.shard_pages import ShardPages
from prep.load.read.stores import Stores
from prep.load.select.choices import runs
from prep.ops.stored_values import Numbers, StoredValues

_GAP_PAGES = 2
"""Pages that one request reads past, in the time that another request would take."""


@dataclass(frozen=True)
class StepReads:
    """What a sampler reads of episodes."""

    episodes: EpisodeRows
    step_of: Callable[[Numbers, Numbers], Numbers]
    """From rows, and which of their samples each is, to the step that its offsets are counted from."""
    reach: Mapping[Field, Sequence[tuple[int, int]]]
    """For each column, runs of offsets, as the first and the last. A column without steps has (0, 0)."""
    block: int
    """How many neighbouring samples go into a window together."""


class StepWindow:
    """As `ShuffleWindow`. Of the rows' values, only the bytes that these samples need are there."""

    def __init__(
        self, stores: Stores, reads: StepReads, samples: Callable[[], Located], pool: ThreadPoolExecutor
    ) -> None:
        self._stores, self._shards = stores, list[ShardPages]()
        self.reads = [pool.submit(lambda: self._read(reads, samples()))]

    def locate(self, rows: Numbers) -> Numbers:
        known, places = self.reads[0].result()
        return places[:, known.searchsorted(rows)]

    def _read(self, reads: StepReads, samples: Located) -> tuple[Numbers, Numbers]:
        """The rows that it has, and for each column the address and then the size of their values."""
        episodes, (numbers, rows, within) = reads.episodes, samples
        # A run ends with its block, so that a later epoch asks for the same bytes, and finds them in the cache.
        ends = (np.diff(rows) != 0) | (np.diff(within) != 1) | (numbers[1:] % reads.block == 0)
        firsts, lasts = np.flatnonzero(np.append(True, ends)), np.flatnonzero(np.append(ends, True))
        low, high = (reads.step_of(rows[own], within[own]) for own in (firsts, lasts))
        begin, end = episodes.bounds(rows[firsts])
        wanted: list[Any] = []
        for column, reach in reads.reach.items():
            for first, last in reach:
                start, stop = (low + first).clip(begin, end - 1), (high + last).clip(begin, end - 1) + 1
                counts = episodes.rows_of(stop - 1) - (first_rows := episodes.rows_of(start)) + 1
                owners, own = np.arange(len(start)).repeat(counts), runs(first_rows, counts)
                bounds = episodes.starts[own], episodes.starts[own + 1]
                wanted.append((column, owners, own, *(at[owners].clip(*bounds) - bounds[0] for at in (start, stop))))
        known = np.unique(np.concatenate([own for _, _, own, _, _ in wanted]))
        places = self._open(known)
        rounds = []
        for column, _, own, start, stop in wanted:
            at = 2 * self._stores.manifest.columns.index(column)
            rounds.append(column.step_bytes(StoredValues(*places[at : at + 2, known.searchsorted(own)]), start, stop))
        while spans := [
            (own[1], found) for own, each in zip(wanted, rounds, strict=True) if (found := next(each, None))
        ]:
            self._load(*map(np.concatenate, zip(*((owners, s.offsets, s.sizes) for owners, s in spans), strict=True)))
        return known, places

    def _open(self, rows: Numbers) -> Numbers:
        """Their shards. Gives the places of these ascending rows."""
        shards = self._stores.shard_starts.searchsorted(rows, "right") - 1
        numbers, firsts = np.unique(shards, return_index=True)
        each = self._stores.each(
            lambda own: self._stores.shard_pages(*own), zip(numbers.tolist(), np.split(rows, firsts[1:]), strict=True)
        )
        self._shards = sorted((pages for pages, _ in each), key=lambda own: own.address)
        return np.concatenate([places for _, places in each]).T

    def _load(self, owners: Numbers, addresses: Numbers, sizes: Numbers) -> None:
        """The pages under these bytes. Those of one owner that lie close together share a request."""
        bases = np.array([own.address for own in self._shards])
        owners, addresses, sizes = (own[sizes > 0] for own in (owners, addresses, sizes))
        shards = bases.searchsorted(addresses, "right") - 1
        starts = (offsets := addresses - bases[shards]) // PAGE_BYTES
        order = np.lexsort([starts, shards, owners])
        owners, shards, starts, stops = (
            own[order] for own in (owners, shards, starts, -(-(offsets + sizes) // PAGE_BYTES))
        )
        apart = np.append(0, (np.diff(owners) != 0) | (np.diff(shards) != 0)).cumsum() << 32
        reached = np.maximum.accumulate(apart + stops)
        begins = np.flatnonzero(np.append(True, (apart + starts)[1:] > reached[:-1] + _GAP_PAGES)[: len(starts)])
        merged: NDArray[Any] = np.stack([shards[begins], starts[begins], np.maximum.reduceat(stops, begins)], 1)
        requests = [(self._shards[shard], start, stop) for shard, start, stop in np.unique(merged, axis=0).tolist()]
        for pages, start, stop in requests:
            pages.expect(start, stop)
        self._stores.each(lambda own: ShardPages.load(*own), requests)
