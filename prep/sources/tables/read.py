"""Reading one table, in whichever format it is."""

import json
from itertools import islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep.errors import PrepError
from prep.sources.formats.parquet_schema import class_names, explained, holds_files
from prep.sources.input import Input
from prep.sources.selectors import first_image
from prep.sources.source import Header
from prep.sources.tables.delimited import read_delimited
from prep.sources.tables.dialect import MENTION, Dialect, sniff
from prep.sources.tables.json_rows import read_json, read_json_lines
from prep.sources.tables.names import Names
from prep.sources.tables.table import HEAD_ROWS, Table, TableFile, columns_of_paths, image_column
from prep.sources.text import decoded

_TEXT = pa.large_string()
_LINE = 1 << 16


def names_samples(input: Input, file: TableFile, names: Names) -> bool:
    """Whether a file is a table of these samples, by its start."""
    if _is_parquet(file):
        try:
            cells = _parquet(file, HEAD_ROWS)[0]
        except PrepError:
            return False
        return any(image_column({name: own}, names, None, "") for name, own in _first_cells(cells).items())
    with file.open() as stream:  # Any encoding will do to find a name that is in ASCII.
        head = stream.read(_LINE).replace(b"\0", b"").decode(errors="replace").lstrip("\ufeff\ufffd")
    lines = head.splitlines()
    lines = (lines[:-1] if len(head) > _LINE // 3 and len(lines) > 1 else lines)[:HEAD_ROWS]  # The last may be cut.
    if not _is_json(file, head):
        return sniff(lines, names, 0.5) is not None
    if not MENTION.search(head) and not names.has(head.split('"')[1::2]).any():
        return False
    with decoded(file.open(), file.place, input) as text:
        try:
            found = _json(text, file, 50)
        except PrepError:  # Reading it in full will say what is wrong.
            return True
    return any(image_column({name: own}, names, None, "") for name, own in _first_cells(found).items())


def read_table(input: Input, file: TableFile, names: Names) -> Table:
    """Raises unless a column names samples."""
    place, encoding, dialect = file.place, "", None
    if _is_parquet(file):
        cells, header = _parquet(file, None)
        if dropped := [name for name in header.names if name not in cells.column_names]:
            input.choices.note(f"Dropped from {place}: the binary column {', '.join(dropped)}.")
    else:
        cells, dialect, encoding = _text(input, file, names)
        untyped = frozenset(field.name for field in cells.schema if field.type == _TEXT)
        guessed = not dialect.header if dialect else cells.column_names[:1] == ["column_1"]
        header = Header(place, tuple(cells.column_names), untyped, dialect.separator if dialect else "", guessed)
    first = _first_cells(cells)
    asked, companions = first_image(input, of_paths := columns_of_paths(first))
    image = image_column({n: [] if n in companions else first.get(n, []) for n in header.names}, names, asked, place)
    if image is None and dialect and dialect.path < cells.num_columns:
        image = cells.column_names[dialect.path]
    if image not in first or not len(cells):
        raise _names_nothing(place, names)
    assert image is not None
    paths = cells[image].cast(_TEXT)
    return Table(cells, header, image, encoding, tuple(of_paths)).naming(
        paths.fill_null("") if paths.null_count else paths
    )


def _text(input: Input, file: TableFile, names: Names) -> tuple[pa.Table, Dialect | None, str]:
    with decoded(file.open(), file.place, input) as text:
        lines = list(islice(iter(lambda: text.readline(_LINE), ""), HEAD_ROWS))
        encoding = text.encoding.removesuffix("-sig").replace("_", "-")
        if any("\0" in line for line in lines):
            raise PrepError(f"{file.place} is not {encoding} text. Name its encoding with --text-encoding.")
        text.seek(0)
        if _is_json(file, "".join(lines)):
            return _json(text, file), None, encoding
        if (dialect := sniff(lines, names, 0)) is None:
            raise _names_nothing(file.place, names)
        cells, notes = read_delimited(text, dialect, file.place)
    for note in notes:
        input.choices.note(note)
    return cells, dialect, encoding


def _is_json(file: TableFile, head: str) -> bool:
    return file.name.lower().endswith((".json", ".jsonl", ".ndjson")) or head.lstrip()[:1] in ("{", "[")


def _json(text: TextIO, file: TableFile, most_lines: int | None = None) -> pa.Table:
    """A file that is named .json may hold JSON Lines."""
    if file.name.lower().endswith(".json"):
        try:
            return read_json(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise PrepError(f"Line {error.lineno} of {file.place} is not JSON: {error.msg}.") from None
        text.seek(0)
    return read_json_lines(text, file.place, most_lines)


def _names_nothing(place: str, names: Names) -> PrepError:
    example = f", which are named like {names.paths[0]}" if len(names.paths) else ""
    return PrepError(f"No column in the first {HEAD_ROWS} rows of {place} names the input's files{example}.")


def _first_cells(cells: pa.Table) -> dict[str, list[str]]:
    """Of the columns that may hold names."""
    usable = (f.name for f in cells.schema if f.type in (pa.string(), _TEXT) or pa.types.is_integer(f.type))
    return {name: cells[name][:HEAD_ROWS].cast(_TEXT).fill_null("").to_pylist() for name in usable}


def _is_parquet(file: TableFile) -> bool:
    return file.name.lower().endswith((".parquet", ".pq"))


def _parquet(file: TableFile, rows: int | None) -> tuple[pa.Table, Header]:
    """Hugging Face's struct of bytes and path counts as its path."""
    with explained(file.place), file.open() as stream:
        parquet = pq.ParquetFile(stream)
        schema = parquet.schema_arrow
        paths = [f.name for f in schema if holds_files(f.type) and "path" in getattr(f.type, "names", ())]
        wanted = [f.name for f in schema if not holds_files(f.type)] + [f"{name}.path" for name in paths]
        if rows:
            cells = (
                pa.Table.from_batches(islice(parquet.iter_batches(rows, columns=wanted), 1))
                if parquet.metadata.num_rows
                else pa.table({})
            )
        else:
            cells = parquet.read(wanted)
    columns = {n: pc.struct_field(cells[n], "path") if n in paths else cells[n] for n in cells.column_names}
    return pa.table(columns), Header(file.place, tuple(schema.names), classes=class_names(schema))
