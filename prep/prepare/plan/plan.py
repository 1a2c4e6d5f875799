"""The plan, which fixes every shard before any is built, and is kept in the output so that a job can resume."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

import prep
from prep.errors import PrepError
from prep.fields import AnyField
from prep.format import names
from prep.format.agreement import hash_classes
from prep.format.manifest import FORMAT_VERSION, checksum, to_json
from prep.kernels import Recipe
from prep.prepare.context import Context
from prep.prepare.plan.assign_shards import RowNumbers, assign_shards, inverse, rows_per_shard, run_length
from prep.sources.parts import parts_of
from prep.sources.ranges import REQUEST_BYTES
from prep.sources.samples import Samples, without_dictionaries
from prep.sources.source import ScanResult
from prep.storage.folder import Bytes, Folder, Missing, Span

_FILE_BYTES = 16 << 20
_TAKEN_BYTES = 16 << 20
_SLICE = 1 << 18


@dataclass(frozen=True)
class Planned:
    """One shard, and where in the plan's files its samples are listed."""

    name: str
    samples: int
    input_bytes: int
    requests: int
    block: str
    """Set if it shares with its neighbours a block of the input, which can't be entered midway."""
    listed_at: tuple[str, int, int]
    checksum: str


@dataclass(frozen=True)
class Plan:
    format_version: int
    id: str
    recipe: Recipe
    layout: str
    versions: dict[str, str]
    columns: tuple[AnyField, ...]
    input: str
    """Where the samples were when the plan was made. Only the report looks there, unless it is ""."""
    at_random: bool
    """Whether each shard is a random sample of the input."""
    content: str
    """A hash of the samples and classes, or "" if a new scan can't be compared with the plan's."""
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


def make_plan(context: Context, result: ScanResult, recipe: Recipe) -> Plan:
    """Deal the samples to shards, and store their lists. The plan counts once the caller has published it."""
    output, content = context.output, content_of(result)
    layout = context.source.name
    plan = checksum(to_json([FORMAT_VERSION, context.versions, recipe, layout, context.columns, content]))[:8]
    mixed = recipe["order"] == "mixed"
    shard_rows = recipe["shard_rows"] or rows_per_shard(result, context.kernel)
    per_request = run_length(result, shard_rows, mixed)
    shards: list[Planned] = []
    file, number = bytearray(), 0
    for samples, block in _take_each(
        result.samples, assign_shards(result, shard_rows, recipe["seed"] if mixed else None)
    ):
        if len(file) > _FILE_BYTES:
            output.put(names.plan_part(plan, "samples", number), memoryview(file))
            file, number = bytearray(), number + 1
        data = _serialised(samples.to_arrow())
        shards.append(
            Planned(
                name=names.shard(plan, len(shards)),
                samples=len(samples),
                input_bytes=int(samples.sizes.to_numpy().sum()),
                requests=count_requests(samples, per_request),
                block=block,
                listed_at=(names.plan_part(plan, "samples", number), len(file), len(data)),
                checksum=checksum(data),
            )
        )
        file += data
    output.put(names.plan_part(plan, "samples", number), memoryview(file))
    input_parts = []
    for number, start in enumerate(range(0, len(result.inputs), _SLICE)):
        input_parts.append(names.plan_part(plan, "inputs", number))
        output.put(input_parts[-1], _serialised(result.inputs.slice(start, _SLICE)))
    return Plan(
        format_version=FORMAT_VERSION,
        id=plan,
        recipe=recipe,
        layout=layout,
        versions=context.versions,
        columns=context.columns,
        input=context.input.uri,
        at_random=mixed and not result.in_blocks,
        content=content,
        inputs=fingerprint(result.inputs),
        input_parts=input_parts,
        shards=shards,
        classes=hash_classes(result.classes),
    )


