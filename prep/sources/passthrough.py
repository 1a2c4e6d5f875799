"""What a table's columns are stored as, other than the label."""

import json
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import BOXES, SOURCE_SIZE, AnyField, Number, Text
from prep.sources.detect.cells import commas_mean
from prep.sources.number_lists import as_number_lists, too_large_for_floats
from prep.sources.source import ScanResult

NOTHING = r"(?i)^(|n/?a|#n/a|<na>|nan|null|-)$"
"""How a cell says that it has no value."""
_WHOLE = r"^[-+]?(0|[1-9]\d{0,17})(\.0*)?$"
_NUMBER = r"^[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
_HEAD = 1000


def with_cells_stored(result: ScanResult, fixed: Sequence[AnyField] = (), reserved: Sequence[str] = ()) -> ScanResult:
    """Make passthrough columns of the cells. They get their fields from `declare_columns`, with all splits in view.

    Cells stay text if the `fixed` column of their name is.
    """
    samples, header = replace(result.samples, cells={}), result.header
    roles = result.roles
    taken = {"key", "label", *roles.images, *roles.masks, *[BOXES.name] * roles.boxes, *samples.passthrough, *reserved}
    taken |= {side.name for side in SOURCE_SIZE} - {column.name for column in fixed}
    for name, cells in result.samples.cells.items():
        values, stored = storable(cells), name
        while stored in taken:
            stored = f"source_{stored}"
        taken.add(stored)
        if values.type == pa.large_string():
            values = values.fill_null("") if values.null_count else values
            if name in header.untyped and Text(stored) not in fixed and not _is_several(values, header.separator):
                values = typed(values, f"{name} in {header.place}")
        samples = samples.with_passthrough(stored, values)
    return replace(result, samples=samples)


def _is_several(cells: pa.ChunkedArray, separator: str) -> bool:
    """Whether cells such as 1,2 are lists of numbers, and no decimals."""
    some = cells[:_HEAD].unique()
    some = some.filter(pc.match_substring_regex(some, r"^[\d,]+$")).to_pylist()
    return commas_mean(some, separator) == "several"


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
        each = {split: as_json(values) for split, values in each.items()}
        whole = all(v.type != pa.float64() and not v.null_count for v in each.values())
        if not whole and any(map(too_large_for_floats, each.values())):  # They are ids, which must stay exact.
            each = {split: values.cast(pa.large_string()).fill_null("") for split, values in each.items()}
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


def as_json(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Nested values as text, and others as they are."""
    if not pa.types.is_nested(values.type):
        return values
    return pa.chunked_array([[json.dumps(value, default=str) for value in values.to_pylist()]], pa.large_string())


def storable(values: pa.ChunkedArray) -> pa.ChunkedArray:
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


def typed(cells: pa.ChunkedArray, place: str) -> pa.ChunkedArray:
    """Text cells as numbers, if all that are filled in are numbers. 007 is a name, not a number."""

    def all_match(values: pa.ChunkedArray, pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(values, pattern)).as_py())

    if not all_match(cells[:_HEAD], rf"{NOTHING}|^[-+\x{{2212}}\d.,e]+$"):  # It spares a copy of every caption.
        return cells
    filled = pc.if_else(pc.match_substring_regex(cells, NOTHING), None, pc.replace_substring(cells, "\u2212", "-"))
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
