"""Joining a cluster, or starting a Ray of the job's own."""

import ctypes
import logging
import os
import secrets
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray

from prep.build.ray_engine.worker import warm_up
from prep.build.signals import ctrl_c_held, handler_kept
from prep.errors import PrepError
from prep.kernels import Kernel
from prep.machine import usable_cpus


@contextmanager
def connected(attached: bool, kernel: Kernel) -> Iterator[None]:
    """Leaves Ray as it was found: a connection that the caller made stays open."""
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as stack:
        stack.enter_context(handler_kept(signal.SIGTERM))
        if attached:
            stack.callback(disconnect)
            try:
                ray.init(address=os.environ.get("RAY_ADDRESS") or "auto", **quiet)
            except (ConnectionError, ValueError) as error:
                raise PrepError(f"Can't join the Ray cluster: {error} Or pass --engine local.") from None
        else:
            stack.enter_context(_own_environment())
            stack.callback(disconnect)
            nobody = stack.enter_context(socket.socket())
            nobody.bind(("127.0.0.1", 0))
            _start_embedded(quiet, nobody.getsockname()[1])
            for _ in range(usable_cpus()):
                ray.remote(warm_up).remote(kernel)
            # Its only readers are the dashboard and the metrics, and it costs a second to start.
            stack.enter_context(mock.patch("ray.data._internal.stats.get_or_create_stats_actor", _Unheard))
        yield


@ctrl_c_held()
def disconnect() -> None:
    """`ray.shutdown`, without its rare crash on a busy machine.

    As the driver is torn down, it queues last replies for a pool of threads, which then use the memory that it has
    freed. So that pool is stopped first, and replaced afterwards, by two C++ functions that Python has no names for.
    """
    core = ctypes.CDLL(ray._raylet.__file__)
    core._ZN3ray3rpc23DrainServerCallExecutorEv()
    try:
        ray.shutdown()
    finally:
        core._ZN3ray3rpc23ResetServerCallExecutorEv()


class _Unheard:
    """Takes any call to any method, as an actor would, and does nothing."""

    def __getattr__(self, name: str) -> "_Unheard":
        return self

    def remote(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def _own_environment() -> Iterator[None]:
    """Variables for as long as embedded Ray runs. Restoring them sooner would race with its threads."""
    saved = (
        os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} or Path("~/.ray/auth_token").expanduser().exists()
    )
    # Ray would write a token into the user's home, and say so.
    with mock.patch.dict(os.environ, {} if saved else {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        # No runtime environment, such as `ray job submit` would ask for: the workers share ours.
        for name in ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK"):
            os.environ.pop(name, None)
        try:
            yield
        finally:  # Or this process would offer that token to every later Ray.
            ray._raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


def _start_embedded(options: dict[str, Any], dead_port: int) -> None:
    """Ray for this job alone needs no autoscaler, log relay, dashboard, metrics or agents: most of its start-up.

    `ray.init` has no switch for them. The raylet insists on two agents that live as long as it does, which `cat`
    does, and it waits for them unless it is told their ports.
    """
    ports = ("metrics-agent-port", "metrics_export_port", "runtime_env_agent_port", "dashboard_agent_listen_port")
    flags = [f'--{agent}_agent_command=sh -c "exec cat"' for agent in ("dashboard", "runtime_env")]
    flags += [f"--{port}={dead_port}" for port in ports]
    usual: Any = ray._private.services.start_ray_process

    def start(command: list[str], kind: str, **settings: Any) -> Any:
        return usual(command + flags if kind == "raylet" else command, kind, **settings)

    unused: Any = dict.fromkeys(("start_monitor", "start_log_monitor", "start_api_server"), lambda *_, **__: None)
    with (
        mock.patch.multiple("ray._private.node.Node", **unused),
        mock.patch("ray._private.services.start_ray_process", start),
        mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
        # Under `uv run` too, the workers share our environment.
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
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
