"""Running tasks with Ray Data. The only module that imports Ray.

The rows that Ray Data sees are task descriptors. Samples never cross the object store.
"""

import gc
import logging
import os
import secrets
import socket
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec
import ray

from prep.build.crashes import finished_before, watched
from prep.build.schedule import tasks_in_flight, useful_cpus
from prep.build.task import Context, Task, build_shards, check_worker
from prep.errors import PrepError
from prep.format.shard import Receipt
from prep.kernels import Kernel
from prep.machine import usable_cpus

REQUEST_SECONDS = 60
"""A request for CPUs lapses unless it is renewed this often, so that a killed driver leaves no machines running."""

_checked: set[tuple[str, int]] = set()
"""The jobs and contexts that this worker process has been found fit for."""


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
            stack.enter_context(_asking_for(cpus, job, say))
            in_flight = tasks_in_flight(cpus, _cpus(), is_autoscaling_enabled())
        stack.enter_context(_own_settings())
        stack.enter_context(_without_data_autoscaler())
        rows = [{"task": msgspec.json.encode(task)} for task in tasks]
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            build,  # type: ignore[arg-type]
            fn_args=(contexts, job),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=1,
            compute=ray.data.TaskPoolStrategy(size=in_flight),
        )
        batches: Any = iter(results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        stack.callback(batches.close)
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
    worker: Any = ray._private.worker.global_worker
    node = Path(worker.node.get_session_dir_path(), "prep", job, ray.get_runtime_context().get_node_id())
    repeated = worker.core_worker.get_current_task_attempt_number() > 0
    outcomes = []
    for row in batch["task"].to_pylist():
        task = msgspec.json.decode(row, type=Task)
        context = contexts[task.context]
        try:
            if (job, task.context) not in _checked:
                check_worker(context, _this_node())
                _checked.add((job, task.context))
            receipts = finished_before(context, task.shards) if repeated else {}
            if left := [shard for shard in task.shards if shard.name not in receipts]:
                with watched(node, [shard.name for shard in left], context.input.uri) as starting:
                    receipts |= {receipt.shard.name: receipt for receipt in build_shards(context, left, starting)}
            outcome: object = [(task.context, receipt) for receipt in receipts.values()]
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
    with ExitStack() as stack:
        if attached:
            stack.callback(ray.shutdown)
            try:
                ray.init(address=os.environ.get("RAY_ADDRESS") or "auto", **quiet)
            except (ConnectionError, ValueError) as error:
                raise PrepError(f"Can't join the Ray cluster: {error} Or pass --engine local.") from None
        else:
            stack.enter_context(_own_token())
            stack.callback(ray.shutdown)
            _start_embedded(quiet)
            for _ in range(usable_cpus()):
                ray.remote(_warm_up).remote(kernel)
            # Its only readers are the dashboard and the metrics, and it costs a second to start.
            stack.enter_context(mock.patch("ray.data._internal.stats.get_or_create_stats_actor", _Unheard))
        yield


class _Unheard:
    """Takes any call to any method, as an actor would, and does nothing."""

    def __getattr__(self, name: str) -> "_Unheard":
        return self

    def remote(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def _own_token() -> Iterator[None]:
    """Ray would write a token into the user's home, and say so."""
    saved = (
        os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} or Path("~/.ray/auth_token").expanduser().exists()
    )
    with mock.patch.dict(os.environ, {} if saved else {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        yield


def _start_embedded(options: dict[str, Any]) -> None:
    """Ray for this job alone needs no autoscaler, log relay, dashboard or metrics: half its start-up time.

    `ray.init` has no switch for them. Should Ray rename these methods, it just starts them again.
    """
    unused: Any = dict.fromkeys(("start_monitor", "start_log_monitor", "start_api_server"), lambda *_, **__: None)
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
    settings.set_config("prep", True)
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
def _without_data_autoscaler() -> Iterator[None]:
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
def _asking_for(cpus: int, job: str, say: Callable[[str], None]) -> Iterator[None]:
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
            if _cpus():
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
