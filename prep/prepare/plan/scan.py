"""From a job to its samples: reading its input, on the driver or through tasks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import pyarrow as pa

from prep.fields import AnyField
from prep.format.agreement import SplitSchema, hash_classes
from prep.format.manifest import checksum, numbered_classes, read_class_names, to_json
from prep.format.versions import open_version
from prep.kernels import Recipe
from prep.prepare.commit.output import Output
from prep.prepare.context import Context
from prep.prepare.execute.task import StartEngine
from prep.prepare.job import Job
from prep.prepare.plan import survey as surveys
from prep.prepare.plan.plan import BY_FILES, content_of, fingerprint
from prep.prepare.plan.sift import Hashes
from prep.prepare.plan.survey import Packed, Survey, estimated
from prep.prepare.work import work_folder
from prep.sources.advice import decide, examples
from prep.sources.input import Input, find_inputs
from prep.sources.layout import Layout
from prep.sources.reading import Reading
from prep.sources.schema import NotSeen
from prep.sources.source import ScanResult, Source
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder
from prep.words import counted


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
