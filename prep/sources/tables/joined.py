"""The input's tables, read and joined to its samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Mask, with_prefix
from prep.sources.samples import Samples
from prep.sources.source import Header
from prep.sources.tables.join import NoneFound, join, tidy
from prep.sources.tables.names import MISSING, Names, Rows
from prep.sources.tables.read import read_table
from prep.sources.tables.table import Table, TableFile


@dataclass(frozen=True)
class Joined:
    """One table, with the sample that each of its rows names."""

    split: str
    file: TableFile
    header: Header
    cells: dict[str, pa.ChunkedArray]
    """Without the column that names the samples."""
    rows: Rows
    """Each row's sample, or `MISSING`."""
    missing: pa.ChunkedArray
    """What the rows without a sample name."""

    def filter(self, mask: Mask) -> Joined:
        if mask.all():
            return self
        cells = {name: values.filter(mask) for name, values in self.cells.items()}
        missing = self.missing.filter(mask[self.rows == MISSING])
        return replace(self, cells=cells, rows=self.rows[mask], missing=missing)

    def in_packed_order(self) -> Joined:
        """With its rows in the samples' order, in which an archive is read."""
        if (np.diff(self.rows) >= 0).all():
            return self
        order = np.argsort(self.rows, kind="stable")
        return replace(self, cells={n: values.take(order) for n, values in self.cells.items()}, rows=self.rows[order])

    def samples(self, among: Samples) -> Samples:
        """A sample for each row. One that is missing is a reject, under the name that the table gives it."""
        lost, rows = self.rows == MISSING, np.maximum(self.rows, 0)
        if among.members is None and among.parts is None:
            rows[lost] = len(among) + np.arange(len(self.missing))
            # As a dictionary, the paths are held once, however many rows name each.
            pieces = [piece for piece in (*among.files.chunks, *self.missing.chunks) if len(piece)]
            paths = pieces[0] if len(pieces) == 1 else pa.chunked_array(pieces, self.missing.type).combine_chunks()
            versions, sizes = (
                pa.chunked_array([_padded(own.to_numpy(), len(self.missing))[rows]])
                for own in (among.versions, among.sizes)
            )
            own = Samples(pa.chunked_array([pa.DictionaryArray.from_arrays(rows, paths)]), versions, sizes)
        else:  # The nearest sample stands in for it, so that there is something to read.
            own = among.take(np.where(lost, rows[np.argmin(lost)], rows))
            if lost.any() and own.members is not None and own.members.type == self.missing.type:
                members = pc.replace_with_mask(own.members, pa.array(lost), self.missing.combine_chunks())
                own = replace(own, members=members)
        return replace(own, cells={**own.cells, **self.cells}).with_problem(pa.chunked_array([lost]), "missing")


def _padded(numbers: NDArray[np.int64], zeros: int) -> NDArray[np.int64]:
    return np.pad(numbers, (0, zeros)) if zeros else numbers


def read_tables(input: Input, files: Sequence[tuple[str, TableFile]], names: Names) -> list[Table]:
    """With tidy paths. The user is told how each was decoded."""
    tables = [read_table(input, file, names) for _, file in files]
    tables = [table.naming(tidy(table.cells[table.image])) for table in tables]
    for encoding in dict.fromkeys(table.encoding for table in tables if table.encoding):
        own = [file.name for (_, file), table in zip(files, tables, strict=True) if table.encoding == encoding]
        input.choices.note(f"Decoded {', '.join(own[:4])}{', ...' * (len(own) > 4)} as {encoding}.")
    if len(columns := {table.header.flag_for(table.image) for table in tables}) == 1:
        input.choices.use(image_column=columns.pop())
    return tables


def join_table(input: Input, split: str, file: TableFile, table: Table, names: Names, left_out: Names) -> Joined:
    """Rows that name one of `left_out`, which are samples that the layout does not take, are dropped."""
    paths = table.cells[table.image]
    try:
        rows = join(paths, names, file.beside, split or file.name, file.place)
    except NoneFound as error:
        if not (len(left_out.paths) and left_out.has(paths[:1].to_pylist())[0]):
            options = [Layout(table=())] * (input.layout.table is None)
            raise Unclear(*error.args, options=options) from None
        rows = np.full(len(paths), MISSING, np.int32)
    cells = {name: table.cells[name] for name in table.cells.column_names if name != table.image}
    joined = Joined(split, file, table.header, cells, rows, paths.filter(rows == MISSING))
    if len(joined.missing) and len(left_out.paths):
        kept = rows != MISSING
        kept[~kept] = left_out.by_ending(joined.missing, 1) == MISSING
        joined = joined.filter(kept)
    return joined


def table_flags(tables: Sequence[Joined]) -> list[str]:
    return [with_prefix(table.split, table.file.name) for table in tables]


def as_one(tables: Sequence[Joined]) -> Joined:
    """The rows of tables that are parts of one."""
    if len(tables) == 1:
        return tables[0]
    try:
        each = [pa.table(table.cells | {"": table.rows}) for table in tables]
        whole = pa.concat_tables(each, promote_options="permissive")
    except pa.ArrowException as error:
        raise PrepError(
            f"{tables[0].file.place} and the tables beside it hold other kinds of value: {error}."
        ) from None
    header = replace(
        tables[0].header,
        names=tuple(dict.fromkeys(name for table in tables for name in table.header.names)),
        untyped=frozenset().union(*(table.header.untyped for table in tables)),
    )
    missing = pa.chunked_array([chunk for table in tables for chunk in table.missing.chunks], pa.large_string())
    cells = {name: whole[name] for name in whole.column_names if name}
    return replace(tables[0], header=header, cells=cells, rows=whole[""].to_numpy(), missing=missing)
