"""A few of a file's samples that stand for all of them, so that a layout can be chosen without holding the rest.

A trait is something about a sample that a layout may turn on: the shape of its path, or the kind of value in one of
its cells. An excerpt has some samples with each trait, however rare, as well as runs from all over the file.
"""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from prep.format.manifest import checksum, to_json
from prep.sources.detect.splits import family, split_of
from prep.sources.detect.tables import NO_LABELS
from prep.sources.formats.members import key_of
from prep.sources.input import TABLE, Input, named
from prep.sources.number_lists import is_list
from prep.sources.pattern import Paths
from prep.sources.samples import Contents, Samples, shared_facts, without_dictionaries

WEIGHT = "weight"
"""The detail that says how many samples one of an excerpt stands for."""

_HEAD, _RUNS, _RUN = 128, 32, 32
_OF_A_TRAIT, _GROUP = 4, 8
_FEW = 16
"""Where a file has more names than this at one depth, or values in one column, no single one is a trait."""
_MOST_TRAITS = 256
_TEXT = pa.large_string()
_KINDS = {"whole": r"^[-+]?[1-9]\d*$|^0$", "number": r"^[-+]?\d*[.,]?\d+([eE][-+]?\d+)?$", "several": "[|;,]", "": "^$"}


def file_kind(name: str) -> str:
    """The same for the shards of one split."""
    return " ".join([split_of(name), *family(name)])


def traits(name: str, contents: Contents) -> dict[str, int]:
    """Each trait of one file's samples, and the first row that has it."""
    samples, kind = contents.samples, file_kind(name)
    found = {f"{kind}: {checksum(to_json(shared_facts(contents.facts)))}": 0}
    for about, values in _traits(samples) if len(samples) else ():
        encoded = values.cast(_TEXT).fill_null("\0").combine_chunks().dictionary_encode()
        codes, firsts = np.unique(encoded.indices.to_numpy(), return_index=True)
        for value, row in zip(encoded.dictionary.take(codes[:_MOST_TRAITS]).to_pylist(), firsts.tolist(), strict=False):
            found[f"{kind}: {about} {value:.200}"] = row
    return found


def _traits(samples: Samples) -> Iterator[tuple[str, pa.ChunkedArray]]:
    if samples.members is not None and samples.members.type == _TEXT:
        folders, folder_of = Paths(samples.members).folders
        steps = [folder.split("/") for folder in folders]
        many = [len({own[depth] for own in steps if depth < len(own)}) > _FEW for depth in range(max(map(len, steps)))]
        shapes = [
            "/".join("*" if name and wild else name for name, wild in zip(own, many, strict=False)) for own in steps
        ]
        yield "folder", pa.chunked_array([pa.array(shapes, _TEXT).take(folder_of)])
        names = pc.replace_substring_regex(samples.members, r"^.*/|\d+", "")
        for rest in (r"^[^.]*", r"^.*\."):
            names = pc.replace_substring_regex(names, rest, "") if len(names.unique()) > _FEW else names
        yield "name", names
    for name, cells in samples.cells.items():
        yield f"{name} {cells.type}", _kinds(cells)


def _kinds(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_list(cells.type):
        return pc.min_element_wise(pc.list_value_length(cells), 2, skip_nulls=False)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = cells.cast("float64", safe=False)
        return pc.add(pc.sign(numbers), pc.if_else(pc.equal(pc.floor(numbers), numbers), 0, 0.5))
    if cells.type not in (pa.string(), _TEXT) and not pa.types.is_dictionary(cells.type):
        return cells.is_valid()
    cells = cells.cast(_TEXT)
    if len(cells[: 8 * _FEW].unique()) <= _FEW and len(cells.unique()) <= _FEW:
        return cells
    tests = pc.make_struct(*(pc.match_substring_regex(cells, test) for test in _KINDS.values()), field_names=_KINDS)
    return pc.if_else(cells.is_valid(), pc.case_when(tests, *_KINDS, "text"), None)


def rows_from(samples: Samples, firsts: ArrayLike, length: int = _OF_A_TRAIT) -> Samples:
    """The runs that begin at these rows, in their order in the file, and with nothing left of the other rows.

    Members that differ only after their first dot, as a WebDataset's do, stay together.
    """
    table = samples.to_arrow()

    def around(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        rows = np.unique(np.add.outer(np.asarray(firsts, np.int64), offsets))
        return rows[(rows >= 0) & (rows < len(samples))]

    rows = around(np.arange(length))
    if samples.members is not None and samples.members.type == _TEXT:
        near = around(np.arange(-_GROUP, length + _GROUP))
        keys = np.array(list(map(key_of, samples.members.take(near).to_pylist())), object)
        wanted = set(keys[np.isin(near, rows)])
        rows = near[np.array([key in wanted for key in keys], bool)]
    return Samples.from_arrow(without_dictionaries(table.take(rows)))


def excerpt(samples: Samples, found: Mapping[str, int]) -> Samples:
    """`found` are the samples' traits."""
    spread = np.add.outer(np.linspace(0, len(samples) - _RUN, _RUNS, dtype=int), np.arange(0, _RUN, _OF_A_TRAIT))
    some = rows_from(samples, [*range(0, _HEAD, _OF_A_TRAIT), *spread.ravel(), *found.values()])
    return weighted(some, len(samples) / max(1, len(some)))


def weighted(samples: Samples, weight: float) -> Samples:
    return replace(samples, details={**samples.details, WEIGHT: pa.chunked_array([np.full(len(samples), weight)])})


def has_tables(input: Input, samples: Samples) -> bool:
    """Whether an archive has members that are named as tables, and are large enough to name many of its samples."""
    members = samples.members
    if members is None or members.type != _TEXT or input.layout.table == ():
        return False
    tables = pc.and_not(pc.match_substring_regex(members, TABLE), pc.match_substring_regex(members, NO_LABELS))
    tables = pc.and_not(tables, pc.match_substring_regex(members, input.sample_names))
    return 2 * (pc.sum(samples.sizes.filter(tables)).as_py() or 0) > len(members)


def tables_beside(input: Input, archives: pa.Table, samples: float) -> bool:
    """Whether loose tables are large enough to name one in 200 of so many samples."""
    if input.file or input.layout.table == ():
        return False
    indexes = {posixpath.splitext(name)[0] + ".parquet" for name in archives["file"].to_pylist()}
    tables = named(input.others, TABLE)
    tables = tables.filter(pc.invert(pc.match_substring_regex(tables["file"], NO_LABELS)))
    sizes = zip(tables["file"].to_pylist(), tables["size"].to_pylist(), strict=True)
    return 20 * sum(size for name, size in sizes if name not in indexes) > samples
