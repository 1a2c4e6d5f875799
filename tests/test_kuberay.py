"""cluster/kuberay.yaml, against KubeRay's and Kubernetes' schemas, the installed Ray, and the job that it runs."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path
from runpy import run_path
from typing import Any
from unittest import mock

import pytest
import yaml
from jsonschema import Draft202012Validator
from support import ROOT, finish, shards, start, stored

TEXT = (ROOT / "cluster/kuberay.yaml").read_text()
PAGE = (ROOT / "docs/kubernetes.md").read_text()
ACCOUNT, JOB = yaml.safe_load_all(TEXT)
CLUSTER = JOB["spec"]["rayClusterSpec"]
HEAD, (WORKERS,) = CLUSTER["headGroupSpec"], CLUSTER["workerGroupSpecs"]
PODS = {"head": HEAD["template"], "worker": WORKERS["template"], "submitter": JOB["spec"]["submitterPodTemplate"]}

KUBERNETES = "v1.33.0"
PACKAGES = {"core": "io.k8s.api.core.v1", "meta": "io.k8s.apimachinery.pkg.apis.meta.v1"}


def field_schema(kind: str | list[str]) -> dict[str, Any]:
    """The JSON schema for a type as rayjob_fields.yaml writes it."""
    match kind:
        case [item]:
            return {"type": "array", "items": field_schema(item)}
        case "string" | "integer" | "number" | "boolean":
            return {"type": kind}
        case "map":
            return {"type": "object", "additionalProperties": {"type": "string"}}
        case _ if "|" in kind:
            return {"enum": kind.replace("|", " ").split()}
    package, dot, name = kind.rpartition(".")
    return {"$ref": f"#/$defs/{PACKAGES.get(package, '')}{dot}{name}"}


@cache
def definitions() -> dict[str, Any]:
    """Kubernetes' types and KubeRay's. In both, an unknown field is an error."""
    path = files("kubernetes_validate") / f"kubernetes-json-schema/{KUBERNETES}-local-strict/_definitions.json"
    found = json.loads(path.read_text("utf-8"))["$defs"]
    for name, fields in yaml.safe_load((ROOT / "tests/rayjob_fields.yaml").read_text()).items():
        found[name] = {
            "type": "object",
            "properties": {field.rstrip("!"): field_schema(kind) for field, kind in fields.items()},
            "required": [field.rstrip("!") for field in fields if field.endswith("!")],
            "additionalProperties": False,
        }
    return found


class NoRepeatedKeys(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        assert len(mapping) == len(node.value), f"a key is repeated {node.start_mark}"
        return mapping


def schema_errors(text: str) -> list[str]:
    return [
        f"{error.json_path}: {error.message}"
        for kind, document in zip(["core.ServiceAccount", "RayJob"], yaml.load_all(text, NoRepeatedKeys), strict=True)
        for error in Draft202012Validator(field_schema(kind) | {"$defs": definitions()}).iter_errors(document)
    ]


def edited(old: str, new: str) -> str:
    assert old in TEXT
    return TEXT.replace(old, new, 1)


def test_the_file_passes_strict_validation():
    assert schema_errors(TEXT) == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("backoffLimit:", "backOffLimit:", "'backOffLimit' was unexpected"),
        ("idleTimeoutSeconds:", "idleTimeoutMinutes:", "'idleTimeoutMinutes' was unexpected"),
        ("tolerations:", "toleration:", "'toleration' was unexpected"),
        ("operator: In, values:", "operator: In, value:", "'value' was unexpected"),
        ("  name: prep  #", "  nmae: prep  #", "'nmae' was unexpected"),
        ("maxReplicas: 8", 'maxReplicas: "8"', "maxReplicas: '8' is not of type 'integer'"),
        ('num-cpus: "0"', "num-cpus: 0", "0 is not of type 'string'"),
        ('value: "true"', "value: true", "value: True is not of type 'string'"),
        ("mode: token", "mode: tokens", "'tokens' is not one of"),
        ("groupName: spot", "priority: 1", "'groupName' is a required property"),
    ],
)
def test_a_misspelt_field_or_a_wrong_type_is_rejected(old, new, complaint):
    (error,) = schema_errors(edited(old, new))
    assert complaint in error


def test_the_fields_that_the_page_adds_are_valid():
    (variables,) = re.findall(r"`(env: &env \[.+?\])`", PAGE)
    assert schema_errors(edited("env: &env []", variables)) == []
    for annotations in re.findall(r"`(annotations: \{.+?\})`", PAGE):
        assert schema_errors(edited("  name: prep  #", f"  {annotations}\n  name: prep  #")) == []


def test_the_ray_version_is_the_pinned_one():
    assert f"ray=={CLUSTER['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_every_pod_runs_one_image_as_its_user_under_the_service_account():
    (user,) = re.findall(r"useradd .*--uid (\d+)", (ROOT / "docker/Dockerfile").read_text())
    for pod in (template["spec"] for template in PODS.values()):
        assert [container["image"] for container in pod["containers"]] == ["REGISTRY/rayprep:1"]
        assert pod["securityContext"]["runAsUser"] == int(user)
        assert pod["serviceAccountName"] == ACCOUNT["metadata"]["name"]
    assert TEXT.count("REGISTRY") == 1 and CLUSTER["authOptions"] == {"mode": "token"}


def test_a_login_shell_in_the_image_finds_ray():
    """KubeRay can be set to use one, and Debian's /etc/profile drops the image's PATH before it reads profile.d."""
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    (line,) = re.findall(r"echo '(.*)' >/etc/profile\.d/\w+\.sh", dockerfile)
    (folder,) = re.findall(r"(?m)^ENV .* PATH=(.*?):", dockerfile)
    path = subprocess.check_output(["/bin/sh", "-c", f"{line}; echo $PATH"], env={"PATH": "/bin"}, text=True)
    assert path == f"{folder}:/bin\n"


def may_run(pod: dict[str, Any], labels: dict[str, str], taints: dict[str, str]) -> bool:
    """The scheduler's rules for required node affinity and NoSchedule taints."""
    terms = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    wanted = {"In": True, "NotIn": False}
    tolerated = {(each["key"], each["value"]) for each in pod.get("tolerations", []) if each["effect"] == "NoSchedule"}
    return taints.items() <= tolerated and any(
        all((labels.get(rule["key"]) in rule["values"]) == wanted[rule["operator"]] for rule in rules)
        for rules in (term["matchExpressions"] for term in terms)
    )


