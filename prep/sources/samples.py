"""Where samples are, and what is known of them before they are read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from prep.errors import Reject
from prep.sources.input import File
from prep.sources.pattern import INSIDE, Paths
from prep.storage.folder import listing_batch

_PROBLEM = pa.struct({"reason": pa.string(), "detail": pa.string()})


@dataclass(frozen=True)
class Samples:
    """Samples as Arrow columns of one length, since there may be tens of millions."""

    files: pa.ChunkedArray
    versions: pa.ChunkedArray
    """Of the files, as they were listed."""
    sizes: pa.ChunkedArray
    """In bytes."""
    members: pa.ChunkedArray | None = None
    """Where a file holds several samples, each one's name or number in it."""
    offsets: pa.ChunkedArray | None = None
    """Where samples are packed in their files, each one's place."""
    blocks: pa.ChunkedArray | None = None
    """A block is a stretch of input that can only be read front to back, such as a gzip stream or a row group.

    Neighbours with the same number are in one block.
    """
    names: pa.ChunkedArray | None = None
    """Where samples have keys already, as the rows of a prepared data set do."""
    parts: pa.ChunkedArray | None = None
    """Where samples are put together from several files or byte ranges, a list of those. See `parts.py`."""
    boxes: pa.ChunkedArray | None = None
    """Where samples have boxes, what their kernel gets of them: a list of `corners`, a `height` and a `width`."""
    problems: pa.ChunkedArray | None = None
    """For each sample that is already known to be a reject, the reason and detail, and null for the others."""
    positions: pa.ChunkedArray | None = None
    """Once the plan has given these samples a shard, each one's place in it."""
    passthrough: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """By column, the values that go into the rows without passing through the kernel, such as labels."""
    cells: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """A table's columns under their own names, until they have become the label and the other passthrough columns."""
    fields: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """The label and the columns that the user's code asks for."""
    details: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """Whatever else a source's `scan` leaves for its own `read`. Nothing else looks at it."""

    LISTING: ClassVar[pa.Schema] = listing_batch([], [], []).schema

    @classmethod
    def of_files(cls, listing: pa.Table) -> Samples:
        return cls(listing["file"], listing["version"], listing["size"])

    @classmethod
    def packed(
        cls, file: File, offsets: ArrayLike, sizes: ArrayLike, members: ArrayLike, **details: ArrayLike
    ) -> Samples:
        """Samples at these places in one file."""
        offsets, sizes = np.asarray(offsets, np.int64), np.asarray(sizes, np.int64)
        same = np.zeros(len(offsets), np.int32)
        names, versions = (pa.DictionaryArray.from_arrays(same, [value]) for value in (file.name, file.version))
        samples = cls(names, versions, sizes, members, offsets, details=details)
        return cls.from_arrow(samples.to_arrow())

    @classmethod
    def concat(cls, each: Iterable[Samples]) -> Samples:
        """A column that some of them lack is null there."""
        return cls.from_arrow(pa.concat_tables([own.to_arrow() for own in each], promote_options="permissive"))

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Samples:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        mappings = {
            owner: {name.partition(".")[2]: values for name, values in columns.items() if name.startswith(f"{owner}.")}
            for owner in ("passthrough", "cells", "fields", "details")
        }
        return cls(**{name: values for name, values in columns.items() if "." not in name}, **mappings)

    def to_arrow(self) -> pa.Table:
        """As one table, without a copy. Only `from_arrow` knows what its columns mean."""
        columns: dict[str, pa.ChunkedArray] = {}
        for name, value in vars(self).items():
            if isinstance(value, Mapping):
                columns |= {f"{name}.{inner}": values for inner, values in value.items()}
            elif value is not None:
                columns[name] = value
        return pa.table(columns)

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: ArrayLike) -> Samples:
        return self.from_arrow(self.to_arrow().take(rows if np.size(rows) else np.empty(0, np.int64)))

    def filter(self, mask: ArrayLike) -> Samples:
        return self.from_arrow(self.to_arrow().filter(mask))

    def slice(self, start: int, count: int) -> Samples:
        return self.from_arrow(self.to_arrow().slice(start, count))

    @property
    def keys(self) -> pa.ChunkedArray:
        """Each one's name in the output: `file`, or `file#member`."""
        if self.members is None or self.names is not None:
            return self.files if self.names is None else self.names
        text = pa.large_string()
        return pc.binary_join_element_wise(self.files.cast(text), self.members.cast(text), pa.scalar("#", text))

    @property
    def listing(self) -> pa.Table:
        """Of samples that are whole files."""
        return pa.table({"file": self.files, "size": self.sizes, "version": self.versions})

    @property
    def paths(self) -> Paths:
        """What patterns are matched to: a file's path, or an archive's and then its member's."""
        text = pa.large_string()
        if self.members is None or self.members.type != text:
            return Paths(self.files.cast(text))
        return Paths(pc.binary_join_element_wise(self.files.cast(text), self.members, pa.scalar(INSIDE, text)), True)

    def block_starts(self) -> NDArray[np.intp]:
        """The first row of each block. Without blocks, all the samples count as one."""
        return np.flatnonzero([1] if self.blocks is None else np.diff(self.blocks.to_numpy(), prepend=-1))

    def with_passthrough(self, name: str, values: ArrayLike) -> Samples:
        column = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        return replace(self, passthrough={**self.passthrough, name: column})

    def with_problem(self, mask: pa.ChunkedArray, reason: str) -> Samples:
        """Mark samples as rejects. An earlier reason stands."""
        if not pc.any(mask).as_py():
            return self
        problems = problems_of([Reject(reason)]).take(pc.if_else(mask, 0, None))
        return replace(self, problems=problems if self.problems is None else pc.coalesce(self.problems, problems))

    def rejects(self) -> dict[int, Reject]:
        """The problems, by row."""
        problems = [] if self.problems is None else self.problems.to_pylist()
        return {row: Reject(**problem) for row, problem in enumerate(problems) if problem}


class Contents(NamedTuple):
    """What one packed file holds, before any layout is applied."""

    samples: Samples
    facts: dict[str, Any]
    """JSON values that its source needs besides. `unused` and `passed` tell of members that are no samples."""


def shared_facts(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a file's facts that hold for any run of its samples, such as its columns."""
    return {name: value for name, value in facts.items() if name not in ("unused", "passed")}


def problems_of(rejects: Iterable[Reject | None]) -> pa.ChunkedArray:
    """For `Samples.problems`."""
    return pa.chunked_array([[reject and (reject.reason, reject.detail) for reject in rejects]], _PROBLEM)


def without_dictionaries(table: pa.Table) -> pa.Table:
    fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))
