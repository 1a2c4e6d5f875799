"""The one definition of normalising: `(pixels - 255 * mean) / (255 * std)` by channel, in float32."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.ops.jpeg import Pixels


@cache
def shift_and_scale(mean: tuple[float, ...], std: tuple[float, ...], channels: int = 0) -> NDArray[np.float32]:
    """What to subtract and what to divide by, as (2, channels, 1, 1). A single mean or std serves all `channels`."""
    both = [np.broadcast_to(numbers, channels or len(mean)) for numbers in (mean, std)]
    return (255 * np.array(both)).astype(np.float32)[..., None, None]


def normalise(pixels: Pixels, mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[Any]:
    """One HWC image as float32 with channels first."""
    shift, scale = shift_and_scale(mean, std)
    values = np.subtract(pixels.transpose(2, 0, 1), shift, order="C")
    values /= scale
    return values


def normalise_as_halves(pixels: Pixels, mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[Any]:
    """The same, rounded to float16. Looking each level up takes a quarter of the time of NumPy's rounding."""
    return np.stack([levels.take(pixels[..., channel]) for channel, levels in enumerate(_half_levels(mean, std))])


@cache
def _half_levels(mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[Any]:
    ramp = np.arange(256, dtype=np.uint8).repeat(len(mean)).reshape(1, 256, -1)
    return normalise(ramp, mean, std)[:, 0].astype(np.float16)


def denormalise(values: NDArray[Any], mean: tuple[float, ...], std: tuple[float, ...]) -> Pixels:
    """The contiguous HWC pixels that one normalised CHW image, or a batch of them, was made from."""
    shift, scale = shift_and_scale(mean, std)
    return np.moveaxis(np.rint(values * scale + shift).clip(0, 255), -3, -1).astype(np.uint8, order="C")


def check_normalising(name: str, numbers: tuple[float, ...], channels: int) -> None:
    """Raise unless these can be the "mean" or the "std" of images with so many channels."""
    if len(numbers) not in (1, channels):
        raise PrepError(f"{name} has {len(numbers)} numbers. Give one, or one for each of {channels} channels.")
    shown = numbers[0] if len(numbers) == 1 else numbers
    if name == "std" and not all(0 < std < math.inf for std in numbers):
        raise PrepError(f"std is {shown}, but it must be above 0.")
    if min(numbers) > 10 if name == "std" else not all(0 <= mean <= 1 for mean in numbers):
        raise PrepError(f"{name} is {shown}, but it applies to pixels scaled to [0, 1]. Divide it by 255.")
