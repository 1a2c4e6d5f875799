"""Copying many values in one call that releases the interpreter lock.

Sources are raw addresses in mapped files. The caller keeps those files mapped, and has checked the bounds.
"""

from typing import Any

import numpy as np
from numba import carray, njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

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


@njit(cache=True, nogil=True)
def pack(addresses: Numbers, sizes: Numbers, out: Buffer) -> None:
    """The values, one after another."""
    at = 0
    for i in range(len(addresses)):
        if at + sizes[i] > len(out):
            raise ValueError("The values don't fit")
        _memcpy(out.ctypes.data + at, addresses[i], sizes[i])
        at += sizes[i]


@njit(cache=True, nogil=True)
def pack_planes(addresses: Numbers, out: Buffer) -> None:
    """RGB images from HWC to CHW. `out` has the shape (images, 3, pixels)."""
    for i in range(len(addresses)):
        to_planes(carray(pointer(addresses[i]), 3 * out.shape[2], np.uint8), out[i])


@njit(cache=True, nogil=True)
def to_planes(pixels: Buffer, out: Buffer) -> None:
    """One flat RGB image to `out`, of shape (3, pixels)."""
    red, green, blue = out[0], out[1], out[2]
    for p in range(np.uint64(out.shape[1])):
        at = np.uint64(3) * p
        red[p], green[p], blue[p] = pixels[at], pixels[at + np.uint64(1)], pixels[at + np.uint64(2)]


@njit(cache=True, nogil=True)
def look_up(pixels: Buffer, table: NDArray[Any], mirrored: bool, out: NDArray[Any]) -> None:
    """One HWC image to CHW, each level replaced from its channel's row of `table`."""
    channels, height, width = out.shape
    if pixels.shape != (height, width, channels):
        raise ValueError("An image does not have its column's shape")
    for c in range(channels):
        for y in range(height):
            source, target, levels = pixels[y, :, c], out[c, y], table[c]
            if mirrored:
                source = source[::-1]
            for x in range(width):
                target[x] = levels[source[x]]
