"""Applying a layout to samples that have paths, on disk or inside archives: which are taken, and into which split."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.captures import matched, with_captures
from prep.sources.companion_columns import path_columns, set_apart_by_tables
from prep.sources.companions import set_apart
from prep.sources.detect.columns import label_columns, split_column
from prep.sources.detect.folders import is_many
from prep.sources.detect.masks import MASK_FOLDER
from prep.sources.detect.patterns import propose_patterns
from prep.sources.detect.splits import is_split_name
from prep.sources.detect.tables import propose_tables
from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Mask, Matches, Paths, Values, escape
from prep.sources.samples import Samples
from prep.sources.schema import splits_arrived
from prep.sources.source import Header, ScanResult
from prep.sources.tables.elsewhere import elsewhere
from prep.sources.tables.files import TableFiles, as_folders
from prep.sources.tables.joined import Joined, as_one, join_table, read_tables, table_flags
from prep.sources.tables.names import MISSING, Names
from prep.sources.tables.table import Table, TableFile
from prep.storage.folder import Folder
from prep.words import counted, some

Parse = Callable[[TableFile], Table]


def arrange(
    input: Input,
    samples: Samples,
    files: TableFiles | None,
    labelled: bool = True,
    parse: Parse | None = None,
    least_masks: float = 0,
) -> dict[str, ScanResult]:
    """By split. Each result's `inputs` lists its tables alone, for the caller to complete.

    `files` are where tables may be, and `parse` reads them if they have a format of their own. Unless `labelled`, no
    folder is proposed as a class. Masks are proposed only if the share `least_masks` of the images have one.
    """
    numbers = (name for name in samples.cells if not name.endswith(("txt", "json")))
    layout, own_cells = input.layout, Header(input.uri, tuple(samples.cells), frozenset(numbers))
    left_out = [input.excluded["file"]] if samples.members is None else []
    if samples.members is not None:
        samples = _keep(samples, ~input.excludes(samples.paths.full), left_out)
    chosen = _table_files(input, samples, files)
    tables, folder = [parse(file) for _, file in chosen] if parse else [], None
    tables = read_tables(input, chosen, _names(samples)) if chosen and not parse else tables
    if tables and samples.members is None and samples.parts is None:
        homes = [file.place.rpartition("/")[0] for _, file in chosen]
        columns = [(at, name) for at, table in enumerate(tables) for name in _path_columns(input, table)]
        if found := elsewhere(input, [(homes[at], tables[at].paths(name)) for at, name in columns]):
            folder, listing, paths_from_there = found
            samples = _keep(Samples.of_files(listing), ~input.excludes(listing["file"]), left_out)
            chosen = [(split, file._replace(beside="")) for split, file in chosen]
            for (at, name), own in zip(columns, paths_from_there, strict=True):
                tables[at] = tables[at].naming(own, name)
    if not len(samples) and not tables:
        return {}
    each = [(*own, table) for own, table in zip(chosen, tables, strict=True)]
    if by_tables := each and set_apart_by_tables(input, samples, _names(samples), each):
        samples, companions, tables = by_tables
    else:
        samples, companions = set_apart(input, samples, least_masks)  # type: ignore[assignment]
    del each, by_tables
    total = len(samples)
    paths, passed = samples.paths, Paths.of([])
    matches = matched(input, layout.pattern, paths) if layout.pattern else None
    if matches and not matches.matched.all():
        passed = Paths(paths.full.filter(~matches.matched), paths.in_archives)
        samples, matches = _keep(samples, matches.matched, left_out), matches.among(matches.matched)
        paths = samples.paths
        if not len(samples):
            _account_for(input, passed, total, False, [])
            return {}
    gone = Names(pa.chunked_array([chunk for own in left_out for chunk in own.chunks], pa.large_string()))
    joined = [join_table(input, split, file, tables.pop(0), _names(samples), gone) for split, file in chosen]
    pa.default_memory_pool().release_unused()  # The tables' paths are no longer needed.
    joined = _without_lone_split(input, [table for table in joined if len(table.rows)])
    if chosen and not joined:
        return {}
    if joined:
        input.choices.use(table=table_flags(joined))
    if not matches:
        labelled = labelled and not label_columns(input, own_cells, samples.cells)
        whole_table = input.is_table or folder is not None
        matches = matched(input, propose_patterns(input, paths, joined, labelled, whole_table, bool(companions)), paths)

    if (
        input.splits_may_arrive and "label" not in matches.values
    ):  # Otherwise they would be classes, which is a finding.
        named = {next(filter(is_split_name, folder.split("/")), "") for folder in paths.folders[0]}
        if len(named) > 1 and not joined:
            raise splits_arrived(f"Folders in {input.uri} are", named - {""})

    results, left = {}, np.ones(len(samples), bool)
    options: list[Layout] = []
    for split, own, result in _results(input, samples, own_cells, matches, joined, folder, options):
        cells = {n: v for n, v in result.samples.cells.items() if n not in samples.cells or v.null_count < len(v)}
        results[split], left[own] = replace(result, samples=replace(result.samples, cells=cells)), False
    if not (input.is_table or folder):
        left_paths = [*passed.full.chunks, *(paths.full.filter(left).chunks if left.any() else ())]
        passed = Paths(pa.chunked_array(left_paths, pa.large_string()), paths.in_archives)
        _account_for(input, passed, len(passed) + int((~left).sum()), bool(joined), options)
    return companions.attached(input, results) if companions else results


def _path_columns(input: Input, table: Table) -> list[str]:
    return list(dict.fromkeys([table.image, *(own.where for own in path_columns(input, table))]))


def _keep(samples: Samples, mask: Mask, left_out: list[pa.ChunkedArray]) -> Samples:
    if mask.all():
        return samples
    left_out.append(_names(samples.filter(~mask)).paths)
    return samples.filter(mask)


def _names(samples: Samples) -> Names:
    return Names(samples.keys if samples.members is None else as_folders(samples.keys))


def _table_files(input: Input, samples: Samples, files: TableFiles | None) -> list[tuple[str, TableFile]]:
    if files is None or input.layout.table == () or (input.settled and not input.layout.table):
        return []
    if input.layout.table:
        return files.stated(input.layout.table)
    archives = [] if samples.members is None else samples.files.unique().to_pylist()
    return propose_tables(input, files, _names(samples), archives) if len(files.names) else []


def _without_lone_split(input: Input, tables: list[Joined]) -> list[Joined]:
    """As with any other file, one table's name alone makes no split."""
    if input.layout.splits == () or input.layout.split_column:
        return [replace(table, split="") for table in tables]
    if len({table.split for table in tables}) == 1 and not (
        input.layout.table or tables[0].split in (input.layout.splits or ())
    ):
        return [replace(table, split="") for table in tables]
    return tables


