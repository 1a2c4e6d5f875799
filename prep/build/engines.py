"""Choosing where tasks run."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from prep.build import local_engine
from prep.build.context import Context
from prep.build.schedule import total_seconds
from prep.build.signals import ctrl_c_held
from prep.build.task import Task
from prep.format.shard import Receipt
from prep.kernels import Kernel
from prep.machine import usable_cpus
from prep.words import counted

RAY_START_SECONDS = 6

_MANY_FILES = {"ray": 10_000, "auto": 130_000}
"""So many are worth Ray, even if they are as small as faces."""


class Engine(ExitStack):
    """Whatever it starts, it stops on exit."""

    def __init__(self, choice: str, kernel: Kernel, say: Callable[[str], None]) -> None:
        super().__init__()
        self._choice, self._kernel, self._say = choice, kernel, say
        self._attached = choice != "local" and cluster_attached()
        self._connected, self._files = False, 0

    def expect(self, files: int) -> None:
        """Hear of more input files. Once they are many, Ray starts, so that its workers warm up during the listing.

        Ray's processes die with the thread that starts them, so call this from the job's own.
        """
        self._files += files
        if self._choice != "local" and not self._attached and self._files >= _MANY_FILES[self._choice]:
            self._connect()

    def run(self, contexts: Sequence[Context], tasks: Sequence[Task]) -> Generator[tuple[int, Receipt], None, None]:
        """Each shard's context and receipt, as it is finished. Closing the generator stops the work."""
        shards = sum(len(task.shards) for task in tasks)
        building = f"Building {counted(shards, 'shard')}"
        seconds = total_seconds(contexts, tasks) / local_engine.threads(contexts)
        if not uses_ray(self._choice, self._attached, seconds, len(tasks)):
            self.close()
            self._say(f"{building} in this process.")
            return local_engine.run_here(contexts, tasks)
        self._say(
            f"{building} on " + ("the Ray cluster." if self._attached else f"embedded Ray, with {usable_cpus()} CPUs.")
        )
        self._connect()
        from prep.build.ray_engine.driver import run_on_ray

        return run_on_ray(contexts, tasks, self._attached, self._say)

    def _connect(self) -> None:
        if not self._connected:
            with ctrl_c_held():  # Half imported or half started, Ray would fail every later job of this process.
                from prep.build.ray_engine.connection import connected

                self.enter_context(connected(self._attached, self._kernel))
                import_module("prep.build.ray_engine.driver")  # And Ray Data, while the workers start.
            self._connected = True


def uses_ray(choice: str, attached: bool, seconds_here: float, tasks: int) -> bool:
    if choice != "auto":
        return choice == "ray"
    return attached or (seconds_here >= RAY_START_SECONDS and tasks > 1)


def cluster_attached() -> bool:
    """Whether `ray.init()` would join a cluster. Importing Ray to ask would take a third of a small job's time."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    if address := os.environ.get("RAY_ADDRESS"):
        return address != "local"
    note = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray", "ray_current_cluster")
    try:  # `ray start` leaves this note, and only `ray stop` removes it.
        host, _, port = note.read_text().strip().rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
    except (OSError, ValueError):
        return False
    return True
