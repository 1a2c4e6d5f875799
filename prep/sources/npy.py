"""A .npy file's array. NumPy's own reader uses Python's parser, which in 3.11 can fail when two threads are in it."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.storage.folder import Bytes

_HEADER = re.compile(rb"'descr': *'([<>|=]?[biufc]\d+)', *'fortran_order': *(True|False), *'shape': *\(([\d, L]*)\)")


def read_npy(data: Bytes) -> NDArray[Any] | None:
    """A read-only view where possible. None if it holds something other than numbers. Raises `Reject`."""
    if data[:6] != b"\x93NUMPY" or len(data) < 12:
        raise Reject("damaged" if len(data) else "empty", "it is not a .npy file")
    start = 10 if data[6] == 1 else 12
    end = start + int.from_bytes(data[8:start], "little")
    if not (header := _HEADER.search(data[start:end])):
        return None
    shape, order = list(map(int, re.findall(rb"\d{1,20}", header[3]))), header[2]
    try:
        array = np.frombuffer(data, header[1].decode(), math.prod(shape), end)
        array = array.reshape(shape, order="F" if order == b"True" else "C")
    except (TypeError, ValueError, OverflowError) as error:
        raise Reject("damaged", str(error)) from None
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))
