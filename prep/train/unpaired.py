"""Batches from two data sets at once, as CycleGAN takes them."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

from prep.errors import PrepError
from prep.train.dataset import Dataset
from prep.train.loader import Loader
from prep.train.stream import Stats


class Unpaired:
    """Dicts of `A` and `B`: equally many images from each side, drawn, cropped and flipped independently.

    An epoch is the longer side once. The shorter comes round again, in a new order each time. `options` are
    `Loader`'s, and passes, ranks and saved state work as they do there.
    """

    def __init__(
        self,
        a: str | os.PathLike[str] | Dataset,
        b: str | os.PathLike[str] | Dataset,
        batch_size: int,
        *,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self._sides = {
            name: Loader(data, batch_size, seed=2 * seed + side, columns=["image"], **options)
            for side, (name, data) in enumerate({"A": a, "B": b}.items())
        }
        longer = max(side.num_samples for side in self._sides.values())
        for side in self._sides.values():
            side.cycle_to(longer)

    @property
    def epoch(self) -> int:
        return self._sides["A"].epoch

    def set_epoch(self, epoch: int) -> None:
        for side in self._sides.values():
            side.set_epoch(epoch)

    @property
    def stats(self) -> Stats:
        a, b = (side.stats for side in self._sides.values())
        return Stats(a.batches, a.waiting + b.waiting, max(0.0, a.in_step - b.waiting))

    def __len__(self) -> int:
        return len(self._sides["A"])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for a, b in zip(*self._sides.values(), strict=True):
            yield {"A": a["image"], "B": b["image"]}

    def state_dict(self) -> dict[str, Any]:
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
