"""Resizing with the same pixels as Pillow's `Image.resize`, several times faster.

Pillow filters along rows and along columns, in fixed point, rounding to bytes in between. So does this, but
for the rows it turns each strip of 16 on its side first, so that both passes add up whole vectors. Images too
small for a vector, and the rarer filters, go to Pillow itself.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray
from PIL import Image

from prep.ops.compiled import compiled
from prep.ops.geometry import RADIUS
from prep.ops.jpeg import Pixels
from prep.ops.placement import Box, Size
from prep.ops.simd import LOW_BITS, PRECISION, TILE, blend, transpose_tile

Taps = NDArray[np.int32]
"""A row for each output pixel: its first input pixel, how many it reads, and their weights as `blend` takes them."""
Pass = tuple[Callable[[Pixels, Taps, Pixels], None], Taps, tuple[int, ...]]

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
    if filter not in RADIUS or min(rows, height, columns * channels, width * channels) < TILE:
        return None
    columns_first = _columns_first(rows, columns, height, width)
    passes: list[Pass] = []
    if (columns, left, right) != (width, 0, width):
        shape = (height if columns_first else rows, width, channels)
        passes.append((_along_rows, _taps(columns, left, right, width, filter), shape))
    if (rows, top, bottom) != (height, 0, height):
        shape = (height, columns if columns_first else width, channels)
        passes.append((_along_columns, _taps(rows, top, bottom, height, filter), shape))
    return passes[::-1] if columns_first else passes


@register_jitable
def _columns_first(rows: int, columns: int, height: int, width: int) -> bool:
    """Rounding makes the order of the passes matter. This is Pillow's rule for it."""
    return rows - height > max(0, 2 * (columns - width))


@compiled
def resize_window(
    source: Pixels, box: tuple[int, int, int, int], size: Size, corner: tuple[int, int], radius: int, out: Pixels
) -> None:
    """Crop `box` (top, left, height, width) and resize it to `size`, but make only the window `out`, from `corner`.

    `source` need hold only the pixels that the window depends on, so the box may reach outside it.
    """
    height, width, channels = out.shape
    down = _weigh(box[2], 0.0, box[2] / size[0], corner[0], height, radius)
    across = _weigh(box[3], 0.0, box[3] / size[1], corner[1], width, radius)
    top, left = box[0] + down[0, 0], box[1] + across[0, 0]
    for taps in (down, across):
        taps[:, 0] -= np.int32(taps[0, 0])
    rows, columns = down[-1, 0] + down[-1, 1], across[-1, 0] + across[-1, 1]
    if min(top, left) < 0 or top + rows > source.shape[0] or left + columns > source.shape[1]:
        raise ValueError("A crop reaches outside its image")
    part, small = source[top : top + rows, left : left + columns], min(rows, height, channels * min(columns, width))
    first = _columns_first(box[2], box[3], size[0], size[1])
    between = np.empty((height, columns, channels) if first else (rows, width, channels), np.uint8)[:, 0:]
    for vertical, src, dst in ((first, part, between), (not first, between, out)):
        if small < TILE:
            _one_by_one(src, down if vertical else across, vertical, dst)
        elif vertical:
            _along_columns(src, down, dst)
        else:
            _along_rows(src, across, dst)


@compiled
def _one_by_one(src: Pixels, taps: Taps, vertical: bool, dst: Pixels) -> None:
    """Either pass, for an image that is too small for a vector."""
    halves = taps.view(np.int16)
    for y, x, c in np.ndindex(dst.shape):
        i, total = y if vertical else x, 1 << (PRECISION - 1)
        for k in range(taps[i, 1]):
            weight = halves[i, _low_half(k)] + (np.int64(halves[i, _low_half(k) + 2]) << LOW_BITS)
            total += weight * np.int64(src[taps[i, 0] + k, x, c] if vertical else src[y, taps[i, 0] + k, c])
        dst[y, x, c] = min(255, max(0, total >> PRECISION))


