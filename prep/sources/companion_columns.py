"""Masks and further images that columns hold: as paths in a table, or as files in Parquet and TFRecord."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.companions import Companions, cell_of
from prep.sources.input import Input
from prep.sources.parts import with_parts
from prep.sources.samples import Samples
from prep.sources.scenes import IMAGE_PART, MASK_PART
from prep.sources.selectors import Selector, column_selectors, roles_of
from prep.sources.source import ScanResult
from prep.sources.tables.join import join, tidy
from prep.sources.tables.names import MISSING, Names
from prep.sources.tables.table import Table, TableFile, columns_named


def _use(input: Input, chosen: Sequence[Selector]) -> None:
    layout = input.layout
    masks = layout.masks or [own.where for own in chosen if own.is_mask]
    input.choices.use(**{name: own for name, own in (("images", layout.images), ("masks", masks)) if own})


def with_file_columns(
    input: Input, result: ScanResult, detail: str, pictures: Sequence[str], binary: Sequence[str]
) -> ScanResult:
    """`detail` says which column the source reads. `binary` are its other columns of files, and `pictures` all
    those that hold images.
    """
    samples = result.samples
    chosen = column_selectors(input, pictures)
    first = samples.details[detail][0].as_py() if len(samples) else None
    others = [own for own in chosen if own.where != first]
    if dropped := [name for name in binary if all(name != own.where for own in others)]:
        kind = "feature" if detail == "feature" else "column"
        hint = " --images and --masks keep such files." * bool(set(dropped) & set(pictures))
        input.choices.note(f"Dropped the binary {kind}{'s' * (len(dropped) > 1)} {', '.join(dropped)}.{hint}")
    if not others or not len(samples):
        return result
    _use(input, chosen)
    parts = []
    for own in others:
        named = pa.chunked_array([pa.repeat(own.where, len(samples))])
        files = replace(samples, details={**samples.details, detail: named})
        parts.append((MASK_PART if own.is_mask else IMAGE_PART, files, np.arange(len(samples), dtype=np.int32)))
    whole = replace(with_parts(samples, IMAGE_PART, parts), sizes=samples.sizes)
    return replace(result, samples=whole, roles=roles_of(chosen))


def path_columns(input: Input, table: Table) -> list[Selector]:
    return column_selectors(input, table.path_columns)


def set_apart_by_tables(
    input: Input, samples: Samples, names: Names, tables: Sequence[tuple[str, TableFile, Table]]
) -> tuple[Samples, Companions, list[Table]] | None:
    """The samples that are left, their companions, and the tables with rows in place of those paths.

    None unless a table has such columns. One that lacks them names images without masks.
    """
    each = [path_columns(input, table) for _, _, table in tables]
    if not (chosen := next(filter(None, each), None)):
        return None
    _use(input, chosen)
    others = [own for own in chosen if own.is_mask or own != chosen[0]]
    is_image, taken = np.zeros(len(samples) + 1, bool), np.zeros(len(samples) + 1, bool)
    for split, file, table in tables:
        is_image[join(table.cells[table.image], names, file.beside, split or file.name, file.place)] = True
    rest, changed = np.append(np.flatnonzero(~is_image[:-1]), MISSING), []
    among = Names(names.paths.take(rest[:-1]))
    for (split, file, table), own in zip(tables, each, strict=True):
        cells = table.cells
        for selector in others:
            rows = np.full(len(cells), MISSING, np.int32)
            for name in columns_named(cells.column_names, selector.where) if own else ():
                paths = tidy(table.paths(name))
                if (filled := pc.not_equal(paths, "").to_numpy()).any():
                    rows[filled] = rest[join(paths.filter(filled), among, file.beside, split or file.name, file.place)]
                cells, taken[rows] = cells.drop_columns(name), True
            cells = cells.append_column(cell_of(selector.column), [rows])
        kept = tuple(name for name in table.header.names if not own or all(name != one.where for one in others))
        changed.append(replace(table, cells=cells, header=replace(table.header, names=kept)))
    return samples.filter(~taken[:-1]), Companions(chosen, {own.column: samples for own in others}), changed
