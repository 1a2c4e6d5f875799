"""Converting a unit of packed input, whose samples the driver has never seen.

A unit is a few small files, or a stretch of a large one. Its task lists it, applies the settled layout, and writes
pieces. It also tells of samples that are unlike those from which the layout was chosen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import LABEL
from prep.format.manifest import JsonObject, to_json
from prep.prepare.context import Context
from prep.prepare.execute.build import builds, finished
from prep.prepare.execute.listing import Stretch
from prep.prepare.plan.assign_shards import batch_rows, shuffled
from prep.prepare.work import table_bytes
from prep.sources.excerpt import has_tables, rows_from, traits, weighted
from prep.sources.input import File, Input
from prep.sources.reading import Reading, read
from prep.sources.samples import Contents, Samples
from prep.sources.streams import compression, unpacked
from prep.storage.folder import Folder, check_version, listing_batch
from prep.storage.held import HeldFolder

HELD_BYTES = 512 << 20
"""A task holds files of up to so much, unpacked, so that it fetches and unpacks them only once."""
_MOST_NEW_TRAITS = 64


@dataclass(frozen=True)
class Converting(Sequence[Context]):
    """What these tasks share. To a `Build`, it is the contexts."""

    input: Input
    """With the settled layout and its schema."""
    splits: Sequence[str]
    """Those to convert, as the reading names them."""
    contexts: Sequence[Context]
    traits: frozenset[str] | None
    """Of the samples from which the layout was chosen. None if it can't be chosen again, as in an update."""
    seed: int
    most_rows: int | None
    """In a piece."""

    def __len__(self) -> int:
        return len(self.contexts)

    def __getitem__(self, number: int) -> Context:  # type: ignore[override]
        return self.contexts[number]


class Novel(msgspec.Struct, frozen=True):
    """A few samples of one file that may call for another layout."""

    file: str
    traits: list[str]
    packed: bytes
    facts: JsonObject


class Unit(msgspec.Struct, frozen=True):
    """A task's receipt for what it read. The unit is done once its pieces have their receipts too."""

    number: int
    novel: list[Novel]
    has_tables: bool
    misfit: bool = False
    """Whether the layout or the schema failed here, so that nothing was converted."""
    pieces: list[tuple[int, str, int, int]] = []
    """Each one's context, name, samples and bytes of input."""
    classes: list[str] = []
    """Those that the schema lacks."""
    findings: list[tuple[str, str]] = []
    idle: list[str] = []
    notes: list[str] = []
    passed_members: int = 0
    untaken: int = 0
    untaken_keys: list[str] = []


def unit_receipt(number: int) -> str:
    return f"unit-{number:06}.json"


