"""A whole job, from its first check to its summary."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Manifest, read_json, read_manifest, read_splits, to_json
from prep.format.row_hashes import find_leaks, read_row_hashes
from prep.format.shard import Receipt
from prep.format.summary import leak_in_words, summary
from prep.prepare.commit import output as outputs
from prep.prepare.commit.budget import Budget
from prep.prepare.commit.splits import Arrangement, check_siblings
from prep.prepare.context import Context
from prep.prepare.execute.engines import RunTasks, choose_engine, started
from prep.prepare.execute.schedule import make_tasks
from prep.prepare.job import Job
from prep.prepare.plan.changes import check_columns, check_input, check_recipe
from prep.prepare.plan.overlap import check_apart, check_reads_survive
from prep.prepare.plan.plan import Plan, make_plan, versions
from prep.prepare.plan.scan import Split, resolve, scan, try_some
from prep.prepare.progress import Progress, recording, report, say
from prep.serialise import serialise
from prep.sources.input import find_inputs
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.probe import check_writable
from prep.words import counted

if TYPE_CHECKING:
    from prep.prepare.estimate.estimate import Estimate


@dataclass(frozen=True)
class Result:
    """What `run` did."""

    manifests: dict[str, Manifest]
    """By the URI of each data set: the output, or each split in it."""
    built: int
    """Shards that this run built. 0 if the output was finished already."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """Of a dry run, which has no manifests."""
    messages: list[str] = field(default_factory=list)
    """All that the job printed, or would have printed if it were not quiet, except its progress."""

    @cached_property
    def leaks(self) -> dict[tuple[str, str], int]:
        """For each two splits that share samples, how many. It is read from the output when first asked for."""
        hashes = {
            uri.rpartition("/")[2]: read_row_hashes(open_folder(uri), manifest.shards, len(manifest.columns))
            for uri, manifest in self.manifests.items()
            if len(self.manifests) > 1
        }
        return {pair: len(rows) for pair, (rows, _) in find_leaks(hashes).items()}

    @property
    def rows(self) -> int:
        return sum(manifest.rows for manifest in self.manifests.values())

    @property
    def rejected(self) -> int:
        return sum(manifest.samples for manifest in self.manifests.values()) - self.rows


@dataclass(frozen=True)
class Work:
    """One data set under way."""

    context: Context
    plan: Plan
    classes: list[str] | None
    budget: Budget
    receipts: dict[str, Receipt]
    published: bool
    passed_over: int
    sibling_classes: int
    """The most classes in a split that stays beside this job's."""


def run(job: Job, *, quiet: bool = False) -> Result:
    """Build whatever the job's output lacks, publish it, and print a summary.

    Safe to kill at any moment and to call again, and to call twice at once. The same input and recipe give the
    same bytes on any engine. Raises `PrepError` for all that the user can put right.

    With `quiet`, nothing is printed. The result holds the messages either way.
    """
    with recording(quiet) as messages:
        return _run(job, messages)


def _run(job: Job, messages: list[str]) -> Result:
    start = time.monotonic()
    if job.dry_run:
        from prep.prepare.estimate.dry_run import dry_run

        inputs, output_uri = job.places()
        (folder_uri, roots), root = find_inputs(inputs, FIRST_CONTACT), open_folder(output_uri)
        scanned = scan(job, open_folder(folder_uri), roots, root.uri)
        return Result({}, 0, dry_run(job, scanned, root, time.monotonic() - start), messages)
    with ExitStack() as stack:
        kernel, choice = serialise(job.kernel), choose_engine(job.engine)
        engine = cache(lambda: stack.enter_context(started(choice, kernel)))
        works = prepare(job, engine)
        built = _build(engine, works)
        # The commit comes before leaving Ray, so that no fault in that can cost the data set.
        result = Result(_commit(works), built, messages=messages)
        for pair, count in result.leaks.items() if built else ():
            report(leak_in_words(pair, count))
    finished = all(work.published for work in works)
    report("Already finished: nothing to do." if finished else f"Finished in {time.monotonic() - start:.1f} s.")
    return result


