"""A mask file's bytes to its ids, which are the numbers in the file and not the colours that a viewer shows."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.ops.decode import GREY_SCALING, Decoded, upright
from prep.ops.jpeg import Pixels
from prep.ops.mask_png import Ids
from prep.ops.pillow_files import open_image, orientation, rejecting_bad_data
from prep.storage.folder import Bytes

_MOST_ID = 65535


def decode_ids(data: Bytes | Pixels, image: Decoded) -> Ids:
    """The mask of that image, upright. Raises `Reject`.

    It follows its own EXIF orientation. If it then fits only the image as that is stored, it is turned with it.
    """
    if isinstance(data, np.ndarray):
        ids = _one_channel(data)
    else:
        with closing(open_image(data)) as file:
            if sorted(file.size) != sorted(image.upright_size):
                raise another_size(file.size[::-1], image)
            depth = file.tile[0].args if file.format == "PNG" and file.tile else None
            with rejecting_bad_data():
                file.load()
            ids = upright(_one_channel(np.asarray(file)), orientation(file))
        if isinstance(depth, str) and depth in GREY_SCALING:
            ids = ids // GREY_SCALING[depth]
        elif ";16" in str(depth) and ids.dtype == np.uint8:
            raise Reject("in colour", "it has 16 bits in each of several channels. Save it as grey.")
    if ids.shape != image.upright_size and image.turn > 4 and ids.shape[::-1] == image.upright_size:
        ids = upright(ids, image.turn)
    if ids.shape != image.upright_size:
        raise another_size(ids.shape, image)
    if ids.dtype not in (np.uint8, bool) and not (0 <= ids.min() <= ids.max() <= _MOST_ID and not (ids % 1).any()):
        raise Reject("out of range", f"it has {ids.min()} to {ids.max()}, not whole numbers up to {_MOST_ID:,}")
    return np.ascontiguousarray(ids != 0 if ids.dtype == bool else ids, np.uint8 if ids.itemsize == 1 else np.uint16)


def another_size(size: tuple[int, ...], image: Decoded) -> Reject:
    height, width = image.upright_size
    return Reject("of another size", f"{size[1]}x{size[0]}, where the image is {width}x{height}")


def _one_channel(values: NDArray[Any]) -> NDArray[Any]:
    """Many tools save grey as three equal channels."""
    if values.ndim == 2:
        return values
    if values.shape[2] > 2 and (values[..., :2] != values[..., 1:3]).any():
        raise Reject("in colour", "a mask must be a palette or grey image. To keep colours, name it in --images.")
    if values.shape[2] in (2, 4) and np.ptp(values[..., -1]) and not np.ptp(values[..., 0]):
        raise Reject("in colour", "only its transparency varies. Save that as a grey image.")
    return values[..., 0]
