"""Dealing rows into batches of so many classes with so many rows each. No I/O."""

from dataclasses import dataclass

import numpy as np

from prep import seeded
from prep.errors import PrepError
from prep.load.order.numbering import Epochs, Located
from prep.load.order.order import LaneCounts, Piece
from prep.load.select.choices import Choice, as_array, by_class, cyclic, places_in, runs
from prep.ops.stored_values import Numbers


class ClassEpochs(Epochs):
    """`Order` numbers its batches, and not its samples, so any number of ranks can finish an epoch."""

    def __init__(self, choice: Choice, store_starts: Numbers, labels: Numbers, classes: int, each: int) -> None:
        """`labels` has that of each row in the choice's support."""
        super().__init__(choice, store_starts, store_starts, None, True)
        self._labels, self._classes, self._each, self.unit = labels, classes, each, classes * each
        self.total = _most_batches(self._chunks(self._by_class(0, 0)[1]), classes)

    def _by_class(self, seed: int, epoch: int) -> tuple[Numbers, Numbers]:
        """As `by_class`, for that epoch's rows, with those of each class shuffled."""
        lanes = self.choice.lanes(self.choice.size, seed, epoch)
        rows = np.concatenate([_taken(as_array(items), total, seed, epoch) for items, total in lanes])
        rows = rows[seeded.permutation(len(rows), seed, epoch, "rows")]
        items, sizes = by_class(rows, self._labels[places_in(self.choice.support, rows)])
        if len(sizes) < self._classes:
            raise PrepError(
                f"Groups asks for {self._classes:,} classes in a batch, and these rows have {len(sizes):,}."
            )
        return items, sizes

    def _chunks(self, sizes: Numbers) -> Numbers:
        """How many times each class could be in a batch. Its last rows are joined by some of its first."""
        return -(-sizes // self._each)

    def _made(self, seed: int, epoch: int) -> _Batches:
        items, sizes = self._by_class(seed, epoch)
        turn = seeded.permutation(len(sizes), seed, epoch, "classes")
        chunks = _exactly(np.minimum(self._chunks(sizes), self.total), self._classes * self.total, self.total, turn)
        rows = items[cyclic(sizes, np.zeros_like(sizes), chunks * self._each)].reshape(-1, self._each)
        # The chunks, class by class in a random order, fill one place of every batch after another.
        order = runs((chunks.cumsum() - chunks)[turn], chunks[turn]).reshape(self._classes, self.total)
        owners = np.repeat(turn, chunks[turn]).reshape(order.shape)
        dealt, taken = np.empty((self.total, self._classes), np.int64), np.empty(0, np.int64)
        for place in range(self._classes):
            batches = seeded.permutation(self.total, seed, epoch, "place", place)
            if place and (going_on := int((owners[place] == owners[place - 1, -1]).sum())):
                free = np.flatnonzero(~np.isin(batches, taken))[:going_on]  # That class is in the others already.
                batches = np.concatenate([batches[free], np.delete(batches, free)])
            dealt[batches, place], taken = order[place], batches[owners[place] == owners[place, -1]]
        return _Batches(rows[dealt].reshape(self.total, -1), [LaneCounts(np.array([self.total]), self.total)])


@dataclass(frozen=True)
class _Batches:
    rows: Numbers
    """Of each batch."""
    lanes: list[LaneCounts]

    def locate(self, samples: Numbers) -> Located:
        size, rows = self.rows.shape[1], self.rows[samples].ravel()
        return Located((samples[:, None] * size + np.arange(size)).ravel(), rows, np.zeros_like(rows))

    def groups(self, pieces: list[Piece]) -> None:
        return None


def _taken(rows: Numbers, total: int, seed: int, epoch: int) -> Numbers:
    return rows if total == len(rows) else np.resize(rows[seeded.permutation(len(rows), seed, epoch, "lane")], total)


def _most_batches(chunks: Numbers, classes: int) -> int:
    """That can be filled, with no class twice in one."""
    batches = int(chunks.sum()) // classes
    while (filled := int(np.minimum(chunks, batches).sum()) // classes) < batches:
        batches = filled
    return batches


def _exactly(chunks: Numbers, total: int, most: int, turn: Numbers) -> Numbers:
    """The counts, made to add up to `total` by one more or less for some classes, in that turn. None passes `most`."""
    while lacking := total - int(chunks.sum()):
        able = turn[(chunks < most if lacking > 0 else chunks > (chunks > 1).any())[turn]]
        chunks[able[: abs(lacking)]] += np.sign(lacking)
    return chunks
