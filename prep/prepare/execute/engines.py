"""Choosing where tasks run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from prep.machine import usable_cpus
from prep.prepare.execute import threads as local_engine
from prep.prepare.execute.signals import ctrl_c_held
from prep.prepare.execute.task import RunPhase
from prep.words import counted

Engine = Literal["cluster", "embedded", "pool", "local"]


def choose_engine(flag: str) -> Engine:
    """What `--engine` means in this process. The input has no say, so a small trial runs as the whole job will."""
    if flag == "local":
        return "local"
    if flag != "pool" and _cluster_named():
        return "cluster"
    return "embedded" if flag == "ray" else "pool"


def _cluster_named() -> bool:
    """`ray job submit` sets RAY_ADDRESS too."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


@contextmanager
def started(engine: Engine, kernel: bytes) -> Iterator[tuple[RunPhase, str]]:
    """Yields the engine's way to run tasks, and where that is, in words. Whatever it starts, it stops on exit.

    Workers on this machine get ready for the serialised `kernel` in the background.
    """
    if engine == "local":
        yield local_engine.run_in_threads, "in this process"
    elif engine == "pool":
        from prep.prepare.execute.pool import Pool

        with Pool(kernel) as pool:
            yield pool.run, f"in a pool of {counted(pool.size, 'process')}"
    elif engine == "embedded":
        from prep.prepare.execute.ray.embedded import embedded_ray

        with embedded_ray(kernel) as run:
            yield run, f"on embedded Ray, with {counted(usable_cpus(), 'CPU')}"
    else:
        with ctrl_c_held():  # Half imported, Ray would fail every later job of this process.
            from prep.prepare.execute.ray.connection import connected
            from prep.prepare.execute.ray.driver import run_on_cluster
        with connected():
            yield run_on_cluster, "on the Ray cluster"
