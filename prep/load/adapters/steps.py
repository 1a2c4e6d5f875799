"""What Lightning, Accelerate and Hugging Face's Trainer look for on a loader, besides its batches."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol


class Reader(Protocol):
    def __iter__(self) -> Iterator[dict[str, Any]]: ...
    def __len__(self) -> int: ...
    @property
    def epoch(self) -> int: ...
    def set_epoch(self, epoch: int, step: int | None = None) -> None: ...


class Steps:
    """A loader's `sampler` and `batch_sampler`, through which frameworks set its epoch and skip its first batches.

    `skip_first_batches` builds a torch `DataLoader` that passes over the first entries of this, and gives each of the
    others to `collate`. They name no rows: the loader makes the batch, from the step that was reached.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader, self._step = reader, 0
        self._batches: Iterator[dict[str, Any]] | None = None

    def set_epoch(self, epoch: int) -> None:
        self._reader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._reader)

    def __iter__(self) -> Iterator[list[int]]:
        self._batches, epoch = None, self._reader.epoch
        for self._step in range(len(self)):  # noqa: B020
            yield []
        self._reader.set_epoch(epoch + 1, 0)  # A pass of one batch, or of none, would otherwise move nothing.

    def collate(self, _: object) -> dict[str, Any]:
        if self._batches is None:
            self._reader.set_epoch(self._reader.epoch, self._step)
            self._batches = iter(self._reader)
        return next(self._batches)


class TakesSteps:
    """Gives a reader the attributes of a torch `DataLoader` that frameworks use.

    Each `Steps` is made on request. One that the reader held would keep it, and its workers, alive.
    """

    prefetch_factor = None
    _steps: weakref.ref[Steps] | None = None

    @property
    def sampler(self: Any) -> Steps:
        if (steps := self._steps and self._steps()) is None:
            self._steps = weakref.ref(steps := Steps(self))
        return steps

    batch_sampler = sampler

    @property
    def collate_fn(self) -> Callable[[object], dict[str, Any]]:
        return self.sampler.collate

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steps": None}
