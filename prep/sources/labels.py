"""From a table's cells to labels: a class, a set of classes or a quantity for each row."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import LABEL, AnyField, LabelSet, Number
from prep.sources.classes import label_sets
from prep.sources.detect.cells import propose_label_pattern, propose_separator
from prep.sources.detect.columns import label_columns, last_resort
from prep.sources.input import Input, allowed_rejects
from prep.sources.layout import Layout
from prep.sources.number_lists import is_list
from prep.sources.passthrough import NOTHING, storable, typed
from prep.sources.pattern import label_in
from prep.sources.source import Header, ScanResult
from prep.sources.tables.table import columns_named, no_column

_TEXT = pa.large_string()
_PRESENT = ("1", "1.0", "1,0", "true", "yes", "x")
_ABSENT = ("0", "0.0", "0,0", "-1", "-1.0", "false", "no", "", "nan", "n/a", "na")


class Labels(NamedTuple):
    values: pa.ChunkedArray
    """Whole numbers, lists of them, or fractions. A row without a label is null."""
    classes: list[str] | None = None
    """The names that the numbers index, if they are not the labels themselves."""
    fixed: bool = False
    """Whether the source numbers the classes itself."""


def has_labels(result: ScanResult) -> bool:
    return result.roles.boxes or any(column.name == LABEL.name for column in result.columns)


def with_labels(input: Input, splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
    """Give the splits that have no label yet one from their cells. Cells of one kind are read alike in all of them."""
    layout, open_ = input.layout, {s: r for s, r in splits.items() if not has_labels(r)}
    known = {name for result in splits.values() for name in result.classes or ()}
    if (schema := input.schema) and not layout.label_column:
        open_ = {s: r for s, r in open_.items() if s not in schema.columns or schema.label(s)}
    chosen = {split: label_columns(input, r.header, r.samples.cells) for split, r in open_.items()}
    if not any(chosen.values()):
        chosen = {split: last_resort(input, r.header, r.samples.cells, known) for split, r in open_.items()}
    if with_cells := [result.header for result in splits.values() if result.header.names and not input.settled]:
        for asked in layout.label_column or ():
            if not any(set(columns_named(r.header.names, asked)) & set(r.samples.cells) for r in splits.values()):
                raise no_column(with_cells[0].names, asked, with_cells[0].place, "--label-column")
    flags = {tuple(map(splits[split].header.flag_for, names)) for split, names in chosen.items() if names}
    if flags and (layout.label_column or len(flags) == 1):
        input.choices.use(label_column=layout.label_column or flags.pop())

    splits, alike = dict(splits), defaultdict(list)
    for split, names in chosen.items():
        result = splits[split]
        if len(names) > 1:
            splits[split] = with_label(input, result, _from_flags(result, names))
        elif names:
            kind = storable(result.samples.cells[names[0]][:0]).type, names[0] in result.header.untyped
            alike[(*kind, tuple(result.header.classes.get(names[0], ())))].append(split)
    for own in alike.values():
        each = [storable(splits[split].samples.cells[chosen[split][0]]) for split in own]
        cells = pa.chunked_array([chunk for values in each for chunk in values.chunks], each[0].type)
        labels, start = _parsed(input, cells, splits[own[0]].header, chosen[own[0]][0], known), 0
        for split in own:
            result = splits[split]
            values, start = labels.values.slice(start, len(result.samples)), start + len(result.samples)
            rest = {name: own for name, own in result.samples.cells.items() if name not in chosen[split]}
            stored = {column.name for column in schema.columns.get(split, ())} - {LABEL.name} if schema else set()
            kept = stored & {chosen[split][0], f"source_{chosen[split][0]}"}
            if not kept and _loses_nothing(input, result.samples.cells[chosen[split][0]], values):
                result = replace(result, samples=replace(result.samples, cells=rest))
            if values.null_count < len(values) or labels.values.null_count == len(cells):
                result = with_label(input, result, labels._replace(values=values))
            splits[split] = result
    return splits


def _loses_nothing(input: Input, cells: pa.ChunkedArray, labels: pa.ChunkedArray) -> bool:
    """If it does, as when a list repeats a label or only a part of the cell is taken, the column is kept too."""
    if is_list(cells.type) and is_list(labels.type):
        return len(pc.list_flatten(cells)) == len(pc.list_flatten(labels))
    return "label_pattern" not in input.choices.used


def with_label(input: Input, result: ScanResult, labels: Labels) -> ScanResult:
    """A row without a label is a reject, unless the layout allows such rows."""
    values, samples = labels.values, result.samples
    column: AnyField = LABEL
    if is_list(values.type):
        column, values = LabelSet(LABEL.name), values.fill_null([]) if values.null_count else values
    elif pa.types.is_floating(values.type):
        column = Number(LABEL.name, "float64")
    if lacking := labels.values.null_count:
        if "unlabelled" not in input.layout.allow:
            samples = samples.with_problem(pc.is_null(labels.values), "no label")
        many = lacking > allowed_rejects(input.max_rejects, len(values)) and input.may_be_many(lacking, len(values))
        if many or "unlabelled" in input.layout.allow:
            example = samples.slice(pc.index(pc.is_null(labels.values), True).as_py(), 1).keys[0].as_py()
            text = f"{lacking:,} of {len(values):,} rows have no label, such as {example}."
            remedy = " A higher --max-rejects leaves them out. If they are allowed, a class is stored as -1."
            input.choices.find("unlabelled", text + remedy, Layout(label_column=()))
        if values.null_count:
            values = values.fill_null(-1 if column == LABEL else float("nan"))
    columns = (column, *(own for own in result.columns if own.name != LABEL.name))
    samples = samples.with_passthrough(LABEL.name, values)
    return replace(result, samples=samples, columns=columns, classes=labels.classes, fixed_classes=labels.fixed)


def _from_flags(result: ScanResult, names: list[str]) -> Labels:
    """A column for each class says whether a row has it."""
    marks, each = _PRESENT + _ABSENT, []
    for name in names:
        cells = pc.utf8_lower(result.samples.cells[name].cast(_TEXT).fill_null(""))
        if odd := [cell for cell in cells.unique().to_pylist() if cell not in marks]:
            raise PrepError(
                f"Several label columns must each say yes or no, as 1 and 0 do, but {name} in {result.header.place} "
                f"holds {odd[0]!r}. Name one column, and the others are kept beside it."
            )
        each.append(np.flatnonzero(pc.is_in(cells, pa.array(_PRESENT, _TEXT))))
    numbers = np.repeat(np.arange(len(names)), list(map(len, each)))
    return Labels(label_sets(np.concatenate(each), numbers, len(result.samples)), names, fixed=True)


def _parsed(input: Input, cells: pa.ChunkedArray, header: Header, name: str, known: Collection[str]) -> Labels:
    place, classes = f"{name} in {header.place}", header.classes.get(name)
    if is_list(cells.type) and not pa.types.is_nested(cells.type.value_type):
        return _from_lists(cells, classes, place)
    if pa.types.is_nested(cells.type):
        raise PrepError(f"The column {place} holds {cells.type}, and a label is a number, a name or a list of them.")
    if cells.type != _TEXT:
        return _from_numbers(input, cells, classes, place)
    encoded = cells.dictionary_encode().combine_chunks()
    distinct = pa.chunked_array([pc.utf8_normalize(encoded.dictionary, "NFC")])
    if pattern := input.layout.label_pattern or (not input.settled and propose_label_pattern(distinct, known)):
        input.choices.use(label_pattern=pattern)
        distinct = label_in(pattern, distinct)
    distinct = pc.if_else(pc.match_substring_regex(distinct, NOTHING), None, distinct)
    separator = (input.layout.label_separator or "") if input.settled else input.layout.label_separator
    if separator := propose_separator(distinct, header.separator, place) if separator is None else separator:
        input.choices.use(label_separator=separator)
        bare = pc.replace_substring_regex(distinct, r"(?s)^[\[({](.*)[\])}]$", r"\1")
        labels = _from_lists(pc.split_pattern(bare.fill_null(""), separator), None, place)
    elif name in header.untyped and (numbers := typed(distinct, place)).type != _TEXT:
        labels = _from_numbers(input, numbers, None, place)
    else:
        labels = _from_names(distinct)
        if not input.layout.label_column:
            _check_names(input, labels.classes or [], place)
    return labels._replace(values=labels.values.take(encoded.indices))


def _from_names(cells: pa.ChunkedArray) -> Labels:
    names = cells.unique().drop_null()
    return Labels(pc.index_in(cells, names), names.to_pylist())


def _from_numbers(input: Input, numbers: pa.ChunkedArray, classes: list[str] | None, place: str) -> Labels:
    if pa.types.is_floating(numbers.type):
        numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
        if pc.all(pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**53))).as_py() is False:
            return Labels(numbers)
    numbers = numbers.cast("int64")
    least, most = pc.min_max(numbers).as_py().values()
    if classes is not None:
        if (most or 0) >= len(classes):
            raise PrepError(f"The column {place} holds the label {most}, but names only {len(classes)} classes.")
        return Labels(numbers, classes, fixed=True)
    no_and_yes = (least, most) == (-1, 1) and not pc.any(pc.equal(numbers, 0)).as_py()
    if "-1" in (input.schema.classes or ()) if input.schema else no_and_yes:
        return _from_names(numbers.cast(_TEXT))
    if least is not None and least < 0:
        input.choices.note(f"The column {place} holds {least}. A label below 0 counts as no class.")
    return Labels(numbers)


def _from_lists(lists: pa.ChunkedArray, classes: list[str] | None, place: str) -> Labels:
    rows, items = pc.list_parent_indices(lists).to_numpy(), storable(pc.list_flatten(lists))
    if items.type == _TEXT:
        items = pc.utf8_normalize(pc.utf8_trim(items, " \t'\""), "NFC")
        items = pc.if_else(pc.match_substring_regex(items, NOTHING), None, items)
        if not pc.all(pc.match_substring_regex(items, r"^(0|[1-9]\d*)$")).as_py():
            items, classes, _ = _from_names(items)
            return Labels(label_sets(rows, items.fill_null(-1).to_numpy(), len(lists)), classes)
    try:
        numbers = items.cast("int64").fill_null(-1).to_numpy()
    except pa.ArrowInvalid:
        raise PrepError(f"The lists of {place} hold fractions, and so are no classes. Leave it as a column.") from None
    lengths = pc.list_value_length(lists).unique().to_pylist()
    if not classes and len(lengths) == 1 and (lengths[0] or 0) > 1 and set(np.unique(numbers).tolist()) <= {0, 1}:
        (places,) = np.nonzero(numbers)  # Each row has a yes or a no for every class.
        sets = label_sets(rows[places], places % lengths[0], len(lists))
        return Labels(sets, list(map(str, range(lengths[0]))), fixed=True)
    if classes and numbers.max(initial=0) >= len(classes):
        raise PrepError(f"The column {place} holds the label {numbers.max()}, but names only {len(classes)} classes.")
    if numbers.max(initial=0) >= LabelSet.most_classes:  # They are ids.
        names, classes, _ = _from_names(items.cast(_TEXT))
        return Labels(label_sets(rows, names.fill_null(-1).to_numpy(), len(lists)), classes)
    return Labels(label_sets(rows, numbers, len(lists)), classes, fixed=bool(classes))


def _check_names(input: Input, classes: list[str], place: str) -> None:
    """One slip of the keyboard would renumber every class."""
    words = [name for name in classes if not re.fullmatch(r"[-+]?\d+(\.\d*)?", name)]
    if 0 < len(words) < len(classes) / 2:
        text = f"The column {place} holds numbers, but also {words[0]!r}, so all would be taken as names."
        input.choices.find("mixed-labels", text)
