"""Copying many values in one call that releases the interpreter lock.

Sources are raw addresses in mapped files. The caller keeps those files mapped, and has checked the bounds.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from prep.ops.compiled import compiled
from prep.ops.stored_values import Buffer, Numbers
from prep.ops.vectors import BYTE, INT, Intrinsic, ints, pointer_at

_LINE = 64
"""Bytes in a line of the CPU's cache."""


@intrinsic
def pointer(typing: object, address: types.Type) -> Intrinsic:
    """An address as something that `numba.carray` takes."""
    return types.voidptr(types.intp), lambda context, builder, _, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@intrinsic
def copy_bytes(typing: object, dst: types.Type, src: types.Type, size: types.Type) -> Intrinsic:
    def emit(context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> None:
        dst, src = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, dst, src, args[2], 1)

    return types.void(*[types.intp] * 3), emit


@intrinsic
def _split_line(
    typing: object, dst: types.Type, plane_bytes: types.Type, src: types.Type, later: types.Type
) -> Intrinsic:
    """Turn `_LINE` RGB pixels into a line of each plane, and prefetch as many from `later`, which can't fault."""

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> None:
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
        copy_bytes(out.ctypes.data + at, addresses[i], sizes[i])
        at += sizes[i]


@compiled
def split_planes(planes: np.intp, pixels: int, count: int, following: int) -> None:
    """Turn `count` RGB pixels at one address into three planes at another.

    Meanwhile the `following` image is prefetched: the CPU can't know where it is, and stops at each page's end.
    """
    whole = count - count % _LINE
    for p in range(0, whole, _LINE):
        _split_line(planes + p, count, pixels + 3 * p, following + 3 * p)
    source, out = carray(pointer(pixels), (count, 3), np.uint8), carray(pointer(planes), (3, count), np.uint8)
    for p in range(whole, count):
        out[0, p], out[1, p], out[2, p] = source[p, 0], source[p, 1], source[p, 2]
