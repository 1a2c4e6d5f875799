"""A class of the user's on Ray. The GPUs are only numbers that Ray hands out, so no real one is needed."""

import os
from collections import Counter

import pytest
from layouts import json_lines
from local_cluster import LocalCluster
from support import finish, python, rows, start, stored, wait_until, write

pytestmark = pytest.mark.slow

JOB = """
import os, threading, time, prep
from prep import cli

class Model:
    def __init__(self):
        self.lock = threading.Lock()
        with open(os.environ["LOG"], "a") as log:
            print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES") or "none", file=log)

    def __call__(self, texts, key):
        time.sleep(0.1)
        for text, own in zip(texts, key):
            for word in text.split():
                yield {"key": own, "word": word, "label": word[-1]}

with cli.plain_errors():
    prep.run(cli.parse(prep.Job(kernel=prep.Custom(Model, column="text", batch_size=8), shard_rows=100)))
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    write(tmp_path, {"job.py": JOB, "in/t.jsonl": json_lines({"text": f"w{n} " * (n % 3)} for n in range(400))})
    return tmp_path / "job.py", "--input", tmp_path / "in", "--output"


def opened(folder):
    return [line.split() for line in (folder / "log").read_text().splitlines()]


def test_a_model_gets_its_gpu_and_outlasts_a_lost_node_and_a_kill(job, tmp_path, out):
    python(*job, tmp_path / "calm", "--engine", "local")
    (tmp_path / "log").unlink()
    with LocalCluster() as cluster:
        cluster.grow_to(1)
        assert "no node of the cluster has that" in python(*job, out, "--gpus", 1, code=1)
        cluster.grow_to(3, num_gpus=1)
        process = start(*job, out, "--gpus", 1)
        wait_until(lambda: len(list(out.rglob("piece-*.bin"))) > 3, 180)
        cluster.kill(cluster.nodes[-1])
        wait_until(lambda: len(list(out.rglob("piece-*.bin"))) > 25, 180)
        process.kill()
        finish(process, -9)
        assert "Resuming" in python(*job, out, "--gpus", 1)
    assert stored(out) == stored(tmp_path / "calm") and len(rows(out)) == 399
    assert {gpu for _, gpu in opened(tmp_path)} == {"0"} and max(Counter(map(tuple, opened(tmp_path))).values()) == 1


def test_without_a_cluster_the_job_starts_a_ray_that_has_this_machines_gpus(job, tmp_path, out, monkeypatch):
    (write(tmp_path, {"bin/nvidia-smi": "#!/bin/sh\necho 'GPU 0: a stand-in'"}) / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "on embedded Ray" in python(*job, out, "--gpus", 0.5) and len(rows(out)) == 399
    assert {gpu for _, gpu in opened(tmp_path)} == {"0"} and len(opened(tmp_path)) <= 3
