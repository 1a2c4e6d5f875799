"""A finished data set's bytes, checked as they are read: whole row groups, or single rows."""

import os
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import batched
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import GROUP, Group, Shard, read_class_names
from prep.format.versions import kept_versions, open_version
from prep.load.read.cache import Cache, Check
from prep.load.read.shard_pages import PagedIndex, ShardPages, index_is_sound, room_for
from prep.load.read.sparse import is_sound, read_values
from prep.machine import usable_memory
from prep.ops.stored_values import Numbers, StoredValues
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Bytes, Denied, Folder, Missing, Span, sizes_in
from prep.storage.local import map_file, read_ahead

_MOST_MAPS = 16384
"""Linux allows a process 65,530."""
_MOST_LOOKUPS = 16
_FETCHES = 3
"""Bytes that fail their checksum are fetched again, since the fault may be the network's."""
_MOST_PAGED = 4096
"""Shards whose index is kept. The checksums of a full one's pages take 32 kB."""


@dataclass(frozen=True)
class RowGroup:
    """A row group, at hand."""

    content: NDArray[np.uint8]
    index: NDArray[np.uint32]
    """For each row: the offset and size in `content` of each column's value, then the row's checksum."""


class ShardReader:
    """Safe to use from many threads, to pickle and to fork."""

    def __init__(
        self,
        uri: str | os.PathLike[str],
        version: int | None,
        cache_dir: str | os.PathLike[str] | None,
        cache_bytes: int | None,
    ) -> None:
        self.manifest, self.version = open_version(open_folder(uri, FIRST_CONTACT), version)
        self.folder = open_folder(uri)
        self.class_names = read_class_names(self.folder, self.manifest)
        self._hidden: set[str] = set()
        """The shards that were last found under `_prep/`. They move there when a newer version drops them."""
        self._check_present()
        self.cache = Cache.open(cache_dir, cache_bytes) if self.folder.remote else None
        self.groups = np.frombuffer(b"".join(shard.packed for shard in self.manifest.shards), GROUP)
        self.group_starts = np.append(0, self.groups["rows"].astype(np.int64).cumsum())
        """The first row of each group, and then the number of rows."""
        per_shard = [len(shard.packed) // GROUP.itemsize for shard in self.manifest.shards]
        self._shard_of = np.repeat(np.arange(len(per_shard)), per_shard)
        self._shard_starts = np.cumsum([0, *(shard.rows for shard in self.manifest.shards)])
        self._entry_bytes = names.index_row_bytes(len(self.manifest.columns))
        self._checked: set[int] = set()
        self._kept: dict[int, RowGroup] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value
            for name, value in vars(self).items()
            if name not in ("_mapped", "_at_hand", "_starts", "_paged")
        }
        return state | {"_kept": {}}

    def row_group(self, number: int) -> RowGroup:
        """One row group. Its pages are let go with it, unless the data set is small enough to stay mapped."""
        if number in self._kept:
            return self._kept[number]
        group, (shard, _), spans = self._group(number), self._place(number), self._spans(number)
        if self.cache:
            fetch = partial(self._fetch, spans, group)
            entry = memoryview(
                self.cache.get(
                    f"{group.checksum:016x}{group.index_checksum:016x}",
                    spans[0].size + spans[1].size,
                    fetch,
                    lambda data: not _flawed(spans, group, [data[: group.size], data[group.size :]]),
                )
            )
            parts: list[Bytes] = [entry[: group.size], entry[group.size :]]
        else:
            parts = [self._map(shard.name, shard.size)[group.offset : group.offset + group.size], self._read(spans[1])]
            self._read_ahead(shard, group.offset, group.size)
            if number not in self._checked and (name := _flawed(spans, group, parts)):
                raise self._damaged(name, "fails its checksum")
        loaded = RowGroup(np.frombuffer(parts[0], np.uint8), np.frombuffer(parts[1], "<u4").reshape(group.rows, -1))
        if number not in self._checked:
            if (loaded.index[:, :-1:2].astype(np.int64) + loaded.index[:, 1::2]).max() > group.size:
                raise self._damaged(spans[1].name, "points outside its shard")
            self._checked.add(number)
        if self.stays_mapped:
            self._kept[number] = loaded
        return loaded

    def row(self, row: int) -> list[Bytes]:
        """The stored values of one row. Reads no more than those, unless all the data set fits in the cache."""
        number = bisect_right(self._starts, row) - 1
        row -= self._starts[number]
        if at_hand := self._at_hand(number):
            content, entries = at_hand
            *places, check = entries[row * self._entry_bytes : (row + 1) * self._entry_bytes].cast("I")
            values: list[Bytes] = [content[at : at + size] for at, size in zip(places[::2], places[1::2], strict=True)]
        else:
            content_span, entries_span = self._spans(number)
            entry = Span(entries_span.name, entries_span.start + row * self._entry_bytes, self._entry_bytes)
            *places, check = memoryview(self._read(entry)).cast("I")
            values = read_values(np.array([[*places, check]]), partial(self._read_within, content_span))
        if not is_sound(values, check):
            shard, first = self._place(number)
            raise self._damaged(shard.name, f"fails the checksum of its row {first + row}")
        return values

    def some_rows(self, number: int, rows: Numbers) -> RowGroup:
        """A row group in which only these ascending rows are there. No more is read, and they are checked."""
        group, (content, _), index = self._group(number), self._spans(number), self.index(number).copy()
        entries, width = index[rows], len(self.manifest.columns)
        sizes = entries[:, 1::2].astype(np.int64).ravel()
        starts = sizes.cumsum() - sizes

        def sound(data: Bytes) -> bool:
            values = StoredValues(starts, sizes, np.frombuffer(data, np.uint8)).views()
            return all(map(is_sound, batched(values, width, strict=True), entries[:, -1].tolist(), strict=True))

        def read() -> Bytes:
            return b"".join(read_values(entries, partial(self._read_within, content)))

        key = f"{group.checksum:016x}{xxhash.xxh3_64_hexdigest(rows.tobytes())}"
        data = self._cached(key, content._replace(size=int(sizes.sum())), sound, read, "fails the checksum of a row")
        index[rows, :-1:2] = starts.reshape(-1, width)
        return RowGroup(np.frombuffer(data, np.uint8), index)

    def column(self, number: int, column: int) -> StoredValues:
        """One column of a group, without the rest of its bytes. The values have no checksum of their own."""
        places = self.index(number)[:, :-1].astype(np.int64).reshape(-1, len(self.manifest.columns), 2)
        (starts, sizes), (content, _) = places[:, column].T, self._spans(number)
        (data,) = self._read_within(content, [(int(starts[0]), max(1, int((starts + sizes).max() - starts[0])))])
        return StoredValues(starts - starts[0], sizes, np.frombuffer(data, np.uint8))

    def shard_pages(self, number: int) -> tuple[ShardPages, Numbers]:
        """One shard, with none of its pages read yet. Then for each row, each value's offset in it and its size."""
        shard, (places, checksums, checked) = self.manifest.shards[number], self._paged(number)

        def fetch(start: int, size: int, sound: Check, here: Bytes | None) -> Bytes:
            key = xxhash.xxh3_128_hexdigest(f"{shard.checksum}/{start}/{size}".encode())
            return self._cached(key, Span(shard.name, start, size), sound, None if here is None else lambda: here)

        if self.cache:
            content = room_for(shard.size)
        else:
            content = np.frombuffer(
                (self._mapped if self.stays_mapped else self._map)(shard.name, shard.size), np.uint8
            )
        loaded = checked if self.stays_mapped else np.zeros_like(checked)
        ahead, damaged = partial(self._read_ahead, shard), partial(self._damaged, shard.name, "fails its checksum")
        return ShardPages(content, checksums, loaded, fetch if self.cache else None, ahead, damaged), places

    @cached_property
    def _paged(self) -> Callable[[int], PagedIndex]:
        def read(number: int) -> PagedIndex:
            shard, columns = self.manifest.shards[number], len(self.manifest.columns)
            span = Span(names.index(shard.name), 0, shard.index_bytes(columns))
            data = self._cached(shard.checksum + shard.pages_checksum, span, partial(index_is_sound, shard, columns))
            index = PagedIndex.of(shard, columns, data)
            if (index.places[:, ::2] + index.places[:, 1::2]).max() > shard.size:
                raise self._damaged(span.name, "points outside its shard")
            return index

        return lru_cache(_MOST_PAGED)(read)

    def _cached(
        self,
        key: str,
        span: Span,
        sound: Check,
        read: Callable[[], Bytes] | None = None,
        finding: str = "fails its checksum",
    ) -> Bytes:
        """The bytes of `span`, or as many that `read` gives of its file. They are checked."""

        def fetch() -> list[Bytes]:
            for _ in range(_FETCHES):
                if sound(data := read() if read else self._read(span)):
                    return [data]
            raise self._damaged(span.name, finding)

        return self.cache.get(key, span.size, fetch, sound) if self.cache else fetch()[0]

    def read_footer[T](self, read: Callable[[BinaryIO], T]) -> T:
        """What `read` makes of the first shard's file."""

        def opened(name: str) -> T:
            with self.folder.open(name) as file:
                return read(file)

        return self._wherever(self.manifest.shards[0].name, opened)

    def index(self, number: int) -> NDArray[np.uint32]:
        """As `RowGroup.index`, without the group's bytes."""
        group, (_, span) = self._group(number), self._spans(number)

        def sound(data: Bytes) -> bool:
            return bool(xxhash.xxh3_64_intdigest(data) == group.index_checksum)

        data = self._cached(f"{group.index_checksum:032x}", span, sound)
        index = np.frombuffer(data, "<u4").reshape(group.rows, -1)
        if (index[:, :-1:2].astype(np.int64) + index[:, 1::2]).max() > group.size:
            raise self._damaged(span.name, "points outside its shard")
        return index

    def _read_within(self, content: Span, places: list[tuple[int, int]]) -> list[Bytes]:
        """Some offsets and sizes of a row group's bytes."""

        def read(name: str) -> list[Bytes]:
            found = dict(self.folder.read_spans([Span(name, content.start + at, size) for at, size in places]))
            if any(len(found[number]) != size for number, (_, size) in enumerate(places)):
                raise self._damaged(content.name, "is cut off")
            return [found[number] for number in range(len(places))]

        return self._wherever(content.name, read)

    def _check_present(self) -> None:
        """Raise for a shard or an index that is missing or cut off, which an epoch might meet hours from now."""
        columns, shards = len(self.manifest.columns), self.manifest.shards
        sizes = {s.name: s.size for s in shards} | {names.index(s.name): s.index_bytes(columns) for s in shards}
        found = file_sizes(self.folder, list(sizes))
        for place in (names.hidden, str):  # A shard may be on its way to the top just now.
            if absent := {place(s.name): s.name for s in shards if s.name not in found}:
                there = file_sizes(self.folder, list(absent))
                found |= {shard: there[name] for name, shard in absent.items() if name in there}
                self._hidden.update(shard for name, shard in absent.items() if name in there and name != shard)
        if wrong := [name for name, size in sizes.items() if found.get(name) != size]:
            name, more = wrong[0], f", and {len(wrong) - 1:,} more files are not whole" * (len(wrong) > 1)
            finding = (
                f"is damaged: it has {found[name]:,} bytes, not {sizes[name]:,}" if name in found else "is missing"
            )
            raise self._damaged(name, finding + more)

    def _damaged(self, name: str, finding: str) -> PrepError:
        with suppress(PrepError):
            if self.version not in (kept := kept_versions(self.folder)):
                return PrepError(
                    f"Version {self.version} of {self.folder.uri} has been removed, and the newest is {max(kept)}. "
                    "Open the data set again. To let running readers outlast more updates, raise --keep."
                )
        return PrepError(
            f"{self.folder.uri}/{name} {finding}. "
            "`prep verify` lists the damage, and running the job again rebuilds deleted shards."
        )

    def _wherever[T](self, name: str, read: Callable[[str], T]) -> T:
        """Read a file. A shard is looked for in both its places, since a job may move it at any moment."""
        is_shard = name.endswith(".parquet")
        for tries_left in reversed(range(3 if is_shard else 1)):
            was_hidden = name in self._hidden
            # To a reader that may not list, S3 says that an absent file is denied.
            with suppress(Missing, FileNotFoundError, *[Denied] * bool(tries_left)):
                return read(names.hidden(name) if was_hidden else name)
            if is_shard:
                (self._hidden.discard if was_hidden else self._hidden.add)(name)
        raise self._damaged(name, "is missing, or cut off")

    def _group(self, number: int) -> Group:
        return Group._make(self.groups[number].item())

    @cached_property
    def _starts(self) -> list[int]:
        starts: list[int] = self.group_starts.tolist()
        return starts

    def _place(self, number: int) -> tuple[Shard, int]:
        """A group's shard, and its first row there."""
        shard = self._shard_of[number]
        return self.manifest.shards[shard], int(self.group_starts[number] - self._shard_starts[shard])

    @cached_property
    def stays_mapped(self) -> bool:
        """Mapping a page again costs half as much as copying it."""
        return not self.cache and len(self.groups) < _MOST_MAPS and self.manifest.bytes < usable_memory() / 4

    @property
    def fits_in_cache(self) -> bool:
        return bool(self.cache and self.manifest.bytes < self.cache.limit * 0.8 and len(self.groups) < _MOST_MAPS)

    def _spans(self, number: int) -> list[Span]:
        """A group's bytes, and its part of the index."""
        group, (shard, first) = self._group(number), self._place(number)
        entries = Span(names.index(shard.name), first * self._entry_bytes, group.rows * self._entry_bytes)
        return [Span(shard.name, group.offset, group.size), entries]

    @cached_property
    def _at_hand(self) -> Callable[[int], list[memoryview] | None]:
        """From a group to views of those two, or None where rows must be fetched one by one."""

        def views(number: int) -> list[memoryview] | None:
            if not self.cache:
                shard, _ = self._place(number)
                sizes = shard.size, shard.index_bytes(len(self.manifest.columns))
                spans = zip(self._spans(number), sizes, strict=True)
                return [self._mapped(span.name, size)[span.start :][: span.size] for span, size in spans]
            if not self.fits_in_cache:
                return None
            loaded = self.row_group(number)
            return [loaded.content.data, loaded.index.data.cast("B")]

        return lru_cache(_MOST_MAPS)(views)

    @cached_property
    def _mapped(self) -> Any:
        return lru_cache(_MOST_MAPS)(self._map)

    def _map(self, name: str, size: int) -> memoryview:
        try:
            data = self._wherever(name, lambda name: map_file(f"{self.folder.uri}/{name}"))
        except OSError as error:
            raise PrepError(f"Can't read {self.folder.uri}/{name}: {error}.") from None
        if len(data) != size:
            raise self._damaged(name, f"is damaged: it has {len(data):,} bytes, not {size:,}")
        return data

    def _read_ahead(self, shard: Shard, start: int, size: int) -> None:
        self._wherever(shard.name, lambda name: read_ahead(f"{self.folder.uri}/{name}", start, size))

    def _read(self, span: Span) -> Bytes:
        return self._wherever(span.name, lambda name: self.folder.read_span(span._replace(name=name)))

    def _fetch(self, spans: list[Span], group: Group) -> list[Bytes]:
        for _ in range(_FETCHES):
            parts = list(map(self._read, spans))
            if not (name := _flawed(spans, group, parts)):
                return parts
        raise self._damaged(name, "fails its checksum")


def file_sizes(folder: Folder, wanted: list[str]) -> dict[str, int]:
    """The sizes of at least those wanted files that exist. On S3, a listing gives a thousand for each request."""
    if folder.remote and len(wanted) > _MOST_LOOKUPS:
        with suppress(Denied):
            return sizes_in(folder)
    with ThreadPoolExecutor(_MOST_LOOKUPS) as pool:
        entries = (pool.map if folder.remote else map)(folder.stat, wanted)
        return {name: entry.size for name, entry in zip(wanted, entries, strict=True) if entry}


def _flawed(spans: list[Span], group: Group, parts: list[Bytes]) -> str:
    """The name of the file whose part is not as the manifest says, if any."""
    checks = zip(spans, parts, (group.checksum, group.index_checksum), strict=True)
    return next((span.name for span, part, expected in checks if xxhash.xxh3_64_intdigest(part) != expected), "")
