"""Feeding training with faces, shuffled, in batches of 256.

`prep` and the loader that resizes on the fly put channels first, which costs a pass. FFCV and LitData leave them last.
"""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import prep
from benchmarks.glint import identities_per_batch
from benchmarks.harness import GLINT, PYTHON, Bench, Row, minio, peer, ratio, run, upload
from benchmarks.inputs import face_folders, face_records, folder_bytes, prepared_faces
from prep.format import names

COUNT = 60_000


def ours(*arguments: object, **options: Any) -> Any:
    return run(PYTHON, "-m", "benchmarks.readers", *arguments, **options).said


def from_disk(bench: Bench) -> Iterator[Row]:
    count = bench.count(COUNT)
    folders = face_folders(bench, count)
    jpeg, raw = (prepared_faces(bench, count, encoding) for encoding in ("jpeg", "raw"))

    def write(encoding: str, folder: Path) -> None:
        peer("ffcv_write.py", folders, folder / "f", encoding, "pillow")

    beton = {e: bench.made(f"ffcv-{e}-{count}", partial(write, e)) / "f" for e in ("jpeg", "raw")}
    rates = bench.race(
        {
            "on the fly": lambda: ours("on_the_fly", folders),
            "float32": lambda: ours("flipped_floats", jpeg),
            "ffcv float32": lambda: peer("ffcv_read.py", beton["jpeg"], "float32").said,
            "jpeg": lambda: ours("loader", jpeg),
            "ffcv jpeg": lambda: peer("ffcv_read.py", beton["jpeg"], "uint8").said,
            "raw": lambda: ours("loader", raw),
            "ffcv raw": lambda: peer("ffcv_read.py", beton["raw"], "uint8").said,
            "resident": lambda: ours("loader", jpeg, "resident"),
        }
    )
    for folder in (raw, beton["raw"].parent):
        bench.fresh(folder.name)
    for measure, own, other, target in (
        ("Local `jpeg`, flipped and normalised to float32, against resizing on the fly", "float32", "on the fly", 7),
        ("The same, against FFCV with its own flip and normalisation", "float32", "ffcv float32", 1),
        ("Local `jpeg`, uint8 out, against FFCV", "jpeg", "ffcv jpeg", 1),
        ("Local `raw`, uint8 out, against FFCV raw", "raw", "ffcv raw", 1),
        ("`resident=True`, uint8 out, against FFCV raw", "resident", "ffcv raw", 1),
    ):
        yield ratio(rates, measure, own, other, target)


def with_a_transform(bench: Bench) -> Iterator[Row]:
    for encoding in ("jpeg", "raw"):
        data = prepared_faces(bench, bench.count(20_000), encoding)
        rates = bench.race({way: partial(ours, way, data) for way in ("transformed", "transformed_by_torch")})
        measure = f"Local `{encoding}` with a transform, against the same one in a `DataLoader` over the same rows"
        yield ratio(rates, measure, "transformed", "transformed_by_torch", 1)


def from_minio(bench: Bench) -> Iterator[Row]:
    count = bench.count(COUNT)
    folders, jpeg = face_folders(bench, count), prepared_faces(bench, count, "jpeg")
    lit = bench.made(f"litdata-{count}", lambda folder: peer("lit_data.py", "write", folders, folder))
    with minio(bench.data / "minio", tls=True) as client:  # LitData refuses plain HTTP.
        uri, theirs = upload(client, jpeg), upload(client, lit)
        rates = bench.race(
            {
                "prep": lambda: ours("cold", uri, env={"PREP_CACHE_DIR": str(bench.fresh("cache"))}),
                "litdata": lambda: peer("lit_data.py", "read", theirs, bench.fresh("cache")).said,
                "ray": lambda: ours("ray_shuffled", uri),
            }
        )
        fetched = []
        for rank in range(2):
            data = prep.Dataset(uri, cache_dir=bench.fresh("cache"))
            list(data.batches(256, shuffle=True, rank=rank, world_size=2, columns=["label"]))
            fetched.append(folder_bytes(bench.data / "cache") / (data.manifest.bytes / 2))
    yield ratio(rates, "A first epoch from MinIO over HTTPS, uint8 out, against LitData", "prep", "litdata", 2)
    measure = "The same, against Ray Data with a shuffle buffer and `prep.decoder`, Ray being up already"
    yield ratio(rates, measure, "prep", "ray", 2)
    yield Row("Bytes fetched by each of two machines, against its share", max(fetched), "x", at_most=1.25)


