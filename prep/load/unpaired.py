"""Batches from two data sets at once, as CycleGAN takes them."""

import os
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any, Self

from prep.errors import PrepError
from prep.format.manifest import JsonObject
from prep.load.adapters.batches import Batches
from prep.load.adapters.steps import TakesSteps
from prep.load.adapters.tf_data import to_tf
from prep.load.dataset import Dataset, opened
from prep.load.order.numbering import Epochs
from prep.load.pipeline.crops import AnyCrop, Crop
from prep.load.producer import VALID, Batch
from prep.load.samplers.groups import Groups
from prep.load.samplers.rows import Rows
from prep.load.samplers.sampler import Sampler
from prep.load.select.choices import Mixed
from prep.load.stream import Stats, Stream


class Unpaired(TakesSteps):
    """Dicts of `A` and `B`: equally many images from each side, drawn, cropped and flipped independently.

    An epoch is the longer side once. The shorter comes round again, in a new order each time. `options` are
    `Loader`'s, and passes, ranks and saved state work as they do there. With `numpy=True`, or without torch, they are
    those of `Dataset.batches`, but still shuffled and normalised by default. Other `columns`, and the key, come as
    `A_label` and so on.
    """

    def __init__(
        self,
        a: str | os.PathLike[str] | Dataset,
        b: str | os.PathLike[str] | Dataset,
        batch_size: int,
        *,
        seed: int = 0,
        numpy: bool = False,
        **options: Any,
    ) -> None:
        reader: Callable[..., Stream] = Batches
        if numpy or not find_spec("torch"):
            options = {"shuffle": True, "dtype": "float32"} | options
        else:
            from prep.load.loader import Loader as reader
        sets, sampler = [opened(a), opened(b)], options.get("sample") or Rows()
        lengths = [_length(data, sampler) for data in sets]
        sets = [
            data if own == max(lengths) else data.choosing(Mixed([data.choice], samples=max(lengths)))
            for data, own in zip(sets, lengths, strict=True)
        ]
        self.dataset = sets[lengths.index(max(lengths))]
        """The longer side."""
        self._sides = {
            name: reader(data, batch_size, seed=2 * seed + side, **{"columns": ["image"]} | options)
            for side, (name, data) in enumerate(zip("AB", sets, strict=True))
        }

    @property
    def epoch(self) -> int:
        return self._sides["A"].epoch

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        for side in self._sides.values():
            side.set_epoch(epoch, step)

    def to_tf(self) -> Any:
        """As `Batches.to_tf`. It needs `numpy=True` where torch is installed."""
        if not isinstance(first := self._sides["A"], Batches):
            raise PrepError("to_tf takes NumPy arrays. Pass numpy=True to Unpaired.")
        boxes = [f"{side}_{name}" for side in self._sides for name in first.box_columns]
        return to_tf(self, None, None, first.has_full_batches, boxes)

    @property
    def crop(self) -> Crop | None:
        return self._sides["A"].crop

    @crop.setter
    def crop(self, crop: AnyCrop | None) -> None:
        for side in self._sides.values():
            side.crop = crop

    @property
    def stats(self) -> Stats:
        a, b = (side.stats for side in self._sides.values())
        return Stats(a.batches, a.waiting + b.waiting, max(0.0, a.in_step - b.waiting))

    def __len__(self) -> int:
        return len(self._sides["A"])

    def __iter__(self) -> Iterator[Batch]:
        for batches in zip(*self._sides.values(), strict=True):
            sides = zip(self._sides, batches, strict=True)
            yield {_named(side, name): values for side, batch in sides for name, values in batch.items()}

    def state_dict(self) -> JsonObject:
        """Taken from the side that is asked last, so that an interrupt between the two can't part them."""
        place = {name: self._sides["B"].state_dict()[name] for name in ("epoch", "stages", "ahead")}
        return {name: side.state_dict() | place for name, side in self._sides.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.keys() != self._sides.keys():
            raise PrepError("This is not the state of a prep.Unpaired.")
        for name, side in self._sides.items():
            side.load_state_dict(state[name])

    def close(self) -> None:
        for side in self._sides.values():
            side.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _length(data: Dataset, sampler: Sampler) -> int:
    """Of an epoch, in samples."""
    if isinstance(sampler, Groups):
        raise PrepError("Unpaired draws its sides' rows one by one, so it takes no Groups.")
    stores = data.stores
    return Epochs(data.choice, stores.starts, stores.group_starts, sampler.counts(stores), False).total


def _named(side: str, name: str) -> str:
    return {"image": side, "image_shape": f"{side}_shape", VALID: VALID}.get(name, f"{side}_{name}")
