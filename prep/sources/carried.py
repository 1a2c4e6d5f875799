"""A table's other columns: which is the label, and what the rest are stored as."""

import json
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format.columns import LABEL, Column
from prep.sources.source import CARRIED, Found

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


def carry(found: Found, table: pa.Table, label: str | None, place: str, classes: list[str] | None = None) -> Found:
    """`found`, with each column of `table` stored beside the image. `classes` names a label that is a number."""
    by_plain = {plain(name): name for name in reversed(table.column_names)}
    asked = bool(label)
    if label:
        label = find_column(table.column_names, label, place, "--label-column")
    else:
        label = next((by_plain[name] for name in _LABEL_NAMES if name in by_plain), None)
    if label:
        found = _labelled(found, _storable(table[label]), f"{label} in {place}", classes, asked)
    taken = {"image", "key", "label"}
    for name in (name for name in table.column_names if name != label):
        values, stored = _storable(table[name]), name
        while stored in taken:
            stored = f"source_{stored}"
        taken.add(stored)
        if pa.types.is_large_string(values.type):
            column, values = Column(stored, "text"), values.fill_null("")
        elif pa.types.is_integer(values.type) and not values.null_count:
            column = Column(stored, "number", "int64")
        else:
            column, values = Column(stored, "number", "float64"), values.cast("float64", False).fill_null(float("nan"))
        found = _with(found, column, values)
    return found


def _with(found: Found, column: Column, values: Any) -> Found:
    samples = found.samples.append_column(CARRIED + column.name, values)
    return replace(found, samples=samples, columns=(*found.columns, column))


def _storable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """As int64, float64 or text. Lists and the like become JSON."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
        return values.cast("int64")
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return values.cast("float64")
    if pa.types.is_nested(kind):
        return pa.chunked_array([[json.dumps(value, default=str) for value in values.to_pylist()]], pa.large_string())
    text = values.cast(pa.large_string())
    return typed(text, "") if kind == pa.uint64() else text


def _labelled(found: Found, values: Any, place: str, classes: list[str] | None, asked: bool) -> Found:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        if not pc.all(pc.and_(pc.equal(pc.floor(values), values), pc.is_finite(values))).as_py():  # A quantity.
            column = Column(LABEL.name, "number", "float64")
            return _with(with_problem(found, pc.is_null(values), "no label"), column, values.fill_null(0))
        values = values.cast("int64")
    if pa.types.is_large_string(values.type):
        values = pc.if_else(pc.equal(values, ""), None, pc.utf8_normalize(values, "NFC"))
        classes = pc.unique(values).drop_null().to_pylist()
        if not asked:
            _check_names(classes, place)
        values = pc.index_in(values, pa.array(classes, pa.large_string()))
    elif classes is not None:
        found = replace(found, fixed_classes=True)
        if (highest := pc.max(values).as_py() or 0) >= len(classes):
            raise PrepError(f"The column {place} holds the label {highest}, but names only {len(classes)} classes.")
    found = replace(with_problem(found, pc.is_null(values), "no label"), classes=classes)
    return _with(found, LABEL, values.cast("int64").fill_null(-1))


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


def with_problem(found: Found, mask: Any, reason: str) -> Found:
    """Mark samples that the scan already knows to be rejects. An earlier reason stands."""
    if not pc.any(mask).as_py():
        return found
    samples, problem = found.samples, pc.if_else(mask, reason, None)
    if "problem" in samples.column_names:
        samples, problem = samples.drop_columns("problem"), pc.coalesce(samples["problem"], problem)
    return replace(found, samples=samples.append_column("problem", problem))


def typed(cells: pa.ChunkedArray, place: str) -> pa.ChunkedArray:
    """Text cells as numbers, if all that are filled in are numbers. 007 is a name, not a number."""

    def all_match(values: Any, pattern: str) -> bool:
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


def set_apart(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """A scan's own columns, and those that it marked as `CARRIED`, by their names in the source."""
    marked = [name for name in rows.column_names if name.startswith(CARRIED)]
    return rows.drop_columns(marked), pa.table({name.removeprefix(CARRIED): rows[name] for name in marked})
