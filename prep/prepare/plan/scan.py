"""From a job to its samples: everything that is decided before the output is touched."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from prep.errors import PrepError, Reject, Unusable
from prep.fields import KEY, LABEL
from prep.format.agreement import SplitSchema, hash_classes
from prep.format.manifest import numbered_classes, read_class_names, read_manifest
from prep.kernels import Recipe, Resolved
from prep.prepare.context import Context
from prep.prepare.execute.rows import Rows
from prep.prepare.job import Job
from prep.prepare.plan.assign_shards import mean_size
from prep.prepare.plan.plan import versions
from prep.records import Record
from prep.serialise import serialise
from prep.sources.advice import decide, examples
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.reading import Reading
from prep.sources.source import ScanResult, Source
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder
from prep.words import counted

_FIRST_SAMPLES = 100
_TRIED = 12


@dataclass(frozen=True)
class Scan:
    folder: Folder
    reading: Reading

    @property
    def source(self) -> Source:
        return self.reading.source

    @property
    def splits(self) -> dict[str, ScanResult]:
        return self.reading.splits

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
        return [f"  flags    {self.reading.layout.flags()}", *rows, *(f"  {note}" for note in self.reading.notes)]


@dataclass(frozen=True)
class Split:
    """One data set of a job, with nothing left open."""

    scan_result: ScanResult
    context: Context
    recipe: Recipe

    @property
    def schema(self) -> SplitSchema:
        return SplitSchema(
            self.context.output.uri, self.context.columns, self.recipe, hash_classes(self.scan_result.classes)
        )


def scan(job: Job, folder: Folder, roots: tuple[str, ...], output: str) -> Scan:
    given = None
    if job.classes_from:
        other = open_folder(job.classes_from, FIRST_CONTACT)
        given = read_class_names(other, manifest := read_manifest(other)) or numbered_classes(other, manifest)
    input = Input(
        folder,
        roots,
        output,
        Layout().adding(job),
        job.kernel.accepts,
        natural=job.order == "source" and job.class_order == "natural",
        class_order=job.class_order,
        classes=given,
        max_rejects=job.max_rejects,
    )
    return Scan(folder, decide(input))


def resolve(job: Job, scanned: Scan, root: Folder) -> list[Split]:
    """The job's data sets. What the job left open is filled in once for all, from the first samples of each in turn."""
    if job.order == "mixed" and any(result.paired for result in scanned.splits.values()):
        raise PrepError("These images are pairs, which mixing would part. Leave out --order.")
    key = ""

    def first() -> Iterator[Record]:
        nonlocal key
        for row, result in product(range(_FIRST_SAMPLES), scanned.splits.values()):
            if row < len(result.samples):
                (sample,) = scanned.source.read(result.folder or scanned.folder, result.samples.slice(row, 1))
                key = sample.key
                if not isinstance(sample.data, Reject):
                    yield sample.data

    try:
        kernel = job.kernel.resolve(first())
    except Unusable as error:
        raise error.at(key) from None
    serialise(kernel)  # Whatever the engine, so that a job that runs here runs on a cluster too.
    pa.default_memory_pool().release_unused()
    return [
        _split(job, scanned, result, kernel, open_folder(f"{root.uri}/{name}"))
        for name, result in scanned.splits.items()
    ]


def _split(job: Job, scanned: Scan, result: ScanResult, kernel: Resolved[Any], output: Folder) -> Split:
    if clashes := {column.name for column in kernel.columns()} & {column.name for column in result.columns}:
        # The user's function knows better.
        kept = {name: values for name, values in result.samples.passthrough.items() if name not in clashes}
        columns = tuple(column for column in result.columns if column.name not in clashes)
        classes = None if LABEL.name in clashes else result.classes
        result = replace(result, samples=replace(result.samples, passthrough=kept), columns=columns, classes=classes)
    context = Context(
        result.folder or scanned.folder,
        output,
        kernel,
        scanned.source,
        (*kernel.columns(), *result.columns, KEY),
        versions(),
        len(result.samples),
        mean_size(result),
        result.in_runs,
    )
    order = job.order or ("source" if result.ordered or result.paired else "mixed")
    layout = msgspec.json.decode(msgspec.json.encode(scanned.reading.layout.stated()))  # As it is read back.
    return Split(result, context, job.recipe() | {"order": order, "layout": layout})


def try_some(context: Context, result: ScanResult) -> None:
    """Raise if a few samples show that the job is bound to fail, before it replaces a finished data set."""
    count = len(result.samples)
    samples = result.samples.take(np.arange(0, count, 1 if result.in_blocks else -(-count // _TRIED))[:_TRIED])
    rows = Rows(context, samples)
    for sample in context.read(samples):
        rows.add(sample)
    if len(rows.rejects) == len(samples):
        first = rows.rejects[0]
        raise PrepError(
            f"None of the samples tried can be used, such as {first.key} ({first.reason}), "
            "so the output was left as it is."
        )