@register_jitable
def _low_half(tap: int) -> int:
    """Where the low bits of a weight are in a row of `Taps` that is seen as int16. The rest are two places on."""
    return 4 + 2 * tap - (tap & 1)


def _taps(size: int, start: float, stop: float, out_size: int, filter: str) -> Taps:
    low, high = np.float32(start), np.float32(stop)  # Pillow holds the box in single precision.
    return _weigh(size, float(low), float(high - low) / out_size, 0, out_size, RADIUS[filter])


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
def _weigh(size: int, start: float, step: float, skipped: int, out_size: int, radius: int) -> Taps:
    stretch = max(step, 1.0)
    reach = radius * stretch
    weights = np.empty(2 * math.ceil(reach) + 1)
    taps = np.zeros((out_size, 3 + len(weights)), np.int32)
    halves = taps.view(np.int16)
    for i in range(out_size):
        centre = start + (skipped + i + 0.5) * step
        first = max(int(centre - reach + 0.5), 0)
        count = min(int(centre + reach + 0.5), size) - first
        total = 0.0
        for k in range(count):
            weights[k] = _response((k + first - centre + 0.5) * (1.0 / stretch), radius)
            total += weights[k]
        taps[i, 0], taps[i, 1] = first, count
        for k in range(count):
            weight = weights[k] / total if total else weights[k]
            fixed = int(weight * (1 << PRECISION) + (-0.5 if weight < 0 else 0.5))
            halves[i, _low_half(k)], halves[i, _low_half(k) + 2] = fixed & (1 << LOW_BITS) - 1, fixed >> LOW_BITS
    return taps


@compiled
def _along_rows(src: Pixels, taps: Taps, dst: Pixels) -> None:
    """Here and below, each row of an image must be contiguous, but its rows need not be neighbours."""
    rows, _, channels = src.shape
    src_row, dst_row, pixel = src[0].size, dst[0].size, channels * TILE
    src_stride, dst_stride = src.strides[0], dst.strides[0]
    scratch = np.empty((src_row + dst_row, TILE), np.uint8)
    turned = scratch.ctypes.data
    filtered = turned + src_row * TILE
    for strip in range(0, rows, TILE):
        y = min(strip, rows - TILE)  # The last strip overlaps the one before, as does the last tile of a row.
        for tile in range(0, src_row, TILE):
            x = min(tile, src_row - TILE)
            transpose_tile(turned + x * TILE, TILE, src.ctypes.data + y * src_stride + x, src_stride)
        for x in range(len(taps)):
            into, first = filtered + x * pixel, turned + taps[x, 0] * pixel
            weights = taps.ctypes.data + x * taps.strides[0] + 8
            if channels == 3:
                blend(_WIDE, into, first, pixel, weights, taps[x, 1])
            else:
                blend(TILE, into, first, pixel, weights, taps[x, 1])
        for tile in range(0, dst_row, TILE):
            x = min(tile, dst_row - TILE)
            transpose_tile(dst.ctypes.data + y * dst_stride + x, dst_stride, filtered + x * TILE, TILE)
    scratch[0, 0] = 0  # Numba frees an array after its last use, and an address is not a use.


@compiled
def _along_columns(src: Pixels, taps: Taps, dst: Pixels) -> None:
    row, stride = src[0].size, src.strides[0]
    wide = row - row % _WIDE
    for y in range(len(taps)):
        into, first = dst.ctypes.data + y * dst.strides[0], src.ctypes.data + taps[y, 0] * stride
        weights = taps.ctypes.data + y * taps.strides[0] + 8
        for x in range(0, wide, _WIDE):
            blend(_WIDE, into + x, first + x, stride, weights, taps[y, 1])
        for tile in range(wide, row, TILE):
            x = min(tile, row - TILE)
            blend(TILE, into + x, first + x, stride, weights, taps[y, 1])
