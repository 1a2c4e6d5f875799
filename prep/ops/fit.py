"""Bringing an image to the stored size."""

import numpy as np

from prep.ops.compiled import compiled
from prep.ops.jpeg import Pixels
from prep.ops.resize import resize


def fit(pixels: Pixels, width: int, height: int, how: str, filter: str, border: int) -> Pixels:
    """Contiguous pixels at the given size. cover and pad match Pillow's `ImageOps.fit` and `ImageOps.pad`."""
    if how == "stretch":
        return resize(pixels, width, height, filter)
    rows, columns, channels = pixels.shape
    ratio, wanted = columns / rows, width / height
    if how == "cover":
        across = wanted * rows if ratio > wanted else columns
        down = columns / wanted if ratio < wanted else rows
        left, top = (columns - across) * 0.5, (rows - down) * 0.5
        return resize(pixels, width, height, filter, (left, top, left + across, top + down))
    if how == "pad":
        across = max(1, round(columns / rows * height)) if ratio < wanted else width
        down = max(1, round(rows / columns * width)) if ratio > wanted else height
        pixels = resize(pixels, across, down, filter)
    else:
        left, top = max(0, (columns - width) // 2), max(0, (rows - height) // 2)
        pixels = pixels[top : top + height, left : left + width]
    rows, columns, _ = pixels.shape
    canvas = np.full((height, width, channels), border, np.uint8)
    left, top = round((width - columns) * 0.5), round((height - rows) * 0.5)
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
