"""Large packed input, which tasks read. The driver chooses the layout from excerpts, and then deals out whole files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format.manifest import checksum, to_json
from prep.prepare.context import Context
from prep.prepare.execute.listing import Listed, Lister, ListFile
from prep.prepare.execute.schedule import converting_seconds
from prep.prepare.execute.task import Needs, Phase, StartEngine
from prep.prepare.execute.units import HELD_BYTES, ConvertUnit, Novel
from prep.prepare.plan.assign_shards import SHARD_BYTES, share_of
from prep.prepare.plan.plan import fingerprint, versions
from prep.prepare.progress import say
from prep.prepare.work import claim, table_from
from prep.sources.advice import GO_ON
from prep.sources.choices import Choices
from prep.sources.excerpt import WEIGHT, file_kind, tables_beside, weighted
from prep.sources.input import TABLE, File, Input, files_in, named
from prep.sources.layout import Unclear
from prep.sources.natural import in_natural_order
from prep.sources.ranges import REQUEST_BYTES
from prep.sources.registry import recognise, with_given_tables
from prep.sources.samples import Contents, Samples, shared_facts
from prep.sources.source import Source
from prep.storage.folder import Folder
from prep.words import counted

SMALL_BYTES = 64 << 20
"""The driver reads so much in less time than a round of tasks takes."""
_LEAST_LARGE = 32 << 20
"""A file that is smaller than this is never shared among tasks."""
_LOOKED_AT, _MOST_KINDS = 4, 64
"""Small files that are listed before the layout is chosen: a few from all over, and the first of each kind of name."""


@dataclass(frozen=True)
class Packed:
    """The input's files, where they each hold many samples."""

    input: Input
    source: Source
    files: pa.Table

    @classmethod
    def of(cls, input: Input) -> Packed | None:
        """None too if it is unclear what holds the samples, which a full reading then reports."""
        own = with_given_tables(replace(input, choices=Choices()))
        try:
            source, files = recognise(own)
        except PrepError:
            return None
        return cls(input, source, in_natural_order(files)) if source.list_file else None

    @cached_property
    def inputs(self) -> pa.Table:
        return self.source.inputs(self.input, self.files)

    @cached_property
    def chosen(self) -> list[File]:
        return files_in(self.input.chosen(self.files))

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.chosen)

    @property
    def stand_alone(self) -> bool:
        """Whether a file's rows depend on nothing but that file."""
        spanning = replace(self.input.layout, layout=self.source.name).spans_files
        return self.source.files_stand_alone and not (spanning or with_given_tables(self.input).is_table)

    def glance(self, stated: object) -> str:
        """A hash of all that a reading with these flags depends on, or "" if that may lie outside the input."""
        input = self.input
        tables = named(input.others, TABLE) if input.was_listed else self.files[:0]
        loose = set(tables["file"].to_pylist()) if input.layout.table else ()
        if with_given_tables(input).is_table or any(t not in loose and "#" not in t for t in input.layout.table or ()):
            return ""
        return checksum(to_json([fingerprint(self.inputs), fingerprint(tables), stated, input.classes]))

    def portable(self) -> Input:
        """The input, as tasks get it."""
        return replace(with_given_tables(self.input), memo={}, contents={}, only=None, choices=Choices())

    def list_files(self, tasks: Sequence[ListFile], work: Folder | None, engine: StartEngine) -> dict[str, Listed]:
        """By name, in the order of the tasks."""
        run, where = engine()
        if work:
            claim(work)
            say(f"Listing {len(tasks):,} of {counted(len(self.chosen), 'packed file')} {where}.")
        needs = [Needs(self.input.folder, work, versions())] if work else []
        try:
            with closing(run(Phase(Lister(self.portable(), self.source, work), tasks, needs))) as results:
                listed = {own.file.name: own for own in results}
        except Unclear as doubt:
            raise PrepError(*doubt.args, GO_ON, *(option.flags() for option in doubt.options)) from None
        return {task.file.name: listed[task.file.name] for task in tasks}

    def in_full(self, work: Folder | None, engine: StartEngine) -> Input:
        """The input with every file listed, for a layout that needs all the samples at once."""
        listed = self.list_files([ListFile(file, whole=True) for file in self.chosen], work, engine)
        return replace(self.input, contents={name: own.contents for name, own in listed.items()})

    def survey(self, work: Folder | None, engine: StartEngine) -> Survey:
        """List the large files, which are then shared among tasks, and a few of the others."""
        large = min(HELD_BYTES, max(_LEAST_LARGE, self.size / 64))
        firsts = list({file_kind(file.name): file for file in reversed(self.chosen)}.values())[-_MOST_KINDS:]
        spread = [self.chosen[at] for at in np.linspace(0, len(self.chosen) - 1, _LOOKED_AT, dtype=int)]
        wanted, each = {*firsts, *spread}, share_of(self.size)
        tasks = [
            ListFile(file, False, each * (file.size > large))
            for file in self.chosen
            if file in wanted or (work and file.size > large)
        ]
        return Survey(self, work, self.list_files(tasks, work, engine))


