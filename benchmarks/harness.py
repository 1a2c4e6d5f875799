"""Running and timing whole processes, and the rows that a suite reports."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent
PYTHON = sys.executable
PREP = [PYTHON, "-m", "prep"]
GLINT = [PYTHON, ROOT / "jobs/preprocess_glint.py"]


class Unavailable(Exception):
    """Something that a measurement needs is not installed."""


@dataclass(frozen=True)
class Bench:
    """What every suite is given."""

    data: Path
    scale: float
    repeats: int

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def fresh(self, name: str = "out") -> Path:
        shutil.rmtree(self.data / name, ignore_errors=True)
        return self.data / name

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that is filled once."""
        if not (self.data / name).exists():
            (unfinished := self.fresh(f"{name}.unfinished")).mkdir(parents=True)
            make(unfinished)
            unfinished.rename(self.data / name)
        return self.data / name

    def race(self, runners: dict[str, Callable[[], float]]) -> dict[str, float]:
        """Each one's median. They take turns, so that a slow spell of the machine falls on all."""
        rounds = [{name: run() for name, run in runners.items()} for _ in range(self.repeats)]
        for name in runners:
            print(f"    {name}: {', '.join(f'{round_[name]:,.4g}' for round_ in rounds)}", file=sys.stderr)
        return {name: statistics.median(round_[name] for round_ in rounds) for name in runners}


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    unit: str
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        target, met = "", True
        if self.at_least is not None:
            target, met = f"at least {self.at_least:g}{self.unit}", self.value >= self.at_least
        if self.at_most is not None:
            target, met = f"at most {self.at_most:g}{self.unit}", self.value <= self.at_most
        value = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        return f"| {self.measure} | {value}{self.unit} | {target}{'' if met else ': **missed**'} | {self.detail} |"


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu: float
    """Of the process and the children that it waited for."""
    peak: dict[str, int]
    """Highest resident bytes of the process ("main") and of any Ray worker ("worker")."""
    output: str

    @property
    def said(self) -> Any:
        """The JSON on its last line."""
        return json.loads(self.output.strip().splitlines()[-1])


def run(*command: object, env: dict[str, str] | None = None, watch: bool = False) -> Run:
    """Time a whole process. `watch` also samples its Ray workers' memory, which costs a little CPU."""
    peak = {"main": 0, "worker": 0}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=os.environ | (env or {}), cwd=ROOT
        )
        threading.Thread(target=_watch, args=(process, peak, watch), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        return Run(seconds, usage.ru_utime + usage.ru_stime, peak, output.read())


def memory(pid: int | str, field: str) -> int:
    """Bytes, as Linux gives them: VmRSS is resident now, and VmHWM the most so far."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def _watch(process: subprocess.Popen[bytes], peak: dict[str, int], workers: bool) -> None:
    """The peak that `wait4` gives would be at least our own, which a child inherits."""
    while process.returncode is None:
        with suppress(psutil.Error, OSError, IndexError):
            peak["main"] = memory(process.pid, "VmHWM")
            for child in psutil.Process(process.pid).children(recursive=True) if workers else ():
                if child.name().startswith("ray::MapBatches"):
                    peak["worker"] = max(peak["worker"], memory(child.pid, "VmHWM"))
        time.sleep(0.2 if workers else 0.05)


def peer(script: str, *arguments: object, **options: Any) -> Run:
    """Run one of `peers/` in the peers' own environment, which `make peers` builds."""
    python = Path(os.environ.get("PEERS_PYTHON") or ROOT / ".venv-peers/bin/python")
    if not python.exists():
        raise Unavailable("the peers are not installed: run `make peers`")
    return run(python, ROOT / "benchmarks/peers" / script, *arguments, **options)


@contextmanager
def minio(folder: Path) -> Iterator[Any]:
    """A MinIO server on loopback with the bucket `bench`. Yields a boto3 client, and points the environment at it."""
    import boto3

    if not (program := shutil.which("minio")):
        raise Unavailable("minio is not on PATH: conda-forge has it as minio-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    before = dict(os.environ)
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="benchmarks",
        AWS_SECRET_ACCESS_KEY="benchmarks",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    settings = {"MINIO_ROOT_USER": "benchmarks", "MINIO_ROOT_PASSWORD": "benchmarks", "MINIO_UPDATE": "off"}
    settings |= {"MINIO_BROWSER": "off", "MINIO_SCANNER_SPEED": "slowest"}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        try:
            client = boto3.Session().client("s3")
            for _ in range(100):
                with suppress(Exception):
                    if not client.list_buckets()["Buckets"]:
                        client.create_bucket(Bucket="bench")
                    break
                time.sleep(0.2)
            yield client
        finally:
            server.kill()
            os.environ.clear()
            os.environ.update(before)


def upload(client: Any, folder: Path) -> str:
    """The URI of a copy of `folder` in the bucket, which is made if it is not there yet."""
    from concurrent.futures import ThreadPoolExecutor

    from prep.storage import open_folder

    uri, done = f"s3://bench/{folder.name}", f"uploaded/{folder.name}-{folder.stat().st_mtime_ns}"
    if not open_folder("s3://bench").stat(done):
        target = open_folder(uri)
        target.delete(target.listing()["file"].to_pylist())

        def copy(name: str) -> None:
            if (folder / name).stat().st_size > 64 << 20:
                client.upload_file(str(folder / name), "bench", f"{folder.name}/{name}")
            else:
                target.put(name, (folder / name).read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(copy, open_folder(folder).listing()["file"].to_pylist()))
        open_folder("s3://bench").put(done, b"")
    return uri
