"""A stock Ray for one job alone, on loopback.

Its driver is a child process. Ray decides which address to listen on when it is imported, and keeps its token and
signal handlers for good, and the job's own process may have its own uses for Ray.
"""

import logging
import os
import secrets
import threading
import traceback
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from loky.backend import get_context

from prep.errors import PrepError
from prep.machine import usable_cpus
from prep.prepare.execute.task import Phase, RunPhase
from prep.prepare.progress import is_quiet
from prep.processes import child_environment, warm_up, without_ctrl_c
from prep.serialise import deserialise, serialise


@contextmanager
def embedded_ray(kernel: bytes, gpus: int) -> Iterator[RunPhase]:
    """Starts Ray in the background, and yields the function that runs a phase on it."""
    processes = get_context("loky")
    ours, theirs = processes.Pipe()
    environment = child_environment() | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps every port on 127.0.0.1.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_AUTO_CONNECT": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # The workers share our environment, under `uv run` too.
    }
    driver = processes.Process(target=_drive, args=(theirs, kernel, gpus, is_quiet()), env=environment)

    def run(phase: Phase) -> Generator[Any]:
        try:
            ours.send(serialise(phase))
            while (message := ours.recv()) is not None:
                if isinstance(message, Exception):
                    raise message
                yield message
        except EOFError, ConnectionError:
            raise PrepError(
                "Embedded Ray stopped unexpectedly. The same command resumes, with or without --engine ray."
            ) from None

    with ExitStack() as stack:
        with without_ctrl_c(), closing(theirs):
            driver.start()
            stack.callback(driver.join)
            stack.callback(ours.close)
        yield run


def _drive(job: Connection, kernel: bytes, gpus: int, quiet: bool) -> None:
    """Keep Ray running until the job's end of the pipe closes, as it also does when the job is killed."""
    if quiet:
        _silence()
    import ray

    ray.init(
        "local",
        num_cpus=usable_cpus(),
        num_gpus=gpus,
        object_store_memory=256 << 20,
        include_dashboard=False,
        logging_level=logging.ERROR,
        log_to_driver=False,
    )
    try:
        for _ in range(0 if gpus else usable_cpus()):
            ray.remote(_warm_up).remote(kernel)
        import_module("prep.prepare.execute.ray.driver")
        while True:
            threading.Thread(target=_build, args=(job, job.recv()), daemon=True).start()
    except EOFError, ConnectionError:
        pass
    _silence()  # Tasks that are still running would complain.
    ray.shutdown()
    os._exit(0)


def _silence() -> None:
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _build(job: Connection, phase: bytes) -> None:
    """Send the job each result and then None, or else an error."""
    from prep.prepare.execute.ray.driver import run_tasks

    with suppress(ConnectionError):
        try:
            for result in run_tasks(deserialise(phase), in_flight=2 * usable_cpus()):
                job.send(result)
            job.send(None)
        except Exception as error:
            job.send(error if isinstance(error, PrepError) else RuntimeError(traceback.format_exc()))


def _warm_up(kernel: bytes) -> None:
    import_module("ray.data")
    warm_up(kernel)
