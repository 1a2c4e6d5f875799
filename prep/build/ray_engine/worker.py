"""What runs in Ray's worker processes."""

import gc
import os
import socket
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import ray

from prep.build.context import Context
from prep.build.crashes import finished_before, watched
from prep.build.task import Task, build_shard, check_worker, fetch_shards
from prep.errors import PrepError
from prep.kernels import Kernel

_checked: set[tuple[str, int]] = set()
"""The jobs and contexts that this worker process has been found fit for."""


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
                    receipts |= {s.name: build_shard(context, s, starting) for s in fetch_shards(context, left)}
            outcome: object = [(task.context, receipt) for receipt in receipts.values()]
        except PrepError as error:
            outcome = str(error)
        outcomes.append(msgspec.json.encode(outcome))
    return pa.table({"outcome": outcomes})


def warm_up(kernel: Kernel) -> None:
    """Do a worker's imports while the driver is still busy with its own."""
    gc.disable()
    import_module("ray.data")
    kernel.warm_up()
    gc.freeze()  # Or every full collection would walk all those modules again.
    gc.enable()


def _this_node() -> str:
    return f"The worker on {socket.gethostname()}"


def objection(contexts: Sequence[Context]) -> str:
    try:
        for context in contexts:
            check_worker(context, _this_node())
    except PrepError as error:
        return str(error)
    return ""
