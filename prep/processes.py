"""What the worker processes of jobs and loaders have in common."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker

import loky
from loky.backend import resource_tracker as loky_tracker

from prep.errors import PrepError
from prep.serialise import deserialise


def child_environment() -> dict[str, str]:
    """Variables to add. Libraries would otherwise start a thread for every CPU, in each of the processes."""
    threads = {name: os.environ.get(name, "1") for name in ("OMP_NUM_THREADS", "TOKIO_WORKER_THREADS")}
    growth = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loky would restart a worker for the memory that torch takes.
    return threads | growth | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


@contextmanager
def without_ctrl_c() -> Iterator[None]:
    """Processes that are started within never get Ctrl+C, which is for their parent. It stops them itself."""
    for tracker in (resource_tracker, loky_tracker):  # Starting one, as the first process would, unblocks the signal.
        tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_pool(count: int, initializer: Callable[[bytes], None], serialised: bytes) -> loky.ProcessPoolExecutor:
    """A loky pool, whose workers start now, call `initializer(serialised)`, and end with this process.

    They are neither forked nor import the user's script, so that needs no `__main__` guard. Raises `OSError` where
    no pool can be started.
    """
    if multiprocessing.current_process().daemon:
        raise OSError("this process is a daemon, which may have no children")
    settings = {"initargs": (os.getpid(), initializer, serialised), "env": child_environment()}
    pool = loky.ProcessPoolExecutor(count, initializer=_start_worker, **settings)
    with without_ctrl_c():
        pool.submit(int)  # The first call starts all the workers.
    return pool


def _start_worker(parent: int, initializer: Callable[[bytes], None], serialised: bytes) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    initializer(serialised)


def warm_up(kernel: bytes) -> None:
    """Do a worker's imports, given the serialised kernel, while the job is still listing its input."""
    gc.disable()
    with suppress(PrepError):  # The first task will tell the job.
        deserialise(kernel).warm_up()
    gc.freeze()  # Or every full collection would walk all those modules again.
    gc.enable()
