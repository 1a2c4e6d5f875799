"""Packed input, which is converted and then merged, and updates. Jobs are whole processes with the default engine."""

import io
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow.parquet as pq

import prep
from benchmarks.glint import identities_per_batch
from benchmarks.harness import GLINT, PYTHON, Bench, Row, Run, run
from benchmarks.inputs import face_folders, face_records
from benchmarks.made import CONTAINERS
from prep.tools.made_faces import faces, write_folders

_ARCHIVES = 20
_TIMED_JOB = """
import json, runpy, sys, time
from prep.prepare.execute import pool

def run(self, phase, real=pool.Pool.run):
    start = time.perf_counter()
    yield from real(self, phase)
    in_tasks.append(time.perf_counter() - start)

in_tasks, pool.Pool.run, sys.argv = [], run, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
print(json.dumps(sum(in_tasks)))
"""
_LISTING = "import sys; from prep.storage import open_folder; open_folder(sys.argv[1]).listing()"


def _job(source: Path, output: Path, *flags: object) -> Run:
    return run(*GLINT, "--input", source, "--output", output, *flags)


def _sorted_faces(folders: Path) -> Iterator[tuple[int, bytes]]:
    paths = sorted(folders.glob("*/*"), key=lambda path: int(path.stem))
    return ((int(path.parent.name.removeprefix("id_")), path.read_bytes()) for path in paths)


