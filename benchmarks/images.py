"""Photos, containers and MNIST."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import prep
from benchmarks.glint import OPENCV
from benchmarks.harness import PREP, PYTHON, ROOT, Bench, Row, Run, peer, run, worker_peaks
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


def _pool(bench: Bench, source: Path, library: str, *draft: str) -> float:
    return peer("pool.py", source, bench.fresh(), 224, 224, "raw", library, *draft).seconds


def _faster(seconds: dict[str, float], measure: str, own: str, other: str, target: float) -> Row:
    detail = f"{seconds[own]:.1f} s against {seconds[other]:.1f} s"
    return Row(measure, seconds[other] / seconds[own], "x", detail, target)


def imagenet_size(bench: Bench) -> Iterator[Row]:
    forms = ("folders", "tar", "zip", "parquet", "tfrecord")
    sources = {form: photo_set(bench, form) for form in forms}
    runners = {form: lambda source=source: _to_224(bench, source).seconds for form, source in sources.items()}
    runners |= {library: partial(_pool, bench, sources["folders"], library) for library in ("pillow", "opencv")}
    seconds = bench.race(runners)
    size = np.mean([path.stat().st_size for path in sources["folders"].glob("*/*")]) / 1e3
    measure = f"{bench.count(6000):,} photos of {size:.0f} kB to 224, against a Pillow pool"
    yield _faster(seconds, measure, "folders", "pillow", 1.8)
    yield _faster(seconds, f"The same, against {OPENCV}", "folders", "opencv", 1)
    for form in forms[1:]:
        yield Row(f"Time from {form}, against from folders", seconds[form] / seconds["folders"], "x", at_most=1.3)
        bench.fresh(sources[form].name)


def twelve_megapixels(bench: Bench) -> Iterator[Row]:
    source = camera_set(bench)
    seconds = bench.race(
        {
            "exact": lambda: _to_224(bench, source).seconds,
            "pillow": partial(_pool, bench, source, "pillow"),
            "opencv": partial(_pool, bench, source, "opencv"),
            "draft": lambda: _to_224(bench, source, "--draft").seconds,
            "pillow draft": partial(_pool, bench, source, "pillow", "draft"),
            "opencv draft": partial(_pool, bench, source, "opencv", "draft"),
        }
    )
    measure = f"{bench.count(120)} photos of 12 megapixels to 224, against a Pillow pool"
    yield _faster(seconds, measure, "exact", "pillow", 2)
    yield _faster(seconds, "The same, against the `cv2` pool", "exact", "opencv", 1)
    yield _faster(seconds, "With `--draft`, against a Pillow pool that drafts too", "draft", "pillow draft", 2)
    yield _faster(seconds, "With `--draft`, against a `cv2` pool that drafts too", "draft", "opencv draft", 1)
    yield from worker_peaks("12 megapixels", "", partial(_to_224, bench, source, "--engine", watch=True))


def mnist(bench: Bench) -> Iterator[Row]:
    """Both sides start from normalised float32, and give shuffled tensors."""
    import torch

    source = bench.made("digits", partial(write_digits, count=60_000))
    job = [PYTHON, ROOT / "jobs/preprocess_mnist.py", "--input", source, "--output"]
    seconds = bench.race({"job": lambda: run(*job, bench.fresh()).seconds})["job"]
    yield Row("Preparing 60,000 MNIST rows, whole process", seconds, " s")
    (whole,) = prep.Dataset(bench.data / "out").batches(60_000)
    arrays = [whole["image"].copy(), whole["label"].copy()]

    def timed(epoch: Iterable[object]) -> float:
        start = time.perf_counter()
        for _ in epoch:
            pass
        return time.perf_counter() - start

    def in_numpy(size: int) -> Iterator[object]:
        for rows in np.random.permutation(60_000).reshape(-1, size):
            yield [torch.from_numpy(array.take(rows, 0)) for array in arrays]

    for size in (100, 10_000):
        loader = prep.Loader(bench.data / "out", size)
        own, plain = np.median([(timed(loader), timed(in_numpy(size))) for _ in range(15)], axis=0)
        measure = f"An epoch through `Loader` at batch {size:,}, against indexing a float32 array in memory"
        yield Row(measure, plain / own, "x", f"{own * 1e3:.0f} ms against {plain * 1e3:.0f} ms", at_least=1)


MEASUREMENTS = [imagenet_size, twelve_megapixels, mnist]
