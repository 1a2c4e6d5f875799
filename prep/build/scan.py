"""From a job to its samples: everything that is decided before the output is touched."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from prep.build.context import Context
from prep.build.deal import mean_size
from prep.build.job import Job
from prep.build.plan import versions
from prep.build.rows import Rows
from prep.errors import PrepError, Reject, Unusable
from prep.format.columns import KEY
from prep.format.manifest import read_classes, read_manifest
from prep.kernels import Settled
from prep.sources import recognise
from prep.sources.classes import share_classes
from prep.sources.input import Input
from prep.sources.source import CARRIED, Found, Source
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder, unheard
from prep.words import counted

_FIRST_SAMPLES = 100
_TRIED = 12


@dataclass(frozen=True)
class Scan:
    folder: Folder
    source: Source
    splits: dict[str, Found]
    passed_over: int
    unused: str
    """One of those files that the user might miss, if there is one."""

    def in_words(self) -> str:
        if not self.passed_over:
            return self.source.description
        example = f" such as {self.unused}" if self.unused else ""
        return f"{self.source.description}, passing over {counted(self.passed_over, 'other file')}{example}"

    def context(self, found: Found, kernel: Settled, output: Folder) -> Context:
        columns = (*kernel.columns(), *found.columns, KEY)
        input = found.folder or self.folder
        return Context(
            input,
            output,
            kernel,
            self.source.name,
            columns,
            versions(),
            len(found.samples),
            mean_size(found),
            found.in_runs,
        )


def scan(job: Job, folder: Folder, file: str | None, output: str, on_files: Callable[[int], None] = unheard) -> Scan:
    given = None
    if job.classes_from:
        other = open_folder(job.classes_from, FIRST_CONTACT)
        given = read_classes(other, read_manifest(other))
    input = Input(
        folder,
        file,
        output,
        job.splits,
        job.image_column,
        job.label_column,
        tuple(job.recipe().get("suffixes", ())),
        natural=job.order == "source" and job.class_order == "natural",
        on_files=on_files,
    )
    source, files = recognise(input, job.kernel.kind, job.layout)
    splits = {name: found for name, found in source.scan(input, files).items() if len(found.samples)}
    if not splits:
        hint = " Archives inside archives are not opened." if source.name in ("tar", "zip") else ""
        raise PrepError(f"{input.uri} was read as {source.description}, but holds no samples.{hint}")
    if lacking := [name for name in job.splits or () if name not in splits]:
        has = f"the splits {', '.join(splits)}" if any(splits) else "no splits"
        raise PrepError(f"{input.uri} has no split named {lacking[0]}: it has {has}.")
    # Splits that this job leaves out still have their say in the class list.
    splits = share_classes(splits, job.class_order, given)
    inputs = list({id(found.inputs): found.inputs for found in splits.values()}.values())
    passed_over = input.passed_over(sum(map(len, inputs))) + sum(found.passed_over for found in splits.values())
    return Scan(
        folder, source, {name: splits[name] for name in job.splits or splits}, passed_over, input.unused(inputs)
    )


def settle(job: Job, scanned: Scan, found: Found) -> tuple[Found, Settled, dict[str, Any]]:
    """The samples, the kernel and the recipe, with what the job left open filled in from the first samples."""
    if found.paired and job.order == "mixed":
        raise PrepError("These images are pairs, which mixing would part. Leave out --order.")
    key = ""

    def first() -> Iterator[Any]:
        nonlocal key
        for row in range(min(_FIRST_SAMPLES, len(found.samples))):
            (sample,) = scanned.source.read(found.folder or scanned.folder, found.samples.slice(row, 1))
            key = sample.key
            if not isinstance(sample.data, Reject):
                yield sample.data

    try:
        kernel = job.kernel.settle(first())
    except Unusable as error:
        raise error.at(key) from None
    if clashes := {column.name for column in kernel.columns()} & {column.name for column in found.columns}:
        samples = found.samples.drop_columns([CARRIED + name for name in clashes])  # The user's function knows better.
        found = replace(
            found, samples=samples, columns=tuple(c for c in found.columns if c.name not in clashes), classes=None
        )
    pa.default_memory_pool().release_unused()
    return (
        found,
        kernel,
        job.recipe() | {"order": job.order or ("source" if found.ordered or found.paired else "mixed")},
    )


def try_some(context: Context, found: Found) -> None:
    """Raise if a few samples show that the job is bound to fail, before it replaces a finished data set."""
    count = len(found.samples)
    samples = found.samples.take(np.arange(0, count, 1 if found.in_blocks else -(-count // _TRIED))[:_TRIED])
    rows = Rows(context, samples)
    for sample in context.read(samples):
        rows.add(sample)
    if len(rows.rejects) == len(samples):
        first = rows.rejects[0]
        raise PrepError(
            f"None of the samples tried can be used, such as {first.key} ({first.reason}), "
            "so the output was left as it is."
        )
