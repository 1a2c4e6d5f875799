"""Running tasks in a pool of processes, one for each of this machine's CPUs."""

import logging
import tempfile
from collections.abc import Callable, Generator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Self

from prep.errors import PrepError
from prep.format.shard import Receipt
from prep.machine import usable_cpus, usable_memory
from prep.prepare.context import Context
from prep.prepare.execute.crashes import build_watched, keys_in_hand, watched
from prep.prepare.execute.schedule import total_seconds
from prep.prepare.execute.task import Fetched, Task, build_shard
from prep.prepare.execute.threads import Step, run_steps, shard_steps, swept, worth_sharing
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
        self.size, self._kernel = pool_size(), kernel

    def __enter__(self) -> Self:
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="prep-pool-")))
        try:
            self._executor = start_pool(self.size, partial(_start, is_quiet()), self._kernel)
        except OSError as error:
            raise PrepError(f"Can't start a pool of workers: {error}. Pass --engine local.") from None
        self.callback(self._executor.shutdown, kill_workers=True)
        return self

    def run(self, contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt]]:
        """A worker reads and builds a whole task. One that would leave the others idle is read here, and shared."""
        (self._folder / "contexts").write_bytes(serialise(contexts))
        most = total_seconds(contexts, tasks) * max(0.2, 1.2 / self.size)
        steps: list[Step] = []
        for task in swept(contexts, tasks):
            context = contexts[task.context]
            if len(task.shards) > 1 and total_seconds(contexts, [task]) > most and worth_sharing(context):
                steps += shard_steps(context, task, partial(self._call, _build_fetched, task.context))
            else:
                steps.append((task.context, partial(self._call, _build_task, task)))
        try:
            yield from run_steps(contexts, steps, self.size + 1)
        except BrokenProcessPool:
            self._executor.shutdown(kill_workers=True)
            keys = ", ".join(sorted(filter(None, keys_in_hand(self._folder / "keys")))) or "no sample"
            raise PrepError(
                f"A worker process died while the pool was working on {keys}. "
                "If one sample is named each time, it crashes the decoder: remove it and pass --overwrite. "
                "Otherwise this machine may be short of memory, and the same command resumes."
            ) from None

    def _call(self, function: Callable[..., list[Receipt]], *arguments: object) -> list[Receipt]:
        try:
            return self._executor.submit(function, self._folder, *arguments).result()
        except PrepError as error:
            raise error from None  # Without the worker's traceback.


def _start(quiet: bool, kernel: bytes) -> None:
    if quiet:
        logging.getLogger("prep").addHandler(logging.NullHandler())
    warm_up(kernel)


@cache
def _contexts(folder: Path) -> list[Context]:
    return deserialise((folder / "contexts").read_bytes())


def _build_task(folder: Path, task: Task) -> list[Receipt]:
    return build_watched(_contexts(folder)[task.context], task.shards, folder / "keys")


def _build_fetched(folder: Path, number: int, shard: Fetched) -> list[Receipt]:
    context = _contexts(folder)[number]
    with watched(folder / "keys", [shard.name], context.input.uri) as starting:
        return [build_shard(context, shard, starting)]
