"""One or more stored data sets, read as one. Rows and row groups are numbered through all of them."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.fields import BOX_LABELS, LABEL, Field, LabelSet, Number
from prep.format.manifest import Manifest
from prep.format.row_hashes import read_row_hashes
from prep.load.read.shard_pages import ShardPages
from prep.load.read.shard_reader import RowGroup, ShardReader
from prep.load.read.sparse import sparse_bytes
from prep.load.select.choices import Fixed, Items, as_array, is_ascending, places_in
from prep.ops.stored_values import Numbers, StoredValues
from prep.storage.folder import Bytes

SOURCE = Number("source")
"""A mix's column that says which of its sets a row is from. It is not stored."""


@dataclass(frozen=True)
class Member:
    reader: ShardReader
    places: Sequence[int]
    """For each of the joint columns, its own. `SOURCE` has any."""
    source: int = 0
    labels: Numbers | None = None
    """The joint number of each of its classes, and last -1, unless they are its own."""

    @cached_property
    def entries(self) -> Numbers:
        """Its index's columns, in the order of a joint index."""
        return np.array([*(2 * place + at for place in self.places for at in (0, 1)), -1])

    def renumbered(self, labels: Numbers) -> Numbers:
        return labels if self.labels is None else self.labels[np.maximum(labels, -1)]


def holds_classes(column: Field) -> bool:
    return column in (LABEL, BOX_LABELS) or isinstance(column, LabelSet)


