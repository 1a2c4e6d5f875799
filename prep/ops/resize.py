"""Resizing with the same pixels as Pillow's `Image.resize`, several times faster.

Pillow filters along rows and along columns, in fixed point, rounding to bytes in between. So does this, but
for the rows it turns each strip of 16 on its side first, so that both passes add up whole vectors. Images too
small for a vector, and the rarer filters, go to Pillow itself.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from prep.ops.compiled import compiled
from prep.ops.jpeg import Pixels
from prep.ops.simd import PRECISION, TILE, blend, transpose_tile

Box = tuple[float, float, float, float]
Taps = NDArray[np.int32]
Pass = tuple[Callable[[Pixels, Taps, Pixels], None], Taps, tuple[int, ...]]

_RADIUS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
_WIDE = 3 * TILE


def resize(pixels: Pixels, width: int, height: int, filter: str, box: Box | None = None) -> Pixels:
    """`box` (left, top, right, bottom; by default all) of C-contiguous HWC `pixels`, at the given size."""
    passes = _passes(pixels.shape, width, height, filter, box)
    if passes is None:
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        resized = image.resize((width, height), Image.Resampling[filter.upper()], box)
        return np.array(resized).reshape(height, width, -1)
    for along, taps, shape in passes:
        source, pixels = pixels, np.empty(shape, np.uint8)
        along(source, taps, pixels)
    return pixels


@lru_cache(maxsize=256)
def _passes(shape: tuple[int, ...], width: int, height: int, filter: str, box: Box | None) -> list[Pass] | None:
    """None leaves it to Pillow."""
    rows, columns, channels = shape
    left, top, right, bottom = box or (0, 0, columns, rows)
    if filter not in _RADIUS or min(rows, height, columns * channels, width * channels) < TILE:
        return None
    # Rounding makes the order of the passes matter. This is Pillow's rule for it.
    columns_first = rows - height > max(0, 2 * (columns - width))
    passes: list[Pass] = []
    if (columns, left, right) != (width, 0, width):
        shape = (height if columns_first else rows, width, channels)
        passes.append((_along_rows, _taps(columns, left, right, width, filter), shape))
    if (rows, top, bottom) != (height, 0, height):
        shape = (height, columns if columns_first else width, channels)
        passes.append((_along_columns, _taps(rows, top, bottom, height, filter), shape))
    return passes[::-1] if columns_first else passes


def _taps(size: int, start: float, stop: float, out_size: int, filter: str) -> Taps:
    """A row for each output pixel: its first input pixel, how many it reads, and their weights."""
    low, high = np.float32(start), np.float32(stop)  # Pillow holds the box in single precision.
    return _weigh(size, float(low), float(high - low) / out_size, out_size, _RADIUS[filter])


@compiled
def _response(x: float, radius: int) -> float:
    x = abs(x)
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1.0 - x
    if radius == 2:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5
    if x == 0:
        return 1.0
    near, far = x * math.pi, x / 3 * math.pi
    return (math.sin(near) / near) * (math.sin(far) / far)


@compiled
def _weigh(size: int, start: float, step: float, out_size: int, radius: int) -> Taps:
    stretch = max(step, 1.0)
    reach = radius * stretch
    weights = np.empty(2 * math.ceil(reach) + 1)
    taps = np.zeros((out_size, 2 + len(weights)), np.int32)
    for i in range(out_size):
        centre = start + (i + 0.5) * step
        first = max(int(centre - reach + 0.5), 0)
        count = min(int(centre + reach + 0.5), size) - first
        total = 0.0
        for k in range(count):
            weights[k] = _response((k + first - centre + 0.5) * (1.0 / stretch), radius)
            total += weights[k]
        taps[i, 0], taps[i, 1] = first, count
        for k in range(count):
            weight = weights[k] / total if total else weights[k]
            taps[i, 2 + k] = int(weight * (1 << PRECISION) + (-0.5 if weight < 0 else 0.5))
    return taps


@compiled
def _along_rows(src: Pixels, taps: Taps, dst: Pixels) -> None:
    rows, _, channels = src.shape
    src_row, dst_row, pixel = src[0].size, dst[0].size, channels * TILE
    scratch = np.empty((src_row + dst_row, TILE), np.uint8)
    turned = scratch.ctypes.data
    filtered = turned + src_row * TILE
    for strip in range(0, rows, TILE):
        y = min(strip, rows - TILE)  # The last strip overlaps the one before, as does the last tile of a row.
        for tile in range(0, src_row, TILE):
            x = min(tile, src_row - TILE)
            transpose_tile(turned + x * TILE, TILE, src.ctypes.data + y * src_row + x, src_row)
        for x in range(len(taps)):
            into, first = filtered + x * pixel, turned + taps[x, 0] * pixel
            weights = taps.ctypes.data + x * taps.strides[0] + 8
            if channels == 3:
                blend(_WIDE, into, first, pixel, weights, taps[x, 1])
            else:
                blend(TILE, into, first, pixel, weights, taps[x, 1])
        for tile in range(0, dst_row, TILE):
            x = min(tile, dst_row - TILE)
            transpose_tile(dst.ctypes.data + y * dst_row + x, dst_row, filtered + x * TILE, TILE)
    scratch[0, 0] = 0  # Numba frees an array after its last use, and an address is not a use.


@compiled
def _along_columns(src: Pixels, taps: Taps, dst: Pixels) -> None:
    row = src[0].size
    wide = row - row % _WIDE
    for y in range(len(taps)):
        into, first = dst.ctypes.data + y * row, src.ctypes.data + taps[y, 0] * row
        weights = taps.ctypes.data + y * taps.strides[0] + 8
        for x in range(0, wide, _WIDE):
            blend(_WIDE, into + x, first + x, row, weights, taps[y, 1])
        for tile in range(wide, row, TILE):
            x = min(tile, row - TILE)
            blend(TILE, into + x, first + x, row, weights, taps[y, 1])
