"""The kernel that is a function of the user's."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from prep.errors import PrepError, Reject, Unusable
from prep.fields import KEY, LABEL, AnyField, Array, Binary, Number, Text
from prep.fields.field import Encoded
from prep.kernels import Convert, Recipe, Row
from prep.kernels.user_function import UserFunction
from prep.ops.statistics import Statistics
from prep.records import Accepts, Content
from prep.settings import check_settings
from prep.storage.folder import Bytes

_PROBES = 4


@dataclass(frozen=True)
class Custom:
    """Make each file's row with `function`, from its bytes to a dict of arrays, numbers and strings.

    Every sample must give the same names and types. An array's sides may vary, but not their number. Raise
    `prep.Reject` to skip a sample. The function should give the same result each time, or reruns will differ.
    """

    kind: ClassVar[str] = "custom"

    function: Callable[[bytes], Mapping[str, Any]]
    suffixes: tuple[str, ...] | str = ()
    """Take only the files, in folders or archives, whose names end so, in any letter case. By default all."""
    version: str = ""
    """Change it when something changes that the code does not show, such as a file that the function reads."""

    def __post_init__(self) -> None:
        check_settings(self, "function")
        self._function  # noqa: B018  # Fingerprinted now, before a call can change its state.

    @cached_property
    def _function(self) -> UserFunction:
        return UserFunction.of(self.function)

    @property
    def accepts(self) -> Accepts:
        return Accepts(Content.FILE, (self.suffixes,) if isinstance(self.suffixes, str) else self.suffixes)

    def recipe(self) -> Recipe:
        return {"function": self._function.fingerprint, "suffixes": self.accepts.suffixes, "version": self.version}

    def warm_up(self) -> None:
        """The function's own imports come with it."""

    def resolve(self, first: Iterator[Bytes], saved: Sequence[AnyField] = ()) -> _Resolved:
        def results() -> Iterator[tuple[int, float, Mapping[str, Any]]]:
            for data in first:
                start = time.perf_counter()
                with suppress(Reject):
                    row = self._function(bytes(data))
                    yield len(data), time.perf_counter() - start, row

        probes = list(islice(results(), _PROBES))
        if not probes and not saved:
            raise PrepError("Your function rejected each of the first samples, so its columns are unknown.")
        columns: dict[str, AnyField] = {}
        for _, _, row in probes:
            for name, value in row.items():
                column = _column(name, value)
                if columns.setdefault(name, column) in (Number(name), LABEL) and isinstance(column, Number):
                    columns[name] = column
        read = max(1, sum(size for size, _, _ in probes))
        written = sum(np.asarray(value).nbytes for _, _, row in probes for value in row.values())
        quickest = min((seconds for _, seconds, _ in probes), default=0)
        return _Resolved(self._function, tuple(saved or columns.values()), written / read, quickest)


@dataclass(frozen=True)
class _Resolved:
    threaded: ClassVar[bool] = False

    function: UserFunction
    declared: tuple[AnyField, ...]
    growth: float
    seconds_each: float

    def columns(self) -> tuple[AnyField, ...]:
        return self.declared

    def row_bytes(self, sample_bytes: float) -> float:
        return 16 + sample_bytes * self.growth

    def seconds(self, sample_bytes: float) -> float:
        return 3e-5 + self.seconds_each

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        return {}

    def converter(self, figures: Counter[str]) -> Convert[Bytes]:
        names = {column.name for column in self.declared}

        def convert(data: Bytes, _: bool) -> Row:
            row = self.function(bytes(data))
            if row.keys() != names:
                raise Unusable(f"your function gave {sorted(row)}, but for other samples {sorted(names)}.")
            return tuple(_encoded(column, row[column.name]) for column in self.declared)

        return convert


def _column(name: str, value: object) -> AnyField:
    if name == KEY.name:
        raise Unusable("your function can't give a value named key: that column holds the sample's path.")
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


def _encoded(column: AnyField, value: Any) -> Encoded:
    own = _column(column.name, value)
    if own != column and not (own.encoding == column.encoding == "number" and column.dtype == "float64"):
        kinds = (f"{c.dtype} with {len(c.shape)} axes" if c.shape else c.dtype or c.encoding for c in (own, column))
        raise Unusable("your function's {} is {}, but for the first samples {}. Cast it.".format(column.name, *kinds))
    if column.encoding == "array":
        return column.encode(value)
    if column.dtype == "int64" and int(value) >= 2**63:
        raise Unusable(f"your function's {column.name} is {value}, too large for int64. Give it as a string.")
    return np.asarray(value, column.dtype).item() if column.encoding == "number" else value
