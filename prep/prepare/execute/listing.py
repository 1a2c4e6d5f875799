"""Listing packed files in tasks, so that the driver need not read them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import ClassVar

import msgspec
import numpy as np

from prep.format.manifest import JsonObject, checksum, to_json
from prep.prepare.work import ListedAt, Lists, read_one, table_bytes, table_from
from prep.sources.excerpt import excerpt, has_tables, traits
from prep.sources.input import File, Input
from prep.sources.samples import Contents, Samples, without_dictionaries
from prep.sources.source import Source
from prep.storage.folder import Folder

_SECONDS_PER_BYTE = 2e-9


@dataclass(frozen=True)
class Lister:
    """What these tasks share."""

    input: Input
    source: Source
    work: Folder | None
    """None in a dry run, which keeps nothing."""


class Stretch(msgspec.Struct, frozen=True):
    """Neighbouring samples of one file, which one task converts."""

    listed_at: ListedAt
    samples: int
    input_bytes: int


class Listed(msgspec.Struct, frozen=True):
    """A task's receipt for one file."""

    file: File
    count: int
    packed: bytes
    """The samples, or an excerpt of them."""
    facts: JsonObject
    traits: list[str]
    has_tables: bool
    stretches: list[Stretch]

    @property
    def contents(self) -> Contents:
        return Contents(Samples.from_arrow(table_from(self.packed)), self.facts)


@dataclass(frozen=True)
class ListFile:
    file: File
    whole: bool
    """Whether the driver wants every sample. Otherwise it gets an excerpt."""
    stretch_bytes: int = 0
    """If set, the samples are stored in lists of about this much input, for other tasks to convert."""
    requests: int = 0
    divisible: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return f"the list of {self.file.name}"

    @property
    def seconds(self) -> float:
        return self.file.size * _SECONDS_PER_BYTE

    def steps(self, shared: Lister, retried: bool) -> Iterator[object]:
        stem = f"list-{checksum(to_json([self.file, self.whole, self.stretch_bytes]))}"
        if not (listed := shared.work and read_one(shared.work, f"{stem}.json", Listed)):
            listed = self._list(shared, stem)
            if shared.work:
                shared.work.put(f"{stem}.json", to_json(listed))
        yield listed

    def _list(self, shared: Lister, stem: str) -> Listed:
        assert shared.source.list_file
        contents = shared.source.list_file(replace(shared.input, memo={}), self.file)
        samples, name, stretches = contents.samples, self.file.name, []
        with_cells = partial(shared.source.with_cells, shared.input.folder)
        if self.whole:
            samples = with_cells(samples)
            return Listed(
                self.file, len(samples), bytes(table_bytes(samples.to_arrow())), contents.facts, [], False, []
            )
        if self.stretch_bytes and shared.work and len(samples):
            lists, ends = Lists(shared.work, stem), np.append(0, samples.sizes.to_numpy().cumsum())
            starts = np.arange(len(samples)) if samples.blocks is None else samples.block_starts()
            cuts = starts[np.flatnonzero(np.diff(ends[starts] // self.stretch_bytes, prepend=-1))].tolist()
            for start, stop in pairwise([*cuts, len(samples)]):
                own = Samples.from_arrow(without_dictionaries(samples.slice(start, stop - start).to_arrow()))
                stretches.append(Stretch(lists.add(own), len(own), int(ends[stop] - ends[start])))
            lists.flush()
        some = with_cells(excerpt(samples, found := traits(name, contents)))
        found |= traits(name, Contents(some, contents.facts)) if some.cells and not samples.cells else {}
        tables = has_tables(shared.input, samples)
        return Listed(
            self.file, len(samples), bytes(table_bytes(some.to_arrow())), contents.facts, list(found), tables, stretches
        )
