"""The rows of a text table, parsed by Arrow: CSV, TSV, `path label` lines and MXNet's .lst."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from prep.errors import PrepError
from prep.sources.detect.splits import is_split_name
from prep.sources.tables.dialect import COMMENT, EXTENSION, Dialect

_BLOCK = 1 << 22
_MOST_CELL = 1 << 24
"""Characters. Past that, a quote is taken to be unclosed."""
_TEXT = pa.large_string()
_LST = r"^(?P<before>.*\t)(?P<path>[^\t]+)(?P<after>)\s*$"


class _StrayQuote(Exception):
    """Holds the number of a line whose quotes are not those of CSV."""


def read_delimited(text: TextIO, dialect: Dialect, place: str) -> tuple[pa.Table, list[str]]:
    """Every cell as text, and notes for the user. Titles, comments, empty rows and repeated headers are left out."""
    if dialect.words or place.lower().endswith(".lst"):
        return _words(text, dialect, place), []
    notes: list[str] = []
    try:
        return _separated(text, dialect, place, notes, quoted=True), notes
    except _StrayQuote as stray:
        if dialect.separator in ",;":
            raise PrepError(
                f"Can't read line {stray} of {place}: a quote is not closed, or text follows it. Put the whole cell "
                "in quotes, and double those within it."
            ) from None
    notes.clear()  # With tabs or bars, quotes are seldom needed, and so are often just text.
    return _separated(text, dialect, place, notes, quoted=False), notes


def _blocks(text: TextIO, start: int) -> Iterator[tuple[int, str]]:
    """Whole lines from `start` on, with the first one's number."""
    text.seek(0)
    line = 1 + sum(1 for _ in islice(iter(text.readline, ""), start))
    while block := text.read(_BLOCK) + text.readline(_MOST_CELL):
        yield line, block if block.endswith("\n") else block + "\n"
        line += block.count("\n")


def _records(text: TextIO, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """As `_blocks`, but no quoted cell is cut in two. Arrow would let a stray quote run on over other rows."""
    mark = dialect.separator
    opened = r' *"(?:[^"]|"")*'
    sound = rf'^(?:(?:{opened}" *| *[^" {mark}\n][^{mark}\n]*| *)[{mark}\n])*'
    in_one_line = sound.replace('[^"]|', r'[^"\n]|')
    # Two stray quotes pair up, but the cell between them then holds a line that looks like a row.
    like_a_row = rf'{opened}\n[^"\n]*' + (mark if mark == "\t" else rf'{EXTENSION}[{mark}\n"]')

    def start_of(expression: str, then: str) -> str | None:
        found = pc.extract_regex(pa.array([held], _TEXT), f"(?P<start>{expression}){then}")[0].as_py()
        return found and found["start"]

    def fits(expression: str) -> bool:
        return bool(pc.match_substring_regex(pa.array([held], _TEXT), expression)[0].as_py())

    first, held = 0, ""
    for line, block in _blocks(text, dialect.start):
        first, held = first if held else line, held + block
        if '"' not in held or fits(f"{in_one_line}$"):
            yield first, held
            held = ""
            continue
        if not fits(f"{sound}$"):
            if len(held) < _MOST_CELL and fits(f"{sound}{opened}$"):
                continue
            break
        if fits(sound + like_a_row):
            raise _StrayQuote(first + (start_of(f"{sound}?", like_a_row) or "").count("\n"))
        yield first, held
        held = ""
    if held:
        raise _StrayQuote(first + (start_of(sound, "") or "").count("\n"))


def _separated(text: TextIO, dialect: Dialect, place: str, notes: list[str], quoted: bool) -> pa.Table:
    names, separator = dialect.names(dialect.width, place), dialect.separator
    options = {
        "read_options": pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=8 * _MOST_CELL),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=separator, quote_char='"' if quoted else False, newlines_in_values=True
        ),
        "convert_options": pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _TEXT), check_utf8=False),
    }

    def parsed(line: int, block: str) -> pa.Table:
        piece = None
        if not (quoted and f'{separator} "' in block):
            with suppress(pa.ArrowInvalid):
                piece = pyarrow.csv.read_csv(pa.BufferReader(block.encode()), **options)
        if piece is None:  # Arrow takes neither rows of other lengths nor a space before a quote.
            piece = _ragged(block, line, dialect, quoted, place, notes)
        return _rows_alone(pa.table({n: pc.utf8_trim_whitespace(piece[n]) for n in piece.column_names}), dialect)

    pieces = [pa.table({name: pa.array([], _TEXT) for name in names})]
    blocks = _records(text, dialect) if quoted else _blocks(text, dialect.start)
    with ThreadPoolExecutor(1) as pool:  # One block is parsed while the next is read and checked.
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            pieces.append(parsed(*block))
    table = pa.concat_tables(pieces, promote_options="default")
    table = pa.table({n: own.fill_null("") if (own := table[n]).null_count else own for n in table.column_names})
    named = set(dialect.header or ())
    return table.select([n for n in table.column_names if n in named or pc.any(pc.not_equal(table[n], "")).as_py()])


