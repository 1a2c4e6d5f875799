"""Running tasks in this process. Decoding, resizing and encoding release the interpreter lock, so threads do."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue

from prep.build.task import Context, Task, build_shards, check_worker
from prep.format.shard import Receipt
from prep.machine import usable_cpus

MOST_THREADS = 4
"""Each holds a shard in memory, and the lock is held for about a tenth of a small image's time."""


def threads(contexts: Sequence[Context]) -> int:
    return min(MOST_THREADS, usable_cpus()) if all(context.kernel.threaded for context in contexts) else 1


def run_here(contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt], None, None]:
    """Each shard's context and receipt, as it is finished. Closing the generator stops the work."""
    for number in {task.context for task in tasks}:
        check_worker(contexts[number], "This machine")
    results: SimpleQueue[tuple[int, Receipt] | Future[None]] = SimpleQueue()
    stopping = threading.Event()

    def starting(key: str) -> None:
        if stopping.is_set():
            raise CancelledError

    def work(task: Task) -> None:
        for receipt in build_shards(contexts[task.context], task.shards, starting):
            results.put((task.context, receipt))

    pool = ThreadPoolExecutor(threads(contexts))
    futures = [pool.submit(work, task) for task in tasks]
    try:
        for future in futures:
            future.add_done_callback(results.put)
        running = len(tasks)
        while running:
            result = results.get()
            if isinstance(result, Future):
                result.result()
                running -= 1
            else:
                yield result
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if future.running()], timeout=5)  # One may be sitting out an outage.
