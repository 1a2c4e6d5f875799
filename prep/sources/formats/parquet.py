"""Parquet with a column of files: binary, or Hugging Face's struct of bytes and path."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from prep.errors import PrepError, Reject
from prep.sources.input import File, Input, named
from prep.sources.passthrough import find_column, plain, with_columns
from prep.sources.ranges import MAX_RECORD_BYTES, too_large
from prep.sources.samples import Samples
from prep.sources.source import IMAGE_FILES, Sample, ScanResult, Source
from prep.sources.splits import each_split
from prep.sources.streams import scan_each
from prep.storage.folder import Folder, check_version

_BLOCK_BYTES, _MOST_BLOCKS = 64 << 20, 4
"""A large row group is shared by a few tasks. Each must read past the rows of those before it, so not by many."""

_BATCH_ROWS = 256
"""A dictionary stores equal images once, so their mean stored size does not bound a batch."""


@contextmanager
def _opened(folder: Folder, name: str) -> Iterator[pq.ParquetFile]:
    try:
        with folder.open(name) as stream:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, UnicodeDecodeError) as error:
        raise PrepError(f"{folder.uri}/{name} is cut off, damaged or not Parquet: {error}") from None


def _holds_files(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names and _holds_files(kind["bytes"].type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _image_column(schema: pa.Schema, asked: str | None, place: str) -> str:
    names = [field.name for field in schema if _holds_files(field.type)]
    if asked:
        return find_column(names, asked, place, "--image-column")
    likely = names if len(names) == 1 else [name for name in names if plain(name) in ("image", "img", "jpg", "png")]
    if not names:
        raise PrepError(f"{place} has no column of image files. Its columns are {', '.join(schema.names)}.")
    if len(likely) != 1:
        raise PrepError(f"In {place}, the columns {' and '.join(names)} could hold the images. Pass --image-column.")
    return str(likely[0])


def _rows(input: Input, file: File) -> Samples:
    with _opened(input.folder, file.name) as parquet:
        schema = parquet.schema_arrow
        image = _image_column(schema, input.image_column, f"{input.folder.uri}/{file.name}")
        others = parquet.read([field.name for field in schema if not _holds_files(field.type)])
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        counts = np.array([group.num_rows for group in groups], np.int64)
        others.validate(full=True)
        if (
            (counts < 0).any()
            or counts.sum() != parquet.metadata.num_rows
            or (others.columns and len(others) != counts.sum())
        ):
            raise pa.ArrowInvalid("its counts of rows disagree")
    sizes = np.array([group.total_byte_size for group in groups], np.int64)
    group = np.repeat(np.arange(len(groups)), counts)
    within = np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
    block = within * np.clip(sizes // _BLOCK_BYTES, 1, _MOST_BLOCKS)[group] // counts[group]
    rows, begins = np.arange(len(group)), (within == 0) | (np.diff(block, prepend=0) != 0)
    places = {"column": pa.repeat(image, len(group)), "group": group, "within": within, "begins": begins}
    samples = Samples.packed(file, rows, sizes[group] // counts[group], rows, **places)
    return replace(samples, passthrough={name: others[name] for name in others.column_names})


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column, from Hugging Face's metadata."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: feature["names"] for name, feature in features.items() if "names" in feature}


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def scan(own: pa.Table) -> ScanResult:
        rows = scan_each(input.folder, own, lambda file: _rows(input, file))
        others, blocks = pa.table(rows.passthrough), pa.chunked_array([np.cumsum(rows.details["begins"].to_numpy())])
        samples = replace(rows, blocks=blocks, passthrough={})
        with _opened(input.folder, own["file"][0].as_py()) as parquet:
            classes = _class_names(parquet.schema_arrow)
        label = next(iter(classes), None)
        if input.label_column:
            label = find_column(others.column_names, input.label_column, input.uri, "--label-column")
        return with_columns(ScanResult(samples, own), others, label, input.uri, classes.get(label or ""))

    return each_split(input, files, scan)


class _Cell(NamedTuple):
    row: int
    key: str
    file: str
    version: int
    size: int
    column: str
    group: int
    within: int
    """Its row in its row group."""


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    places = (samples.details[name] for name in ("column", "group", "within"))
    columns = (samples.keys, samples.files, samples.versions, samples.sizes, *places)
    cells = map(_Cell, range(len(samples)), *(column.to_pylist() for column in columns))
    for (name, version), in_file in groupby(cells, lambda cell: (cell.file, cell.version)):
        with _opened(folder, name) as parquet:
            check_version(folder, name, version)
            for group, in_group in groupby(in_file, lambda cell: cell.group):
                first, values, batches = 0, pa.array([]), None
                refusal = _refusal(parquet.metadata.row_group(group), folder, name)
                for cell in in_group:
                    if refusal:
                        yield Sample(cell.row, cell.key, Reject(*refusal.args))
                        continue
                    if batches is None or cell.within < first:
                        first, values = 0, pa.array([])
                        step = min(max(1, (4 << 20) // max(1, cell.size)), _BATCH_ROWS)
                        batches = parquet.iter_batches(step, [group], [cell.column], use_threads=False)
                    while cell.within >= first + len(values):
                        if (batch := next(batches, None)) is None:
                            raise pa.ArrowInvalid("a row group ends early")
                        first, values = first + len(values), batch.column(0)
                    yield Sample(cell.row, cell.key, _file(values[cell.within - first]))


def _refusal(group: pq.RowGroupMetaData, folder: Folder, name: str) -> Reject | None:
    """Why a row group is not read. Its metadata gives no cell's size, but image files hardly compress.

    `group.column` would tell more, but it aborts the process if the footer is damaged.
    """
    size = group.total_byte_size
    if size > MAX_RECORD_BYTES * group.num_rows:
        return too_large(size // group.num_rows, MAX_RECORD_BYTES)
    if size > 2 * MAX_RECORD_BYTES and (file := folder.stat(name)) and size > 20 * file.size:
        return Reject("too large", f"its row group unpacks to {size:,} bytes, from a file of {file.size:,}")
    return None


def _file(cell: pa.Scalar) -> bytes | Reject:
    data: bytes = (cell["bytes"] if isinstance(cell, pa.StructScalar) else cell).as_py() or b""
    return data if len(data) <= MAX_RECORD_BYTES else too_large(len(data), MAX_RECORD_BYTES)


PARQUET = Source("parquet", "Parquet", IMAGE_FILES, lambda _, files: named(files, r"(?i)\.(parquet|pq)$"), _scan, _read)
