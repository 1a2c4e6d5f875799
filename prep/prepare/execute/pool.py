"""Running tasks in a pool of processes, one for each of this machine's CPUs."""

import logging
import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any, Self

from prep.errors import PrepError
from prep.machine import usable_cpus, usable_memory
from prep.prepare.execute.crashes import keys_in_hand, watched
from prep.prepare.execute.task import Phase, Step, Task, results_of
from prep.prepare.execute.threads import run_steps
from prep.prepare.progress import is_quiet
from prep.processes import start_pool, warm_up
from prep.serialise import deserialise, serialise

_WORKER_BYTES = 400 << 20
"""About what a worker holds while it builds a full shard."""


def pool_size() -> int:
    """One process for each CPU, unless memory is too short for so many."""
    return max(1, min(usable_cpus(), usable_memory() // _WORKER_BYTES))


class Pool(ExitStack):
    """Its workers start when it is entered, and are killed when it is left."""

    def __init__(self, kernel: bytes) -> None:
        super().__init__()
        self.size, self._kernel, self._phases = pool_size(), kernel, count()

    def __enter__(self) -> Self:
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="prep-pool-")))
        try:
            self._executor = start_pool(self.size, partial(_start, is_quiet()), self._kernel)
        except OSError as error:
            raise PrepError(f"Can't start a pool of workers: {error}. Pass --engine local.") from None
        self.callback(self._executor.shutdown, kill_workers=True)
        return self

    def run(self, phase: Phase) -> Generator[Any]:
        """A worker does a whole task. One that would leave the others idle is read here, and its steps are shared."""
        (shared := self._folder / f"phase-{next(self._phases)}").write_bytes(serialise(phase.shared))
        most = sum(task.seconds for task in phase.tasks) * max(0.2, 1.2 / self.size)

        def steps(task: Task) -> Iterator[object]:
            if task.divisible and task.seconds > most:
                yield from task.steps(phase.shared, False)
            else:
                yield from self._call(_do_task, shared, task)

        try:
            yield from run_steps(phase, steps, lambda step: self._call(_do_step, shared, step.fetched()), self.size + 1)
        except BrokenProcessPool:
            self._executor.shutdown(kill_workers=True)
            keys = ", ".join(sorted(filter(None, keys_in_hand(self._folder / "keys")))) or "no sample"
            raise PrepError(
                f"A worker process died while the pool was working on {keys}. "
                "If one sample is named each time, it crashes the decoder: remove it and pass --update. "
                "Otherwise this machine may be short of memory, and the same command resumes."
            ) from None

    def _call[T](self, function: Callable[..., T], *arguments: object) -> T:
        try:
            result: T = self._executor.submit(function, *arguments).result()
            return result
        except PrepError as error:
            raise error from None  # Without the worker's traceback.


def _start(quiet: bool, kernel: bytes) -> None:
    if quiet:
        logging.getLogger("prep").addHandler(logging.NullHandler())
    warm_up(kernel)


@lru_cache(maxsize=1)
def _loaded(shared: Path) -> Any:
    return deserialise(shared.read_bytes())


def _do_task(shared: Path, task: Task) -> list[object]:
    with watched(shared.with_name("keys"), task.name) as starting:
        return results_of(task, _loaded(shared), starting, retried=False)


def _do_step(shared: Path, step: Step) -> object:
    with watched(shared.with_name("keys"), step.name) as starting:
        return step.run(_loaded(shared), starting)
