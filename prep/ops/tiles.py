"""Decoding only the part of a JPEG that a crop needs.

With a restart marker after every block of 16x16 pixels, the blocks stand alone. Those under a crop, with the file's
header, then make a smaller JPEG. Nothing here trusts the file: one that is laid out otherwise is decoded whole.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

from prep.ops.compiled import compiled
from prep.ops.gather import copy_bytes, pointer
from prep.ops.jpeg import Pixels, decode_jpeg, decoding_buffer
from prep.ops.stored_values import Buffer, Numbers, StoredValues
from prep.ops.vectors import BYTE, Intrinsic

_MARGIN = 2
"""Pixels around a crop, since the decoder blends each colour sample with its neighbours."""
_NARROWEST = 8
"""The decoder does not blend the colours of an image that is only a few pixels wide."""
_LANES = 64
_BASELINE, _PROGRESSIVE, _RESTART, _END, _SCAN, _INTERVAL = 0xC0, 0xC2, 0xD0, 0xD9, 0xDA, 0xDD


def jpeg_sizes(files: StoredValues) -> Numbers:
    """Each file's height and width, or zeros if its header is damaged."""
    return _sizes(files.addresses, files.sizes)


def decode_regions(files: StoredValues, sizes: Numbers, channels: int, regions: Numbers) -> Iterator[Pixels]:
    """For each file, pixels that last until the next. Raises `ValueError` for damage, or unless it has its size.

    `regions` has the top, left, bottom and right that are needed, and is widened in place to those that were decoded.
    """
    part, memory = np.empty(int(files.sizes.max()), np.uint8), decoding_buffer(int(sizes.prod(1).max()) * channels)
    if (jpeg_sizes(files) != sizes).any():
        raise ValueError("it does not have its column's size")
    for address, size, region in zip(files.addresses.tolist(), files.sizes.tolist(), regions, strict=True):
        yield decode_jpeg(part[: _cut(address, size, region, part)].data, channels, memory)


@compiled
def _pair(data: Buffer, at: int) -> int:
    return int(np.int64(data[at]) << 8 | np.int64(data[at + 1]))


@compiled
def _header(data: Buffer) -> tuple[int, int]:
    """Where the frame's header is, or 0. Then where the blocks begin, or 0 unless each is followed by a marker."""
    at, frame, interval = 2, 0, 0
    while len(data) >= at + 4 and _pair(data, 0) == 0xFFD8 and data[at] == 0xFF:
        marker = data[at + 1]
        end = at + 2 + _pair(data, at + 2)
        if marker == 0xFF:  # Padding.
            at += 1
            continue
        if end > len(data) or end < at + 4:
            break
        if _BASELINE <= marker <= _PROGRESSIVE:
            if frame or end < at + 13 or end != at + 10 + 3 * np.int64(data[at + 9]):
                break
            frame = at
        elif marker == _INTERVAL and end == at + 6:
            interval = _pair(data, at + 4)
        elif marker == _SCAN:
            if not frame or end == at + 4 or interval != 1:
                return frame, 0
            if data[frame + 1] != _BASELINE or data[at + 4] != data[frame + 9]:  # It has several scans.
                return frame, 0
            return frame, end
        at = end
    return 0, 0


@compiled
def _sizes(addresses: Numbers, lengths: Numbers) -> Numbers:
    sizes = np.zeros((len(addresses), 2), np.int64)
    for i in range(len(addresses)):
        data = carray(pointer(addresses[i]), lengths[i], np.uint8)
        frame, _ = _header(data)
        if frame:
            sizes[i, 0], sizes[i, 1] = _pair(data, frame + 5), _pair(data, frame + 7)
    return sizes


@intrinsic
def _marker_bits(typing: object, address: types.Type) -> Intrinsic:
    """A bit for each of `_LANES` bytes that is FF and is not followed by 00. It reads one byte more."""

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]) -> ir.Value:
        line = ir.VectorType(BYTE, _LANES)
        here, following = (
            builder.load(builder.inttoptr(builder.add(args[0], args[0].type(n)), line.as_pointer()), typ=line, align=1)
            for n in (0, 1)
        )
        full = builder.icmp_unsigned("==", here, ir.Constant(line, [0xFF] * _LANES))
        marks = builder.icmp_unsigned("!=", following, ir.Constant(line, [0] * _LANES))
        return builder.bitcast(builder.and_(full, marks), ir.IntType(_LANES))

    return types.int64(types.intp), emit


@intrinsic
def _lowest_bit(typing: object, bits: types.Type) -> Intrinsic:
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@compiled
def _find_markers(data: Buffer, start: int, places: Numbers) -> bool:
    """Note where each marker is. False unless they are so many: restart markers in order, and then the file's end."""
    count, at = 0, start
    while at < len(data) - 1:
        wide = at + _LANES < len(data)
        bits = _marker_bits(data.ctypes.data + at) if wide else np.int64(data[at] == 0xFF and data[at + 1] != 0)
        while bits:
            place = at + _lowest_bit(bits)
            if count == len(places) - 1:
                places[count] = place
                return bool(data[place + 1] == _END and place + 2 == len(data))
            if data[place + 1] != _RESTART + count % 8:
                return False
            places[count], count, bits = place, count + 1, bits & (bits - 1)
        at += _LANES if wide else 1
    return False


@compiled
def _cut(address: int, size: int, region: Numbers, out: Buffer) -> int:
    """Write a JPEG of at least that region to `out`, and give its length. `region` becomes what it holds."""
    data = carray(pointer(address), size, np.uint8)
    frame, start = _header(data)
    if not frame or len(out) < size:
        raise ValueError("its header is damaged")
    height, width, tall, wide = _pair(data, frame + 5), _pair(data, frame + 7), 8, 8
    for component in range(data[frame + 9] if data[frame + 9] > 1 else 0):
        factors = int(data[frame + 11 + 3 * component])
        tall, wide = max(tall, 8 * (factors & 15)), max(wide, 8 * (factors >> 4))
    down, across = -(-height // tall), -(-width // wide)
    inside = 0 <= region[0] < region[2] <= height and 0 <= region[1] < region[3] <= width
    places = np.empty(down * across if start and inside and 2 * down * across <= size else 0, np.int64)
    if not len(places) or not _find_markers(data, start, places):
        region[0], region[1], region[2], region[3] = 0, 0, height, width
        copy_bytes(out.ctypes.data, address, size)
        return size
    top, bottom = max(0, region[0] - _MARGIN) // tall, min(down, -(-(region[2] + _MARGIN) // tall))
    left = max(0, min(region[1] - _MARGIN, width - _NARROWEST)) // wide
    right = min(across, -(-(region[3] + _MARGIN) // wide))
    region[0], region[1] = top * tall, left * wide
    region[2], region[3] = min(height, bottom * tall), min(width, right * wide)
    copy_bytes(out.ctypes.data, address, start)
    for axis in range(2):
        side = region[2 + axis] - region[axis]
        out[frame + 5 + 2 * axis], out[frame + 6 + 2 * axis] = side >> 8, side & 255
    at, count = start, 0
    for row in range(top, bottom):
        first, stop = row * across + left, row * across + right
        begin = places[first - 1] + 2 if first else start
        copy_bytes(out.ctypes.data + at, address + begin, places[stop - 1] + 2 - begin)
        for block in range(first, stop):
            out[at + places[block] + 1 - begin], count = _RESTART + count % 8, count + 1
        at += places[stop - 1] + 2 - begin
    out[at - 1] = _END
    return at