def _ragged(block: str, line: int, dialect: Dialect, quoted: bool, place: str, notes: list[str]) -> pa.Table:
    reader = csv.reader(
        io.StringIO(block),
        delimiter=dialect.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows, width = [], dialect.width
    try:
        for row in reader:
            if len(row) != width and (not any(row) or re.match(COMMENT, row[0])):
                continue
            if any(map(str.strip, row[width:])):
                raise PrepError(
                    f"Line {line + reader.line_num - 1} of {place} has {len(row)} cells, not {width}. "
                    f"Quote cells that hold {dialect.separator!r}."
                )
            if len(row) == width - 1 and len(halves := re.split(r" {2,}", row[-1].strip())) == 2:
                row[-1:] = halves
                notes.append(
                    f"Line {line + reader.line_num - 1} of {place} lacks a separator, so it was cut at its spaces."
                )
            rows.append([*row[:width], *[""] * (width - len(row))])
    except csv.Error as error:
        raise PrepError(f"Can't read line {line + reader.line_num - 1} of {place}: {error}.") from None
    del notes[3:]
    return pa.table(
        {name: pa.array([row[i] for row in rows], _TEXT) for i, name in enumerate(dialect.names(width, place))}
    )


def _rows_alone(table: pa.Table, dialect: Dialect) -> pa.Table:
    """A cell that begins as a comment does is one only if it is where the path belongs, or has no path beside it."""
    paths = table.column(min(dialect.path, table.num_columns - 1))
    no_path = pc.equal(paths, "")
    junk = pc.match_substring_regex(table.column(0), COMMENT)
    junk = pc.and_(junk, no_path) if dialect.path else junk
    if pc.any(no_path).as_py():
        junk = pc.or_(junk, np.all([pc.equal(column, "").to_numpy() for column in table.columns], axis=0))
    if dialect.header and dialect.header[dialect.path]:
        junk = pc.or_(junk, pc.equal(paths, dialect.header[dialect.path]))
    return table.filter(pc.invert(junk)) if pc.any(junk).as_py() else table


def _words(text: TextIO, dialect: Dialect, place: str) -> pa.Table:
    """Lines whose cells are parted by white space, or a .lst, whose path comes last."""
    pieces = []
    for first, block in _blocks(text, dialect.start):
        lines = pc.split_pattern(pa.array([block], _TEXT), "\n").flatten()
        found = pc.extract_regex(lines, dialect.words or _LST)
        junk = pc.match_substring_regex(lines, rf"{COMMENT}|^[\s,;]*$")
        if dialect.header:
            junk = pc.or_(junk, pc.equal(pc.replace_substring_regex(lines, r"\s+", ""), "".join(dialect.header)))
        if (bad := pc.index(pc.and_not(found.is_null(), junk), True).as_py()) >= 0:
            raise PrepError(f"Line {first + bad} of {place} names no file: {lines[bad].as_py()[:80]!r}.")
        pieces.append(
            pa.table(list(map(pc.utf8_trim_whitespace, found.filter(pc.invert(junk)).flatten())), found.type.names)
        )
    table = pa.concat_tables(pieces)
    before = _spread(table["before"], None)
    if (
        len(before) == 1 and pc.any(pc.match_substring_regex(before[0], r"\s")).as_py()
    ):  # An index, and any number of values.
        index, values = (pc.list_slice(pc.utf8_split_whitespace(before[0]), *ends) for ends in ((0, 1), (1,)))
        try:
            columns = {"column_1": pc.list_flatten(index), "values": values.cast(pa.list_(pa.float64()))}
        except pa.ArrowInvalid:
            raise PrepError(f"The lines of {place} have different numbers of cells before the path.") from None
        return pa.table(columns | {"column_3": table["path"]})
    after = _spread(table["after"], len(dialect.header) - len(before) - 1 if dialect.header else None)
    cells = [*before, table["path"], *after]
    return pa.table(cells, dialect.names(len(cells), place))


def _spread(texts: pa.ChunkedArray, width: int | None) -> list[pa.ChunkedArray]:
    """A column for each word, with the rest in the last. Without a `width`, a name of several words stays one."""
    if not pc.any(pc.not_equal(texts, "")).as_py():
        return []
    words = pc.utf8_split_whitespace(texts, max_splits=max(0, width - 1) if width else None)
    lengths = pc.list_value_length(words)
    most = pc.max(lengths).as_py()
    if not width and pc.min(lengths).as_py() < most:
        return [texts]
    columns = [
        pc.list_element(pc.list_slice(words, i, i + 1, return_fixed_size_list=True), 0).fill_null("")
        for i in range(most)
    ]
    wordy = [
        not re.fullmatch(r"[-+\d.,eE]*", own) and not is_split_name(own) for own in (c[0].as_py() for c in columns)
    ]
    return [texts] if not width and most > 1 and all(wordy) else columns
