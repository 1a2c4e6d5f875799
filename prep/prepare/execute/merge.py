"""Making shards by copying rows, from slices of pieces or from an earlier version's shard. Nothing is decoded."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import LABEL
from prep.format.manifest import checksum
from prep.format.piece import Damaged, chunks_in, piece_schema
from prep.format.shard import Receipt, Rejected, arrow_schema, write_shard
from prep.ops.stored_values import Numbers
from prep.prepare.context import Context
from prep.prepare.execute.build import finished, piece_receipt, publish_shard
from prep.prepare.execute.rows import account_of
from prep.prepare.execute.schedule import copying_seconds
from prep.sources.classes import label_sets
from prep.storage.folder import Bytes, Missing, Span

SLICE = np.dtype([("piece", "<u4"), ("offset", "<i8"), ("size", "<i8"), ("skip", "<u4"), ("rows", "<u4")])
"""Whole chunks of a piece, and which of their rows are wanted. One without rows is the piece's chunk of rejects."""


@dataclass(frozen=True)
class Merging:
    """What merges share."""

    contexts: Sequence[Context]
    classes: pa.Array | None
    """The data set's class list, for pieces that hold names."""
    seed: int


@dataclass(frozen=True, slots=True)
class Merge:
    """The task that shuffles slices of pieces into one shard."""

    context: int
    name: str
    pieces: Sequence[str]
    slices: NDArray[Any]
    named: bool
    shuffled: bool
    figures: dict[str, int]
    requests: int
    divisible: ClassVar[bool] = False

    @property
    def seconds(self) -> float:
        return copying_seconds(int(self.slices["size"].sum()))

    def steps(self, shared: Merging, retried: bool) -> Iterator[object]:
        context = shared.contexts[self.context]
        yield self.context, (retried and finished(context, self.name)) or self._merge(context, shared)

    def _merge(self, context: Context, shared: Merging) -> Receipt:
        schema, slices = piece_schema(context.columns, self.named), self.slices.tolist()
        batches: list[list[pa.RecordBatch]] = [[] for _ in slices]
        rejects: list[list[Rejected]] = [[] for _ in slices]
        for i, chunks in self._chunks(context):
            *_, skip, count = slices[i]
            if count:
                whole = pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(c), schema) for c in chunks])
                batches[i] = whole.slice(skip, count).to_batches()
            else:
                rejects[i] = msgspec.json.decode(chunks[0], type=list[Rejected])
        table = pa.Table.from_batches([batch for own in batches for batch in own], schema)
        del batches
        columns = _columns(table)
        order = seeded.permutation(len(table), shared.seed, "merge", self.name.split("-")[1])
        order = order if self.shuffled else np.arange(len(table))
        del table
        if self.named:
            columns[LABEL.name] = _as_numbers(columns[LABEL.name], shared.classes)
        return _publish(context, self.name, columns, order, [r for own in rejects for r in own], self.figures)

    def _chunks(self, context: Context) -> Iterator[tuple[int, list[memoryview]]]:
        spans = [Span(self.pieces[piece], offset, size) for piece, offset, size, *_ in self.slices.tolist()]
        for i, data in context.work.read_spans(spans):
            try:
                if len(data) < spans[i].size:
                    raise Damaged
                yield i, list(chunks_in(spans[i].name, data))
            except Damaged:
                context.work.delete([piece_receipt(spans[i].name), spans[i].name])
                raise PrepError(
                    f"{context.work.uri}/{spans[i].name} was damaged after it was written, and has been removed. "
                    "Run the job again, which makes it anew."
                ) from None


@dataclass(frozen=True)
class Rewrite:
    """The task that copies a shard of the earlier version without some of its rows and rejects."""

    context: int
    name: str
    source: str
    size: int
    checksum: str
    kept: bytes
    """A bit for each row."""
    rejects: list[Rejected]
    figures: dict[str, int]
    requests: int
    divisible: ClassVar[bool] = False

    @property
    def seconds(self) -> float:
        return copying_seconds(self.size)

    def steps(self, shared: Merging, retried: bool) -> Iterator[object]:
        context = shared.contexts[self.context]
        yield self.context, (retried and finished(context, self.name)) or self._rewrite(context)

    def _rewrite(self, context: Context) -> Receipt:
        data: Bytes = b""
        with suppress(Missing):
            data = context.output.read(self.source)
        if checksum(data) != self.checksum:
            raise PrepError(
                f"{context.output.uri}/{self.source} is damaged, so its rows can't be copied. "
                "Delete it, and run the update again, which converts them anew."
            )
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).cast(piece_schema(context.columns, False))
        del data
        columns = _columns(table)
        order = np.flatnonzero(np.unpackbits(np.frombuffer(self.kept, np.uint8), count=len(table)))
        del table
        return _publish(context, self.name, columns, order, self.rejects, self.figures)


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return {name: table[name].combine_chunks() for name in table.column_names}


def _as_numbers(names: pa.Array, classes: pa.Array) -> pa.Array:
    if not pa.types.is_list(names.type):
        return pc.index_in(names, classes).fill_null(-1).cast("int64")
    numbers = pc.index_in(names.flatten(), classes).to_numpy()
    return label_sets(pc.list_parent_indices(names).to_numpy(), numbers, len(names)).chunk(0)


class _Lazy(Sequence[Any]):
    """Some rows of a column, as Python values. Most columns have no statistics, and are never converted."""

    def __init__(self, column: pa.Array, rows: Numbers) -> None:
        self._column, self._rows = column, rows

    @cached_property
    def _values(self) -> list[Any]:
        values: list[Any] = self._column.take(self._rows).to_pylist()
        return values

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        """In pieces, since the values may be a whole shard's images."""
        for start in range(0, len(self._rows), 256):
            yield from self._column.take(self._rows[start : start + 256]).to_pylist()

    def __getitem__(self, at: Any) -> Any:
        return self._values[at]


def _publish(
    context: Context,
    name: str,
    columns: dict[str, pa.Array],
    order: Numbers,
    rejects: list[Rejected],
    figures: dict[str, int],
) -> Receipt:
    """The shard that has these rows of the columns, in this order. `columns` is emptied."""
    schema, sizes = arrow_schema(context.columns), np.zeros(len(order), np.int64)
    for field, stored in zip(context.columns, schema, strict=True):
        own = columns[field.name]
        as_bytes = own if own.type == pa.large_binary() else field.as_bytes(own.cast(stored.type))
        sizes += pc.binary_length(as_bytes).to_numpy()[order] + field.prefix_bytes

    def arrays(rows: slice) -> list[pa.Array]:
        return [columns[field.name].take(order[rows]).cast(field.type) for field in schema]

    account = account_of(context, {n: _Lazy(own, order) for n, own in columns.items()}, rejects, figures)
    data = write_shard(name, context.columns, sizes, arrays, account)
    columns.clear()
    return publish_shard(context, name, data)