def through_ray(bench: Bench) -> Iterator[Row]:
    data = prepared_faces(bench, count := bench.count(COUNT), "jpeg")
    measured = ours("ray_columns", data, bench.fresh(), bench.repeats)
    rates = {way: rate for way, (rate, _) in measured.items()}
    bench.fresh()
    measure = "`read_parquet` of `jpeg` with `prep.decoder`, uint8 out, against Ray's own raw uint8 tensor column"
    yield ratio(rates, measure, "uint8", "own", 3)
    fastest = max(("normalised in tasks", "normalised by the trainer"), key=rates.get)
    yield ratio(rates, f"The same with `prep.normaliser`, against that column {fastest}", "normaliser", fastest, 3)
    yield ratio(rates, "The same with float32 out of `decoder`", "float32", fastest, None)
    detail = f"of a pass of {count / rates['uint8']:.1f} s; Ray's own column waits {measured['own'][1]:.1f} s"
    yield Row("The wait for the first uint8 batch of each pass", measured["uint8"][1], " s", detail)


def beside_the_trainer(bench: Bench) -> Iterator[Row]:
    slowed, control = ours("small_calls", prepared_faces(bench, COUNT, "jpeg"))
    detail = f"with one decode worker; an unrelated busy process slows it by {control - 1:.1%}"
    yield Row("A loop of small torch calls is slowed by", 100 * (slowed - 1), "%", detail, at_most=5)


def _spread(labels: np.ndarray) -> float:
    """In how many tenths of the epoch an identity appears."""
    return sum(len(np.unique(tenth)) for tenth in np.array_split(labels, 10)) / len(np.unique(labels))


def mixing(bench: Bench) -> Iterator[Row]:
    data = prepared_faces(bench, bench.count(150_000), "jpeg")
    labels = np.concatenate([batch["label"] for batch in prep.Loader(data, 256, columns=["label"])])
    uniform = np.random.default_rng(0).permutation(labels)
    for measure, of, own, target in (
        ("Identities in a batch, against a uniform shuffle", identities_per_batch, labels, 99),
        ("Their spread over the epoch, likewise", _spread, labels, 95),
        (
            "Identities in a batch through `read_parquet`, likewise",
            identities_per_batch,
            np.array(ours("ray_labels", data)),
            97,
        ),
    ):
        yield Row(measure, 100 * of(own) / of(uniform), "%", f"{of(own):.1f} against {of(uniform):.1f}", target)


def _one_shard_many_times(bench: Bench, folder: Path) -> None:
    run(*GLINT, "--input", face_records(bench, 16_560), "--output", folder, "--shard-rows", 16_560, "--engine", "local")
    manifest = json.loads((folder / names.MANIFEST).read_text())
    (shard,) = manifest["shards"]
    for number in range(1, 1032):
        name = names.shard("00000000", number)
        os.link(folder / shard["name"], folder / name)
        os.link(folder / names.index(shard["name"]), folder / names.index(name))
        manifest["shards"].append(shard | {"name": name})
    (folder / names.MANIFEST).write_text(json.dumps(manifest | {"rows": 1032 * shard["rows"]}))


def full_size_faces(bench: Bench) -> Path:
    return bench.made("full-size", partial(_one_shard_many_times, bench))


def full_size(bench: Bench) -> Iterator[Row]:
    steps = max(60, bench.count(1500))
    said = ours("full_size", full_size_faces(bench), steps)
    yield Row("First batch of 17 million rows", said["first"], " s", "one full shard, linked 1,032 times", at_most=3)
    yield Row("Resuming them at nine tenths, on other ranks", said["resume"], " s", at_most=3)
    detail = f"{said['early'] / 1e6:.0f} MB in the first {steps // 2} steps, {said['late'] / 1e6:.0f} MB in the next"
    yield Row(
        "Memory of a rank and its workers (PSS)", max(said["early"], said["late"]) / 1e9, " GB", detail, at_most=1
    )


MEASUREMENTS = [from_disk, with_a_transform, from_minio, through_ray, beside_the_trainer, mixing, full_size]
