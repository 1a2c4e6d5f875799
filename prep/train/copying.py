"""Copying many values in one call that releases the interpreter lock.

Sources are raw addresses in mapped files. The caller keeps those files mapped, and has checked the bounds.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from prep.compiled import compiled

Numbers = NDArray[np.int64]
Buffer = NDArray[np.uint8]


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    """An address as something that `numba.carray` takes."""
    return types.voidptr(types.intp), lambda context, builder, _, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@intrinsic
def _memcpy(typing: Any, dst: Any, src: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        dst, src = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, dst, src, args[2], 1)

    return types.void(*[types.intp] * 3), emit


@compiled
def pack(addresses: Numbers, sizes: Numbers, out: Buffer) -> None:
    """The values, one after another."""
    at = 0
    for i in range(len(addresses)):
        if at + sizes[i] > len(out):
            raise ValueError("The values don't fit")
        _memcpy(out.ctypes.data + at, addresses[i], sizes[i])
        at += sizes[i]


@compiled
def pack_planes(addresses: Numbers, out: Buffer) -> None:
    """RGB images from HWC to CHW. `out` has the shape (images, 3, pixels)."""
    for i in range(len(addresses)):
        to_planes(carray(pointer(addresses[i]), 3 * out.shape[2], np.uint8), out[i])


@compiled
def to_planes(pixels: Buffer, out: Buffer) -> None:
    """One flat RGB image to `out`, of shape (3, pixels)."""
    red, green, blue = out[0], out[1], out[2]
    for p in range(np.uint64(out.shape[1])):
        at = np.uint64(3) * p
        red[p], green[p], blue[p] = pixels[at], pixels[at + np.uint64(1)], pixels[at + np.uint64(2)]


@compiled
def to_image(pixels: Buffer, shift: NDArray[Any], scale: NDArray[Any], mirrored: bool, out: NDArray[Any]) -> None:
    """One contiguous HWC image to CHW, as `(pixels - shift) / scale` by channel."""
    channels, height, width = out.shape
    if pixels.shape != (height, width, channels):
        raise ValueError("An image does not have its column's shape")
    planes = pixels.reshape(channels, -1)
    if channels == 3:
        planes = np.empty_like(planes)
        to_planes(pixels.reshape(-1), planes)
    for c in range(channels):
        source, target, less, per = planes[c], out[c].reshape(-1), shift[c], np.float32(scale[c])
        for row in range(np.uint64(0), np.uint64(height * width), np.uint64(width)):
            last = np.uint64(row + width - 1)
            if mirrored:
                for x in range(np.uint64(width)):
                    target[np.uint64(row) + x] = np.divide(np.float32(source[last - x]) - less, per)
            else:
                for x in range(np.uint64(row), last + np.uint64(1)):
                    target[x] = np.divide(np.float32(source[x]) - less, per)