@dataclass(frozen=True, slots=True)
class ConvertUnit:
    number: int
    files: list[File]
    stretch: tuple[Folder, Stretch, JsonObject] | None
    """For part of a file that has been listed: the folder of its list, the part, and the file's facts."""
    samples: float
    """An estimate, unless it is a stretch."""
    seconds: float
    requests: int
    divisible: bool

    @property
    def name(self) -> str:
        return f"unit {self.number}, from {self.files[0].name},"

    def steps(self, shared: Converting, retried: bool) -> Iterator[object]:
        source, work = shared[0].source, shared[0].work
        assert source.list_file and shared.input.schema
        nothing = pa.table(listing_batch([], [], []))
        input = replace(shared.input, memo={"listing": (nothing, nothing, 0)})
        if self.stretch:
            folder, stretch, facts = self.stretch
            contents = {
                self.files[0].name: Contents(source.with_cells(input.folder, stretch.listed_at.load(folder)), facts)
            }
        else:
            input = replace(input, folder=_holding(input.folder, self.files) if source.read_through else input.folder)
            contents = {file.name: source.listed_in_full(input, file) for file in self.files}
        files = pa.table(listing_batch(*zip(*self.files, strict=True)))
        try:
            reading: Reading | None = read(replace(input, contents=contents), (source, files))
        except PrepError:  # If the fault is the input's, the driver meets it when it reads these samples.
            reading = None
        if reading and reading.splits.keys() - input.schema.columns.keys():  # type: ignore[union-attr]
            reading = None
        tables = shared.traits is not None and any(has_tables(input, own.samples) for own in contents.values())
        unit = Unit(self.number, list(self._novel(shared, contents, reading)), tables and not self.stretch, not reading)
        batches = self._batches(shared, reading) if reading and not unit.has_tables else {}
        if reading:
            unit = _with_reading(unit, reading, batches, len(shared.input.schema.classes or ()))
        again = not work.put(unit_receipt(self.number), to_json(unit), replace=False)
        yield unit
        for number, own in batches.items():
            for name in list(own) if again else ():
                if piece := finished(shared[number], name):
                    del own[name]
                    yield number, piece
            assert reading
            result = reading.splits[shared.splits[number]]
            classes = result.classes if holds_names(input, result.samples) else None
            yield from builds(number, replace(shared[number], input=input.folder), own, classes)

    def _batches(self, shared: Converting, reading: Reading) -> dict[int, dict[str, Samples]]:
        """By context, each piece's samples."""
        batches: dict[int, dict[str, Samples]] = {}
        for number, split in enumerate(shared.splits):
            if result := reading.splits.get(split):
                rows = batch_rows(result, shared[number].kernel, shared.most_rows, shared_out=False)
                batches[number] = {
                    f"piece-{self.number:06}-{number}-{first:09}.bin": shuffled(
                        result.samples.slice(first, rows), shared.seed, self.number, first
                    )
                    for first in range(0, len(result.samples), rows)
                }
        return batches

    def _novel(self, shared: Converting, contents: dict[str, Contents], reading: Reading | None) -> Iterator[Novel]:
        untaken = pa.array(reading.choices.untaken_keys if reading else [], pa.large_string())
        for name, (samples, facts) in contents.items() if shared.traits is not None else ():
            found = {} if reading and self.stretch else traits(name, contents[name])
            new = [trait for trait in found if not reading or trait not in (shared.traits or ())][:_MOST_NEW_TRAITS]
            rows = [found[trait] for trait in new]
            if not reading:
                rows += np.linspace(0, len(samples), 8, dtype=int).tolist()
            if len(untaken):
                rows += np.flatnonzero(pc.is_in(samples.keys, untaken)).tolist()
            if rows:
                some = weighted(rows_from(samples, rows), 0)
                yield Novel(name, new, bytes(table_bytes(some.to_arrow())), facts)


def holds_names(input: Input, samples: Samples) -> bool:
    """Whether a piece of these samples stores the names of any classes, whose numbers are not known until the merge."""
    return input.classes is None and LABEL.name in samples.passthrough


def _with_reading(unit: Unit, reading: Reading, batches: dict[int, dict[str, Samples]], known: int) -> Unit:
    return msgspec.structs.replace(
        unit,
        pieces=[
            (number, name, len(samples), pc.sum(samples.sizes).as_py())
            for number, own in batches.items()
            for name, samples in own.items()
        ],
        classes=(reading.classes or [])[known:],
        findings=[(finding.check, finding.text) for finding in reading.findings],
        idle=reading.idle,
        notes=[note for note in reading.choices.notes if note.startswith("Dropped")],
        passed_members=reading.passed_members,
        untaken=reading.choices.untaken,
        untaken_keys=reading.choices.untaken_keys,
    )


def _holding(folder: Folder, files: Sequence[File]) -> Folder:
    """With as many of the files in memory as fit, unless they are plain files on a disk."""
    held, room = {}, HELD_BYTES
    for file in files:
        check_version(folder, file.name, file.version)
        if folder.remote or compression(folder, file.name):
            with unpacked(folder, file.name) as stream:
                data = stream.read(room + 1)
            if len(data) <= room:
                held[file.name], room = data, room - len(data)
    return cast(Folder, HeldFolder(folder, held))
