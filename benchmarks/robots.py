"""LeRobot data with one 640x480 AV1 camera. A sample is one frame as uint8, the state, 16 actions and the task."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

import prep
from benchmarks.harness import PREP, PYTHON, ROOT, Bench, Row, Unavailable, ratio, run, worker_peaks
from benchmarks.peers.timing import rate
from benchmarks.robot_sets import CAMERA, write_clip, write_lerobot
from prep.format import names
from prep.load.read.prefetch import WINDOW_BYTES

SAMPLE = prep.Windows(offsets={"action": range(16)})
SMALL = ("--width", 224, "--height", 224)


def _own(function: str, *arguments: object) -> Any:
    return run(PYTHON, "-m", "benchmarks.robots", function, *arguments).said


def _lerobot(*arguments: object) -> Any:
    if not (python := Path(os.environ.get("LEROBOT_PYTHON") or ROOT / ".venv-lerobot/bin/python")).exists():
        raise Unavailable("LeRobot is not installed: run `make lerobot`")
    return run(python, ROOT / "benchmarks/peers/lerobot_read.py", *arguments)


def _source(bench: Bench, episodes: int, repeats: int = 1) -> tuple[Path, str]:
    """The folder, and what it holds, in words."""
    clip, kind = bench.clip or bench.made("clip", write_clip) / "clip.mp4", "real" if bench.clip else "made-up"
    make = partial(write_lerobot, clip=clip, episodes=episodes, repeats=repeats)
    return bench.made(f"lerobot-{kind}-{episodes}-{repeats}", make), f"{episodes * repeats:,} copies of a {kind} clip"


def _prepared(bench: Bench, source: Path, *flags: object) -> Path:
    name = "-".join(map(str, ["prepared", source.name, *flags]))
    return bench.made(name, lambda out: run(*PREP, "episodes", "--input", source, "--output", out, *flags))


def _rate(uri: str) -> float:
    import torch

    batches = chain.from_iterable(repeat(prep.Loader(uri, 64, sample=SAMPLE, dtype=torch.uint8)))
    return rate(lambda: (len(batch["action"]) for batch in islice(batches, 100)), 6)


def same_samples(bench: Bench) -> Iterator[Row]:
    source, _ = _source(bench, 3)
    _lerobot("dump", source, dump := bench.data / "dump.npz")
    data = prep.Dataset(_prepared(bench, source, "--encoding", "raw"))
    ours, theirs = next(iter(data.batches(10**4, sample=SAMPLE))), dict(np.load(dump))
    ours[CAMERA] = np.moveaxis(ours[CAMERA], 3, 1)
    differing = [name for name, own in theirs.items() if not np.array_equal(np.asarray(ours[name])[::7], own)]
    detail = f"{len(theirs['action'])} samples of {', '.join(theirs)}; differing: {', '.join(differing) or 'none'}"
    yield Row("Fields that differ from LeRobot's, with raw frames", len(differing), "", detail, at_most=0)


def loading(bench: Bench) -> Iterator[Row]:
    source, what = _source(bench, bench.count(100))
    for side, flags, target in ((224, SMALL, 10), (0, (), 3)):
        data, cpus = _prepared(bench, source, *flags), os.process_cpu_count() or 1
        peers = {
            f"{n} workers": partial(lambda *own: _lerobot(*own).said, "rate", source, n, side) for n in (cpus, 2 * cpus)
        }
        rates = bench.race({"prep": partial(_own, "_rate", data), **peers})
        rates["best"] = max(rates[name] for name in peers)
        size = "224x224, with LeRobot resizing too" if side else "full size"
        yield ratio(rates, f"Samples at {size}, from {what}", "prep", "best", target, "samples")


def preparing(bench: Bench) -> Iterator[Row]:
    source, what = _source(bench, bench.count(100))

    def job(*flags: object) -> float:
        return run(*PREP, "episodes", "--input", source, "--output", bench.fresh(), *flags).seconds

    decoding = partial(run, PYTHON, ROOT / "benchmarks/peers/decode_videos.py", source)
    seconds = bench.race({"full": job, "224": partial(job, *SMALL), "PyAV": lambda: decoding().seconds})
    for name, size in (("224", "224x224"), ("full", "full size")):
        detail = f"{seconds[name]:.1f} against {seconds['PyAV']:.1f} s, whole process"
        measure = f"Time to prepare {what} at {size}, against PyAV only decoding"
        yield Row(measure, seconds[name] / seconds["PyAV"], "x", detail, at_most=1.6)
    stored = sum(path.stat().st_size for path in (bench.data / "out").rglob("*") if path.is_file())
    videos = sum(path.stat().st_size for path in source.rglob("*.mp4"))
    yield Row("Stored size at 224x224, against the videos", stored / videos, "x", at_most=1.6)


def _many_windows(folder: Path, data: Path) -> None:
    """Links to one data set's shards, under so many names that they fill 40 shuffle windows."""
    manifest = json.loads((data / names.MANIFEST).read_text())
    shards = manifest["shards"] * -(-40 * WINDOW_BYTES // sum(shard["size"] for shard in manifest["shards"]))
    for number, shard in enumerate(shards):
        shards[number] = shard | {"name": names.shard(manifest["plan"], number)}
        for path in (str, names.index):
            (link := folder / path(shards[number]["name"])).parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(data / path(shard["name"]))
    manifest |= {"shards": shards, "rows": sum(shard["rows"] for shard in shards), "split": None}
    (folder / names.MANIFEST).write_text(json.dumps(manifest))


def mixing(bench: Bench) -> Iterator[Row]:
    source, _ = _source(bench, bench.count(100))
    for flags, size in ((SMALL, "224x224"), ((), "full size")):
        few = _prepared(bench, source, *flags)
        data = prep.Dataset(bench.made(f"many-{few.name}", partial(_many_windows, data=few)))
        batches = data.batches(256, sample=SAMPLE, columns=["action"], shuffle=True)
        found = np.mean([len(set(batch["episode"])) for batch in islice(batches, 300)])
        uniform = len(data) * (1 - (1 - 1 / len(data)) ** 256)
        detail = f"{found:.0f} against {uniform:.0f}, of {len(data):,} episodes in {data.manifest.bytes / 1e9:.1f} GB"
        measure = f"Distinct episodes in a batch of 256 at {size}, against a uniform shuffle"
        yield Row(measure, 100 * found / uniform, "%", detail, at_least=90)
        rates = bench.race({"many": partial(_own, "_rate", data.uri), "few": partial(_own, "_rate", few)})
        yield ratio(rates, "The loader's rate on those, against 100 episodes", "many", "few", None, "samples")


def long_video(bench: Bench) -> Iterator[Row]:
    source, _ = _source(bench, 1, repeats := bench.count(489))

    def job(engine: str) -> Any:
        flags = ["--input", source, "--output", bench.fresh(), "--engine", engine, *SMALL]
        return run(*PREP, "episodes", *flags, watch=True)

    yield from worker_peaks("one episode of an hour", f"{repeats * 221:,} frames, stored at 224x224", job)


MEASUREMENTS = [same_samples, loading, preparing, mixing, long_video]

if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
