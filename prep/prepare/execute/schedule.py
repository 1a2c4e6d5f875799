"""How much work there is, and how to hand it out. None of this changes the stored bytes."""

import math
from collections.abc import Sequence

from prep.prepare.context import Context
from prep.prepare.execute.task import Task
from prep.prepare.plan.plan import Planned

S3_REQUESTS_PER_SECOND = 5500
"""What S3 serves under one prefix, until it splits that prefix."""

_REQUEST_SECONDS = 150e-6
_WAITING_SECONDS = 1e-3
"""A worker's 32 connections, at S3's usual 30 ms, finish a request this often."""

_VCPUS_PER_CORE = 2
"""Kernels estimate their time on a whole core, and what a cloud calls a CPU is usually one of its threads."""

MOST_CPUS = 1024
"""Ray Data polls every task in flight, so a driver can't feed many more."""

_SHARD_SECONDS = 0.005
_LEAST_TASK_SECONDS = 0.1
"""Ray Data spends about 10 ms of the driver's time on a task, so tiny shards share one."""


def cpu_seconds(context: Context, shard: Planned) -> float:
    fetching = shard.requests * _REQUEST_SECONDS if context.input.remote else 0
    return _SHARD_SECONDS + fetching + shard.samples * context.kernel.seconds(shard.input_bytes / shard.samples)


def make_tasks(number: int, context: Context, shards: Sequence[Planned]) -> list[Task]:
    """Shards of one block share a task, and so do tiny ones where there are many."""
    tasks: list[Task] = []
    seconds = 0.0
    for shard in shards:
        last = tasks[-1].shards if tasks else []
        small = seconds < _LEAST_TASK_SECONDS and len(last) < len(shards) // 64
        if not last or last[-1].block != shard.block or not (shard.block or small):
            tasks.append(Task(number, []))
            seconds = 0.0
        tasks[-1].shards.append(shard)
        seconds += cpu_seconds(context, shard)
    return tasks


def total_seconds(contexts: Sequence[Context], tasks: Sequence[Task]) -> float:
    return sum(cpu_seconds(contexts[task.context], shard) for task in tasks for shard in task.shards)


def useful_cpus(contexts: Sequence[Context], tasks: Sequence[Task]) -> int:
    """One for each task, but no more than twice what S3's request rate can feed."""
    requests = sum(shard.requests for task in tasks if contexts[task.context].input.remote for shard in task.shards)
    if not requests:
        return min(len(tasks), MOST_CPUS)
    busy = max(_VCPUS_PER_CORE * total_seconds(contexts, tasks), requests * _WAITING_SECONDS)
    return min(len(tasks), MOST_CPUS, math.ceil(2 * busy * S3_REQUESTS_PER_SECOND / requests))
