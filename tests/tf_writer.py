"""TFRecords, written by hand from the wire format, with no code of prep's."""

import struct

import numpy as np

_DTYPES = {"float32": 1, "float64": 2, "uint8": 4, "int64": 9}


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def tensor(array):
    shape = b"".join(field(2, b"\x08" + varint(side)) for side in array.shape)
    return b"\x08" + varint(_DTYPES[array.dtype.name]) + field(2, shape) + field(4, array.tobytes())


def example(features):
    def feature(value):
        if isinstance(value, np.ndarray | bytes | str):
            data = (
                tensor(value) if isinstance(value, np.ndarray) else value.encode() if isinstance(value, str) else value
            )
            return field(1, field(1, data))
        values = value if isinstance(value, list) else [value]
        if any(isinstance(v, float) for v in values):
            return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
        return field(3, field(1, b"".join(map(varint, values))))

    return field(1, b"".join(field(1, field(1, k.encode()) + field(2, feature(v))) for k, v in features.items()))


def _table():
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * 0x82F63B78
    return table.tolist()


def masked_crc(data, table=_table()):  # noqa: B008
    crc = 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord(examples, crc=masked_crc):
    parts = [(struct.pack("<Q", len(data)), data) for data in map(example, examples)]
    return b"".join(length + crc(length) + data + crc(data) for length, data in parts)
