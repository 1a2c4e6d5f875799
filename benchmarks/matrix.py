"""Every source, kernel and encoding through every interface, on disk and on MinIO, small and ten times as large.

The result is the large run's time over its floor, so lower is better. docs/performance.md states each floor. Calls are
timed in this process once it is warm, with how far its memory grew; commands as whole processes, with their peak.
"""

import contextlib
import gc
import io
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import prep
from benchmarks.harness import PREP, PYTHON, ROOT, Bench, Row, memory, minio, run, upload
from benchmarks.matrix_cases import UNPACK, Case, cases
from prep.cli.main import main
from prep.machine import usable_cpus
from prep.storage import open_folder
from prep.storage.folder import Span

Timings = dict[str, tuple[float, int, float]]
"""By interface: seconds, bytes of memory, and the floor's seconds."""


@dataclass(frozen=True)
class Place:
    name: str
    publish: Callable[[Path], str]
    root: str

    def new(self) -> str:
        return f"{self.root}/{uuid.uuid4().hex}"


def _timed(call: Callable[[], object]) -> tuple[float, int]:
    """Seconds, and how far this process's resident memory rose."""
    gc.collect()
    gc.freeze()  # Or a walk through all of torch and Ray would fall on some unlucky call.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = memory("self", "VmRSS"), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call()
    return time.perf_counter() - start, max(0, memory("self", "VmHWM") - before)


def _drain(items: Iterable[object]) -> None:
    for _ in items:
        pass


def _on_all_cpus(work: Callable[[int], object], count: int) -> float:
    """Seconds for `count` calls, on a thread for each CPU, from a trial of up to 2,000."""
    cpus, tried = usable_cpus(), min(count, 2000)
    with ThreadPoolExecutor(cpus) as pool:
        shares = [map(work, range(first, tried, cpus)) for first in range(cpus)]
        return _timed(lambda: _drain(pool.map(_drain, shares)))[0] * count / tried


def _copy(uri: str, to: str | None = None) -> float:
    """Seconds to read every file there, and to write it elsewhere if asked."""
    folder = open_folder(uri)

    def copy() -> None:
        spans = [Span(file["file"], 0, file["size"]) for file in folder.listing().to_pylist()]
        for i, data in folder.read_spans(spans):
            _ = to and open_folder(to).put(spans[i].name, data)

    return _timed(copy)[0]


def _remove(uri: str) -> None:
    folder = open_folder(uri)
    folder.delete(folder.listing()["file"].to_pylist())


def _inputs(bench: Bench, case: Case) -> Iterator[tuple[int, Path]]:
    for count in (bench.count(case.count), 10 * bench.count(case.count)):
        yield count, bench.made(f"matrix-{case.input}-{count}", partial(case.make, count=count))


def _prepare(case: Case, source: str, output: str) -> tuple[float, int]:
    return _timed(partial(prep.run, prep.Job(input=source, output=output, kernel=case.kernel)))


def _rows(name: str, place: Place, small: Timings, large: Timings) -> Iterator[Row]:
    for interface, (seconds, peak, floor) in large.items():
        detail = f"small {small[interface][0]:.3f} s; large {seconds:.3f} s, {peak / 1e6:.0f} MB; floor {floor:.3f} s"
        yield Row(f"{name}: {interface}, {place.name}", seconds / floor, "x", detail, at_most=2)


def _preparing(bench: Bench, place: Place) -> Iterator[Row]:
    libraries = "import numba, pyarrow.parquet" + ", boto3" * (place.name != "disk")
    starting = min(run(PYTHON, "-c", libraries).seconds for _ in range(3))

    def timings(case: Case, count: int, folder: Path) -> Timings:
        source, output = place.publish(folder), place.new()
        timing = _prepare(case, source, output)
        unpacking = [partial(unpack, path) for pattern, unpack in UNPACK.items() for path in folder.glob(pattern)]
        floor = _on_all_cpus(case.codec, count) + _timed(lambda: _drain(call() for call in unpacking))[0]
        floor += _copy(source) + _copy(output, place.new())
        found = {"`prep.run`": (*timing, floor)}
        if case.command:
            script = [PYTHON, ROOT / "jobs" / case.script[0], *case.script[1:]]
            for interface, command in {"command": [*PREP, *case.command], "job script": script}.items():
                _remove(place.root)
                done = run(*command, "--input", source, "--output", place.new())
                found[interface] = done.seconds, done.peak["main"], floor + starting
        _remove(place.root)
        return found

    for name, case in cases().items():
        inputs = list(_inputs(bench, case))
        _prepare(case, place.publish(inputs[0][1]), place.new())  # The first call of a kind imports its kernels.
        yield from _rows(name, place, *(timings(case, *input) for input in inputs))


