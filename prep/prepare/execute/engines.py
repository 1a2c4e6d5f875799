"""Choosing where tasks run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from prep.errors import PrepError
from prep.machine import gpu_count, usable_cpus
from prep.prepare.execute import threads as local_engine
from prep.prepare.execute.signals import ctrl_c_held
from prep.prepare.execute.task import RunPhase
from prep.words import counted

Engine = Literal["cluster", "embedded", "pool", "local"]


def choose_engine(flag: str, gpus: float = 0, dry_run: bool = False) -> Engine:
    """What `--engine` means in this process. The input has no say, so a small trial runs as the whole job will.

    `gpus` is what each worker needs, and only Ray hands them out. A dry run tries samples in this process.
    """
    on_cluster = flag in ("auto", "ray") and _cluster_named()
    if gpus and flag == "pool":
        raise PrepError("A pool can't share out GPUs. Leave out --engine, and the job starts a Ray of its own.")
    if gpus and (dry_run or not on_cluster) and (count := gpu_count()) < gpus:
        remedy = "Try it on a machine that has them" if dry_run else "Submit the job to a cluster that has them"
        raise PrepError(f"gpus is {gpus:g}, but this machine has {count or 'no GPU'}. {remedy}, or leave out gpus.")
    if flag == "local" or on_cluster:
        return "cluster" if on_cluster else "local"
    return "embedded" if flag == "ray" or gpus else "pool"


def _cluster_named() -> bool:
    """`ray job submit` sets RAY_ADDRESS too."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


@contextmanager
def started(engine: Engine, kernel: bytes, gpus: float = 0) -> Iterator[tuple[RunPhase, str]]:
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

        with embedded_ray(kernel, gpu_count() if gpus else 0) as run:
            yield run, f"on embedded Ray, with {counted(usable_cpus(), 'CPU')}"
    else:
        with ctrl_c_held():  # Half imported, Ray would fail every later job of this process.
            from prep.prepare.execute.ray.connection import connected
            from prep.prepare.execute.ray.driver import run_on_cluster
        with connected():
            yield run_on_cluster, "on the Ray cluster"
