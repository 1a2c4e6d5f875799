"""Every source, kernel and encoding through every interface, on disk and on MinIO, small and ten times as large.

Calls are timed in this process once it is warm, against a floor: the codec or parser alone, shared perfectly among
the CPUs, plus a plain copy of the bytes. Commands are whole processes, so their start-up counts against them.
"""

import contextlib
import io
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

import prep
from benchmarks.harness import GLINT, PREP, Bench, Row, minio, run, upload
from benchmarks.made import CONTAINERS, photos, write_clouds, write_digits, write_episodes
from prep.cli.main import main
from prep.storage import open_folder
from prep.storage.folder import Span

CPUS = os.cpu_count() or 1
IMAGES = 1000
SIZE = {"width": 128, "height": 96}


@dataclass(frozen=True)
class Case:
    make: Callable[[Path, int], object]
    count: int
    kernel: Any
    codec: Callable[[], object] = lambda: None
    """The library calls that one sample can't do without."""
    read: bool = False
    sample: Any = None


def _histogram(data: bytes) -> dict[str, Any]:
    return {"counts": np.bincount(np.frombuffer(data, np.uint8), minlength=256)}


def _cases() -> dict[str, Case]:
    from scipy.spatial import cKDTree

    from benchmarks.made import cloud

    def packed(form: str, folder: Path, count: int) -> object:
        return CONTAINERS[form](folder, list(photos(count, 200, 150, seed=9)))

    ((_, one),), points = photos(1, 200, 150, seed=9), cloud(20_000, 0)
    small, text = np.ascontiguousarray(simplejpeg.decode_jpeg(one)[:96, :128]), io.BytesIO()
    np.savetxt(text, points, "%.6f")

    def both_ways() -> object:
        return simplejpeg.decode_jpeg(one), simplejpeg.encode_jpeg(small, 90, colorsubsampling="420")

    jpeg, folders = prep.Images(**SIZE, encoding="jpeg"), partial(packed, "folders")
    cases = {
        f"{form}, jpeg": Case(partial(packed, form), IMAGES, jpeg, both_ways, form == "folders") for form in CONTAINERS
    }
    for name, dtype in (("raw", "uint8"), ("float16", "float16")):
        cases[f"folders, {name}"] = Case(
            folders, IMAGES, prep.Images(**SIZE, dtype=dtype), partial(simplejpeg.decode_jpeg, one), name == "raw"
        )
    cases["idx, raw"] = Case(write_digits, 5 * IMAGES, prep.Images())
    for form, count in (("npz", 40), ("tfrecord", 3)):
        make = partial(write_episodes, steps=1000, form=form)
        cases[f"{form} episodes"] = Case(
            make, count, prep.Episodes(), read=form == "npz", sample=prep.Windows(40, shift=4)
        )
    for form in ("npy", "ply", "xyz"):

        def codec(form: str = form) -> object:
            return cKDTree(np.loadtxt(io.BytesIO(text.getvalue())) if form == "xyz" else points)

        make = partial(write_clouds, points=20_000, form=form)
        cases[f"{form} points"] = Case(make, 8, prep.Points(), codec, form == "npy", prep.Patches(k=200, per_shape=100))
    cases["custom"] = Case(folders, IMAGES, prep.Custom(_histogram), partial(_histogram, one), True)
    return cases


def _timed(call: Callable[[], object]) -> tuple[float, int]:
    """Seconds, and how far this process's resident memory rose."""

    def resident(field: str) -> int:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) << 10

    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call()
    return time.perf_counter() - start, resident("VmHWM") - before


def _each(call: Callable[[], object]) -> float:
    return min(_timed(lambda: [call() for _ in range(10)])[0] for _ in range(3)) / 10


def _copy(uri: str, to: str | None = None) -> float:
    """Seconds to read every file there, and to write it elsewhere if asked."""
    folder = open_folder(uri)

    def copy() -> None:
        spans = [Span(file["file"], 0, file["size"]) for file in folder.listing().to_pylist()]
        for i, data in folder.read_spans(spans):
            _ = to and open_folder(to).put(spans[i].name, data)

    return _timed(copy)[0]


