"""Rehearse cluster/aws-cpu.yaml on this machine, with MinIO for S3: python -m benchmarks.launch

The file's commands include `ray stop`, so this runs itself with a process list and a network of its own. That takes
Linux, with `unshare` and `ip`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from runpy import run_path
from typing import Any

import yaml

from benchmarks.harness import PREP, ROOT, minio, upload
from prep.tools.made_faces import faces, write_recordio

SUBMIT = "ray job submit -- python jobs/preprocess_glint.py"
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def shell(command: str, **env: str) -> str:
    with tempfile.TemporaryFile("w+") as output:  # Ray's daemons would hold a pipe open.
        options: dict[str, Any] = {"cwd": Path.home(), "env": os.environ | env, "stdout": output, "stderr": output}
        code = subprocess.run(["timeout", "--foreground", "240", "bash", "-c", command], **options).returncode
        output.seek(0)
        said = output.read()
    if code:
        raise RuntimeError(f"{command} failed:\n{said[-4000:]}")
    return said


def wait_for(condition: Callable[[], bool]) -> float:
    start = time.monotonic()
    while not condition():
        assert time.monotonic() < start + 240, shell("ray status")
        time.sleep(1)
    return time.monotonic() - start


def workers() -> list[bool]:
    """For each that there ever was, whether it is alive."""
    from ray.util.state import list_nodes

    return [node.state == "ALIVE" for node in list_nodes("http://127.0.0.1:8265") if not node.is_head_node]


def start_head(input: str, output: str, max_workers: int) -> dict[str, Any]:
    """Do what `ray up` does on the head, but give the autoscaler one-CPU nodes on this machine for EC2's."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE
    from ray.autoscaler._private.util import prepare_config

    settings = dict.fromkeys(["Region", "HeadProfile", "WorkerProfile", "SecurityGroup"], "unused")
    filled = run_path(str(ROOT / "cluster/configure.py"))["filled"]
    config: dict[str, Any] = yaml.safe_load(
        filled((ROOT / "cluster/aws-cpu.yaml").read_text(), settings, input, output)
    )
    for remote, local in config["file_mounts"].items():
        (link := Path(remote).expanduser()).parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(ROOT / local)
    small = {"resources": {"CPU": 1, "object_store_memory": 100 << 20}}
    kinds = {
        name: kind | {"node_config": {}} | (small if name != "head" else {})
        for name, kind in config["available_node_types"].items()
    }
    kinds[FAKE_HEAD_NODE_TYPE] = kinds.pop("head")
    config["head_node_type"] = FAKE_HEAD_NODE_TYPE
    # By its own name, this provider wants a file of defaults that Ray's wheel lacks.
    provider = {"type": "external", "module": PROVIDER, "use_node_id_as_ip": True, "launch_multiple": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True, "head_node_id": FAKE_HEAD_NODE_ID}
    local = {"provider": provider, "available_node_types": kinds, "max_workers": max_workers, "file_mounts": {}}
    local |= {"idle_timeout_minutes": 0.2, "auth": {}, "setup_commands": [], "worker_start_ray_commands": []}
    Path("~/ray_bootstrap_config.yaml").expanduser().write_text(json.dumps(prepare_config(config) | local))
    env = dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    for command in config["head_start_ray_commands"]:
        shell(
            command, **env, RAY_enable_autoscaler_v2="1", RAY_NODE_TYPE_NAME=FAKE_HEAD_NODE_TYPE, RAY_FAKE_CLUSTER="1"
        )
    return config


def submit(output: str) -> str:
    said = shell(SUBMIT, RAY_API_SERVER_ADDRESS="http://127.0.0.1:8265")
    assert "rayprep/jobs/preprocess_glint.py with prep" in said and "on the Ray cluster" in said, said
    subprocess.run([*PREP, "verify", output], check=True, stdout=subprocess.DEVNULL)
    return said


def with_the_autoscaler(input: str) -> None:
    start_head(input, output := "s3://bench/autoscaled", max_workers=2)
    assert not workers()
    assert "Waiting for workers" in submit(output)
    started = len(workers())
    seconds = wait_for(lambda: not any(workers()))
    print(f"The autoscaler went from 0 workers to {started}, and to 0 again {seconds:.0f} s after the job.", flush=True)


def with_the_files_own_worker(input: str) -> None:
    config = start_head(input, output := "s3://bench/by-hand", max_workers=0)
    for command in config["worker_start_ray_commands"]:
        if command != "ray stop":  # Here that would stop the head too.
            shell(command, RAY_HEAD_IP="127.0.0.1")
    submit(output)
    print(f"A head and a worker, started by the file's commands, ran `{SUBMIT}` from S3 to S3.")
    try:
        shell("ray job list", RAY_API_SERVER_ADDRESS="http://127.0.0.1:8265", RAY_AUTH_TOKEN="not-the-token")
    except RuntimeError as error:
        assert "token" in str(error).lower(), error
        print("The dashboard refused a wrong token.")
    else:
        raise AssertionError("the dashboard took a wrong token")


def rehearse() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        for name in [name for name in os.environ if name.startswith(("RAY_", "PREP_", "AWS_"))]:
            del os.environ[name]
        os.environ.update(HOME=home, RAY_TMPDIR=home, RAY_AUTH_MODE="token", RAY_USAGE_STATS_ENABLED="0")
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        shell("ray get-auth-token --generate")
        (records := Path(home, "records")).mkdir()
        write_recordio(records, faces(4_000))
        with minio(Path(home, "minio")) as client:
            input = upload(client, records)
            try:
                with_the_autoscaler(input)
                with_the_files_own_worker(input)
            finally:
                shell("ray stop --force")


if __name__ == "__main__":
    if os.getppid() == 1 and sys.argv[1:] == ["--isolated"]:
        rehearse()
    else:  # The shell stays as process 1, to reap Ray's orphans.
        inside = ["sh", "-c", '"$0" -m benchmarks.launch --isolated; exit', sys.executable]
        sys.exit(subprocess.run([*ISOLATED, *inside], cwd=ROOT).returncode)
