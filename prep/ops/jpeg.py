"""JPEG, both ways."""

import io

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


def encode_tiled_jpeg(pixels: Pixels, quality: int) -> bytes:
    """With a restart marker after every block, for `tiles.py`. It has the same pixels, in about 4% more bytes."""
    from PIL import Image

    file = io.BytesIO()
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.save(file, "JPEG", quality=quality, subsampling=2 if pixels.shape[2] == 3 else -1, restart_marker_blocks=1)
    return file.getvalue()


def jpeg_size(data: Bytes) -> tuple[int, int]:
    """Height and width. Raises `ValueError` for a damaged header."""
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    return height, width


def decode_jpeg(data: Bytes, channels: int, into: Pixels | None = None) -> Pixels:
    """The same pixels as Pillow gives. Raises `ValueError` for any flaw, even one that could be read past."""
    pixels: Pixels = simplejpeg.decode_jpeg(data, _COLOURS[channels], buffer=into)
    return pixels


def decoding_buffer(size: int) -> NDArray[np.uint8]:
    """Misaligned on purpose. libjpeg-turbo writes aligned rows past the CPU's cache, which costs 7% more."""
    return np.empty(size + 8, np.uint8)[8:]
