"""A whole job, from its first check to its summary."""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from prep.errors import PrepError
from prep.format.manifest import Manifest
from prep.format.row_hashes import find_leaks, read_row_hashes
from prep.format.shard import NO_ROWS
from prep.format.summary import leak_in_words, summary
from prep.format.versions import history, newest_number
from prep.kernels import gpus_of
from prep.kernels.user import code as user_code
from prep.prepare.commit.output import Output, split_folder
from prep.prepare.commit.swap import swap
from prep.prepare.commit.sweep import sweep, unswept, was_interrupted
from prep.prepare.execute.engines import choose_engine, started
from prep.prepare.execute.task import StartEngine
from prep.prepare.job import Job
from prep.prepare.plan.changes import changed_input, check_recipe
from prep.prepare.plan.overlap import check_apart
from prep.prepare.plan.saved import check_erased
from prep.prepare.plan.scan import Scanner, open_input
from prep.prepare.plan.survey import Packed
from prep.prepare.plan.update import is_complete, plan_update
from prep.prepare.produce import Produced, Producer, tell
from prep.prepare.progress import recording, report, say
from prep.prepare.rerun import is_current, is_damaged, note_inputs
from prep.serialise import serialise
from prep.sources.input import Input
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import sizes_in
from prep.storage.probe import check_writable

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
    version: int = 0
    """The output's newest. 0 for a dry run."""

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
        return sum(
            count for own in self.manifests.values() for reason, count in own.rejects.items() if reason != NO_ROWS
        )


def run(job: Job, *, quiet: bool = False) -> Result:
    """Build whatever the job's output lacks, publish it, and print a summary.

    Safe to kill at any moment and to call again, and to call twice at once. The same input and recipe give the
    same bytes on any engine. Raises `PrepError` for all that the user can put right.

    With `quiet`, nothing is printed. The result holds the messages either way.
    """
    with recording(quiet) as messages, ExitStack() as stack:
        stack.callback(user_code.close)
        return _run(replace(job, kernel=replace(job.kernel)), messages)  # type: ignore[type-var]  # Its code is read anew.


def _run(job: Job, messages: list[str]) -> Result:
    start, (inputs, uri) = time.monotonic(), job.places()
    input = open_input(job, inputs, open_folder(uri).uri)
    choice = choose_engine(job.engine, gpus_of(job.kernel), job.dry_run)
    if job.dry_run:
        from prep.prepare.estimate.dry_run import dry_run

        return Result({}, 0, dry_run(job, input, uri, start), messages)
    for own in inputs:
        check_apart(open_folder(own), open_folder(uri))
    with ExitStack() as stack:
        kernel = serialise(job.kernel)
        engine = cache(lambda: stack.enter_context(started(choice, kernel, gpus_of(job.kernel))))
        if job.update and choice == "pool":
            engine()  # Even if nothing is lacking, since a pool is quick to start and to stop.
        # The commit comes before leaving Ray, so that no fault in that can cost the data set.
        output, produced = _produce(job, input, uri, engine)
        root = output.root
        if produced.changed:
            swap(root)
        swept = sweep(root, job.keep) if produced.changed or job.keep is not None else None
        manifests = {split_folder(root, name).uri: manifest for name, manifest in sorted(produced.manifests.items())}
        result = Result(manifests, produced.built, {}, messages, max(output.number, swept.newest if swept else 0))
        for own, manifest in manifests.items():
            report(summary(own, manifest))
        if produced.leaks is not None:
            vars(result)["leaks"] = produced.leaks
        for pair, count in result.leaks.items() if produced.built else ():
            report(leak_in_words(pair, count))
        if swept and swept.newest > 1:
            report(str(swept))
    nothing = "Already up to date: nothing to do." if job.update else "Already finished: nothing to do."
    report(f"Finished in {time.monotonic() - start:.1f} s." if produced.changed else nothing)
    return result


def _produce(job: Job, input: Input, uri: str, engine: StartEngine) -> tuple[Output, Produced]:
    """Do the job. If another one publishes meanwhile, it has done well only if that was its twin."""
    output = Output.open(uri, job.overwrite)
    swap(root := output.root)
    if unswept(root, output.number):
        again = job.overwrite and was_interrupted(root)  # It may be this very overwrite, which must not be done twice.
        sweep(root)
        if again and (done := _as_it_is(job, input, output, engine)):
            return output, done
    try:
        produced = _attempt(scanner := Scanner(job, output, engine), input)
        _tidy(scanner)
    except PrepError:
        if (newest := newest_number(root)) <= output.number:
            raise
        swap(root)
        sweep(root)
        output = Output.open(uri, job.overwrite)
        twin = not job.overwrite or next(history(root)).kind != "update"
        if not (twin and (produced := _as_it_is(job, input, output, engine))):
            raise PrepError(
                f"Another job published version {newest} of {root.uri} while this one ran, so this one published "
                "nothing. To apply it on top of that version, run it again."
            ) from None
    assert produced
    return output, produced


def _as_it_is(job: Job, input: Input, output: Output, engine: StartEngine) -> Produced | None:
    """What is published, if that is what the job would make."""
    plain = replace(job, overwrite=False, update=False, max_removed=Job.max_removed)
    scanner, produced = Scanner(plain, output, engine), None
    with suppress(PrepError):
        produced = _attempt(scanner, input, check_only=True)
    _tidy(scanner)
    return produced


def _tidy(scanner: Scanner) -> None:
    """A job that has published no version, such as a repair, has no sweep to remove its work folders."""
    root = scanner.output.root
    for work in scanner.used if newest_number(root) <= scanner.output.number else ():
        root.delete(list(sizes_in(root, work.uri.removeprefix(f"{root.uri}/"))))


def _attempt(scanner: Scanner, input: Input, check_only: bool = False) -> Produced | None:
    job, output = scanner.job, scanner.output
    published = {} if job.overwrite else output.own(job.splits)
    finished = Produced({output.name(name): own.manifest for name, own in published.items()})
    if job.overwrite:
        check_erased(output, job)
    for own in published.values():
        check_recipe(own.folder, own.plan.recipe, job.recipe())
    damaged = [name for name, own in published.items() if not job.update and is_damaged(own)]
    complete = bool(published) and is_complete(job, output) and not damaged
    if not complete and not check_only:
        check_writable(open_folder(output.root.uri, FIRST_CONTACT))
        scanner.engine()  # Its workers get ready during the listing.
    if published and (job.update or any(own.plan.updated for own in published.values())):
        update = plan_update(scanner, input)
        if update.scanned:
            tell(update.scanned)
        if not job.update and update.changes_rows:
            raise changed_input(output.root, update.difference or "other rows or labels are read from it")
        if not update.changes_rows:
            if job.update:
                note_inputs(update)
            return finished
        say(f"Updating version {output.number} of {output.root.uri}.")
        for line in update.lines():
            say(line)
        update.check_removals()
        return Producer(replace(scanner, job=update.job), update.packed, update).produce(update.scanned)
    packed = Packed.of(input)
    if packed and published and is_current(packed, list(published.values())) and complete:
        return finished
    tell(scanned := scanner.scan(input, packed))
    return Producer(scanner, packed, damaged=damaged).produce(scanned, check_only)
