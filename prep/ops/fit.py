"""Bringing an image to the stored size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.ops.compiled import compiled
from prep.ops.jpeg import Pixels
from prep.ops.placement import Placement
from prep.ops.resize import resize


def fit(pixels: NDArray[Any], placement: Placement, filter: str, border: int) -> NDArray[Any]:
    """Contiguous HWC pixels, as the placement has them. With the filter nearest, they may be int32."""
    box, (rows, columns), (top, left), size = placement
    x, y = int(box[0]), int(box[1])
    if box == (x, y, x + columns, y + rows):
        pixels = np.ascontiguousarray(pixels[y : y + rows, x : x + columns])
    else:
        pixels = resize(pixels, columns, rows, filter, box)
    if (rows, columns) == size:
        return pixels
    canvas = np.full((*size, pixels.shape[2]), border, pixels.dtype)
    canvas[top : top + rows, left : left + columns] = pixels
    return canvas


@compiled
def packed(view: Pixels) -> Pixels:
    """A contiguous copy of a turned image, made in bands so that the reads stay in the cache."""
    rows, columns, channels = view.shape
    out = np.empty(view.shape, np.uint8)
    for band in range(0, columns, 64):
        for y in range(rows):
            for x in range(band, min(band + 64, columns)):
                out[y, x, 0] = view[y, x, 0]
                if channels == 3:
                    out[y, x, 1], out[y, x, 2] = view[y, x, 1], view[y, x, 2]
    return out