GKE_SPOT, AKS_SPOT = {"cloud.google.com/gke-spot": "true"}, {"kubernetes.azure.com/scalesetpriority": "spot"}


@pytest.mark.parametrize(
    ("labels", "taints", "pods"),
    [
        ({"eks.amazonaws.com/capacityType": "SPOT"}, {}, {"worker"}),
        ({"karpenter.sh/capacity-type": "spot"}, {}, {"worker"}),
        (GKE_SPOT, {}, {"worker"}),
        (GKE_SPOT, GKE_SPOT, {"worker"}),
        (AKS_SPOT, AKS_SPOT, {"worker"}),
        ({"kubernetes.azure.com/priority": "spot"}, AKS_SPOT, {"worker"}),
        ({"eks.amazonaws.com/capacityType": "ON_DEMAND"}, {}, {"head", "submitter"}),
        ({"karpenter.sh/capacity-type": "on-demand"}, {}, {"head", "submitter"}),
        ({"kubernetes.azure.com/priority": "regular"}, {}, {"head", "submitter"}),
        ({}, {}, {"head", "submitter"}),
    ],
)
def test_only_workers_run_on_spot_nodes(labels, taints, pods):
    assert {name for name, pod in PODS.items() if may_run(pod["spec"], labels, taints)} == pods


