"""CSV, TSV and JSON tables whose every row is a sample. One task parses a file whole."""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.records import Content, Value
from prep.sources.cells import as_python
from prep.sources.containers import each_split
from prep.sources.input import File, Input, files_in, named
from prep.sources.samples import Contents, Samples
from prep.sources.source import Header, Sample, ScanResult, Source
from prep.sources.streams import scan_each
from prep.sources.tables.delimited import read_delimited
from prep.sources.tables.dialect import Dialect
from prep.sources.tables.json_rows import read_json
from prep.sources.tables.table import HEAD_ROWS, columns_named, main_column
from prep.sources.text import open_text
from prep.storage.folder import Folder

_MOST_BYTES = 512 << 20
_LINE = 1 << 16


def _dialect(lines: Sequence[str], column: str, name: str, place: str) -> Dialect:
    """The header is the first line that names the column. Titles may stand above it."""
    usual = "\t" if name.lower().endswith(".tsv") else ","
    rows = [
        (number, mark, [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])])
        for number, line in enumerate(line.strip("\r\n").replace("\0", "") for line in lines)
        for mark in dict.fromkeys([usual, *",\t;|"])
    ]
    headers = [own for own in rows if not column.isdecimal() and columns_named(own[2], column)]
    if not headers:
        widest = max(rows[:40], key=lambda own: len(own[2]), default=(0, usual, []))
        raise PrepError(f"column is {column!r}, but {place} has only {', '.join(filter(None, widest[2]))}.")
    number, mark, header = next((own for own in headers if len(own[2]) > 1 and own[0] < 10), headers[0])
    while not header[-1]:
        header.pop()
    return Dialect(mark, number + 1, header, len(header), header.index(columns_named(header, column)[0]))


def _rows(input: Input, file: File) -> Contents:
    """Each sample is numbered as its row is, from 1."""
    place, separator = f"{input.folder.uri}/{file.name}", ""
    if file.size > _MOST_BYTES:
        raise PrepError(f"{place} is over {_MOST_BYTES >> 20} MB. Split it, or save it as JSON Lines or Parquet.")
    with open_text(input, file.name) as text:
        if file.name.lower().endswith(".json"):
            try:
                table = read_json(text)
            except json.JSONDecodeError as error:
                hint = " If each line is one object, pass --layout jsonl." * (error.msg == "Extra data")
                raise PrepError(f"Line {error.lineno} of {place} is not JSON: {error.msg}.{hint}") from None
        else:
            lines = list(islice(iter(lambda: text.readline(_LINE), ""), HEAD_ROWS))
            dialect = _dialect(lines, input.accepts.column, file.name, place)
            (table, notes), separator = read_delimited(text, dialect, place), dialect.separator
            for note in notes:
                input.choices.note(note)
    values = table[column := main_column(table.column_names, input.accepts.column, place)]
    rows = np.arange(len(table))
    is_text = values.type == pa.large_string()
    sizes = pc.binary_length(values).to_numpy() if is_text else np.full(len(rows), values.nbytes // max(1, len(rows)))
    samples = Samples.packed(file, rows, sizes, rows + 1, value=values)
    samples = samples.with_problem(pc.equal(values, "") if is_text else values.is_null(), f"no {column}")
    cells = {name: table[name] for name in table.column_names if name != column}
    return Contents(replace(samples, cells=cells), {"separator": separator})


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def scan(own: pa.Table) -> ScanResult:
        samples = scan_each(input.folder, own, lambda file: input.contents_of(file, _rows).samples)
        separator = input.contents_of(files_in(own[:1])[0], _rows).facts["separator"]
        untyped = frozenset(name for name, cells in samples.cells.items() if cells.type == pa.large_string())
        return ScanResult(samples, own, header=Header(input.uri, tuple(samples.cells), untyped, separator))

    return each_split(input, files, scan)


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    for row, (key, cell) in enumerate(zip(samples.keys.to_pylist(), samples.details["value"], strict=True)):
        yield Sample(row, key, Value(as_python(cell), {}))


TEXT_ROWS = Source(
    "csv",
    "CSV, TSV or JSON tables",
    (Content.FILE,),
    lambda input, files: named(files, r"(?i)\.([ct]sv|json)$"),
    _scan,
    _read,
    list_file=_rows,
    files_stand_alone=True,
)
