"""What this process may use of its machine."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cpus, *(max(1, quota // period) for quota, period in quotas if quota > 0)])


def usable_memory() -> int:
    """Bytes that could still be taken."""
    import psutil

    limits, used = (
        [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")],
        psutil.Process().memory_info(),
    )
    return max(0, min([int(psutil.virtual_memory().available), *(limit - used.rss for (limit,) in limits)]))


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it. Version 2 has the controller "".

    A container sees its own cgroup as the root, and a Slurm job or a service sees it at its path.
    """
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in OWN_CGROUPS.read_text().splitlines()):
            if controller in controllers.split(","):
                for group in (own := Path(path.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # Without a limit, version 2 says "max".
                        texts = [(CGROUPS / controller / group / file).read_text() for file in files]
                        yield list(map(int, " ".join(texts).split()))


def local_ranks() -> int:
    """Training processes that share the machine, as torchrun and Ray Train tell it."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def gpu_count() -> int:
    """The NVIDIA GPUs that this process may use, without starting CUDA in it."""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:
        return 0
    count, visible = (
        sum(line.startswith("GPU ") for line in listed.splitlines()),
        os.environ.get("CUDA_VISIBLE_DEVICES"),
    )
    return count if visible is None else min(count, sum(own not in ("", "-1") for own in visible.split(",")))
