"""The columns that the user's values are stored in."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from prep.errors import Unusable
from prep.fields import LABEL, AnyField, Array, Binary, Number, Text
from prep.fields.field import Encoded
from prep.kernels.user.calls import Result, as_numpy


def declared(results: Iterable[Result]) -> tuple[AnyField, ...]:
    """From the first rows. A number is a float if any of them is. A label that is text is still `Text` here."""
    columns: dict[str, AnyField] = {}
    for name, value in (item for result in results for item in result.items()):
        column = _column(name, as_numpy(value))
        if columns.setdefault(name, column) in (Number(name), LABEL) and isinstance(column, Number):
            columns[name] = column
    return tuple(columns.values())


def _column(name: str, value: object) -> AnyField:
    if isinstance(value, str | bytes):
        return Text(name) if isinstance(value, str) else Binary(name)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in ("biufc" if array.ndim else "biuf"):
        raise Unusable(
            f"your function's {name} is {value!r:.60}, not an array of numbers, a number, a string or bytes."
        )
    if array.ndim:
        return Array(name, array.dtype.name, (-1,) * array.ndim)
    return Number(name, "float64") if array.dtype.kind == "f" else LABEL if name == LABEL.name else Number(name)


def encoder(column: AnyField) -> Callable[[Any], Encoded]:
    """It raises `Unusable` for a value of another type. The usual case, of just that type, is quick."""
    dtype, axes = np.dtype(column.dtype or object), len(column.shape)
    plain = {"int64": int, "float64": float, "bytes": bytes}.get(column.dtype or column.encoding) if not axes else None

    def encode(value: Any) -> Encoded:
        if type(value) is plain and not (isinstance(value, int) and abs(value) >= 2**63):
            return value
        if axes and type(value) is np.ndarray and value.dtype == dtype and value.ndim == axes:
            return column.encode(value)
        return _converted(column, as_numpy(value))

    return encode


def _converted(column: AnyField, value: Any) -> Encoded:
    if isinstance(value, int | np.integer) and column.dtype == "int64" and not -(2**63) <= int(value) < 2**63:
        raise Unusable(f"your function's {column.name} is {value}, too large for int64. Give it as a string.")
    own = _column(column.name, value)
    if column.shape and isinstance(value, list | tuple) and not np.size(value) and len(own.shape) == len(column.shape):
        own = column  # An empty list has no type of its own.
    if own != column and not (own.encoding == column.encoding == "number" and column.dtype == "float64"):
        kinds = (f"{c.dtype} with {len(c.shape)} axes" if c.shape else c.dtype or c.encoding for c in (own, column))
        raise Unusable("your function's {} is {}, but for the first samples {}. Cast it.".format(column.name, *kinds))
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half a surrogate pair, and UTF-8 can't.
    if column.encoding == "array":
        return column.encode(value)
    return np.asarray(value, column.dtype).item() if column.encoding == "number" else value
