"""Running tasks in a pool of processes, one for each of this machine's CPUs.

The pool is loky's, whose workers are neither forked nor import the user's script, so that needs no `__main__` guard.
"""

import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import loky

from prep.build.children import child_environment, warm_up, without_ctrl_c
from prep.build.context import Context
from prep.build.crashes import build_watched, keys_in_hand, watched
from prep.build.local_engine import Step, run_steps, shard_steps, swept, worth_sharing
from prep.build.schedule import total_seconds
from prep.build.serialise import deserialise, serialise
from prep.build.task import Fetched, Task, build_shard
from prep.errors import PrepError
from prep.format.shard import Receipt
from prep.machine import usable_cpus, usable_memory

_WORKER_BYTES = 400 << 20
"""About what a worker holds while it builds a full shard."""


def pool_size() -> int:
    """One process for each CPU, unless memory is too short for so many."""
    return max(1, min(usable_cpus(), usable_memory() // _WORKER_BYTES))


class Pool(ExitStack):
    """Its workers start when it is entered, and are killed when it is left."""

    def __init__(self, kernel: bytes) -> None:
        super().__init__()
        if multiprocessing.current_process().daemon:
            raise PrepError("This process is a daemon, which may start no workers. Pass --engine local.")
        self.size, self._kernel = pool_size(), kernel

    def __enter__(self) -> Self:
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="prep-pool-")))
        self._executor = loky.ProcessPoolExecutor(
            self.size, initializer=_start, initargs=(os.getpid(), self._kernel), env=child_environment()
        )
        self.callback(self._executor.shutdown, kill_workers=True)
        with without_ctrl_c():
            self._executor.submit(int)  # The first call starts all the workers.
        return self

    def run(self, contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt], None, None]:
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

    def _call(self, function: Callable[..., list[Receipt]], *arguments: Any) -> list[Receipt]:
        try:
            return self._executor.submit(function, self._folder, *arguments).result()
        except PrepError as error:
            raise error from None  # Without the worker's traceback.


def _start(parent: int, kernel: bytes) -> None:
    """Get ready, and end soon after the job, even if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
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
