"""A function or a model of the user's. Times are of whole processes with the default engine."""

import io
import json
import os
import sys
import tarfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from runpy import run_path
from typing import Any

import numpy as np
import psutil

import prep
from benchmarks.harness import PYTHON, ROOT, Bench, Row, ratio, run, worker_peaks
from benchmarks.inputs import prepared_faces

EMBED = ROOT / "jobs/embed_images.py"
CPUS = len(os.sched_getaffinity(0))


def _own(function: str, *arguments: object, **options: Any) -> Any:
    return run(PYTHON, "-m", "benchmarks.custom", function, *arguments, **options)


def _loop(uri: str, threads: int, part: int) -> float:
    """The seconds for a share of the images, which are in memory, with the model open and warm."""
    import torch

    sys.path.append(str(EMBED.parent))
    torch.set_num_threads(threads)
    model, images = run_path(str(EMBED))["Embed"](), prep.Dataset(uri).column("image")[part :: CPUS // threads].copy()
    model(images[:64])
    start = time.perf_counter()
    for first in range(0, len(images), 64):
        model(images[first : first + 64])
    return time.perf_counter() - start


def _bare(uri: str, threads: str) -> float:
    with ProcessPoolExecutor(count := CPUS // int(threads)) as pool:
        return len(prep.Dataset(uri)) / max(pool.map(partial(_loop, uri, int(threads)), range(count)))


def embedding(bench: Bench) -> Iterator[Row]:
    data = prepared_faces(bench, count := bench.count(20_000), "jpeg")
    rates = bench.race(
        {
            "prep": lambda: count / run(PYTHON, EMBED, "--input", data, "--output", bench.fresh()).seconds,
            "one process": lambda: _own("_bare", data, CPUS).said,
            "a process for each CPU": lambda: _own("_bare", data, 1).said,
        }
    )
    best = max(list(rates)[1:], key=rates.__getitem__)
    measure = (
        f"Embedding {count:,} prepared faces with ResNet-18, against a bare loop over tensors in memory, in {best}"
    )
    yield ratio(rates, measure, "prep", best, 0.9)


def _sizes(source: str, output: str) -> None:
    prep.run(prep.Job(input=source, output=output, kernel=prep.Custom(lambda data: {"size": len(data)}, ".jpg")))


def _sizes_by_ray(source: str, output: str) -> float:
    """The seconds once Ray is up."""
    from benchmarks.readers import _ray

    ray, start = _ray(), time.perf_counter()
    rows = ray.data.read_webdataset(source, decoder=None)
    rows.map(lambda row: {"key": row["__key__"], "size": len(row["jpg"])}).write_parquet(output)
    return time.perf_counter() - start


def members(bench: Bench) -> Iterator[Row]:
    def make(folder: Path) -> None:
        random = np.random.default_rng(0)
        for number in range(20):
            with tarfile.open(folder / f"{number:02}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
                for at in range(count // 20):
                    (member := tarfile.TarInfo(f"{number}-{at}.jpg")).size = int(random.integers(500, 3000))
                    archive.addfile(member, io.BytesIO(random.bytes(member.size)))

    count = bench.count(10_000) * 20
    source = bench.made(f"members-{count}", make)
    rates = bench.race(
        {
            "prep": lambda: count / _own("_sizes", source, bench.fresh()).seconds,
            "ray": lambda: count / _own("_sizes_by_ray", source, bench.fresh()).said,
        }
    )
    measure = f"A trivial function over {count:,} small members of tar files, against Ray Data with Ray up already"
    yield ratio(rates, measure, "prep", "ray", 3, "members")


def _words(source: str, output: str, engine: Any) -> None:
    kernel = prep.Custom(lambda text: {"words": len(text.split()), "start": text[:200]}, column="text")
    prep.run(prep.Job(input=source, output=output, kernel=kernel, engine=engine))


def one_file(bench: Bench) -> Iterator[Row]:
    def make(folder: Path) -> None:
        random = np.random.default_rng(0)
        text = random.choice(list(b"abcdefghijklmnopqrstuvwxyz      "), 1 << 22).astype(np.uint8).tobytes().decode()
        with open(folder / "corpus.jsonl", "w") as file:
            while file.tell() < size:
                for start, length in random.integers((0, 100), (4_000_000, 4000), (1000, 2)).tolist():
                    print(
                        json.dumps({"id": start, "url": f"page/{length}", "text": text[start : start + length]}),
                        file=file,
                    )

    size = bench.count(2_000_000_000)
    source, runs = bench.made(f"corpus-{size}", make), {}
    for engine in ("auto", "ray"):
        psutil.cpu_percent()
        runs[engine] = _own("_words", source, bench.fresh(), engine, watch=True), psutil.cpu_percent()
    (done, busy), lines = runs["auto"], len(prep.Dataset(bench.data / "out"))
    measure = f"CPUs busy while counting the words of one JSON Lines file of {size / 1e9:g} GB"
    yield Row(measure, busy, "%", f"{lines:,} lines in {done.seconds:.1f} s, from Python's start to its end", 90)
    yield from worker_peaks("for that file", "", lambda engine: runs[engine][0])


MEASUREMENTS = [embedding, members, one_file]

if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
