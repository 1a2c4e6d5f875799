"""Batches of tensors on the training device."""

import os
from typing import Unpack, cast

from prep.errors import PrepError

try:
    import torch
except ModuleNotFoundError:
    raise PrepError("prep.Loader needs torch. Install it, or use prep.Dataset(...).batches(...).") from None

from prep.load.adapters.device import Device
from prep.load.adapters.steps import TakesSteps
from prep.load.dataset import Dataset
from prep.load.pipeline.crops import AnyCrop
from prep.load.stream import Options, Stream


class Loader(Stream, TakesSteps):
    """Dicts of tensors on `device`: `image` as normalised NCHW, `label`, and any other numeric column.

    Each pass is the next epoch, but a look at one batch moves nothing. Over all ranks each sample comes once an
    epoch, and every rank takes the same number of steps. A batch is the caller's to keep. Use a loader from one
    thread at a time.

    Args:
        data: A data set, or its path or URI.
        batch_size: For each rank.
        shuffle: Off, samples come in stored order.
        seed: With the epoch, it fixes the order and every random draw. Give all ranks the same.
        device: A GPU is sent uint8 images, and normalises them itself.
        flip: Mirror each image with a chance of one half.
        crop: A `RandomResizedCrop`, `RandomCrop` or `CenterCrop`. One side, or `dict(width=..., height=...)`, is a
            `RandomCrop`. Masks and boxes follow their image. Without a crop, images of varied sizes are padded.
        dtype: Of the images, float32 by default. With `torch.uint8` they are not normalised.
        drop_last: Give only full batches.
        pad: Fill up every rank's last batch, and add `valid`, which is false for the filling.
        transform: From a sample's dict to a dict, after crop and flip and before normalising. It runs in the
            workers, and its images are uint8 CHW tensors. The global random generators are seeded for each sample.
        mean: With or without `std`, in place of the stored one.
        resident: Decode everything now, and keep it on the device.
        sample: `Windows` or `Patches`, where one row offers many samples, or `Groups` of rows by class.
        columns: Names to give in place of the default, for which `...` stands. Text comes as lists. "geometry" is
            each sample's 3x3 map from (x, y, 1) in its source to the batch's pixels.
        key: Give each sample's key too.
        rank: With `world_size`. By default both come from `torch.distributed`.
        shard: True gives this rank its share, and False the whole data set. Without `shuffle`, several ranks of
            `torch.distributed` must say which.
        workers: Processes that decode JPEG and transform. By default one for each of this rank's CPUs, up to 8.
    """

    def __init__(  # type: ignore[misc]
        self,
        data: str | os.PathLike[str] | Dataset,
        batch_size: int,
        shuffle: bool = True,
        seed: int = 0,
        device: str | int | torch.device = "cpu",
        flip: bool = False,
        crop: AnyCrop | None = None,
        dtype: torch.dtype | None = None,
        drop_last: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if dtype is not None and not (
            isinstance(dtype, torch.dtype) and (dtype.is_floating_point or dtype == torch.uint8)
        ):
            raise PrepError(f"dtype can't be {dtype!r}. Choose torch.uint8, or a float type such as torch.float32.")
        self._device = Device(device, dtype or torch.float32)
        every = cast(Options, {**options, "seed": seed, "flip": flip, "crop": crop, "drop_last": drop_last})
        super().__init__(
            data, batch_size, self._device, None if dtype is None else dtype.is_floating_point, shuffle, every
        )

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
