"""An image to its row: decode, fit, encode."""

from collections import Counter
from typing import Any

import numpy as np
from numba import njit

from prep.errors import PrepError
from prep.format.images import Pixels, decode_jpeg, encode_jpeg, normalise
from prep.kernels import Convert
from prep.kernels.decode import decode
from prep.kernels.images import Images
from prep.kernels.resize import resize


def converter(kernel: Images, figures: Counter[str]) -> Convert:
    (column,) = kernel.columns()
    height, width, channels = shape = kernel.shape
    at_least = max(width, height) if kernel.draft and kernel.fit != "crop" and not kernel.keeps_size else 0
    as_jpeg, as_floats, keeps_size = kernel.encoding == "jpeg", kernel.dtype != "uint8", kernel.keeps_size

    def convert(data: Any, measure: bool) -> tuple[Any, ...]:
        source = decode(data, channels, kernel.background, at_least)
        pixels = source.pixels if source.pixels.flags.c_contiguous else _packed(source.pixels)
        fits = pixels.shape == shape
        if not fits:
            if keeps_size:
                raise PrepError(
                    f"it is {pixels.shape[1]}x{pixels.shape[0]}, but the first image is {width}x{height}. "
                    "Pass --width and --height to bring them all to one size."
                )
            pixels = fit(pixels, width, height, kernel.fit, kernel.filter, kernel.border)
        if as_floats:
            return (normalise(pixels, column.mean, column.std).astype(kernel.dtype, copy=False),)
        if not as_jpeg:
            return (pixels,)
        stored = bytes(data) if fits and source.faithful else encode_jpeg(pixels, kernel.quality)
        if measure:
            figures["compared_values"] += pixels.size
            figures["squared_error"] += int(np.square(decode_jpeg(stored, channels).astype(np.int32) - pixels).sum())
        return (stored,)

    return convert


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


@njit(cache=True, nogil=True)
def _packed(view: Pixels) -> Pixels:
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
