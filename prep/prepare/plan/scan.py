"""From a job to its samples and its kernel: everything that is decided before anything is converted."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, cast

import msgspec
import pyarrow as pa

from prep.errors import PrepError, Reject, Unusable
from prep.fields import KEY, LABEL, AnyField
from prep.format import names
from prep.format.agreement import SplitSchema, hash_classes
from prep.format.manifest import checksum, numbered_classes, read_class_names, read_if_sound, to_json
from prep.format.versions import open_version
from prep.kernels import PerSplit, Recipe, Resolved, Resolves, RunsCode, calls_of
from prep.kernels.user.calls import Calls, check_fields
from prep.kernels.user.resolved import UserKernel
from prep.prepare.commit.output import Output, split_folder
from prep.prepare.context import Context
from prep.prepare.execute.probe import Probe, Probing, first_samples
from prep.prepare.execute.task import Phase, StartEngine
from prep.prepare.job import Job
from prep.prepare.plan import survey as surveys
from prep.prepare.plan.assign_shards import mean_size
from prep.prepare.plan.plan import BY_FILES, Plan, content_of, fingerprint, versions
from prep.prepare.plan.sift import Hashes, part_hashes
from prep.prepare.plan.survey import Packed, Survey, estimated
from prep.prepare.work import claim, read_one, work_folder
from prep.records import Record, Roles
from prep.serialise import deserialise, serialise
from prep.sources.advice import decide, examples
from prep.sources.cells import field_names
from prep.sources.input import Input, find_inputs
from prep.sources.layout import Layout
from prep.sources.reading import Reading
from prep.sources.scenes import read_records
from prep.sources.schema import NotSeen
from prep.sources.source import ScanResult, Source
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder
from prep.words import counted

_FIRST_SAMPLES = 100


@dataclass(frozen=True)
class Scan:
    input: Input
    reading: Reading
    survey: Survey | None = None
    """Set if the reading is of excerpts."""

    @property
    def folder(self) -> Folder:
        return self.input.folder

    @property
    def source(self) -> Source:
        return self.reading.source

    @property
    def splits(self) -> dict[str, ScanResult]:
        return self.reading.splits

    def found(self) -> str:
        count = sum(estimated(result.samples) for result in self.splits.values())
        return "about " * bool(self.survey) + counted(count, "sample")

    def in_words(self) -> str:
        count, unused = self.reading.passed_over, self.reading.unused
        if not count:
            return self.source.description
        example = f" such as {', '.join(unused)}" if unused else ""
        return f"{self.source.description}, passing over {counted(count, 'other file')}{example}"

    def lines(self) -> list[str]:
        """The layout as flags, a few rows as they were read, and whatever else the user should know."""
        rows = [
            f"  {'' if i else 'such as':<8} {key}{f'  label {label}' * bool(label)}{f'  split {split}' * bool(split)}"
            for i, (key, label, split) in enumerate(examples(self.splits))
        ]
        notes = (f"  {note}" for note in self.reading.choices.notes)
        return [f"  flags    {self.reading.layout.flags()}", *rows, *notes]


@dataclass(frozen=True)
class Split:
    """One data set of a job, with nothing left open."""

    name: str
    """As the reading has it."""
    result: ScanResult | None
    """The samples to convert, or an excerpt of them. An update may have none."""
    context: Context
    recipe: Recipe
    classes: list[str] | None
    inputs: pa.Table
    """A listing of every file on which its rows depend."""
    by_files: bool = False
    """Whether `result` is an excerpt."""
    parts: Hashes | None = None
    """Which parts and boxes each sample has, if there are any, with those that need no converting."""
    classes_open: bool = False
    """Whether converting may still add to the class list."""
    earlier: str = ""
    """A hash of what it keeps of an earlier version."""

    @property
    def schema(self) -> SplitSchema:
        return SplitSchema(
            self.context.output.uri,
            self.context.columns,
            self.recipe,
            None
            if self.classes_open or getattr(self.context.kernel, "names_classes", False)
            else hash_classes(self.classes),
        )

    @property
    def source_columns(self) -> tuple[AnyField, ...]:
        return self.context.columns[len(self.context.kernel.columns()) : -1]

    @cached_property
    def content(self) -> str:
        """A hash of what is converted, which is the same for a copy of the input."""
        if self.result and not self.by_files:
            return content_of(self.result)
        layout = {name: value for name, value in self.recipe["layout"].items() if name != "allow"}
        return BY_FILES + checksum(to_json([fingerprint(self.inputs.drop_columns("version")), layout, self.classes]))


def as_saved(layout: Layout) -> Recipe:
    """As it is read back from JSON."""
    return msgspec.json.decode(msgspec.json.encode(layout.stated()), type=Recipe)


def given_classes(job: Job) -> list[str] | None:
    if not job.classes_from:
        return None
    other = open_folder(job.classes_from, FIRST_CONTACT)
    return read_class_names(other, manifest := open_version(other).manifest) or numbered_classes(other, manifest)


def open_input(job: Job, inputs: Sequence[str], output: str) -> Input:
    folder, roots = find_inputs(inputs, FIRST_CONTACT)
    return Input(
        open_folder(folder),
        roots,
        output,
        Layout().adding(job),
        job.kernel.accepts,
        natural=job.order == "source" and job.class_order == "natural",
        class_order=job.class_order,
        classes=given_classes(job),
        max_rejects=job.max_rejects,
    )


@dataclass(frozen=True)
class Scanner:
    """Reads one job's input: on the driver if that is quick, and otherwise through tasks."""

    job: Job
    output: Output
    engine: StartEngine
    used: list[Folder] = field(default_factory=list)
    """The work folders that the job has had."""

    def work(self, *key: object) -> Folder:
        self.used.append(work_folder(self.output.root, self.output.number + 1, *key))
        return self.used[-1]

    def scan(self, input: Input, packed: Packed | None, whole: bool = False) -> Scan:
        """`packed` are the input's files, if they are that. Unless `whole`, the reading may be of excerpts."""
        if not packed or packed.size <= surveys.SMALL_BYTES:
            return Scan(input, decide(input))
        key = (
            "lists",
            packed.source.description,
            input.sample_names,
            input.accepts.column,
            input.accepts.fields,
            input.layout.choice_of_columns,
            input.layout.table,
        )
        work = None if self.job.dry_run else self.work(*key)
        by_files = not whole and packed.stand_alone and self.job.order != "source"
        if by_files and (scanned := self.from_excerpts(packed.survey(work, self.engine))):
            return scanned
        input = packed.in_full(work, self.engine)
        return Scan(input, decide(input))

    def from_excerpts(self, survey: Survey) -> Scan | None:
        """None if they can't settle the layout."""
        with suppress(NotSeen):
            if not survey.has_tables and not (reading := decide(input := survey.sample())).layout.table:
                return Scan(input, reading, survey)
        return None


