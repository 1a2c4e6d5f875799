"""The kernel that is a function or a class of the user's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from prep.errors import PrepError
from prep.fields import AnyField
from prep.kernels import Recipe
from prep.kernels.user.calls import Calls, Named
from prep.kernels.user.code import UserCode, check_callable
from prep.kernels.user.resolved import Probes, UserKernel
from prep.records import Accepts, Content, Roles
from prep.settings import check_settings


@dataclass(frozen=True)
class Custom:
    """Make each sample's row with `function`, which gives a dict of arrays, numbers and strings, or yields any number.

    Its first parameter gets the sample's main value, and further ones get the key, the label or a column by name. A
    class is opened once in each worker, and its instance is called. Every row must have the same names and types. An
    array's sides may vary, but not their number. Raise `prep.Reject` to skip a sample.
    """

    kind: ClassVar[str] = "custom"

    function: Callable[..., Any]
    suffixes: tuple[str, ...] | str = ()
    """Take only the files, in folders or archives, whose names end so, in any letter case. By default all."""
    version: str = ""
    """Change it when something changes that your source does not show, such as a model's weights or a library."""
    column: str | None = None
    """The column of a table or a prepared data set whose values the function gets. Each row is then a sample."""
    batch_size: int | None = None
    """Call it with up to so many samples at once, stacked or as lists. Its values then have a leading batch axis."""
    gpus: float = 0
    """How many GPUs each worker asks Ray for. With 0.25, four workers share one."""
    deterministic: bool = True
    """Whether the function repeats its results to the bit. If not, the first attempt at each sample stands."""

    def __post_init__(self) -> None:
        check_settings(self, "function", batch_size=(1, 1 << 16), gpus=(0, 64))
        check_callable(self.function)
        if self.gpus > 1 and self.gpus % 1:
            raise PrepError(f"gpus is {self.gpus}, but Ray gives whole GPUs, or a share of one.")
        if self.column and self.suffixes:
            raise PrepError("suffixes chooses among files, and column among a table's columns. Leave one out.")

    @cached_property
    def calls(self) -> Calls:
        return Calls(UserCode.of(self.function), self.batch_size, self.gpus, self.deterministic)

    @property
    def accepts(self) -> Accepts:
        suffixes = (self.suffixes,) if isinstance(self.suffixes, str) else self.suffixes
        return Accepts(Content.FILE, suffixes, self.column or "", self.calls.fields)

    def recipe(self) -> Recipe:
        own = {"suffixes": self.accepts.suffixes, "version": self.version, "column": self.column}
        return self.calls.recipe("function") | own

    def warm_up(self) -> None:
        self.calls.warm_up()

    def probe(self, first: Iterator[Named], saved: Sequence[AnyField], roles: Roles) -> UserKernel:
        probes = Probes.of(self.calls, first, lambda sample: sample, needed=not saved)
        columns = UserKernel.columns_of([result for _, result in probes.rows], saved)
        return UserKernel(self.calls, *columns).measured(probes)
