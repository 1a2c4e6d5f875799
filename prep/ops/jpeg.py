"""JPEG, both ways."""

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


def decoding_buffer(size: int) -> NDArray[np.uint8]:
    """Misaligned on purpose. libjpeg-turbo writes aligned rows past the CPU's cache, which costs 7% more."""
    return np.empty(size + 8, np.uint8)[8:]
