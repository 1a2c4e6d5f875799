"""What `Loader` and `Dataset.batches` share: options, epochs, ranks, saved state, and time spent waiting."""

import json
import operator
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any, Self, TypedDict, cast

import msgspec
import numpy as np

from prep.errors import PrepError
from prep.fields import Field, Image
from prep.format.manifest import JsonObject
from prep.format.versions import kept_versions, version_with_id
from prep.load.adapters.host import Host
from prep.load.dataset import Dataset, opened
from prep.load.order.class_batches import ClassEpochs
from prep.load.order.numbering import Epochs
from prep.load.order.order import Order, RankPlan, Stage
from prep.load.order.position import Pass, Place, Position
from prep.load.pipeline.columns import Names, choose_columns
from prep.load.pipeline.crops import AnyCrop, Crop
from prep.load.pipeline.make import PerChannel, Pipeline
from prep.load.pipeline.spatial import Spatial
from prep.load.pipeline.transform import Transform, Transforms, check_transform
from prep.load.producer import VALID, Batch, Producer
from prep.load.read import prefetch
from prep.load.read.prefetch import window_size
from prep.load.read.step_window import StepReads
from prep.load.samplers.groups import Groups
from prep.load.samplers.rows import Rows
from prep.load.samplers.sampler import Sampler
from prep.load.select.choices import Fixed, Mixed
from prep.load.select.values import class_labels
from prep.words import size_in_words

_MOST_OVERFETCH = 4
"""A selection on S3 that must fetch more than so many times its own bytes is warned of."""


class Options(TypedDict, total=False):
    """The keywords that `Loader` and `Batches` have in common. `Loader` describes them."""

    seed: int
    flip: bool
    crop: AnyCrop | None
    drop_last: bool
    pad: bool
    transform: Transform | None
    mean: PerChannel | None
    std: PerChannel | None
    resident: bool
    sample: Sampler | None
    columns: Names | None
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
    rows: str = ""
    """Which are chosen, unless all are."""
    in_turn: bool = False


