"""Asking a cluster for as many CPUs as a job can use, and no more."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest import mock

import ray

REQUEST_SECONDS = 60
"""A request for CPUs lapses unless it is renewed this often, so that a killed driver leaves no machines running."""


def cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


class _NoScaling:
    """Stands in for Ray Data's cluster autoscaler."""

    def try_trigger_scaling(self) -> None:
        pass

    def on_executor_shutdown(self) -> None:
        pass

    def get_total_resources(self) -> Any:
        """Generous, because the number of tasks in flight is the only limit that is wanted."""
        return ray.data.ExecutionResources(cpu=1 << 20, gpu=0, memory=1 << 50, object_store_memory=1 << 40)


@contextmanager
def without_data_autoscaler() -> Iterator[None]:
    """Ray Data asks for more CPUs as long as they look busy, as those that wait for S3 do, on top of our request.

    It has no switch for that. Data sets other than ours keep their autoscaler.
    """
    executor = import_module("ray.data._internal.execution.streaming_executor")
    usual = executor.create_cluster_autoscaler

    def create(topology: Any, resources: Any, settings: Any, **options: Any) -> Any:
        return _NoScaling() if settings.get_config("prep") else usual(topology, resources, settings, **options)

    with mock.patch.object(executor, "create_cluster_autoscaler", create):
        yield


@contextmanager
def asking_for(cpus: int, job: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold a request for CPUs, and say so while there are none.

    A cluster has one `request_resources` slot, which Ray Data's coordinator rewrites every 20 s. So the request
    goes through that coordinator, which also adds up the requests of jobs that run together.
    """
    from ray.data._internal.cluster_autoscaler import get_or_create_autoscaling_coordinator

    coordinator, done = get_or_create_autoscaling_coordinator(), threading.Event()

    def keep_asking() -> None:
        waited = 0
        while True:
            coordinator.request_resources.remote(job, [{"CPU": 1}] * cpus, expire_after_s=REQUEST_SECONDS)
            if cluster_cpus():
                waited = 0
            elif (waited := waited + 1) % 30 == 1:
                say(f"Waiting for workers: asked for {cpus} CPUs, and the cluster has none. `ray status` shows why.")
            if done.wait(2):
                return

    thread = threading.Thread(target=keep_asking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(ray.exceptions.RayError):  # Then it lapses.
            ray.get(coordinator.cancel_request.remote(job), timeout=30)
