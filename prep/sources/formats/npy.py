"""A .npy file's array. NumPy reads the header. The numbers are used where they lie, so a header can't claim memory."""

import io
import math
import warnings
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from prep.errors import Reject
from prep.storage.folder import Bytes

warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header parsing", UserWarning)


def read_npy(data: Bytes) -> NDArray[Any] | None:
    """A read-only view where possible. None if it holds something other than numbers or text. Raises `Reject`."""
    if not len(data):
        raise Reject("empty")
    head = io.BytesIO(data[: 1 << 20])
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(head)
        if dtype.kind not in "biufcUS" or not dtype.itemsize:
            return None
        array = np.frombuffer(data, dtype, abs(math.prod(shape)), head.tell())
        array = array.reshape(shape, order="F" if fortran else "C")
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError, IndexError) as error:
        raise Reject("damaged", f"it is not a whole .npy file: {error!s:.200}") from None
    return array if dtype.isnative and array.flags.aligned else array.astype(dtype.newbyteorder("="))