class Stores:
    """Safe to use from many threads, to pickle and to fork."""

    def __init__(
        self, members: Sequence[Member], manifest: Manifest, class_names: list[str] | None, mixed: bool
    ) -> None:
        """`manifest` has the joint columns, and all the shards."""
        self.members, self.manifest, self.class_names, self.mixed = members, manifest, class_names, mixed
        readers = [member.reader for member in members]
        self.starts = np.cumsum([0, *(reader.manifest.rows for reader in readers)])
        """Each member's first row, and then the number of rows."""
        self._first_groups = np.cumsum([0, *(len(reader.groups) for reader in readers)])
        self._sources = np.array([member.source for member in members])
        self._renumbered = [
            column.name
            for column in manifest.columns
            if holds_classes(column) and any(member.labels is not None for member in members)
        ]
        self.remote = any(reader.folder.remote for reader in readers)

    @classmethod
    def of(cls, reader: ShardReader) -> Stores:
        return cls([Member(reader, range(len(reader.manifest.columns)))], reader.manifest, reader.class_names, False)

    @cached_property
    def group_starts(self) -> Numbers:
        each = (start + own.reader.group_starts[:-1] for start, own in zip(self.starts, self.members, strict=False))
        return np.concatenate([*each, self.starts[-1:]])

    @cached_property
    def shard_starts(self) -> Numbers:
        """Each shard's first row, and then the number of rows."""
        return np.cumsum([0, *(shard.rows for shard in self.manifest.shards)])

    @cached_property
    def _first_shards(self) -> Numbers:
        return np.cumsum([0, *(len(member.reader.manifest.shards) for member in self.members)])

    def shard_pages(self, number: int, rows: Numbers) -> tuple[ShardPages, Numbers]:
        """One shard, and for these of its rows, the address and then the size of each joint column's value."""
        member, own = self._owner(self._first_shards, number)
        pages, places = member.reader.shard_pages(own)
        places = places[rows - self.shard_starts[number]].take(member.entries[:-1], 1)
        places[:, ::2] += pages.address
        return pages, places

    @property
    def uri(self) -> str:
        return " + ".join(member.reader.folder.uri for member in self.members)

    def _owner(self, starts: Numbers, number: int) -> tuple[Member, int]:
        at = bisect_right(starts, number) - 1 if self.mixed else 0
        return self.members[at], number - int(starts[at])

    def reads(self, wanted: Items, anywhere: bool = False) -> tuple[Numbers, NDArray[np.bool_]]:
        """For each row group, the bytes that getting these ascending rows takes, and whether they are read alone.

        A data set that stays mapped is read in whole groups, unless the answer is to hold `anywhere`.
        """
        counts = np.diff(places_in(wanted, self.group_starts))
        groups = np.concatenate([member.reader.groups for member in self.members])
        mapped = np.repeat(
            [own.reader.stays_mapped and not anywhere for own in self.members], np.diff(self._first_groups)
        )
        alone = sparse_bytes(groups, counts) * ~mapped
        return np.where(alone > 0, alone, groups["size"].astype(np.int64) * (counts > 0)), alone > 0

    def row_group(self, number: int, wanted: Items | None = None) -> RowGroup:
        """With the joint columns. If some ascending rows are `wanted`, its other rows are not to be used."""
        member, own = self._owner(self._first_groups, number)
        if wanted is None:
            group = member.reader.row_group(own)
        else:
            start, stop = places_in(wanted, self.group_starts[number : number + 2])
            group = member.reader.some_rows(own, as_array(wanted[start:stop]) - self.group_starts[number])
        return RowGroup(group.content, group.index.take(member.entries, 1)) if self.mixed else group

    def values_at(self, located: Sequence[Numbers], rows: Numbers) -> dict[str, StoredValues]:
        """By column, from what shuffle windows have located for these rows."""
        table, columns = np.concatenate(located, axis=1), self.manifest.columns
        return self.joint({c.name: StoredValues(table[2 * i], table[2 * i + 1]) for i, c in enumerate(columns)}, rows)

    def joint(self, values: dict[str, StoredValues], rows: Numbers) -> dict[str, StoredValues]:
        """From what these rows' own data sets hold to the joint values, which have other labels, and `SOURCE`."""
        if not self.mixed:
            return values
        owners = self.starts[1:].searchsorted(rows, "right")
        values = values | {SOURCE.name: StoredValues.cut(self._sources[owners].view(np.uint8), len(rows))}
        for name in self._renumbered:
            (table, starts), own = self._label_table, values[name].packed()
            labels = own.as_numbers()
            table.take(np.maximum(labels, -1) + starts[owners.repeat(own.sizes >> 3)], out=labels)
            values[name] = own
        return values

    @cached_property
    def _label_table(self) -> tuple[Numbers, Numbers]:
        """Each member's joint labels after a -1, and where they begin."""
        unchanged = np.arange(self.manifest.num_classes)
        each = [
            np.append(-1, member.renumbered(unchanged[: member.reader.manifest.num_classes])) for member in self.members
        ]
        return np.concatenate(each), np.cumsum([1, *map(len, each[:-1])])

    def row(self, row: int) -> list[Bytes]:
        """The joint values of one row."""
        member, own = self._owner(self.starts, row)
        values = member.reader.row(own)
        if not self.mixed:
            return values
        values = [values[place] for place in member.places]
        for at, column in enumerate(self.manifest.columns):
            if column == SOURCE:
                values[at] = member.source.to_bytes(8, "little")
            elif holds_classes(column):
                values[at] = member.renumbered(np.frombuffer(values[at], np.int64)).tobytes()
        return values

    def scattered(self, rows: Numbers) -> dict[str, StoredValues]:
        """The joint values of rows that may lie anywhere."""
        distinct, places = np.unique(rows, return_inverse=True)
        each = zip(*self.each(self.row, distinct.tolist()), strict=True)
        return {c.name: StoredValues.joined(own)[places] for c, own in zip(self.manifest.columns, each, strict=True)}

    def each[S, T](self, read: Callable[[S], T], items: Iterable[S]) -> list[T]:
        """What `read` gives for each item. Requests to an object store run side by side."""
        if not self.remote:
            return list(map(read, items))
        with ThreadPoolExecutor(32, "prep-fetch") as pool:
            return list(pool.map(read, items))

    def column(self, column: Field, rows: Items, use: Callable[[StoredValues], NDArray[Any]]) -> NDArray[Any]:
        """What `use` makes of one column's joint values in these rows. No other column is read."""
        if not is_ascending(rows):
            support = Fixed(rows).support
            return self.column(column, support, use)[places_in(support, as_array(rows))]
        at, bounds = self.manifest.columns.index(column), places_in(rows, self.group_starts)

        def read(number: int) -> NDArray[Any]:
            (member, own), wanted = self._owner(self._first_groups, number), rows[bounds[number] : bounds[number + 1]]
            if self.mixed and column == SOURCE:
                return use(StoredValues.cut(np.full(len(wanted), member.source).view(np.uint8), len(wanted)))
            values = member.reader.column(own, member.places[at])[as_array(wanted) - self.group_starts[number]]
            if member.labels is not None and holds_classes(column):
                labels = (values := values.packed()).as_numbers()
                labels[:] = member.renumbered(labels)
            return use(values)

        each = self.each(read, np.flatnonzero(np.diff(bounds)).tolist())
        return np.concatenate(each) if each else np.empty(0, column.dtype or object)

    def value_sizes(self, column: Field) -> Numbers:
        """The bytes of one column's value in every row, from the index alone."""
        at = self.manifest.columns.index(column)

        def read(number: int) -> Numbers:
            member, own = self._owner(self._first_groups, number)
            return member.reader.index(own)[:, 2 * member.places[at] + 1].astype(np.int64)

        return np.concatenate(self.each(read, range(self._first_groups[-1])))

    def hashes(self, part: str, rows: Items) -> NDArray[Any]:
        """These rows' `content` hash or joint `label`, from the ends of the index files: a request for each shard."""
        if not is_ascending(rows):
            support = Fixed(rows).support
            return self.hashes(part, support)[places_in(support, as_array(rows))]
        shards = [(member, shard) for member in self.members for shard in member.reader.manifest.shards]
        starts = np.cumsum([0, *(shard.rows for _, shard in shards)])
        bounds, found = places_in(rows, starts), np.empty(len(rows), np.int64 if part == "label" else np.uint64)

        def read(number: int) -> None:
            (member, shard), own = shards[number], slice(bounds[number], bounds[number + 1])
            values = read_row_hashes(member.reader.folder, [shard], len(member.reader.manifest.columns))[part]
            values = values[as_array(rows[own]) - starts[number]]
            found[own] = member.renumbered(values) if part == "label" else values

        self.each(read, np.flatnonzero(np.diff(bounds)).tolist())
        return found
