"""Running tasks with Ray Data. The only module that imports Ray.

The rows that Ray Data sees are task descriptors. Samples never cross the object store.
"""

import gc
import logging
import os
import socket
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec
import ray

from prep.build.crashes import watched
from prep.build.schedule import useful_cpus
from prep.build.task import Context, Task, build_shards, check_worker
from prep.errors import PrepError
from prep.format.shard import Receipt
from prep.kernels import Kernel
from prep.machine import usable_cpus


def run_on_ray(
    contexts: Sequence[Context], tasks: Sequence[Task], attached: bool, say: Callable[[str], None]
) -> Generator[tuple[int, Receipt], None, None]:
    """Each shard's context and receipt, as its task ends. Closing the generator stops the work."""
    with ExitStack() as stack:
        cpus = useful_cpus(contexts, tasks)
        if attached:
            _check_nodes([contexts[number] for number in {task.context for task in tasks}])
            stack.enter_context(_asking_for(cpus, say))
        stack.enter_context(_own_settings())
        rows = [{"task": msgspec.json.encode(task)} for task in tasks]
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            build,
            fn_args=(contexts, uuid.uuid4().hex),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=1,
            compute=ray.data.TaskPoolStrategy(size=max(cpus, _cpus()) if attached else 2 * usable_cpus()),
        )
        batches = iter(results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        stack.callback(batches.close)  # type: ignore[attr-defined]
        for batch in batches:
            for outcome in batch["outcome"].to_pylist():
                receipts = msgspec.json.decode(outcome, type=list[tuple[int, Receipt]] | str)
                if isinstance(receipts, str):
                    raise PrepError(receipts)
                yield from receipts


def build(batch: Any, contexts: Sequence[Context], job: str) -> Any:
    """One row out for each row in, however often it runs: receipts, or the message of a `PrepError`."""
    import pyarrow as pa

    os.environ.setdefault("TOKIO_WORKER_THREADS", "1")  # obstore would start a thread for every CPU of the node.
    node = Path(ray._private.worker.global_worker.node.get_session_dir_path(), "prep", job)
    node /= ray.get_runtime_context().get_node_id()
    outcomes = []
    for row in batch["task"].to_pylist():
        task = msgspec.json.decode(row, type=Task)
        context = contexts[task.context]
        try:
            check_worker(context, _this_node())
            with watched(node, task.shards[0].name, context.input.uri) as starting:
                outcome: object = [(task.context, receipt) for receipt in build_shards(context, task.shards, starting)]
        except PrepError as error:
            outcome = str(error)
        outcomes.append(msgspec.json.encode(outcome))
    return pa.table({"outcome": outcomes})


def _warm_up(kernel: Kernel) -> None:
    """Do a worker's imports while the driver is still busy with its own."""
    gc.disable()
    import_module("ray.data")
    kernel.warm_up()
    gc.freeze()  # Or every full collection would walk all those modules again.
    gc.enable()


def _this_node() -> str:
    return f"The worker on {socket.gethostname()}"


def _objection(contexts: Sequence[Context]) -> str:
    try:
        for context in contexts:
            check_worker(context, _this_node())
    except PrepError as error:
        return str(error)
    return ""


def _check_nodes(contexts: Sequence[Context]) -> None:
    """Ask every node that could take a task, before any does. Those that join later are asked by their tasks."""
    probe = partial(ray.remote(_objection).options, num_cpus=0, max_retries=0)
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    replies = [probe(scheduling_strategy=here(node, soft=False)).remote(contexts) for node in nodes]
    for reply in replies:
        try:
            objection = ray.get(reply)
        except ray.exceptions.RayTaskError as error:
            raise PrepError(
                f"A worker can't load this job ({error.cause!r}). Install the same prep on every node."
            ) from None
        except ray.exceptions.RayError:  # The node went away, as spot nodes do.
            continue
        if objection:
            raise PrepError(objection)


def _cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


@contextmanager
def connected(attached: bool, kernel: Kernel) -> Iterator[None]:
    """Leaves Ray as it was found: a connection that the caller made stays open."""
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if attached:
            try:
                ray.init(address=os.environ.get("RAY_ADDRESS") or "auto", **quiet)
            except (ConnectionError, ValueError) as error:
                raise PrepError(f"Can't join the Ray cluster: {error} Or pass --engine local.") from None
        else:
            _start_embedded(quiet)
            for _ in range(usable_cpus()):
                ray.remote(_warm_up).remote(kernel)
            import_module("ray.data")
        yield
    finally:
        ray.shutdown()


def _start_embedded(options: dict[str, Any]) -> None:
    """Ray for this job alone needs no autoscaler, log relay, dashboard or metrics: half its start-up time.

    `ray.init` has no switch for them. Should Ray rename these methods, it just starts them again.
    """
    unused = dict.fromkeys(("start_monitor", "start_log_monitor", "start_api_server"), lambda *_, **__: None)
    with (
        mock.patch.multiple("ray._private.node.Node", create=True, **unused),
        mock.patch("ray._private.utils.get_dashboard_dependency_error", create=True, return_value=ImportError()),
    ):
        ray.init(
            address="local",
            num_cpus=usable_cpus(),
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=256 << 20,
            _system_config={"enable_metrics_collection": False, "task_events_report_interval_ms": 0},
            **options,
        )


@contextmanager
def _own_settings() -> Iterator[None]:
    import ray.data

    settings = ray.data.DataContext.get_current().copy()
    settings.enable_progress_bars = settings.print_on_execution_start = False
    settings.execution_no_progress_timeout_s = -1  # A spot shortage may last any time.
    settings.max_errored_blocks = 0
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


@contextmanager
def _asking_for(cpus: int, say: Callable[[str], None]) -> Iterator[None]:
    """Left to itself, the autoscaler grows only once output flows."""
    from ray.autoscaler.sdk import request_resources

    done = threading.Event()

    def keep_asking() -> None:
        waited = 0
        while True:
            request_resources(num_cpus=cpus)
            if _cpus():
                waited = 0
            elif (waited := waited + 1) % 60 == 1:
                say(f"Waiting for workers: asked for {cpus} CPUs, and the cluster has none. `ray status` shows why.")
            if done.wait(1):
                return

    thread = threading.Thread(target=keep_asking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        request_resources(num_cpus=0)