def _by_pyarrow(data: prep.Dataset, order: list[int]) -> None:
    """The same rows, without prep's reader."""
    files = (pa.BufferReader(data.stored.folder.read(shard.name)) for shard in data.manifest.shards)
    table, arrays = pa.concat_tables(map(pq.read_table, files)), [c for c in data.manifest.columns if c.shape]
    for i in order:
        (row,) = table.slice(i, 1).to_pylist()
        _drain(column.decode(row[column.name]) for column in arrays)


def _read(case: Case, uri: str, scratch: Path) -> Timings:
    import ray.data
    import torch

    def cold() -> prep.Dataset:
        return prep.Dataset(uri, cache_dir=tempfile.mkdtemp(dir=scratch))

    def through_ray(function: Any) -> None:
        _drain(ray.data.read_parquet(uri).map_batches(function).iter_batches())

    data, copying = cold(), _copy(uri)
    keeping = _copy(uri, tempfile.mkdtemp(dir=scratch)) - copying if data.stored.cache else 0
    order = np.random.default_rng(0).permutation(len(data)).tolist()
    coded = [(i, column) for i, column in enumerate(data.manifest.columns) if column.encoding.startswith("jpeg")]
    rows = [data.stored.row(row) for row in order[:100]]
    decoding = _on_all_cpus(lambda n: [c.decode(rows[n % len(rows)][i]) for i, c in coded], len(data)) * bool(coded)
    batches = data.batches(256, sample=case.sample, workers=0)
    arrays = list(next(iter(batches)).values())
    batching = copying + keeping + decoding
    batching += _on_all_cpus(lambda _: [array.copy() for array in arrays], len(batches))
    batching += _on_all_cpus(case.search, len(data)) if case.search else 0
    indexing = keeping + _timed(partial(_by_pyarrow, data, order))[0]
    halves = any(column.dtype == "float16" for column in data.manifest.columns)
    in_loader = {"sample": case.sample, "dtype": torch.float16 if halves else torch.uint8}
    calls: dict[str, tuple[Callable[[], object], float]] = {
        "`Dataset[i]`": (lambda: _drain(map(cold().__getitem__, order)), indexing),
        "`batches`": (lambda: _drain(cold().batches(256, shuffle=True, sample=case.sample)), batching),
        "`Loader`": (lambda: _drain(prep.Loader(cold(), 256, **in_loader)), batching),
        "`decoder`": (
            lambda: through_ray(prep.decoder(uri, dtype="float32" if halves else "uint8")),
            _timed(partial(through_ray, lambda batch: batch))[0] + decoding,
        ),
        "`inspect`": (partial(main, ["inspect", uri, "--json"]), copying),
        "`verify`": (partial(main, ["verify", uri]), copying),
        "`report`": (partial(main, ["report", uri, "--to", str(scratch / "report.html")]), copying),
    }
    return {interface: (*_timed(call), floor) for interface, (call, floor) in calls.items()}


def _reading(bench: Bench, place: Place) -> Iterator[Row]:
    import ray

    for name, case in cases().items():
        if case.read:
            outputs = [place.new(), place.new()]
            for (_, folder), output in zip(_inputs(bench, case), outputs, strict=True):
                _prepare(case, place.publish(folder), output)
            (scratch := bench.fresh("scratch")).mkdir()
            with ray.init(
                include_dashboard=False, log_to_driver=False, logging_level="ERROR", object_store_memory=1 << 30
            ):
                import_module("ray.data").DataContext.get_current().enable_progress_bars = False
                logging.getLogger("ray.data").setLevel(logging.ERROR)
                _, small, large = (_read(case, uri, scratch) for uri in (outputs[0], *outputs))
            yield from _rows(name, place, small, large)
            _remove(place.root)
    bench.fresh("scratch")


def _disk(bench: Bench) -> Place:
    return Place("disk", os.fspath, str(bench.fresh("matrix-out")))


@contextlib.contextmanager
def _minio(bench: Bench) -> Iterator[Place]:
    with minio(bench.data / "minio") as client:
        yield Place("MinIO", partial(upload, client), "s3://bench/out")


def preparing_on_disk(bench: Bench) -> Iterator[Row]:
    yield from _preparing(bench, _disk(bench))


def reading_on_disk(bench: Bench) -> Iterator[Row]:
    yield from _reading(bench, _disk(bench))


def preparing_on_minio(bench: Bench) -> Iterator[Row]:
    with _minio(bench) as place:
        yield from _preparing(bench, place)


def reading_on_minio(bench: Bench) -> Iterator[Row]:
    with _minio(bench) as place:
        yield from _reading(bench, place)


MEASUREMENTS = [preparing_on_disk, reading_on_disk, preparing_on_minio, reading_on_minio]