def _results(
    input: Input,
    samples: Samples,
    header: Header,
    matches: Matches,
    tables: Sequence[Joined],
    folder: Folder | None,
    options: list[Layout],
) -> Iterator[tuple[str, Mask, ScanResult]]:
    """Each split's name, which samples it takes, and its rows. Adds to `options` any way to take more of them."""
    values = dict(matches.values)
    none = Values([], np.full(len(samples), -1, np.int32) if tables else np.empty(0, np.int32))
    splits = values.pop("split") if "split" in values and input.splits_by_path else none
    unnamed = dict(enumerate(splits.distinct)) if splits.distinct else {}
    if tables:
        by_split, unnamed = _tables_by_split(input, tables, splits, values.get("label", none), options)
        for split, own in sorted(by_split.items()):
            table, taken = as_one(own), np.zeros(len(samples), bool)
            table = table if samples.members is None else table.in_packed_order()
            taken[table.rows[table.rows != MISSING]] = True
            both = replace(
                table.header, names=(*table.header.names, *header.names), untyped=table.header.untyped | header.untyped
            )
            listings = pa.concat_tables(part.file.listing for part in own)
            result = ScanResult(table.samples(samples), listings, folder=folder, header=both)
            yield split, taken, with_captures(input, result, {n: v.at(table.rows) for n, v in values.items()})
    elif not unnamed:
        unnamed = {-1: ""}
    for code, split in sorted(unnamed.items(), key=lambda item: item[1]):
        taken = matches.matched & (splits.codes == code) if split else matches.matched
        rows = slice(None) if taken.all() else np.flatnonzero(taken)
        result = ScanResult(samples if taken.all() else samples.filter(taken), input.stat(), header=header)
        yield split, taken, with_captures(input, result, {name: own.at(rows) for name, own in values.items()})


