"""What runs in Ray's worker processes."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

import msgspec
import pyarrow as pa
import ray

from prep.errors import PrepError
from prep.prepare.context import Context
from prep.prepare.execute.crashes import build_watched, finished_before
from prep.prepare.execute.task import Task, check_worker

_checked: set[tuple[str, int]] = set()
"""The jobs and contexts that this worker process has been found fit for."""


def build(batch: pa.Table, contexts: Sequence[Context], job: str) -> pa.Table:
    """One row out for each row in, however often it runs: receipts, or the message of a `PrepError`."""
    os.environ.setdefault("TOKIO_WORKER_THREADS", "1")  # obstore would start a thread for every CPU of the node.
    here = ray.get_runtime_context()
    keys = Path(here.get_temp_dir(), here.get_session_name(), "prep", job, here.get_node_id())
    outcomes = []
    for row in batch["task"].to_pylist():
        task = msgspec.json.decode(row, type=Task)
        context = contexts[task.context]
        try:
            if (job, task.context) not in _checked:
                check_worker(context, _this_node())
                _checked.add((job, task.context))
            done = finished_before(context, task.shards)  # Ray runs a task again when the node with its result is lost.
            left = [shard for shard in task.shards if shard.name not in done]
            receipts = [*done.values(), *(build_watched(context, left, keys) if left else ())]
            outcome: object = [(task.context, receipt) for receipt in receipts]
        except PrepError as error:
            outcome = str(error)
        outcomes.append(msgspec.json.encode(outcome))
    return pa.table({"outcome": outcomes})


def _this_node() -> str:
    return f"The worker on {socket.gethostname()}"


def check_node(contexts: Sequence[Context]) -> str:
    """Why this node can't take the job's tasks, or "" if it can."""
    try:
        for context in contexts:
            check_worker(context, _this_node())
    except PrepError as error:
        return str(error)
    return ""
