"""Running tasks in this process. Decoding, resizing and encoding release the interpreter lock, so threads do."""

import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed, wait

from prep.build.rows import Context
from prep.build.task import Fetched, Task, build_shard, check_worker, fetch_shards
from prep.format.shard import Receipt
from prep.machine import usable_cpus

MOST_THREADS = 4
"""Each holds a shard in memory, and the lock is held for about a tenth of a small image's time."""
_ALL_PYTHON_SECONDS = 30e-6
"""A sample as quick as an MNIST digit never lets go of the lock for long, and two threads take a third longer."""


def threads(contexts: Sequence[Context]) -> int:
    gains = all(c.kernel.threaded and c.kernel.seconds(c.sample_bytes) > _ALL_PYTHON_SECONDS for c in contexts)
    return min(MOST_THREADS, usable_cpus()) if gains else 1


def run_here(contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt], None, None]:
    """Each shard's context and receipt, as it is finished. Closing the generator stops the work."""
    for number in {task.context for task in tasks}:
        check_worker(contexts[number], "This machine")
    stopping, count = threading.Event(), threads(contexts)

    def starting(key: str) -> None:
        if stopping.is_set():
            raise CancelledError

    def build_next(number: int, shards: Iterator[Fetched], reading: threading.Lock) -> list[tuple[int, Receipt]]:
        """Threads take turns to read a task's input, so that all of them can work on one gzip stream."""
        with reading:
            shard = next(shards, None)  # None after another thread has met the error.
        return [(number, build_shard(contexts[number], shard, starting))] if shard else []

    readers = [(task.context, fetch_shards(contexts[task.context], task.shards), threading.Lock()) for task in tasks]
    turns = sorted((i // count, turn, i) for i, task in enumerate(tasks) for turn in range(len(task.shards)))
    pool = ThreadPoolExecutor(count)
    futures = [pool.submit(build_next, *readers[i]) for _, _, i in turns]
    try:
        for future in as_completed(futures):
            yield from future.result()
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if future.running()], timeout=5)  # One may be sitting out an outage.
