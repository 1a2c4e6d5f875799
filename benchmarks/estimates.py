"""The dry run against the real run, the report's cost, and how quickly commands start."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import prep
from benchmarks.harness import PREP, Bench, Row, run
from benchmarks.inputs import prepared_faces
from benchmarks.made import CONTAINERS, photos, write_clouds, write_episodes
from prep.ops.jpeg import encode_jpeg
from prep.tools.made_faces import faces

_UNITS = {"bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "s": 1, "min": 60}


def _mixed_photos(folder: Path, count: int) -> None:
    sets = ((count, 300, 200, 0.7), (count // 3, 640, 480, 1.5), (count // 40, 1600, 1200, 1.0))
    CONTAINERS["zip"](folder, [image for seed, settings in enumerate(sets) for image in photos(*settings, seed + 5)])


def dry_run(bench: Bench) -> Iterator[Row]:
    cases = {
        "photos of mixed sizes in a zip": (
            partial(_mixed_photos, count=bench.count(4000)),
            "images --width 160 --height 160 --fit cover --encoding jpeg",
        ),
        "episodes with frames": (
            partial(write_episodes, count=bench.count(40), steps=200, form="tfrecord", frames=True),
            "episodes --width 64 --height 64",
        ),
        "point clouds as text": (
            partial(write_clouds, count=bench.count(150), points=30_000, form="xyz"),
            "points --voxel 0.02",
        ),
    }
    for name, (make, flags) in cases.items():
        command = [
            *PREP,
            *flags.split(),
            "--input",
            bench.made(f"{name.split()[0]}-dry-{bench.scale}", make),
            "--engine",
            "local",
        ]
        dry, real = run(*command, "--dry-run"), run(*command, "--output", bench.fresh())
        for what, truth, target in (
            ("size", prep.Dataset(bench.data / "out").manifest.bytes, 10),
            ("CPU time", real.cpu, 30),
        ):
            number, unit = re.search(rf"{what} +([\d.]+) (\w+)", dry.output).groups()
            error = 100 * abs(float(number) * _UNITS[unit] / truth - 1)
            detail = f"{number} {unit} against {truth / _UNITS[unit]:.1f}"
            yield Row(f"The dry run's error in {what}, {name}", error, "%", detail, at_most=target)
        yield Row("That dry run, whole process", dry.seconds, " s", at_most=10)


def figures(bench: Bench) -> Iterator[Row]:
    """What the report's figures add to the kernel: a count for each image, and measuring one image in 256."""
    images, counted = [data for _, data in faces(2048)], Counter[str]()
    convert = prep.Images(width=96, height=112, encoding="jpeg", color="rgb").resolve(iter(())).converter(counted)

    def seconds(work: Callable[[bytes], object]) -> float:
        work(images[0])
        start = time.thread_time()
        for data in images:
            work(data)
        return time.thread_time() - start

    plain, measured = seconds(lambda data: convert(data, False)), seconds(lambda data: convert(data, True))
    added = (measured - plain) / 256 + seconds(lambda _: counted.update(["form"]))
    yield Row("The report's figures, as a share of the Glint kernel", 100 * added / plain, "%", at_most=3)


def many_classes(bench: Bench) -> Iterator[Row]:
    def make(folder: Path) -> None:
        random = np.random.default_rng(0)
        labels = np.repeat(np.arange(count), random.geometric(0.8, count))
        tiny = [encode_jpeg(random.integers(0, 256, (8, 8, 3), np.uint8), 90) for _ in range(1000)]
        table = pa.table(
            {"image": pa.array(tiny).take(np.arange(len(labels)) % 1000), "label": [f"id_{i}" for i in labels]}
        )
        pq.write_table(table, source := bench.fresh("classes.parquet"), row_group_size=10_000)
        run(*PREP, "images", "--input", source, "--output", folder, "--engine", "local")

    count = bench.count(360_000)
    done = run(*PREP, "report", bench.made(f"classes-{count}", make), "--to", bench.data / "report.html")
    yield Row(
        f"The report on {count:,} classes",
        (bench.data / "report.html").stat().st_size / 1e6,
        " MB",
        f"in {done.seconds:.1f} s",
        at_most=5,
    )


def start_up(bench: Bench) -> Iterator[Row]:
    data = prepared_faces(bench, bench.count(60_000), "jpeg")
    for arguments in (["--help"], ["images", "--help"], ["inspect", data]):
        seconds = float(np.median([run(*PREP, *arguments).seconds for _ in range(5)]))
        yield Row(f"`prep {' '.join(word for word in arguments if isinstance(word, str))}`", seconds, " s")


MEASUREMENTS = [dry_run, figures, many_classes, start_up]
