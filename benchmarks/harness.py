"""Running and timing whole processes, and the rows that a suite reports."""

import json
import math
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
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
    photos: Path | None = None
    """A folder of real photos, for the suites that can use them."""
    clip: Path | None = None
    """A real 640x480 AV1 video, for the suite `robots`."""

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

    def race(self, runners: dict[str, Callable[[], float]], once: Collection[str] = ()) -> dict[str, float]:
        """Each one's median. They take turns, so that a slow spell of the machine falls on all.

        Those named in `once` run only in the middle round.
        """
        results: dict[str, list[float]] = {name: [] for name in runners}
        for round_ in range(self.repeats):
            for name, runner in runners.items():
                if name not in once or round_ == self.repeats // 2:
                    results[name].append(runner())
        for name, values in results.items():
            print(f"    {name}: {', '.join(f'{value:,.4g}' for value in values)}", file=sys.stderr)
        return {name: statistics.median(values) for name, values in results.items()}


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


def ratio(
    rates: dict[str, float], measure: str, own: str, other: str, target: float | None, unit: str = "images"
) -> Row:
    """A row that says how many times as fast `own` is as `other`."""
    return Row(
        measure, rates[own] / rates[other], "x", f"{rates[own]:,.0f} against {rates[other]:,.0f} {unit}/s", target
    )


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu: float
    """Of the process and the children that it waited for."""
    peak: dict[str, int]
    """Highest resident bytes of the process ("main"), any Ray worker ("ray") and any other Python child ("pool")."""
    output: str

    @property
    def said(self) -> Any:
        """The JSON on its last line."""
        return json.loads(self.output.strip().splitlines()[-1])


def run(*command: object, env: dict[str, str] | None = None, watch: bool = False) -> Run:
    """Time a whole process. `watch` also samples its children's memory, which costs a little CPU."""
    peak = {"main": 0, "ray": 0, "pool": 0}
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
        children = []
        with suppress(psutil.Error, OSError, IndexError):
            peak["main"] = memory(process.pid, "VmHWM")
            children = psutil.Process(process.pid).children(recursive=True) if workers else []
        for child in children:
            with suppress(psutil.Error, OSError, IndexError):
                if child.exe() == os.path.realpath(PYTHON):
                    kind = "ray" if child.name().startswith("ray::") else "pool"
                    peak[kind] = max(peak[kind], memory(child.pid, "VmHWM"))
        time.sleep(0.1 if workers else 0.05)


def worker_peaks(measure: str, detail: str, job: Callable[[str], Run]) -> Iterator[Row]:
    """A row for a pool worker's peak memory and one for a Ray worker's. `job` takes the engine, and must `watch`."""
    for engine, kind, worker in (("auto", "pool", "A pool worker"), ("ray", "ray", "A Ray worker")):
        peak = job(engine).peak[kind] or math.nan  # Seeing no worker must not count as meeting the target.
        yield Row(f"{worker}'s peak memory, {measure}", peak / 1e6, " MB", detail, at_most=1000)


def peer(script: str, *arguments: object, **options: Any) -> Run:
    """Run one of `peers/` in the peers' own environment, which `make peers` builds."""
    python = Path(os.environ.get("PEERS_PYTHON") or ROOT / ".venv-peers/bin/python")
    if not python.exists():
        raise Unavailable("the peers are not installed: run `make peers`")
    try:
        return run(python, ROOT / "benchmarks/peers" / script, *arguments, **options)
    except RuntimeError as error:
        if missing := re.search(r"ModuleNotFoundError: No module named '(.+)'$", str(error)):
            raise Unavailable(f"the peers lack {missing[1]}: run `make peers`") from None
        raise


def with_frameworks(script: str, *arguments: object) -> Any:
    """What one of these scripts says, in the environment that has both prep and TensorFlow."""
    if not (python := ROOT / ".venv-frameworks/bin/python").exists():
        raise Unavailable("TensorFlow is not installed: run `make frameworks`")
    return run(python, ROOT / "benchmarks" / script, *arguments).said


def _certificate(folder: Path) -> str:
    """Write a key and a self-signed certificate for 127.0.0.1 under MinIO's names, and give the certificate's path."""
    if not shutil.which("openssl"):
        raise Unavailable("openssl is not on PATH")
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", folder / "private.key", "-out", folder / "public.crt"]
    run("openssl", *request.split(), "-addext", "basicConstraints=CA:FALSE", *files)
    return str(folder / "public.crt")


@contextmanager
def minio(folder: Path, tls: bool = False) -> Iterator[Any]:
    """A MinIO server on loopback with the bucket `bench`. Yields a boto3 client, and points the environment at it.

    With `tls` it speaks HTTPS, under a new certificate that the environment trusts until the server ends.
    """
    import boto3

    if not (program := shutil.which("minio")):
        raise Unavailable("minio is not on PATH: conda-forge has it as minio-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    before, certificates = dict(os.environ), Path(tempfile.mkdtemp())
    if tls:
        os.environ["SSL_CERT_FILE"] = os.environ["AWS_CA_BUNDLE"] = _certificate(certificates)
    os.environ.update(
        AWS_ENDPOINT_URL=f"{'https' if tls else 'http'}://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="benchmarks",
        AWS_SECRET_ACCESS_KEY="benchmarks",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    settings = {"MINIO_ROOT_USER": "benchmarks", "MINIO_ROOT_PASSWORD": "benchmarks", "MINIO_UPDATE": "off"}
    settings |= {"MINIO_BROWSER": "off", "MINIO_SCANNER_SPEED": "slowest"}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", certificates, folder]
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
            shutil.rmtree(certificates, ignore_errors=True)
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
