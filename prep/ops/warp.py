"""Cutting out, resizing and padding images by their geometry, with Pillow's pixels. Mirroring comes later."""

from collections.abc import Callable

import numpy as np
from numba import carray
from numpy.typing import NDArray

from prep.ops.compiled import compiled
from prep.ops.gather import copy_bytes, pointer
from prep.ops.geometry import RADIUS, Geometry
from prep.ops.jpeg import Pixels
from prep.ops.resize import resize_window
from prep.ops.stored_values import Buffer, Numbers, StoredValues
from prep.ops.tiles import decode_regions

Images = NDArray[np.uint8]
"""Images, height, width and channels."""


def warp_pixels(addresses: Numbers, sizes: Numbers, geometry: Geometry, out: Images) -> None:
    """From HWC pixels of these sizes. An image whose address is 0 is left as it is."""
    _warper(geometry, out)(0, addresses, np.hstack([np.zeros_like(sizes), sizes]))


def warp_jpegs(files: StoredValues, sizes: Numbers, geometry: Geometry, out: Images) -> None:
    """Each is resized while its pixels are still in the CPU's cache. Raises `ValueError` for a damaged file."""
    regions, warp, address = geometry.regions(), _warper(geometry, out), np.empty(1, np.int64)
    for i, pixels in enumerate(decode_regions(files, sizes, out.shape[3], regions)):
        if not i:  # All lie in one buffer.
            address[0] = pixels.ctypes.data
        warp(i, address, regions)


def _warper(geometry: Geometry, out: Images) -> Callable[[int, Numbers, Numbers], None]:
    """It takes the number of the first image, the addresses from there on, and which region of each image they hold."""
    fill = np.broadcast_to(geometry.border.fill, out.shape[3]).astype(np.uint8)
    if geometry.filter not in RADIUS:
        down, across = geometry.sources(mirrored=False)
        return lambda first, addresses, regions: _pick(first, addresses, regions, down, across, fill, out)
    table = np.hstack([geometry.starts, geometry.extents, geometry.resized, geometry.corners])
    radius = RADIUS[geometry.filter]
    return lambda first, addresses, regions: _resample(first, addresses, regions, table, radius, fill, out)


@compiled
def _fill(image: Pixels, fill: Buffer) -> None:
    for x in range(image.shape[1]):
        for c in range(image.shape[2]):
            image[0, x, c] = fill[c]
    for y in range(1, len(image)):
        copy_bytes(image[y].ctypes.data, image.ctypes.data, image[0].size)


@compiled
def _resample(
    first: int, addresses: Numbers, regions: Numbers, table: Numbers, radius: int, fill: Buffer, out: Images
) -> None:
    _, height, width, channels = out.shape
    for i in range(first, first + len(addresses)):
        if not addresses[i - first]:
            continue
        top, left, bottom, right = regions[i]
        source = carray(pointer(addresses[i - first]), (bottom - top, right - left, channels), np.uint8)
        box_top, box_left, rows, columns, down, across, y, x = table[i]
        tall, wide = min(down, y + height) - max(0, y), min(across, x + width) - max(0, x)
        if (tall, wide) != (height, width):
            _fill(out[i], fill)
        window = out[i, max(0, -y) : max(0, -y) + tall, max(0, -x) : max(0, -x) + wide]
        box = (box_top - top, box_left - left, rows, columns)
        resize_window(source, box, (down, across), (max(0, y), max(0, x)), radius, window)


@compiled
def _pick(
    first: int, addresses: Numbers, regions: Numbers, down: Numbers, across: Numbers, fill: Buffer, out: Images
) -> None:
    """`down` and `across` are as `Geometry.sources` gives them. Neighbouring columns are copied together."""
    _, height, width, channels = out.shape
    runs = np.empty(width + 1, np.int64)
    for i in range(first, first + len(addresses)):
        if not addresses[i - first]:
            continue
        top, left, bottom, right = regions[i]
        rows, columns, count = down[i], across[i], 0
        for x in range(width):
            if columns[x] >= 0 and not left <= columns[x] < right:
                raise ValueError("A crop reaches outside its image")
            if not x or (columns[x] != columns[x - 1] + 1 if columns[x - 1] >= 0 else columns[x] >= 0):
                runs[count], count = x, count + 1
        runs[count] = width
        if rows.min() < 0 or columns.min() < 0:
            _fill(out[i], fill)
        for y in range(height):
            if rows[y] < 0:
                continue
            if not top <= rows[y] < bottom:
                raise ValueError("A crop reaches outside its image")
            line = addresses[i - first] + ((rows[y] - top) * (right - left) - left) * channels
            into = np.intp(out[i, y].ctypes.data)
            for run in range(count):
                x, length = runs[run], runs[run + 1] - runs[run]
                if columns[x] >= 0:
                    copy_bytes(into + x * channels, line + columns[x] * channels, length * channels)


@compiled
def pick_ids(ids: NDArray[np.integer], rows: Numbers, columns: Numbers, fill: int, out: NDArray[np.integer]) -> None:
    """One mask, by one sample's `Geometry.sources`."""
    if rows.max() >= ids.shape[0] or columns.max() >= ids.shape[1]:
        raise ValueError("A crop reaches outside its mask")
    for y in range(len(rows)):
        if y and rows[y] == rows[y - 1]:
            copy_bytes(out[y].ctypes.data, out[y - 1].ctypes.data, out[y].nbytes)
        elif rows[y] < 0:
            out[y] = fill
        else:
            line, into = ids[rows[y]], out[y]
            for x in range(np.uint64(len(columns))):
                into[x] = line[np.uint64(columns[x])] if columns[x] >= 0 else fill
