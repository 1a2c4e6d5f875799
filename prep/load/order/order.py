"""The order of an epoch: a pure function of the seed, the epoch and the sample counts.

Samples are numbered in stored order. An epoch permutes the row groups and cuts that sequence into one share for
each rank, so that ranks fetch different bytes. A rank cuts its share into shuffle windows, and shuffles each.
A mix has a lane of samples for each of its sets. Each lane is permuted by itself, and they are dealt out evenly.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from prep import seeded
from prep.ops.stored_values import Numbers

Piece = range | Numbers
"""Samples of one row group."""

FIXED_STEPS = 2
"""The last batches, which may be short, always come last."""

LANE_BITS = 40
"""A sample's number is its lane's, shifted by so many bits, and then its place in that lane."""

_FEWEST_ROUNDS = 256
"""Lanes are dealt out in at least so many rounds, so that every rank and window has its share of each."""


class LaneCounts(NamedTuple):
    counts: Numbers
    """Samples in each row group."""
    total: int
    """Samples in an epoch. If that is more than there are, they come round again, numbered on from the last."""


@dataclass(frozen=True)
class Stage:
    """Part of an epoch, taken with one number of ranks and one batch size."""

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int = 0
    lap: int = 0
    """How often a rank has been through its share in passes that it left early. Each lap is shuffled anew."""
    detours: tuple[tuple[int, int], ...] = ()
    """Pairs (step, count): from that step, so many batches wait until as many of the following have been taken.

    After a warm-up of two steps, the pair (0, 2) gives the batches 2, 3, 0, 1, 4, 5 and so on.
    """
    pad: bool = False
    """Whether every rank's last batch is filled up, so that no sample is left out and no batch is short."""

    def seed(self, epoch: int) -> int | str:
        """What the order within a share, and every random draw, depend on in place of the epoch."""
        return f"{epoch}+{self.lap}" if self.lap else epoch

    def sequence(self, steps: int) -> Numbers:
        """A share's batches by number, in the order in which they are taken."""
        sequence = np.arange(steps)
        for step, count in self.detours:
            moved = sequence[step : max(0, min(step + 2 * count, steps - FIXED_STEPS))]
            moved[:] = np.roll(moved, -count)
        return sequence


