"""Samples that are put together from parts. A part is a file, an archive's member or a byte range.

A `FileFormat` says which names belong together, and parses their bytes. It works alike in folders and in archives.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import Reject
from prep.records import Content, Record
from prep.sources.ranges import too_large
from prep.sources.samples import Samples, problems_of, without_dictionaries
from prep.sources.source import Read, Sample
from prep.storage.folder import Bytes, Folder

_READ_ALONE = 64 << 20
"""A reader keeps its last bytes until it goes on. A larger sample gets its own, which ends before parsing."""

Parse = Callable[[list[tuple[str, Bytes]]], Record]
"""From the role and bytes of each of a sample's parts, in order, to its record. Raises `Reject`."""


class Group(NamedTuple):
    """The parts of one sample. The first gives it its key."""

    parts: list[tuple[str, int]]
    """Each one's role in the sample, and its row among the candidates."""
    problem: Reject | None = None


@dataclass(frozen=True)
class FileFormat:
    content: Content
    description: str
    names: str
    """A regular expression for the paths that may be parts."""
    group: Callable[[Sequence[str]], list[Group]]
    """From such paths to samples."""
    parse: Parse
    limit: int
    """The most bytes in a sample's parts together."""
    classes: bool
    """Whether folders are classes. If not, the samples keep their order, and the files' names may tell splits."""


def grouped(candidates: Samples, groups: Sequence[Group]) -> Samples:
    """A sample for each group."""
    parts = replace(candidates, cells={}).take([row for group in groups for _, row in group.parts])
    roles = pa.array([role for group in groups for role, _ in group.parts], pa.string())
    table = without_dictionaries(replace(parts, details={**parts.details, "role": roles}).to_arrow())
    starts = np.cumsum([0, *(len(group.parts) for group in groups)])
    rows = pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
    return replace(
        candidates.take([group.parts[0][1] for group in groups]),
        sizes=pa.chunked_array([np.diff(np.append(0, parts.sizes.to_numpy()).cumsum()[starts])]),
        offsets=None,
        details={},
        parts=pa.chunked_array([pa.LargeListArray.from_arrays(starts, rows)]),
        problems=problems_of(group.problem for group in groups),
    )


def parts_of(samples: Samples) -> Samples:
    """The parts of all the samples, in order."""
    rows = pc.list_flatten(samples.parts)
    return Samples.from_arrow(pa.table(rows.flatten(), rows.type.names))


def read_parts(read: Read, parse: Parse, limit: int, folder: Folder, samples: Samples) -> Iterator[Sample]:
    """Fetch the parts with `read`, and parse them. A sample whose parts hold more than `limit` bytes is a reject."""
    keys, parts = samples.keys.to_pylist(), parts_of(samples)
    roles, counts = parts.details["role"].to_pylist(), pc.list_value_length(samples.parts).to_pylist()
    owners = np.repeat(np.arange(len(samples)), counts).tolist()
    spans = [range(*ends) for ends in pairwise(np.cumsum([0, *counts]).tolist())]

    def fetched(wanted: list[int]) -> Iterator[tuple[int, dict[int, Bytes | Reject]]]:
        """Each sample's row and parts, once all have come."""
        arrived: dict[int, dict[int, Bytes | Reject]] = defaultdict(dict)
        unpacked: Counter[int] = Counter()  # A compressed member is larger than the size that was planned.
        for part in read(folder, parts.take(wanted)):
            row, data = owners[wanted[part.row]], part.data
            if isinstance(data, bytes | memoryview):
                unpacked[row] += len(data)
                data = data if unpacked[row] <= limit else too_large(unpacked[row], limit)
            assert isinstance(data, bytes | memoryview | Reject)
            arrived[row][wanted[part.row]] = data
            if len(arrived[row]) == counts[row]:
                yield row, arrived.pop(row)

    def sample(row: int, own: dict[int, Bytes | Reject]) -> Sample:
        whole = [(roles[at], data) for at in spans[row] if not isinstance(data := own[at], Reject)]
        try:
            if len(whole) < len(own):
                raise next(data for at in spans[row] if isinstance(data := own[at], Reject))
            own.clear()
            return Sample(row, keys[row], parse(whole))
        except Reject as reject:  # Its traceback would keep the bytes.
            return Sample(row, keys[row], Reject(reject.reason, reject.detail))

    wanted: list[int] = []
    for row, size in enumerate(samples.sizes.to_pylist()):
        if size > limit:
            yield Sample(row, keys[row], too_large(size, limit))
        elif size > _READ_ALONE and samples.blocks is None:
            yield sample(*list(fetched(list(spans[row]))).pop())
        else:
            wanted += spans[row]
    if samples.blocks is not None and parts.offsets is not None:
        wanted.sort(key=list(zip(parts.files.to_pylist(), parts.offsets.to_pylist(), strict=True)).__getitem__)
    for row, own in fetched(wanted):
        yield sample(row, own)
