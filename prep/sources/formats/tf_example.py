"""TFRecord framing, and TensorFlow's `Example` and `TensorProto` messages, without TensorFlow."""

import io
import struct
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.sources.ranges import MAX_RECORD_BYTES
from prep.sources.streams import unpacked
from prep.storage.folder import Bytes, Folder

NAMES = r"(?i)\.(tfrecords?|tfrec|records?)([-._][^/]*)?$|-\d{5}-of-\d{5}(\.gz)?$"
NOT_RECORDS = r"(?i)\.(json|txt|idx|index|tfindex|crc|parquet)$"

HEAD_BYTES = 12
"""A record's length, and the checksum of that."""
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 10: "?", 17: "<u2", 19: "<f2"}

# Field numbers and types, as in tensorflow/core/example/feature.proto and framework/tensor.proto.
_SCHEMA = {
    "Bytes": [("value", 1, "*bytes")],
    "Floats": [("value", 1, "*float")],
    "Ints": [("value", 1, "*int64")],
    "Feature": [("bytes", 1, "Bytes"), ("floats", 2, "Floats"), ("ints", 3, "Ints")],
    "Entry": [("key", 1, "string"), ("value", 2, "bytes")],
    "Features": [("feature", 1, "*Entry")],
    "Example": [("features", 1, "Features")],
    "Dimension": [("size", 1, "int64")],
    "Shape": [("dim", 2, "*Dimension")],
    "Tensor": [("dtype", 1, "int32"), ("shape", 2, "Shape"), ("content", 4, "bytes"), ("strings", 8, "*bytes")],
}

Feature = list[bytes] | NDArray[Any]


@cache
def _messages() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="prep.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        described = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            field = described.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def message(name: str) -> Any:
    """The protobuf class."""
    return _messages()[name]


def _parsed(name: str, data: bytes) -> Any:
    try:
        return message(name).FromString(data)
    except DecodeError:
        return None


def masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def records(folder: Folder, name: str) -> Iterator[tuple[int, bytes]]:
    """Each record's offset, and its data followed by their checksum."""
    with unpacked(folder, name) as stream:
        at = 0
        while head := stream.read(HEAD_BYTES):
            size = _size(head) if len(head) == HEAD_BYTES else 1
            if size is None:
                raise PrepError(f"{folder.uri}/{name} is damaged, or is not TFRecord: no record starts at byte {at:,}.")
            if size > MAX_RECORD_BYTES:
                raise PrepError(
                    f"The record at byte {at:,} of {folder.uri}/{name} has {size:,} bytes, where the limit is "
                    f"{MAX_RECORD_BYTES:,}. Write the file again without it."
                )
            if len(record := stream.read(size)) < size:
                raise EOFError
            yield at + HEAD_BYTES, record
            at += HEAD_BYTES + size


def records_in(data: Bytes) -> Iterator[bytes]:
    """Each record's data and checksum, from whole records in memory, heads and all. Raises `Reject`."""
    stream = io.BytesIO(data)
    while head := stream.read(HEAD_BYTES):
        if (size := _size(head)) is None:
            raise Reject("damaged", "a record's length fails its checksum")
        yield stream.read(size)


@lru_cache(maxsize=256)
def _size(head: bytes) -> int | None:
    size = int.from_bytes(head[:8], "little") + 4
    return size if masked_crc(head[:8]) == head[8:] else None


def packed_features(record: Bytes) -> dict[str, bytes]:
    """Of one record as `records` gives it, each still to be parsed by `feature`. Raises `Reject`."""
    data = bytes(record[:-4])
    if masked_crc(data) != record[-4:]:
        raise Reject("damaged", "the record fails its checksum")
    if (example := _parsed("Example", data)) is None:
        raise Reject("damaged", "the record is not an Example")
    return {entry.key: entry.value for entry in example.features.feature[:]}


def feature(packed: bytes) -> Feature:
    """Raises `Reject`."""
    if (lists := _parsed("Feature", packed)) is None:
        raise Reject("damaged", "the record is not an Example")
    if lists.HasField("floats"):
        return np.array(lists.floats.value[:], np.float32)
    return np.array(lists.ints.value[:], np.int64) if lists.HasField("ints") else lists.bytes.value[:]


def features(record: Bytes) -> dict[str, Feature]:
    return {name: feature(packed) for name, packed in packed_features(record).items()}


def unwrapped(data: bytes) -> bytes | NDArray[Any]:
    """What `tf.io.serialize_tensor` was given, or else the bytes themselves."""
    tensor = _parsed("Tensor", data) if data[:1] == b"\x08" else None
    if tensor is not None and tensor.dtype == 7 and len(tensor.strings) == 1:
        return bytes(tensor.strings[0])
    if tensor is None or tensor.dtype not in _DTYPES:
        return data
    try:
        return np.frombuffer(tensor.content, _DTYPES[tensor.dtype]).reshape([dim.size for dim in tensor.shape.dim])
    except ValueError:
        return data
