"""Windows from episodes, and patches from point clouds."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import prep
from benchmarks.harness import PREP, PYTHON, Bench, Row, peer, run
from benchmarks.made import cloud, write_clouds, write_episodes
from prep.format import names

POINTS, DISTINCT = 100_000, 100


def _per_second(once: Callable[[], int], seconds: float = 3) -> float:
    once()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += once()
    return count / (time.perf_counter() - start)


def _windows(uri: str) -> float:
    import torch

    sample = prep.Windows(40, min_length=20, goal="achieved_goals")
    batches = chain.from_iterable(repeat(prep.Loader(uri, 32, sample=sample, dtype=torch.uint8)))
    return _per_second(lambda: len(next(batches)["obs"]))


def windows(bench: Bench) -> Iterator[Row]:
    for frames, count, target in ((False, bench.count(100), 50), (True, bench.count(10), 2)):
        source = bench.made(
            f"steps-{frames}-{count}", partial(write_episodes, count=count, steps=1000, form="tfrecord", frames=frames)
        )
        run(*PREP, "episodes", "--input", source, "--output", bench.fresh())
        rates = bench.race(
            {
                "prep": lambda: run(PYTHON, "-m", "benchmarks.beyond_images", "_windows", bench.data / "out").said,
                "tf.data": lambda source=source, frames=frames: peer("tf_windows.py", source, frames).said,
            }
        )
        measure = f"Windows of 40 {'with 128x128 frames' if frames else 'states'}, batch 32, against `tf.data`"
        yield Row(
            measure,
            rates["prep"] / rates["tf.data"],
            "x",
            f"{rates['prep']:,.0f} against {rates['tf.data']:,.0f} a second",
            target,
        )


def _many_shapes(bench: Bench, folder: Path, count: int) -> None:
    """Copies of some shapes: distinct bytes in memory, without the wait."""
    source = bench.made("clouds", partial(write_clouds, count=DISTINCT, points=POINTS))
    run(*PREP, "points", "--input", source, "--output", folder, "--shard-rows", 50)
    manifest = json.loads((folder / names.MANIFEST).read_text())
    for number, shard in enumerate(manifest["shards"] * (count // DISTINCT - 1)):
        name = names.shard("00000000", number)
        for path in (str, names.index):
            shutil.copy(folder / path(shard["name"]), folder / path(name))
        manifest["shards"].append(shard | {"name": name})
    (folder / names.MANIFEST).write_text(json.dumps(manifest | {"rows": sum(s["rows"] for s in manifest["shards"])}))


def _patches(uri: str) -> dict[str, Any]:
    from scipy.spatial import cKDTree

    loader_class, private = prep.Loader, 0
    start = time.perf_counter()
    loader = loader_class(uri, 64, sample=prep.Patches(k=700, per_shape=60))
    for step, _ in enumerate(loader):
        if not step:
            first = time.perf_counter() - start
        if step % 200 == 0:
            memory = psutil.Process().memory_info()
            private = max(private, memory.rss - memory.shared)
    batches = chain.from_iterable(repeat(loader))
    clouds = [cloud(POINTS, seed) for seed in range(DISTINCT)]
    trees, random = list(map(cKDTree, clouds)), np.random.default_rng(0)

    def query(rebuild: bool) -> int:
        shape, centre = random.integers((DISTINCT, POINTS)).tolist()
        (cKDTree(clouds[shape]) if rebuild else trees[shape]).query(clouds[shape][centre], 700)
        return 1

    ways = {
        "prep": lambda: len(next(batches)["points"]),
        "kept": partial(query, False),
        "rebuilt": partial(query, True),
    }
    rounds = [[_per_second(way, 1) for way in ways.values()] for _ in range(3)]
    return {"first": first, "private": private} | dict(zip(ways, np.median(rounds, axis=0), strict=True))


def patches(bench: Bench) -> Iterator[Row]:
    count = max(DISTINCT, bench.count(3000))
    data = bench.made(f"shapes-{count}", lambda folder: _many_shapes(bench, folder, count))
    said, manifest = run(PYTHON, "-m", "benchmarks.beyond_images", "_patches", data).said, prep.Dataset(data).manifest
    bench.fresh(data.name)
    yield Row(
        f"First batch from {count:,} shapes of {POINTS:,} points",
        said["first"],
        " s",
        "after importing torch",
        at_most=2,
    )
    yield Row("Private memory through an epoch of them", said["private"] / 1e6, " MB", at_most=500)
    for name, words, target in (
        ("kept", "SciPy with its trees in memory", 2),
        ("rebuilt", "rebuilding a tree for each", 200),
    ):
        yield Row(
            f"700-point patches, against {words}",
            said["prep"] / said[name],
            "x",
            f"{said['prep']:,.0f} against {said[name]:,.0f} a second",
            target,
        )
    yield Row(
        "A stored cloud, against its float32 points", manifest.bytes / (manifest.rows * POINTS * 12), "x", at_most=1.4
    )


MEASUREMENTS = [windows, patches]

if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
