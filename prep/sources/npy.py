"""A .npy file's array. NumPy's own reader uses Python's parser, which in 3.11 can fail when two threads are in it."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.storage.folder import Bytes

_HEADER = re.compile(rb"'descr': *'([<>|=]?[biufc]\d+)', *'fortran_order': *(True|False), *'shape': *\(([\d, L]*)\)")


def read_npy(data: Bytes) -> NDArray[Any] | None:
    """None if it holds something other than numbers, such as pickled objects. Raises `ValueError` if it is damaged."""
    if data[:6] != b"\x93NUMPY" or len(data) < 12:
        raise ValueError("it is not a .npy file")
    start = 10 if data[6] == 1 else 12
    end = start + int.from_bytes(data[8:start], "little")
    if not (header := _HEADER.search(data[start:end])):
        return None
    shape = list(map(int, re.findall(rb"\d+", header[3])))
    try:
        array = np.frombuffer(data, header[1].decode(), math.prod(shape), end)
    except (TypeError, OverflowError) as error:
        raise ValueError(error) from None
    return array.reshape(shape, order="F" if header[2] == b"True" else "C").astype(array.dtype.newbyteorder("="))
