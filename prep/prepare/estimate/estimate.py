"""What a job would make and cost, from a small random sample. Nothing is written."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import Reject
from prep.format.figures import psnr
from prep.format.shard import NO_ROWS, describe_shard
from prep.kernels.images import Images
from prep.kernels.stored_images import StoredImages
from prep.prepare.context import Context
from prep.prepare.execute.named_rows import rows_of
from prep.prepare.execute.schedule import copying_seconds
from prep.prepare.passes import count_requests, rows_in_a_batch
from prep.prepare.plan.assign_shards import MOST_ROWS, SHARD_BYTES, cut_batches, mean_size, share_of
from prep.prepare.plan.merges import FEWEST_PIECES
from prep.prepare.plan.scan import Split
from prep.records import Value
from prep.sources.labels import has_labels
from prep.sources.ranges import REQUEST_BYTES
from prep.sources.samples import Samples
from prep.sources.source import Sample, ScanResult
from prep.storage.file_range import FileRange

QUALITIES = (75, 90, 95)
_MOST_SAMPLES = 2048
_WRITE_SECONDS_PER_BYTE = 1e-9


@dataclass(frozen=True)
class Encoding:
    name: str
    bytes: float
    psnr: float | None
    decode_seconds: float
    """For one image, in training."""


@dataclass(frozen=True)
class Estimate:
    samples: int
    classes: int | None
    """None if only reading every sample would tell."""
    shards: int
    tasks: int
    requests: int
    """To read the input."""
    pieces: int
    """That packed input is converted into first."""
    slices: int
    """Of those, each of which a merge reads with one request."""
    input_bytes: float
    tried: int
    rejects: dict[str, int]
    """Among those tried."""
    bytes: float
    cpu_seconds: float
    """For building the shards. Starting up and listing come on top."""
    warm_up_seconds: float
    encodings: list[Encoding]


def estimate(split: Split, result: ScanResult, seconds: float) -> Estimate:
    """Tries samples for about `seconds`, through the code that builds shards."""
    context = split.context
    count = context.samples
    rejects: Counter[str] = Counter()
    measured = []
    kept: list[tuple[float, Sample]] = []
    shared = 0.0
    warm_up = -time.process_time()
    _try(context, result.samples.slice(0, 1))  # Imports and compiling are not part of a sample's cost.
    warm_up += time.process_time()
    start = time.monotonic()
    for rows in _rounds(result):
        began = time.process_time()
        tried, each, reasons, fixed = _try(context, result.samples.take(rows))
        shared += time.process_time() - began - each[:, 2].sum() - fixed
        measured.append(each)
        rejects += reasons
        kept += tried[: 128 - len(kept)]
        if time.monotonic() - start > 0.4 * seconds:  # The next round is as long as all before it.
            break
    sizes, stored, converting, made = np.concatenate(measured).T
    mean = mean_size(result)
    size = count * _projected(sizes, stored, mean)
    shards, tasks, pieces, requests = _layout(split, result, size, count * _projected(sizes, made, mean))
    size += 700 * shards
    cpu = count * (_projected(sizes, converting, mean) + max(0, shared) / len(sizes)) + size * _WRITE_SECONDS_PER_BYTE
    return Estimate(
        samples=count,
        classes=(len(result.classes) if result.classes and not split.by_files else None) if has_labels(result) else 0,
        shards=shards,
        tasks=tasks,
        requests=requests,
        pieces=pieces,
        slices=shards * min(pieces, FEWEST_PIECES),
        input_bytes=count * mean,
        tried=len(sizes),
        rejects=dict(rejects),
        bytes=size,
        cpu_seconds=cpu + shards * fixed + copying_seconds(int(size)) * bool(pieces),
        warm_up_seconds=warm_up,
        encodings=_encodings(context.kernel, kept, result, count, 0.4 * seconds)
        if isinstance(context.kernel, StoredImages)
        else [],
    )


def _layout(split: Split, result: ScanResult, size: float, made: float) -> tuple[int, int, int, int]:
    """For `made` rows of this size in all, the shards, the tasks that convert, their pieces, and their requests."""
    count, asked = split.context.samples, split.recipe["shard_rows"]
    by_size = min(round(size / share_of(size)), round(made))  # A shard holds whole rows.
    merged = max(1, -(-round(made) // (asked or MOST_ROWS)), 0 if asked else by_size)
    if split.by_files:
        input_bytes = count * mean_size(result)
        units = math.ceil(input_bytes / share_of(input_bytes))
        pieces = max(units, math.ceil(size / SHARD_BYTES), merged if asked else 0)
        return merged, units, pieces, units + int(input_bytes // REQUEST_BYTES)
    rows, as_pieces = rows_in_a_batch(split, result)
    batches = tasks = -(-count // rows)
    if result.in_blocks:
        blocks = [block for _, block in cut_batches(result, rows, None)]
        batches, tasks = len(blocks), blocks.count("") + len(set(blocks) - {""})
    requests = max(batches, count_requests(result.samples))
    return (merged, tasks, batches, requests) if as_pieces else (batches, tasks, 0, requests)


def _rounds(result: ScanResult) -> Iterator[NDArray[np.int64]]:
    """Rows to try, twice as many each time. Each round spreads them evenly over the range of sizes."""
    count = len(result.samples)
    if result.in_blocks:  # Only the start of a block can be reached quickly.
        starts = result.samples.block_starts()
        starts = starts[seeded.permutation(len(starts), "dry run")[:8]]
        order = np.add.outer(np.arange(_MOST_SAMPLES), starts).ravel()
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        order = order[order < count]
    else:
        pool = np.unique((seeded.uniform(np.arange(1 << 15), "dry run") * count).astype(np.int64))
        pool = pool[np.argsort(result.samples.sizes.take(pool).to_numpy(), kind="stable")]
        spread = ((0.5 + 0.6180339887 * np.arange(_MOST_SAMPLES)) % 1 * len(pool)).astype(np.int64)
        order = pool[spread[np.sort(np.unique(spread, return_index=True)[1])]]
    order, start, stop = order[:_MOST_SAMPLES], 0, 4
    while start < len(order):
        yield np.sort(order[start:stop])
        start, stop = stop, 2 * stop


def _try(context: Context, samples: Samples) -> tuple[list[tuple[float, Sample]], NDArray[Any], Counter[str], float]:
    """The samples; for each, its size, stored size, CPU time and rows; the rejects; and an empty shard's cost."""
    sizes = samples.sizes.to_pylist()
    rows, tried, times = rows_of(context, samples, lambda *_: None), [], []
    for sample in context.read(samples):
        began = time.thread_time()
        rows.add(sample)
        times.append(time.thread_time() - began)
        tried.append((sizes[sample.row], sample))
    each = [
        (size, rows.stored_bytes(own.row), took, rows.stored_rows(own.row))
        for (size, own), took in zip(tried, times, strict=True)
    ]
    describe_shard("", rows.shard(""), context.columns)
    began = time.process_time()
    describe_shard("", rows_of(context, samples).shard(""), context.columns)
    fixed = time.process_time() - began
    return tried, np.array(each), Counter(own.reason for own in rows.rejects if own.reason != NO_ROWS), 2 * fixed


