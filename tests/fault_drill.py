"""Faults done to the Glint job on a local cluster, S3 to S3. The tests run a few briefly, and a benchmark runs all.

The job reaches S3 through a proxy, so a fault strikes at a chosen request and not after a guessed delay.
"""

import io
import os
import random
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from prep.tools.made_faces import faces

GLINT = Path(__file__).parent.parent / "jobs/preprocess_glint.py"
SHARD = re.compile(r"part-\d+-\w+\.parquet")
MARKER = "INCOMPLETE-rerun-the-job.parquet"
PHASES = {"planning": "_prep/plan.json", "building": "_prep/receipts/", "committing": "_prep/versions/"}
"""The write at which each is interrupted. Shards end in any order, so building waits until one has a receipt."""

_ROWS = 10
_PATIENCE = 240
_CRASHING_JOB = """
import os, signal, prep, prep.cli
def row(data):
    if data == b"poison":
        os.kill(os.getpid(), signal.SIGKILL)
    return {"size": len(data)}
with prep.cli.plain_errors():
    prep.run(prep.Job(input=os.environ["SOURCE"], kernel=prep.Custom(row), shard_rows=40, order="source"))
"""
_AS_IF_LARGE = """
import runpy, sys
from prep.prepare.plan import survey
survey.SMALL_BYTES, survey.share_of, sys.argv = 0, lambda size: 1, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Driver:
    def __init__(self, *arguments, **env):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-u", "-X", "faulthandler", *map(str, arguments)]
        self.process = subprocess.Popen(command, env=os.environ | env, stdout=self._log, stderr=subprocess.STDOUT)

    @property
    def said(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.said
            time.sleep(0.02)

    def finish(self, code=0):
        assert self.process.wait(_PATIENCE) == code, f"exit code {self.process.returncode}: {self.said}"
        assert "Traceback" not in self.said, self.said
        return self.said

    def kill(self):
        self.process.kill()
        self.process.wait()


class Drill:
    """Each public method does one fault, checks what must hold, and says what happened."""

    def __init__(self, cluster, proxy, client, bucket, shards, seed):
        self.cluster, self._proxy, self._client, self._bucket = cluster, proxy, client, bucket
        self._shards, self._chance, self._runs, self._drivers = shards, random.Random(seed), 0, []
        self._images = {f"in/id_{who}/{n}.jpg": data for n, (who, data) in enumerate(faces(shards * _ROWS, 20))}
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._put, self._images, self._images.values()))
        self._out = "calm"
        self._start("--engine", "local").finish()
        self._expected = self._stored()

    def _put(self, key, data):
        self._client.put_object(Bucket=self._bucket, Key=key, Body=data)

    def _names(self):
        listing = self._client.list_objects_v2(Bucket=self._bucket, Prefix=f"{self._out}/")
        return [item["Key"].partition("/")[2] for item in listing.get("Contents", [])]

    def _stored(self):
        def read(name):
            return self._client.get_object(Bucket=self._bucket, Key=f"{self._out}/{name}")["Body"].read()

        return {name: read(name) for name in self._names() if not name.startswith(("_prep/plan", "."))}

    def _run(self, *arguments, **env):
        self._drivers.append(Driver(*arguments, PREP_OUTPUT=f"s3://{self._bucket}/{self._out}", **env))
        return self._drivers[-1]

    def _start(self, *flags):
        return self._run(GLINT, "--input", f"s3://{self._bucket}/in", "--shard-rows", _ROWS, *flags)

    @contextmanager
    def _trial(self, fault=None, nodes=2, completes=True):
        """A new output. No listing may show some shards and no marker, and it must end as the calm one did."""
        self._runs += 1
        self._out = f"out-{self._runs}"
        self.cluster.grow_to(nodes)
        self._proxy.log.clear()
        self._set(fault)
        ended, partial = threading.Event(), []

        def look():
            while not ended.wait(0.25):
                names = self._names()
                if MARKER not in names and 0 < (count := sum(map(bool, map(SHARD.fullmatch, names)))) < self._shards:
                    partial.append(count)

        threading.Thread(target=look, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._set(None)
            while self._drivers:
                self._drivers.pop().kill()
        assert not partial, f"a listing showed {partial[0]} shards and no marker"
        if completes:
            differing = {name for name, _ in self._stored().items() ^ self._expected.items()}
            assert not differing, sorted(differing)

    def _set(self, fault):
        self._proxy.fault = fault or (lambda *_: None)

    def _building(self):
        return any(method == "PUT" and "/receipts/" in path for method, path, _ in self._proxy.log)

    def no_workers_at_first(self):
        self.cluster.kill(*self.cluster.nodes)
        with self._trial(nodes=0):
            driver = self._start()
            driver.until(lambda: "Waiting for workers" in driver.said)
            asked = int(driver.said.split("asked for ")[1].split()[0])
            driver.until(lambda: self.cluster.requested_cpus() == asked)
            self.cluster.grow_to(2)
            driver.finish()
            self.until_cpus_are_released()
        return f"asked for {asked} CPUs, waited, finished and released them"

    def killed_while_waiting(self):
        self.cluster.kill(*self.cluster.nodes)
        with self._trial(nodes=0, completes=False):
            driver = self._start()
            driver.until(self.cluster.requested_cpus)
            driver.kill()
            seconds = self.until_cpus_are_released()
        return f"its request for CPUs ended after {seconds:.0f} s"

    def until_cpus_are_released(self):
        start = time.monotonic()
        while self.cluster.requested_cpus():
            assert time.monotonic() < start + 120, "the request for CPUs outlives its job"
            time.sleep(0.2)
        return time.monotonic() - start

    def nodes_killed(self, times):
        """Each time, both nodes are held at the upload of a shard. One of the times, both are killed."""
        gate, held, attempts = [threading.Event()], set(), Counter()

        def hold(method, path, headers):
            if method == "GET" and "/samples-" in path:
                attempts[headers["Range"]] += 1
            if method == "PUT" and SHARD.search(path):
                held.add(path)
                gate[0].wait(_PATIENCE)

        together, lost = self._chance.randrange(times), 0
        with self._trial(hold):
            driver = self._start()
            try:
                for number in range(times):
                    driver.until(lambda: len(held) >= 2)
                    victims = (
                        list(self.cluster.nodes) if number == together else [self._chance.choice(self.cluster.nodes)]
                    )
                    self.cluster.kill(*victims)
                    lost += len(victims)
                    held.clear()
                    opened, gate[0] = gate[0], threading.Event()
                    opened.set()
                    self.cluster.grow_to(2)
            finally:
                gate[0].set()
            driver.finish()
            redone = attempts.total() - self._shards
            assert 0 < redone <= lost, (redone, lost)
        return f"{lost} nodes lost in {times} blows; {redone} shards begun again"

    def nodes_killed_in_both_passes(self):
        """The input is archives. Both nodes die while they upload pieces, and again while they upload shards."""
        images = list(self._images.items())
        for first in range(0, len(images), _ROWS):
            with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
                for name, data in images[first : first + _ROWS]:
                    member = tarfile.TarInfo(name)
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
            self._put(f"packed/{first}.tar", buffer.getvalue())
        command = "-c", _AS_IF_LARGE, GLINT, "--input", f"s3://{self._bucket}/packed", "--shard-rows", _ROWS
        self._out = "calm-packed"
        self._run(*command, "--engine", "local").finish()
        expected, passes = self._stored(), {re.compile(r"piece-.*\.bin"): threading.Event(), SHARD: threading.Event()}
        held = Counter()

        def hold(method, path, headers):
            for name, gate in passes.items():
                if method == "PUT" and name.search(path):
                    held[name] += 1
                    if held[name] > 2:
                        gate.wait(_PATIENCE)

        with self._trial(hold, completes=False):
            driver = self._run(*command)
            try:
                for name, gate in passes.items():
                    driver.until(lambda name=name: held[name] >= 4)
                    self.cluster.kill(*self.cluster.nodes)
                    gate.set()
                    self.cluster.grow_to(2)
            finally:
                for gate in passes.values():
                    gate.set()
            driver.finish()
            assert self._stored() == expected
            assert all(count <= self._shards + 4 for count in held.values()), held  # Each upload may be tried twice.
        return f"{sum(held.values()) - 2 * self._shards} pieces and shards uploaded again"

    def killed(self, victim, phase, read=False):
        """`victim` is the driver or the head. With `read`, Ray Data tries to read what is left."""
        reached, dead = threading.Event(), threading.Event()

        def hold(method, path, headers):
            if method == "PUT" and PHASES[phase] in path and not dead.is_set():
                if phase == "building" and not self._building():
                    return None
                reached.set()
                dead.wait(_PATIENCE)
                return "reset"

        with self._trial(hold):
            driver = self._start()
            driver.until(reached.is_set)
            driver.kill()  # The driver runs on the head, so it dies either way.
            if victim == "head":
                self.cluster.kill_head()
                self.cluster.start_head()
                self.cluster.grow_to(2)
            dead.set()
            assert MARKER in self._names()
            if read:
                reader = self._run("-c", "import os, ray; ray.data.read_parquet(os.environ['PREP_OUTPUT']).take_all()")
                assert reader.process.wait(_PATIENCE) and MARKER in reader.said, reader.said
            resumed = re.search(r"Resuming: (\d+)", self._start().finish())
            assert bool(resumed) == (phase == "building")
        return "the same command finished it" + (f", keeping {resumed[1]} shards" if resumed else "")

    def twins(self):
        with self._trial():
            for driver in [self._start(), self._start()]:
                driver.finish()
        return "both ended well"

    def bad_weather(self, outage):
        """One request in ten fails in one of four ways, and midway all fail for `outage` seconds."""
        began, dealt = [], Counter()

        def fault(method, path, headers):
            if not began and self._building():
                began.append(time.monotonic())
            if began and time.monotonic() < began[0] + outage:
                return "reset"
            if self._chance.random() < 0.1:
                kind = self._chance.choice(["503", "reset", "short body", "lost reply"])
                dealt[kind] += 1
                return kind

        with self._trial(fault):
            self._start().finish()
        return f"{dict(dealt)} and an outage of {outage} s; no rejects"

    def throttled(self, rate):
        lock, served, bucket = threading.Lock(), [], [0.0, time.monotonic()]

        def throttle(method, path, headers):
            if not self._building():
                return None
            with lock:
                now = time.monotonic()
                bucket[:] = min(rate, bucket[0] + (now - bucket[1]) * rate), now
                if bucket[0] < 1:
                    return "503"
                bucket[0] -= 1
                served.append((now, path))

        with self._trial(throttle):
            self._start().finish()
        served = [when for when, _ in served[: max(n for n, (_, path) in enumerate(served) if "/in/" in path)]][rate:]
        held = len(served) / (served[-1] - served[0])
        assert 0.8 * rate <= held <= 1.2 * rate, held
        return f"held {held:.1f} of {rate} requests a second"

    def credentials_expire(self):
        with self._trial(lambda *_: "expired" if self._building() else None):
            said = self._start().finish(code=1)
            assert "credentials have expired" in said, said
            self._set(None)
            self._start().finish()
        return "a clear error, and the rerun finished it"

    def disk_fills(self, folder):
        """`folder` is an empty file system of a few megabytes."""
        self.cluster.grow_to(2)
        space = os.statvfs(folder)
        ballast = folder / "ballast"
        ballast.write_bytes(bytes(space.f_bavail * space.f_frsize - sum(map(len, self._expected.values())) // 2))
        assert "No space left" in self._start("--output", folder / "out").finish(code=1)
        ballast.unlink()
        assert "Resuming" in self._start("--output", folder / "out").finish()
        assert all((folder / "out" / name).read_bytes() == data for name, data in self._expected.items())
        return "a clear error, and the rerun resumed"

    def source_replaced(self):
        key = self._chance.choice(sorted(self._images))

        def replace(method, path, headers):
            if method == "PUT" and PHASES["planning"] in path:
                self._put(key, self._images[key] + b"more")

        with self._trial(replace):
            try:
                assert f"{key} was changed" in self._start().finish(code=1)
            finally:
                self._set(None)
                self._put(key, self._images[key])
            self._start().finish()
        return f"stopped, naming {key}; finished once it was put back"

    def sample_crashes(self):
        with tempfile.TemporaryDirectory() as folder, self._trial(completes=False):
            for number in range(80):
                Path(folder, f"{number:02}.dat").write_bytes(b"poison" if number == 77 else b"fine")
            said = self._run("-c", _CRASHING_JOB, SOURCE=folder).finish(code=1)
            assert re.search(r"builds part-00001-\w+\.parquet died 3 times, working on 77\.dat", said), said
            assert MARKER in self._names()
        return "stopped, naming the shard and the sample"
