"""Windows from episodes, and patches from point clouds."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import prep
from benchmarks.harness import PREP, PYTHON, Bench, Row, peer, ratio, run
from benchmarks.made import camera_frames, cloud, write_clouds, write_episodes
from benchmarks.peers.timing import rate
from prep.format import names
from prep.tools.made_faces import write_folders

POINTS, DISTINCT = 100_000, 100
PATCHES = prep.Patches(k=700, per_shape=60)


def _own(function: str, *arguments: object) -> Any:
    return run(PYTHON, "-m", "benchmarks.beyond_images", function, *arguments).said


def _window_batches(uri: str) -> Iterator[dict[str, Any]]:
    import torch

    sample = prep.Windows(40, min_length=20, goal="achieved_goals")
    return chain.from_iterable(repeat(prep.Loader(uri, 32, sample=sample, dtype=torch.uint8)))


def _states(uri: str) -> float:
    batches = _window_batches(uri)
    return rate(lambda: (len(batch["obs"]) for batch in islice(batches, 200)))


def _frames(uri: str) -> float:
    """Decodes a second. A frame counts once in a batch, however many windows hold it, and padding does not count."""

    def decodes(batch: dict[str, Any]) -> int:
        windows = zip(*(batch[name].tolist() for name in ("episode", "start", "length")), strict=True)
        return len({(episode, start + step) for episode, start, length in windows for step in range(length)})

    batches = _window_batches(uri)
    return rate(lambda: map(decodes, islice(batches, 10)))


def _episodes(bench: Bench, count: int, frames: bool) -> tuple[Path, Path]:
    """Step records, and the data set that is made of them."""
    make = partial(write_episodes, count=count, steps=1000, form="tfrecord", frames=frames)
    source = bench.made(f"steps-{frames}-{count}", make)
    run(*PREP, "episodes", "--input", source, "--output", output := bench.fresh())
    return source, output


def state_windows(bench: Bench) -> Iterator[Row]:
    source, data = _episodes(bench, bench.count(100), frames=False)
    rates = bench.race({"prep": lambda: _own("_states", data), "tf": lambda: peer("tf_windows.py", source).said})
    measure = "Windows of 40 states with lengths, masks and goals, batch 32, against `tf.gather` on cached tensors"
    yield ratio(rates, measure, "prep", "tf", 2, "windows")


def frame_windows(bench: Bench) -> Iterator[Row]:
    _, data = _episodes(bench, count := bench.count(10), frames=True)
    files = bench.made(f"frames-{count}", partial(write_folders, images=camera_frames(count * 1000)))
    rates = bench.race({"prep": lambda: _own("_frames", data), "codec": lambda: peer("decode_jpegs.py", files).said})
    measure = "Such windows with 128x128 frames, against only decoding as many JPEGs on all CPUs"
    yield ratio(rates, measure, "prep", "codec", 1, "frames")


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


def _first_epoch(uri: str) -> dict[str, float]:
    loader_class, private = prep.Loader, 0  # Naming it imports torch.
    start = time.perf_counter()
    for step, _ in enumerate(loader_class(uri, 64, sample=PATCHES)):
        if not step:
            first = time.perf_counter() - start
        if step % 200 == 0:
            memory = psutil.Process().memory_info()
            private = max(private, memory.rss - memory.shared)
    return {"first": first, "private": private}


def _patches(uri: str) -> float:
    loader = prep.Loader(uri, 64, sample=PATCHES)
    return rate(lambda: (len(batch["points"]) for batch in loader))


def _scipy_patches() -> float:
    """One query takes all of a shape's centres, and its batch is those patches. prep's batches also mix shapes."""
    from scipy.spatial import KDTree

    clouds, random = [cloud(POINTS, seed) for seed in range(DISTINCT)], np.random.default_rng(0)
    trees = [KDTree(points, leafsize=64) for points in clouds]

    def batch(shape: int) -> int:
        centres = clouds[shape][random.integers(POINTS, size=PATCHES.per_shape)]
        distances, index = trees[shape].query(centres, PATCHES.k, workers=-1)
        points = clouds[shape].take(index, 0)
        points -= centres[:, None]
        points /= distances[:, -1:, None].astype(np.float32)
        return len(points)

    return rate(lambda: map(batch, random.permutation(DISTINCT)))


def patches(bench: Bench) -> Iterator[Row]:
    count = max(DISTINCT, bench.count(3000))
    data = bench.made(f"shapes-{count}", lambda folder: _many_shapes(bench, folder, count))
    rates = bench.race({"prep": lambda: _own("_patches", data), "scipy": lambda: _own("_scipy_patches")})
    said, manifest = _own("_first_epoch", data), prep.Dataset(data).manifest
    bench.fresh(data.name)
    measure = f"First batch from {count:,} shapes of {POINTS:,} points"
    yield Row(measure, said["first"], " s", "after importing torch", at_most=2)
    yield Row("Private memory through an epoch of them", said["private"] / 1e6, " MB", at_most=500)
    measure = f"Centred and scaled patches of 700, against SciPy's batched `query(workers=-1)` on {DISTINCT} kept trees"
    yield ratio(rates, measure, "prep", "scipy", 2, "patches")
    yield Row(
        "A stored cloud, against its float32 points", manifest.bytes / (manifest.rows * POINTS * 12), "x", at_most=1.4
    )


MEASUREMENTS = [state_windows, frame_windows, patches]

if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
