"""`--dry-run`: estimates as time and money, in words."""

import math
import time

from prep.machine import usable_cpus
from prep.prepare.context import Context
from prep.prepare.estimate.estimate import Estimate, estimate
from prep.prepare.execute import threads as local_engine
from prep.prepare.execute.engines import choose_engine
from prep.prepare.execute.schedule import S3_REQUESTS_PER_SECOND
from prep.prepare.job import Job
from prep.prepare.plan.scan import Scan, resolve
from prep.prepare.progress import report
from prep.sources.ranges import REQUEST_BYTES
from prep.storage.folder import Folder
from prep.words import counted, printable, size_in_words, some, time_in_words

_SECONDS = 4.0
_RAY_START_SECONDS, _RAY_START_CPU_SECONDS = 8, 14
_POOL_START_SECONDS = 0.8
"""Of each worker, in wall and CPU time."""
_WRITES_PER_SHARD = 3


def dry_run(job: Job, scanned: Scan, root: Folder, listing_seconds: float) -> dict[str, Estimate]:
    """Print what the job would do, and give the figures by each data set's URI."""
    splits = resolve(job, scanned, root)
    starting_cpu = time.process_time()
    report(printable("The input", *scanned.lines(), ""))
    estimates, contexts = {}, [split.context for split in splits]
    for name, split in zip(scanned.splits, splits, strict=True):
        one = estimate(split.context, split.scan_result, split.recipe, _SECONDS / len(splits))
        estimates[split.context.output.uri] = one
        report(_data_set(name or "The data set", scanned, split.scan_result.classes, one))
    report(_costs(job, contexts, list(estimates.values()), listing_seconds, starting_cpu))
    report("These are estimates. Nothing was written.")
    return estimates


def _data_set(name: str, scanned: Scan, names: list[str] | None, one: Estimate) -> str:
    rejected = sum(one.rejects.values())
    reasons = ", ".join(f"{count} {reason}" for reason, count in one.rejects.items()) or "none"
    if one.classes is None:
        classes = "numbered classes, counted when built"
    else:
        classes = counted(one.classes, "class") if one.classes else "no classes"
    classes += f": {some(names, len(names))}" if names else ""
    lines = [
        name,
        f"  layout   {scanned.in_words()}",
        f"  samples  {one.samples:,} in {counted(one.shards, 'shard')}; {classes}",
        f"  rejects  about {rejected / one.tried:.1%}: {reasons} in the {one.tried:,} tried",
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


def _costs(job: Job, contexts: list[Context], estimates: list[Estimate], listing: float, starting_cpu: float) -> str:
    work, tasks, shards, stored = (
        sum(getattr(e, name) for e in estimates) for name in ("cpu_seconds", "tasks", "shards", "bytes")
    )
    warming = estimates[0].warm_up_seconds
    reading, writing = contexts[0].input.remote, contexts[0].output.remote
    puts = _WRITES_PER_SHARD * shards + 8 * len(estimates)
    engine = choose_engine(job.engine)
    on_ray, starting = engine in ("cluster", "embedded"), _POOL_START_SECONDS * (engine == "pool")
    gets = sum(
        math.ceil(e.input_bytes / REQUEST_BYTES) if not on_ray and local_engine.sweeps(context) else e.requests
        for context, e in zip(contexts, estimates, strict=True)
    )

    def wall(cpus: int, ray: bool) -> float:
        return (
            listing
            + warming
            + (_RAY_START_SECONDS if ray else starting)
            + max(work / min(cpus, tasks if ray else shards), gets * reading / S3_REQUESTS_PER_SECOND)
        )

    here = local_engine.threads(contexts) if engine == "local" else usable_cpus()
    cluster, prices = wall(job.cpus, True), job.prices
    cpu = starting_cpu + warming + work + (_RAY_START_CPU_SECONDS if on_ray else here * starting)
    machines = min(job.cpus, tasks) * (cluster - listing) / 3600 * prices.cpu_hour
    requests = (gets * reading * prices.thousand_gets + puts * writing * prices.thousand_puts) / 1000
    s3 = f"{gets * reading:,} GETs and {puts * writing:,} PUTs" if reading or writing else "none"
    if not reading:
        s3 += f" (from S3, it would take {gets:,} GETs: ${gets * prices.thousand_gets / 1000:.2f})"
    return "\n".join(
        [
            f"CPU time   {time_in_words(cpu)}",
            f"wall time  {time_in_words(wall(here, on_ray))} here, on {here} CPUs; "
            f"{time_in_words(cluster)} on {job.cpus} CPUs",
            f"S3         {s3}",
            f"cost       ${machines + requests:.2f}: ${machines:.2f} for CPUs and ${requests:.2f} for requests; "
            f"then ${stored / 1e9 * prices.gb_month:.2f} a month to store on S3",
            f"prices     ${prices.cpu_hour:g} a CPU hour, ${prices.thousand_gets:g} for 1,000 GETs, "
            f"${prices.thousand_puts:g} for 1,000 PUTs, ${prices.gb_month:g} a GB month (see --prices.* in --help)",
        ]
    )
