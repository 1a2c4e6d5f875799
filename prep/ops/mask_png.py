"""Masks as ordinary grey PNG files, of 8 bits or of 16.

They have one chunk of data and no filtering, so that reading one is a single call to zlib, which can stop early.
"""

import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.ops.placement import Size
from prep.storage.folder import Bytes

Ids = NDArray[Any]
"""Height and width, as uint8 or uint16."""

SIZE_AT, DEPTH_AT = 16, 24
"""Where in the file the width and the height are, as big-endian uint32, and where the number of bits is."""
_DATA_AT = 41
_START = b"\x89PNG\r\n\x1a\n"


def encode_mask(ids: Ids) -> bytes:
    (height, width), depth = ids.shape, 8 if ids.max() < 256 else 16
    lines = np.zeros((height, 1 + width * depth // 8), np.uint8)
    lines[:, 1:] = ids.astype(f">u{depth // 8}", order="C", copy=False).view(np.uint8)
    chunks = b"IHDR" + struct.pack(">IIB4x", width, height, depth), b"IDAT" + zlib.compress(lines.data), b"IEND"
    return _START + b"".join(struct.pack(f">I{len(own)}sI", len(own) - 4, own, zlib.crc32(own)) for own in chunks)


def mask_size(data: Bytes) -> Size:
    width, height = struct.unpack_from(">II", data, SIZE_AT)
    return height, width


def decode_mask(data: Bytes, rows: int | None = None) -> Ids:
    """The first `rows`, or all. Raises `ValueError` for a file that `encode_mask` did not write."""
    try:
        (height, width), depth = mask_size(data), data[DEPTH_AT]
        height, line = min(height, rows or height), 1 + width * depth // 8
        lines = np.frombuffer(zlib.decompressobj().decompress(data[_DATA_AT:], max(1, height * line)), np.uint8)
    except (zlib.error, struct.error, IndexError, OverflowError) as error:
        raise ValueError(str(error)) from None
    if depth not in (8, 16) or len(lines) != height * line or lines[::line].any():
        raise ValueError("it is not a mask that prep wrote")
    ids = lines.reshape(height, line)[:, 1:]
    return ids if depth == 8 else ids.view(">u2").astype(np.uint16)
