"""What the processes that a job starts on its own machine have in common."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker

from loky.backend import resource_tracker as loky_tracker

from prep.build.serialise import deserialise
from prep.errors import PrepError


def child_environment() -> dict[str, str]:
    """Variables to add. Libraries would otherwise start a thread for every CPU, in each of the processes."""
    threads = {name: os.environ.get(name, "1") for name in ("OMP_NUM_THREADS", "TOKIO_WORKER_THREADS")}
    return threads | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


@contextmanager
def without_ctrl_c() -> Iterator[None]:
    """Processes that are started within never get Ctrl+C, which is for the job. It stops them itself."""
    for tracker in (resource_tracker, loky_tracker):  # Starting one, as the first process would, unblocks the signal.
        tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def warm_up(kernel: bytes) -> None:
    """Do a worker's imports, given the serialised kernel, while the job is still listing its input."""
    gc.disable()
    with suppress(PrepError):  # The first task will tell the job.
        deserialise(kernel).warm_up()
    gc.freeze()  # Or every full collection would walk all those modules again.
    gc.enable()
