"""Values whose size varies from row to row: arrays with free sides, and sequences of JPEGs.

Both begin with their free sides as int64.
"""

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.format.images import decode_jpeg
from prep.storage.folder import Bytes

SIDE_BYTES = 8


def encode_array(array: NDArray[Any], free_sides: int = 1) -> bytes:
    return struct.pack(f"<{free_sides}q", *array.shape[:free_sides]) + array.tobytes()


def decode_array(value: Bytes, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    free = struct.unpack_from(f"<{shape.count(-1)}q", value)
    return np.ndarray((*free, *shape[len(free) :]), dtype, value, SIDE_BYTES * len(free)).copy()


def encode_jpegs(images: Sequence[bytes]) -> bytes:
    """The count, then as uint32 where in the value each image begins and where the last ends, then the images."""
    offsets = np.cumsum([SIDE_BYTES + 4 * (len(images) + 1), *map(len, images)])
    return b"".join([len(images).to_bytes(SIDE_BYTES, "little"), offsets.astype("<u4").tobytes(), *images])


def split_jpegs(value: Bytes) -> list[Bytes]:
    count = int.from_bytes(value[:SIDE_BYTES], "little")
    return [value[start:stop] for start, stop in pairwise(np.frombuffer(value, "<u4", count + 1, SIDE_BYTES).tolist())]


def decode_jpegs(value: Bytes, shape: Sequence[int]) -> NDArray[np.uint8]:
    files = split_jpegs(value)
    images = np.empty((len(files), *shape[1:]), np.uint8)
    for file, image in zip(files, images, strict=True):
        decode_jpeg(file, shape[-1], image)
    return images