@dataclass(frozen=True)
class Survey:
    """What the driver knows of a large packed input."""

    packed: Packed
    work: Folder | None
    listed: dict[str, Listed]
    novel: Sequence[Novel] = ()
    """What converting has turned up since."""

    @cached_property
    def samples_per_byte(self) -> float:
        return sum(own.count for own in self.listed.values()) / max(
            1, sum(own.file.size for own in self.listed.values())
        )

    @property
    def has_tables(self) -> bool:
        """Whether a table may name the samples, which takes all of them to find out."""
        packed = self.packed
        if packed.input.settled or packed.source.name not in ("tar", "zip"):
            return False
        samples = self.samples_per_byte * packed.size
        return any(own.has_tables for own in self.listed.values()) or tables_beside(packed.input, packed.files, samples)

    @property
    def traits(self) -> frozenset[str]:
        return frozenset().union(*(own.traits for own in self.listed.values()), *(own.traits for own in self.novel))

    def sample(self) -> Input:
        """The input, with excerpts in place of its files. Their weights add up to an estimate of the whole."""
        total, seen = Counter[str](), Counter[str]()
        for file in self.packed.chosen:
            total[kind := file_kind(file.name)] += file.size
            seen[kind] += file.size * (file.name in self.listed)
        contents = {}
        for name, listed in self.listed.items():
            (samples, facts), kind = listed.contents, file_kind(name)
            weight = listed.count / max(1, len(samples)) * total[kind] / max(1, seen[kind])
            contents[name] = Contents(weighted(samples, weight), facts)
        for novel in self.novel:
            samples = Samples.from_arrow(table_from(novel.packed))
            if novel.file in contents:
                before = contents[novel.file].samples
                samples = Samples.concat([before, samples.filter(pc.invert(pc.is_in(samples.offsets, before.offsets)))])
                samples = samples.take(pc.sort_indices(samples.offsets))
            contents[novel.file] = Contents(samples, novel.facts)
        only = pa.array(list(contents), pa.large_string())
        return replace(self.packed.input, contents=contents, only=only, extent="biased" if self.novel else "sample")

    def units(self, context: Context) -> list[ConvertUnit]:
        def unit(number: int, files: list[File], at: int | None) -> ConvertUnit:
            size, stretch = sum(file.size for file in files), None
            samples = size * self.samples_per_byte
            if at is not None:
                assert self.work
                listed = self.listed[files[0].name]
                own = listed.stretches[at]
                facts = shared_facts(listed.facts) if at else listed.facts
                size, samples, stretch = own.input_bytes, own.samples, (self.work, own, facts)
            requests = len(files) + size // REQUEST_BYTES
            seconds = converting_seconds(context, samples, size, requests)
            divisible = size > SHARD_BYTES and context.worth_sharing
            return ConvertUnit(number, files, stretch, samples, seconds, requests * context.input.remote, divisible)

        return [unit(number, *own) for number, own in enumerate(self.cuts())]

    def cuts(self) -> Iterator[tuple[list[File], int | None]]:
        """Each unit's files, and which stretch it is, if it is one."""
        held: list[File] = []
        size, most = 0, share_of(self.packed.size)
        for file in self.packed.chosen:
            stretches = self.listed[file.name].stretches if file.name in self.listed else []
            if held and (stretches or size + file.size > most):
                yield held, None
                held, size = [], 0
            yield from (([file], at) for at in range(len(stretches)))
            if not stretches:
                held.append(file)
                size += file.size
        if held:
            yield held, None


def estimated(samples: Samples) -> int:
    """How many samples these are, or stand for."""
    return round(pc.sum(samples.details[WEIGHT]).as_py() or 0) if WEIGHT in samples.details else len(samples)
