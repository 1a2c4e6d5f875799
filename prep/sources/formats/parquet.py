"""Parquet with a column of files: binary, or Hugging Face's struct of bytes and path.

For the user's function, any column will do.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep.errors import PrepError, Reject
from prep.records import Content, Value
from prep.sources.cells import as_python
from prep.sources.companion_columns import with_file_columns
from prep.sources.containers import each_split, with_stated_tables
from prep.sources.detect.splits import apart, family
from prep.sources.formats.parquet_schema import class_names, explained, holds_files
from prep.sources.input import File, Input, is_image_file, named
from prep.sources.layout import Layout, Unclear
from prep.sources.presets.hugging_face import stated_patterns
from prep.sources.ranges import MAX_RECORD_BYTES, too_large
from prep.sources.samples import Contents, Samples
from prep.sources.selectors import first_image
from prep.sources.source import IMAGE_FILES, Header, Sample, ScanResult, Source
from prep.sources.streams import scan_each
from prep.sources.tables.table import NAMES_IMAGES, columns_named, find_column, main_column, plain
from prep.storage.folder import Folder, check_version

_BLOCK_BYTES, _MOST_BLOCKS = 64 << 20, 4
"""A large row group is shared by a few tasks. Each must read past the rows of those before it, so not by many."""

_LOOKED_AT = 8
_BATCH_ROWS = 256
"""A dictionary stores equal images once, so their mean stored size does not bound a batch."""


@contextmanager
def _opened(folder: Folder, name: str) -> Iterator[pq.ParquetFile]:
    with explained(f"{folder.uri}/{name}"), folder.open(name) as stream:
        yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def with_files(input: Input, files: pa.Table) -> pa.Table:
    """Those that hold files themselves, and not just their paths. One of each family of names is looked into."""

    def look(name: str) -> bool:
        with suppress(PrepError), _opened(input.folder, name) as parquet:
            columns = [field for field in parquet.schema_arrow if holds_files(field.type)]
            if not columns or not parquet.metadata.num_rows or not all(pa.types.is_struct(f.type) for f in columns):
                return bool(columns)
            first = next(parquet.iter_batches(4, columns=[field.name for field in columns]))
            return any(own.field("bytes").null_count < len(own) for own in first.columns)
        return True  # Reading it in full will say what is wrong.

    names = files["file"].to_pylist()
    holds = [input.once(("holds files", family(name)), partial(look, name)) for name in names]
    return files.filter(pa.array(holds, pa.bool_()))


def _picture_columns(parquet: pq.ParquetFile) -> list[str]:
    """Of several columns of files, those whose first cells hold an image."""
    names = [field.name for field in parquet.schema_arrow if holds_files(field.type)]
    first = next(parquet.iter_batches(_LOOKED_AT, columns=names), None) if len(names) > 1 else None
    return [name for name in names if first and any(is_image_file(_file(cell)) for cell in first[name])]


def _image_column(input: Input, schema: pa.Schema, pictures: list[str], place: str) -> str:
    names = [field.name for field in schema if holds_files(field.type)]
    if input.accepts.column or (
        input.accepts.content is Content.FILE and len(names) != 1 and not input.layout.image_column
    ):
        return main_column(schema.names, input.accepts.column, place)
    asked, companions = first_image(input, pictures)
    names = [name for name in names if name not in companions]
    if asked and (chosen := columns_named(schema.names, asked)) and chosen[0] in names:
        return chosen[0]
    if asked:
        return find_column(names, asked, place, "--image-column")
    likely = names if len(names) == 1 else [name for name in names if plain(name) in ("image", "img", "jpg", "png")]
    if not names:
        raise PrepError(f"{place} has no column of image files. Its columns are {', '.join(schema.names)}.")
    if len(likely) != 1:
        options = [*(Layout(image_column=name) for name in names), Layout(images=names)]
        raise Unclear(f"In {place}, the columns {' and '.join(names)} could hold the images.", options=options)
    return str(likely[0])


def _rows(input: Input, file: File) -> Contents:
    with _opened(input.folder, file.name) as parquet:
        schema, pictures = parquet.schema_arrow, _picture_columns(parquet)
        image = _image_column(input, schema, pictures, f"{input.folder.uri}/{file.name}")
        others = parquet.read([field.name for field in schema if not holds_files(field.type) and field.name != image])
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
    places = {"column": pa.repeat(image, len(group)), "group": group, "within": within}
    dropped = [field.name for field in schema if holds_files(field.type) and field.name != image]
    if input.accepts.content is Content.FILE and (asked := list(filter(input.accepts.asks_for, dropped))):
        places["fields"] = pa.repeat(pa.scalar(asked), len(group))
    samples = Samples.packed(file, rows, sizes[group] // counts[group], rows, **places)
    cells = {name: others[name] for name in others.column_names}
    facts = {
        "image": image,
        "dropped": dropped,
        "pictures": pictures,
        "names": schema.names,
        "classes": class_names(schema),
    }
    return Contents(replace(samples, cells=cells, blocks=pa.chunked_array([np.cumsum(begins)])), facts)


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def scan(own: pa.Table) -> ScanResult:
        names, facts = own["file"].to_pylist(), {}

        def rows_of(file: File) -> Samples:
            samples, facts[file.name] = input.contents_of(file, _rows, *input.layout.choice_of_columns)
            return samples

        rows, first = scan_each(input.folder, own, rows_of), facts[names[0]]
        if not input.accepts.column and (input.accepts.content is Content.PICTURE or input.layout.image_column):
            input.choices.use(image_column=first["image"])
        rows, classes = _with_one_list(input, rows, {name: facts[name]["classes"] for name in names})
        header = Header(input.uri, tuple(dict.fromkeys([*first["names"], *rows.cells])), classes=classes)
        unlisted = tuple(first["dropped"]) * (input.accepts.content is Content.FILE)
        dropped = [name for name in first["dropped"] if not (unlisted and input.accepts.asks_for(name))]
        result = ScanResult(rows, own, header=header, unlisted=unlisted)
        return with_file_columns(input, result, "column", first["pictures"], dropped)

    splits = each_split(input, files, scan, stated_patterns(input, files))
    if input.layout.table:
        splits = with_stated_tables(input, splits, partial(_names, input))
    return splits


def _with_one_list(
    input: Input, rows: Samples, by_file: dict[str, dict[str, list[str]]]
) -> tuple[Samples, dict[str, list[str]]]:
    """Where files have different class lists, their numbers are brought to one list by name."""
    cells, joined = dict(rows.cells), {}
    for column in dict.fromkeys(name for own in by_file.values() for name in own if name in cells):
        groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for file, lists in by_file.items():
            if column in lists:
                groups[tuple(lists[column])][file] = ""
        joined[column] = list(dict.fromkeys(chain(*groups))) if len(groups) > 1 else list(min(groups))
        if len(groups) == 1:
            continue
        one, other, *_ = (min(own) for own in groups.values())
        text = f"{one} and {other} have different class lists for {column}, and would be joined."
        input.choices.find("joined-files", text, *apart(input, list(groups.values()), dict.fromkeys(by_file, "")))
        if not pa.types.is_integer(cells[column].type):
            raise PrepError(f"{text} Build each from its own input.")
        labels, number = cells[column].fill_null(-1).to_numpy().copy(), {n: i for i, n in enumerate(joined[column])}
        for names, own in groups.items():
            theirs = pc.is_in(rows.files.cast(pa.string()), pa.array(list(own))).to_numpy() & (labels >= 0)
            if labels[theirs].max(initial=0) >= len(names):
                raise PrepError(f"{min(own)} holds the label {labels[theirs].max()}, but names only {len(names)}.")
            labels[theirs] = np.array([number[name] for name in names])[labels[theirs]]
        cells[column] = pa.chunked_array([pa.array(labels, mask=cells[column].is_null().to_numpy())])
    return replace(rows, cells=cells), joined


def _names(input: Input, result: ScanResult) -> pa.ChunkedArray:
    """What a table calls each row: a column of names or ids, or else the path that is stored with the image."""
    image = result.samples.details["column"][0].as_py()
    for name, cells in result.samples.cells.items():
        if NAMES_IMAGES.search(name) and not pa.types.is_nested(cells.type) and len(cells.unique()) == len(cells):
            return cells.cast(pa.large_string()).fill_null("")
    paths = []
    for name in result.inputs["file"].to_pylist():
        with _opened(input.folder, name) as parquet:
            if "path" not in getattr(parquet.schema_arrow.field(image).type, "names", ()):
                raise PrepError(f"{name} has no column of names or paths, so no table can be joined to it.")
            paths += pc.struct_field(parquet.read([f"{image}.path"])[0], "path").cast(pa.large_string()).chunks
    return pa.chunked_array(paths, pa.large_string()).fill_null("")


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
    cells = map(_Cell, range(len(samples)), *(column.to_pylist() for column in columns), strict=True)
    asked = samples.details["fields"].to_pylist() if "fields" in samples.details else None
    for (name, version), in_file in groupby(cells, lambda cell: (cell.file, cell.version)):
        with _opened(folder, name) as parquet:
            check_version(folder, name, version)
            for group, in_group in groupby(in_file, lambda cell: cell.group):
                refusal = _refusal(parquet.metadata.row_group(group), folder, name)
                readers: dict[str, _ColumnReader] = defaultdict(partial(_ColumnReader, parquet))
                for cell in in_group:
                    data = Reject(*refusal.args) if refusal else readers[cell.column].file(cell)
                    if asked and not isinstance(data, Reject):
                        data = _with_fields(
                            data, {n: readers[n].file(cell._replace(column=n)) for n in asked[cell.row]}
                        )
                    yield Sample(cell.row, cell.key, data)


def _with_fields(data: bytes | Value, fields: dict[str, bytes | Value | Reject]) -> Value | Reject:
    reject = next((own for own in fields.values() if isinstance(own, Reject)), None)
    return reject or Value(data.main if isinstance(data, Value) else data, fields)


class _ColumnReader:
    """One column of one row group, front to back."""

    def __init__(self, parquet: pq.ParquetFile) -> None:
        self._parquet, self._first, self._values = parquet, 0, pa.array([])
        self._batches: Iterator[pa.RecordBatch] | None = None

    def file(self, cell: _Cell) -> bytes | Value | Reject:
        if self._batches is None or cell.within < self._first:
            self._first, self._values = 0, pa.array([])
            step = min(max(1, (4 << 20) // max(1, cell.size)), _BATCH_ROWS)
            self._batches = self._parquet.iter_batches(step, [cell.group], [cell.column], use_threads=False)
        while cell.within >= self._first + len(self._values):
            if (batch := next(self._batches, None)) is None:
                raise pa.ArrowInvalid("a row group ends early")
            self._first, self._values = self._first + len(self._values), batch.column(0)
        value = self._values[cell.within - self._first]
        if holds_files(value.type):
            return _file(value)
        return Value(as_python(value), {}) if value.is_valid else Reject(f"no {cell.column}")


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


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, r"(?i)\.(parquet|pq)$")


PARQUET = Source("parquet", "Parquet", IMAGE_FILES, _claim, _scan, _read, list_file=_rows, files_stand_alone=True)
