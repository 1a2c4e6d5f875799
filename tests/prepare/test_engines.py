"""Choosing an engine, and the pool of processes."""

import os
import re
import signal
import socket
import tarfile
import threading
from pathlib import Path

import psutil
import pytest
from support import ROOT, SMALL, build, python, rows, shards, stored, write

import prep
from prep import machine
from prep.prepare.execute.engines import choose_engine


@pytest.mark.parametrize(
    ("address", "engines"),
    [("", "pool embedded pool local"), ("local", "pool embedded pool local"), ("auto", "cluster cluster pool local")],
)
def test_only_a_named_cluster_is_used(monkeypatch, address, engines):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert " ".join(map(choose_engine, ["auto", "ray", "pool", "local"])) == engines


@pytest.mark.parametrize("form", ["folders", "tar.gz", "records on S3"])
def test_the_pool_writes_the_same_bytes_and_leaves_no_worker(faces, records, s3, tmp_path, capsys, form):
    source = {"folders": faces, "tar.gz": tmp_path / "a.tar.gz"}.get(form) or s3.upload(records, "in")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(faces, ".")
    pooled = stored(build(source, tmp_path / "pool", engine="auto", **SMALL))
    assert f"in a pool of {machine.usable_cpus()} process" in capsys.readouterr().err
    assert not [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]
    assert pooled == stored(build(source, tmp_path / "here", **SMALL))


UNGUARDED = """
import os, prep
from helpers import size
print("top")
prep.run(prep.Job(input=os.environ["IN"], kernel=prep.Custom(lambda data: {"size": size(data), "pid": os.getpid()})))
print("driver", os.getpid())
"""


def test_a_script_needs_no_main_guard_and_may_use_lambdas_and_its_own_modules(faces, tmp_path, out):
    helpers = "import threading\nlock = threading.Lock()\ndef size(data):\n    with lock: return len(data)\n"
    folder = write(tmp_path / "code", {"job.py": UNGUARDED, "helpers.py": helpers})
    said = python(folder / "job.py", env={"IN": str(faces), "PREP_OUTPUT": str(out)})
    assert said.count("top") == 1 and int(said.split()[-1]) not in {row["pid"] for row in rows(out)}
    assert all(row["size"] == (faces / row["key"]).stat().st_size for row in rows(out))


@pytest.mark.parametrize("engine", ["local", "auto", "ray"])
def test_a_function_that_could_not_reach_a_cluster_is_refused_on_every_engine(faces, out, engine):
    lock = threading.Lock()
    with pytest.raises(
        prep.PrepError, match=r"can't be sent to a worker: it uses lock, .* cannot pickle .*lock.* into a module"
    ):
        build(faces, out, prep.Custom(lambda data: {"held": lock.locked()}), engine=engine)
    assert not out.exists()


def test_a_workers_error_arrives_as_one_message(tmp_path, out):
    source = write(tmp_path / "in", {f"{n}.dat": str(n - 8) for n in range(9)})
    with pytest.raises(
        prep.PrepError, match=r"(?s)^Can't use 8\.dat: your function failed.*\nZeroDivisionError"
    ) as caught:
        build(source, out, prep.Custom(lambda data: {"inverse": 1 / int(data)}), engine="pool")
    assert caught.value.__cause__ is None


def test_a_sample_that_kills_its_worker_is_named(tmp_path, out):
    def row(data):
        return {"size": len(data) if data != b"poison" else os.kill(os.getpid(), signal.SIGKILL)}

    source = write(tmp_path / "in", {f"{n}.dat": "poison" if n == 8 else "fine" for n in range(9)})
    with pytest.raises(prep.PrepError, match=r"A worker process died .* 8\.dat"):
        build(source, out, prep.Custom(row), engine="pool")
    assert not shards(out)


@pytest.mark.parametrize(
    ("own", "files", "cpus", "memory"),
    [
        ("0::/", {"cpu.max": "300000 100000", "memory.max": "2000000000"}, 3, 2e9),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "3000000000"}, 1, 3e9),
        ("4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n0::/",
         {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000",
          "memory/memory.limit_in_bytes": "2000000000"}, 4, 2e9),
        ("4:cpu:/\n3:memory:/",
         {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000",
          "memory/memory.limit_in_bytes": str(2**63)}, 64, 1e12),
    ],
)  # fmt: skip
def test_quotas_of_both_versions_of_cgroups_are_honoured(tmp_path, monkeypatch, own, files, cpus, memory):
    monkeypatch.setattr(machine, "CGROUPS", write(tmp_path, files | {"own": own}))
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda real=psutil.virtual_memory: real()._replace(available=10**12))
    assert machine.usable_cpus() == cpus
    assert memory - psutil.Process().memory_info().rss - 1e8 < machine.usable_memory() <= memory


def test_nothing_uses_a_private_part_of_a_library():
    private = re.compile(r"\b(unittest|ctypes\.CDLL|(ray|torch|numba|pyarrow|pa|boto3|obstore|loky)(\.\w+)*\._[a-z])")
    users = {path.name for path in Path(ROOT, "prep").rglob("*.py") if private.search(path.read_text())}
    assert not users


def test_an_address_where_nothing_listens_is_refused_at_once(faces, out):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = {"RAY_ADDRESS": f"127.0.0.1:{unused.getsockname()[1]}"}
        said = python("-m", "prep", "images", "--input", faces, "--output", out, env=address, code=1)
    assert "Can't join the Ray cluster" in said and "Traceback" not in said
