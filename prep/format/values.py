"""From a stored value back to what it stands for, in each encoding."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from prep.format.arrays import decode_array, decode_jpegs
from prep.format.images import decode_jpeg
from prep.storage.folder import Bytes


def decoder_of(encoding: str, dtype: str, shape: tuple[int, ...]) -> Callable[[Bytes], Any]:
    number = struct.Struct("<q" if dtype == "int64" else "<d").unpack
    decoders: dict[str, Callable[[Bytes], Any]] = {
        "number": lambda value: number(value)[0],
        "text": lambda value: str(value, "utf-8"),
        "bytes": bytes,
        "raw": lambda value: np.ndarray(shape, dtype, value).copy(),
        "jpeg": lambda value: decode_jpeg(value, shape[2]),
        "array": lambda value: decode_array(value, dtype, shape),
        "jpegs": lambda value: decode_jpegs(value, shape),
    }
    return decoders[encoding]
