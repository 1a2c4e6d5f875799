"""A table's cells as the user's code gets them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.fields import KEY, LABEL
from prep.records import Accepts
from prep.sources.number_lists import is_list
from prep.sources.source import ScanResult


def as_python(cell: pa.Scalar) -> Any:
    """A list of numbers is an array, as are lists of equally long ones."""
    kind = cell.type
    while is_list(kind):
        kind = kind.value_type
    value = cell.as_py()
    if is_list(cell.type) and value is not None and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        try:
            return np.array(value, kind.to_pandas_dtype())
        except TypeError, ValueError:
            return value
    return value


def with_fields(accepts: Accepts, result: ScanResult) -> ScanResult:
    """With the columns that the kernel asks for set aside, since it may go on to replace them.

    A class is given by its name, because its number is not settled until all samples have been read.
    """
    fields = {name: values for name, values in result.samples.passthrough.items() if accepts.asks_for(name)}
    if result.classes and (labels := fields.get(LABEL.name)) is not None:
        classes = pa.array(result.classes, pa.large_string())
        if is_list(labels.type):
            lists = labels.combine_chunks()
            fields[LABEL.name] = pa.chunked_array([type(lists).from_arrays(lists.offsets, classes.take(lists.values))])
        else:
            fields[LABEL.name] = pc.take(pa.chunked_array([classes]), pc.if_else(pc.less(labels, 0), None, labels))
    return replace(result, samples=replace(result.samples, fields=fields)) if fields else result


def field_names(result: ScanResult) -> list[str]:
    """All that its samples can give."""
    names = [KEY.name, *(column.name for column in result.columns), *result.samples.fields, *result.unlisted]
    return list(dict.fromkeys(names))
