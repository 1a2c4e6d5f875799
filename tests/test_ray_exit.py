"""Leaving embedded Ray. Each case has a process of its own."""

import sys

import pytest
from support import python, stored

_LATE_REPLIES = """
import ctypes, os, signal, time, ray, prep
from pathlib import Path
from prep.build.ray_engine.connection import connected

libc = ctypes.CDLL(None)
libc.signal(signal.SIGHUP, libc.sleep)  # The thread that gets signal 1 sleeps for 1 s.
with connected(False, prep.Images()):
    ray.get(ray.remote(lambda data: None).remote(ray.put(bytes(1 << 20))))
    time.sleep(0.2)
    names = Path("/proc/self/task").glob("*/comm")
    _, *repliers = sorted(int(name.parent.name) for name in names if name.read_text() == "worker.io\\n")
    assert repliers
    for thread in repliers:
        libc.tgkill(os.getpid(), thread, signal.SIGHUP)
time.sleep(1.2)
print("alive")
"""

_ONE_AFTER_ANOTHER = """
import os, sys, ray, prep

before = dict(os.environ)
for output in sys.argv[2:]:
    prep.run(prep.Job(input=sys.argv[1], output=output, kernel=prep.Images(), engine="ray"))
assert not ray.is_initialized() and not any(name.startswith("RAY_AUTH") for name in os.environ.keys() - before.keys())
assert not os.path.exists(os.path.expanduser("~/.ray/auth_token"))
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
print("answer", ray.get(ray.remote(lambda: 42).remote()))
prep.build.ray_engine.connection.disconnect()
"""

_INTERRUPTED = """
import signal, sys, prep

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, print)
waiting = [sys.argv[3]]

def interrupt(event, arguments):
    if event == "import" and arguments[0] in waiting:
        waiting.clear()
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
job = prep.Job(input=sys.argv[1], output=sys.argv[2], kernel=prep.Images(), engine="ray")
try:
    prep.run(job)
except KeyboardInterrupt:
    assert not sys.modules["ray"].is_initialized()
    print("rows", prep.run(job).rows)
assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))) == [signal.default_int_handler, print]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="finds threads in /proc")
def test_a_driver_survives_leaving_ray_while_its_reply_thread_is_held_up():
    assert "alive" in python("-c", _LATE_REPLIES, env={"MALLOC_PERTURB_": "85"})


def test_one_process_runs_two_jobs_and_then_a_ray_of_its_own(faces, tmp_path):
    home, first, second = tmp_path / "home", tmp_path / "first", tmp_path / "second"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    assert "answer 42" in python("-c", _ONE_AFTER_ANOTHER, faces, first, second, env={"HOME": str(home)})
    assert stored(first) == stored(second)


@pytest.mark.parametrize("module", ["ray._private.node", "ray.data.dataset"])
def test_a_job_runs_after_ctrl_c_during_rays_start_and_the_callers_handlers_stay(faces, out, module):
    assert "rows 240" in python("-c", _INTERRUPTED, faces, out, module)
