"""Where a loader is in its epochs, and what becomes of a pass that is left early. No I/O.

No rank can know whether the others left a pass too. So the sharing-out of samples among ranks changes only when a
pass is finished or the epoch is set, and a rank that left a pass takes its whole share again. It begins with batches
that it has not seen, and is back in step with the others once it has taken as many again.
"""

from dataclasses import dataclass, replace

from prep.load.order.order import FIXED_STEPS, Order, RankPlan, Stage

_MOST_WARM_UP_STEPS = 100
"""Up to so many steps in all, the passes that one of several ranks leaves are warm-ups, and count as no epoch.

Its loop would otherwise end before the others' do. Past that, passes are taken to be cut short on purpose.
"""


@dataclass(frozen=True)
class Place:
    """A point between two batches."""

    epoch: int = 0
    """The one that decides the sharing-out."""
    stages: tuple[Stage, ...] = ()
    """What has been taken of it."""
    ahead: int = 0
    """Passes that this rank cut short on purpose. After two, `epoch` is still 0 here, but `loader.epoch` is 2."""


@dataclass
class Pass:
    stages: tuple[Stage, ...]
    share: RankPlan
    taken: int = 0
    left: bool = False

    @property
    def step(self) -> int:
        return self.stages[-1].steps + self.taken

    @property
    def was_a_look(self) -> bool:
        return self.left and self.taken <= 1


class Position:
    def __init__(self) -> None:
        self.move_to(Place())

    def move_to(self, place: Place) -> None:
        self.current: Pass | None = None
        self._start, self._ahead = place, place.ahead
        self._repeated = 0
        """Steps that passes from this start took before they were left."""
        self._warm_ups = self._left_steps = 0
        """Since the last finished pass: left passes that have not counted as epochs, and all left passes' steps."""

    def set_epoch(self, epoch: int) -> None:
        resumed = self._start.stages and epoch == self._start.epoch + self._start.ahead
        place, same = self._start if resumed else Place(epoch), epoch == self.epoch
        if self.current:
            self._leave(self.current)
        left = self._warm_ups * same, self._left_steps
        self.move_to(place)
        self._warm_ups, self._left_steps = left

    @property
    def epoch(self) -> int:
        """Of the pass under way, or else of the next."""
        place, last = self.place, self.current
        cut_short = last and last.left and last.taken > 1 and last.step < last.share.steps
        return place.epoch + place.ahead + (self._epochs_of(last) if last and cut_short else 0)

    def _epochs_of(self, left: Pass) -> int:
        """How many epochs it counts as to leave this pass. Warm-ups count too, once they prove to be none."""
        on_purpose = left.stages[-1].world_size == 1 or self._left_steps + left.taken > _MOST_WARM_UP_STEPS
        return self._warm_ups + 1 if on_purpose else 0

    @property
    def place(self) -> Place:
        """Before the next batch of the last pass."""
        if not (last := self.current) or last.was_a_look:
            return replace(self._start, ahead=self._ahead)
        if last.step >= last.share.steps:
            return Place(self._start.epoch + 1, (), max(0, self._ahead - 1))
        stage = replace(last.stages[-1], steps=last.step)
        if last.share.step_ranges(last.step) == [range(last.step, last.share.steps)]:  # It is back in step.
            stage = replace(stage, detours=())
        return Place(self._start.epoch, (*last.stages[:-1], *[stage] * bool(last.step)), self._ahead)

    def begin(self, order: Order, stage: Stage, rank: int) -> Pass:
        """Start a pass with these settings. Any that is under way counts as left."""
        if self.current:
            self._leave(self.current)
        *earlier, own = self._start.stages or [stage]
        if replace(own, steps=0, lap=0, detours=()) != stage:
            earlier, own = [*earlier, own], stage
        share = order.share(self._start.epoch, [*earlier, own], rank)
        if own.steps >= share.steps and self._start.stages:  # The loaded state leaves too little for a step here.
            self.move_to(Place(self._start.epoch + 1, (), max(0, self._ahead - 1)))
            return self.begin(order, stage, rank)
        if self._repeated and order.shuffle:
            laps, skipped = divmod(self._repeated, max(1, share.steps - FIXED_STEPS - own.steps))
            own = replace(own, lap=own.lap if own.steps else laps, detours=(*own.detours, (own.steps, skipped)))
            share = order.share(self._start.epoch, [*earlier, own], rank)
        self.current = Pass((*earlier, own), share)
        return self.current

    def _leave(self, last: Pass) -> None:
        last.left = True
        if last.was_a_look:
            self._repeated += last.taken
        elif last.step >= last.share.steps:
            self.move_to(self.place)
        elif last.stages[-1].world_size == 1:
            self.move_to(Place(self.epoch))
        else:
            epochs = self._epochs_of(last)
            self._ahead, self._warm_ups = self._ahead + epochs, 0 if epochs else self._warm_ups + 1
            self._repeated, self._left_steps = self._repeated + last.taken, self._left_steps + last.taken
            if self._repeated >= max(_MOST_WARM_UP_STEPS, last.share.steps - last.stages[-1].steps):
                self._start = replace(self._start, stages=())
