"""Choosing where tasks run."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from prep.build import local_engine
from prep.build.schedule import total_seconds
from prep.build.task import Context, Task
from prep.machine import usable_cpus
from prep.format.shard import Receipt

RAY_START_SECONDS = 6


def run_tasks(
    engine: str, contexts: Sequence[Context], tasks: Sequence[Task], say: Callable[[str], None]
) -> Generator[tuple[int, Receipt], None, None]:
    attached = engine != "local" and cluster_attached()
    shards = sum(len(task.shards) for task in tasks)
    building = f"Building {shards:,} shard{'s' * (shards != 1)}"
    small = total_seconds(contexts, tasks) / local_engine.threads() < RAY_START_SECONDS or len(tasks) == 1
    if engine == "local" or (engine == "auto" and not attached and small):
        say(f"{building} in this process.")
        return local_engine.run_here(contexts, tasks)
    say(f"{building} on the Ray cluster." if attached else f"{building} on embedded Ray, with {usable_cpus()} CPUs.")
    from prep.build.ray_engine import run_on_ray

    return run_on_ray(contexts, tasks, attached, say)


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
