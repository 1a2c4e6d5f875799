"""One file for each kind of data: its declared columns, and sample to row. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

from prep.fields import AnyField
from prep.fields.field import Encoded
from prep.ops.statistics import Statistics
from prep.records import Accepts, Roles

if TYPE_CHECKING:
    from prep.kernels.user.calls import Calls, Named
    from prep.kernels.user.resolved import UserKernel

MAX_ROW_BYTES = 256 << 20
"""Writing a shard takes about five times the memory of its rows, and a worker has about 2 GB."""

LARGE_ROW_BYTES = 64 << 20
"""Rows above this are made by one thread, because each thread holds a shard."""


Recipe = dict[str, Any]
"""Every setting that changes the output, as JSON values."""

Row = tuple[Encoded, ...]
"""A value for each column, as its field's `encode` gives it."""

type Convert[R] = Callable[[R, bool], Row]
"""A record to its row, or `Reject`. The bool is true for the few records on which to measure slow report figures."""


class Resolved[R](Protocol):
    """A kernel with nothing left open. This is what workers get."""

    @property
    def threaded(self) -> bool:
        """Whether several threads may convert at once, and gain by it. A user's function is never assumed to."""

    def columns(self) -> tuple[AnyField, ...]:
        """The fields of its rows. The label, other passthrough columns and the key are added to those."""

    def row_bytes(self, sample_bytes: float) -> float:
        """A generous guess at a row's size. It sets how many go into a shard, so it depends on the data alone."""

    def seconds(self, sample_bytes: float) -> float:
        """A rough guess at the CPU time of a row. It chooses the engine and the number of CPUs."""

    def converter(self, figures: Counter[str]) -> Convert[R]:
        """The function that makes rows, adding what it counts to `figures`. One thread uses it."""

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        """Of one shard, from its stored values by column."""


@runtime_checkable
class PerSplit(Protocol):
    """A resolved kernel whose columns may differ from split to split."""

    def for_split(self, roles: Roles | None, planned: Sequence[AnyField], final: bool) -> Self:
        """For records with these roles. What was left open is as in the columns that are `planned` already, if any.

        If they are `final`, a sample that does not fit them stops the job. Otherwise it raises `DoesNotFit`.
        """

    def widened(self) -> Self:
        """The one to begin again with after `DoesNotFit`."""


class Kernel(Protocol):
    """Frozen settings, checked when built. Importing and building one must stay quick: `--help` does both.

    It is also `Resolves`, or if it has code of the user's to run, `RunsCode`.
    """

    kind: ClassVar[str]
    """Its name in the recipe and in messages, such as "images"."""

    @property
    def accepts(self) -> Accepts:
        """The records that it can use. Any source that holds those can feed it."""

    def recipe(self) -> Recipe:
        """Its settings. A job resumes only if they are those that it began with."""

    def warm_up(self) -> None:
        """Import and compile what converting will need."""


class Resolves[R](Protocol):
    def resolve(self, first: Iterator[R], saved: Sequence[AnyField] = ()) -> Resolved[R]:
        """Fill in whatever was left open, from as few of the first records as it takes.

        In an update, `saved` are the columns that it made before, and must make again.
        """


class RunsCode(Protocol):
    @property
    def calls(self) -> Calls: ...

    def probe(self, first: Iterator[Named], saved: Sequence[AnyField], roles: Roles) -> UserKernel:
        """As `resolve`, from samples with their fields. It may run on a worker."""


def calls_of(kernel: object) -> Calls | None:
    """Of a kernel or a resolved one, if it runs code of the user's."""
    return getattr(kernel, "calls", None)


def gpus_of(kernel: object) -> float:
    """That each of its workers needs."""
    return calls.gpus if (calls := calls_of(kernel)) else 0
