"""A list file's text to a table of cells: `path label` lines, MXNet .lst, CSV, TSV or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest

import pyarrow as pa

from prep.errors import PrepError
from prep.sources.input import IMAGE
from prep.sources.number_lists import as_number_lists
from prep.sources.passthrough import find_column

MENTION = re.compile(IMAGE.removesuffix("$") + r"""(?=$|[\s,;|"'])""")
_PATH = re.compile(IMAGE)
_SEPARATORS = "\t,;|"
_HEAD_LINES = 200

Line = tuple[int, str]


def read_list(text: Iterable[str], place: str, path_column: str | None) -> tuple[pa.Table, str]:
    """The cells, as text unless they are JSON's lists of numbers, and which column holds the paths.

    Titles, comments and empty rows are passed over.
    """
    lines: Iterator[Line] = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    head = list(islice(lines, _HEAD_LINES))
    if any("\0" in line for _, line in head):
        raise PrepError(f"{place} is not UTF-8 text. Save it with that encoding.")
    if any(line.lstrip().startswith("{") for _, line in head[:1]):
        table = _json_lines(chain(head, lines), place)
    else:
        table = _delimited(head, lines, place, path_column)
    texts = [field.name for field in table.schema if field.type == pa.large_string()]
    if path_column:
        return table, find_column(texts, path_column, place, "--image-column")
    paths = [name for name in texts if any(map(_PATH.search, table[name][:_HEAD_LINES].to_pylist()))]
    if len(paths) != 1:
        finding = f"the columns {' and '.join(paths)} both hold images" if paths else "no column names an image file"
        raise PrepError(f"In {place}, {finding}. Say which to read with --image-column.")
    return table, paths[0]


def _json_lines(lines: Iterator[Line], place: str) -> pa.Table:
    not_lists: set[str] = set()

    def cell(value: object) -> str:
        if isinstance(value, str):
            return value.strip()
        return "" if value is None else json.dumps(int(value) if isinstance(value, bool) else value)

    def parsed(number: int, line: str) -> dict[str, str]:
        try:
            values = json.loads(line)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise PrepError(f"Line {number} of {place} is not one JSON object. Put each on a line of its own.")
        not_lists.update(name for name, value in values.items() if not isinstance(value, list | None))
        return {name: cell(value) for name, value in values.items()}

    batches = []
    while rows := [parsed(*line) for line in islice(lines, 1 << 16)]:
        names = dict.fromkeys(chain.from_iterable(rows))
        batches.append(pa.table({name: pa.array([row.get(name) for row in rows], pa.large_string()) for name in names}))
    table = pa.concat_tables(batches, promote_options="default")
    cells = {name: table[name].fill_null("") for name in table.column_names}
    return pa.table({name: text if name in not_lists else _lists(text) for name, text in cells.items()})


def _lists(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """JSON's lists as Arrow's, if they hold numbers in one shape. Otherwise they stay text."""
    with suppress(pa.ArrowException, OverflowError):
        batches = [pa.table({"": [json.loads(cell or "null") for cell in chunk.to_pylist()]}) for chunk in cells.chunks]
        if as_number_lists("", [lists := pa.concat_tables(batches, promote_options="permissive")[""]]):
            return lists
    return cells


def _delimited(head: list[Line], rest: Iterator[Line], place: str, path_column: str | None) -> pa.Table:
    first = next((i for i, (_, line) in enumerate(head) if MENTION.search(line) and not _is_comment(line)), None)
    if first is None and path_column:  # Names without extensions: the header is the way in.
        first = next((i + 1 for i, (_, line) in enumerate(head[:-1]) if path_column.lower() in line.lower()), None)
    if first is None:
        raise PrepError(
            f"{place} names no image file in its first {_HEAD_LINES} lines. If it has bare ids, pass --image-column."
        )
    separator = _separator(head[first][1])
    above = [cells for _, cells in _rows(((n, line.lstrip("#")) for n, line in head[:first]), separator, place)]
    rows = _rows(chain(head[first:], rest), separator, place)
    start = list(islice(rows, _HEAD_LINES))
    width = max(len(cells) for _, cells in start)
    path = next((i for i, cell in enumerate(start[0][1]) if _PATH.search(cell)), 0)
    if separator == " " and above and len(above[-1]) == width - 1 > 3:  # CelebA names every column but the first.
        above[-1] = ["path", *above[-1]]
    header = next((cells for cells in above[::-1] if _is_header(cells, start, path, separator)), None)
    names = _names(header, max(width, len(header or ())), path, place)
    batches, rows = [], chain(start, rows)
    while chunk := list(islice(rows, 1 << 16)):
        most = len(header or names)
        if long := next((line for line in chunk if len(line[1]) > most), None):
            raise PrepError(
                f"Line {long[0]} of {place} has {len(long[1])} cells, not {most}. Quote cells that hold {separator!r}."
            )
        columns = zip_longest(names, *(cells for _, cells in chunk if cells != header), fillvalue="")
        batches.append(pa.record_batch([pa.array(column[1:], pa.large_string()) for column in columns], names))
    table = pa.Table.from_batches(batches)
    named = {cell for cell in header or () if cell}
    return table.select([name for name in names if name in named or any(table[name].unique().to_pylist())])


def _is_comment(line: str) -> bool:
    return bool(re.match(r"\s*(#|//)\s", line))


def _separator(line: str) -> str:
    """The one that sets an image's name apart. A space means any white space, after a path that may hold some."""
    for separator in _SEPARATORS:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if len(cells) > 1 and (any(_PATH.search(cell.strip()) for cell in cells) or not MENTION.search(line)):
            return separator
    return " "


def _rows(lines: Iterator[Line], separator: str, place: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, without empty cells at the end."""
    number = 0

    def texts() -> Iterator[str]:
        nonlocal number
        for number, line in lines:  # noqa: B007
            if not _is_comment(line):
                yield line

    def words(line: str) -> list[str]:
        end = mention.end() if (mention := MENTION.search(line)) else 0
        return [line[:end].strip().strip("\"'")] * bool(end) + line[end:].lstrip("\"'").split()

    rows = map(words, texts()) if separator == " " else csv.reader(texts(), delimiter=separator, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any("\n" in cell and MENTION.search(cell.partition("\n")[2]) for cell in cells):
                raise csv.Error("a quote is not closed, so that one cell runs over other rows")
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error as error:
        raise PrepError(f"Can't read line {number} of {place}: {error}.") from None


def _is_header(cells: list[str], rows: list[tuple[int, list[str]]], path: int, separator: str) -> bool:
    """As against a title, or a count of the rows."""
    usual = sorted(len(row) for _, row in rows)[(len(rows) - 1) // 2]
    if separator == " ":
        return len(cells) == usual and bool(re.search(r"(?i)path|file|im(g|age)|name", cells[0]))
    return len(cells) >= max(usual, path + 1) and bool(cells[path])


def _names(header: list[str] | None, width: int, path: int, place: str) -> list[str]:
    """Without a header, the label is next to the path: after it, or in a .lst, after the index."""
    names = [f"column_{i + 1}" for i in range(width)]
    if header is None:
        label = path + 1 if path + 1 < width else min(1, path - 1)
        return ["label" if i == label else name for i, name in enumerate(names)]
    names = [cell or name for cell, name in zip_longest(header, names)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise PrepError(f"{place} has two columns named {twice[0]!r}. Rename one.")
    return names
