"""A table, and choosing its columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from prep.errors import PrepError
from prep.sources.input import IMAGE
from prep.sources.layout import Layout, Unclear
from prep.sources.source import Header
from prep.sources.tables.names import Names

HEAD_ROWS = 200
PATH = re.compile(IMAGE.removesuffix("$") + r"(#\d+)?$")
NAMES_IMAGES = re.compile(r"(?i)path|file|im(g|age)|name|photo|pic|\bid\b|_id|^key$")
"""What a column of paths or ids is usually called."""


class TableFile(NamedTuple):
    name: str
    """As it is given to --table."""
    place: str
    beside: str
    """Its folder among the samples' paths, with its slash."""
    open: Callable[[], BinaryIO]
    listing: pa.Table
    """The file in the input that is it or holds it."""


@dataclass(frozen=True)
class Table:
    cells: pa.Table
    header: Header
    image: str
    """The column that names the samples."""
    encoding: str = ""
    path_columns: tuple[str, ...] = ()
    """All the columns that hold paths of images."""

    def paths(self, column: str) -> pa.ChunkedArray:
        return self.cells[column].cast(pa.large_string()).fill_null("")

    def naming(self, paths: pa.ChunkedArray, column: str = "") -> Table:
        """With these in that column, or else in the one that names the samples."""
        name = column or self.image
        return replace(self, cells=self.cells.set_column(self.cells.column_names.index(name), name, paths))


def plain(name: str) -> str:
    """A column's name without what people vary."""
    return re.sub(r"[\W_]", "", name.casefold())


def columns_named(names: Sequence[str], asked: str) -> list[str]:
    """By name, or else by number from 1 or by a range such as 2-15. Empty if there is none."""
    for name in sorted(names, key=lambda name: name != asked):
        if name == asked or plain(name) == plain(asked) != "":
            return [name]
    if found := re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", asked):
        first, last = int(found[1]), int(found[2] or found[1])
        return list(names[first - 1 : last]) if last <= len(names) else []
    return []


def find_column(names: Sequence[str], asked: str, place: str, flag: str) -> str:
    if len(found := columns_named(names, asked)) != 1:
        raise no_column(names, asked, place, flag)
    return found[0]


def main_column(names: Sequence[str], asked: str, place: str) -> str:
    """The one whose values the user's function gets."""
    if not asked and len(names) != 1:
        raise PrepError(
            f"{place} is a table, with the columns {', '.join(names)}. Pass column= to say which your function gets, "
            "or suffixes= to get such files whole."
        )
    return find_column(names, asked, place, "column") if asked else names[0]


def no_column(names: Sequence[str], asked: str, place: str, flag: str) -> PrepError:
    return PrepError(f"{flag} is {asked!r}, but {place} has only {', '.join(names) or 'the images'}.")


def _is_path(cell: str, names: Names) -> bool:
    return bool(names.has([cell], 1 + bool(re.search(r"[/\\]", cell)))[0])


def columns_of_paths(columns: dict[str, list[str]]) -> list[str]:
    """Among a table's first cells by column, those that mostly end as an image's name does."""
    filled = {name: own for name, cells in columns.items() if (own := list(filter(None, cells)))}
    return [name for name, cells in filled.items() if 2 * sum(map(bool, map(PATH.search, cells))) >= len(cells)]


def image_column(columns: dict[str, list[str]], names: Names, asked: str | None, place: str) -> str | None:
    """Among a table's first cells by column, the one that names samples. None if none does."""
    if asked:
        return find_column(list(columns), asked, place, "--image-column")
    filled = {name: own for name, cells in columns.items() if (own := list(filter(None, cells)))}
    paths = columns_of_paths(columns)
    likely = [name for name in paths if not filled[name][0].startswith("http")] or paths
    if len(likely) > 1:  # A caption may end in a file's name.
        likely = [name for name in likely if " " not in filled[name][0] or _is_path(filled[name][0], names)]
    if not likely:
        hits = {
            name: {c for c, hit in zip(cells, names.has(cells), strict=True) if hit} for name, cells in filled.items()
        }
        counts = {name: len(own) for name, own in hits.items() if 2 * len(own) >= len(set(filled[name]))}
        likely = [name for name, count in counts.items() if 2 * count > max(counts.values())]
        likely = [name for name in likely if NAMES_IMAGES.search(name)] or likely
        likely = [name for name in likely if counts[name] == max(map(counts.__getitem__, likely))]
        if len({tuple(columns[name]) for name in likely}) == 1:
            likely = likely[:1]
    if len(likely) > 1:
        options = [Layout(image_column=name.removeprefix("column_")) for name in likely]
        options += [Layout(images=likely)] * (likely == paths)
        raise Unclear(f"In {place}, the columns {' and '.join(likely)} all name images.", options=options)
    return likely[0] if likely else None
