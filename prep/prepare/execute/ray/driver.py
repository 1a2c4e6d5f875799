"""Handing tasks to Ray Data. Its rows are task descriptors, so samples never cross the object store."""

import logging
import pickle
import threading
import time
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

import ray
import ray.data

from prep.errors import PrepError
from prep.prepare.execute.ray.worker import Builder, build, check_node
from prep.prepare.execute.schedule import useful_cpus
from prep.prepare.execute.task import Needs, Phase
from prep.prepare.progress import say
from prep.serialise import serialise
from prep.storage.clouds import cloud_of


def run_on_cluster(phase: Phase) -> Generator[Any]:
    """An autoscaler buys a CPU for each task that queues, so no more are in flight than are useful or already fit."""
    cpus = useful_cpus(phase.tasks, cloud_of(*(at.uri for own in phase.needs for at in (own.input, own.work) if at)))
    if phase.gpus > max(node["Resources"].get("GPU", 0) * node["Alive"] for node in ray.nodes()):
        raise PrepError(
            f"gpus is {phase.gpus:g}, but no node of the cluster has that. Give it a type of worker with GPUs and a "
            "min_workers of 1 or more, wait until one is up, and run the job again."
        )
    with _telling_of_no_workers(cpus):
        _wait_for_workers(cpus)
        _check_nodes(phase.needs)
        yield from run_tasks(phase, max(cpus, _cluster_cpus()))


def run_tasks(phase: Phase, in_flight: int) -> Generator[Any]:
    """Each task's results, as it ends. Closing the generator stops the work."""
    with _own_settings(in_flight):
        rows = [{"task": pickle.dumps(task)} for task in phase.tasks]
        most, arguments = min(in_flight, len(rows)), (serialise((phase.shared, phase.needs)), uuid.uuid4().hex)
        workers: dict[str, Any] = {"fn": build, "batch_size": None, "compute": ray.data.TaskPoolStrategy(size=most)}
        if phase.gpus:  # An actor keeps its GPU, and so the model in it, from task to task.
            pool = ray.data.ActorPoolStrategy(
                min_size=1, max_size=most, initial_size=_gpu_workers(phase.gpus, most), max_tasks_in_flight_per_actor=2
            )
            workers = {"fn": Builder, "compute": pool, "num_gpus": phase.gpus, "batch_size": 1}
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            fn_args=arguments, batch_format="pyarrow", num_cpus=1, **workers
        )
        batches: Any = iter(results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        with closing(batches):
            for outcome in (outcome for batch in batches for outcome in batch["outcome"].to_pylist()):
                if isinstance(done := pickle.loads(outcome), PrepError):
                    raise done
                yield from done


def _gpu_workers(gpus: float, most: int) -> int:
    """How many the cluster has room for now."""
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return max(1, min(most, sum(int(min(own.get("GPU", 0) / gpus, own.get("CPU", 0))) for own in nodes)))


def _cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _wait_for_workers(cpus: int) -> None:
    """Queue an empty task for each CPU, until the first workers are there. From then on the real tasks are the demand.

    Ray's autoscaler meets as much of a queue as it may, but ignores a `request_resources` that it can't meet in full.
    """
    if _cluster_cpus():
        return
    empty = ray.remote(num_cpus=1, max_retries=0)(lambda: None)
    queued = [empty.remote() for _ in range(cpus)]
    try:
        while not _cluster_cpus():
            time.sleep(1)
    finally:
        for task in queued:
            ray.cancel(task)


@contextmanager
def _telling_of_no_workers(cpus: int) -> Iterator[None]:
    done = threading.Event()

    def tell() -> None:
        waited = 0
        while not done.wait(1):
            if (waited := 0 if _cluster_cpus() else waited + 1) % 60 == 1:
                say(f"Waiting for workers: asked for {cpus} CPUs, and the cluster has none. `ray status` shows why.")

    (thread := threading.Thread(target=copy_context().run, args=(tell,), daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _check_nodes(needs: Sequence[Needs]) -> None:
    """Ask every node that could take a task, before any does. Those that join later are asked by their tasks."""
    probe = partial(ray.remote(check_node).options, num_cpus=0, max_retries=0)
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    replies = [probe(scheduling_strategy=here(node, soft=False)).remote(needs) for node in nodes]
    for reply in replies:
        try:
            finding = ray.get(reply)
        except ray.exceptions.RayTaskError as error:
            raise PrepError(
                f"A worker can't load this job ({error.cause!r}). Install the same prep on every node."
            ) from None
        except ray.exceptions.RayError:  # The node went away, as spot nodes do.
            continue
        if finding:
            raise PrepError(finding)


@contextmanager
def _own_settings(in_flight: int) -> Iterator[None]:
    settings = ray.data.DataContext.get_current().copy()
    settings.enable_progress_bars = settings.print_on_execution_start = False
    settings.execution_no_progress_timeout_s = -1  # A spot shortage may last any time.
    settings.max_errored_blocks = 0
    # Ray Data would otherwise ask for more nodes as long as the present ones look busy, as those that wait for S3 do.
    settings.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(cpu=in_flight)
    # Tasks then wait in Ray's own queue, and start the moment a CPU is free. Otherwise each idles 0.1 s or more.
    settings.op_resource_reservation_enabled = False
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with ray.data.DataContext.current(settings):
            yield
    finally:
        logger.setLevel(level)
