"""How much work there is, and how to hand it out. None of this changes the stored bytes."""

import math
from collections.abc import Sequence

from prep.prepare.context import Context
from prep.prepare.execute.build import Batch, BuildBatches
from prep.prepare.execute.task import Task
from prep.storage.clouds import Cloud

_REQUEST_SECONDS = 150e-6
_WAITING_SECONDS = 1e-3
"""A worker's 32 connections, at S3's usual 30 ms, finish a request this often."""

_VCPUS_PER_CORE = 2
"""Kernels estimate their time on a whole core, and what a cloud calls a CPU is usually one of its threads."""

MOST_CPUS = 1024
"""Ray Data polls every task in flight, so a driver can't feed many more."""

_COPY_SECONDS_PER_BYTE = 3e-9
_SHARD_SECONDS = 0.005
_LEAST_TASK_SECONDS = 0.1
"""Ray Data spends about 10 ms of the driver's time on a task, so tiny shards share one."""


def converting_seconds(context: Context, samples: float, input_bytes: int, requests: int) -> float:
    fetching = requests * _REQUEST_SECONDS if context.input.remote else 0
    return _SHARD_SECONDS + fetching + samples * context.kernel.seconds(input_bytes / max(1, samples))


def copying_seconds(size: int) -> float:
    return _SHARD_SECONDS + size * _COPY_SECONDS_PER_BYTE


def batch_tasks(number: int, context: Context, batches: Sequence[Batch]) -> list[BuildBatches]:
    """Batches of one block share a task, and so do tiny ones where there are many."""
    groups: list[list[Batch]] = []
    seconds: list[float] = []
    for batch in batches:
        small = bool(groups) and seconds[-1] < _LEAST_TASK_SECONDS and len(groups[-1]) < len(batches) // 64
        if not groups or groups[-1][-1].block != batch.block or not (batch.block or small):
            groups.append([])
            seconds.append(0)
        groups[-1].append(batch)
        seconds[-1] += converting_seconds(context, batch.samples, batch.input_bytes, batch.requests)
    return [
        BuildBatches(
            number,
            group,
            own,
            context.input.remote * sum(batch.requests for batch in group),
            len(group) > 1 and context.worth_sharing,
        )
        for group, own in zip(groups, seconds, strict=True)
    ]


def useful_cpus(tasks: Sequence[Task], cloud: Cloud) -> int:
    """One for each task, but no more than twice what the store's request rate can feed."""
    if not (requests := sum(task.requests for task in tasks)):
        return min(len(tasks), MOST_CPUS)
    busy = max(_VCPUS_PER_CORE * sum(task.seconds for task in tasks), requests * _WAITING_SECONDS)
    return min(len(tasks), MOST_CPUS, math.ceil(2 * busy * cloud.requests_per_second / requests))
