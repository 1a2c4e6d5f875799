"""Every source, kernel and encoding through every interface, on a small input and on ten times as much.

A cell gives small / large: seconds, then megabytes. The command is a whole process with the default engine, and its
memory is the peak of its largest process. The rest are calls in a warm process, `prep.run` with `engine="local"`, and
their memory is how far that process grew, without any workers. From MinIO, readers start with an empty cache.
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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import prep
from benchmarks.harness import PREP, Bench, Unavailable, memory, minio, run, upload
from benchmarks.made import CONTAINERS, photos
from benchmarks.matrix_cases import CASES, Case
from prep.cli.main import main
from prep.storage import open_folder

Timings = dict[str, tuple[float, int]]
"""By column: seconds, and bytes of memory."""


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


def _remove(uri: str) -> None:
    folder = open_folder(uri)
    folder.delete(folder.listing()["file"].to_pylist())


def _inputs(bench: Bench, case: Case) -> list[Path]:
    counts = bench.count(case.count), 10 * bench.count(case.count)
    return [bench.made(f"matrix-{case.input}-{count}", partial(case.make, count=count)) for count in counts]


def _prepare(case: Case, source: str, output: str, **settings: Any) -> tuple[float, int]:
    job = prep.Job(input=source, output=output, kernel=case.kernel, engine="local", **case.layout, **settings)
    return _timed(partial(prep.run, job))


def _table(bench: Bench, title: str, lines: Iterable[tuple[str, Timings, Timings]]) -> Iterator[str]:
    """Markdown, with a line for each case's name and its small and large timings. The first line sets the columns."""

    def cell(small: tuple[float, int], large: tuple[float, int]) -> str:
        times = (f"{seconds:.{1 + (seconds < 1) + (seconds < 0.01)}f}" for seconds, _ in (small, large))
        return f"{' / '.join(times)} s, {small[1] / 1e6:.0f} / {large[1] / 1e6:.0f} MB"

    columns: list[str] = []
    for name, small, large in lines:
        if not columns:
            columns = list(large)
            yield f"\n| {title} | Small input | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 2)}"
        cells = (cell(small[column], large[column]) if column in large else "" for column in columns)
        yield f"| {name} | {bench.count(CASES[name].count):,} {CASES[name].unit} | {' | '.join(cells)} |"


@contextlib.contextmanager
def _places(bench: Bench) -> Iterator[list[Place]]:
    """The disk and MinIO. Without MinIO, the disk is measured before that is reported."""
    disk = Place("disk", os.fspath, str(bench.fresh("matrix-out")))
    with contextlib.ExitStack() as stack:
        try:
            client = stack.enter_context(minio(bench.data / "minio"))
        except Unavailable:
            yield [disk]
            raise
        yield [disk, Place("MinIO", partial(upload, client), "s3://bench/out")]


def preparing(bench: Bench) -> Iterator[str]:
    def timings(case: Case, folder: Path) -> Timings:
        found = {}
        for place in places:
            source = place.publish(folder)
            found[f"`prep.run`, {place.name}"] = _prepare(case, source, place.new())
            if case.command:
                done = run(*PREP, *case.flags, "--input", source, "--output", place.new(), watch=True)
                found[f"Command, {place.name}"] = done.seconds, max(done.peak.values())
            _remove(place.root)
        return found

    def line(name: str, case: Case) -> tuple[str, Timings, Timings]:
        small, large = _inputs(bench, case)
        _prepare(case, places[-1].publish(small), places[-1].new())  # The first call of a kind imports its kernels.
        return name, timings(case, small), timings(case, large)

    with _places(bench) as places:
        yield from _table(bench, "Preparing", map(line, CASES, CASES.values(), strict=True))


def changing(bench: Bench) -> Iterator[str]:
    def timings(place: Place, case: Case, folder: Path, count: int) -> Timings:
        """A tenth more samples come, and go again."""
        source, output = open_folder(place.publish(folder)), place.new()
        (more := bench.fresh("more")).mkdir()
        CONTAINERS[case.input](more, list(photos(max(1, count // 10), 200, 150, seed=10)))
        added = {str(own.relative_to(more).with_stem(f"new{own.stem}")): own for own in more.rglob("*.*")}
        job = partial(_prepare, case, source.uri, output)
        found = {"Dry run": job(dry_run=True), "Build": job(), "Run again": job(), "No change": job(update=True)}
        for name, path in added.items():
            source.put(name, path.read_bytes())
        found["Add a tenth"] = job(update=True)
        source.delete(added)
        found |= {"Remove it": job(update=True), "Overwrite": job(overwrite=True)}
        found["`clean`"] = _timed(partial(main, ["clean", output]))
        _remove(place.root)
        return found

    def line(place: Place, name: str) -> tuple[str, Timings, Timings]:
        case = CASES[name]
        count, (few, many) = bench.count(case.count), _inputs(bench, case)
        _, small, large = (timings(place, case, *own) for own in ((few, count), (few, count), (many, 10 * count)))
        return name, small, large

    with _places(bench) as places:
        for place in places:
            yield from _table(
                bench, f"Changing, on {place.name}", (line(place, n) for n in ("folders, jpeg", "tar, jpeg"))
            )


def _read(case: Case, uri: str, scratch: Path) -> Timings:
    import ray.data
    import torch

    def cold() -> prep.Dataset:
        return prep.Dataset(uri, cache_dir=tempfile.mkdtemp(dir=scratch))

    data = cold()
    order = np.random.default_rng(0).permutation(len(data)).tolist()
    halves = any(column.dtype == "float16" for column in data.manifest.columns)
    options = {"sample": case.sample, "crop": case.crop}
    in_loader = options | {"dtype": torch.float16 if halves else torch.uint8}
    decoder = partial(prep.decoder, uri, crop=case.crop, dtype="float32" if halves else "uint8")
    calls: dict[str, Callable[[], object]] = {
        "`Dataset[i]`": lambda: _drain(map(cold().__getitem__, order)),
        "`batches`": lambda: _drain(cold().batches(256, shuffle=True, **options)),
        "`Loader`": lambda: _drain(prep.Loader(cold(), 256, **in_loader)),
        "With a transform": lambda: _drain(prep.Loader(cold(), 256, transform=dict, **in_loader)),
        "`decoder`": lambda: _drain(ray.data.read_parquet(uri).map_batches(decoder()).iter_batches()),
        "`inspect`": partial(main, ["inspect", uri, "--json"]),
        "`verify`": partial(main, ["verify", uri]),
        "`report`": partial(main, ["report", uri, "--to", str(scratch / "report.html")]),
    }
    return {interface: _timed(call) for interface, call in calls.items()}


def reading(bench: Bench) -> Iterator[str]:
    import ray.data

    def line(place: Place, name: str) -> tuple[str, Timings, Timings]:
        case, outputs = CASES[name], [place.new(), place.new()]
        for folder, output in zip(_inputs(bench, case), outputs, strict=True):
            _prepare(case, place.publish(folder), output)
        (scratch := bench.fresh("scratch")).mkdir()
        _, small, large = (_read(case, uri, scratch) for uri in (outputs[0], *outputs))  # The first warms up.
        _remove(place.root)
        return name, small, large

    quiet = {"include_dashboard": False, "log_to_driver": False, "logging_level": "ERROR"}
    with _places(bench) as places, ray.init(object_store_memory=1 << 30, **quiet):
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        for place in places:
            lines = (line(place, name) for name, case in CASES.items() if case.read)
            yield from _table(bench, f"Reading from {place.name}", lines)


MEASUREMENTS = [preparing, changing, reading]
