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

_LANES = 8
"""Sums to a vector, which makes 256 bits. Wider ones lower the clock of many Xeons, and the codecs then lose 15%."""

PRECISION = 22
"""Fractional bits of a weight. Pillow's value, which exact pixels depend on."""

LOW_BITS = 11
"""A weight is split here, so that both of its parts fit in 16 bits."""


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

    The rows start at `src`, `stride` bytes apart. `lanes` must be a constant multiple of 8. CPUs multiply and add
    pairs of 16-bit numbers fastest, so rows are taken two at a time. For each pair, `weights` has four int16: the
    `LOW_BITS` of both fixed-point weights, and then the rest of both. An odd row is paired with a weight of 0.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    parts = range(lanes.literal_value // _LANES)

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> None:
        _, dst, src, stride, weights, taps = args
        narrow, paired, number = ir.VectorType(BYTE, _LANES), ir.VectorType(INT, 2 * _LANES), taps.type
        zeros, top, half = (ints([value] * _LANES) for value in (0, 255, 1 << (PRECISION - 1)))
        zipped = ints([i // 2 + _LANES * (i % 2) for i in range(2 * _LANES)])
        evens, odds = (ints(list(range(first, 2 * _LANES, 2))) for first in (0, 1))
        totals = [[cgutils.alloca_once_value(builder, start) for start in (half, zeros)] for _ in parts]

        def load(address: ir.Value, step: int, index: ir.Value, kind: ir.Type) -> ir.Value:
            return builder.load(pointer_at(builder, address, number(step), index, kind), typ=kind, align=1)

        def spread(both: ir.Value) -> ir.Value:
            everywhere = builder.shuffle_vector(builder.insert_element(zeros, both, INT(0)), zeros, zeros)
            return builder.sext(builder.bitcast(everywhere, ir.VectorType(ir.IntType(16), 2 * _LANES)), paired)

        with cgutils.for_range_slice(builder, number(0), taps, number(2)) as (first, _):
            second = builder.add(first, number(1))
            factors = [spread(load(weights, 4, index, INT)) for index in (first, second)]
            inside = builder.select(builder.icmp_signed("<", second, taps), second, first)
            rows = [builder.add(src, builder.mul(stride, index)) for index in (first, inside)]
            for part in parts:
                upper, lower = (load(row, _LANES, number(part), narrow) for row in rows)
                pixels = builder.zext(builder.shuffle_vector(upper, lower, zipped), paired)
                for total, factor in zip(totals[part], factors, strict=True):
                    products = builder.mul(pixels, factor)
                    sums = builder.add(*(builder.shuffle_vector(products, products, mask) for mask in (evens, odds)))
                    builder.store(builder.add(builder.load(total), sums), total)
        for part in parts:
            low, high = map(builder.load, totals[part])
            value = builder.add(low, builder.shl(high, ints([LOW_BITS] * _LANES)))
            value = builder.ashr(value, ints([PRECISION] * _LANES))
            value = builder.select(builder.icmp_signed("<", value, zeros), zeros, value)
            value = builder.select(builder.icmp_signed(">", value, top), top, value)
            address = pointer_at(builder, dst, number(_LANES), number(part), narrow)
            builder.store(builder.trunc(value, narrow), address, align=1)

    return types.void(lanes, *[types.intp] * 5), emit
