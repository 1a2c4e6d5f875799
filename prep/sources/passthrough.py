"""A table's other columns: which is the label, and what the rest are stored as."""

import json
import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import LABEL, AnyField, Number, Text
from prep.sources.number_lists import as_number_lists
from prep.sources.source import ScanResult

_LABEL_NAMES = ("label", "labels", "class", "cls", "imageclasslabel", "classid", "labelid", "classname", "category",
                "target", "identity", "finelabel")  # fmt: skip
_NOTHING = r"(?i)^(|n/?a|#n/a|nan|null|-)$"
_WHOLE = r"^[-+]?(0|[1-9]\d{0,17})(\.0*)?$"
_NUMBER = r"^[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"


def plain(name: str) -> str:
    """A column's name without what people vary."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(names: list[str], asked: str, place: str, flag: str) -> str:
    for name in sorted(names, key=lambda name: name != asked):
        if plain(name) == plain(asked):
            return name
    raise PrepError(f"{flag} is {asked!r}, but {place} has only {', '.join(names) or 'the image'}.")


def with_columns(
    result: ScanResult, table: pa.Table, label: str | None, place: str, classes: list[str] | None = None
) -> ScanResult:
    """Add a table's columns to the samples' passthrough. `classes` names a label that is a number.

    Only the label gets its field here. The others get theirs from `declare_columns`, once all the splits are known.
    """
    by_plain = {plain(name): name for name in reversed(table.column_names)}
    asked = bool(label)
    usual = next((by_plain[name] for name in _LABEL_NAMES if name in by_plain), None)
    label = find_column(table.column_names, label, place, "--label-column") if label else usual
    if label:
        result = _labelled(result, _as_json(_storable(table[label])), f"{label} in {place}", classes, asked)
    taken = {"image", "key", "label"}
    for name in (name for name in table.column_names if name != label):
        values, stored = _storable(table[name]), name
        while stored in taken:
            stored = f"source_{stored}"
        taken.add(stored)
        values = values.fill_null("") if values.type == pa.large_string() else values
        result = replace(result, samples=result.samples.with_passthrough(stored, values))
    return result


def declare_columns(splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
    """Give each passthrough column its field. Numbers, and lists of them, get the same one in every split."""
    splits = dict(splits)
    declared = {column.name for result in splits.values() for column in result.columns}
    names = dict.fromkeys(name for result in splits.values() for name in result.samples.passthrough)
    for name in (name for name in names if name not in declared):
        each = {split: s.samples.passthrough[name] for split, s in splits.items() if name in s.samples.passthrough}
        filled = [each.get(split, pa.chunked_array([pa.nulls(len(s.samples))])) for split, s in splits.items()]
        if lists := as_number_lists(name, filled):
            splits = {split: _with(s, lists[0], own) for (split, s), own in zip(splits.items(), lists[1], strict=True)}
            continue
        each = {split: _as_json(values) for split, values in each.items()}
        whole = all(v.type != pa.float64() and not v.null_count for v in each.values())
        for split, values in each.items():
            if values.type == pa.large_string():
                splits[split] = _with(splits[split], Text(name), values)
            else:
                values = values if whole else values.cast("float64", safe=False).fill_null(float("nan"))
                splits[split] = _with(splits[split], Number(name, "int64" if whole else "float64"), values)
    return splits


def _with(result: ScanResult, column: AnyField, values: pa.ChunkedArray) -> ScanResult:
    return replace(
        result, samples=result.samples.with_passthrough(column.name, values), columns=(*result.columns, column)
    )


def _as_json(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Nested values as text, and others as they are."""
    if not pa.types.is_nested(values.type):
        return values
    return pa.chunked_array([[json.dumps(value, default=str) for value in values.to_pylist()]], pa.large_string())


def _storable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """As int64, float64 or text. Nested values stay as they are."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
        return values.cast("int64")
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return values.cast("float64")
    if pa.types.is_nested(kind):
        return values
    text = values.cast(pa.large_string())
    return typed(text, "") if kind == pa.uint64() else text


def _labelled(
    result: ScanResult, values: pa.ChunkedArray, place: str, classes: list[str] | None, asked: bool
) -> ScanResult:
    column: Number = LABEL
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        if pc.all(pc.and_(pc.equal(pc.floor(values), values), pc.is_finite(values))).as_py():
            values = values.cast("int64")
        else:  # It is a quantity.
            column, classes = Number(LABEL.name, "float64"), None
    if pa.types.is_large_string(values.type):
        values = pc.if_else(pc.equal(values, ""), None, pc.utf8_normalize(values, "NFC"))
        classes = pc.unique(values).drop_null().to_pylist()
        if not asked:
            _check_names(classes, place)
        values = pc.index_in(values, pa.array(classes, pa.large_string()))
    elif classes is not None:
        result = replace(result, fixed_classes=True)
        if (highest := pc.max(values).as_py() or 0) >= len(classes):
            raise PrepError(f"The column {place} holds the label {highest}, but names only {len(classes)} classes.")
    result = replace(result, samples=result.samples.with_problem(pc.is_null(values), "no label"), classes=classes)
    return _with(result, column, values.cast(column.dtype).fill_null(-1 if column == LABEL else 0))


def _check_names(classes: list[str], place: str) -> None:
    """Either slip would renumber every class without a word."""
    remedy = "Correct that, or pass --label-column to take each value for a class as it is."
    words = [name for name in classes if not re.fullmatch(r"[-+]?\d+(\.\d*)?", name)]
    if 0 < len(words) < len(classes) / 2:
        raise PrepError(f"The column {place} holds numbers, but also {words[0]!r}. {remedy}")
    spellings = Counter(name.casefold() for name in classes if len(name) > 1)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        twins = [name for name in alike if name.casefold() == alike[0].casefold()]
        raise PrepError(f"The column {place} holds both {twins[0]!r} and {twins[1]!r}. {remedy}")


def typed(cells: pa.ChunkedArray, place: str) -> pa.ChunkedArray:
    """Text cells as numbers, if all that are filled in are numbers. 007 is a name, not a number."""

    def all_match(values: pa.ChunkedArray, pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(values, pattern)).as_py())

    filled = pc.if_else(pc.match_substring_regex(cells, _NOTHING), None, pc.replace_substring(cells, "\u2212", "-"))
    if pc.any(commas := pc.match_substring(filled, ",")).as_py():
        if all_match(filled, r"^[-+]?[\d,.]+$") and all_match(
            filled.filter(commas), r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
        ):
            raise PrepError(
                f"The column {place} holds {filled.filter(commas)[0]}, whose comma may mark thousands or decimals. "
                "Save it without thousands separators, and with decimal points."
            )
        filled = pc.replace_substring(filled, ",", ".")
    if all_match(filled, _WHOLE):
        return pc.replace_substring_regex(filled, r"^\+|\.0*$", "").cast("int64")
    if all_match(filled, _NUMBER):
        return pc.replace_substring_regex(filled, r"^\+", "").cast("float64")
    return cells
