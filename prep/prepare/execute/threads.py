"""Running tasks in this process. Decoding, resizing and encoding release the interpreter lock, so threads do."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any

from prep.machine import usable_cpus
from prep.prepare.execute.task import Phase, Step, Task, check_worker

_MOST_THREADS = 4
"""Each holds a shard in memory, and the lock is held for about a tenth of a small image's time."""
_DONE = object()


def threads(threaded: bool) -> int:
    return min(_MOST_THREADS, usable_cpus()) if threaded else 1


def run_in_threads(phase: Phase) -> Generator[Any]:
    stopping = threading.Event()

    def starting(key: str) -> None:
        if stopping.is_set():
            raise CancelledError

    def take(step: Step) -> object:
        return step.run(phase.shared, starting)

    return run_steps(phase, lambda task: task.steps(phase.shared, False), take, threads(phase.threaded), stopping, 5)


def run_steps(
    phase: Phase,
    steps: Callable[[Task], Iterator[object]],
    take: Callable[[Step], object],
    count: int,
    stopping: threading.Event | None = None,
    linger: float = 0,
) -> Generator[Any]:
    """Each of `count` threads does whole tasks, and at last helps with those that remain, such as one gzip stream.

    At the end `stopping` is set, and any steps that are under way are given `linger` seconds.
    """
    for needs in phase.needs:
        check_worker(needs, "This machine")
    stopping = stopping or threading.Event()
    waiting, results = deque(phase.tasks), SimpleQueue[object]()
    begun: dict[Iterator[object], threading.Lock] = {}
    choosing = threading.Lock()

    def work() -> None:
        while not stopping.is_set():
            with choosing:
                if waiting:
                    begun[own := steps(waiting.popleft())] = lock = threading.Lock()
                elif begun:
                    own, lock = min(begun.items(), key=lambda item: item[1].locked())
                else:
                    return
            while not stopping.is_set():
                with lock:
                    step = next(own, _DONE)
                if step is _DONE:
                    break
                results.put(take(step) if isinstance(step, Step) else step)
            with choosing:
                begun.pop(own, None)

    pool = ThreadPoolExecutor(count)
    futures = [pool.submit(work) for _ in range(count)]
    for future in futures:
        future.add_done_callback(results.put)
    try:
        for _ in futures:
            while not isinstance(result := results.get(), Future):
                yield result
            result.result()
    finally:
        stopping.set()
        pool.shutdown(wait=False)
        wait(futures, linger)  # One may be sitting out an outage.