def _readers(case: Case, uri: str, page: Path) -> dict[str, Callable[[], object]]:
    import ray.data
    import torch

    def drain(items: Any) -> None:
        for _ in items:
            pass

    def data() -> prep.Dataset:
        return prep.Dataset(uri, cache_dir=tempfile.mkdtemp(dir=page.parent))

    plain = {"dtype": "uint8"} if isinstance(case.kernel, prep.Images) else {}
    return {
        "`Dataset[i]`": lambda: drain(data()),
        "`Dataset.batches`": lambda: drain(data().batches(256, shuffle=True, sample=case.sample)),
        "`Loader`": lambda: drain(prep.Loader(data(), 256, dtype=torch.uint8, sample=case.sample)),
        "`decoder`": lambda: drain(ray.data.read_parquet(uri).map_batches(prep.decoder(uri, **plain)).iter_batches()),
        "`inspect`": lambda: main(["inspect", uri, "--json"]),
        "`verify`": lambda: main(["verify", uri]),
        "`report`": lambda: main(["report", uri, "--to", str(page)]),
    }


def _row(name: str, results: list[tuple[float, int, float]]) -> Row:
    (small, _, _), (large, memory, floor) = results
    detail = f"{small:.2f} s, then {large:.2f} s and {memory / 1e6:.0f} MB; floor {floor:.2f} s"
    return Row(name, large / floor, "x", detail, at_most=2)


def _everything(bench: Bench, place: str, publish: Callable[[Path], str], new: Callable[[], str]) -> Iterator[Row]:
    import ray

    to_read = []
    for name, case in _cases().items():
        results: dict[str, list[tuple[float, int, float]]] = {}
        outputs = []
        for count in (bench.count(case.count), 10 * bench.count(case.count)):
            label = "folders" if name == "custom" else name.split(",")[0].replace(" ", "-")
            source = publish(bench.made(f"matrix-{label}-{count}", partial(case.make, count=count)))
            for _ in range(1 if outputs else 2):  # The first call of a kind imports and loads its kernels.
                job = prep.Job(input=source, output=new(), kernel=case.kernel, engine="local")
                timing = _timed(partial(prep.run, job))
            floor = count * _each(case.codec) / CPUS + _copy(source) + _copy(job.output, new())
            results.setdefault("`prep.run`", []).append((*timing, floor))
            outputs.append(job.output)
            for interface, command in {
                "job script": GLINT,
                "`prep images`": [*PREP, "images", "--encoding", "jpeg"],
            }.items():
                if name == "folders, jpeg":
                    done = run(*command, "--input", source, "--output", new(), "--width", 128, "--height", 96)
                    results.setdefault(interface, []).append((done.seconds, done.peak["main"], floor))
        yield from (_row(f"{name}: {interface}, {place}", timings) for interface, timings in results.items())
        to_read += [(name, case, outputs)] * case.read
    with ray.init(include_dashboard=False, log_to_driver=False, logging_level="ERROR", object_store_memory=1 << 30):
        import_module("ray.data").DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        for name, case, outputs in to_read:
            results, scratch = {}, bench.fresh("scratch")
            scratch.mkdir()
            for uri in (outputs[0], *outputs):
                data = prep.Dataset(uri, cache_dir=scratch)
                value, column = data.stored.row(0)[0], data.manifest.columns[0]
                copying = _copy(uri)
                decoding = len(data) * _each(partial(column.decode, value)) / CPUS * (column.encoding == "jpeg")
                for interface, call in _readers(case, uri, scratch / "report.html").items():
                    floor = copying + decoding * (interface not in ("`inspect`", "`verify`", "`report`"))
                    results.setdefault(interface, []).append((*_timed(call), floor))
            yield from (_row(f"{name}: {interface}, {place}", timings[1:]) for interface, timings in results.items())


def on_disk(bench: Bench) -> Iterator[Row]:
    yield from _everything(bench, "disk", str, lambda: str(bench.data / "matrix-out" / uuid.uuid4().hex))
    bench.fresh("matrix-out")


def on_minio(bench: Bench) -> Iterator[Row]:
    with minio(bench.fresh("matrix-minio")) as client:
        yield from _everything(bench, "MinIO", partial(upload, client), lambda: f"s3://bench/out/{uuid.uuid4().hex}")
    bench.fresh("matrix-minio")


MEASUREMENTS = [on_disk, on_minio]
