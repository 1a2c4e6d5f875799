"""Crop, flip, reorder and normalise a batch of images in one pass, which releases the interpreter lock."""

from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from prep.ops.compiled import compiled
from prep.ops.gather import copy_bytes, pointer, split_planes
from prep.ops.geometry import Geometry
from prep.ops.stored_values import Allocate, Numbers

Floats = NDArray[np.float32]


def render(
    addresses: Numbers,
    source: tuple[int, int, int],
    dtype: np.dtype[Any],
    interleaved: bool,
    geometry: Geometry,
    planar: bool,
    shift_and_scale: Floats | None,
    allocate: Allocate,
) -> NDArray[Any]:
    """An image for each address, of which there is one, or a row, for each sample of a plain `geometry`. 0 gives zeros.

    `source` is their channels, height and width. `interleaved` ones are uint8 HWC, and stay HWC unless `planar`.
    The others are CHW, of `dtype`. With `shift_and_scale`, the result is normalised float32.
    """
    boxes = np.column_stack([geometry.corners, geometry.mirrored]).repeat(addresses[0].size, 0)
    (channels, height, width), keep_interleaved = source, interleaved and not planar
    shape = (*geometry.size, channels) if keep_interleaved else (channels, *geometry.size)
    numbers = None if shift_and_scale is None else np.ascontiguousarray(shift_and_scale[..., 0, 0])
    bits = np.dtype(f"u{dtype.itemsize}")  # Floats that are only moved are moved as whole numbers.
    kind = bits if numbers is None else np.dtype(np.float32)
    out = allocate(addresses.size * int(np.prod(shape)) * kind.itemsize).view(kind).reshape(-1, *shape)
    if keep_interleaved and channels > 1:
        _render_pixels(addresses.ravel(), boxes, height, width, numbers, out)
    else:
        planes = out.reshape(-1, channels, *geometry.size)
        _render_planes(addresses.ravel(), boxes, height, width, interleaved, np.empty(0, bits), numbers, planes)
    return out.view(dtype if numbers is None else kind).reshape(*addresses.shape, *shape)


@compiled
def _render_planes(
    addresses: Numbers,
    boxes: Numbers,
    height: int,
    width: int,
    interleaved: bool,
    like: NDArray[Any],
    numbers: Floats | None,
    out: NDArray[Any],
) -> None:
    """`boxes` has each image's top, left and flip. `like` has the sources' type, and `out` is (images, C, H, W)."""
    count, channels, rows, columns = out.shape
    splitting = interleaved and channels == 3
    scratch = np.empty(3 * rows * width * splitting + 1, np.uint8)
    for i in range(count):
        address, top, left, mirrored, plane = addresses[i], boxes[i, 0], boxes[i, 1], boxes[i, 2], height * width
        if not address:
            out[i] = 0
            continue
        into, unchanged = np.intp(out[i].ctypes.data), numbers is None and not mirrored and columns == width
        if splitting:
            first, following = address + 3 * top * width, addresses[min(i + 1, count - 1)]
            address, top, plane = into if unchanged else np.intp(scratch.ctypes.data), 0, rows * width
            split_planes(address, first, plane, following)
            if unchanged:
                continue
        elif unchanged and rows == height:
            copy_bytes(into, address, out[i].nbytes)
            continue
        source, target = carray(pointer(address), channels * plane, like.dtype), out[i].reshape(-1)
        for c in range(channels):
            less, per = (np.float32(0), np.float32(1)) if numbers is None else (numbers[0, c], numbers[1, c])
            for y in range(rows):
                start, to = np.uint64(c * plane + (top + y) * width + left), np.uint64((c * rows + y) * columns)
                last = start + np.uint64(columns - 1)
                if mirrored:
                    for x in range(np.uint64(columns)):
                        value = source[last - x]
                        if numbers is None:
                            target[to + x] = value
                        else:
                            target[to + x] = np.divide(np.float32(value) - less, per)
                else:
                    for x in range(np.uint64(columns)):
                        value = source[start + x]
                        if numbers is None:
                            target[to + x] = value
                        else:
                            target[to + x] = np.divide(np.float32(value) - less, per)
    scratch[0] = 0  # Numba frees an array after its last use, and an address is not a use.


@compiled
def _render_pixels(
    addresses: Numbers, boxes: Numbers, height: int, width: int, numbers: Floats | None, out: NDArray[Any]
) -> None:
    """Likewise for RGB images that stay interleaved. `out` is (images, H, W, 3)."""
    count, rows, columns, _ = out.shape
    size = 3 * columns
    turned, tiled = np.empty(size, np.uint8), np.empty((2, size), np.float32)
    if numbers is not None:
        for x in range(size):
            tiled[0, x], tiled[1, x] = numbers[0, x % 3], numbers[1, x % 3]
    for i in range(count):
        if not addresses[i]:
            out[i] = 0
            continue
        into = np.intp(out[i].ctypes.data)
        if numbers is None and not boxes[i, 2] and (rows, columns) == (height, width):
            copy_bytes(into, addresses[i], rows * size)
            continue
        for y in range(rows):
            address = addresses[i] + 3 * ((boxes[i, 0] + y) * width + boxes[i, 1])
            if boxes[i, 2]:
                row, address = carray(pointer(address), size, np.uint8), np.intp(turned.ctypes.data)
                for x in range(np.uint64(0), np.uint64(size), np.uint64(3)):
                    for c in range(np.uint64(3)):
                        turned[x + c] = row[np.uint64(size - 3) - x + c]
            if numbers is None:
                copy_bytes(into + y * size, address, size)
            else:
                row, target = (
                    carray(pointer(address), size, np.uint8),
                    carray(pointer(into + 4 * y * size), size, np.float32),
                )
                for x in range(np.uint64(size)):
                    target[x] = np.divide(np.float32(row[x]) - tiled[0, x], tiled[1, x])
    turned[0] = 0
