"""How pixels are stored: JPEG both ways, and the one definition of normalising."""

from functools import cache
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from prep.storage.folder import Bytes

Pixels = NDArray[np.uint8]
"""Height, width, and one channel or three."""

_COLOURS = {1: "GRAY", 3: "RGB"}


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    channels = pixels.shape[2]
    data: bytes = simplejpeg.encode_jpeg(pixels, quality, _COLOURS[channels], "420" if channels == 3 else "Gray", False)
    return data


def decode_jpeg(data: Bytes, channels: int, into: Pixels | None = None) -> Pixels:
    """The same pixels as Pillow gives. Raises `ValueError` for any flaw, even one that could be read past."""
    pixels: Pixels = simplejpeg.decode_jpeg(data, _COLOURS[channels], buffer=into)
    return pixels


@cache
def shift_and_scale(mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[np.float32]:
    """Two arrays of shape (channels, 1, 1), such that `(pixels - shift) / scale` is normalised. Read only."""
    return (255 * np.array([mean, std])).astype(np.float32)[..., None, None]


def normalise(pixels: Pixels, mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[Any]:
    """One HWC image, or a batch of them, as float32 with channels first."""
    shift, scale = shift_and_scale(mean, std)
    values = np.subtract(pixels.swapaxes(-1, -3).swapaxes(-1, -2), shift, order="C")
    values /= scale
    return values


def decoding_buffer(size: int) -> NDArray[np.uint8]:
    """Misaligned on purpose. libjpeg-turbo writes aligned rows past the CPU's cache, which costs 7% more."""
    return np.empty(size + 8, np.uint8)[8:]