@dataclass(frozen=True, eq=False)
class Order:
    lanes: Callable[[int, int], Sequence[LaneCounts]]
    """For a seed and an epoch."""
    total: int
    """Samples in an epoch."""
    window: int
    """About how many are shuffled together."""
    seed: int
    shuffle: bool
    in_turn: bool = True
    """Whether a lane that comes round again finishes each round within a window before it begins the next."""

    def _epoch(self, epoch: int) -> list[Piece]:
        each = [self._lane(lane, at << LANE_BITS, epoch) for at, lane in enumerate(self.lanes(self.seed, epoch))]
        if len(each) > 1 and self.shuffle:
            rounds = max(_FEWEST_ROUNDS, 4 * self.total // self.window)
            dealt = [self._cut(own, [size(own) * n // rounds for n in range(rounds + 1)], None) for own in each]
            each = [stretch for stretches in zip(*dealt, strict=True) for stretch in stretches]
        return [piece for own in each for piece in own]

    def _lane(self, lane: LaneCounts, first: int, epoch: int) -> list[Piece]:
        starts, groups = first + np.append(0, lane.counts.cumsum()), np.flatnonzero(lane.counts)
        count = int(lane.counts.sum())

        def lap(base: int, epoch: int | str) -> list[Piece]:
            own = (
                groups[seeded.permutation(len(groups), self.seed, epoch, "groups", first + base)]
                if self.shuffle
                else groups
            )
            return list(map(range, (base + starts[own]).tolist(), (base + starts[own + 1]).tolist(), strict=True))

        if lane.total >= count:
            pieces = [piece for base in range(0, lane.total, count) for piece in lap(base, epoch)]
            return self._cut(pieces, [0, lane.total], epoch)[0]
        start = epoch * lane.total % count  # Each epoch goes on from where the one before stopped.
        (pieces,) = self._cut(2 * lap(0, "all"), [start, start + lane.total], "all")
        turn = seeded.permutation(len(pieces), self.seed, epoch, "part", first).tolist()
        return [pieces[at] for at in turn] if self.shuffle else pieces

    def remaining(self, epoch: int, stages: Sequence[Stage]) -> list[Piece]:
        """What is left of an epoch after these stages."""
        pieces = self._epoch(epoch)
        for stage in stages:
            *shares, left = self._shares(pieces, stage, epoch)
            sizes, pieces = list(map(size, shares)), []
            for share, own in zip(shares, sizes, strict=True):
                bounds = self._bounds(own, min(sizes), max(sizes), stage)
                done = np.zeros(len(bounds), bool)  # By batch, and last for the samples that no batch takes.
                done[stage.sequence(len(bounds) - 1)[: stage.steps]] = True
                taken = np.repeat(done, np.diff(bounds, append=own))
                for window in self._windows(share):
                    gone, taken = np.split(taken, [size(window)])
                    if not gone.any():
                        pieces += window
                    elif not gone.all():
                        rest = np.sort(self.arranged(window, epoch, stage.seed(epoch))[~gone])
                        pieces += [kept for piece in window if len(kept := _among(piece, rest))]
            pieces += left
        return pieces

    def share(self, epoch: int, stages: Sequence[Stage], rank: int) -> RankPlan:
        """What one rank takes in the last of these stages."""
        *shares, _ = self._shares(self.remaining(epoch, stages[:-1]), stages[-1], epoch)
        sizes = list(map(size, shares))
        bounds = self._bounds(sizes[rank], min(sizes), max(sizes), stages[-1])
        sequence = stages[-1].sequence(len(bounds) - 1)
        return RankPlan(self, epoch, stages[-1].seed(epoch), self._windows(shares[rank]), bounds, sequence)

    def steps(self, stage: Stage, rank: int) -> int:
        """In a whole epoch."""
        sizes = self._sizes(self.total, stage)
        return len(self._bounds(sizes[rank], min(sizes), max(sizes), stage)) - 1

    def _sizes(self, count: int, stage: Stage) -> list[int]:
        each, extra = divmod(count, stage.world_size)
        if self.shuffle and not stage.pad and (stage.batch_size == 1 or not each):
            # Then an extra sample would be an extra step.
            extra = 0
        return [each + (rank < extra) for rank in range(stage.world_size)]

    def _shares(self, pieces: list[Piece], stage: Stage, epoch: int) -> list[list[Piece]]:
        """Each rank's pieces, and last, those that are left out."""
        count = size(pieces)
        return self._cut(pieces, [0, *accumulate(self._sizes(count, stage)), count], epoch)

    def _cut(self, pieces: list[Piece], cuts: list[int], epoch: int | str | None) -> list[list[Piece]]:
        """The stretches between positions. With an `epoch`, a group that a cut runs through is divided at random."""
        ends = [0, *accumulate(map(len, pieces))]

        @lru_cache(maxsize=1)
        def shuffled(i: int) -> Piece:
            if epoch is None or not self.shuffle:
                return pieces[i]
            samples = _numbers(pieces[i])
            return samples[np.argsort(seeded.draws(samples, self.seed, epoch, "cut"))]

        def part(i: int, start: int, stop: int) -> Piece:
            if start <= ends[i] and ends[i + 1] <= stop:
                return pieces[i]
            return shuffled(i)[max(0, start - ends[i]) : stop - ends[i]]

        stretches = []
        for start, stop in pairwise(cuts):
            first, last = bisect_right(ends, start) - 1, bisect_left(ends, stop) - 1
            edges = [[part(i, start, stop)] for i in sorted({first, last})] if start < stop else [[]]
            stretches.append(edges[0] + (pieces[first + 1 : last] + edges[1] if len(edges) > 1 else []))
        return stretches

    def _windows(self, share: list[Piece]) -> list[list[Piece]]:
        """Of about equal size, so that the last is not small and poorly mixed."""
        ends = np.cumsum([0, *map(len, share)])
        count = -(-int(ends[-1]) // self.window)
        cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1))).tolist()
        return [share[start:stop] for start, stop in pairwise(cuts)]

    def arranged(self, window: list[Piece], epoch: int, draws: int | str) -> Numbers:
        """A window's samples, in the order in which they are taken. `draws` is as `Stage.seed` gives it."""
        samples = numbers_in(window)
        if not self.shuffle:
            return samples
        samples = samples[seeded.permutation(len(samples), self.seed, draws, "window", int(samples[0]))]
        for at, (counts, total) in enumerate(self.lanes(self.seed, epoch) if self.in_turn else ()):
            if total > (count := counts.sum()):
                own = samples[places := samples >> LANE_BITS == at]
                samples[places] = own[np.argsort((own - (at << LANE_BITS)) // count, kind="stable")]
        return samples

    @staticmethod
    def _bounds(own: int, fewest: int, most: int, stage: Stage) -> Numbers:
        """Where each of a rank's batches begins, and where the last ends."""
        batch = stage.batch_size
        if stage.drop_last:
            return np.arange(fewest // batch + 1) * batch
        steps = -(-most // batch)
        if stage.pad:
            return np.minimum(np.arange(steps + 1) * batch, own)
        if fewest < steps:  # Only in stored order, where keeping every sample comes before equal steps.
            steps = -(-own // batch)
        bounds = np.minimum(np.arange(steps + 1) * batch, own)
        if steps <= fewest == (steps - 1) * batch:  # Some rank's last batch would be empty: share out the last two.
            bounds[-2] = (bounds[-3] + own + 1) // 2
        return bounds


@dataclass(frozen=True, eq=False)
class RankPlan:
    """One rank's way through a stage."""

    order: Order
    epoch: int
    draws: int | str
    """As `Stage.seed` gives it."""
    windows: list[list[Piece]]
    bounds: Numbers
    sequence: Numbers

    @property
    def steps(self) -> int:
        return len(self.bounds) - 1

    def step_ranges(self, step: int) -> list[range]:
        """The batches that remain after so many steps, as ranges of consecutive numbers."""
        runs = np.split(rest := self.sequence[step:], np.flatnonzero(np.diff(rest) != 1) + 1)
        return [range(run[0], run[-1] + 1) for run in runs if len(run)]

    def from_step(self, step: int) -> tuple[list[list[Piece]], int]:
        """The windows still to come, and how many samples of the first are already taken."""
        taken = int(self.bounds[step])
        for i, window in enumerate(self.windows):
            if taken < size(window):
                return self.windows[i:], taken
            taken -= size(window)
        return [], 0


def size(pieces: list[Piece]) -> int:
    return sum(map(len, pieces))


def numbers_in(pieces: list[Piece]) -> Numbers:
    return np.concatenate([_numbers(piece) for piece in pieces])


def _numbers(piece: Piece) -> Numbers:
    return np.arange(piece.start, piece.stop) if isinstance(piece, range) else piece


def _among(piece: Piece, ascending: Numbers) -> Numbers:
    samples = _numbers(piece)
    return samples[ascending.take(np.searchsorted(ascending, samples), mode="clip") == samples]