def _projected(sizes: NDArray[Any], values: NDArray[Any], mean: float) -> float:
    """The mean value over all samples, allowing for how the sizes of those tried differ from the mean size."""
    slope = max(0, np.cov(sizes, values)[0, 1] / sizes.var(ddof=1)) if np.ptp(sizes) else 0
    return float(max(values.mean() / 4, values.mean() + slope * (mean - sizes.mean())))


def _encodings(
    kernel: StoredImages, tried: list[tuple[float, Sample]], result: ScanResult, count: int, seconds: float
) -> list[Encoding]:
    settings = {"raw": replace(kernel.asked, encoding="raw", quality=Images.quality)} | {
        f"jpeg {quality}": replace(kernel.asked, encoding="jpeg", dtype="uint8", quality=quality)
        for quality in sorted({*QUALITIES, kernel.asked.quality})
    }
    kernels = {name: replace(kernel, asked=own) for name, own in settings.items()}
    figures: dict[str, Counter[str]] = {name: Counter() for name in kernels}
    converters = {name: own.converter(figures[name]) for name, own in kernels.items()}
    measured: dict[str, list[tuple[float, int, float]]] = {name: [] for name in kernels}
    deadline = time.monotonic() + seconds
    for size, sample in tried:
        if isinstance(sample.data, Reject | Mapping | Value | FileRange):
            continue
        try:
            values = {name: convert(sample.data, True) for name, convert in converters.items()}
        except Reject:
            continue
        for name, row in values.items():
            began, pictures = time.perf_counter(), [own for own in row if isinstance(own, bytes | np.ndarray)]
            for column, value in zip(kernels[name].columns(), pictures, strict=False):
                column.decode(memoryview(value).cast("B"))
            stored = sum(memoryview(own).nbytes for own in pictures) + len(sample.key) + 32
            measured[name].append((size, stored, time.perf_counter() - began))
        if time.monotonic() > deadline:
            break
    columns = {name: np.array(rows).T for name, rows in measured.items() if rows}
    return [
        Encoding(
            name,
            count * _projected(sizes, stored, mean_size(result)),
            psnr(figures[name]),
            float(np.median(times)),
        )
        for name, (sizes, stored, times) in columns.items()
    ]
