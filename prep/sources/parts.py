"""Samples that are put together from parts. A part is a file, an archive's member or a byte range.

A `FileFormat` says which names belong together, and parses their bytes. It works alike in folders and in archives.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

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
    whole_folder: bool = False
    """Whether the sample is the first part's folder, which is then no class of its own."""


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
    roles = [role for group in groups for role, _ in group.parts]
    firsts = replace(candidates.take([group.parts[0][1] for group in groups]), offsets=None, details={})
    whole = _made_of(firsts, parts, roles, [len(group.parts) for group in groups])
    if any(folders := [group.whole_folder for group in groups]):
        name, paths = ("files", whole.files) if whole.members is None else ("members", whole.members)
        own: Any = {name: pc.if_else(folders, pc.replace_substring_regex(paths, "/[^/]*$", ""), paths)}
        whole = replace(whole, **own)
    return replace(whole, problems=problems_of(group.problem for group in groups))


def with_parts(samples: Samples, role: str, others: Sequence[tuple[str, Samples, NDArray[np.int32]]]) -> Samples:
    """Each sample as its own first part, in that role, and then one of each of the others.

    Those are a role, some files, and each sample's row among them, or a number below 0 if it has none.
    """
    if not others:
        return samples
    each = [samples, *(files.take(rows.clip(0)) for _, files, rows in others)]
    bare = (replace(own, cells={}, passthrough={}, problems=None, boxes=None) for own in each)
    parts = Samples.concat(Samples.from_arrow(without_dictionaries(own.to_arrow())) for own in bare)
    rows, kinds = np.nonzero(np.column_stack([np.ones(len(samples), bool), *(rows >= 0 for _, _, rows in others)]))
    roles = np.array([role, *(own for own, _, _ in others)], object)[kinds]
    return _made_of(samples, parts.take(kinds * len(samples) + rows), roles, np.bincount(rows))


def _made_of(samples: Samples, parts: Samples, roles: ArrayLike, counts: ArrayLike) -> Samples:
    """Each sample has so many of the parts, in turn."""
    details = {**parts.details, "role": pa.array(roles, pa.string())}
    table, starts = (
        without_dictionaries(replace(parts, details=details).to_arrow()),
        np.append(0, counts).cumsum(dtype=np.int64),
    )
    rows = pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
    return replace(
        samples,
        sizes=pa.chunked_array([np.diff(np.append(0, parts.sizes.to_numpy()).cumsum()[starts])]),
        parts=pa.chunked_array([pa.LargeListArray.from_arrays(starts, rows)]),
    )


def files_of(samples: Samples) -> Samples:
    """The samples, or if they have parts, those."""
    return samples if samples.parts is None else parts_of(samples)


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

    def fetched(wanted: list[int]) -> Iterator[tuple[int, dict[int, Any]]]:
        """Each sample's row and parts, once all have come."""
        arrived: dict[int, dict[int, Any]] = defaultdict(dict)
        unpacked: Counter[int] = Counter()  # A compressed member is larger than the size that was planned.
        for part in read(folder, parts.take(wanted)):
            row, data = owners[wanted[part.row]], part.data
            if isinstance(data, bytes | memoryview):
                unpacked[row] += len(data)
                data = data if unpacked[row] <= limit else too_large(unpacked[row], limit)
            arrived[row][wanted[part.row]] = data
            if len(arrived[row]) == counts[row]:
                yield row, arrived.pop(row)

    def sample(row: int, own: dict[int, Any]) -> Sample:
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
