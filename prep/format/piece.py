"""A piece: converted rows that wait to be merged into shards. It never outlasts its job.

The rows are in chunks, each an Arrow record batch after its size and checksum, so that any run of rows takes one
request. Then come the rejects as one more chunk, of JSON, and last the receipt, its size and the seal.
"""

import struct
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.fields import LABEL, Field
from prep.format.manifest import to_json
from prep.format.shard import EMPTY_SEAL, GROUP_BYTES, Rejected, arrow_schema, scratch, sealed
from prep.storage.folder import Bytes

_CHUNK_BYTES = 64 << 10
"""A chunk costs about 15 µs to write and to read, and a merge fetches up to one more than it needs from each piece."""
_MOST_CHUNKS = 1024
_HEAD = struct.Struct("<QQ")
_ALIGNMENT = 8


class Piece(msgspec.Struct, frozen=True, gc=False):
    """A piece's receipt."""

    name: str
    rows: int
    row_bytes: int
    """Of all its rows, in a shard."""
    chunk_rows: int
    ends: bytes
    """As uint32, in units of 8 bytes: 0, where each chunk of rows ends, and where the chunk of rejects does."""
    rejects: list[Rejected]
    figures: dict[str, int]
    labels: dict[str, int]
    """Rows by the name or number of their class."""
    named: bool
    """Whether its labels are the names of classes."""
    further_rows: int = 0
    earlier: list[Piece] = []
    """The other pieces of its batch, whose names sort before its own. They have rows and nothing else."""

    @property
    def converted(self) -> int:
        """The samples that gave its batch's rows."""
        return sum(own.rows - own.further_rows for own in (*self.earlier, self))

    @property
    def files(self) -> list[str]:
        return [own.name for own in (*self.earlier, self)]

    @property
    def chunks(self) -> int:
        """Of rows. The chunk of rejects has this number."""
        return -(-self.rows // self.chunk_rows)

    def bounds(self, chunks: np.ndarray) -> np.ndarray:
        """Where these chunks begin in the file."""
        return np.frombuffer(self.ends, "<u4")[chunks].astype(np.int64) * _ALIGNMENT


class Damaged(Exception):
    """Some of a piece's bytes are not those that were written."""


def piece_schema(columns: Sequence[Field], named: bool) -> pa.Schema:
    """A shard's, but with room for over 2 GB in a column, and if `named`, with the names of classes as labels."""

    def kind(column: Field, own: pa.DataType) -> pa.DataType:
        if named and column.name == LABEL.name:
            return pa.list_(pa.string()) if pa.types.is_list(own) else pa.string()
        return pa.large_binary() if own == pa.binary() else own

    return pa.schema({c.name: kind(c, field.type) for c, field in zip(columns, arrow_schema(columns), strict=True)})


def as_names(labels: pa.Array, classes: pa.Array) -> pa.Array:
    """Class numbers, or lists of them, as names. A number below 0 is null."""
    if pa.types.is_list(labels.type):
        return pa.ListArray.from_arrays(labels.offsets, classes.take(labels.values))
    return classes.take(pc.if_else(pc.less(labels, 0), None, labels))


def write_piece(
    name: str,
    rows: int,
    row_bytes: int,
    batch: Callable[[slice], pa.RecordBatch],
    rejects: Sequence[Rejected],
    figures: dict[str, int],
    labels: dict[str, int],
    named: bool,
    further_rows: int = 0,
) -> memoryview:
    """The file's bytes, which last until this thread's next file. `batch` gives some of the rows."""
    chunk_rows = max(1, -(-rows // _MOST_CHUNKS), rows * _CHUNK_BYTES // max(1, row_bytes))
    at_once = chunk_rows * max(1, rows * GROUP_BYTES // max(1, 4 * row_bytes * chunk_rows))
    file, ends = scratch(row_bytes + row_bytes // 8 + (1 << 20)), [0]

    def append(*parts: Bytes) -> None:
        nonlocal file
        at = ends[-1]
        if (end := at + sum(map(len, parts))) + _ALIGNMENT > len(file):
            before, file = file, scratch(2 * end)
            file[:at] = before[:at]
        for part in parts:
            file.data[at : (at := at + len(part))] = part
        ends.append(at)

    def add_chunk(data: Bytes) -> None:
        append(_HEAD.pack(len(data), _checksum(name, data)), data, bytes(-len(data) % _ALIGNMENT))

    for first in range(0, rows, at_once):
        some = batch(slice(first, first + at_once))
        for start in range(0, len(some), chunk_rows):
            add_chunk(memoryview(some.slice(start, chunk_rows).serialize()).cast("B"))
    add_chunk(to_json(rejects))
    packed = (np.array(ends) // _ALIGNMENT).astype("<u4").tobytes()
    receipt = to_json(
        Piece(name, rows, row_bytes, chunk_rows, packed, list(rejects), figures, labels, named, further_rows)
    )
    append(receipt, len(receipt).to_bytes(8, "little"), EMPTY_SEAL)
    return sealed(name, file[: ends[-1]].data)


def describe_piece(data: Bytes) -> Piece:
    """From the bytes of a sealed piece."""
    end = len(data) - len(EMPTY_SEAL) - 8
    return msgspec.json.decode(data[end - int.from_bytes(data[end : end + 8], "little") : end], type=Piece)


def chunks_in(name: str, data: Bytes) -> Iterator[memoryview]:
    """The contents of these whole chunks of a piece. Raises `Damaged`."""
    rest = memoryview(data)
    while rest:
        size, expected = _HEAD.unpack_from(rest) if len(rest) >= _HEAD.size else (0, None)
        if _checksum(name, chunk := rest[_HEAD.size :][:size]) != expected:
            raise Damaged
        yield chunk
        rest = rest[_HEAD.size + size + -size % _ALIGNMENT :]


def _checksum(name: str, chunk: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(chunk) ^ xxhash.xxh3_64_intdigest(name.encode())
