"""The plan: what a data set is built from, and how. It is kept in the output, for reruns and updates."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

import prep
from prep.errors import PrepError
from prep.fields import AnyField
from prep.format import names
from prep.format.manifest import checksum, to_json
from prep.kernels import Recipe
from prep.prepare.work import table_bytes, table_from
from prep.sources.parts import parts_of
from prep.sources.samples import Samples, without_dictionaries
from prep.sources.source import ScanResult
from prep.storage.folder import Folder, Missing

BY_FILES = "files:"
"""How `Plan.content` begins if the driver never saw the samples."""

_SLICE = 1 << 18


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
    content: str
    """A hash of the samples and classes, or "" if a new scan can't be compared with the plan's."""
    inputs: str
    """A hash of the input files' names, sizes and versions."""
    input_parts: list[str]
    asked: Recipe | None
    """The layout that the user stated, with what they stated for the versions that it updates."""
    classes: str | None = None
    """A hash of the class list, which other splits must share."""
    glance: str = ""
    """For packed input, a hash of all that a reading depends on. If it is the same, nothing needs reading."""
    updated: bool = False
    """Whether it keeps rows of an earlier plan."""
    erased: list[str] = field(default_factory=list)
    """The exclusions that updates have added. An overwrite may not forget them by accident."""


def versions() -> dict[str, str]:
    """Of everything that decides the stored bytes."""
    return {"prep": prep.__version__} | {name: _version(name) for name in ("pillow", "simplejpeg", "pyarrow")}


_version = cache(version)


def save_inputs(output: Folder, plan: str, inputs: pa.Table, first: int = 0) -> list[str]:
    """Store the listing, in parts that are numbered from `first`, and give their names."""
    parts = {names.plan_part(plan, "inputs", first + n): at for n, at in enumerate(range(0, len(inputs), _SLICE))}
    for name, start in parts.items():
        output.put(name, table_bytes(inputs.slice(start, _SLICE)))
    return list(parts)


def load_inputs(output: Folder, plan: Plan) -> pa.Table:
    """The listing that the plan was made from."""
    try:
        parts = [table_from(output.read(name)).cast(Samples.LISTING) for name in plan.input_parts]
    except (Missing, pa.ArrowException, OSError) as error:
        raise PrepError(
            f"{output.uri} has lost the list of its inputs ({str(error).rstrip('.')}), so changes can't be told. "
            "Pass --overwrite to build it anew."
        ) from None
    return pa.concat_tables([Samples.LISTING.empty_table(), *parts])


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
