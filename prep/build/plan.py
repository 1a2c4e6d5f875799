"""The plan, which fixes every shard before any is built, and is kept in the output so that a job can resume."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

import prep
from prep.build.context import Context
from prep.build.deal import deal, rows_per_shard, run_length
from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import hash_classes
from prep.format.columns import Column
from prep.format.manifest import FORMAT_VERSION, checksum, to_json
from prep.sources.parts import count_parts
from prep.sources.ranges import REQUEST_BYTES
from prep.sources.source import Found
from prep.storage.folder import Bytes, Folder, Missing, Span

_PART_BYTES = 32 << 20
_SLICE = 1 << 20


@dataclass(frozen=True)
class Planned:
    """One shard, and where in the plan's files its samples are listed."""

    name: str
    samples: int
    input_bytes: int
    requests: int
    block: str
    """Set if it shares with its neighbours a part of the input that can't be entered midway."""
    listed_at: tuple[str, int, int]
    checksum: str


@dataclass(frozen=True)
class Plan:
    format_version: int
    id: str
    recipe: dict[str, Any]
    layout: str
    versions: dict[str, str]
    columns: tuple[Column, ...]
    input: str
    """Where the samples were when the plan was made. Only the report looks there."""
    at_random: bool
    """Whether each shard is a random sample of the input."""
    content: str
    """A hash of the samples and classes."""
    inputs: str
    """A hash of the input files' names, sizes and versions."""
    input_parts: list[str]
    shards: list[Planned]
    classes: str | None = None
    """A hash of the class list, which other splits must share."""

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)


def versions() -> dict[str, str]:
    """Of everything that decides the stored bytes."""
    return {"prep": prep.__version__} | {name: version(name) for name in ("pillow", "simplejpeg", "pyarrow")}


def make_plan(context: Context, found: Found, recipe: dict[str, Any]) -> Plan:
    """Deal the samples to shards, and store their lists. The plan counts once the caller has published it."""
    output, content = context.output, content_of(found)
    plan = checksum(to_json([FORMAT_VERSION, context.versions, recipe, context.layout, context.columns, content]))[:8]
    mixed = recipe["order"] == "mixed"
    shard_rows = recipe["shard_rows"] or rows_per_shard(found, context.kernel)
    per_request = run_length(found, shard_rows, mixed)
    shards: list[Planned] = []
    part, parts = bytearray(), 0
    for samples, block in _take_each(found.samples, deal(found, shard_rows, recipe["seed"] if mixed else None)):
        if len(part) > _PART_BYTES:
            output.put(names.plan_part(plan, "samples", parts), bytes(part))
            part, parts = bytearray(), parts + 1
        data = _serialised(samples)
        shards.append(
            Planned(
                name=names.shard(plan, len(shards)),
                samples=len(samples),
                input_bytes=int(samples["size"].to_numpy().sum()),
                requests=count_requests(samples, per_request),
                block=block,
                listed_at=(names.plan_part(plan, "samples", parts), len(part), len(data)),
                checksum=checksum(data),
            )
        )
        part += data
    output.put(names.plan_part(plan, "samples", parts), bytes(part))
    input_parts = []
    for number, start in enumerate(range(0, len(found.inputs), _SLICE)):
        input_parts.append(names.plan_part(plan, "inputs", number))
        output.put(input_parts[-1], _serialised(found.inputs.slice(start, _SLICE)))
    return Plan(
        format_version=FORMAT_VERSION,
        id=plan,
        recipe=recipe,
        layout=context.layout,
        versions=context.versions,
        columns=context.columns,
        input=context.input.uri,
        at_random=mixed and not found.in_blocks,
        content=content,
        inputs=fingerprint(found.inputs),
        input_parts=input_parts,
        shards=shards,
        classes=hash_classes(found.classes),
    )


def count_requests(samples: pa.Table, per_request: int) -> int:
    """About how many GETs reading these samples takes."""
    if "parts" in samples.column_names:
        return count_parts(samples)
    for_size = int(pc.sum(samples["size"]).as_py()) // REQUEST_BYTES if per_request > 1 else 0
    return max(-(-len(samples) // per_request), for_size)


def _take_each(samples: pa.Table, dealt: Iterator[tuple[Any, Any, str]]) -> Iterator[tuple[pa.Table, str]]:
    """The table of each shard's samples, with their `position`.

    Arrow's own `take` would first copy a chunked table whole. This takes from each chunk, for many shards at once.
    """
    batches = samples.to_batches()
    starts = np.cumsum([0, *map(len, batches)])
    while True:
        shards, count = [], 0
        for rows, positions, block in dealt:
            shards.append((rows, positions, block))
            if (count := count + len(rows)) >= _SLICE // 2:
                break
        if not shards:
            return
        wanted = np.concatenate([rows for rows, _, _ in shards])
        order = np.argsort(wanted)
        cuts = np.searchsorted(wanted[order], starts)
        pieces = [
            batches[i].take(wanted[order[cuts[i] : cuts[i + 1]]] - starts[i]) for i in np.flatnonzero(np.diff(cuts))
        ]
        taken, first = _plain(pa.Table.from_batches(pieces)).take(np.argsort(order)), 0
        for rows, positions, block in shards:
            yield taken.slice(first, len(rows)).append_column("position", pa.array(positions.astype(np.int32))), block
            first += len(rows)


def _plain(table: pa.Table) -> pa.Table:
    fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))


def _serialised(table: pa.Table) -> Bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def load_samples(output: Folder, shard: Planned) -> pa.Table:
    """One shard's part of the plan, and no more."""
    try:
        data = output.read_span(Span(*shard.listed_at))
    except Missing:
        data = b""
    if checksum(data) != shard.checksum:
        raise PrepError(f"{output.uri}/{shard.listed_at[0]} is missing or damaged. Pass --overwrite to start again.")
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def load_inputs(output: Folder, plan: Plan) -> Iterator[pa.Table]:
    """The listing that the plan was made from, in pieces."""
    for name in plan.input_parts:
        yield pa.ipc.open_stream(output.read(name)).read_all()


def content_of(found: Found) -> str:
    """Leaves out file versions, so that a copy of the input, on disk or in S3, gives the same shards."""
    kept = [name for name in found.samples.column_names if name != "version"]
    return checksum(to_json([fingerprint(found.samples.select(kept)), found.classes]))


def fingerprint(table: pa.Table) -> str:
    """A hash of a table's values, however it is chunked."""
    hashes = [(xxhash.xxh3_64(), xxhash.xxh3_64()) for _ in table.column_names]
    for start in range(0, len(table), _SLICE):
        for column, (values, lengths) in zip(_plain(table.slice(start, _SLICE)).columns, hashes, strict=True):
            if pa.types.is_primitive(column.type):
                values.update(np.ascontiguousarray(column.to_numpy()).data)
                continue
            array = column.cast(pa.large_binary()).combine_chunks()
            offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset : array.offset + len(array) + 1]
            lengths.update(np.diff(offsets).data)
            values.update(array.buffers()[2][offsets[0] : offsets[-1]] if offsets[-1] else b"")
    return checksum(b"".join(part.digest() for pair in hashes for part in pair))