def resolve_kernel(scanner: Scanner, scanned: Scan | None, saved: Sequence[AnyField] = ()) -> Resolved[Any]:
    """What the job left open is filled in once for all splits, from the first samples of each in turn."""
    job, results, key = scanner.job, list(scanned.splits.values()) if scanned else [], ""
    if job.order == "mixed" and any(result.paired for result in results):
        raise PrepError("These images are pairs, which mixing would part. Leave out --order.")

    if calls := calls_of(job.kernel):
        return _probed(scanner, calls, scanned, saved)

    def first() -> Iterator[Record]:
        nonlocal key
        for row, result in product(range(_FIRST_SAMPLES), results):
            if scanned and row < len(result.samples):
                (sample,) = read_records(scanned.source, result.folder or scanned.folder, result.samples.slice(row, 1))
                key = sample.key
                if not isinstance(sample.data, Reject):
                    yield sample.data

    try:
        kernel = cast(Resolves[Any], job.kernel).resolve(first(), saved)
    except Unusable as error:
        raise error.at(key) from None
    serialise(kernel)  # Whatever the engine, so that a job that runs here runs on a cluster too.
    pa.default_memory_pool().release_unused()
    return kernel


def _probed(scanner: Scanner, calls: Calls, scanned: Scan | None, saved: Sequence[AnyField]) -> UserKernel:
    """A class is tried on a worker, since the job's own machine may lack the memory or the GPU."""
    splits = scanned.splits if scanned else {}
    for name, result in splits.items():
        check_fields(calls.code, field_names(result), f" of {name}" * bool(name))
    roles = max((result.roles for result in splits.values()), key=lambda own: len(own.masks), default=Roles())
    firsts = [
        (own.folder or scanned.folder, first_samples(own.samples))
        for own in splits.values()
        if scanned and own.roles == roles and len(own.samples)
    ]
    probing = Probing(cast(RunsCode, scanner.job.kernel), scanned.source if scanned else None, firsts, saved, roles)
    if firsts and (calls.code.is_class or calls.gpus):
        with closing(scanner.engine()[0](Phase(probing, [Probe()], [], False, calls.gpus))) as results:
            (kernel,) = map(deserialise, results)
    else:
        kernel = probing.resolved()
    if calls.deterministic or scanner.job.dry_run:
        return kernel
    # The size of its rows decides which samples share a batch, so a job that resumes must take the first guess.
    claim(work := scanner.work("growth", scanner.job.recipe(), [own.keys[:1].to_pylist() for _, own in firsts]))
    work.put("growth.json", to_json(kernel.growth), replace=False)
    return replace(kernel, growth=read_one(work, "growth.json", float) or kernel.growth)