def _tables_by_split(
    input: Input, tables: Sequence[Joined], splits: Values, labels: Values, options: list[Layout]
) -> tuple[dict[str, list[Joined]], dict[int, str]]:
    """Each split's tables, and by their codes, the pattern's splits that no table reaches but that are built too.

    A table without a split of its own is parted by its samples' folders if it spans several, or if it labels one of
    them while another has class folders.
    """
    each = [_filled(splits.codes[table.rows], table.rows != MISSING) for table in tables]
    reached = {code for codes in each for code in pc.unique(codes).to_pylist()}
    own = {table.split for table in tables}
    others = {code: name for code, name in enumerate(splits.distinct) if code not in reached and name not in own}
    by_split = defaultdict(list)
    if all(own):
        for table in tables:
            by_split[table.split].append(table)
        return by_split, others
    if any(own):
        raise PrepError(f"Only some of {', '.join(table_flags(tables))} have a split. Write each as SPLIT:TABLE.")
    with_classes = bool(others) and (labels.codes[np.isin(splits.codes, list(others))] >= 0).any()
    by_folder = bool(splits.distinct) and (len(reached) > 1 or with_classes or bool(input.layout.splits))
    if not by_folder or any(_column_is_finer(input, *pair) for pair in zip(tables, each, strict=True)):
        options += [Layout(splits=sorted(splits.distinct))] * bool(others)
        return {"": list(tables)}, {}
    if -1 in reached:
        raise Unclear(
            f"Some of the files that {tables[0].file.place} names are in the folders of splits, and some are not.",
            options=[Layout(splits=())],
        )
    for table, codes in zip(tables, each, strict=True):
        for code in pc.unique(codes).to_pylist():
            by_split[splits.distinct[code]].append(table.filter(codes == code))
    return by_split, others


def _filled(codes: np.ndarray, known: Mask) -> np.ndarray:
    """A row whose sample is missing goes with the row before it."""
    if known.all():
        return codes
    return codes[np.maximum.accumulate(np.where(known, np.arange(len(codes)), np.argmax(known)))]


def _column_is_finer(input: Input, table: Joined, codes: np.ndarray) -> bool:
    """Whether the table has a column of splits that parts the samples of one folder."""
    if not (name := split_column(input, table.header, table.cells)):
        return False
    pairs = pa.table({"folder": codes, "column": table.cells[name]}).group_by(["folder", "column"]).aggregate([])
    return len(pairs) > len(pairs["folder"].unique())


def untaken_in_words(count: int, names: str) -> str:
    return f"Passed over {counted(count, 'sample')} that the layout does not take: {names}."


def _account_for(input: Input, passed: Paths, total: int, has_tables: bool, options: list[Layout]) -> None:
    """Name the samples that no split took."""
    if wanted := input.layout.splits:  # The others are left out on purpose.
        inside = f"(^|/)({'|'.join(map(re.escape, wanted))})/"
        passed = Paths(passed.full.filter(pc.match_substring_regex(passed.full, inside)), passed.in_archives)
    if not len(passed):
        return
    input.choices.untaken, input.choices.untaken_keys = len(passed), list(map(passed.shown, range(len(passed))[:3]))
    if not input.may_be_many(len(passed), total):
        return
    names = some(input.choices.untaken_keys, len(passed))
    if not is_many(len(passed), total):
        input.choices.note(untaken_in_words(len(passed), names))
        return
    if has_tables:
        cause, options = "no table names them, or no pattern fits them", [*options, Layout(table=())]
    elif input.layout.pattern:
        cause = "no pattern fits them"
    else:
        cause = "they lie beside the folders of the classes or splits"
        options = [Layout(pattern=["**"], splits=())]
    if masks := sorted(filter(MASK_FOLDER.fullmatch, {posixpath.basename(own[:-1]) for own in passed.folders[0]})):
        options = [Layout(exclude=list(map(escape, masks))), *options]
    text = f"{len(passed):,} of {total:,} samples would be passed over, since {cause}: {names}."
    if input.typed:
        text += " An update reads by the saved layout. Give a --pattern or --table for them all, or pass --overwrite."
    input.choices.find("passed-over", text, *options)
