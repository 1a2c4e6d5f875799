"""Running tasks in this process. Decoding, resizing and encoding release the interpreter lock, so threads do."""

import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed, wait
from itertools import groupby

from prep.build.context import Context
from prep.build.task import Fetched, Task, build_shard, check_worker, fetch_shards
from prep.format.shard import Receipt
from prep.machine import usable_cpus

MOST_THREADS = 4
"""Each holds a shard in memory, and the lock is held for about a tenth of a small image's time."""
_ALL_PYTHON_SECONDS = 30e-6
"""A sample as quick as an MNIST digit never lets go of the lock for long, and two threads take a third longer."""
_SWEEP_BYTES = 256 << 20
"""Below this, mixing cuts the input into runs so short that requests cost more than decoding."""


def threads(contexts: Sequence[Context]) -> int:
    gains = all(c.kernel.threaded and c.kernel.seconds(c.sample_bytes) > _ALL_PYTHON_SECONDS for c in contexts)
    return min(MOST_THREADS, usable_cpus()) if gains else 1


def sweeps(context: Context) -> bool:
    """Whether the input is small, packed and on S3, and so is read front to back in a few large requests."""
    return context.input.remote and context.in_runs and context.samples * context.sample_bytes <= _SWEEP_BYTES


def run_here(contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt], None, None]:
    """Each shard's context and receipt, as it is finished. Closing the generator stops the work."""
    for number in {task.context for task in tasks}:
        check_worker(contexts[number], "This machine")
    stopping, count = threading.Event(), threads(contexts)

    def starting(key: str) -> None:
        if stopping.is_set():
            raise CancelledError

    def build_next(reader: _Reader) -> list[tuple[int, Receipt]]:
        number, shard = reader.task.context, reader.next_shard()
        return [(number, build_shard(contexts[number], shard, starting))] if shard else []

    readers = [_Reader(contexts[task.context], task) for task in _swept(contexts, tasks)]
    turns = sorted((i // count, turn, i) for i, reader in enumerate(readers) for turn in range(len(reader.task.shards)))
    pool = ThreadPoolExecutor(count)
    futures = [pool.submit(build_next, readers[i]) for _, _, i in turns]
    try:
        for future in as_completed(futures):
            yield from future.result()
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if future.running()], timeout=5)  # One may be sitting out an outage.


class _Reader:
    """Threads take turns to read a task's input, so that all of them can work on one gzip stream."""

    def __init__(self, context: Context, task: Task) -> None:
        self.task, self._left = task, len(task.shards)
        self._shards, self._lock = fetch_shards(context, task.shards), threading.Lock()

    def next_shard(self) -> Fetched | None:
        """None after another thread has met an error."""
        with self._lock:
            shard = next(self._shards, None)
            self._left -= 1
            if not self._left:
                self._shards.close()  # Lets go of its file and buffers.
            return shard


def _swept(contexts: Sequence[Context], tasks: Sequence[Task]) -> Iterator[Task]:
    for number, own in groupby(tasks, lambda task: task.context):
        if sweeps(contexts[number]):
            yield Task(number, [shard for task in own for shard in task.shards])
        else:
            yield from own
