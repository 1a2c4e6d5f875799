"""The order of an epoch: a pure function of the seed, the epoch and the sample counts.

Samples are numbered in stored order. An epoch permutes the row groups and cuts that sequence into one share for
each rank, so that ranks fetch different bytes. A rank cuts its share into shuffle windows, and shuffles each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from prep import seeded
from prep.ops.stored_values import Numbers

Piece = range | Numbers
"""Samples of one row group."""

FIXED_STEPS = 2
"""The last batches, which may be short, always come last."""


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
    counts: Numbers
    """Samples in each row group."""
    total: int
    """Samples in an epoch. If that is more than there are, they come round again, numbered on from the last."""
    window: int
    """About how many are shuffled together."""
    seed: int
    shuffle: bool

    def remaining(self, epoch: int, stages: Sequence[Stage]) -> list[Piece]:
        """What is left of an epoch after these stages."""
        starts = np.cumsum([0, *self.counts.tolist()])
        pieces: list[Piece] = []
        for base in range(0, self.total, int(starts[-1])):
            groups = np.flatnonzero(self.counts)
            if self.shuffle:
                groups = groups[seeded.permutation(len(groups), self.seed, epoch, "groups", base)]
            pieces += map(range, (base + starts[groups]).tolist(), (base + starts[groups + 1]).tolist(), strict=True)
        (pieces,) = self._cut(pieces, [0, self.total], epoch)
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
                        rest = np.sort(self.arranged(window, stage.seed(epoch))[~gone])
                        pieces += [kept for piece in window if len(kept := _among(piece, rest))]
            pieces += left
        return pieces

    def share(self, epoch: int, stages: Sequence[Stage], rank: int) -> RankPlan:
        """What one rank takes in the last of these stages."""
        *shares, _ = self._shares(self.remaining(epoch, stages[:-1]), stages[-1], epoch)
        sizes = list(map(size, shares))
        bounds = self._bounds(sizes[rank], min(sizes), max(sizes), stages[-1])
        return RankPlan(
            self, stages[-1].seed(epoch), self._windows(shares[rank]), bounds, stages[-1].sequence(len(bounds) - 1)
        )

    def steps(self, stage: Stage, rank: int) -> int:
        """In a whole epoch."""
        sizes = self._sizes(self.total, stage)
        return len(self._bounds(sizes[rank], min(sizes), max(sizes), stage)) - 1

    def _sizes(self, count: int, stage: Stage) -> list[int]:
        each, extra = divmod(count, stage.world_size)
        if self.shuffle and (stage.batch_size == 1 or not each):  # Then an extra sample would be an extra step.
            extra = 0
        return [each + (rank < extra) for rank in range(stage.world_size)]

    def _shares(self, pieces: list[Piece], stage: Stage, epoch: int) -> list[list[Piece]]:
        """Each rank's pieces, and last, those that are left out."""
        count = size(pieces)
        return self._cut(pieces, [0, *accumulate(self._sizes(count, stage)), count], epoch)

    def _cut(self, pieces: list[Piece], cuts: list[int], epoch: int) -> list[list[Piece]]:
        """The stretches between positions. A group that a cut runs through is divided at random."""
        ends = np.cumsum([0, *map(len, pieces)])

        def part(i: int, start: int, stop: int) -> Piece:
            piece = pieces[i]
            if start <= ends[i] and ends[i + 1] <= stop:
                return piece
            if self.shuffle:
                piece = _numbers(piece)
                piece = piece[np.argsort(seeded.draws(piece, self.seed, epoch, "cut"))]
            return piece[max(0, start - ends[i]) : stop - ends[i]]

        stretches = []
        for start, stop in pairwise(cuts):
            first, last = int(np.searchsorted(ends, start, "right")) - 1, int(np.searchsorted(ends, stop)) - 1
            edges = [[part(i, start, stop)] for i in sorted({first, last})] if start < stop else [[]]
            stretches.append(edges[0] + (pieces[first + 1 : last] + edges[1] if len(edges) > 1 else []))
        return stretches

    def _windows(self, share: list[Piece]) -> list[list[Piece]]:
        """Of about equal size, so that the last is not small and poorly mixed."""
        ends = np.cumsum([0, *map(len, share)])
        count = -(-int(ends[-1]) // self.window)
        cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1))).tolist()
        return [share[start:stop] for start, stop in pairwise(cuts)]

    def arranged(self, window: list[Piece], epoch: int | str) -> Numbers:
        """A window's samples, in the order in which they are taken."""
        samples = np.concatenate([_numbers(piece) for piece in window])
        if not self.shuffle:
            return samples
        return samples[seeded.permutation(len(samples), self.seed, epoch, "window", int(samples[0]))]

    @staticmethod
    def _bounds(own: int, fewest: int, most: int, stage: Stage) -> Numbers:
        """Where each of a rank's batches begins, and where the last ends."""
        batch = stage.batch_size
        if stage.drop_last:
            return np.arange(fewest // batch + 1) * batch
        steps = -(-most // batch)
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
    epoch: int | str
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


def _numbers(piece: Piece) -> Numbers:
    return np.arange(piece.start, piece.stop) if isinstance(piece, range) else piece


def _among(piece: Piece, ascending: Numbers) -> Numbers:
    samples = _numbers(piece)
    return samples[ascending.take(np.searchsorted(ascending, samples), mode="clip") == samples]
