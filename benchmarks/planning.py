"""Planning at Glint360K's full size, and from a large table. Listings are made up, and no image is read."""

import json
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import prep
from benchmarks.harness import PYTHON, Bench, Row, run
from prep.prepare.run import prepare
from prep.sources.formats.recordio import MAGIC
from prep.storage.local import LocalFolder
from prep.storage.s3 import listing_page
from prep.tools.made_faces import record

IMAGES, IDENTITIES = 17_091_657, 360_232
TABLE_ROWS = 10_000_000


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


def _plan(form: str, source: str, output: str, images: int, identities: int) -> None:
    making = 0.0

    def listing(folder: LocalFolder, under: str = "", real: Any = LocalFolder.listing) -> pa.Table:
        nonlocal making
        if form == "index" or folder.uri != source:
            return real(folder, under)
        table, making = _listing(images, identities)
        return pa.concat_tables([real(folder, under), table])

    start = time.perf_counter()
    kernel = prep.Images(width=96, height=112, encoding="jpeg", color="rgb", bits=16)
    with mock.patch.object(LocalFolder, "listing", listing):
        (work,) = prepare(prep.Job(input=source, output=output, kernel=kernel), start_engine=lambda: None)
    shards = work.plan.shards
    assert work.plan.samples == images
    facts = {"shards": len(shards), "own": shards[0].listed_at[2], "requests": sum(shard.requests for shard in shards)}
    print(json.dumps({"seconds": time.perf_counter() - start - making} | facts))


def full_size(bench: Bench) -> Iterator[Row]:
    images, identities = bench.count(IMAGES), bench.count(IDENTITIES)
    index = bench.made(f"index-{images}", lambda folder: _write_index(folder, images, identities))
    empty = bench.made("listing", lambda folder: (folder / "id_0").mkdir())
    for form, source, target in (("index", index, 30), ("listing", empty, 60)):
        done = run(PYTHON, "-m", "benchmarks.planning", form, source, bench.fresh(), images, identities)
        said = done.said
        detail = (
            f"{said['shards']:,} shards, {said['requests']:,} GETs; a task loads {said['own'] / 1e3:.0f} kB of the plan"
        )
        yield Row(f"Planning {images:,} images from their {form}", said["seconds"], " s", detail, at_most=target)
        yield Row("The driver's peak memory for that", done.peak["main"] / 1e9, " GB", at_most=2)


def from_a_table(bench: Bench) -> Iterator[Row]:
    rows = bench.count(TABLE_ROWS)
    source = bench.made(f"table-{rows}", lambda folder: _write_table(folder, rows, 1))
    done = run(PYTHON, "-m", "benchmarks.planning", "table", source, bench.fresh(), rows, 1)
    detail = f"{(source / 'captions.csv').stat().st_size / 1e6:,.0f} MB, naming as many images"
    yield Row(f"Planning a CSV of {rows:,} rows with captions", done.said["seconds"], " s", detail, at_most=30)
    yield Row("The driver's peak memory for that", done.peak["main"] / 1e9, " GB", at_most=2)


MEASUREMENTS = [full_size, from_a_table]

if __name__ == "__main__":
    _plan(*sys.argv[1:4], *map(int, sys.argv[4:]))
