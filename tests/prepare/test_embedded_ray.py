"""`--engine ray` with no cluster. Each case has a process of its own."""

import ipaddress
import os
import signal
from contextlib import suppress

import psutil
import pytest
from support import GLINT, finish, python, start, start_in_terminal, stored, wait_until

pytestmark = pytest.mark.slow

_ONE_AFTER_ANOTHER = """
import os, signal, sys, ray, prep

def state():
    return dict(os.environ), ray.is_initialized(), list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))

before = state()
for output, engine in zip(sys.argv[2:], ("ray", "ray", "local")):
    prep.run(prep.Job(input=sys.argv[1], output=output, kernel=prep.Images(), engine=engine))
assert state() == before and not os.path.exists(os.path.expanduser("~/.ray/auth_token"))
"""

_WAITING = """
import os, sys, time, ray, prep

def row(data, driver=os.getpid()):
    while os.getpid() != driver:
        open(FLAG, "w").close()
        time.sleep(1)
    return {"size": len(data)}

FLAG = sys.argv[3]
prep.run(prep.Job(input=sys.argv[1], output=sys.argv[2], kernel=prep.Custom(row), engine="ray"))
"""


def alive(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


def test_jobs_write_the_same_bytes_and_leave_the_callers_process_as_it_was(faces, tmp_path):
    home, outputs = tmp_path / "home", [tmp_path / name for name in "abc"]
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    python("-c", _ONE_AFTER_ANOTHER, faces, *outputs, env={"HOME": str(home)})
    assert stored(outputs[0]) == stored(outputs[1]) == stored(outputs[2])


def test_it_listens_on_loopback_alone_and_ends_with_a_killed_job(faces, tmp_path, out):
    job = start("-c", _WAITING, faces, out, tmp_path / "busy", env={"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"})
    try:
        wait_until((tmp_path / "busy").exists, 200)
        family = psutil.Process(job.pid).children(recursive=True)
        pids = {process.pid for process in family}
        ports = [c.laddr.ip for c in psutil.net_connections("tcp") if c.pid in pids and c.status == "LISTEN"]
    finally:
        job.kill()
    assert len(ports) > 4 and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ports)
    wait_until(lambda: not alive(family))


@pytest.mark.parametrize("moment", ["_prep/plan.json", "_prep/receipts"])
def test_ctrl_c_is_quiet_and_leaves_no_process(faces, out, moment):
    job = start_in_terminal(GLINT, "--input", faces, "--output", out, "--shard-rows", 1, "--engine", "ray")
    wait_until((out / moment).exists, 200)
    family = psutil.Process(job.pid).children(recursive=True)
    os.killpg(job.pid, signal.SIGINT)
    said = finish(job, 130)
    assert said.endswith("The same command resumes.\n") and "Traceback" not in said
    wait_until(lambda: not alive(family))
