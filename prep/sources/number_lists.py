"""A table's lists of numbers, brought to one type and shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.fields import NumberList


class _Flat(NamedTuple):
    lengths: pa.ChunkedArray
    numbers: pa.ChunkedArray
    sides: tuple[int, ...]
    """Of each item in a list."""


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_number_lists(name: str, splits: Sequence[pa.ChunkedArray]) -> tuple[NumberList, list[pa.ChunkedArray]] | None:
    """The field for a column, and each split's values for it. None unless it holds lists of numbers of one shape.

    A missing list is empty, a missing number in a list is NaN, and a lone number is a list of one.
    """
    if not any(is_list(values.type) for values in splits):
        return None
    flats = [flat for values in splits if (flat := _flattened(values))]
    filled = [flat for flat in flats if len(flat.numbers)]
    if len(flats) < len(splits) or len({flat.sides for flat in filled}) > 1:
        return None
    whole = all(flat.numbers.type == pa.int64() and not flat.numbers.null_count for flat in filled or flats)
    if not whole and any(too_large_for_floats(flat.numbers) for flat in filled):
        return None
    field = NumberList(name, "int64" if whole else "float64", (-1, *(filled[0].sides if filled else ())))
    return field, [_nested(flat, field) for flat in flats]


def too_large_for_floats(numbers: pa.ChunkedArray) -> bool:
    bounds = pc.min_max(numbers).as_py().values() if numbers.type == pa.int64() else ()
    return any(abs(bound or 0) > 2**53 for bound in bounds)


def _flattened(values: pa.ChunkedArray) -> _Flat | None:
    if values.type == pa.large_string():  # In a list file, a column that is never filled in is text.
        values = values if any(values.unique().to_pylist()) else pa.chunked_array([pa.nulls(len(values))])
    if is_list(values.type):
        lengths, numbers = pc.list_value_length(values).fill_null(0), pc.list_flatten(values)
    else:
        lengths, numbers = values.is_valid().cast("int64"), values.drop_null()
    sides: list[int] = []
    while is_list(numbers.type):
        inner = pc.list_value_length(numbers).unique().to_pylist()
        if len(inner) > 1 or not all(inner):
            return None
        sides, numbers = sides + inner, pc.list_flatten(numbers)
    kind = numbers.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return _Flat(lengths, numbers.cast("float64"), tuple(sides))
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and (pc.max(numbers).as_py() or 0) < 2**63):
        return _Flat(lengths, numbers.cast("int64"), tuple(sides))
    return None


def _nested(flat: _Flat, field: NumberList) -> pa.ChunkedArray:
    items = flat.numbers.cast(field.dtype, safe=False).combine_chunks()
    items = items.fill_null(float("nan")) if items.null_count else items
    for side in field.shape[:0:-1]:
        items = pa.FixedSizeListArray.from_arrays(items, side)
    offsets = np.append(0, flat.lengths.to_numpy()).cumsum(dtype=np.int64)
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, items)])
