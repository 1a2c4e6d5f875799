"""A kernel of the user's code, once its first results have shown its columns."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, ClassVar, Self

import numpy as np

from prep.errors import PrepError, Reject, Unusable
from prep.fields import LABEL, AnyField, Text
from prep.fields.field import Encoded
from prep.kernels import Convert, Row
from prep.kernels.user.calls import Calls, Named, Result, as_numpy
from prep.kernels.user.columns import declared, encoder
from prep.ops.statistics import Statistics

MOST_SAMPLE_BYTES = 512 << 20
"""Of all the rows that one sample gives. A worker holds them, and then a file of them."""
_PROBES = 4
"""So many samples must give rows before the columns are settled."""
_ROW_OVERHEAD = 200


def value_bytes(values: Any) -> int:
    """About the memory that one row's values take."""
    sizes = (len(own) if isinstance(own, str | bytes) else getattr(own, "nbytes", 8) for own in values)
    return _ROW_OVERHEAD + sum(sizes)


class Limit:
    """Stops a sample that yields without end."""

    def __init__(self) -> None:
        self._sample: Named | None = None
        self._bytes = 0

    def add(self, sample: Named, values: Any) -> None:
        self._sample, self._bytes = sample, self._bytes * (sample is self._sample) + value_bytes(values)
        if self._bytes > MOST_SAMPLE_BYTES:
            raise Unusable(f"its rows take over {MOST_SAMPLE_BYTES >> 20} MB, which is the limit. Split the sample.")


@dataclass(frozen=True)
class Probes:
    """The rows that the first samples give."""

    rows: list[tuple[Named, Result]]
    input_bytes: int
    seconds: float
    """For each sample, in the quickest call."""

    @classmethod
    def of(cls, calls: Calls, first: Iterator[Named], prepared: Callable[[Named], Named], needed: bool) -> Probes:
        """`prepared` gives a sample as the code takes it. If rows are `needed`, it raises where there are none."""
        limit, rejects = Limit(), Counter[str]()

        def kept(sample: Named, result: Result) -> Result:
            limit.add(sample, (result := {name: as_numpy(own) for name, own in result.items()}).values())
            if calls.by_name:
                declared([result])  # It raises while the sample is known.
            return {name: own.copy() if isinstance(own, np.ndarray) else own for name, own in result.items()}

        def tried(group: Sequence[Named]) -> list[list[tuple[Named, Result]]]:
            samples = []
            for own in group:
                with suppress(Reject):  # Its value may be changed in place, and is used twice.
                    samples.append(prepared(own._replace(value=copy.deepcopy(own.value))))
            outcomes = calls.results(samples, lambda own, result: (own, kept(own, result))) if samples else []
            rejects.update(own.reason for own in outcomes if isinstance(own, Reject))
            return [own for own in outcomes if isinstance(own, list) and own]

        each: list[list[tuple[Named, Result]]] = []
        times, size = [], 0
        for group in batched(first, min(calls.batch_size or 1, _PROBES), strict=False):
            calls.code.opened()
            start, made = time.perf_counter(), tried(group)
            times.append((time.perf_counter() - start) / len(group))
            if made and not each and calls.deterministic:
                _check_same(made, tried(group))
            each, size = each + made, size + sum(own.size for own in group)
            if len(each) >= _PROBES:
                break
        if needed and not each:
            reason = f" It rejected them as {rejects.most_common(1)[0][0]}." if rejects else ""
            raise PrepError(
                f"Your function gave no row for any of the first samples, so its columns are unknown.{reason}"
            )
        return cls([row for own in each for row in own], max(1, size), min(times, default=0))


def _check_same(*runs: list[list[tuple[Named, Result]]]) -> None:
    def as_bytes(value: Any) -> object:
        with suppress(ValueError):
            if (array := np.asarray(value)).dtype != object:
                return array.tobytes()
        return None

    one, other = ([[(n, as_bytes(v)) for n, v in row.items()] for own in run for _, row in own] for run in runs)
    if one != other:
        raise PrepError(
            f"Your function gave other results when it was called again for {runs[0][0][0][0].key}. Seed it from the "
            "key, and put a model in eval mode. If results can't repeat to the bit, pass deterministic=False."
        )


@dataclass(frozen=True)
class UserKernel:
    threaded: ClassVar[bool] = False

    calls: Calls
    made: tuple[AnyField, ...]
    names_classes: bool
    """Whether its labels are text, which become classes once all are known."""
    growth: float = 0
    """The bytes of its rows for each byte of input."""
    seconds_each: float = 0

    @staticmethod
    def columns_of(results: Sequence[Result], saved: Sequence[AnyField]) -> tuple[tuple[AnyField, ...], bool]:
        """`made` and `names_classes`."""
        found = declared(results)
        if taken := {f"{own.name}_shape" for own in found if own.shape} & {own.name for own in found}:
            raise PrepError(
                f"Your function gives {min(taken)}, which loaders add for that array. Give it another name."
            )
        names = Text(LABEL.name) in found
        return tuple(saved or (LABEL if names and own.name == LABEL.name else own for own in found)), names

    def measured(self, probes: Probes) -> Self:
        convert, size = self.converter(Counter()), 0
        for sample, result in probes.rows:
            try:
                with suppress(Reject):
                    size += value_bytes(convert((sample, result), False))
            except Unusable as error:
                raise error.at(sample.key) from None
        return replace(self, growth=size / probes.input_bytes, seconds_each=probes.seconds)

    @property
    def needs_merging(self) -> bool:
        """Whether a batch's rows can't be a shard as they are."""
        return self.names_classes or self.calls.code.yields

    def prepared(self, sample: Named) -> Named:
        """The sample as the code takes it, or `Reject`."""
        return sample

    def columns(self) -> tuple[AnyField, ...]:
        return self.made

    def row_bytes(self, sample_bytes: float) -> float:
        return 16 + sample_bytes * self.growth

    def seconds(self, sample_bytes: float) -> float:
        return 3e-5 + self.seconds_each

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        return {}

    def converter(self, figures: Counter[str]) -> Convert[tuple[Named, Result]]:
        names = {column.name for column in self.made}
        encoders = [
            (own.name, encoder(Text(own.name) if self.names_classes and own == LABEL else own)) for own in self.made
        ]

        def convert(given: tuple[Named, Result], _: bool) -> Row:
            if (result := given[1]).keys() != names:
                raise Unusable(f"your function gave {sorted(result)}, but for other samples {sorted(names)}.")
            return tuple([encode(result[name]) for name, encode in encoders])

        return convert
