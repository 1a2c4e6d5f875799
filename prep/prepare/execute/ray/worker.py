"""What runs in Ray's worker processes."""

import os
import pickle
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray

from prep.errors import PrepError
from prep.prepare.execute.crashes import watched
from prep.prepare.execute.task import Needs, check_worker, results_of
from prep.serialise import deserialise

_shared: dict[str, Any] = {}
"""What the tasks share, for the last phase that this worker process has been found fit for."""


def build(batch: pa.Table, serialised: bytes, phase: str) -> pa.Table:
    """One row out for each row in, however often it runs: the task's results, or a `PrepError`."""
    os.environ.setdefault("TOKIO_WORKER_THREADS", "1")  # obstore would start a thread for every CPU of the node.
    here = ray.get_runtime_context()
    keys = Path(here.get_temp_dir(), here.get_session_name(), "prep", phase, here.get_node_id())
    outcomes = []
    for task in map(pickle.loads, batch["task"].to_pylist()):
        outcome: object
        try:
            if phase not in _shared:
                shared, needs = deserialise(serialised)
                for own in needs:
                    check_worker(own, _this_node())
                _shared.clear()
                _shared[phase] = shared
            with watched(keys, task.name) as starting:  # Ray runs a task again when the node with its result is lost.
                outcome = results_of(task, _shared[phase], starting, retried=True)
        except PrepError as error:
            outcome = error
        outcomes.append(pickle.dumps(outcome))
    return pa.table({"outcome": pa.array(outcomes, pa.large_binary())})


class Builder:
    """`build`, as an actor."""

    def __call__(self, batch: pa.Table, serialised: bytes, phase: str) -> pa.Table:
        return build(batch, serialised, phase)


def _this_node() -> str:
    return f"The worker on {socket.gethostname()}"


def check_node(needs: Sequence[Needs]) -> str:
    """Why this node can't take the job's tasks, or "" if it can."""
    try:
        for own in needs:
            check_worker(own, _this_node())
    except PrepError as error:
        return str(error)
    return ""
