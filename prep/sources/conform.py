"""Bringing a reading's passthrough columns to those of a schema."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.fields import LABEL, AnyField, BoxValues, LabelSet, Number, NumberList, Text
from prep.format.agreement import are_numbers
from prep.sources.classes import widened
from prep.sources.detect.splits import split_word
from prep.sources.input import Input
from prep.sources.labels import Labels, with_label
from prep.sources.number_lists import as_number_lists, is_list, too_large_for_floats
from prep.sources.passthrough import NOTHING, as_json
from prep.sources.schema import Misfit, Schema, splits_arrived
from prep.sources.source import ScanResult


def conformed(input: Input, schema: Schema, split: str, result: ScanResult) -> ScanResult:
    """With just the split's columns. A value that is missing is stored as it would have been from the start."""
    wanted = {column.name: column for column in schema.columns[split]}
    result, example = _with_label(input, schema.label(split), result), result.samples.slice(0, 1).keys[0]
    present, passthrough = result.samples.passthrough, dict[str, pa.ChunkedArray]()
    for name in dict.fromkeys([*present, *(column.name for column in result.columns)]):
        if name not in wanted and name not in schema.made:
            if not schema.drops:
                raise Misfit(f"{example} has {name}, for which there is no column.")
            input.choices.note(f"Dropped {name}, for which the data set has no column. --overwrite would add one.")
    for name, column in wanted.items():
        if name == LABEL.name or isinstance(column, BoxValues):
            passthrough |= {name: present[name]} if name in present else {}
        elif (values := _fitted(column, present.get(name, pa.chunked_array([pa.nulls(len(result.samples))])))) is None:
            raise _misfit(column, result)
        else:
            passthrough[name] = values
    for name, lone in schema.lone_splits.items() if input.splits_may_arrive else ():
        if others := {own for own in passthrough[name].unique().to_pylist() if split_word(own)} - {lone}:
            raise splits_arrived(f"In the column {name}, the rows of {input.uri} are", {lone, *others})
    labelled = LABEL.name in wanted or result.roles.boxes
    samples = replace(result.samples, passthrough=passthrough)
    return replace(
        result, samples=samples, columns=tuple(wanted.values()), classes=result.classes if labelled else None
    )


def _with_label(input: Input, wanted: AnyField | None, result: ScanResult) -> ScanResult:
    if wanted is None:
        return result
    own = next((column for column in result.columns if column.name == LABEL.name), None)
    if own is None:
        kind = pa.large_list(pa.int64()) if isinstance(wanted, LabelSet) else pa.from_numpy_dtype(wanted.dtype)
        return with_label(input, result, Labels(pa.chunked_array([pa.nulls(len(result.samples), kind)])))
    assert input.schema
    named = not input.schema.classes and not (isinstance(wanted, LabelSet) and are_numbers(result.classes))
    named = named and bool(result.classes)
    if named or (type(own) is not type(wanted) and own != LABEL):
        found = f"names, such as {result.classes[0]!r}" if result.classes and named else f"of the type {own}"
        raise Misfit(
            f"The labels from {result.samples.slice(0, 1).keys[0]} on are {found}, but the column is {wanted}."
        )
    return result if type(own) is type(wanted) else widened(result, wanted)


def _misfit(column: AnyField, result: ScanResult) -> Misfit:
    """It names the first sample whose value does not fit, with those before it."""
    values = result.samples.passthrough.get(column.name, pa.chunked_array([pa.nulls(1)]))
    if values.type == pa.large_string():  # One word among numbers has left them all as text.
        row = max(0, pc.index(pc.match_substring_regex(values, r"^[-+]?\d+$"), False).as_py())
    else:
        row = bisect_left(range(len(values) - 1), True, key=lambda row: _fitted(column, values[: row + 1]) is None)
    value, key = values[row].as_py(), result.samples.slice(row, 1).keys[0]
    found = f"no {column.name}" if value in (None, "") else f"the {column.name} {value!r:.60}"
    return Misfit(f"{key} has {found}, which does not fit the column {column}.")


def _fitted(column: AnyField, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    if isinstance(column, Text):
        return as_json(values).cast(pa.large_string()).fill_null("")
    if values.type == pa.large_string() and pc.all(pc.match_substring_regex(values, NOTHING)).as_py():
        values = pa.chunked_array([pa.nulls(len(values))])
    if isinstance(column, NumberList):
        example = column.to_arrow([column.decode(bytes(column.decoded_bytes)).tolist()])
        lists = as_number_lists(column.name, [values, pa.chunked_array([example])])
        return lists[1][0] if lists and lists[0] == column else None
    if isinstance(column, Number) and values.type != pa.large_string() and not is_list(values.type):
        with suppress(pa.ArrowException):
            if column.dtype == "float64" and not too_large_for_floats(values):
                return values.cast("float64", safe=False).fill_null(float("nan"))
            if column.dtype == "int64" and not values.null_count:
                return values.cast("int64")
    return None