def _write_tars(folder: Path, images: Iterable[tuple[int, bytes]], each: int) -> None:
    for part, some in enumerate(batched(enumerate(images), each, strict=False)):
        with tarfile.open(folder / f"faces-{part:03}.tar", "w") as archive:
            for number, (identity, data) in some:
                member = tarfile.TarInfo(f"id_{identity}/{number}.jpg")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def against_folders(bench: Bench) -> Iterator[Row]:
    count = bench.count(200_000)
    folders, records = face_folders(bench, count), face_records(bench, count)
    each = -(-count // _ARCHIVES)
    tars = bench.made(f"tars-{count}", lambda folder: _write_tars(folder, _sorted_faces(folders), each))
    serial = []

    def from_tars() -> float:
        done = run(PYTHON, "-c", _TIMED_JOB, GLINT[1], "--input", tars, "--output", bench.fresh())
        serial.append((1 - done.said / done.seconds, done.seconds - done.said))
        return done.seconds

    seconds = bench.race(
        {
            "folders": lambda: _job(folders, bench.fresh()).seconds,
            "RecordIO": lambda: _job(records, bench.fresh()).seconds,
            "tar": from_tars,
        }
    )
    for name in ("RecordIO", "tar"):
        detail = f"{seconds[name]:.1f} s against {seconds['folders']:.1f} s"
        yield Row(
            f"{count:,} faces from {name}, time against from folders",
            seconds[name] / seconds["folders"],
            "x",
            detail,
            at_most=1.15,
        )
    share, own = sorted(serial)[len(serial) // 2]
    yield Row(
        f"The driver's serial share from those {_ARCHIVES} tar files",
        100 * share,
        "%",
        f"{own:.2f} s with no task running, from Python's start to its end",
        at_most=5,
    )
    again = bench.race(
        {
            "rerun": lambda: _job(tars, bench.data / "out").seconds,
            "listing": lambda: run(PYTHON, "-c", _LISTING, tars).seconds,
        }
    )
    yield Row(
        "Running that finished job again, beyond listing",
        again["rerun"] - again["listing"],
        " s",
        f"{again['rerun']:.2f} s in all",
        at_most=1,
    )


def updates(bench: Bench) -> Iterator[Row]:
    count = bench.count(500_000)
    source, out, added = face_folders(bench, count), bench.fresh(), bench.fresh("added")
    write_folders(added, ((count + identity, data) for identity, data in faces(count // 100, seed=1)))
    build, spare, new = _job(source, out).seconds, bench.fresh("spare"), [path.name for path in added.iterdir()]

    def moving(names: list[str], origin: Path, target: Path) -> float:
        for name in names:
            (origin / name).rename(target / name)
        return _job(source, out, "--update", "--keep", 0).seconds

    spare.mkdir()
    seconds = bench.race(
        {
            "listing": lambda: run(PYTHON, "-c", _LISTING, source).seconds,
            "add": lambda: moving(new, added, source),
            "undo": lambda: moving(new, source, added),
            "remove": lambda: moving([next(path.name for path in source.iterdir())], source, spare),
            "nothing": lambda: moving([], source, source),
        }
    )
    for name in (source.name, "out"):
        bench.fresh(name)
    for name, measure, target in (
        ("add", f"Adding 1% to {count:,} faces in folders", 3),
        ("remove", "Removing one identity", 20),
        ("nothing", "An update that finds no change", None),
    ):
        detail = f"{seconds[name]:.1f} s; listing takes {seconds['listing']:.1f} s, and a build {build:.1f} s"
        yield Row(
            f"{measure}, beyond listing, against a build",
            100 * (seconds[name] - seconds["listing"]) / build,
            "%",
            detail,
            at_most=target,
        )


@contextmanager
def _window(share: float | None, data: prep.Dataset) -> Iterator[None]:
    """With a shuffle window of this share of the data, in place of the usual size."""
    with (
        mock.patch("prep.load.read.prefetch.WINDOW_BYTES", int(share * data.manifest.bytes))
        if share
        else mock.patch.dict({})
    ):
        yield


def _mixed(output: Path, through_loader: bool, window: float | None = None) -> float:
    """Identities in a batch of 256, as a percentage of those that a uniform shuffle gives."""
    labels = pq.read_table(output, columns=["label"])["label"].to_numpy()
    uniform = identities_per_batch(np.random.default_rng(0).permutation(labels))
    if through_loader:
        with _window(window, data := prep.Dataset(output)):
            labels = np.concatenate([batch["label"].numpy() for batch in prep.Loader(data, 256, columns=["label"])])
    return 100 * identities_per_batch(labels) / uniform


def _mixing_rows(what: str, outputs: dict[str, Path], targets: tuple[float | None, ...]) -> Iterator[Row]:
    ways: dict[str, tuple[Any, ...]] = {"read front to back": (False,), "through `Loader`": (True,)}
    ways["through `Loader` with a window of 0.3%"] = True, 0.003
    for (way, how), target in zip(ways.items(), targets, strict=True):
        each = {name: _mixed(output, *how) for name, output in outputs.items()}
        detail = ", ".join(f"{name} {value:.1f}" for name, value in each.items()) * (len(each) > 1)
        yield Row(f"{what}, {way}", min(each.values()), "%", detail, at_least=target)


def mixing(bench: Bench) -> Iterator[Row]:
    count, outputs = bench.count(100_000), {}
    folders = face_folders(bench, count)
    for name in ("tar", "tar.gz", "zip", "parquet", "tfrecord", "recordio"):
        (source := bench.fresh("container")).mkdir()
        CONTAINERS[name](source, list(_sorted_faces(folders)))
        _job(source, outputs.setdefault(name, bench.fresh(f"mixed-{name}")))
    yield from _mixing_rows(
        f"Identities in a batch of {count:,} sorted faces against a uniform shuffle, in the worst container",
        outputs,
        (95, 99, 99),
    )
    source, out = bench.fresh("container"), bench.fresh()
    for output in outputs.values():
        shutil.rmtree(output)
    source.mkdir()
    _write_tars(source, _sorted_faces(folders), count)
    _job(source, out)
    for night in range(1, 11):
        (new := bench.fresh("added")).mkdir()
        _write_tars(
            new, ((night * count + identity, data) for identity, data in faces(count // 100, seed=night)), count
        )
        (new / "faces-000.tar").rename(source / f"faces-{night:03}.tar")
        _job(source, out, "--update")
    yield from _mixing_rows("The same after ten updates of 1% new identities", {"tar": out}, (None, 95, None))


MEASUREMENTS = [against_folders, updates, mixing]
