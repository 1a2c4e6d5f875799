"""From a reading to its data sets: filling in what the kernel left open, from the first samples."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from typing import Any, cast

import pyarrow as pa

from prep.errors import PrepError, Reject, Unusable
from prep.fields import KEY, LABEL, AnyField
from prep.format import names
from prep.format.manifest import read_if_sound, to_json
from prep.kernels import PerSplit, Resolved, Resolves, RunsCode, calls_of
from prep.kernels.user.calls import Calls, check_fields
from prep.kernels.user.resolved import UserKernel
from prep.prepare.commit.output import Output, split_folder
from prep.prepare.context import Context
from prep.prepare.execute.probe import Probe, Probing, first_samples
from prep.prepare.execute.task import Phase
from prep.prepare.job import Job
from prep.prepare.plan.assign_shards import mean_size
from prep.prepare.plan.changes import check_recipe
from prep.prepare.plan.plan import Plan, versions
from prep.prepare.plan.saved import Earlier
from prep.prepare.plan.scan import Scan, Scanner, Split, as_saved
from prep.prepare.plan.sift import part_hashes
from prep.prepare.plan.survey import Packed, estimated
from prep.prepare.work import claim, read_one
from prep.records import Record, Roles
from prep.serialise import deserialise, serialise
from prep.sources.cells import field_names
from prep.sources.layout import Layout
from prep.sources.scenes import read_records
from prep.sources.source import ScanResult

_FIRST_SAMPLES = 100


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
    job, output, splits = scanner.job, scanner.output, []
    kernel = resolve_kernel(scanner, scanned, _published_columns(scanner))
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


def _published_columns(scanner: Scanner) -> Sequence[AnyField]:
    """The kernel's, of episodes or clouds that this very job finished. Format 1 has fewer than it would now choose."""
    job = scanner.job
    if job.overwrite or job.kernel.kind not in ("episodes", "points"):
        return ()
    for own in scanner.output.published.values():
        if own.plan.format_version == 1:
            check_recipe(own.folder, own.plan.recipe, job.recipe())
            return Earlier.of(own).made
    return ()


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
