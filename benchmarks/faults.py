"""Every fault, against MinIO and a local cluster of a head and two nodes: python -m benchmarks.faults"""

import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import tyro

from benchmarks.harness import Unavailable, minio
from tests.fault_drill import PHASES, Drill
from tests.flaky_proxy import FlakyProxy
from tests.local_cluster import LocalCluster


def on_a_small_disk(drill: Drill) -> str:
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True).returncode:
            raise Unavailable("mounting a small file system needs root")
        try:
            return str(drill.disk_fills(Path(folder)))
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


FAULTS: dict[str, Callable[[Drill], str]] = {
    "no workers at first": Drill.no_workers_at_first,
    "driver killed while waiting": Drill.killed_while_waiting,
    "nodes killed": partial(Drill.nodes_killed, times=20),
    "nodes killed in both passes": Drill.nodes_killed_in_both_passes,
    "twin jobs": Drill.twins,
    "bad weather on S3": partial(Drill.bad_weather, outage=60),
    "throttling": partial(Drill.throttled, rate=20),
    "expired credentials": Drill.credentials_expire,
    "full disk": on_a_small_disk,
    "source replaced": Drill.source_replaced,
    "crashing sample": Drill.sample_crashes,
} | {
    f"{victim} killed while {phase}": partial(
        Drill.killed, victim=victim, phase=phase, read=(victim, phase) == ("driver", "building")
    )
    for victim in ("driver", "head")
    for phase in PHASES
}


def main(seed: int = 0, only: tuple[str, ...] = ("",)) -> None:
    """After each fault, the output must have the bytes of an undisturbed run.

    Args:
        seed: Chooses the nodes that die and the requests that fail.
        only: Run only the faults whose names contain one of these.
    """
    failed = False
    with (
        tempfile.TemporaryDirectory() as folder,
        minio(Path(folder)) as client,
        FlakyProxy(urlsplit(client.meta.endpoint_url).port) as proxy,
    ):
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        with LocalCluster() as cluster:
            drill = Drill(cluster, proxy, client, "bench", shards=48, seed=seed)
            print("| Fault | Result | Seconds |\n|---|---|---|")
            for name in [name for name in FAULTS if any(part in name for part in only)]:
                start = time.monotonic()
                try:
                    result = FAULTS[name](drill)
                except Unavailable as reason:
                    result = f"not run: {reason}"
                except AssertionError, subprocess.TimeoutExpired:
                    traceback.print_exc()
                    result, failed = "**failed**", True
                print(f"| {name} | {result} | {time.monotonic() - start:.0f} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    tyro.cli(main)