def count_requests(samples: Samples, per_request: int) -> int:
    """About how many GETs reading these samples takes."""
    if samples.parts is not None:
        return len(parts_of(samples))
    for_size = int(pc.sum(samples.sizes).as_py()) // REQUEST_BYTES if per_request > 1 else 0
    return max(-(-len(samples) // per_request), for_size)


def _take_each(samples: Samples, dealt: Iterator[tuple[RowNumbers, RowNumbers, str]]) -> Iterator[tuple[Samples, str]]:
    """Each shard's samples, with their positions, and its block.

    Arrow's own `take` would first copy a chunked table whole. This takes from each chunk, for many shards at once.
    """
    table = samples.to_arrow()
    batches, at_once = table.to_batches(), _TAKEN_BYTES * len(table) // table.get_total_buffer_size()
    starts = np.cumsum([0, *map(len, batches)])
    while True:
        shards, count = [], 0
        for rows, positions, block in dealt:
            shards.append((rows, positions, block))
            if (count := count + len(rows)) >= at_once:
                break
        if not shards:
            return
        wanted = np.concatenate([rows for rows, _, _ in shards])
        order = np.argsort(wanted)
        cuts = np.searchsorted(wanted[order], starts)
        pieces = [
            batches[i].take(wanted[order[cuts[i] : cuts[i + 1]]] - starts[i]) for i in np.flatnonzero(np.diff(cuts))
        ]
        taken, first = without_dictionaries(pa.Table.from_batches(pieces)).take(inverse(order)), 0
        for rows, positions, block in shards:
            yield (
                replace(Samples.from_arrow(taken.slice(first, len(rows))), positions=positions.astype(np.int32)),
                block,
            )
            first += len(rows)


def _serialised(table: pa.Table) -> Bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def load_samples(output: Folder, shard: Planned) -> Samples:
    """One shard's samples. Nothing else of the plan is read."""
    try:
        data = output.read_span(Span(*shard.listed_at))
    except Missing:
        data = b""
    if checksum(data) != shard.checksum:
        raise PrepError(f"{output.uri}/{shard.listed_at[0]} is missing or damaged. Pass --overwrite to start again.")
    return Samples.from_arrow(pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all())


def load_inputs(output: Folder, plan: Plan) -> Iterator[pa.Table]:
    """The listing that the plan was made from, in pieces."""
    for name in plan.input_parts:
        yield pa.ipc.open_stream(output.read(name)).read_all()


def content_of(result: ScanResult) -> str:
    """Leaves out file versions, so that a copy of the input, on disk or in S3, gives the same shards."""
    samples = [result.samples, *([] if result.samples.parts is None else [parts_of(result.samples)])]
    tables = [replace(own, versions=None, parts=None).to_arrow() for own in samples]
    return checksum(to_json([list(map(fingerprint, tables)), result.classes]))


def fingerprint(table: pa.Table) -> str:
    """A hash of a table's values, however it is chunked."""
    hashes = [(xxhash.xxh3_64(), xxhash.xxh3_64()) for _ in _leaves(table[:0].columns)]
    for start in range(0, len(table), _SLICE):
        columns = _leaves(without_dictionaries(table.slice(start, _SLICE)).columns)
        for column, (values, lengths) in zip(columns, hashes, strict=True):
            if pa.types.is_primitive(column.type):
                values.update(np.ascontiguousarray(column.to_numpy()).data)
                continue
            array = column.cast(pa.large_binary()).combine_chunks()
            offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset : array.offset + len(array) + 1]
            lengths.update(np.diff(offsets).data)
            values.update(array.buffers()[2][offsets[0] : offsets[-1]] if offsets[-1] else b"")
    return checksum(b"".join(one.digest() for pair in hashes for one in pair))


def _leaves(columns: list[pa.ChunkedArray]) -> Iterator[pa.ChunkedArray]:
    """The columns, with each struct as its fields, and each list as its lengths and its items."""
    for column in columns:
        if pa.types.is_struct(column.type):
            yield from _leaves(column.flatten())
        elif pa.types.is_nested(column.type):
            yield from _leaves([pc.list_value_length(column), pc.list_flatten(column)])
        else:
            yield column
