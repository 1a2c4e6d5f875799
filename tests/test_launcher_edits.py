"""Each edit that docs/cluster.md suggests is made to the text, and must change only what it says."""

import re

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT

CPU, GPU = ((ROOT / f"cluster/aws-{kind}.yaml").read_text() for kind in ("cpu", "gpu"))
TYPES = "available_node_types"
WORKERS = [name for name in yaml.safe_load(CPU)[TYPES] if name != "head"]


def load(text):
    config = prepare_config(yaml.safe_load(text))
    validate_config(config)
    return config


def flat(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    return {place: leaf for key, item in value.items() for place, leaf in flat(item, (*path, key)).items()}


def changes(text, edited):
    """The new value, or None, at each place where Ray sees a difference."""
    before, after = flat(load(text)), flat(load(edited))
    return {path: after.get(path) for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def lines_of(name):
    return re.search(rf"^  {name}:.*\n(.+\n)*", CPU, re.M)[0]


def with_numbers(name, **numbers):
    lines = lines_of(name)
    for key, number in numbers.items():
        lines = re.sub(rf"{key}: \d+", f"{key}: {number}", lines, count=1)
    return CPU.replace(lines_of(name), lines)


def test_capping_the_cluster():
    assert changes(CPU, re.sub(r"(?m)^max_workers: \d+", "max_workers: 1", CPU)) == {("max_workers",): 1}


def test_adding_on_demand_workers():
    edited = with_numbers("on-demand", min_workers=2, max_workers=3)
    assert changes(CPU, edited) == {(TYPES, "on-demand", "min_workers"): 2, (TYPES, "on-demand", "max_workers"): 3}
    assert "InstanceMarketOptions" not in load(edited)[TYPES]["on-demand"]["node_config"]


@pytest.mark.parametrize("name", [name for name in WORKERS if name.startswith("spot")])
def test_switching_off_one_type(name):
    assert changes(CPU, with_numbers(name, max_workers=0)) == {(TYPES, name, "max_workers"): 0}


@pytest.mark.parametrize("name", WORKERS)
def test_removing_one_type(name):
    assert changes(CPU, CPU.replace(lines_of(name), "")) == dict.fromkeys(flat(load(CPU)[TYPES][name], (TYPES, name)))


def test_spot_gpu_workers():
    edited = GPU.replace("# InstanceMarketOptions:", "InstanceMarketOptions:")
    assert changes(GPU, edited) == {(TYPES, "gpu", "node_config", "InstanceMarketOptions", "MarketType"): "spot"}


@pytest.mark.parametrize("text", [CPU, GPU], ids=["cpu", "gpu"])
def test_running_in_docker(text):
    (lines,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/cluster.md").read_text().partition("## Docker")[2], re.S)
    edited = re.sub(r"(?m)^(file_mounts|setup_commands):\n(  .*\n)+", "", text) + lines
    commands = {"setup_commands", "head_setup_commands", "worker_setup_commands"}
    assert {path[0] for path in changes(text, edited)} == {
        "docker",
        "initialization_commands",
        "file_mounts",
        *commands,
    }
    config = load(edited)
    assert config["docker"]["image"] == "REGISTRY/rayprep:1" and not any(map(config.get, {"file_mounts", *commands}))


def test_the_image_asks_nvidias_runtime_for_the_gpus():
    settings = " ".join(re.findall(r"(?m)^ENV (.*)", (ROOT / "docker/Dockerfile").read_text())).split()
    assert {"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"} <= set(settings)