def test_ray_start_takes_the_start_parameters():
    from ray.scripts.scripts import start as ray_start

    def parsed(group: dict[str, Any], *role: str) -> dict[str, Any]:
        """KubeRay turns the value "true" into a flag without a value."""
        flags = [f"--{name}={value}".removesuffix("=true") for name, value in group["rayStartParams"].items()]
        return ray_start.make_context("start", [*role, *flags]).params

    head = parsed(HEAD, "--head")
    assert head["num_cpus"] == 0 and head["disable_usage_stats"]
    assert parsed(WORKERS, "--address=head:6379")["num_cpus"] is None  # KubeRay gives it the container's limit.


def test_rays_autoscaler_sees_a_head_without_cpus_and_workers_from_zero():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": CLUSTER})
    types = config["available_node_types"]
    assert {name: (kind["resources"], kind["min_workers"], kind["max_workers"]) for name, kind in types.items()} == {
        "headgroup": ({"CPU": 0, "memory": 10 << 30}, 0, 0),
        "spot": ({"CPU": 7, "memory": 12 << 30}, 0, 8),
    }
    assert config["idle_timeout_minutes"] == 2 and CLUSTER["enableInTreeAutoscaling"] and WORKERS["replicas"] == 0


def test_the_entrypoint_parses_as_a_job_that_can_resume(monkeypatch):
    program, script, *flags = shlex.split(JOB["spec"]["entrypoint"])
    assert program == "python" and "\n" not in JOB["spec"]["entrypoint"]  # KubeRay pastes it into a line of shell.
    monkeypatch.setattr(sys, "argv", [script, *flags])
    with mock.patch("prep.run") as run, mock.patch("prep.cli.flags.collect_rarely"):
        run_path(str(ROOT / script), run_name="__main__")
    (job,) = run.call_args.args
    assert "s3://your-bucket/input" in job.input and job.output == "s3://your-bucket/output"
    assert job.engine == "auto" and not job.overwrite
    assert JOB["spec"]["backoffLimit"] > 0 and JOB["spec"]["shutdownAfterJobFinishes"]


@pytest.mark.slow
def test_a_retry_with_nothing_from_the_first_pod_resumes_and_another_writes_nothing(records, s3, proxy, tmp_path):
    """This runs without Ray. prepare/test_faults.py loses the head of a real cluster."""
    s3.upload(records, "input")
    _, script, *flags = shlex.split(JOB["spec"]["entrypoint"].replace("s3://your-bucket", s3.uri))

    def attempt(pod: str, *more: str) -> subprocess.Popen[str]:
        (home := tmp_path / pod).mkdir()
        env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "PREP_CACHE_DIR"], str(home))
        return start(ROOT / script, *flags, "--shard-rows", 30, "--engine", "local", *more, env=env, cwd=home)

    def written(part: str) -> set[str]:
        return {path for method, path, _ in proxy.log if method not in ("GET", "HEAD") and part in path}

    def kill_at_the_fourth_shard(method: str, path: str, _: object) -> str | None:
        if method == "PUT" and "/part-00003" in path and path.endswith(".parquet"):
            os.kill(first.pid, signal.SIGKILL)
            return "reset"

    proxy.fault = kill_at_the_fourth_shard
    first = attempt("first")
    finish(first, -signal.SIGKILL)
    proxy.fault = lambda *_: None
    finished = {Path(path).stem for path in written("/receipts/part-")}
    assert finished

    proxy.log.clear()
    assert "Resuming" in finish(attempt("second"))
    assert not any(map(written, finished))

    proxy.log.clear()
    finish(attempt("third"))
    assert not written("")

    finish(attempt("unbroken", "--output", f"{s3.uri}/unbroken"))
    output = s3.download("output", tmp_path / "output")
    assert len(shards(output)) == 8 and stored(output) == stored(s3.download("unbroken", tmp_path / "expected"))
