"""The driver's part of very large jobs. Listings and the results of tasks are made up."""

import json
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import prep
from benchmarks.harness import GLINT, PYTHON, Bench, Row, run
from benchmarks.simulated import Planned, Simulated
from prep.sources.formats.recordio import MAGIC
from prep.storage.local import LocalFolder
from prep.storage.objects import listing_page
from prep.tools.made_faces import faces, record

IMAGES, IDENTITIES = 17_091_657, 360_232
TABLE_ROWS = 10_000_000
KERNEL = prep.Images(width=96, height=112, encoding="jpeg", color="rgb", bits=16, mean=0.5, std=128 / 255)
_FIRST_BATCH = """
import json, sys, time, torch, prep
start = time.perf_counter()
data = prep.Dataset(sys.argv[1])
opened = time.perf_counter() - start
next(iter(prep.Loader(data, 256, flip=True)))
print(json.dumps([opened, time.perf_counter() - start]))
"""


def _write_index(folder: Path, images: int, identities: int) -> None:
    """A sparse .rec that holds only what planning reads: the records that it probes, and the metadata."""
    sizes = np.concatenate([np.random.default_rng(0).integers(1750, 2300, images) * 4, np.full(identities + 1, 40)])
    offsets = np.cumsum(sizes) - sizes
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    pyarrow.csv.write_csv(pa.table({"key": np.arange(len(sizes)), "offset": offsets}), folder / "train.idx", options)
    with open(folder / "train.rec", "wb") as rec:
        for i in np.linspace(0, len(sizes) - 1, 8, dtype=int):
            rec.seek(offsets[i])
            rec.write(struct.pack("<II", MAGIC, sizes[i] - 8))
        rec.seek(offsets[images])
        rec.write(record(struct.pack("<IfQQff", 2, 0, 0, 0, 0, 0)) * (identities + 1))


