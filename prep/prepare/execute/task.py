"""What every engine runs: phases of tasks. A task may run twice, so whatever it writes is put all or nothing."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

from prep.errors import PrepError
from prep.prepare.context import Context
from prep.prepare.plan.plan import versions
from prep.prepare.work import CLAIM
from prep.storage.folder import Folder

Starting = Callable[[str], None]
"""Hears each sample's key just before the kernel sees it."""


@runtime_checkable
class Step(Protocol):
    """The converting of samples that a task has read. Another thread or process can take it over."""

    @property
    def name(self) -> str: ...

    def run(self, shared: Any, starting: Starting) -> object: ...

    def fetched(self) -> Self:
        """With its samples in memory, so that it can be pickled."""


class Task(Protocol):
    """A small descriptor. Samples and rows never travel with it."""

    @property
    def name(self) -> str:
        """What it builds, for messages."""

    @property
    def seconds(self) -> float:
        """A rough guess at its CPU time."""

    @property
    def requests(self) -> int:
        """About how many it makes to an object store."""

    @property
    def divisible(self) -> bool:
        """Whether it has several steps, which are worth handing to other processes."""

    def steps(self, shared: Any, retried: bool) -> Iterator[object]:
        """Yields results, or a `Step` in place of one. If it may have been `retried`, it looks for its receipts."""


@dataclass(frozen=True)
class Needs:
    """What a worker must have in common with the driver."""

    input: Folder | None
    work: Folder
    versions: dict[str, str]

    @classmethod
    def of(cls, context: Context) -> Needs:
        return cls(context.input, context.work, context.versions)


@dataclass(frozen=True)
class Phase:
    """Tasks that may run in any order."""

    shared: Any
    """What each of them is given."""
    tasks: Sequence[Task]
    needs: Sequence[Needs]
    threaded: bool = True
    """Whether several threads may work on it at once, and gain by that."""
    gpus: float = 0
    """That each worker needs."""


RunPhase = Callable[[Phase], Generator[Any]]
"""Gives each result as it comes. Closing the generator stops the work."""

StartEngine = Callable[[], tuple[RunPhase, str]]
"""Gives the job's engine, and where that runs, in words. The first call starts it."""


def results_of(task: Task, shared: Any, starting: Starting, retried: bool) -> list[object]:
    return [step.run(shared, starting) if isinstance(step, Step) else step for step in task.steps(shared, retried)]


def check_versions(planned: dict[str, str], where: str) -> None:
    own = versions()
    if differing := [name for name in own if own[name] != planned.get(name)]:
        has, wanted = (", ".join(f"{name} {side.get(name)}" for name in differing) for side in (own, planned))
        raise PrepError(
            f"{where} has {has}, but this job was planned with {wanted}, which may give other bytes. "
            "Install the planned versions there, or the same ones everywhere and pass --update or --overwrite."
        )


def check_worker(needs: Needs, where: str) -> None:
    """Raise unless this process would write the planned bytes, to the place where the driver looks for them."""
    check_versions(needs.versions, where)
    unshared = needs.input if needs.input and not needs.input.remote and not needs.input.peek() else None
    if unshared := unshared or (needs.work if not needs.work.remote and not needs.work.stat(CLAIM) else None):
        place = unshared.uri.partition("/_prep/")[0]
        raise PrepError(f"{where} does not share {place} with the driver. Use a bucket or a shared file system.")
