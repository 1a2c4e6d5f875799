"""The rows of JSON Lines, and of JSON that is a list of rows or a mapping from names."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from prep.errors import PrepError
from prep.sources.number_lists import is_list

_BLOCK = 1 << 22
_TEXT = pa.large_string()


def read_json_lines(text: TextIO, place: str, most_lines: int | None = None) -> pa.Table:
    """Cells are text, except in a column of lists that Arrow has a type for."""
    pieces, first = [], 1
    nested: set[str] = set()
    while lines := text.readlines(_BLOCK)[:most_lines]:
        pieces.append(
            _flat(lines)
            or _as_text((_object(first + i, own, place) for i, own in enumerate(lines) if own.strip()), nested)
        )
        first += len(lines)
        if most_lines:
            break
    return _finished(pieces, nested)


def read_json(text: TextIO) -> pa.Table:
    """Empty unless it is laid out as a table."""
    try:
        document = json.load(text)
    except RecursionError:
        document = None
    if (
        isinstance(document, dict)
        and len(document) == 1
        and isinstance(inner := next(iter(document.values())), list | dict)
    ):
        document = inner
    if isinstance(document, dict):
        document = [
            {"name": name, **(own if isinstance(own, dict) else {"label": own})} for name, own in document.items()
        ]
    if not isinstance(document, list) or not document:
        return pa.table({})
    rows = (
        row
        if isinstance(row, dict)
        else {f"column_{i}": cell for i, cell in enumerate(row if isinstance(row, list) else [row], 1)}
        for row in document
    )
    return as_table(rows)


def as_table(rows: Iterable[dict[str, object]]) -> pa.Table:
    nested: set[str] = set()
    return _finished([_as_text(rows, nested)], nested)


def _flat(lines: Sequence[str]) -> pa.Table | None:
    """Arrow's reading, where that is exact: it would round long ids, and respell dates."""
    data = "".join(lines).encode()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    if b"[" in lines[0].encode() or lines[0].count("{") > 1:  # Arrow's own parser has no limit on depth.
        return None
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(pa.BufferReader(data), options)

        def exact(own: pa.ChunkedArray) -> bool:
            if own.type == pa.float64():
                return bool(pc.all(pc.less(pc.abs(own), 2.0**53)).as_py())
            return own.type in (pa.string(), pa.int64(), pa.bool_(), pa.null())

        if all(map(exact, table.columns)):
            cells = (own.cast(pa.int8()) if own.type == pa.bool_() else own for own in table.columns)
            return pa.table([pc.utf8_trim_whitespace(own.cast(_TEXT)) for own in cells], table.column_names)
    return None


def _object(number: int, line: str, place: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(line), dict):
            return values
    raise PrepError(f"Line {number} of {place} is not one JSON object. Put each on a line of its own.")


def _as_text(rows: Iterable[dict[str, object]], nested: set[str]) -> pa.Table:
    """Adds the columns that hold a list to `nested`."""

    def cell(name: str, value: object) -> str | None:
        if isinstance(value, str):
            return value.strip().encode(errors="replace").decode()
        if isinstance(value, list):
            nested.add(name)
        return None if value is None else json.dumps(int(value) if isinstance(value, bool) else value)

    texts = [{name: cell(name, value) for name, value in row.items()} for row in rows]
    names = dict.fromkeys(chain.from_iterable(texts))
    return pa.table({name: pa.array([row.get(name) for row in texts], _TEXT) for name in names})


def _finished(pieces: list[pa.Table], nested: set[str]) -> pa.Table:
    table = pa.concat_tables(pieces or [pa.table({})], promote_options="default")
    cells = {name: own.fill_null("") if (own := table[name]).null_count else own for name in table.column_names}
    return pa.table({name: _lists(text) if name in nested else text for name, text in cells.items()})


def _lists(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """JSON's lists as Arrow's, if they hold numbers or text. Otherwise they stay text."""
    with suppress(pa.ArrowException, OverflowError, ValueError):
        batches = [pa.table({"": [json.loads(cell or "null") for cell in chunk.to_pylist()]}) for chunk in cells.chunks]
        lists = pa.concat_tables(batches, promote_options="permissive")[""]
        if is_list(lists.type) and "struct" not in str(lists.type):
            return lists
    return cells
