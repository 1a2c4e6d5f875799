"""Crop, flip and normalise on the device. Each sample's draws depend on the seed, the epoch and its number alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from prep import seeded
from prep.errors import PrepError
from prep.format.columns import Column
from prep.format.images import shift_and_scale
from prep.train.device import Device
from prep.train.gather import Picked

_FEW = 32
"""Up to so many crops are quicker as slices than as one indexed read."""


@dataclass(frozen=True)
class Augment:
    """For one column of images, which arrive as (samples, ..., channels, height, width)."""

    column: Column
    flip: bool
    crop: tuple[int, int] | None
    dtype: torch.dtype

    @classmethod
    def checked(cls, column: Column, flip: bool, crop: int | Mapping[str, int] | None, dtype: torch.dtype) -> "Augment":
        if dtype == torch.uint8 and not column.holds_pixels:
            raise PrepError(f"The images are stored as normalised {column.dtype}, so they can't be given as uint8.")
        if crop is None:
            return cls(column, flip, None, dtype)
        sides = crop if isinstance(crop, Mapping) else {"width": crop, "height": crop}
        if set(sides) != {"width", "height"} or not all(isinstance(side, int | np.integer) for side in sides.values()):
            raise PrepError(f"crop can't be {crop!r}. Give one side, as in 224, or dict(width=96, height=112).")
        height, width = column.image_size
        if not (0 < sides["height"] <= height and 0 < sides["width"] <= width):
            raise PrepError(f"A crop of {sides['width']}x{sides['height']} does not fit in images of {width}x{height}.")
        return cls(column, flip, (sides["height"], sides["width"]), dtype)

    def __call__(self, images: torch.Tensor, picked: Picked, device: Device) -> torch.Tensor:
        """May write to `images`."""
        if self.crop:
            images = self._cropped(images, *self.crop, picked, device)
        if self.flip:
            mirrored = device.send(np.flatnonzero(seeded.uniform(picked.samples, *picked.seed, "flip") < 0.5))
            images.index_copy_(0, mirrored, images.index_select(0, mirrored).flip(-1))
        if self.column.holds_pixels and self.dtype != torch.uint8:
            shift, scale = shift_and_scale(self.column.mean, self.column.std)
            images = device.empty(images.shape, torch.float32).copy_(images)
            if shift.any():
                images.sub_(device.send(shift))
            images.div_(device.send(scale))
        return images.to(self.dtype)

    def _cropped(self, images: torch.Tensor, height: int, width: int, picked: Picked, device: Device) -> torch.Tensor:
        tops, lefts = (
            (seeded.uniform(picked.samples, *picked.seed, name) * (room + 1)).astype(np.int64)
            for name, room in (("top", images.shape[-2] - height), ("left", images.shape[-1] - width))
        )
        if len(images) <= _FEW:
            corners = zip(images, tops.tolist(), lefts.tolist(), strict=True)
            return torch.stack([image[..., top : top + height, left : left + width] for image, top, left in corners])
        every_crop = images.unfold(-2, height, 1).unfold(-2, width, 1).movedim((-4, -3), (1, 2))
        return every_crop[device.send(np.arange(len(images))), device.send(tops), device.send(lefts)].contiguous()
