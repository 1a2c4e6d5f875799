"""Scaling, the driver's pace, and the cost of a lost node, on a local cluster of one-CPU nodes.

Times are those of the receipts' files, so starting processes and planning are left out.
"""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import GLINT, PYTHON, Bench, Row, run
from benchmarks.inputs import face_folders, face_records
from tests.local_cluster import LocalCluster

_IMAGES, _SHARDS = 264_000, 16
"""Shards as large as Glint360K's."""

_TASKS = 1500
_SLOW_FUNCTION = """
import os, sys, time, prep

def row(data, driver=os.getpid()):
    time.sleep(0.2 * (os.getpid() == driver))  # The job takes it for slow, and so makes each shard a task.
    return {"size": len(data)}

prep.run(prep.Job(input=sys.argv[1], output=sys.argv[2], kernel=prep.Custom(row), shard_rows=1))
"""


def _job(bench: Bench) -> list[str]:
    count = bench.count(_IMAGES)
    flags = ["--input", face_records(bench, count), "--output", bench.fresh(), "--shard-rows", -(-count // _SHARDS)]
    return list(map(str, [*GLINT, *flags]))


def _finish_times(bench: Bench) -> list[float]:
    return sorted(path.stat().st_mtime for path in Path(bench.data, "out/_prep/receipts").glob("*.json"))


def two_nodes(bench: Bench) -> Iterator[Row]:
    with LocalCluster() as cluster:

        def images_a_second(nodes: int) -> float:
            cluster.kill(*cluster.nodes[nodes:])
            cluster.grow_to(nodes)
            run(*_job(bench))
            times = _finish_times(bench)
            steady = times[5:]  # By then both workers have done their imports.
            return bench.count(_IMAGES) / len(times) * (len(steady) - 1) / (steady[-1] - steady[0])

        rates = bench.race({"one": lambda: images_a_second(1), "two": lambda: images_a_second(2)})
    detail = f"{rates['two']:,.0f} against {rates['one']:,.0f} images/s"
    yield Row("Two one-CPU nodes against one", rates["two"] / rates["one"], "x", detail, at_least=1.8)


def tiny_shards(bench: Bench) -> Iterator[Row]:
    """By the clock, with the workers on the same cores as the driver."""

    def a_second(*command: object) -> float:
        run(*command)
        times = _finish_times(bench)
        return (len(steady := times[len(times) // 10 :]) - 1) / (steady[-1] - steady[0])

    shards, tasks = bench.count(5000), bench.count(_TASKS)
    with LocalCluster() as cluster:
        cluster.grow_to(2)
        rate = a_second(*GLINT, "--input", face_records(bench, shards), "--output", bench.fresh(), "--shard-rows", 1)
        yield Row(f"{shards:,} shards of one row, which share tasks", rate, " shards/s", at_least=100)
        rate = a_second(PYTHON, "-c", _SLOW_FUNCTION, face_folders(bench, tasks), bench.fresh())
        yield Row(f"{tasks:,} such shards, each a Ray task", rate, " tasks/s", at_least=100)


def lost_node(bench: Bench) -> Iterator[Row]:
    """How much later the job ends than if the other node had taken over the work just where it stood."""
    with LocalCluster() as cluster:

        def shards_lost() -> float:
            cluster.grow_to(2)
            with subprocess.Popen(_job(bench), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
                while len(_finish_times(bench)) < _SHARDS // 2 and job.poll() is None:
                    time.sleep(0.05)
                killed = time.time()
                cluster.kill(cluster.nodes[0])
            assert job.returncode == 0
            after = [when for when in _finish_times(bench) if when > killed]
            shard_seconds = float(np.median(np.diff(after)))
            # The two shards in flight were, on average, half built.
            return (after[-1] - killed) / shard_seconds - len(after) + 1

        lost = bench.race({"lost": shards_lost})["lost"]
    yield Row("Losing one of two one-CPU nodes", lost, " shards' time", "death is noticed in about 2 s", at_most=1)


MEASUREMENTS = [two_nodes, tiny_shards, lost_node]
