"""`--dry-run`: estimates as time and money, in words."""

import time
from collections.abc import Sequence

from prep.errors import DoesNotFit, PrepError
from prep.kernels import gpus_of
from prep.machine import usable_cpus
from prep.prepare.commit.output import Output
from prep.prepare.context import Context
from prep.prepare.estimate.estimate import Estimate, estimate
from prep.prepare.execute import threads as local_engine
from prep.prepare.execute.engines import choose_engine
from prep.prepare.execute.schedule import copying_seconds
from prep.prepare.job import Job
from prep.prepare.plan.resolve import resolve
from prep.prepare.plan.scan import Scan, Scanner, Split
from prep.prepare.plan.survey import Packed
from prep.prepare.plan.update import Update, plan_update
from prep.prepare.progress import report
from prep.sources.input import Input, allowed_rejects
from prep.storage import open_folder
from prep.storage.clouds import cloud_of
from prep.words import counted, printable, size_in_words, some, time_in_words

_SECONDS = 4.0
_RAY_START_SECONDS, _RAY_START_CPU_SECONDS = 8, 14
_POOL_START_SECONDS = 0.8
"""Of each worker, in wall and CPU time."""
_WRITES_PER_SHARD = 3


def dry_run(job: Job, input: Input, uri: str, start: float) -> dict[str, Estimate]:
    """Print what the job would do, and give the figures by each data set's URI. It began at the time `start`."""
    output = Output.open(uri, False) if job.update else Output(open_folder(uri), "", {}, 0)
    scanner = Scanner(job, output, lambda: (local_engine.run_in_threads, "in this process"))
    scanned: Scan | None
    copied: list[int] = []
    if output.own(job.splits):
        update = plan_update(scanner, input)
        if not update.changes_rows:
            report(f"Version {output.number} is up to date: an update would do nothing.")
            return {}
        _tell_changes(update)
        scanned, splits = update.scanned, update.splits(update.scanned)
        copied = [cut.receipt.shard.size for kept in update.kept.values() for cut in kept.cut]
    else:
        scanned = scanner.scan(input, packed := Packed.of(input))
        splits = resolve(scanner, packed, scanned)
    listing_seconds, starting_cpu, estimates = time.monotonic() - start, time.process_time(), {}
    if scanned:
        report(printable("The input", *scanned.lines(), ""))
    try:
        tried = _tried(splits)
    except DoesNotFit:
        assert scanned
        tried = _tried(splits := resolve(scanner, packed, scanned, widened=True))
    for split, one in tried if scanned else ():
        assert scanned
        estimates[split.context.output.uri] = one
        report(
            _data_set(
                split.name or ("To convert" if job.update else "The data set"),
                scanned,
                split.classes,
                one,
                _warning(job, one),
            )
        )
    if splits:
        contexts = [split.context for split in splits]
        report(_costs(job, contexts, list(estimates.values()), copied, listing_seconds, starting_cpu))
    report("These are estimates. Nothing was written.")
    return estimates


def _tried(splits: Sequence[Split]) -> list[tuple[Split, Estimate]]:
    return [(split, estimate(split, split.result, _SECONDS / len(splits))) for split in splits if split.result]


def _tell_changes(update: Update) -> None:
    lines = [f"An update of version {update.output.number} would change this", *update.lines()]
    known = update.input.schema and update.input.schema.classes
    if known and update.scanned and (new := (update.scanned.reading.classes or [])[len(known) :]):
        lines.append(f"  classes  {'at least ' * bool(update.scanned.survey)}{len(new):,} new: {some(new, len(new))}")
    try:
        update.check_removals()
    except PrepError as error:
        lines.append(f"  It would stop: {error}")
    report(printable(*lines, ""))


def _warning(job: Job, one: Estimate) -> str:
    """Set if the rejects among the samples that were tried would stop the job."""
    share = sum(one.rejects.values()) / one.tried
    would = f"The job would {'probably ' * (one.tried < one.samples)}stop"
    if share == 1:
        return f"{would}: every sample that was tried is a reject. Check the input and the settings."
    too_many = round(share * one.samples) > allowed_rejects(job.max_rejects, one.samples)
    return f"{would}: that is more rejects than --max-rejects {job.max_rejects:g} allows." * (
        too_many and not job.update
    )


