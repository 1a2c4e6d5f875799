"""What `Loader` and `Dataset.batches` share: epochs, ranks, saved state, and time spent waiting."""

import json
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Self, TypedDict

import msgspec
import numpy as np

from prep.errors import PrepError
from prep.train.choose import choose_columns
from prep.train.dataset import Dataset
from prep.train.feed import Feed, Numbering
from prep.train.gather import Picked
from prep.train.order import Order, Share, Stage
from prep.train.position import Place, Position
from prep.train.sampling import Rows, Sampling

WINDOW_BYTES = 256 << 20
_MOST_WINDOW_SAMPLES = 1 << 22

Batch = dict[str, Any]


class Options(TypedDict, total=False):
    """The keywords that `Loader` and `Batches` pass on. `Loader` describes them."""

    sample: Sampling | None
    columns: Sequence[str] | None
    key: bool
    rank: int | None
    world_size: int | None
    shard: bool | None
    workers: int | None


@dataclass
class Stats:
    """Where the loop's time went, in seconds, over all passes."""

    batches: int = 0
    waiting: float = 0.0
    """For data."""
    in_step: float = 0.0
    """Between getting a batch and asking for the next."""

    @property
    def waiting_share(self) -> float:
        return self.waiting / ((self.waiting + self.in_step) or 1)

    def __str__(self) -> str:
        waited = f"{self.waiting:.1f} s waiting for data ({self.waiting_share:.1%})"
        return f"{self.batches:,} batches: {waited}, {self.in_step:.1f} s in the step"


@dataclass(frozen=True)
class _State:
    data: str
    sampling: str
    shuffle: bool
    window: int
    seed: int
    epoch: int
    stages: tuple[Stage, ...]
    ahead: int = 0


