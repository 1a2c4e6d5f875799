"""Which slices of which pieces make each shard. Pure: it depends on the pieces' receipts and the recipe alone.

The pieces are dealt at random into groups, and each shard of a group takes an equal share of every piece in it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.format.piece import Piece
from prep.ops.stored_values import Numbers
from prep.prepare.execute.merge import SLICE
from prep.prepare.plan.assign_shards import MOST_ROWS, share_of

FEWEST_PIECES, _MOST_PIECES = 64, 1024
"""To a shard. Each costs a request."""
_BATCH, _MIXED_ENOUGH = 256, 0.98
"""A batch of so many neighbouring rows should have this share of the classes that a uniform shuffle would give it."""


@dataclass
class Pieces:
    """Those of one data set, with no more of each receipt than a merge needs."""

    by_name: dict[str, Piece] = field(default_factory=dict)
    labels: Counter[str] = field(default_factory=Counter)
    figures: Counter[str] = field(default_factory=Counter)
    with_rejects: set[str] = field(default_factory=set)
    alike: int = 0
    """Summed over all rows, the millionths of a row's own piece that are other rows of its class."""

    def add(self, piece: Piece) -> None:
        for earlier in piece.earlier:
            self.add(earlier)
        self.labels.update(piece.labels)
        self.figures.update(piece.figures)
        self.alike += 10**6 * sum(count * (count - 1) for count in piece.labels.values()) // max(1, piece.rows)
        self.with_rejects.update([piece.name] * bool(piece.rejects))
        self.by_name[piece.name] = msgspec.structs.replace(piece, rejects=[], figures={}, labels={}, earlier=[])

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.by_name.values())

    def to_a_shard(self) -> int:
        """Pieces of sorted input have few classes each, so large classes need more of them."""
        if not (rows := self.rows):
            return FEWEST_PIECES
        overall = sum(count * (count - 1) for count in self.labels.values()) / rows**2
        excess, count = max(0, self.alike / 10**6 / rows - overall), FEWEST_PIECES
        while count < _MOST_PIECES and _classes(overall + excess / count) < _MIXED_ENOUGH * _classes(overall):
            count *= 2
        return count


def _classes(chance: float) -> float:
    """About how many a batch has, if two rows share their class with this chance."""
    return -math.expm1(-_BATCH * chance) / chance if chance else _BATCH


def plan_merges(pieces: Pieces, shard_rows: int | None, seed: int) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """For each shard, the names of its group's pieces, and its slices of them as an array of `SLICE`."""
    each = [pieces.by_name[name] for name in sorted(pieces.by_name)]
    shard_bytes = share_of(sum(piece.row_bytes for piece in each))
    groups = max(1, round(len(each) / pieces.to_a_shard()))
    order = np.append(0, 1 + seeded.permutation(max(0, len(each) - 1), seed, "pieces"))  # The report shows the first.
    for numbers in np.array_split(order, groups) if each else ():
        group = [each[number] for number in numbers.tolist()]
        rows = np.array([piece.rows for piece in group])
        if shard_rows:
            ends = np.minimum(np.arange(max(1, -(-rows.sum() // shard_rows)) + 1) * shard_rows, rows.sum())
        else:
            count = max(round(sum(piece.row_bytes for piece in group) / shard_bytes), -(-rows.sum() // MOST_ROWS))
            ends = np.linspace(0, rows.sum(), max(1, min(count, rows.sum())) + 1).round().astype(np.int64)
        names = [piece.name for piece in group]
        taken = _shares(rows, np.diff(ends))
        for slices in _slices(group, taken.cumsum(0) - taken, taken, pieces.with_rejects):
            yield names, slices


def plan_joins(pieces: Pieces, shard_rows: int | None) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """As `plan_merges`, for shards that keep the order of the pieces and of their rows."""
    each = [pieces.by_name[name] for name in sorted(pieces.by_name)]
    rows, sizes = (np.cumsum([0, *own]) for own in ([p.rows for p in each], [p.row_bytes for p in each]))
    if not each:
        return
    if shard_rows:
        cuts = np.append(np.arange(0, max(1, rows[-1]), shard_rows), rows[-1])
    else:
        count = max(1, round(sizes[-1] / share_of(sizes[-1])), -(-rows[-1] // MOST_ROWS))
        inner = np.interp(np.arange(1, count) * sizes[-1] / count, sizes, rows).round().astype(np.int64)
        cuts = np.array([0, *np.unique(inner[(inner > 0) & (inner < rows[-1])]), rows[-1]])
    homes = np.minimum(cuts.searchsorted(rows[:-1], "right"), len(cuts) - 1) - 1  # Of each piece's rejects.
    for shard, (start, stop) in enumerate(pairwise(cuts.tolist())):
        numbers = np.flatnonzero(((rows[:-1] < stop) & (rows[1:] > start)) | (homes == shard))
        group, bounds = (
            [each[n] for n in numbers.tolist()],
            np.clip([[start], [stop]], rows[numbers], rows[numbers + 1]),
        )
        with_rejects = {each[n].name for n in numbers.tolist() if homes[n] == shard} & pieces.with_rejects
        (slices,) = _slices(group, bounds[:1] - rows[numbers], np.diff(bounds, axis=0), with_rejects)
        yield [piece.name for piece in group], slices


def _shares(rows: Numbers, shards: Numbers) -> Numbers:
    """By shard and piece, how many rows it takes. Each takes in proportion to what is left, by largest remainder."""
    left, taken = rows.copy(), np.empty((len(shards), len(rows)), np.int64)
    for own, wanted in zip(taken, shards.tolist(), strict=True):
        own[:], remainders = np.divmod(left * wanted, max(1, int(left.sum())))
        own[np.argsort(-remainders, kind="stable")[: wanted - own.sum()]] += 1
        left -= own
    return taken


def _slices(group: list[Piece], firsts: Numbers, taken: Numbers, with_rejects: set[str]) -> Iterator[NDArray[Any]]:
    """By shard and piece, `firsts` has the first row that is taken, and `taken` how many."""
    slices = np.zeros(taken.shape, SLICE)
    rejects: list[list[tuple[int, ...]]] = [[] for _ in taken]
    for number, piece in enumerate(group):
        own, first, count = slices[:, number], firsts[:, number], taken[:, number]
        chunk, own["skip"] = np.divmod(first, piece.chunk_rows)
        own["piece"], own["rows"], own["offset"] = number, count, piece.bounds(chunk)
        own["size"] = piece.bounds(-(-(first + count) // piece.chunk_rows)) - own["offset"]
        if piece.name in with_rejects:
            start, stop = piece.bounds(piece.chunks + np.arange(2)).tolist()
            rejects[number % len(rejects)].append((number, start, stop - start, 0, 0))
    for own, more in zip(slices, rejects, strict=True):
        yield np.append(own[own["rows"] > 0], np.array(more, SLICE))


def share_of_figures(figures: Mapping[str, int], start: int, stop: int, rows: int) -> dict[str, int]:
    """The part that falls to a run of the rows. The parts of all runs add up exactly."""
    return {name: total * stop // max(1, rows) - total * start // max(1, rows) for name, total in figures.items()}
