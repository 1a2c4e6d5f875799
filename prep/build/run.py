"""A whole job, from its first check to its summary."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from prep.build import output as outputs
from prep.build.budget import Budget
from prep.build.changes import check_input, check_recipe
from prep.build.context import Context
from prep.build.engines import Engine
from prep.build.job import Job
from prep.build.plan import Plan, make_plan, versions
from prep.build.progress import Progress, say
from prep.build.scan import Scan, scan, settle, try_some
from prep.build.schedule import make_tasks
from prep.build.split_outputs import arrange, split_folder
from prep.errors import PrepError
from prep.format import names
from prep.format.census import find_leaks, read_census
from prep.format.manifest import Manifest, read_json, read_manifest, to_json
from prep.format.shard import Receipt
from prep.format.summary import leak_in_words, summary
from prep.sources.input import find_input
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder, unheard
from prep.words import counted

if TYPE_CHECKING:
    from prep.build.estimate import Estimate


@dataclass(frozen=True)
class Result:
    """What `run` did."""

    manifests: dict[str, Manifest]
    """By the URI of each data set: the output, or each split in it."""
    built: int
    """Shards that this run built. 0 if the output was finished already."""
    estimates: dict[str, "Estimate"] = field(default_factory=dict)
    """Of a dry run, which has no manifests."""

    @property
    def rows(self) -> int:
        return sum(manifest.rows for manifest in self.manifests.values())

    @property
    def rejected(self) -> int:
        return sum(manifest.samples for manifest in self.manifests.values()) - self.rows


@dataclass(frozen=True)
class _Work:
    """One data set under way."""

    context: Context
    plan: Plan
    classes: list[str] | None
    budget: Budget
    receipts: dict[str, Receipt]
    published: bool


def run(job: Job) -> Result:
    """Build whatever the job's output lacks, publish it, and print a summary.

    Safe to kill at any moment and to call again, and to call twice at once. The same input and recipe give the
    same bytes on any engine. Raises `PrepError` for all that the user can put right.
    """
    start = time.monotonic()
    if job.dry_run:
        from prep.build.dry_run import dry_run

        input_uri, output_uri = job.places()
        (folder_uri, file), root = find_input(input_uri, FIRST_CONTACT), open_folder(output_uri)
        scanned = scan(job, open_folder(folder_uri), file, root.uri)
        return Result({}, 0, dry_run(job, scanned, root, time.monotonic() - start))
    with Engine(job.engine, job.kernel, say) as engine:
        works, passed_over = _prepare(job, engine)
        built = _build(engine, works)
    labelled = [receipt.account.num_classes for work in works for receipt in work.receipts.values()]
    manifests = {}
    for work in works:
        output, receipts = work.context.output, [work.receipts[shard.name] for shard in work.plan.shards]
        if work.published:
            manifests[output.uri] = read_manifest(output)
        else:
            numbered = max(labelled) if any(receipt.account.num_classes for receipt in receipts) else 0
            if work.classes and numbered > len(work.classes):
                raise PrepError(
                    f"{output.uri} has the label {numbered - 1}, but its class list names only {len(work.classes):,}."
                )
            num_classes = max(len(work.classes or ()), numbered)
            manifests[output.uri] = outputs.commit(output, work.plan, receipts, work.classes, num_classes, passed_over)
        print(summary(output.uri, manifests[output.uri]))
    if len(works) > 1 and built:
        _tell_leaks(manifests)
    finished = all(work.published for work in works)
    print("Already finished: nothing to do." if finished else f"Finished in {time.monotonic() - start:.1f} s.")
    return Result(manifests, built)


def _prepare(job: Job, engine: Engine) -> tuple[list[_Work], int]:
    """Quick checks first, then the scan, and only when that has gone well is anything written or removed."""
    input_uri, output_uri = job.places()
    folder_uri, file = find_input(input_uri, FIRST_CONTACT)
    first_look = open_folder(output_uri, FIRST_CONTACT)
    outputs.check_ours(first_look)
    if not job.overwrite and (saved := read_json(first_look, names.PLAN, Plan)):
        check_recipe(first_look, saved.recipe, job.recipe())
    root = open_folder(output_uri)
    finished = first_look.stat(names.MANIFEST) and not job.overwrite
    if not finished:
        outputs.check_writable(first_look)
    scanned = scan(job, open_folder(folder_uri), file, root.uri, unheard if finished else engine.expect)
    count = sum(len(found.samples) for found in scanned.splits.values())
    say(f"Found {counted(count, 'sample')} in {input_uri}, read as {scanned.in_words()}.")
    arrange(root, scanned.splits, keep_others=bool(job.splits), overwrite=job.overwrite)
    return [_open(job, scanned, split, split_folder(root, split)) for split in scanned.splits], scanned.passed_over


def _open(job: Job, scanned: Scan, split: str, output: Folder) -> _Work:
    """Take up the output's plan, or make one."""
    found, kernel, recipe = settle(job, scanned, scanned.splits[split])
    context = scanned.context(found, kernel, output)

    def saved_plan() -> Plan | None:
        if plan := read_json(output, names.PLAN, Plan):
            check_recipe(output, plan.recipe, recipe)
            check_input(output, plan, found, context.layout)
        return plan

    plan = None
    if not job.overwrite:
        plan = saved_plan()
    elif not output.stat(names.MANIFEST):
        with suppress(PrepError):  # An overwrite that was interrupted resumes like any other job.
            plan = saved_plan()
    if job.overwrite and (plan is None or plan.versions != versions() or not all(map(output.stat, plan.input_parts))):
        if output.stat(names.MANIFEST):
            try_some(context, found)
        outputs.clear(output)
        plan = None
    if plan is None:
        if output.stat(names.MANIFEST) and not output.stat(names.PLAN):
            raise PrepError(
                f"{output.uri} holds a data set without its plan. Choose another output, or pass --overwrite."
            )
        outputs.mark_incomplete(output)
        plan = make_plan(context, found, recipe)
        if not output.put(names.PLAN, to_json(plan), replace=False):  # A twin of this job was quicker.
            plan = saved_plan() or plan
    receipts, published = outputs.survey(output, plan)
    budget = Budget(plan, None if found.paired else job.max_rejects, output.uri)
    if not published:
        budget.count(receipts.values())
    context = replace(context, columns=plan.columns, versions=plan.versions)
    return _Work(context, plan, found.classes, budget, receipts, published)


def _build(engine: Engine, works: list[_Work]) -> int:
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
    results = engine.run([work.context for work in works], tasks)
    with closing(Progress(total, total - sum(shard.samples for shard in missing))) as progress, closing(results):
        for number, receipt in results:
            works[number].receipts[receipt.shard.name] = receipt
            progress.add(receipt.shard.rows + len(receipt.account.rejects))
            works[number].budget.count([receipt])
    return len(missing)


def _tell_leaks(manifests: dict[str, Manifest]) -> None:
    splits = {
        uri.rpartition("/")[2]: read_census(open_folder(uri), m.shards, len(m.columns)) for uri, m in manifests.items()
    }
    for pair, (rows, _) in find_leaks(splits).items():
        print(leak_in_words(pair, len(rows)))
