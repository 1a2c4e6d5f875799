"""Handing tasks to Ray Data. Its rows are task descriptors, so samples never cross the object store."""

import logging
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import msgspec
import ray
import ray.data

from prep.build.context import Context
from prep.build.ray_engine.scaling import asking_for, cluster_cpus, without_data_autoscaler
from prep.build.ray_engine.worker import build, objection
from prep.build.schedule import tasks_in_flight, useful_cpus
from prep.build.task import Task
from prep.errors import PrepError
from prep.format.shard import Receipt
from prep.machine import usable_cpus


def run_on_ray(
    contexts: Sequence[Context], tasks: Sequence[Task], attached: bool, say: Callable[[str], None]
) -> Generator[tuple[int, Receipt], None, None]:
    """Each shard's context and receipt, as its task ends. Closing the generator stops the work."""
    with ExitStack() as stack:
        job, in_flight = uuid.uuid4().hex, 2 * usable_cpus()
        if attached:
            from ray.data._internal.cluster_autoscaler.util import is_autoscaling_enabled

            cpus = useful_cpus(contexts, tasks)
            _check_nodes([contexts[number] for number in {task.context for task in tasks}])
            stack.enter_context(asking_for(cpus, job, say))
            in_flight = tasks_in_flight(cpus, cluster_cpus(), is_autoscaling_enabled())
        stack.enter_context(_own_settings())
        stack.enter_context(without_data_autoscaler())
        rows = [{"task": msgspec.json.encode(task)} for task in tasks]
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            build,  # type: ignore[arg-type]
            fn_args=(contexts, job),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=1,
            compute=ray.data.TaskPoolStrategy(size=min(in_flight, len(rows))),
        )
        batches: Any = iter(results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        stack.callback(batches.close)
        for batch in batches:
            for outcome in batch["outcome"].to_pylist():
                receipts = msgspec.json.decode(outcome, type=list[tuple[int, Receipt]] | str)
                if isinstance(receipts, str):
                    raise PrepError(receipts)
                yield from receipts


def _check_nodes(contexts: Sequence[Context]) -> None:
    """Ask every node that could take a task, before any does. Those that join later are asked by their tasks."""
    probe = partial(ray.remote(objection).options, num_cpus=0, max_retries=0)
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    replies = [probe(scheduling_strategy=here(node, soft=False)).remote(contexts) for node in nodes]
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
def _own_settings() -> Iterator[None]:
    settings = ray.data.DataContext.get_current().copy()
    settings.enable_progress_bars = settings.print_on_execution_start = False
    settings.execution_no_progress_timeout_s = -1  # A spot shortage may last any time.
    settings.max_errored_blocks = 0
    settings.set_config("prep", True)
    # Tasks then wait in Ray's own queue, and start the moment a CPU is free. Otherwise each idles 0.1 s or more.
    settings.op_resource_reservation_enabled = False
    # Spreading leases a worker anew for each task, and leaves CPUs idle. Ray deprecates every way to turn it off.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        settings.scheduling_strategy = "DEFAULT"
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with ray.data.DataContext.current(settings):
            yield
    finally:
        logger.setLevel(level)
