"""The numbers of an epoch's samples, and the stored rows that they stand for."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from prep import seeded
from prep.load.order.order import LANE_BITS, LaneCounts, Piece
from prep.load.select.choices import Choice, Items, Lane, by_store, is_ascending, places_in
from prep.ops.stored_values import Numbers

_SCATTERED_PIECE = 4096
_PIECE_BLOCKS = 64


class Located(NamedTuple):
    samples: Numbers
    """Their numbers, which their random draws depend on."""
    rows: Numbers
    within: Numbers
    """Which of its row's samples each is."""


class Numbering(Protocol):
    """Of one epoch."""

    @property
    def lanes(self) -> Sequence[LaneCounts]: ...

    def locate(self, samples: Numbers) -> Located:
        """From numbers as `Order` gives them."""

    def groups(self, pieces: list[Piece]) -> list[int] | None:
        """The row groups that hold these pieces. None if the rows are scattered, and are to be read one by one."""


class Epochs:
    """Each epoch's numbering, for a choice of rows and what each row offers."""

    unit = 1
    """How many samples one of `Order`'s numbers stands for."""

    def __init__(
        self,
        choice: Choice,
        store_starts: Numbers,
        group_starts: Numbers,
        counts: Numbers | None,
        shuffle: bool,
        block: int = 0,
    ) -> None:
        """The starts are the first rows of the stored data sets and of the row groups, and then the number of rows.

        `counts` has each stored row's samples, unless that is one. With `block`, runs of so many samples take the
        place of row groups, and are numbered in a random order.
        """
        self.row_starts = starts = None if counts is None else np.concatenate([[0], np.cumsum(counts)])
        self.choice = choice if starts is None else choice.of_samples(starts)
        self.store_starts = store_starts if starts is None else starts[store_starts]
        self.group_starts = group_starts if starts is None else starts[group_starts]
        self.total, self.shuffle, self.block = self.choice.size, shuffle, block * shuffle
        self._last: tuple[tuple[int, int], Numbering] | None = None

    def numbering(self, seed: int, epoch: int) -> Numbering:
        if not (last := self._last) or last[0] != (seed, epoch):
            last = self._last = (seed, epoch), self._made(seed, epoch)
        return last[1]

    def lanes(self, seed: int, epoch: int) -> Sequence[LaneCounts]:
        return self.numbering(seed, epoch).lanes

    def _made(self, seed: int, epoch: int) -> Numbering:
        return _Lanes(
            self, by_store(self.choice.lanes(self.total, seed, epoch), self.store_starts, not self.shuffle), seed, epoch
        )


class _Lanes:
    def __init__(self, epochs: Epochs, lanes: Sequence[Lane], seed: int, epoch: int) -> None:
        self._row_starts, self._group_starts = epochs.row_starts, epochs.group_starts
        self._items = [items for items, _ in lanes]
        self._sizes = np.array(list(map(len, self._items)))
        self._starts = np.array([own.start if isinstance(own, range) else 0 for own in self._items])
        self._scattered = not all(map(is_ascending, self._items))
        self._block = epochs.block
        # A lane that takes several epochs to go round must keep its order through them.
        self._blocks = [
            np.append(
                seeded.permutation(
                    count := len(items) // self._block, seed, "blocks", at, epoch * (total >= len(items))
                ),
                count,
            )
            for at, (items, total) in enumerate(lanes if self._block else ())
        ]
        self.lanes = [LaneCounts(self._counts(items), total) for items, total in lanes]

    def _counts(self, items: Items) -> Numbers:
        if self._scattered or self._block:
            return np.diff([*range(0, len(items), _PIECE_BLOCKS * self._block or _SCATTERED_PIECE), len(items)])
        return np.diff(places_in(items, self._group_starts))

    def _stored(self, samples: Numbers) -> Numbers:
        lanes = samples >> LANE_BITS
        found = (samples & (1 << LANE_BITS) - 1) % self._sizes[lanes]
        for lane, blocks in enumerate(self._blocks):
            own = lanes == lane if len(self._items) > 1 else slice(None)
            block, place = np.divmod(found[own], self._block)
            found[own] = blocks[block] * self._block + place
        found += self._starts[lanes]
        for lane, items in enumerate(self._items):
            if not isinstance(items, range):
                own = lanes == lane if len(self._items) > 1 else slice(None)
                found[own] = items[found[own]]
        return found

    def locate(self, samples: Numbers) -> Located:
        stored = self._stored(samples)
        if self._row_starts is None:
            return Located(samples, stored, np.zeros_like(stored))
        rows = self._row_starts.searchsorted(stored, "right") - 1
        return Located(samples, rows, stored - self._row_starts[rows])

    def groups(self, pieces: list[Piece]) -> list[int] | None:
        if self._scattered:
            return None
        firsts = self._stored(np.array([piece[0] for piece in pieces]))
        return list(np.unique(self._group_starts.searchsorted(firsts, "right") - 1).tolist())
