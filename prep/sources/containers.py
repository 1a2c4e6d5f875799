"""Applying a layout to files that each hold many samples, such as Parquet or TFRecord."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.captures import matched, with_captures
from prep.sources.detect.splits import check_families, file_patterns
from prep.sources.input import Input
from prep.sources.layout import Unclear
from prep.sources.natural import in_natural_order
from prep.sources.pattern import Mask, Paths, Values
from prep.sources.samples import Samples
from prep.sources.source import ScanResult
from prep.sources.tables.files import TableFiles
from prep.sources.tables.joined import as_one, join_table, read_tables
from prep.sources.tables.names import MISSING, Names
from prep.words import some


def each_split(
    input: Input, files: pa.Table, scan: Callable[[pa.Table], ScanResult], patterns: Sequence[str] = ()
) -> dict[str, ScanResult]:
    """`scan` is given each split's files, in natural order. `patterns` are any that the input itself states."""
    files = in_natural_order(files)
    paths = files["file"].to_pylist()
    splits, values = _by_split(input, paths, patterns)
    if not (input.layout.pattern or patterns or input.settled):
        check_families(input, {paths[row]: split for split, own in splits.items() for row in np.flatnonzero(own)})
    results = {}
    for split, own in splits.items():
        if not len(chosen := input.chosen(files.filter(own))):
            continue
        result = scan(chosen)
        if values:
            rows = pc.index_in(result.samples.files.cast(pa.large_string()), files["file"]).to_numpy()
            result = with_captures(input, result, {name: taken.at(rows) for name, taken in values.items()})
        results[split] = result
    return results


def split_by_name(input: Input, samples: Samples, paths: pa.ChunkedArray) -> dict[str, ScanResult]:
    """As `each_split`, for samples that have these paths and keep their order. The caller fills in `inputs`."""
    splits, values = _by_split(input, paths.to_pylist(), ())
    results = {}
    for split, own in splits.items():
        taken = {name: value.at(np.flatnonzero(own)) for name, value in values.items()}
        results[split] = with_captures(input, ScanResult(samples.filter(own), input.stat(), ordered=True), taken)
    return results


def _by_split(input: Input, paths: list[str], own: Sequence[str]) -> tuple[dict[str, Mask], dict[str, Values]]:
    """Which paths each split has, and what else the patterns took from them."""
    if input.settled and not input.layout.pattern:
        return {"": np.ones(len(paths), bool)}, {}
    if not (patterns := input.layout.pattern or own or file_patterns(input, paths)):
        return {"": np.ones(len(paths), bool)}, {}
    found = matched(input, patterns, Paths.of(paths))
    values = dict(found.values)
    for name, taken in values.items():
        if any(f"{name}={{{name}}}" in pattern for pattern in patterns):  # Spark and Hive quote a folder's name.
            values[name] = Values(list(map(unquote, taken.distinct)), taken.codes)
    splits = {"": found.matched}
    if "split" in values and input.splits_by_path:
        split = values.pop("split")
        splits = {name: split.codes == split.distinct.index(name) for name in sorted(split.distinct)}
    if (left := np.flatnonzero(~np.any(list(splits.values()), axis=0))).size and not input.layout.splits:
        names = some((paths[row] for row in left), len(left))
        input.choices.find("passed-over", f"No pattern fits {names}, which would be passed over.")
    return splits, values


def with_stated_tables(
    input: Input, splits: dict[str, ScanResult], names_of: Callable[[ScanResult], pa.ChunkedArray]
) -> dict[str, ScanResult]:
    """Each split with only the rows that the tables name, and with their columns. `names_of` names a split's rows."""
    names = {split: Names(names_of(result)) for split, result in splits.items()}
    everywhere = Names(pa.chunked_array([c for own in names.values() for c in own.paths.chunks], pa.large_string()))
    files = TableFiles(input).stated(input.layout.table or ())
    tables = read_tables(input, files, everywhere)
    input.choices.use(table=input.layout.table or ())
    by_split, left = defaultdict(list), {split: np.ones(len(own.paths), bool) for split, own in names.items()}
    for (own, file), table in zip(files, tables, strict=True):
        homes, lost = [own] if own in splits else list(splits), np.ones(len(table.cells), bool)
        for home in homes:
            with suppress(Unclear):  # It names none of this split's rows.
                joined = join_table(
                    input, own, file._replace(beside=""), table, names[home], Names(everywhere.paths[:0])
                )
                if (twice := ~lost & (joined.rows != MISSING)).any():
                    name = table.cells[table.image][int(np.argmax(twice))]
                    raise PrepError(f"{file.place} names {name}, which several splits have. Give each its own table.")
                lost &= joined.rows == MISSING
                by_split[own or home, home].append(joined.filter(joined.rows != MISSING))
        if lost.any():
            name = table.cells[table.image][int(np.argmax(lost))]
            text = f"{lost.sum():,} rows of {file.place} name no row of the input, such as {name}."
            input.choices.find("passed-over", text)
    results = {}
    for (split, home), parts in by_split.items():
        joined, result = as_one(parts).in_packed_order(), splits[home]
        if split in results:
            raise PrepError(f"The tables of {split} name rows of several splits. Pass --splits alone to join those.")
        left[home][joined.rows] = False
        kept = {f"source_{n}" if n in joined.cells else n: v for n, v in result.samples.cells.items()}
        classes = {name: own for name, own in result.header.classes.items() if name in kept}
        header = replace(joined.header, names=(*joined.header.names, *kept), classes=classes)
        inputs = pa.concat_tables([result.inputs, *(part.file.listing for part in parts)])
        samples = joined.samples(replace(result.samples, cells=kept))
        results[split] = replace(result, samples=samples, header=header, inputs=inputs)
    if count := sum(int(own.sum()) for own in left.values()):
        input.choices.find("passed-over", f"{count:,} rows of the input are in no table, and would be passed over.")
    return results