def _data_set(name: str, scanned: Scan, names: list[str] | None, one: Estimate, warning: str) -> str:
    rejected = sum(one.rejects.values())
    reasons = ", ".join(f"{count} {reason}" for reason, count in one.rejects.items()) or "none"
    if one.classes is None:
        classes = f"at least {counted(len(names), 'class')}" if names else "numbered classes, counted when built"
    else:
        classes = counted(one.classes, "class") if one.classes else "no classes"
    classes += f": {some(names, len(names))}" if names else ""
    lines = [
        name,
        f"  layout   {scanned.in_words()}",
        f"  samples  {'about ' * bool(scanned.survey)}{one.samples:,} in {counted(one.shards, 'shard')}; {classes}",
        f"  rejects  about {rejected / one.tried:.1%}: {reasons} in the {one.tried:,} tried",
        *[f"  warning  {warning}"] * bool(warning),
        f"  size     {size_in_words(one.bytes)}, from {size_in_words(one.input_bytes)} "
        f"({one.bytes / one.input_bytes:.2f}x)",
    ]
    if one.encodings:
        lines += ["", f"  {'encoding':<10}{'size':>10}{'of source':>11}{'PSNR':>9}{'to decode':>12}"]
    for e in one.encodings:
        quality = f"{e.psnr:.1f} dB" if e.psnr and e.psnr < float("inf") else "exact"
        sizes = f"{size_in_words(e.bytes):>10}{e.bytes / one.input_bytes:>10.2f}x"
        lines.append(f"  {e.name:<10}{sizes}{quality:>9}{e.decode_seconds * 1e6:>9.0f} µs")
    return printable(*lines, "")


def _costs(
    job: Job, contexts: list[Context], estimates: list[Estimate], copied: list[int], listing: float, starting_cpu: float
) -> str:
    """`copied` are the sizes of the shards that an update would copy."""
    work, tasks, shards, stored, pieces, slices, requests = (
        sum(getattr(e, name) for e in estimates)
        for name in ("cpu_seconds", "tasks", "shards", "bytes", "pieces", "slices", "requests")
    )
    work, tasks, shards = (
        work + sum(map(copying_seconds, copied)),
        max(1, tasks + len(copied)),
        max(1, shards + len(copied)),
    )
    warming = estimates[0].warm_up_seconds if estimates else 0
    reading, writing = contexts[0].input.remote, contexts[0].output.remote
    uris = contexts[0].input.uri, contexts[0].output.uri
    source, target = cloud_of(*uris), cloud_of(*reversed(uris))
    puts = (_WRITES_PER_SHARD + 2 * (job.update or job.overwrite)) * shards + 2 * pieces + 16 * len(contexts)
    gets = requests * reading + (slices + len(copied) + tasks + shards) * writing
    engine = choose_engine(job.engine, gpus_of(job.kernel))
    on_ray, starting = engine in ("cluster", "embedded"), _POOL_START_SECONDS * (engine == "pool")

    def wall(cpus: int, ray: bool) -> float:
        return (
            listing
            + warming
            + (_RAY_START_SECONDS if ray else starting)
            + max(work / min(cpus, tasks if ray else shards), gets / source.requests_per_second)
        )

    here = (
        local_engine.threads(all(c.kernel.threaded and c.worth_sharing for c in contexts))
        if engine == "local"
        else usable_cpus()
    )
    cluster, prices = wall(job.cpus, True), job.prices
    cpu = starting_cpu + warming + work + (_RAY_START_CPU_SECONDS if on_ray else here * starting)
    machines = min(job.cpus, tasks) * (cluster - listing) / 3600 * prices.cpu_hour
    get, put, month = (
        prices.of("thousand_gets", source),
        prices.of("thousand_puts", target),
        prices.of("gb_month", target),
    )
    fees = (gets * get + puts * writing * put) / 1000
    asked = f"{gets:,} GETs and {puts * writing:,} PUTs" if reading or writing else "none"
    if not reading and requests:
        asked += f" (from {source.name}, it would take {requests:,} GETs: ${requests * get / 1000:.2f})"
    return "\n".join(
        [
            f"CPU time   {time_in_words(cpu)}",
            f"wall time  {time_in_words(wall(here, on_ray))} here, on {here} CPUs; "
            f"{time_in_words(cluster)} on {job.cpus} CPUs",
            f"requests   {asked}",
            f"cost       ${machines + fees:.2f}: ${machines:.2f} for CPUs and ${fees:.2f} for requests; "
            f"then ${stored / 1e9 * month:.2f} a month to store on {target.name}",
            f"prices     ${prices.cpu_hour:g} a CPU hour, ${get:g} for 1,000 GETs, "
            f"${put:g} for 1,000 PUTs, ${month:g} a GB month (see --prices.* in --help)",
        ]
    )
