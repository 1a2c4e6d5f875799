"""A Ray cluster on this machine: a head without CPUs, and one-CPU nodes that can vanish as spot instances do."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from inspect import signature
from unittest import mock

import psutil

_QUICK = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "worker_niceness": 0,  # At the usual 15, workers all but stop while anything else keeps the machine busy.
    # Ray's defaults take 15 s or more to declare a node dead.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 4,
}


class LocalCluster(ExitStack):
    """While it is entered, the processes that this one starts attach to it. It kills only what it started."""

    def __enter__(self):
        # Ray's socket paths must be short, and a head asks which cloud it is on unless it finds the launcher's file.
        home = tempfile.mkdtemp(prefix="ray", dir="/tmp")
        self.callback(shutil.rmtree, home, ignore_errors=True)
        with open(f"{home}/ray_bootstrap_config.yaml", "w") as file:
            file.write("{}")
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "disabled",
        }
        self.enter_context(mock.patch.dict(os.environ, settings, HOME=home, RAY_TMPDIR=home))
        # Ray numbers the files of a machine's nodes up to this, which is 20 in Python 3.14.
        self.enter_context(mock.patch.object(tempfile, "TMP_MAX", 10_000))
        self.nodes = []
        self.start_head()
        self.callback(self.kill_head)
        return self

    def start_head(self):
        from ray.cluster_utils import Cluster

        asks_for_tokens = {"enable_token_auth"} & signature(Cluster).parameters.keys()  # Newer releases do.
        self._cluster = Cluster(shutdown_at_exit=False, **dict.fromkeys(asks_for_tokens, False))
        self._add(num_cpus=0, include_dashboard=False, _system_config=_QUICK)
        self.address = os.environ["RAY_ADDRESS"] = self._cluster.address

    def _add(self, **options):
        return self._cluster.add_node(object_store_memory=100 << 20, node_ip_address="127.0.0.1", **options)

    def grow_to(self, count, **resources):
        while len(self.nodes) < count:
            self.nodes.append(self._add(num_cpus=1, **resources))

    def kill(self, *nodes):
        """Each node's processes all at once, with no goodbye."""
        _kill_processes(nodes)
        for node in nodes:
            self.nodes.remove(node)
            self._cluster.remove_node(node, allow_graceful=False)

    def kill_head(self):
        """That ends the cluster."""
        _kill_processes([self._cluster.head_node, *self.nodes])
        self.nodes = []
        self._cluster.shutdown()

    def requested_cpus(self):
        """The CPUs of the tasks that wait, as the autoscaler would read them."""
        from ray._raylet import GcsClient
        from ray.autoscaler.v2.sdk import get_cluster_resource_state

        waiting = get_cluster_resource_state(GcsClient(self.address)).pending_resource_requests
        return sum(own.count * own.request.resources_bundle.get("CPU", 0) for own in waiting)


def _kill_processes(nodes):
    doomed = []
    for node in nodes:
        for _, process in node.live_processes():
            with suppress(psutil.Error):
                doomed += [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