def _listing(images: int, identities: int) -> tuple[pa.Table, float]:
    """S3's pages, turned into a listing as they would be, and the seconds spent making them up."""
    each = -(-images // identities)
    folders = pa.array(sorted(f"glint/id_{i}/" for i in range(identities)))
    random, batches, making = np.random.default_rng(0), [], 0.0
    for first in range(0, images, 1000):
        start = time.perf_counter()
        rows = np.arange(first, min(first + 1000, images))
        tags = random.bytes(16 * len(rows)).hex()
        paths = pc.binary_join_element_wise(
            folders.take(rows // each), pa.array(rows + 10**7).cast("string"), ".jpg", ""
        )
        sizes = random.integers(7000, 9200, len(rows), np.uint64)
        page = pa.record_batch(
            {"path": paths, "size": sizes, "e_tag": [tags[i : i + 32] for i in range(0, len(tags), 32)]}
        )
        making += time.perf_counter() - start
        batches.append(listing_page(page, len("glint/")))
    return pa.Table.from_batches(batches), making


def _write_table(folder: Path, images: int, identities: int) -> None:
    """A row for each image of the made-up listing, in another order, with a label and a quoted caption."""
    paths, random = _listing(images, identities)[0]["file"].combine_chunks(), np.random.default_rng(0)
    words = pa.array(["a small dog", "two people, both tall", "an old red bus", "a bowl of fruit", "the open sea"])
    with open(folder / "captions.csv", "wb") as file:
        for at, rows in enumerate(np.array_split(random.permutation(images), 20)):
            one, other = (words.take(random.integers(0, len(words), len(rows))) for _ in range(2))
            captions = pc.binary_join_element_wise(
                "photo", pa.array(rows).cast("string"), "of", one, "beside", other, " "
            )
            piece = pa.table({"path": paths.take(rows), "label": rows % 1000, "caption": captions})
            pyarrow.csv.write_csv(piece, file, pyarrow.csv.WriteOptions(include_header=not at))


def _plan(source: str, output: str, images: int, identities: int) -> None:
    making = 0.0

    def listing(folder: LocalFolder, under: str = "", real: Any = LocalFolder.listing) -> pa.Table:
        nonlocal making
        if folder.uri != source:
            return real(folder, under)
        table, making = _listing(images, identities)
        return pa.concat_tables([real(folder, under), table])

    start, cluster = time.perf_counter(), Simulated(stop_at_batches=True)
    with mock.patch.object(LocalFolder, "listing", listing), suppress(Planned):
        cluster.run(prep.Job(input=source, output=output, kernel=KERNEL))
    assert sum(batch.samples for batch in cluster.batches) == images
    facts = {"shards": len(cluster.batches), "own": cluster.batches[0].listed_at.size}
    facts["requests"] = sum(batch.requests for batch in cluster.batches)
    print(json.dumps({"seconds": time.perf_counter() - start - making} | facts))


def _simulate(source: str, output: str, model: str, shard_rows: int) -> None:
    """Run the job's driver, with made-up results in place of its tasks that convert, merge and count."""
    start, cluster = time.perf_counter(), Simulated(Path(model))
    result = cluster.run(prep.Job(input=source, output=output, kernel=KERNEL, shard_rows=shard_rows or None))
    (manifest,) = result.manifests.values()
    facts = {"rows": result.rows, "shards": len(manifest.shards), "pieces": cluster.pieces, "listing": cluster.listing}
    print(json.dumps({"seconds": time.perf_counter() - start - cluster.seconds, "requests": cluster.requests} | facts))


def _model(bench: Bench, rows: int) -> tuple[Path, Path]:
    """An archive of faces, and a data set of one shard that is made from it."""
    from benchmarks.made import CONTAINERS  # Its libraries would count towards the driver's memory.

    archive = bench.made(f"archive-{rows}", lambda folder: CONTAINERS["tar"](folder, list(faces(rows))))
    flags = ["--input", archive, "--shard-rows", rows, "--order", "source", "--engine", "local", "--output"]
    return archive / "a.tar", bench.made(f"model-{rows}", lambda folder: run(*GLINT, *flags, folder))


def from_records(bench: Bench) -> Iterator[Row]:
    images, identities = bench.count(IMAGES), bench.count(IDENTITIES)
    index = bench.made(f"index-{images}", lambda folder: _write_index(folder, images, identities))
    done = run(PYTHON, "-m", "benchmarks.planning", "simulate", index, bench.fresh(), _model(bench, 500)[1], 0)
    said, requests = done.said, done.said["requests"]
    assert said["rows"] == images
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(requests.items(), key=lambda item: -item[1]))
    detail = f"{said['pieces']:,} pieces, {said['shards']:,} shards; {kinds}"
    yield Row(f"S3 requests for {images:,} images from RecordIO", sum(requests.values()), "", detail, at_most=150_000)
    detail = f"and {said['listing']:.1f} s for the task that reads the index"
    yield Row("The driver's time to plan and commit that", said["seconds"], " s", detail, at_most=30)


def a_billion(bench: Bench) -> Iterator[Row]:
    count, (archive, model) = bench.count(40_000), _model(bench, rows := max(500, bench.count(25_000)))

    def link(folder: Path) -> None:
        for number in range(count):
            (folder / f"faces-{number:05}.tar").hardlink_to(archive)

    source, out = bench.made(f"archives-{count}", link), bench.fresh()
    done = run(PYTHON, "-m", "benchmarks.planning", "simulate", source, out, model, rows)
    measure = f"The driver's peak memory for {done.said['rows']:,} samples in {count:,} archives"
    detail = f"{done.said['seconds']:.0f} s to plan and commit {done.said['shards']:,} shards"
    yield Row(measure, done.peak["main"] / 1e9, " GB", detail, at_most=2)
    first = run(PYTHON, "-c", _FIRST_BATCH, out).said
    yield Row(
        "Their first batch", first[1], " s", f"after importing torch; opening takes {first[0]:.2f} s of that", at_most=3
    )


def from_a_listing(bench: Bench) -> Iterator[Row]:
    images, identities = bench.count(IMAGES), bench.count(IDENTITIES)
    source = bench.made("listing", lambda folder: (folder / "id_0").mkdir())
    done = run(PYTHON, "-m", "benchmarks.planning", "listing", source, bench.fresh(), images, identities)
    said = done.said
    detail = (
        f"{said['shards']:,} shards, {said['requests']:,} GETs; a task loads {said['own'] / 1e3:.0f} kB of the plan"
    )
    yield Row(f"Planning {images:,} images from their listing", said["seconds"], " s", detail, at_most=60)
    yield Row("The driver's peak memory for that", done.peak["main"] / 1e9, " GB", at_most=2)


def from_a_table(bench: Bench) -> Iterator[Row]:
    rows = bench.count(TABLE_ROWS)
    source = bench.made(f"table-{rows}", lambda folder: _write_table(folder, rows, 1))
    done = run(PYTHON, "-m", "benchmarks.planning", "table", source, bench.fresh(), rows, 1)
    detail = f"{(source / 'captions.csv').stat().st_size / 1e6:,.0f} MB, naming as many images"
    yield Row(f"Planning a CSV of {rows:,} rows with captions", done.said["seconds"], " s", detail, at_most=30)
    yield Row("The driver's peak memory for that", done.peak["main"] / 1e9, " GB", at_most=2)


MEASUREMENTS = [from_records, a_billion, from_a_listing, from_a_table]

if __name__ == "__main__":
    if sys.argv[1] == "simulate":
        _simulate(*sys.argv[2:5], int(sys.argv[5]))
    else:
        _plan(*sys.argv[2:4], *map(int, sys.argv[4:]))