class Stream:
    """Batches on a device, an epoch for each pass."""

    def __init__(
        self,
        data: str | os.PathLike[str] | Dataset,
        batch_size: int,
        device: Host,
        normalised: bool | None,
        shuffle: bool,
        options: Options,
    ) -> None:
        """`normalised` is None where no dtype was given, which means floats for torch and as stored otherwise."""
        _check_options(batch_size, options)
        self.dataset = dataset = opened(data)
        self.batch_size, self.drop_last = int(batch_size), bool(options.get("drop_last"))
        self.stats, self._pad = Stats(), bool(options.get("pad"))
        manifest, self._sampler = dataset.manifest, (options.get("sample") or Rows()).over(dataset.manifest)
        by_steps = _step_reads(dataset, self._sampler, [])
        self._epochs = epochs = _epochs(
            dataset, self._sampler, self.batch_size, bool(shuffle), by_steps.block if by_steps else 0
        )
        wanted, starts = dataset.choice.support, epochs.row_starts
        offered = len(wanted) if starts is None else Fixed(wanted).of_samples(starts).size
        window = window_size(dataset.stores, wanted, offered, epochs.shuffle)
        self._order = Order(epochs.lanes, epochs.total, window, int(options.get("seed", 0)), epochs.shuffle)
        self._position = Position()
        self._begun: tuple[object, Iterator[Batch]] | None = None
        """The pass that is expected next, and its batches."""
        if not by_steps:
            _warn_of_waste(dataset, isinstance(self._sampler, Groups) and not options.get("resident"))
        rank, world_size, self._shard = options.get("rank"), options.get("world_size"), options.get("shard")
        self._given_rank = None if rank is None or world_size is None else (int(rank), int(world_size))
        self._rank()  # Refuses at once what is already in doubt.

        asked, affine = choose_columns(
            manifest.columns, options.get("columns"), options.get("key", False), self._sampler.usual_texts()
        )
        fields = self._sampler.choose(manifest, asked)
        images = [field for field in fields if isinstance(field, Image)]
        if options.get("columns") is not None and (
            unused := [own.name for own in asked if own.name not in {f.name for f in fields}]
        ):
            warnings.warn(f"{type(self._sampler).__name__} does not give the stored {', '.join(unused)}.", stacklevel=3)
        if normalised is not None and not images:
            warnings.warn(
                "dtype is for images, and these batches have none. Other columns keep their own.", stacklevel=3
            )
        functions = self.dataset.transform, options.get("transform")
        spatial = partial(Spatial.checked, manifest, fields, options.get("flip", False), affine=affine)
        checked = partial(
            Pipeline.checked,
            fields,
            planar=device.tensors,
            normalised=device.tensors or not all(i.holds_pixels for i in images) if normalised is None else normalised,
            on_device=device.remote,
            mean=options.get("mean"),
            std=options.get("std"),
            transforms=None if functions == (None, None) else Transforms(*functions, device.tensors),
        )
        self._makers, pipeline = (checked, spatial), checked(spatial=spatial(options.get("crop")))
        self._pipeline, fields = pipeline, [*fields, *pipeline.spatial.hidden]
        if self._pad and any(field.name == VALID for field in fields):
            raise PrepError(f"pad=True adds {VALID}, and this data set has that column. Leave it out with columns=.")
        settings = (
            epochs,
            self.batch_size,
            self._pad,
            options.get("workers"),
            _step_reads(dataset, self._sampler, fields),
        )
        self._producer = Producer(dataset.stores, wanted, self._sampler, fields, pipeline, device, *settings)
        self._reads_on = device.remote and not (pipeline.transforms and options.get("workers") == 0)
        """Whether the next epoch is begun while this one ends. A GPU would otherwise wait for its first batch.

        A transform in the caller's thread would gain nothing, and would miss what the caller changes between epochs.
        """
        if options.get("resident"):
            self._producer.make_resident()

    @property
    def num_classes(self) -> int:
        return self.dataset.num_classes

    @property
    def classes(self) -> list[str]:
        return self.dataset.classes

    @property
    def num_samples(self) -> int:
        """In an epoch, over all ranks."""
        return self._order.total * self._epochs.unit

    @property
    def has_full_batches(self) -> bool:
        return self.drop_last or self._pad or self._epochs.unit == self.batch_size

    @property
    def epoch(self) -> int:
        """From 0: the epoch of the pass under way, or else of the next. A pass ends with its last batch."""
        return self._position.epoch

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        """Make the next pass this epoch, from its start. A loaded state that is within that epoch still holds.

        With `step`, it begins after so many of this rank's batches, whatever was loaded.
        """
        if step is None:
            return self._position.set_epoch(operator.index(epoch))
        if not 0 <= operator.index(step) < max(1, len(self)):
            raise PrepError(f"step is {step}, but an epoch has the steps 0 to {len(self) - 1:,}.")
        stage = replace(self._stage(), steps=operator.index(step))
        return self._position.move_to(Place(operator.index(epoch), (stage,) * bool(step)))

    @property
    def crop(self) -> Crop | None:
        """It may be set to another, as for progressive resizing, which holds from the next pass on."""
        return self._pipeline.spatial.crop

    @crop.setter
    def crop(self, crop: AnyCrop | None) -> None:
        checked, spatial = self._makers
        pipeline = checked(spatial=spatial(crop))
        self._producer.check(pipeline)
        self._pipeline = pipeline

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shuffle", "seed", "flip", "transform"):
            raise PrepError(f"A loader's {name} is fixed when it is made. Make a new loader with {name}= instead.")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        return self._order.steps(self._stage(), self._rank()[0])

    def _stage(self) -> Stage:
        return Stage(self._rank()[1], self.batch_size // self._epochs.unit, self.drop_last, pad=self._pad)

    def __iter__(self) -> Iterator[Batch]:
        asked = perf_counter()
        rank, _ = self._rank()
        self._producer.use(self._pipeline)
        position, stats, process = self._position, self.stats, os.getpid()
        own = position.begin(self._order, self._stage(), rank)
        try:
            batches, following = self._batches(own, rank)
            for batch in batches:
                own.taken += 1
                if own.step == own.share.steps and self._reads_on:
                    self._begun = following, batches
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
                if process != os.getpid():
                    raise PrepError("A pass can't go on in a forked process. Iterate the loader again there.")
        except Exception:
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

    def _batches(self, own: Pass, rank: int) -> tuple[Iterator[Batch], object]:
        """This pass's batches, and the description of the pass into which they would run on."""
        settings, stage = (os.getpid(), rank, self._order, self._pipeline.spatial), self._stage()
        (expected, batches), self._begun = self._begun or (None, None), None
        if batches is None or expected != (settings, own.share.epoch, own.stages):
            batches = self._producer.batches(_passes(own.share, own.step, stage if self._reads_on else None, rank))
        return batches, (settings, own.share.epoch + 1, (stage,))

    def state_dict(self) -> JsonObject:
        """The place of the next batch: a few plain values. Any rank's state serves them all."""
        state: JsonObject = json.loads(msgspec.json.encode(self._state()))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from that place, with its seed. Ranks and batch size may have changed."""
        try:
            saved = msgspec.convert(state, _State)
        except msgspec.ValidationError as error:
            raise PrepError(f"This is not the state of a prep loader: {error}.") from None
        own = self._state()
        if saved.data != own.data:
            raise _other_data(self.dataset, saved)
        if saved.rows != own.rows:
            raise PrepError("This state is of another choice of rows or other weights than the loader's.")
        for name in ("sampling", "shuffle"):
            if getattr(saved, name) != getattr(own, name):
                raise PrepError(f"This state has {name}={getattr(saved, name)}, but the loader {getattr(own, name)}.")
        self._order = replace(self._order, seed=saved.seed, window=saved.window, in_turn=saved.in_turn)
        self._position.move_to(Place(saved.epoch, saved.stages, saved.ahead))

    def close(self) -> None:
        """End the workers now. They also end with the loader, and a later pass starts new ones."""
        self._begun = None
        self._producer.close()
        if self._position.current:
            self._position.current.left = True

    def __getstate__(self) -> dict[str, Any]:
        return cast(dict[str, Any], super().__getstate__()) | {"_begun": None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _state(self) -> _State:
        order, place, choice, sampling = self._order, self._position.place, self.dataset.choice, repr(self._sampler)
        if isinstance(choice, Mixed) and len(choice.members) == 1 and choice.samples:  # It only has another length.
            choice, sampling = choice.members[0], f"{sampling} x {order.total}"
        rows = "" if choice.identity == Fixed(range(self.dataset.manifest.rows)).identity else choice.identity
        settings = self.dataset.manifest.id, sampling, order.shuffle, order.window, order.seed
        return _State(*settings, place.epoch, place.stages, place.ahead, rows, order.in_turn)

    def _rank(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks that share the data set."""
        if self._shard and not self._given_rank:
            raise PrepError("shard=True needs rank and world_size here, since only Loader asks torch.distributed.")
        return self._given_rank or (0, 1)


def _passes(share: RankPlan, step: int, later: Stage | None, rank: int) -> Iterator[tuple[RankPlan, int]]:
    """A plan and its first step. With `later`, every following epoch in that stage comes after it."""
    yield share, step
    if later and step < share.steps and share.order.steps(later, rank):
        for epoch in count(share.epoch + 1):
            yield share.order.share(epoch, [later], rank), 0


def _step_reads(data: Dataset, sampler: Sampler, fields: Sequence[Field]) -> StepReads | None:
    """None where whole row groups do as well, since one window holds them all, or where pages have no checksums."""
    manifest = data.manifest
    reads = sampler.step_reads(manifest, fields) if all(shard.pages_checksum for shard in manifest.shards) else None
    return reads if reads and (manifest.bytes > prefetch.WINDOW_BYTES or reads.episodes.divided) else None


def _epochs(data: Dataset, sampler: Sampler, batch_size: int, shuffle: bool, block: int) -> Epochs:
    stores, choice = data.stores, data.choice
    if not len(data):
        raise PrepError("There is nothing to load, since no row is chosen.")
    if not isinstance(sampler, Groups):
        epochs = Epochs(choice, stores.starts, stores.group_starts, sampler.counts(stores), shuffle, block)
        if not epochs.total:
            raise PrepError(f"None of the chosen rows gives a sample of {sampler}.")
        return epochs
    if batch_size != sampler.classes * sampler.each:
        raise PrepError(f"{sampler} makes batches of {sampler.classes * sampler.each}, but batch_size is {batch_size}.")
    labels = class_labels(stores, choice.support, "Groups")
    return ClassEpochs(choice, stores.starts, labels, sampler.classes, sampler.each)


def _warn_of_waste(data: Dataset, scattered: bool) -> None:
    stores, wanted = data.stores, data.choice.support
    if not stores.remote:
        return
    if scattered and not all(member.reader.fits_in_cache for member in stores.members if member.reader.cache):
        text = "Groups reads rows from all over, and this data set is larger than the cache, so each takes requests."
        warnings.warn(f"{text} Raise PREP_CACHE_GB, or copy the rows to a disk with data.save(path).", stacklevel=4)
    own, fetched = stores.manifest.bytes * len(wanted) // stores.manifest.rows, int(stores.reads(wanted)[0].sum())
    if fetched > _MOST_OVERFETCH * own:
        warnings.warn(
            f"These rows take {size_in_words(own)}, but lie so close among others that {size_in_words(fetched)} must "
            "be fetched for them. data.save(uri) writes them as a data set of their own.",
            stacklevel=4,
        )


def _other_data(data: Dataset, state: _State) -> PrepError:
    folder = data.reader.folder
    if data.stores.mixed or (version := version_with_id(folder, state.data)) is None:
        return PrepError(f"This state is of another data set ({state.data}) than {data.uri} ({data.manifest.id}).")
    old = f"open prep.Dataset({data.uri!r}, version={version})"
    if version not in kept_versions(folder):
        old += ", if you have a copy that still keeps that version"
    return PrepError(
        f"This state is of version {version} of {data.uri}, and the loader reads version {data.version}. "
        f"To go on where it stopped, {old}. To train on version {data.version}, load no state, and call "
        f"loader.set_epoch({state.epoch}), which begins that epoch anew."
    )


def _check_options(batch_size: int, options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise PrepError(f"There is no option {min(unknown)}. The options are {', '.join(Options.__annotations__)}.")
    numbers = {"batch_size": (batch_size, 1), "workers": (options.get("workers") or 0, 0)}
    for name, (value, least) in (numbers | {"seed": (options.get("seed", 0), -(2**63))}).items():
        if not isinstance(value, int | np.integer) or value < least:
            raise PrepError(f"{name} is {value!r}, but it must be a whole number, and at least {least}.")
    rank, world_size, shard = options.get("rank"), options.get("world_size"), options.get("shard")
    if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (1 if world_size is None else world_size):
        raise PrepError(f"rank is {rank} and world_size is {world_size}. Give both, with 0 <= rank < world_size.")
    if shard not in (None, True, False) or (shard is False and rank is not None):
        raise PrepError(f"shard can't be {shard!r} here. Give True, or False and no rank, for the whole data set.")
    if not hasattr(options.get("sample") or Rows(), "gather"):
        raise PrepError(
            f"sample can't be {options['sample']!r:.60}. Give a prep.Windows, Patches, RandomPoints or Groups."
        )
    if options.get("pad") and (options.get("drop_last") or isinstance(options.get("sample"), Groups)):
        raise PrepError("pad fills up short batches, and with drop_last or Groups there are none. Leave one out.")
    check_transform(options.get("transform"))
