"""A request to the autoscaler for CPUs, which lapses if its driver is killed, so that no machines are left running.

This file holds the project's only call to a private part of Ray. The public `request_resources` never lapses, and
Ray Data's coordinator overwrites it, so it serves only on a Ray that lacks that coordinator.
"""

from collections.abc import Callable

import ray
from ray.autoscaler.sdk import request_resources

LAPSE_SECONDS = 60


def cpu_requester(job: str) -> Callable[[int], None]:
    """A function that asks for so many CPUs, in place of its last request. Call it again before the request lapses."""

    def lapsing(cpus: int) -> None:
        from ray.data._internal.cluster_autoscaler import get_or_create_autoscaling_coordinator

        request = get_or_create_autoscaling_coordinator().request_resources
        ray.get(request.remote(job, [{"CPU": 1}] * cpus, expire_after_s=LAPSE_SECONDS), timeout=30)

    try:
        lapsing(0)
    except ImportError, AttributeError, TypeError:
        return lambda cpus: request_resources(num_cpus=cpus)
    return lapsing
