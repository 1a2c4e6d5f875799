"""Running tasks in this process. Decoding, resizing and encoding release the interpreter lock, so threads do."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed, wait
from functools import partial
from itertools import groupby, zip_longest

from prep.format.shard import Receipt
from prep.machine import usable_cpus
from prep.prepare.context import Context
from prep.prepare.execute.task import Fetched, Task, build_shard, check_worker, fetch_shards

Step = tuple[int, Callable[[], list[Receipt]]]
"""The number of a context, and a call that builds some of its shards."""

_MOST_THREADS = 4
"""Each holds a shard in memory, and the lock is held for about a tenth of a small image's time."""
_ALL_PYTHON_SECONDS = 30e-6
"""A sample as quick as an MNIST digit takes longer to hand to another thread or process than to convert."""
_SWEEP_BYTES = 256 << 20
"""Below this, mixing cuts the input into runs so short that requests cost more than decoding."""


def worth_sharing(context: Context) -> bool:
    return context.kernel.seconds(context.sample_bytes) > _ALL_PYTHON_SECONDS


def threads(contexts: Sequence[Context]) -> int:
    gains = all(context.kernel.threaded and worth_sharing(context) for context in contexts)
    return min(_MOST_THREADS, usable_cpus()) if gains else 1


def sweeps(context: Context) -> bool:
    """Whether the input is small, packed and on S3, and so is read front to back in a few large requests."""
    return context.input.remote and context.in_runs and context.samples * context.sample_bytes <= _SWEEP_BYTES


def swept(contexts: Sequence[Context], tasks: Sequence[Task]) -> Iterator[Task]:
    """The tasks, with those of each input that `sweeps` joined into one."""
    for number, own in groupby(tasks, lambda task: task.context):
        if sweeps(contexts[number]):
            yield Task(number, [shard for task in own for shard in task.shards])
        else:
            yield from own


def run_in_threads(contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt]]:
    stopping, count = threading.Event(), threads(contexts)

    def starting(key: str) -> None:
        if stopping.is_set():
            raise CancelledError

    def build(context: Context, shard: Fetched) -> list[Receipt]:
        return [build_shard(context, shard, starting)]

    each = [shard_steps(c := contexts[task.context], task, partial(build, c)) for task in swept(contexts, tasks)]
    # As many tasks as there are threads take turns, so that no thread waits for another's stream.
    turns = (turn for i in range(0, len(each), count) for turn in zip_longest(*each[i : i + count]))
    return run_steps(contexts, [step for turn in turns for step in turn if step], count, stopping.set, linger=5)


def shard_steps(context: Context, task: Task, build: Callable[[Fetched], list[Receipt]]) -> list[Step]:
    """A step for each shard. They take turns to read the task's input, so that all can work on one gzip stream."""
    shards, lock, left = fetch_shards(context, task.shards), threading.Lock(), len(task.shards)

    def step() -> list[Receipt]:
        nonlocal left
        with lock:
            shard = next(shards, None)  # There is none after another thread has met an error.
            if not (left := left - 1):
                shards.close()  # Lets go of its file and buffers.
        return build(shard) if shard else []

    return [(task.context, step)] * len(task.shards)


def run_steps(
    contexts: Sequence[Context], steps: Sequence[Step], count: int, stop: Callable[[], object] = int, linger: float = 0
) -> Generator[tuple[int, Receipt]]:
    """Take the steps in `count` threads. At the end, call `stop`, and wait up to `linger` seconds for any under way."""
    for number in {number for number, _ in steps}:
        check_worker(contexts[number], "This machine")
    pool = ThreadPoolExecutor(count)
    futures = {pool.submit(step): number for number, step in steps}
    try:
        for future in as_completed(futures):
            yield from ((futures[future], receipt) for receipt in future.result())
    finally:
        stop()
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if future.running()], linger)  # One may be sitting out an outage.
