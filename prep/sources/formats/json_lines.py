"""JSON Lines whose every line is a sample. A large file is only searched for line ends before tasks share it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from prep.errors import PrepError, Reject
from prep.records import Content, Value
from prep.sources.containers import each_split
from prep.sources.input import File, Input, named
from prep.sources.ranges import MAX_RECORD_BYTES, too_large
from prep.sources.samples import Contents, Samples, problems_of
from prep.sources.source import Header, Sample, ScanResult, Source
from prep.sources.streams import as_block, read_packed, read_parsed, scan_each, unpacked
from prep.sources.tables.json_rows import as_table
from prep.sources.tables.table import main_column
from prep.storage.folder import Bytes, Folder

NAMES = r"(?i)\.(jsonl|ndjson|json(?:l?)\.(gz|bz2|xz|zst)|ndjson\.(gz|bz2|xz|zst))$"
_BLOCK = 4 << 20
_LOOKED_AT = 100
_MARK = b"\xef\xbb\xbf"
_BLANK = re.compile(rb"\s*")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def _fields(line: Bytes | Reject) -> dict[str, msgspec.Raw]:
    """Values are left unparsed until they are needed."""
    if isinstance(line, Reject):
        raise line
    if len(line) > MAX_RECORD_BYTES:
        raise too_large(len(line), MAX_RECORD_BYTES)
    try:
        return _FIELDS.decode(line)
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        with suppress(ValueError, RecursionError):  # Python's own parser also takes NaN, and half a surrogate pair.
            if isinstance(values := json.loads(bytes(line)), dict):
                return {name: msgspec.Raw(json.dumps(own).encode()) for name, own in values.items()}
    raise Reject("not a JSON object", repr(bytes(line[:40]))[2:-1])


def _parsed(value: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        with suppress(ValueError, RecursionError):
            return json.loads(bytes(value))
    raise Reject("not a JSON object", "a value is not UTF-8, or is nested too deeply")


def _lines(input: Input, file: File) -> Contents:
    """Each sample is numbered as its line is, from 1. Blank lines are none."""
    ends, blanks, at, place = [np.zeros(1, np.int64)], [], 0, f"{input.folder.uri}/{file.name}"
    with unpacked(input.folder, file.name) as stream:
        head = block = stream.read(_BLOCK)
        if b"\0" in head[:4]:
            raise PrepError(f"{place} is not UTF-8, as JSON Lines must be. Save it so.")
        last = b"\n"
        while block:
            ends.append(at + 1 + np.flatnonzero(np.frombuffer(block, np.uint8) == 10))
            starts = np.append(ends[-1][ends[-1] < at + len(block)] - at, [0] * (last == b"\n")).astype(np.int64)
            for start in starts[np.frombuffer(block, np.uint8)[starts] <= 32].tolist():
                if _BLANK.fullmatch(block, start, block.find(b"\n", start) + 1 or len(block)):
                    blanks.append(at + start)
            at, last, block = at + len(block), block[-1:], stream.read(_BLOCK)
    bounds = np.concatenate([*ends, [at] * (last != b"\n")]).astype(np.int64)
    bounds[0] = len(_MARK) * head.startswith(_MARK)
    lines = np.flatnonzero(~np.isin(bounds[:-1], blanks))
    names: dict[str, None] = {}
    for line in head.removeprefix(_MARK).split(b"\n", _LOOKED_AT)[:_LOOKED_AT]:
        with suppress(Reject):
            names |= dict.fromkeys(_fields(line))
    if not names and len(lines) and at <= _BLOCK:
        raise PrepError(f"{place} is not JSON Lines. Put each object on a line of its own.")
    column = main_column(list(names), input.accepts.column, place) if names else input.accepts.column
    details = {"column": pa.DictionaryArray.from_arrays(np.zeros(len(lines), np.int8), [column])}
    samples = Samples.packed(file, bounds[lines], np.diff(bounds)[lines], lines + 1, **details)
    return Contents(as_block(input.folder, file, samples), {})


def _with_cells(folder: Folder, samples: Samples) -> Samples:
    """All fields but the main one."""
    rows: list[dict[str, object]] = [{} for _ in range(len(samples))]
    problems: list[Reject | None] = [None] * len(samples)
    main = samples.details["column"][0].as_py() if len(samples) else ""
    for row, line in read_packed(folder, samples):
        try:
            rows[row] = {name: _parsed(own) for name, own in _fields(line).items() if name != main}
        except Reject as reject:
            problems[row] = reject
    sound = [row for row, problem in zip(rows, problems, strict=True) if not problem]
    table = as_table(sound[0] if problem and sound else row for row, problem in zip(rows, problems, strict=True))
    cells = {name: table[name] for name in table.column_names}
    return replace(samples, cells=cells, problems=problems_of(problems) if any(problems) else None)


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def lines(file: File) -> Samples:
        return input.contents_of(file, JSON_LINES.listed_in_full).samples

    def scan(own: pa.Table) -> ScanResult:
        samples = scan_each(input.folder, own, lines)
        untyped = frozenset(name for name, cells in samples.cells.items() if cells.type == pa.large_string())
        return ScanResult(samples, own, header=Header(input.uri, tuple(samples.cells), untyped))

    return each_split(input, files, scan)


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    columns = samples.details["column"].to_pylist()

    def parse(row: int, line: Bytes) -> Value:
        if (raw := _fields(line).get(columns[row])) is None or (value := _parsed(raw)) is None:
            raise Reject(f"no {columns[row]}")
        return Value(from_json(value), {})

    return read_parsed(folder, samples, parse)


def from_json(value: Any) -> Any:
    """A list of numbers is an array, as are lists of equally long ones."""
    if isinstance(value, list) and value and not isinstance(value[0], str | dict):
        with suppress(ValueError):
            if (array := np.array(value)).dtype.kind in "if":
                return array
    return value


JSON_LINES = Source(
    "jsonl",
    "JSON Lines",
    (Content.FILE,),
    lambda input, files: named(files, NAMES),
    _scan,
    _read,
    list_file=_lines,
    files_stand_alone=True,
    read_through=True,
    with_cells=_with_cells,
)
