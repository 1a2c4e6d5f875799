"""The Glint360K job, as a whole process."""

import uuid
from collections.abc import Iterator

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import GLINT, PYTHON, ROOT, Bench, Row, minio, peer, run, upload
from benchmarks.inputs import face_folders, face_records, folder_bytes, prepared_faces

POOL = [PYTHON, ROOT / "benchmarks/peers/pillow_pool.py"]


def against_peers(bench: Bench) -> Iterator[Row]:
    count = bench.count(500_000)
    folders, records = face_folders(bench, count), face_records(bench, count)
    seconds = bench.race(
        {
            "ffcv": lambda: peer("ffcv_write.py", folders, bench.fresh() / "faces.beton", "jpeg").seconds,
            "folders": lambda: run(*GLINT, "--input", folders, "--output", bench.fresh(), "--engine", "ray").seconds,
            "pool": lambda: run(*POOL, folders, bench.fresh(), 96, 112, "jpeg").seconds,
            "records": lambda: run(*GLINT, "--input", records, "--output", bench.fresh(), "--engine", "ray").seconds,
            "local": lambda: run(*GLINT, "--input", folders, "--output", bench.fresh(), "--engine", "local").seconds,
        }
    )

    def ratio(measure: str, ours: str, theirs: str, target: float | None) -> Row:
        rates = f"{count / seconds[ours]:,.0f} against {count / seconds[theirs]:,.0f} images/s"
        return Row(measure, seconds[theirs] / seconds[ours], "x", rates, at_least=target)

    yield ratio(f"{count:,} images from folders on Ray, against FFCV's writer", "folders", "ffcv", 2.4)
    yield ratio("The same, against a Pillow pool", "folders", "pool", 2.3)
    yield ratio("From RecordIO, against from folders", "records", "folders", 1.0)
    yield ratio("From folders with `--engine local`, against FFCV's writer", "local", "ffcv", None)
    source, stored = folder_bytes(folders), folder_bytes(bench.data / "out")
    yield Row(
        "Output size against the source", stored / source, "x", f"{source / count:,.0f} bytes an image", at_most=0.7
    )


def small_job(bench: Bench) -> Iterator[Row]:
    folders = face_folders(bench, 10_000)
    seconds = bench.race(
        {
            "prep": lambda: run(*GLINT, "--input", folders, "--output", bench.fresh()).seconds,
            "pool": lambda: run(*POOL, folders, bench.fresh(), 96, 112, "jpeg").seconds,
        }
    )
    detail = f"{seconds['prep']:.2f} s against {seconds['pool']:.2f} s"
    yield Row(
        "10,000 images, `--engine auto`, beyond a Pillow pool",
        seconds["prep"] - seconds["pool"],
        " s",
        detail,
        at_most=1,
    )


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
            f"CPU on MinIO against disk, {name}", seconds["minio"] / seconds["local"], "x", detail, at_most=target
        )


def worker_memory(bench: Bench) -> Iterator[Row]:
    """With shards as full as they ever get."""
    source = face_records(bench, bench.count(150_000))
    for encoding, rows in (("jpeg", 24_000), ("raw", 4_160)):
        flags = ["--engine", "ray", "--encoding", encoding, "--shard-rows", rows]
        peak = run(*GLINT, "--input", source, "--output", bench.fresh(), *flags, watch=True).peak["worker"]
        yield Row(f"A worker's peak memory, `{encoding}`", peak / 1e6, " MB", f"shards of {rows:,} rows", at_most=1000)


def identities_per_batch(labels: np.ndarray) -> float:
    batches = np.sort(labels[: len(labels) // 256 * 256].reshape(-1, 256))
    return float(1 + np.count_nonzero(np.diff(batches), axis=1).mean())


def mixing(bench: Bench) -> Iterator[Row]:
    labels = pq.read_table(prepared_faces(bench, bench.count(150_000), "jpeg"), columns=["label"])["label"].to_numpy()
    stored, uniform = identities_per_batch(labels), identities_per_batch(np.random.default_rng(0).permutation(labels))
    measure = "Identities in a batch of 256, read front to back, against a uniform shuffle"
    yield Row(measure, 100 * stored / uniform, "%", f"{stored:.1f} against {uniform:.1f}", at_least=95)


MEASUREMENTS = [against_peers, small_job, from_minio, worker_memory, mixing]
