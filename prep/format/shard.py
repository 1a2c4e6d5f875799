"""A shard file and its index.

A shard is plain Parquet, written so that every value lies in the file as it is: required columns, PLAIN
encoding, no compression, one page to a column chunk. The index says where, so readers need no Parquet library.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import FIRST_STEP, LABEL, Field
from prep.format import names
from prep.format.manifest import GROUP, Shard, checksum, to_json
from prep.format.pages import page_checksums
from prep.format.row_hashes import ROW_HASH
from prep.ops.statistics import Statistics
from prep.ops.stored_values import Numbers
from prep.storage.folder import Bytes

GROUP_BYTES = 8 << 20
_GROUP_ROWS = 16384
_SEAL = b"prep-seal:"
"""In the footer, before a checksum of the whole file and its name, which is taken with zeros in its own place."""
_UNSEALED = b"0" * 16
EMPTY_SEAL = _SEAL + _UNSEALED
_scratch = threading.local()
"""Where files are put together. Fresh memory for each would cost more in page faults than the writing does."""


NO_ROWS = "no rows"
"""The reason for a sample of which the user's function yielded nothing. It counts against no limit."""


class Rejected(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str
    reason: str
    detail: str
    samples: int = 1
    """How many it stands for, of which `key` is one."""


def samples_in(rejects: Iterable[Rejected]) -> int:
    return sum(reject.samples for reject in rejects)


def row_key(sample: str, number: int) -> str:
    """Of one of the rows that a sample yields, which are numbered from 0."""
    return f"{sample}#{number}"


FIRST_ROW = row_key("", 0)
"""How the key of a sample's first row ends."""


@dataclass(frozen=True)
class Account:
    """What became of a shard's samples, besides its rows. Kept in its footer, so that a file is its own witness."""

    rejects: list[Rejected]
    figures: dict[str, int]
    num_classes: int
    statistics: dict[str, Statistics]
    content_columns: int
    """How many of the first columns the kernel made. Rows that agree in those are duplicates."""
    further_rows: int = 0
    """Those that are not the first of their sample."""


@dataclass(frozen=True)
class Receipt:
    shard: Shard
    account: Account

    @property
    def converted(self) -> int:
        """The samples that gave its rows."""
        return self.shard.rows - self.account.further_rows


def is_whole(shard: Shard, columns: int, size_of: Callable[[str], int | None], place: str | None = None) -> bool:
    """Whether the shard and its index are there at their full sizes. `place` is where it lies, if not at the top."""
    sizes = size_of(place or shard.name), size_of(names.index(shard.name))
    return sizes == (shard.size, shard.index_bytes(columns))


def write_shard(
    name: str,
    columns: Sequence[Field],
    row_bytes: Numbers,
    arrays: Callable[[slice], list[pa.Array]],
    account: Account,
) -> memoryview:
    """The file's bytes, which last until this thread's next file. `arrays` gives each column of some of the rows."""
    schema = arrow_schema(columns)
    groups, footer = list(_groups(row_bytes)), to_json(account)
    # The lengths of lists take a few bits for each number, and a few bytes for each row.
    room = (
        int(row_bytes.sum()) * 9 // 8
        + 4 * len(columns) * len(row_bytes)
        + len(footer)
        + 4096 * len(columns) * (len(groups) + 1)
    )
    file = scratch(room)
    sink = pa.FixedSizeBufferWriter(pa.py_buffer(file))
    with pq.ParquetWriter(
        sink,
        schema,
        compression="none",
        use_dictionary=False,
        data_page_size=(1 << 31) - 1,
        data_page_version="1.0",
        max_rows_per_page=_GROUP_ROWS,
        write_batch_size=_GROUP_ROWS,
        write_statistics=[column.name for column in columns if column.native and column.fixed_bytes],
        store_schema=False,
    ) as writer:
        for rows in groups:
            writer.write_batch(pa.record_batch(arrays(rows), schema=schema))
        writer.add_key_value_metadata({"prep": footer, "seal": EMPTY_SEAL})
    return sealed(name, file[: sink.tell()].data)


def arrow_schema(columns: Sequence[Field]) -> pa.Schema:
    return pa.schema([pa.field(column.name, column.to_arrow([]).type, nullable=False) for column in columns])


def scratch(size: int) -> NDArray[np.uint8]:
    """This thread's memory for putting a file together."""
    if len(getattr(_scratch, "file", ())) < size:
        _scratch.file = np.empty(size + size // 8, np.uint8)
    file: NDArray[np.uint8] = _scratch.file
    return file


def sealed(name: str, data: memoryview) -> memoryview:
    """The file, with its `EMPTY_SEAL` filled in."""
    at, seal = _seal(name, data)
    data[at : at + len(seal)] = seal
    return data


def is_sealed(name: str, data: Bytes) -> bool:
    """Whether these are the very bytes that some attempt wrote under this name."""
    at, seal = _seal(name, memoryview(data))
    return data[at : at + len(seal)] == seal


def _seal(name: str, data: memoryview) -> tuple[int, bytes]:
    """Where the seal is, and what it should be. Nothing of the user's follows it in the file."""
    tail = max(0, len(data) - (1 << 20))
    at = tail + bytes(data[tail:]).rfind(_SEAL) + len(_SEAL)
    digest = xxhash.xxh3_64(name.encode())
    for part in (data[:at], _UNSEALED, data[at + len(_UNSEALED) :]):
        digest.update(part)
    return at, digest.hexdigest().encode()


def _groups(row_bytes: NDArray[np.int64]) -> Iterator[slice]:
    """Rows in groups of about equal size. A small shard has smaller ones, so that there are several to shuffle."""
    ends = np.cumsum(row_bytes)
    total = int(row_bytes.sum())
    count = max(1, round(total / GROUP_BYTES), min(8, 8 * total // GROUP_BYTES))
    cuts = np.unique([0, *np.searchsorted(ends, np.arange(1, count) * total / count), len(ends)]).tolist()
    for start, stop in pairwise(cuts):
        for first in range(start, stop, _GROUP_ROWS):
            yield slice(first, min(first + _GROUP_ROWS, stop))


def account_in(file: pq.ParquetFile) -> Account:
    return msgspec.json.decode(file.metadata.metadata[b"prep"], type=Account)


def describe_shard(name: str, data: Bytes, columns: Sequence[Field]) -> tuple[Receipt, bytes]:
    """The receipt and the index file of a shard, from nothing but its bytes."""
    file, view = pq.ParquetFile(pa.BufferReader(data)), memoryview(data)
    account = account_in(file)
    groups, indexes, all_hashes = [], [], []
    counts: dict[str, list[int]] = {column.name: [] for column in columns if column.counted}
    for number in range(file.num_row_groups):
        stored = _arrow_values(file, number, columns)
        offset, size, starts, sizes = _places(file.metadata.row_group(number), stored, columns)
        content = view[offset : offset + size]
        if not _same_values(content, starts, sizes, stored):
            raise PrepError(
                f"pyarrow {pa.__version__} does not lay out {name} as prep's index needs, with one page to a column "
                "chunk, so nothing was published. Install the pyarrow of prep's constraints.txt."
            )
        index, hashes = np.zeros((sizes.shape[1], 2 * len(columns) + 1), "<u4"), np.zeros(sizes.shape[1], ROW_HASH)
        index[:, :-1:2], index[:, 1::2], hashes["label"] = starts.T, sizes.T, -1
        for i, column in enumerate(columns):
            values = map(
                content.__getitem__, map(slice, starts[i].tolist(), (starts[i] + sizes[i]).tolist(), strict=True)
            )
            digests = np.fromiter(map(xxhash.xxh3_64_intdigest, values), np.uint64)
            index[:, -1] ^= digests.astype(np.uint32)
            if i < account.content_columns and column.identifies:
                hashes["content"] = hashes["content"] * np.uint64(31) + digests
            if column.counted or column == LABEL:
                numbers = np.frombuffer(content, np.uint8)[starts[i][:, None] + np.arange(8)].view("<i8")[:, 0]
                if column.counted:
                    counts[column.name] += numbers.tolist()
                else:
                    hashes["label"] = numbers
        indexes.append(index.tobytes())
        all_hashes.append(hashes.tobytes())
        groups.append(
            (len(index), offset, size, xxhash.xxh3_64_intdigest(content), xxhash.xxh3_64_intdigest(indexes[-1]))
        )
    tail, packed = b"".join(all_hashes), np.array(groups, GROUP).tobytes()
    pages = page_checksums(view).tobytes() if FIRST_STEP in columns else b""
    checksums = checksum(tail), checksum(pages) if pages else ""
    shard = Shard(name, file.metadata.num_rows, len(view), checksum(view), packed, counts, *checksums)
    return Receipt(shard, account), b"".join([*indexes, tail, pages])


def index_is_right(data: Bytes, shard: Shard, index: Bytes, columns: Sequence[Field]) -> bool:
    """Whether the index leads to the very values that Arrow reads from the shard."""
    file, first = pq.ParquetFile(pa.BufferReader(data)), 0
    width = 2 * len(columns) + 1
    entries = np.frombuffer(index, "<u4", shard.rows * width).reshape(-1, width)
    for number, group in enumerate(shard.groups):
        places, first = entries[first : first + group.rows, :-1].T.astype(np.int64), first + group.rows
        content = memoryview(data)[group.offset : group.offset + group.size]
        if not _same_values(content, places[::2], places[1::2], _arrow_values(file, number, columns)):
            return False
    return True


def _arrow_values(file: pq.ParquetFile, number: int, columns: Sequence[Field]) -> list[pa.Array]:
    """A row group's columns as Arrow reads them, with each value seen as bytes."""
    (batch,) = file.read_row_group(number, use_threads=False).combine_chunks().to_batches()
    return [column.as_bytes(values) for column, values in zip(columns, batch.columns, strict=True)]


def _places(
    group: pq.RowGroupMetaData, stored: list[pa.Array], columns: Sequence[Field]
) -> tuple[int, int, Numbers, Numbers]:
    """A row group's offset and size, and by column and row, each value's start within it and its size.

    A column chunk's values are its last bytes.
    """
    chunks = [group.column(i) for i in range(len(columns))]
    offset = chunks[0].data_page_offset
    ends = np.array([chunk.data_page_offset + chunk.total_compressed_size - offset for chunk in chunks])
    sizes = np.array([pc.binary_length(values).to_numpy() for values in stored], np.int64)
    steps = np.cumsum(sizes + np.array([[column.prefix_bytes] for column in columns]), axis=1)
    return offset, int(ends[-1]), ends[:, None] - steps[:, -1:] + steps - sizes, sizes


def _same_values(content: memoryview, starts: Numbers, sizes: Numbers, stored: list[pa.Array]) -> bool:
    """Whether the bytes at these places, by column and row, are Arrow's values."""
    buffer = pa.py_buffer(content)
    for first, size, values in zip(starts, sizes, stored, strict=True):
        bounds = np.stack([first, first + size], axis=1).ravel()  # Values and the gaps between them take turns.
        if bounds[0] < 0 or bounds[-1] > len(content) or (np.diff(bounds) < 0).any():
            return False
        if pa.types.is_fixed_size_binary(values.type):
            same = buffer[bounds[0] : bounds[-1]].equals(values.buffers()[1][: size.sum()])
        else:
            pieces = pa.Array.from_buffers(
                pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds.astype(np.int32)), buffer]
            )
            same = pieces[::2].equals(values)
        if not same:
            return False
    return True