class Stream:
    """Batches, an epoch for each pass. A subclass says what becomes of a load's arrays."""

    _planar = False
    """Whether images come with channels first."""

    def __init__(
        self,
        data: str | os.PathLike[str] | Dataset,
        batch_size: int,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        *,
        sample: Sampling | None = None,
        columns: Sequence[str] | None = None,
        key: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        shard: bool | None = None,
        workers: int | None = None,
    ) -> None:
        for name, value, least in (
            ("batch_size", batch_size, 1),
            ("workers", workers or 0, 0),
            ("seed", seed, -(2**63)),
        ):
            if not isinstance(value, int | np.integer) or value < least:
                raise PrepError(f"{name} is {value!r}, but it must be a whole number, and at least {least}.")
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (1 if world_size is None else world_size):
            raise PrepError(f"rank is {rank} and world_size is {world_size}. Give both, with 0 <= rank < world_size.")
        if shard not in (None, True, False) or (shard is False and rank is not None):
            raise PrepError(f"shard can't be {shard!r} here. Give True, or False and no rank, for the whole data set.")
        self.dataset = data if isinstance(data, Dataset) else Dataset(data)
        self.batch_size, self.drop_last = int(batch_size), bool(drop_last)
        self.stats = Stats()
        manifest = self.dataset.manifest
        self._sampling = sample or Rows()
        self._numbering = Numbering(self.dataset.stored, self._sampling.counts(manifest))
        self._columns = self._sampling.choose(manifest, choose_columns(manifest.columns, columns, key))
        self._sampling.needs(manifest, self._columns)  # Refuses settings that these columns can't meet.
        total = self._numbering.total
        window = min(_MOST_WINDOW_SAMPLES, total * (WINDOW_BYTES if shuffle else WINDOW_BYTES // 8) // manifest.bytes)
        self._order = Order(np.diff(self._numbering.group_starts), total, max(1, window), int(seed), bool(shuffle))
        self._given_rank = None if rank is None or world_size is None else (int(rank), int(world_size))
        self._workers = workers
        self._feed: Feed | None = None
        self._owner = 0
        """The process that started the feed. A forked child starts its own."""
        self._shard = shard
        self._position = Position()
        self._rank()  # Refuses at once what is already in doubt.

    @property
    def num_classes(self) -> int:
        return self.dataset.num_classes

    @property
    def classes(self) -> list[str]:
        return self.dataset.classes

    @property
    def num_samples(self) -> int:
        """In an epoch, over all ranks."""
        return self._order.total

    @property
    def epoch(self) -> int:
        """From 0: the epoch of the pass under way, or else of the next. A pass ends with its last batch."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, from its start. A loaded state that is within that epoch still holds."""
        self._position.set_epoch(operator.index(epoch))

    def cycle_to(self, num_samples: int) -> None:
        """Lengthen every epoch to so many samples, by going round the data set again."""
        self._order = replace(self._order, total=max(num_samples, self._numbering.total))

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        rank, world_size = self._rank()
        return self._order.steps(Stage(world_size, self.batch_size, self.drop_last), rank)

    def __iter__(self) -> Iterator[Batch]:
        asked = perf_counter()
        rank, world_size = self._rank()
        position, stats = self._position, self.stats
        own = position.begin(self._order, Stage(world_size, self.batch_size, self.drop_last), rank)
        try:
            for load in self._loads(own.share, own.step):
                for batch in self._receive(load):
                    own.taken += 1
                    given = perf_counter()
                    stats.batches += 1
                    stats.waiting += given - asked
                    yield batch
                    asked = perf_counter()
                    stats.in_step += asked - given
                    if own.step == own.share.steps:
                        break
                    if position.current is not own or own.left:
                        raise PrepError("This pass is over: the loader was closed, moved or iterated again since.")
                    if self._owner != os.getpid():
                        raise PrepError("A pass can't go on in a forked process. Iterate the loader again there.")
        except PrepError:
            if position.current is own and not own.left:  # Another pass may try again from here, with new workers.
                position.move_to(position.place)
                self.close()
            raise
        else:
            if position.current is own:
                own.left = False  # It was finished, even if the loader was closed during its last step.
                position.move_to(position.place)
        finally:
            own.left = True

    def state_dict(self) -> dict[str, Any]:
        """The place of the next batch: a few plain values. Any rank's state serves them all."""
        state: dict[str, Any] = json.loads(msgspec.json.encode(self._state()))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from that place, with its seed. Ranks and batch size may have changed."""
        try:
            saved = msgspec.convert(state, _State)
        except msgspec.ValidationError as error:
            raise PrepError(f"This is not the state of a prep loader: {error}.") from None
        own = self._state()
        if saved.data != own.data:
            raise PrepError(f"This state is of another data set ({saved.data}) than {self.dataset.uri} ({own.data}).")
        for name in ("sampling", "shuffle"):
            if getattr(saved, name) != getattr(own, name):
                raise PrepError(f"This state has {name}={getattr(saved, name)}, but the loader {getattr(own, name)}.")
        self._order = replace(self._order, seed=saved.seed, window=saved.window)
        self._position.move_to(Place(saved.epoch, saved.stages, saved.ahead))

    def close(self) -> None:
        """End the workers now. They also end with the loader, and a later pass starts new ones."""
        if self._feed and self._owner == os.getpid():
            self._feed.close()
        self._feed = None
        if self._position.current:
            self._position.current.left = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_feed": None}

    def _state(self) -> _State:
        order, place = self._order, self._position.place
        sampling = repr(self._sampling) + (f" x {order.total}" if order.total != self._numbering.total else "")
        settings = self.dataset.manifest.id, sampling, order.shuffle, order.window, order.seed
        return _State(*settings, place.epoch, place.stages, place.ahead)

    def _rank(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks that share the data set."""
        if self._shard and not self._given_rank:
            raise PrepError("shard=True needs rank and world_size here, since only Loader asks torch.distributed.")
        return self._given_rank or (0, 1)

    def _started(self, fetch: bool = True) -> Feed:
        if self._feed is None or self._owner != os.getpid():
            self._owner = os.getpid()
            stored, columns = self.dataset.stored, self._columns if fetch else None
            self._feed = Feed(
                stored, self._sampling, columns, self._numbering, self.batch_size, self._workers, self._planar
            )
        return self._feed

    def _loads(self, share: Share, step: int) -> Iterator[Any]:
        return self._started().loads(share, step, self._finish)

    def _finish(self, arrays: Batch, picked: Picked, sizes: list[int]) -> Any:
        """In a background thread: from a load's arrays to whatever `_receive` takes."""
        raise NotImplementedError

    def _receive(self, load: Any) -> list[Batch]:
        """In the caller's thread: a load's batches."""
        batches: list[Batch] = load
        return batches


def split(arrays: Batch, sizes: list[int]) -> list[Batch]:
    """A load's batches, as views."""
    if len(sizes) == 1:
        return [arrays]
    ends = np.cumsum(sizes).tolist()
    parts = [
        value.split_with_sizes(sizes)
        if hasattr(value, "split_with_sizes")
        else [value[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        for value in arrays.values()
    ]
    return [dict(zip(arrays, values, strict=True)) for values in zip(*parts, strict=True)]
