"""One file for each kind of data: its declared columns, and sample to row. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from prep.format.columns import Column
from prep.format.statistics import Statistics

MAX_ROW_BYTES = 256 << 20
"""Writing a shard takes about five times the memory of its rows, and a worker has about 2 GB."""

LARGE_ROW_BYTES = 64 << 20
"""Rows above this are made by one thread, because each thread holds a shard."""

Convert = Callable[[Any, bool], tuple[Any, ...]]
"""A sample's data to a value for each column, or `Reject`. The flag picks the few samples worth costly figures."""


class Settled(Protocol):
    """A kernel with nothing left open. This is what workers get."""

    kind: ClassVar[str]

    @property
    def threaded(self) -> bool:
        """Whether several threads may convert at once, and gain by it. A user's function is never assumed to."""

    def columns(self) -> tuple[Column, ...]: ...

    def row_bytes(self, sample_bytes: float) -> float:
        """A generous guess at a row's size. It sets how many go into a shard, so it depends on the data alone."""

    def seconds(self, sample_bytes: float) -> float:
        """A rough guess at the CPU time of a row. It chooses the engine and the number of CPUs."""

    def converter(self, figures: Counter[str]) -> Convert:
        """The function that makes rows, adding what it counts to `figures`. One thread uses it."""

    def statistics(self, values: Mapping[str, Sequence[Any]]) -> dict[str, Statistics]:
        """Of one shard, from its stored values by column."""


class Kernel(Protocol):
    """Frozen settings, checked when built. Importing and building one must stay quick: `--help` does both."""

    kind: ClassVar[str]

    def recipe(self) -> dict[str, Any]:
        """Every setting that changes the output, as JSON values."""

    def settle(self, first: Iterator[Any]) -> Settled:
        """Fill in whatever was left open, from as few of the first samples' data as it takes."""

    def warm_up(self) -> None:
        """Import and compile what converting will need."""
