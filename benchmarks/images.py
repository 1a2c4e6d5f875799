"""Photos, containers and MNIST."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import prep
from benchmarks.glint import POOL
from benchmarks.harness import PREP, PYTHON, ROOT, Bench, Row, Run, run
from benchmarks.made import CONTAINERS, photos, write_digits


def photo_set(bench: Bench, form: str = "folders") -> Path:
    count = bench.count(6000)
    return bench.made(
        f"photos-{form}-{count}", lambda folder: CONTAINERS[form](folder, list(photos(count, 500, 375, 1.6)))
    )


def camera_set(bench: Bench) -> Path:
    count = bench.count(120)
    return bench.made(
        f"camera-{count}", lambda folder: CONTAINERS["folders"](folder, list(photos(count, 4000, 3000, 0.6)))
    )


def _to_224(bench: Bench, source: Path, *flags: str, watch: bool = False) -> Run:
    return run(
        *PREP,
        "images",
        "--input",
        source,
        "--output",
        bench.fresh(),
        "--width",
        224,
        "--height",
        224,
        *flags,
        watch=watch,
    )


def _faster(seconds: dict[str, float], measure: str, own: str, target: float) -> Row:
    return Row(
        measure, seconds["pool"] / seconds[own], "x", f"{seconds[own]:.1f} s against {seconds['pool']:.1f} s", target
    )


def imagenet_size(bench: Bench) -> Iterator[Row]:
    forms = ("folders", "tar", "zip", "parquet", "tfrecord")
    sources = {form: photo_set(bench, form) for form in forms}
    runners = {form: lambda source=source: _to_224(bench, source).seconds for form, source in sources.items()}
    seconds = bench.race(
        runners | {"pool": lambda: run(*POOL, sources["folders"], bench.fresh(), 224, 224, "raw").seconds}
    )
    size = np.mean([path.stat().st_size for path in sources["folders"].glob("*/*")]) / 1e3
    yield _faster(
        seconds, f"{bench.count(6000):,} photos of {size:.0f} kB to 224, against a Pillow pool", "folders", 1.8
    )
    for form in forms[1:]:
        yield Row(f"Time from {form}, against from folders", seconds[form] / seconds["folders"], "x", at_most=1.3)
        bench.fresh(sources[form].name)


def twelve_megapixels(bench: Bench) -> Iterator[Row]:
    source = camera_set(bench)
    seconds = bench.race(
        {
            "exact": lambda: _to_224(bench, source).seconds,
            "draft": lambda: _to_224(bench, source, "--draft").seconds,
            "pool": lambda: run(*POOL, source, bench.fresh(), 224, 224, "raw").seconds,
        }
    )
    yield _faster(seconds, f"{bench.count(120)} photos of 12 megapixels to 224, against a Pillow pool", "exact", 2)
    yield _faster(seconds, "The same with `--draft`", "draft", 3)
    yield Row(
        "A Ray worker's peak memory for them",
        _to_224(bench, source, "--engine", "ray", watch=True).peak["worker"] / 1e6,
        " MB",
        at_most=1000,
    )


def mnist(bench: Bench) -> Iterator[Row]:
    source = bench.made("digits", partial(write_digits, count=60_000))
    job = [PYTHON, ROOT / "jobs/preprocess_mnist.py", "--input", source, "--output"]
    seconds = bench.race({"job": lambda: run(*job, bench.fresh()).seconds})["job"]
    yield Row("Preparing 60,000 MNIST rows, whole process", seconds, " s", at_most=3)
    (whole,) = prep.Dataset(bench.data / "out").batches(60_000)
    pixels, labels = (255 * whole["image"]).round().astype(np.uint8), whole["label"]

    def timed(epoch: Iterator[object]) -> float:
        start = time.perf_counter()
        for _ in epoch:
            pass
        return time.perf_counter() - start

    def in_numpy(size: int) -> Iterator[object]:
        for rows in np.random.permutation(len(labels)).reshape(-1, size):
            yield pixels[rows].astype(np.float32) / 255, labels[rows]

    for size in (100, 10_000):
        loader = prep.Loader(bench.data / "out", size)
        own, plain = np.median([(timed(iter(loader)), timed(in_numpy(size))) for _ in range(15)], axis=0)
        measure = f"An epoch through `Loader` at batch {size:,}, against indexing and scaling an array"
        yield Row(measure, own / plain, "x", f"{own * 1e3:.0f} ms against {plain * 1e3:.0f} ms", at_most=2)


MEASUREMENTS = [imagenet_size, twelve_megapixels, mnist]
