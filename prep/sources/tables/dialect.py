"""How a text table is written, from its first lines: its separator, its header, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from prep.errors import PrepError
from prep.sources.input import IMAGE
from prep.sources.tables.names import Names
from prep.sources.tables.table import NAMES_IMAGES, PATH

EXTENSION = "(?i:" + IMAGE.removeprefix("(?i)").removesuffix("$").replace("(j", "(?:j", 1) + r")(?:#\d+)?"
MENTION = re.compile(EXTENSION + r"""(?=$|[\s,;|"'])""")
COMMENT = r"^\s*((#|//)\s|```)"
_SEPARATORS = "\t,;|"


class Dialect(NamedTuple):
    separator: str
    """A space stands for any white space, around a path that may hold some."""
    start: int
    """The number of lines before the first row."""
    header: list[str] | None
    width: int
    path: int
    """The column that seems to name the samples."""
    words: str = ""
    """Without separators, a regular expression that parts a line into `before`, `path` and `after`."""

    def names(self, width: int, place: str) -> list[str]:
        names = [cell or f"column_{i + 1}" for cell, i in zip_longest((self.header or [])[:width], range(width))]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise PrepError(f"{place} has two columns named {twice[0]!r}. Rename one.")
        return names


def sniff(lines: Sequence[str], names: Names, least: float) -> Dialect | None:
    """None unless a share of `least` of the lines name samples."""
    live = {i: line.strip("\r\n") for i, line in enumerate(lines) if line.strip(" \t\r\n,;|")}
    body = {i: line for i, line in live.items() if not re.match(COMMENT, line)}
    by_extension = any(map(MENTION.search, body.values()))
    best: tuple[tuple[int, int], Dialect] | None = None
    for separator in (*(mark for mark in _SEPARATORS if any(mark in line for line in body.values())), " "):
        words = _words(list(body.values()), names, by_extension) if separator == " " else ""
        rows = {i: _cells(line, separator, words) for i, line in body.items()}
        cells = [
            (i, at, cell) for i, row in rows.items() for at, cell in enumerate(row) if not re.search("[\t;|]", cell)
        ]
        if by_extension:
            cells = [cell for cell in cells if MENTION.search(cell[2])]
        if not cells or (separator != " " and 2 * sum(separator in line for line in body.values()) < len(body)):
            continue
        flags = [bool(PATH.search(cell)) for *_, cell in cells] if by_extension else names.has([c for *_, c in cells])
        hits = [cell for cell, hit in zip(cells, flags, strict=True) if hit]
        if not hits or len({i for i, *_ in hits}) < least * len(rows):
            continue
        distinct = Counter(at for at, _ in {(at, cell) for _, at, cell in hits})
        path = min(distinct, key=lambda at: (-distinct[at], at))
        own = {i: rows[i] for i, at, _ in hits if at == path}
        above = {i: _cells(line.lstrip("# "), separator, "") for i, line in live.items() if i < min(own)}
        start, header = _header(above, own, path, separator, body)
        width = max(len(row) for i, row in rows.items() if i in own)
        merit = len({i for i, *_ in hits}) + bool(header), -any(re.search(r"\s", row[path]) for row in own.values())
        if best is None or merit[0] > best[0][0] or (merit > best[0] and separator != " "):
            best = merit, Dialect(separator, start, header, len(header) if header else width, path, words)
    return best[1] if best else None


def _cells(line: str, separator: str, words: str) -> list[str]:
    """Without empty cells at the end."""
    if separator != " ":
        cells = [
            cell.strip()
            for cell in next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True))
        ]
    elif words and (found := re.match(words, line)):
        cells = [*found["before"].split(), found["path"], *found["after"].split()]
    else:
        cells = [cell.strip("\"'") for cell in line.split()]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _words(lines: Sequence[str], names: Names, by_extension: bool) -> str:
    """`Dialect.words`. A path may hold spaces, so the words before it are counted by which names exist."""

    def expression(before: int, path: str) -> str:
        return rf"""^\s*(?P<before>(?:\S+\s+){{{before}}})["']?(?P<path>{path})["']?(?P<after>\s.*|)$"""

    def paths(words: str) -> list[str]:
        return [found["path"] for line in lines if (found := re.match(words, line))]

    choices = [expression(n, rf"\S.*?{EXTENSION}" if by_extension else r"""[^\s"']+""") for n in range(8)]
    if by_extension and not all(re.search(r"\s", path) for path in paths(choices[0])):
        return choices[0]
    if not by_extension:
        choices.insert(1, expression(0, r"""[^"']*[^\s"']"""))
    return max(choices, key=lambda own: sum(names.has(list(set(paths(own))), depth).sum() for depth in (1, 2)))


def _header(
    above: dict[int, list[str]], rows: dict[int, list[str]], path: int, separator: str, body: dict[int, str]
) -> tuple[int, list[str] | None]:
    """`Dialect.start` and the header. Above the first row that names a sample are titles, and rows that name none."""
    usual = sorted(map(len, rows.values()))[(len(rows) - 1) // 2]
    shapes = {_shape(row[path]) for row in rows.values()}
    start = min(rows)
    headers: list[tuple[int, list[str]]] = []
    for i, cells in sorted(above.items(), reverse=True):
        if separator == " " and len(cells) == usual - 1 > 3 and not path and not NAMES_IMAGES.search(cells[0]):
            cells = ["path", *cells]  # CelebA names every column but the first.
        if len(cells) <= path:
            continue
        if (
            not headers
            and i in body
            and len(cells) >= usual
            and (not cells[path] or _shape(cells[path]) in shapes - {"a"})
        ):
            start = i
        elif separator != " ":
            headers += [(i, cells)] * (len(cells) >= usual and bool(cells[path] or i in body))
        elif NAMES_IMAGES.search(cells[path]) and (len(cells) == usual or 1 < len(cells) < usual <= 3 * len(cells)):
            headers.append((i, cells))
    if not headers and start == min(above, default=None) and not above[start][path] and separator != " ":
        return start + 1, above[start]  # pandas leaves its index without a name.
    if not headers:
        return start, None
    line, header = next(((i, own) for i, own in headers if NAMES_IMAGES.search(own[path])), headers[0])
    rows_below = [i for i, cells in above.items() if i > line and i in body and len(cells) == len(header)]
    return min([start, *rows_below]), header


def _shape(cell: str) -> str:
    """What ids of one kind have in common."""
    return (
        re.sub(r"[^\W_]+", lambda word: "9" if re.search(r"\d", word[0]) else "a", cell)
        if re.search(r"\d", cell)
        else "a"
    )
