"""Copying many values in one call that releases the interpreter lock.

Sources are raw addresses in mapped files. The caller keeps those files mapped, and has checked the bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from prep.compiled import compiled
from prep.vectors import BYTE, INT, ints, pointer_at

Numbers = NDArray[np.int64]
Buffer = NDArray[np.uint8]

_LINE = 64
"""Bytes in a line of the CPU's cache."""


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


@intrinsic
def _split_line(typing: Any, dst: Any, plane_bytes: Any, src: Any, later: Any) -> Any:
    """Turn `_LINE` RGB pixels into a line of each plane, and prefetch as many from `later`, which can't fault."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        dst, plane_bytes, src, later = args
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        wide, line = ir.VectorType(BYTE, 3 * _LINE), ir.VectorType(BYTE, _LINE)
        pixels = builder.load(builder.inttoptr(src, wide.as_pointer()), typ=wide, align=1)
        for c in range(3):
            coming = pointer_at(builder, later, later.type(_LINE), later.type(c), BYTE)
            builder.call(prefetch, [coming, *map(INT, (0, 2, 1))])  # To read, into the second level, as data.
            plane = builder.shuffle_vector(pixels, pixels, ints(list(range(c, 3 * _LINE, 3))))
            builder.store(plane, pointer_at(builder, dst, plane_bytes, dst.type(c), line), align=1)

    return types.void(*[types.intp] * 4), emit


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
        _split(addresses[i], out[i], addresses[min(i + 1, len(addresses) - 1)])


@compiled
def to_planes(pixels: Buffer, out: Buffer) -> None:
    """One flat RGB image to `out`, of shape (3, pixels)."""
    _split(np.intp(pixels.ctypes.data), out, np.intp(pixels.ctypes.data))


@compiled
def _split(image: np.intp, out: Buffer, following: np.intp) -> None:
    """Meanwhile the following image is prefetched: the CPU can't know where it is, and stops at each page's end."""
    count = out.shape[1]
    whole = count - count % _LINE
    for p in range(0, whole, _LINE):
        _split_line(np.intp(out.ctypes.data) + p, out.strides[0], image + 3 * p, following + 3 * p)
    pixels = carray(pointer(image), (count, 3), np.uint8)
    for p in range(whole, count):
        out[0, p], out[1, p], out[2, p] = pixels[p, 0], pixels[p, 1], pixels[p, 2]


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