def prepare(job: Job, start_engine: Callable[[], object]) -> list[Work]:
    """Plan each data set, or take up its plan. Until every check has gone well, only a probe is written."""
    inputs, output_uri = job.places()
    folder_uri, roots = find_inputs(inputs, FIRST_CONTACT)
    first_look, root = open_folder(output_uri, FIRST_CONTACT), open_folder(output_uri)
    for uri in inputs:
        check_apart(open_folder(uri), root)
    outputs.check_ours(first_look)
    if not job.overwrite and (saved := read_json(first_look, names.PLAN, Plan)):
        check_recipe(first_look, saved.recipe, job.recipe())
    if job.overwrite or not first_look.stat(names.MANIFEST):
        check_writable(first_look)
        if job.overwrite or not read_splits(first_look):
            start_engine()  # Its workers get ready during the listing.
    scanned = scan(job, open_folder(folder_uri), roots, root.uri)
    count = sum(len(result.samples) for result in scanned.splits.values())
    say(f"Found {counted(count, 'sample')} in {' and '.join(inputs)}, read as {scanned.in_words()}.")
    for line in scanned.lines():
        say(line)
    arrangement = Arrangement.of(root, scanned.splits, keep_others=bool(job.splits))
    check_reads_survive(root, arrangement.replaced, scanned, job.classes_from if job.overwrite else None)
    arrangement.check(job.overwrite, adding=bool(job.splits))
    splits = resolve(job, scanned, root)
    most_classes = check_siblings(arrangement.siblings(), [split.schema for split in splits])
    if job.overwrite and any(root.stat(f"{name}/{names.MANIFEST}".lstrip("/")) for name in arrangement.replaced):
        for split in splits:
            try_some(split.context, split.scan_result)
    plans = [_usable_plan(split, job.overwrite) for split in splits]
    arrangement.apply()
    for split, plan in zip(splits, plans, strict=True):  # All go first, or a kill could leave old splits beside new.
        if job.overwrite and not plan:
            outputs.clear(split.context.output)
    return [
        _start_work(job, *pair, scanned.reading.passed_over, most_classes) for pair in zip(splits, plans, strict=True)
    ]


def _saved_plan(split: Split) -> Plan | None:
    """Raises if the output has a plan that is not this job's."""
    output = split.context.output
    if plan := read_json(output, names.PLAN, Plan):
        check_recipe(output, plan.recipe, split.recipe)
        check_input(output, plan, split.scan_result, split.recipe["layout"])
        if plan.content:
            check_columns(output, plan.columns, split.context.columns)
    return plan


def _usable_plan(split: Split, overwrite: bool) -> Plan | None:
    """The plan to go on with, if there is one. An overwrite that was interrupted resumes like any other job."""
    output = split.context.output
    if not overwrite:
        if output.stat(names.MANIFEST) and not output.stat(names.PLAN):
            raise PrepError(
                f"{output.uri} holds a data set without its plan. Choose another output, or pass --overwrite."
            )
        return _saved_plan(split)
    with suppress(PrepError):
        plan = None if output.stat(names.MANIFEST) else _saved_plan(split)
        if plan and plan.versions == versions() and all(map(output.stat, plan.input_parts)):
            return plan
    return None


def _start_work(job: Job, split: Split, plan: Plan | None, passed_over: int, sibling_classes: int) -> Work:
    """Take up the plan, or make one."""
    result, output = split.scan_result, split.context.output
    if plan is None:
        outputs.mark_incomplete(output)
        plan = make_plan(split.context, result, split.recipe)
        if not output.put(names.PLAN, to_json(plan), replace=False):  # A twin of this job was quicker.
            plan = _saved_plan(split) or plan
    receipts, published = outputs.survey(output, plan)
    budget = Budget(plan, None if result.paired else job.max_rejects, output.uri)
    if not published:
        budget.count(receipts.values())
    context = replace(split.context, columns=plan.columns, versions=plan.versions)
    return Work(context, plan, result.classes, budget, receipts, published, passed_over, sibling_classes)


def _commit(works: list[Work]) -> dict[str, Manifest]:
    """Publish each data set that is not published yet, and print its summary."""
    highest = max(receipt.account.num_classes for work in works for receipt in work.receipts.values())
    manifests = {}
    for work in works:
        output, receipts = work.context.output, [work.receipts[shard.name] for shard in work.plan.shards]
        if work.published:
            manifest = read_manifest(output)
        else:
            numbered = highest if any(receipt.account.num_classes for receipt in receipts) else 0
            if work.classes and numbered > len(work.classes):
                raise PrepError(
                    f"{output.uri} has the label {numbered - 1}, but its class list names only {len(work.classes):,}."
                )
            num_classes = len(work.classes) if work.classes else numbered and max(numbered, work.sibling_classes)
            manifest = outputs.commit(output, work.plan, receipts, work.classes, num_classes, work.passed_over)
        manifests[output.uri] = manifest
        report(summary(output.uri, manifest))
    return manifests


def _build(engine: Callable[[], tuple[RunTasks, str]], works: list[Work]) -> int:
    tasks = [
        task
        for number, work in enumerate(works)
        for task in make_tasks(number, work.context, [s for s in work.plan.shards if s.name not in work.receipts])
    ]
    missing = [shard for task in tasks for shard in task.shards]
    if not missing:
        return 0
    if kept := sum(len(work.receipts) for work in works):
        say(f"Resuming: {kept:,} of {kept + len(missing):,} shards are already there.")
    total = sum(work.plan.samples for work in works)
    run_tasks, where = engine()
    say(f"Building {counted(len(missing), 'shard')} {where}.")
    results = run_tasks([work.context for work in works], tasks)
    with closing(Progress(total, total - sum(shard.samples for shard in missing))) as progress, closing(results):
        for number, receipt in results:
            works[number].receipts[receipt.shard.name] = receipt
            progress.add(receipt.shard.rows + len(receipt.account.rejects))
            works[number].budget.count([receipt])
    return len(missing)
