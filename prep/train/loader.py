"""Batches of tensors on the training device."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from prep.errors import PrepError

try:
    import torch
except ModuleNotFoundError:
    raise PrepError("prep.Loader needs torch. Install it, or use prep.Dataset(...).batches(...).") from None

from prep.train.augment import Augment
from prep.train.dataset import Dataset
from prep.train.device import Device
from prep.train.gather import Picked
from prep.train.order import Share, Stage
from prep.train.sampling import Rows
from prep.train.stream import Batch, Options, Stream, split
from prep.train.window_ops import finish_windows
from prep.train.windows import Windows
from prep.words import size_in_words


class Loader(Stream):
    """Dicts of tensors on `device`: `image` as normalised NCHW, `label`, and any other numeric column.

    Each pass is the next epoch, but a look at one batch moves nothing. Over all ranks each sample comes once an
    epoch, and every rank takes the same number of steps. A batch is the caller's to keep. Use a loader from one
    thread at a time.

    Args:
        data: A data set, or its path or s3:// URI.
        batch_size: For each rank.
        shuffle: Off, samples come in stored order.
        seed: With the epoch, it fixes the order and every random draw. Give all ranks the same.
        device: Where flipping, cropping and normalising happen too.
        flip: Mirror each image with a chance of one half.
        crop: Cut a random part from each image: one side, or `dict(width=..., height=...)`.
        dtype: Of the images. With `torch.uint8` they are not normalised.
        drop_last: Give only full batches.
        resident: Decode everything now, and keep it on the device.
        sample: `Windows` or `Patches`, where one row offers many samples.
        columns: Names to give in place of the default. Text comes as lists.
        key: Give each sample's key too.
        rank: With `world_size`. By default both come from `torch.distributed`.
        shard: True gives this rank its share, and False the whole data set. Without `shuffle`, several ranks of
            `torch.distributed` must say which.
        workers: Processes that decode JPEG. By default one for each of this rank's CPUs, up to 8.
    """

    _planar = True

    def __init__(
        self,
        data: str | os.PathLike[str] | Dataset,
        batch_size: int,
        shuffle: bool = True,
        seed: int = 0,
        device: str | int | torch.device = "cpu",
        flip: bool = False,
        crop: int | Mapping[str, int] | None = None,
        dtype: torch.dtype = torch.float32,
        drop_last: bool = False,
        *,
        resident: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise PrepError(
                f"Loader has no option {min(unknown)}. It has `workers` for num_workers, and `flip` and `crop`; "
                "apply any other transform to the batch."
            )
        self._device = Device(device)
        if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype == torch.uint8):
            raise PrepError(f"dtype can't be {dtype!r}. Choose torch.uint8, or a float type such as torch.float32.")
        super().__init__(data, batch_size, shuffle, seed, drop_last, **options)
        self._augments = [Augment.checked(column, flip, crop, dtype) for column in self._columns if column.is_image]
        if (flip or crop) and not self._augments:
            raise PrepError(f"flip and crop are for images, and these batches of {self.dataset.uri} have none.")
        self._resident = self._load_all() if resident else None

    @property
    def device(self) -> torch.device:
        return self._device.torch

    def _rank(self) -> tuple[int, int]:
        """Asked at each pass, because a loader may be made before the process group is."""
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        if self._given_rank or self._shard is False or not grouped:
            return self._given_rank or (0, 1)
        world_size = torch.distributed.get_world_size()
        if world_size > 1 and not self._order.shuffle and self._shard is None:
            raise PrepError(
                f"With shuffle=False on {world_size} ranks, say what this rank should read: shard=True for its share, "
                "if every rank runs this loader, or shard=False for the whole data set, as when one rank evaluates."
            )
        return torch.distributed.get_rank(), world_size

    def _loads(self, share: Share, step: int) -> Iterator[Any]:
        self._device.settle()
        return self._started(fetch=self._resident is None).loads(share, step, self._finish)

    def _finish(self, arrays: Batch, picked: Picked, sizes: list[int]) -> tuple[list[Batch], Any]:
        with self._device.aside() as done:
            tensors = {name: self._device.send(value) for name, value in arrays.items()}
            for name, whole in (self._resident or {}).items():
                listed = isinstance(whole, list)
                tensors[name] = [whole[i] for i in picked.rows] if listed else self._device.rows(whole, picked.rows)
            for augment in self._augments:
                tensors[augment.column.name] = augment(tensors[augment.column.name], picked, self._device)
            if isinstance(self._sampling, Windows):
                finish_windows(self._sampling, self.dataset.manifest, tensors, self._device)
            return split(tensors, sizes), done

    def _receive(self, load: tuple[list[Batch], Any]) -> list[Batch]:
        batches, done = load
        self._device.hand_over(done, (value for batch in batches for value in batch.values()))
        return batches

    def _load_all(self) -> Batch:
        """Every row, decoded but not yet normalised, on the device."""
        if not isinstance(self._sampling, Rows) or self._sampling.needs(self.dataset.manifest, self._columns).padded:
            raise PrepError("resident=True is for rows of one shape. Leave it out: other data is mapped, not decoded.")
        rows, device = len(self.dataset), self._device
        device.settle()
        size = rows * sum(self._sampling.needs(self.dataset.manifest, self._columns).array_bytes)
        if size > 0.9 * device.room():
            raise PrepError(
                f"{self.dataset.uri} takes {size_in_words(size)} decoded, which won't fit in the "
                f"{size_in_words(device.room())} that {device.torch} has free. Leave out resident=True."
            )
        whole: Batch = {}
        share = replace(self._order, shuffle=False).share(0, [Stage(1, self.batch_size, False)], 0)
        with device.aside():
            for arrays, first in self._started().loads(
                share, 0, lambda arrays, picked, _: (arrays, int(picked.rows[0]))
            ):
                for name, value in arrays.items():
                    if not isinstance(value, np.ndarray):
                        whole.setdefault(name, []).extend(value)
                        continue
                    part = device.send(value)
                    if name not in whole:
                        whole[name] = device.empty((rows, *part.shape[1:]), part.dtype)
                    whole[name][first : first + len(part)] = part
        self.close()
        return whole
