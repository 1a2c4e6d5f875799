"""What this process may use of its machine."""

import os
from contextlib import suppress
from pathlib import Path


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # A container's quota. Without one, the file says "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, max(1, quota // period))
    return cpus


def usable_memory() -> int:
    """Bytes that could still be taken."""
    import psutil

    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def local_ranks() -> int:
    """Training processes that share the machine, as torchrun and Ray Train tell it."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
