"""An image file of depth to its own numbers."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.ops.decode import LARGE_PIXELS
from prep.ops.pillow_files import open_image, rejecting_bad_data
from prep.storage.folder import Bytes


def plane_bits(data: Bytes) -> int:
    """Of a value, if the file has one for each pixel and is exact, and otherwise 0. Raises `Reject`."""
    if data[:2] == b"\xff\xd8":
        return 0
    with closing(open_image(data)) as image:
        return 0 if len(image.getbands()) > 1 else 16 if image.mode[0] in "IF" else 8


def decode_depth(data: Bytes) -> NDArray[Any]:
    """Height and width, and then any channels, in the file's type. Raises `Reject`."""
    with closing(open_image(data)) as image:
        if image.width * image.height > LARGE_PIXELS:
            raise Reject("too large", f"{image.width}x{image.height}")
        with rejecting_bad_data():
            values = np.asarray(image)
    return values.astype(values.dtype.newbyteorder("="), copy=False)
