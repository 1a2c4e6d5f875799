"""Which items an epoch has. No I/O.

Items are the rows of some stored data sets, numbered through all of them, or the samples that those rows offer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.ops.stored_values import Numbers

Items = range | Numbers
Flags = NDArray[np.bool_]


class Lane(NamedTuple):
    """`total` items are taken from these. If that is more than there are, they come round again."""

    items: Items
    total: int


class Choice(Protocol):
    @property
    def size(self) -> int:
        """Of an epoch."""

    @property
    def support(self) -> Items:
        """All the items that any epoch may have, ascending and without repeats."""

    @property
    def identity(self) -> str:
        """The same for two choices that give the same epochs."""

    def lanes(self, total: int, seed: int, epoch: int) -> list[Lane]:
        """For an epoch of that length."""

    def shifted(self, offset: int) -> Choice:
        """For when other data sets are numbered before its own."""

    def keeping(self, kept: Flags) -> Choice:
        """The same rule for fewer items. `kept` has a flag for every stored one."""

    def of_samples(self, row_starts: Numbers) -> Choice:
        """The same rule for the rows' samples. `row_starts` has each stored row's first, and then their number."""


def as_array(items: Items) -> Numbers:
    return np.arange(items.start, items.stop) if isinstance(items, range) else items


def places_in(items: Items, bounds: Numbers) -> Numbers:
    """How many of these ascending items are below each bound."""
    return (bounds - items.start).clip(0, len(items)) if isinstance(items, range) else items.searchsorted(bounds)


def is_ascending(items: Items) -> bool:
    return isinstance(items, range) or bool((items[1:] >= items[:-1]).all())


def joined(each: Sequence[Items]) -> Items:
    ranges = [own for own in each if isinstance(own, range)]
    if len(ranges) == len(each) and all(a.stop == b.start for a, b in pairwise(ranges)):
        return range(ranges[0].start, ranges[-1].stop)
    return each[0] if len(each) == 1 else np.concatenate(list(map(as_array, each)))


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that add up to the total, each within 1 of its share."""
    exact = total * np.asarray(weights, np.float64) / sum(weights)
    shares = np.floor(exact + 1e-6).astype(np.int64)
    shares[np.argsort(shares - exact, kind="stable")[: total - shares.sum()]] += 1
    return list(shares.tolist())


@dataclass(frozen=True, eq=False)
class Fixed:
    """The same items in every epoch. They may be in any order, and may repeat."""

    items: Items

    @property
    def size(self) -> int:
        return len(self.items)

    @cached_property
    def support(self) -> Items:
        if isinstance(self.items, range) or (self.items[1:] > self.items[:-1]).all():
            return self.items
        ordered = np.sort(self.items)
        return ordered[np.append(True, ordered[1:] > ordered[:-1])]

    @cached_property
    def identity(self) -> str:
        items = self.items
        return f"{items.start}:{items.stop}" if isinstance(items, range) else xxhash.xxh3_64_hexdigest(items.data)

    def lanes(self, total: int, seed: int, epoch: int) -> list[Lane]:
        return [Lane(self.items, total)]

    def shifted(self, offset: int) -> Fixed:
        items = self.items
        return Fixed(range(items.start + offset, items.stop + offset) if isinstance(items, range) else items + offset)

    def keeping(self, kept: Flags) -> Fixed:
        if isinstance(items := self.items, range):
            return Fixed(items.start + np.flatnonzero(kept[items.start : items.stop]))
        return Fixed(items[kept[items]])

    def of_samples(self, row_starts: Numbers) -> Fixed:
        if isinstance(rows := self.items, range):
            return Fixed(range(row_starts[rows.start], row_starts[rows.stop]))
        return Fixed(runs(row_starts[rows], np.diff(row_starts)[rows]))