def resolve(scanner: Scanner, packed: Packed | None, scanned: Scan, widened: bool = False) -> list[Split]:
    """The job's data sets. They are `widened` after a sample did not fit, unless they are published."""
    job, output, kernel, splits = scanner.job, scanner.output, resolve_kernel(scanner, scanned), []
    for name, result in scanned.splits.items():
        own: Any = kernel
        if isinstance(kernel, PerSplit):
            published = None if job.overwrite else output.published.get(output.name(name))
            plan = published and published.saved
            if not (published or widened or job.overwrite or job.dry_run):
                plan = read_if_sound(split_folder(output.root, output.name(name)), names.PLAN, Plan)
            own = kernel.widened() if widened and not published else kernel
            own = own.for_split(result.roles, plan.columns if plan else (), final=bool(published))
        splits.append(split_of(job, output, packed, scanned, name, own))
    return splits


def split_of(job: Job, output: Output, packed: Packed | None, scanned: Scan, name: str, kernel: Resolved[Any]) -> Split:
    result = scanned.splits[name]
    parts = part_hashes(result.samples, job.kernel.accepts)
    if clashes := {column.name for column in kernel.columns()} & {column.name for column in result.columns}:
        # The user's function knows better.
        kept = {name: values for name, values in result.samples.passthrough.items() if name not in clashes}
        columns = tuple(column for column in result.columns if column.name not in clashes)
        classes = None if LABEL.name in clashes else result.classes
        result = replace(result, samples=replace(result.samples, passthrough=kept), columns=columns, classes=classes)
    context = Context(
        result.folder or scanned.folder,
        split_folder(output.root, output.name(name)),
        output.root,
        kernel,
        scanned.source,
        (*kernel.columns(), *result.columns, KEY),
        versions(),
        estimated(result.samples),
        mean_size(result),
    )
    order = job.order or ("source" if result.ordered or result.paired else "mixed")
    recipe = job.recipe() | {"order": order, "layout": as_saved(scanned.reading.layout)}
    inputs = inputs_of(result, packed, scanned.reading.layout)
    return Split(
        name, result, context, recipe, result.classes, inputs, bool(scanned.survey), parts, bool(scanned.survey)
    )


def inputs_of(result: ScanResult, packed: Packed | None, layout: Layout) -> pa.Table:
    """Where files stand alone, every split has them all, so that an update knows which ones it has seen."""
    return packed.inputs if packed and packed.stand_alone and not layout.spans_files else result.inputs
