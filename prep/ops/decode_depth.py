"""An image file of depth to its own numbers."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.ops.decode import LARGE_PIXELS
from prep.ops.pillow_files import open_image, rejecting_bad_data
from prep.storage.folder import Bytes


def is_depth_file(data: Bytes) -> bool:
    """Whether it has one channel, so that it is no picture of depth in false colours. Raises `Reject`."""
    with closing(open_image(data)) as image:
        return len(image.getbands()) == 1 and image.mode != "P"


def decode_depth(data: Bytes) -> NDArray[Any]:
    """Height and width, and then any channels, in the file's type. Raises `Reject`."""
    with closing(open_image(data)) as image:
        if image.width * image.height > LARGE_PIXELS:
            raise Reject("too large", f"{image.width}x{image.height}")
        with rejecting_bad_data():
            values = np.asarray(image)
    return values.astype(values.dtype.newbyteorder("="), copy=False)
