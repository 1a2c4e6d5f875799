"""One file for each kind of data: its declared columns, and sample to row. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol, Self

from prep.format.columns import Column

Convert = Callable[[Any, bool], tuple[Any, ...]]
"""A sample's data to a value for each column, or `Reject`. The flag picks the few samples worth costly figures."""


class Kernel(Protocol):
    """Frozen settings, checked when built. Importing and building one must stay quick: `--help` does both."""

    kind: ClassVar[str]

    def recipe(self) -> dict[str, Any]:
        """Every setting that changes the output, as JSON values."""

    def settle(self, first: Iterator[Any]) -> Self:
        """This kernel with whatever was left open filled in, from as few of the first samples' data as it takes."""

    def columns(self) -> tuple[Column, ...]: ...

    def row_bytes(self, sample_bytes: float) -> float:
        """A generous guess at a row's size. It sets how many go into a shard."""

    def seconds(self, sample_bytes: float) -> float:
        """A rough guess at the CPU time of a row. It chooses the engine and the number of CPUs."""

    def warm_up(self) -> None:
        """Import and compile what converting will need."""

    def converter(self, figures: Counter[str]) -> Convert:
        """The function that makes rows, adding what it counts to `figures`. One thread uses it."""
