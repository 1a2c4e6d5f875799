"""Samples that are made of several files, or of several ranges of files."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import Reject
from prep.sources.ranges import too_large
from prep.sources.source import Sample
from prep.sources.streams import read_packed
from prep.storage.folder import Bytes, Folder

_READ_ALONE = 64 << 20
"""A reader keeps its last bytes until it goes on. A larger sample gets its own, which ends before parsing."""


class Part(NamedTuple):
    role: Any
    """What it is to its sample: any JSON value."""
    file: str
    offset: int
    size: int
    version: int

    @classmethod
    def whole(cls, role: Any, file: dict[str, Any]) -> "Part":
        return cls(role, file["file"], 0, file["size"], file["version"])


def samples_of_parts(samples: Iterable[tuple[str, list[Part], str | None]]) -> pa.Table:
    """From each sample's key, its parts, and any problem that makes it a reject."""
    rows = [
        (
            key,
            sum(part.size for part in parts),
            json.dumps([p[:4] for p in parts]),
            json.dumps([p.version for p in parts]),
            problem,
        )
        for key, parts, problem in samples
    ]
    text = pa.large_string()
    schema = pa.schema({"file": text, "size": pa.int64(), "parts": text, "version": text, "problem": text})
    return pa.table(list(zip(*rows, strict=True)) or [()] * 5, schema=schema)


def count_parts(samples: pa.Table) -> int:
    return len(samples) + int(pc.sum(pc.count_substring(samples["parts"], "], [")).as_py())


def read_parts(
    parse: Callable[[list[tuple[Any, Bytes]]], Any], limit: int, folder: Folder, samples: pa.Table
) -> Iterator[Sample]:
    """`parse` makes a sample's data from the role and bytes of each of its parts, in order, or raises `Reject`.

    A sample whose parts hold more than `limit` bytes together is a reject, and is not read.
    """
    keys, sizes = samples["file"].to_pylist(), samples["size"].to_pylist()
    listed = [
        [Part._make([*part, version]) for part, version in zip(json.loads(parts), json.loads(versions), strict=True)]
        for parts, versions in zip(samples["parts"].to_pylist(), samples["version"].to_pylist(), strict=True)
    ]
    streamed = "block" in samples.column_names

    def read(parts: list[Part]) -> Iterator[tuple[int, Bytes | Reject]]:
        ranges = {name: [getattr(part, name) for part in parts] for name in ("file", "offset", "size", "version")}
        return read_packed(folder, pa.table(ranges | ({"block": ranges["size"]} if streamed else {})))

    def sample(row: int, found: dict[int, Any]) -> Sample:
        try:
            if unread := [data for data in found.values() if isinstance(data, Reject)]:
                raise unread[0]
            return Sample(row, keys[row], parse([(part.role, found[i]) for i, part in enumerate(listed[row])]))
        except Reject as reject:  # Its traceback would keep the bytes.
            return Sample(row, keys[row], Reject(reject.reason, reject.detail))

    wanted = []
    for row, size in enumerate(sizes):
        if size > limit:
            yield Sample(row, keys[row], too_large(size, limit))
        elif size > _READ_ALONE and not streamed:
            yield sample(row, dict(read(listed[row])))
        else:
            wanted += [(row, i, part) for i, part in enumerate(listed[row])]
    if streamed:
        wanted.sort(key=lambda item: item[2][1:3])
    arrived: dict[int, dict[int, Any]] = defaultdict(dict)
    for at, data in read([part for _, _, part in wanted]):
        row, i, _ = wanted[at]
        arrived[row][i] = data
        if len(arrived[row]) == len(listed[row]):
            yield sample(row, arrived.pop(row))
