"""`--dry-run`: estimates as time and money, in words."""

import math
import time

from prep.build import local_engine
from prep.build.context import Context
from prep.build.engines import RAY_START_SECONDS, uses_ray
from prep.build.estimate import Estimate, estimate
from prep.build.job import Job
from prep.build.scan import Scan, settle
from prep.build.schedule import S3_REQUESTS_PER_SECOND
from prep.build.split_outputs import split_folder
from prep.machine import usable_cpus
from prep.sources.ranges import REQUEST_BYTES
from prep.storage.folder import Folder
from prep.words import counted, size_in_words, some, time_in_words

_SECONDS = 4.0
_RAY_START_CPU_SECONDS = 10
_WRITES_PER_SHARD = 3


def dry_run(job: Job, scanned: Scan, root: Folder, listing_seconds: float) -> dict[str, Estimate]:
    """Print what the job would do, and give the figures by each data set's URI."""
    settled = {split: settle(job, scanned, found) for split, found in scanned.splits.items()}
    starting_cpu = time.process_time()
    estimates, contexts = {}, []
    for split, (found, kernel, recipe) in settled.items():
        output = split_folder(root, split)
        contexts.append(scanned.context(found, kernel, output))
        estimates[output.uri] = estimate(contexts[-1], found, recipe, _SECONDS / len(scanned.splits))
        print(_data_set(split or "The data set", scanned, found.classes, estimates[output.uri]))
    print(_costs(job, contexts, list(estimates.values()), listing_seconds, starting_cpu))
    print("These are estimates. Nothing was written.")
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
        lines.append(f"\n  {'encoding':<10}{'size':>10}{'of source':>11}{'PSNR':>9}{'to decode':>12}")
    for e in one.encodings:
        quality = f"{e.psnr:.1f} dB" if e.psnr and e.psnr < float("inf") else "exact"
        sizes = f"{size_in_words(e.bytes):>10}{e.bytes / one.input_bytes:>10.2f}x"
        lines.append(f"  {e.name:<10}{sizes}{quality:>9}{e.decode_seconds * 1e6:>9.0f} µs")
    return "\n".join(lines) + "\n"


def _costs(job: Job, contexts: list[Context], estimates: list[Estimate], listing: float, starting_cpu: float) -> str:
    work, tasks, shards, stored = (
        sum(getattr(e, name) for e in estimates) for name in ("cpu_seconds", "tasks", "shards", "bytes")
    )
    warming = estimates[0].warm_up_seconds
    reading, writing = contexts[0].input.remote, contexts[0].output.remote
    puts = _WRITES_PER_SHARD * shards + 8 * len(estimates)
    threads = local_engine.threads(contexts)
    on_ray = uses_ray(job.engine, attached=False, seconds_here=work / threads, tasks=tasks)
    gets = sum(
        math.ceil(e.input_bytes / REQUEST_BYTES) if not on_ray and local_engine.sweeps(context) else e.requests
        for context, e in zip(contexts, estimates, strict=True)
    )

    def wall(cpus: int, ray: bool) -> float:
        return (
            listing
            + warming
            + RAY_START_SECONDS * ray
            + max(work / min(cpus, tasks if ray else shards), gets * reading / S3_REQUESTS_PER_SECOND)
        )

    here, cluster, prices = usable_cpus() if on_ray else threads, wall(job.cpus, True), job.prices
    machines = min(job.cpus, tasks) * (cluster - listing) / 3600 * prices.cpu_hour
    requests = (gets * reading * prices.thousand_gets + puts * writing * prices.thousand_puts) / 1000
    s3 = f"{gets * reading:,} GETs and {puts * writing:,} PUTs" if reading or writing else "none"
    if not reading:
        s3 += f" (from S3, it would take {gets:,} GETs: ${gets * prices.thousand_gets / 1000:.2f})"
    return "\n".join(
        [
            f"CPU time   {time_in_words(starting_cpu + warming + work + _RAY_START_CPU_SECONDS * on_ray)}",
            f"wall time  {time_in_words(wall(here, on_ray))} here, on {here} CPUs; "
            f"{time_in_words(cluster)} on {job.cpus} CPUs",
            f"S3         {s3}",
            f"cost       ${machines + requests:.2f}: ${machines:.2f} for CPUs and ${requests:.2f} for requests; "
            f"then ${stored / 1e9 * prices.gb_month:.2f} a month to store on S3",
            f"prices     ${prices.cpu_hour:g} a CPU hour, ${prices.thousand_gets:g} for 1,000 GETs, "
            f"${prices.thousand_puts:g} for 1,000 PUTs, ${prices.gb_month:g} a GB month (see --prices.* in --help)",
        ]
    )
