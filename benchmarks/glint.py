"""The Glint360K job, as a whole process, with the default engine unless a row names another."""

import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import GLINT, Bench, Row, Run, minio, peer, ratio, run, upload, worker_peaks
from benchmarks.inputs import face_folders, face_records, folder_bytes

OPENCV = "a pool with simplejpeg and `cv2.resize`, which does not antialias"
"""It does less than the others, whose pixels are Pillow's, and little but call the codec. The target is to match it."""


def _job(bench: Bench, source: Path, *flags: object, watch: bool = False) -> Run:
    return run(*GLINT, "--input", source, "--output", bench.fresh(), *flags, watch=watch)


def _pool(bench: Bench, source: Path, library: str) -> Run:
    return peer("pool.py", source, bench.fresh(), 96, 112, "jpeg", library)


def against_peers(bench: Bench) -> Iterator[Row]:
    count = bench.count(500_000)
    folders = face_folders(bench, count)

    def ffcv(library: str) -> float:
        return peer("ffcv_write.py", folders, bench.fresh() / "faces.beton", "jpeg", library).seconds

    seconds = bench.race(
        {
            "ffcv": lambda: ffcv("pillow"),
            "ffcv opencv": lambda: ffcv("opencv"),
            "pillow": lambda: _pool(bench, folders, "pillow").seconds,
            "ray": lambda: _job(bench, folders, "--engine", "ray").seconds,
            "local": lambda: _job(bench, folders, "--engine", "local").seconds,
            "auto": lambda: _job(bench, folders).seconds,
        },
        once=("ffcv opencv", "pillow", "ray", "local"),
    )
    source, stored = folder_bytes(folders), folder_bytes(bench.data / "out")
    for name in (folders.name, "out"):
        bench.fresh(name)
    rates = {name: count / value for name, value in seconds.items()}
    yield ratio(rates, f"{count:,} faces from folders, against FFCV's writer fed by Pillow", "auto", "ffcv", 2)
    yield ratio(
        rates,
        "Those faces, against FFCV's writer fed by simplejpeg and `cv2.resize` (one run)",
        "auto",
        "ffcv opencv",
        None,
    )
    yield ratio(rates, "Those faces, against a Pillow pool (one run)", "auto", "pillow", 2)
    for engine in ("ray", "local"):
        yield ratio(rates, f"`--engine {engine}` (one run), against FFCV's writer fed by Pillow", engine, "ffcv", None)
    yield Row(
        "Output size against the source", stored / source, "x", f"{source / count:,.0f} bytes an image", at_most=0.7
    )


def against_a_script(bench: Bench) -> Iterator[Row]:
    """The closest race, which needs no FFCV."""
    folders = face_folders(bench, count := bench.count(500_000))
    runners = {"opencv": partial(_pool, bench, folders, "opencv"), "auto": partial(_job, bench, folders)}
    rates = bench.race({name: lambda run=run: count / run().seconds for name, run in runners.items()})
    yield ratio(rates, f"{count:,} faces from folders, against {OPENCV}", "auto", "opencv", 1)


def small_job(bench: Bench) -> Iterator[Row]:
    folders = face_folders(bench, count := bench.count(10_000))
    seconds = bench.race(
        {
            "auto": lambda: _job(bench, folders).seconds,
            "ray": lambda: _job(bench, folders, "--engine", "ray").seconds,
            "pillow": lambda: _pool(bench, folders, "pillow").seconds,
            "opencv": lambda: _pool(bench, folders, "opencv").seconds,
        }
    )
    detail = f"the Pillow pool takes {seconds['pillow']:.2f} s, and the `cv2` pool {seconds['opencv']:.2f} s"
    yield Row(f"A small job of {count:,} faces", seconds["auto"], " s", detail)
    yield Row("The same with `--engine ray`", seconds["ray"], " s")


def from_minio(bench: Bench) -> Iterator[Row]:
    for name, make, count, target in (
        ("RecordIO", face_records, 150_000, 1.3),
        ("single objects", face_folders, 60_000, 2.3),
    ):
        source = make(bench, count := bench.count(count))
        with minio(bench.data / "minio") as client:
            uri = upload(client, source)

            def cpu(input: object, output: object) -> float:
                return run(*GLINT, "--input", input, "--output", output, "--engine", "local").cpu

            seconds = bench.race(
                {
                    "local": lambda source=source: cpu(source, bench.fresh()),
                    "minio": lambda uri=uri: cpu(uri, f"s3://bench/out/{uuid.uuid4().hex}"),
                }
            )
        bench.fresh("minio/bench/out")
        detail = f"{seconds['minio'] / count * 1e6:.0f} against {seconds['local'] / count * 1e6:.0f} µs an image"
        yield Row(
            f"CPU on MinIO against disk, {name}, `--engine local`",
            seconds["minio"] / seconds["local"],
            "x",
            detail,
            at_most=target,
        )


def worker_memory(bench: Bench) -> Iterator[Row]:
    """With shards as full as they ever get."""
    source = face_records(bench, bench.count(150_000))
    for encoding, rows in (("jpeg", 24_000), ("raw", 4_160)):
        job = partial(_job, bench, source, "--encoding", encoding, "--shard-rows", rows, "--engine", watch=True)
        yield from worker_peaks(f"`{encoding}`", f"shards of {rows:,} rows", job)


def identities_per_batch(labels: np.ndarray) -> float:
    batches = np.sort(labels[: len(labels) // 256 * 256].reshape(-1, 256))
    return float(1 + np.count_nonzero(np.diff(batches), axis=1).mean())


MEASUREMENTS = [against_a_script, against_peers, small_job, from_minio, worker_memory]
