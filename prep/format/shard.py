"""A shard file and its index.

A shard is plain Parquet, written so that every value lies in the file as it is: required columns, PLAIN
encoding, no compression, one page to a column chunk. The index says where, so readers need no Parquet library.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from prep.format.columns import Column
from prep.format.manifest import Group, Shard, checksum, to_json
from prep.storage.folder import Bytes

GROUP_BYTES = 8 << 20
_GROUP_ROWS = 16384
"""Below the 20,000 rows at which Arrow starts another page."""


@dataclass(frozen=True)
class Rejected:
    key: str
    reason: str
    detail: str


@dataclass(frozen=True)
class Account:
    """What became of a shard's samples, besides its rows. Kept in its footer, so that a file is its own witness."""

    rejects: list[Rejected]
    figures: dict[str, int]
    num_classes: int


@dataclass(frozen=True)
class Receipt:
    shard: Shard
    account: Account


def write_shard(columns: Sequence[Column], values: Sequence[Sequence[Any]], account: Account) -> memoryview:
    """The file's bytes. `values` has a sequence for each column: numbers, strings, or contiguous buffers."""
    schema = pa.schema([pa.field(column.name, _arrow_type(column), nullable=False) for column in columns])
    row_bytes = np.zeros(len(values[0]), np.int64)
    for column, part in zip(columns, values, strict=True):
        stored = map(str.encode, part) if column.encoding == "text" else part
        row_bytes += column.width or 4 + np.fromiter(map(len, stored), np.int64, len(part))
    groups, footer = list(_groups(row_bytes)), to_json(account)
    # A buffer that grows would be copied again and again. Pages of this one that stay untouched cost nothing.
    room = int(row_bytes.sum()) + len(footer) + 4096 * len(columns) * (len(groups) + 1)
    file = np.empty(room, np.uint8)
    sink = pa.FixedSizeBufferWriter(pa.py_buffer(file))
    with pq.ParquetWriter(
        sink,
        schema,
        compression="none",
        use_dictionary=False,
        data_page_size=(1 << 31) - 1,
        write_statistics=[column.name for column in columns if column.encoding == "number"],
        store_schema=False,
    ) as writer:
        for rows in groups:
            arrays = [_arrow_array(column, part[rows]) for column, part in zip(columns, values, strict=True)]
            writer.write_batch(pa.record_batch(arrays, schema=schema))
        writer.add_key_value_metadata({"prep": footer})
    return file[: sink.tell()].data


def _groups(row_bytes: NDArray[np.int64]) -> Iterator[slice]:
    """Rows in groups of about equal size."""
    ends = np.cumsum(row_bytes)
    total = int(row_bytes.sum())
    count = max(1, round(total / GROUP_BYTES))
    cuts = np.unique([0, *np.searchsorted(ends, np.arange(1, count) * total / count), len(ends)]).tolist()
    for start, stop in pairwise(cuts):
        for first in range(start, stop, _GROUP_ROWS):
            yield slice(first, min(first + _GROUP_ROWS, stop))


def _arrow_type(column: Column) -> pa.DataType:
    if column.encoding == "number":
        return pa.from_numpy_dtype(column.dtype)
    return pa.string() if column.encoding == "text" else pa.binary(column.width or -1)


def _arrow_array(column: Column, values: Sequence[Any]) -> pa.Array:
    if column.encoding == "raw":
        return pa.Array.from_buffers(_arrow_type(column), len(values), [None, pa.py_buffer(b"".join(values))])
    return pa.array(values, _arrow_type(column))


def describe_shard(name: str, data: Bytes, columns: Sequence[Column]) -> tuple[Receipt, bytes]:
    """The receipt and the index of a shard, from nothing but its bytes."""
    file, view = pq.ParquetFile(pa.BufferReader(data)), memoryview(data)
    groups, indexes = [], []
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        chunks = [group.column(i) for i in range(len(columns))]
        offset = chunks[0].data_page_offset
        ends = [chunk.data_page_offset + chunk.total_compressed_size - offset for chunk in chunks]
        content = view[offset : offset + ends[-1]]
        varying = file.read_row_group(number, [c.name for c in columns if not c.width], use_threads=False)
        index = np.zeros((group.num_rows, 2 * len(columns) + 1), "<u4")
        for i, (column, end) in enumerate(zip(columns, ends, strict=True)):
            if column.width:
                sizes, steps = np.full((2, group.num_rows), column.width)
            else:
                sizes = pc.binary_length(varying[column.name]).to_numpy().astype(np.int64)
                steps = sizes + 4  # PLAIN puts a length before each value.
            stops = end - steps.sum() + np.cumsum(steps)
            index[:, 2 * i], index[:, 2 * i + 1] = stops - sizes, sizes
            stored = map(content.__getitem__, map(slice, (stops - sizes).tolist(), stops.tolist()))
            index[:, -1] ^= np.fromiter(map(xxhash.xxh3_64_intdigest, stored), np.uint64).astype(np.uint32)
        indexes.append(index.tobytes())
        groups.append(Group(group.num_rows, offset, len(content), checksum(content), checksum(indexes[-1])))
    shard = Shard(name, file.metadata.num_rows, len(view), checksum(view), groups)
    account = msgspec.json.decode(file.metadata.metadata[b"prep"], type=Account)
    return Receipt(shard, account), b"".join(indexes)
