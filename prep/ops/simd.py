"""The two vector operations that resizing is made of, as Numba intrinsics.

They are written in LLVM's portable vector types, which it lowers to whatever the CPU has. Both take raw
addresses and check nothing: the caller keeps them inside its arrays.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from prep.ops.vectors import BYTE, INT, Intrinsic, ints, pointer_at

TILE = 16
"""Side of the square of bytes that `transpose_tile` turns over."""

PRECISION = 22
"""Fractional bits of a weight. Pillow's value, which exact pixels depend on."""


@intrinsic
def transpose_tile(
    typing: object, dst: types.Type, dst_stride: types.Type, src: types.Type, src_stride: types.Type
) -> Intrinsic:
    """Copy 16 rows of 16 bytes from `src` to `dst`, with rows and columns swapped."""

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> None:
        dst, dst_stride, src, src_stride = args
        row, half = ir.VectorType(BYTE, TILE), TILE // 2
        rows = [
            builder.load(pointer_at(builder, src, src_stride, src.type(i), row), typ=row, align=1) for i in range(TILE)
        ]
        zips = [ints([start + i // 2 + TILE * (i % 2) for i in range(TILE)]) for start in (0, half)]
        for _ in range(4):  # Four perfect shuffles of 16 rows are a transpose.
            rows = [builder.shuffle_vector(rows[i], rows[i + half], mask) for i in range(half) for mask in zips]
        for i, value in enumerate(rows):
            builder.store(value, pointer_at(builder, dst, dst_stride, dst.type(i), row), align=1)

    return types.void(*[types.intp] * 4), emit


@intrinsic(prefer_literal=True)
def blend(
    typing: object,
    lanes: types.Type,
    dst: types.Type,
    src: types.Type,
    stride: types.Type,
    weights: types.Type,
    taps: types.Type,
) -> Intrinsic | None:
    """Write to `dst` the weighted sum of `taps` rows of `lanes` bytes, rounded and clipped to a byte.

    The rows start at `src`, `stride` bytes apart. `weights` is the address of int32 fixed-point weights.
    `lanes` must be a constant multiple of 16.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    # LLVM lowers a vector of 48 lanes to scalar code, so wide rows are several vectors side by side.
    parts = range(lanes.literal_value // TILE)

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> None:
        _, dst, src, stride, weights, taps = args
        narrow, wide = ir.VectorType(BYTE, TILE), ir.VectorType(INT, TILE)
        zeros, top = ints([0] * TILE), ints([255] * TILE)
        totals = [cgutils.alloca_once_value(builder, ints([1 << (PRECISION - 1)] * TILE)) for _ in parts]
        with cgutils.for_range(builder, taps) as loop:
            weight = builder.load(pointer_at(builder, weights, weights.type(4), loop.index, INT), typ=INT)
            spread = builder.shuffle_vector(builder.insert_element(zeros, weight, INT(0)), zeros, zeros)
            row = builder.add(src, builder.mul(stride, loop.index))
            for part, total in zip(parts, totals, strict=True):
                address = pointer_at(builder, row, row.type(TILE), row.type(part), narrow)
                pixels = builder.zext(builder.load(address, typ=narrow, align=1), wide)
                builder.store(builder.add(builder.load(total), builder.mul(pixels, spread)), total)
        for part, total in zip(parts, totals, strict=True):
            value = builder.ashr(builder.load(total), ints([PRECISION] * TILE))
            value = builder.select(builder.icmp_signed("<", value, zeros), zeros, value)
            value = builder.select(builder.icmp_signed(">", value, top), top, value)
            address = pointer_at(builder, dst, dst.type(TILE), dst.type(part), narrow)
            builder.store(builder.trunc(value, narrow), address, align=1)

    return types.void(lanes, *[types.intp] * 5), emit