@dataclass(frozen=True, eq=False)
class Balanced:
    """Each class equally often. Every epoch goes on through a class's items from where the one before stopped."""

    among: Fixed
    labels: Numbers
    """Of each of those."""

    @property
    def size(self) -> int:
        return self.among.size

    @property
    def support(self) -> Items:
        return self.among.support

    @property
    def identity(self) -> str:
        return f"balanced({self.among.identity})"

    @cached_property
    def _by_class(self) -> tuple[Numbers, Numbers]:
        return by_class(self.among.items, self.labels)

    def lanes(self, total: int, seed: int, epoch: int) -> list[Lane]:
        items, sizes = self._by_class
        (each, extra), turn = divmod(total, len(sizes)), seeded.permutation(len(sizes), seed, "classes")
        # The items that are left over go round the classes.
        before, after = ((passed * extra + turn) // len(sizes) + passed * each for passed in (epoch, epoch + 1))
        offsets = before + (seeded.uniform(np.arange(len(sizes)), seed, "class") * sizes).astype(np.int64)
        return [Lane(np.sort(items[cyclic(sizes, offsets, after - before)]), total)]

    def shifted(self, offset: int) -> Balanced:
        return Balanced(self.among.shifted(offset), self.labels)

    def keeping(self, kept: Flags) -> Balanced:
        return Balanced(self.among.keeping(kept), self.labels[kept[as_array(self.among.items)]])

    def of_samples(self, row_starts: Numbers) -> Balanced:
        counts = np.diff(row_starts)[as_array(self.among.items)]
        return Balanced(self.among.of_samples(row_starts), self.labels.repeat(counts))


def by_class(items: Items, labels: Numbers) -> tuple[Numbers, Numbers]:
    """The items of one class after those of another, and how many each class that is present has."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    ends = np.append(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, len(labels))
    return as_array(items)[order], np.diff(ends, prepend=0)


def runs(starts: Numbers, counts: Numbers) -> Numbers:
    """So many numbers from each start on, one run after another."""
    numbers = np.arange(counts.sum())
    numbers += np.repeat(starts - (counts.cumsum() - counts), counts)
    return numbers


def cyclic(sizes: Numbers, offsets: Numbers, counts: Numbers) -> Numbers:
    """Places in runs of these sizes that lie end to end: so many from each, from its offset on and round again."""
    places = runs(offsets, counts)
    places %= np.repeat(sizes, counts)
    places += np.repeat(sizes.cumsum() - sizes, counts)
    return places


@dataclass(frozen=True, eq=False)
class Mixed:
    """Several choices, with a share of the epoch each. Their items don't overlap, and are numbered in this order."""

    members: Sequence[Choice]
    weights: Sequence[float] | None = None
    """By default, their sizes."""
    samples: int | None = None
    """The length of an epoch. By default, their sizes together."""

    def __post_init__(self) -> None:
        for number, (own, weight) in enumerate(zip(self.members, self.weights or (), strict=False)):
            if weight and not own.size:
                raise PrepError(
                    f"Set {number} of the mix has a weight, and no rows left. Choose rows first, and mix those."
                )

    @property
    def is_whole(self) -> bool:
        """Whether every epoch has each member's own."""
        return self.weights is None and self.samples is None

    @property
    def size(self) -> int:
        whole = sum(own.size for own in self.members)
        return whole and (self.samples or whole)

    @cached_property
    def support(self) -> Items:
        return joined([own.support for at, own in enumerate(self.members) if not self.weights or self.weights[at]])

    @cached_property
    def identity(self) -> str:
        text = repr(([own.identity for own in self.members], self.weights, self.samples))
        return f"mix({xxhash.xxh3_64_hexdigest(text.encode())})"

    def lanes(self, total: int, seed: int, epoch: int) -> list[Lane]:
        shares = zip(self.members, apportion(total, self.weights or [own.size for own in self.members]), strict=True)
        return [lane for own, share in shares if share for lane in own.lanes(share, seed, epoch)]

    def shifted(self, offset: int) -> Mixed:
        return replace(self, members=[own.shifted(offset) for own in self.members])

    def keeping(self, kept: Flags) -> Mixed:
        """A stated length shrinks as the items do."""
        members = [own.keeping(kept) for own in self.members]
        share = sum(own.size for own in members) / max(1, sum(own.size for own in self.members))
        return Mixed(members, self.weights, self.samples and max(1, round(share * self.samples)))

    def of_samples(self, row_starts: Numbers) -> Mixed:
        return replace(self, members=[own.of_samples(row_starts) for own in self.members])


def unweighted(choice: Choice) -> Fixed | None:
    """The items that a choice is made among, unless it gives some of them a share of their own."""
    if isinstance(choice, Fixed | Balanced):
        return choice.among if isinstance(choice, Balanced) else choice
    assert isinstance(choice, Mixed)
    members = [own for member in choice.members if (own := unweighted(member))]
    whole = choice.is_whole and len(members) == len(choice.members)
    return Fixed(joined([own.items for own in members])) if whole else None


def by_store(lanes: Sequence[Lane], store_starts: Numbers, keep_order: bool) -> list[Lane]:
    """With ascending items of one stored data set in each. With `keep_order`, a lane in another order stays whole."""
    cut = []
    for items, total in lanes:
        if not is_ascending(items):
            if keep_order:
                cut.append(Lane(items, total))
                continue
            items = np.sort(items)
        bounds = places_in(items, store_starts).tolist()
        each = [items[start:stop] for start, stop in pairwise(bounds) if start < stop]
        cut += map(Lane, each, apportion(total, list(map(len, each))), strict=True) if total else ()
    return cut


def varies(choice: Choice) -> bool:
    """Whether its epochs may have different items."""
    if isinstance(choice, Mixed):
        return not choice.is_whole or any(map(varies, choice.members))
    return isinstance(choice, Balanced)


def in_epoch(choice: Choice, store_starts: Numbers, epoch: int = 0) -> Items:
    """Its items in that epoch of seed 0, unshuffled."""

    def taken(items: Items, total: int) -> Items:
        start = epoch * total % len(items) if total < len(items) else 0
        if start + total <= len(items):
            return items[start : start + total]
        return np.resize(np.roll(as_array(items), -start), total)

    lanes = by_store(choice.lanes(choice.size, 0, epoch), store_starts, keep_order=True) if choice.size else []
    return joined([taken(*lane) for lane in lanes if len(lane.items)] or [range(0)])
